"""AIRI's prior: a denoiser from a shelf, scaled to the noise level."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pfb_airi.core import Array
from pfb_airi.operators.coverage import describe
from pfb_airi.priors.compact import DAMPING, CompactNetwork, Shrinkage
from pfb_airi.priors.facets import over_facets
from pfb_airi.priors.shelf import Member, nearest_below

log = logging.getLogger(__name__)
COMPACT_FACET, PLAIN_FACET = 1408, 512  # a few hundred MB of activations in each case
QUICK_ROUNDS, SETTLING_ROUNDS = 2, 8  # after which the weights of the running mean fall as 1/n and 1/n^3
IMPROVEMENT = 0.95  # a round that cuts the misfit by more than this factor is not counted
THERMAL_SHARE = 0.6  # of the noise's variance; the rest is taken to be errors that follow the weights
# A positive model can fit negative errors by standing on a pedestal that no baseline measures. A small
# threshold on every pixel pulls that down; in noise levels, it is this times the hole, up to the second.
PEDESTAL_PULL, STRONGEST_PEDESTAL_PULL = 2.0, 0.02
PEAK_CHANGE = 0.1  # the choice of network is revised when the peak has moved by this much


class LearnedPrior:
    """A `Prior`, for images in units of the thermal noise level.

    `densities` are the spectra of H / L and of the thermal noise, `peak` is the dirty image's, and
    `hole` is the shortest baseline in cycles per pixel.
    """

    def __init__(
        self,
        members: list[Member],
        peak: float,
        densities: tuple[Array, Array],
        devices: Sequence[torch.device],
        low_precision: bool = False,
        facet_size: int | None = None,
        hole: float = 0.0,
    ) -> None:
        self.members, self.peak, self.densities = members, peak, densities
        self.devices, self.low_precision, self.facet_size = devices, low_precision, facet_size
        self.hole, self.chosen = hole, -1
        self.networks: dict[torch.device, Any] = {}
        self.held: Callable[[Tensor], Tensor] | None = None
        self.multiple = 1
        self.rounds, self.misfit = 0, math.inf  # rounds at the final noise level that did not improve on this
        self.logits: list[Tensor] = []

    def _choose(self, model: Tensor, level: float, boost: float) -> None:
        if len(self.members) > 1 and boost == 1:
            peak = float(model.max())
            if peak > 0 and abs(math.log(peak / max(self.peak, 1e-30))) > PEAK_CHANGE:
                self.peak = peak
        chosen = nearest_below(self.members, level / max(self.peak, 1e-30))
        if chosen != self.chosen or not self.networks:
            log.info("dynamic range %.3g: denoiser %s", self.peak / level, self.members[chosen].path.name)
            self.chosen, self.networks = chosen, {}
            for device in self.devices:
                network = self.members[chosen].load()
                if isinstance(network, nn.Module):
                    network.to(device).requires_grad_(False)
                self.networks[torch.empty(0, device=device).device] = network
                self.multiple = network.multiple

    def _padded(self, image: Tensor) -> Tensor:
        rows, columns = (-side % self.multiple for side in image.shape)
        return (F.pad(image, (0, columns, 0, rows)) if rows or columns else image)[None, None]

    def _facets(
        self, function: Callable[..., list[Tensor]], images: list[Tensor], default: int
    ) -> list[Tensor]:
        reach = next(iter(self.networks.values())).reach
        share = math.ceil(max(images[0].shape) / math.ceil(math.sqrt(len(self.devices)))) + self.multiple
        return over_facets(
            function, images, self.facet_size or min(default, share), reach, self.multiple, self.devices
        )

    def _mean_weight(self, guide: Tensor, model: Tensor, boost: float) -> float:
        """The weight of this round in the running mean of the logits.

        The network's choice lags the image, and left alone the two can chase each other round a
        bright source. Once the fit stops improving the weights fall, and their sum is finite: the
        denoiser then tends to one fixed non-expansive map.
        """
        misfit = float(torch.linalg.vector_norm(guide - model)) if guide.device.type != "meta" else 0.0
        improving = misfit < IMPROVEMENT * self.misfit
        self.misfit = misfit if boost > 1 else min(misfit, self.misfit)
        self.rounds = 0 if boost > 1 else self.rounds + (not improving)
        count = max(self.rounds, 1)
        return min(DAMPING, QUICK_ROUNDS / count) * min(1, SETTLING_ROUNDS / count) ** 2

    def adapt(self, guide: Tensor, model: Tensor, level: float, boost: float) -> None:
        self._choose(model, level, boost)
        self.held, sigma = None, level * boost
        if not isinstance(next(iter(self.networks.values())), CompactNetwork):
            scale = sigma / self.members[self.chosen].noise_level

            def denoise(image: Tensor) -> list[Tensor]:
                return [self.networks[image.device](image / scale).relu() * scale]

            self.held = lambda image: self._facets(denoise, [image], PLAIN_FACET)[0]
            return
        signal, thermal = self.densities
        share = min(THERMAL_SHARE, level**-2)
        features = torch.from_numpy(describe(signal, share * thermal + (1 - share) * signal))[None]

        def logits(image: Tensor, before: Tensor) -> list[Tensor]:
            context = features.to(image.device), image.new_full((1,), boost)
            return self.networks[image.device](
                image / sigma, (image - before).div_(sigma), *context, self.low_precision
            )

        weight, padded = self._mean_weight(guide, model, boost), self._padded(model)
        new = self._facets(logits, [self._padded(guide), padded], COMPACT_FACET)
        self.logits = [old.lerp_(part, weight) for old, part in zip(self.logits, new, strict=False)] or new
        del new
        self.held = Shrinkage.from_logits(self.logits, sigma)
        self.held.threshold.add_(sigma * min(PEDESTAL_PULL * self.hole, STRONGEST_PEDESTAL_PULL))

    def __call__(self, image: Tensor) -> Tensor:
        assert self.held, "adapt comes first"
        return self.held(self._padded(image))[0, 0, : image.shape[0], : image.shape[1]]

    def state(self) -> dict[str, Tensor]:
        numbers = torch.tensor([self.peak, self.misfit, self.rounds, self.chosen], dtype=torch.float64)
        return {"numbers": numbers} | {f"logits{index}": part for index, part in enumerate(self.logits)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.rounds, self.misfit, self.logits = 0, math.inf, []
        if state:
            self.peak, self.misfit, rounds, chosen = state["numbers"].tolist()
            self.rounds, self.chosen, self.networks = int(rounds), int(chosen), {}
            parts = (state[f"logits{index}"] for index in range(len(state) - 1))
            self.logits = [part.contiguous(memory_format=torch.channels_last) for part in parts]

    def summary(self) -> dict[str, Any]:
        member = self.members[self.chosen]
        return {
            "denoiser": member.path.name,
            "denoiser_noise_level": member.noise_level,
            "denoiser_sha256": member.checksum,
        }
