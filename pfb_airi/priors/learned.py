"""AIRI's prior: a denoiser from a shelf, scaled to the noise level."""

import logging
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pfb_airi.core import Array
from pfb_airi.operators.coverage import describe_with_errors
from pfb_airi.priors.compact import DAMPING, CompactNetwork, Shrinkage
from pfb_airi.priors.facets import over_facets
from pfb_airi.priors.shelf import Member, nearest_below

log = logging.getLogger(__name__)
COMPACT_FACET, PLAIN_FACET = 1408, 512  # a few hundred MB of activations in each case
QUICK_ROUNDS, SETTLING_ROUNDS = 2, 5  # after which the weights of the running mean fall as 1/n and 1/n^3
SMALLEST_WEIGHT = 0.06  # below it the denoiser has settled, and the network is no longer run
# A settled denoiser also pulls by this much towards the model that it settled on. Structure that
# neither the data nor the gains determine then has one fixed point, and does not creep.
SETTLED_PULL = 0.015
IMPROVEMENT = 0.95  # a round that cuts the misfit by more than this factor is not counted
# A positive model can fit negative errors by standing on a pedestal that no baseline measures. A small
# threshold on every pixel pulls that down; in noise levels, it is this times the hole, up to the second.
PEDESTAL_PULL, STRONGEST_PEDESTAL_PULL = 2.0, 0.02
EARLY_PULL = 0.1  # more during continuation, when a pedestal would otherwise grow from sidelobes
CLEARING = 0.1  # a threshold where the network drops pixels, so that empty sky is exactly zero
COMPACT_LEVEL = 0.88  # of the noise level: at all of it, the network passes over 5 sigma sources
PEAK_CHANGE = 0.1  # the choice of network is revised when the peak has moved by this much


class LearnedPrior:
    """A `Prior`, for images in units of the thermal noise level.

    `densities` are the spectra of H / L and of the thermal noise, `peak` is the dirty image's, and
    `hole` is the shortest baseline in cycles per pixel. With `plain`, each round takes the network's
    choice as it is. `slowness` is how much weaker the weakest useful measurements are than usual.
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
        plain: bool = False,
        slowness: float = 1.0,
    ) -> None:
        self.members, self.peak, self.densities = members, peak, densities
        self.devices, self.low_precision, self.facet_size = devices, low_precision, facet_size
        self.hole, self.plain, self.chosen = hole, plain, -1
        self.networks: dict[torch.device, Any] = {}
        self.held: Callable[[Tensor], Tensor] | None = None
        self.multiple = 1
        self.rounds, self.misfit = 0, math.inf  # rounds at the final noise level that did not improve on this
        self.logits: list[Tensor] = []
        self.settled_on: Tensor | None = None
        self.pull = SETTLED_PULL / slowness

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
        if boost > 1:
            self.rounds, self.misfit = 0, math.inf
        else:
            misfit = float(torch.linalg.vector_norm(guide - model))
            self.rounds += misfit >= IMPROVEMENT * self.misfit
            self.misfit = min(misfit, self.misfit)
        count = max(self.rounds, 1)
        return min(DAMPING, QUICK_ROUNDS / count) * min(1, SETTLING_ROUNDS / count) ** 2

    def _scaled(self, sigma: float, image: Tensor) -> Tensor:
        """s D(x / s), for a network that was trained at one noise level."""
        scale = sigma / self.members[self.chosen].noise_level
        return self._facets(
            lambda facet: [self.networks[facet.device](facet / scale).relu() * scale], [image], PLAIN_FACET
        )[0]

    def _new_logits(self, guide: Tensor, model: Tensor, level: float, boost: float) -> list[Tensor]:
        features = torch.from_numpy(describe_with_errors(*self.densities, level))[None]
        sigma = COMPACT_LEVEL * level * boost

        def logits(image: Tensor, before: Tensor) -> list[Tensor]:
            context = features.to(image.device), image.new_full((1,), boost)
            step = (image - before).div_(sigma)
            return self.networks[image.device](image / sigma, step, *context, self.low_precision)

        return self._facets(logits, [self._padded(guide), self._padded(model)], COMPACT_FACET)

    def adapt(self, guide: Tensor, model: Tensor, level: float, boost: float) -> None:
        weight = 1.0 if self.plain else self._mean_weight(guide, model, boost)
        if self.logits and weight < SMALLEST_WEIGHT:
            self.settled_on = model if self.settled_on is None else self.settled_on
        else:
            self.held = self.settled_on = None
            self._choose(model, level, boost)
            if not isinstance(next(iter(self.networks.values())), CompactNetwork):
                self.held = partial(self._scaled, level * boost)
                return
            new = self._new_logits(guide, model, level, boost)
            self.logits = [
                old.lerp_(part, weight) for old, part in zip(self.logits, new, strict=False)
            ] or new
            del new
        if self.held is None:
            sigma = COMPACT_LEVEL * level * boost
            self.multiple, self.held = CompactNetwork.multiple, Shrinkage.from_logits(self.logits, sigma)
            pedestal = min(PEDESTAL_PULL * self.hole, STRONGEST_PEDESTAL_PULL)
            pedestal += EARLY_PULL * (1 - 1 / boost)
            self.held.threshold.add_(
                torch.rsub(self.held.keep, (pedestal + CLEARING) * sigma, alpha=CLEARING * sigma)
            )

    def __call__(self, image: Tensor) -> Tensor:
        assert self.held, "adapt comes first"
        if self.settled_on is not None:
            image = image.lerp(self.settled_on, self.pull)
        return self.held(self._padded(image))[0, 0, : image.shape[0], : image.shape[1]]

    @property
    def provisional(self) -> bool:
        return bool(self.logits) and not self.plain and self.settled_on is None

    def release(self) -> None:
        self.held = None

    def state(self) -> dict[str, Tensor]:
        numbers = torch.tensor([self.peak, self.misfit, self.rounds, self.chosen], dtype=torch.float64)
        settled = {} if self.settled_on is None else {"settled": self.settled_on}
        return {"numbers": numbers, **settled} | {
            f"logits{index}": part for index, part in enumerate(self.logits)
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        self.rounds, self.misfit, self.logits = 0, math.inf, []
        self.held, self.settled_on = None, state.get("settled")
        if state:
            self.peak, self.misfit, rounds, chosen = state["numbers"].tolist()
            self.rounds, self.chosen, self.networks = int(rounds), int(chosen), {}
            parts = (state[name] for name in sorted(state) if name.startswith("logits"))
            self.logits = [part.contiguous(memory_format=torch.channels_last) for part in parts]

    def summary(self) -> dict[str, Any]:
        member = self.members[self.chosen]
        return {
            "denoiser": member.path.name,
            "denoiser_noise_level": member.noise_level,
            "denoiser_sha256": member.checksum,
        }
