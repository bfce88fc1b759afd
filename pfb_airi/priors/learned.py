"""AIRI's prior: a denoiser from a shelf, scaled to the noise level."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from pfb_airi.core import Array
from pfb_airi.priors.conditions import conditions
from pfb_airi.priors.pedestal import pedestal_pull
from pfb_airi.priors.refund import revised_refund
from pfb_airi.priors.runner import Hardware, Runner
from pfb_airi.priors.settling import Settling
from pfb_airi.priors.shelf import Member, nearest_below
from pfb_airi.priors.shrinkage import Shrinkage

log = logging.getLogger(__name__)
# A settled denoiser also pulls by this much towards the model that it settled on. Structure that
# neither the data nor the gains determine then has one fixed point, and does not creep.
SETTLED_PULL = 0.015
PLAIN_WEIGHT = 0.2  # of new logits in the published iteration, whose long step would make them alternate
PEAK_CHANGE = 0.1  # the choice of network is revised when the peak has moved by this much


@dataclass(frozen=True)
class Coverage:
    signal: Array  # the spectrum of H / L
    thermal: Array  # that of the thermal noise in a gradient step
    hole: float = 0.0  # the shortest baseline, in cycles per pixel
    slowness: float = 1.0  # how much weaker than usual the weakest useful measurements are


class LearnedPrior:
    """A `Prior`, for images in units of the thermal noise level.

    `peak` is the dirty image's. With `plain`, a compact network's choice never settles.
    """

    def __init__(
        self, members: list[Member], peak: float, coverage: Coverage, hardware: Hardware, plain: bool = False
    ) -> None:
        self.members, self.peak, self.coverage, self.plain = members, peak, coverage, plain
        self.load = lru_cache(1)(lambda index: Runner(members[index], hardware))
        self.conditions = lru_cache(1)(partial(conditions, coverage.signal, coverage.thermal))
        self.chosen, self.settling = -1, Settling()
        self.held: Callable[[Tensor], Tensor] | None = None

    @property
    def runner(self) -> Runner:
        return self.load(self.chosen)

    def _choose(self, model: Tensor, level: float, boost: float) -> None:
        if len(self.members) > 1 and boost == 1:
            peak = float(model.max())
            if peak > 0 and abs(math.log(peak / max(self.peak, 1e-30))) > PEAK_CHANGE:
                self.peak = peak
        chosen = nearest_below(self.members, level / max(self.peak, 1e-30))
        if chosen != self.chosen:
            log.info("dynamic range %.3g: denoiser %s", self.peak / level, self.members[chosen].path.name)
            self.chosen = chosen

    def adapt(self, guide: Tensor, model: Tensor, level: float, boost: float) -> None:
        sigma = level * boost
        if weight := PLAIN_WEIGHT if self.plain else self.settling.next_weight(guide, model, boost):
            self.held = None
            self._choose(model, level, boost)
            if not self.runner.compact:
                self.held, self.settling = partial(self.runner.denoise, sigma), Settling()
                return
            turn = 0 if self.plain else self.settling.added  # the published iteration would never rest
            self.settling.add(
                self.runner.logits(guide, model, sigma, self.conditions(level), boost, turn), weight
            )
            if boost > 1 or self.plain:
                self.settling.refund = None
            else:
                noise = sigma * math.sqrt(self.coverage.thermal.mean())
                self.settling.refund = revised_refund(
                    self.settling.refund, guide, model, sigma, noise, weight
                )
        if self.held is None:
            self.held = self._shrinkage(model, level, boost)

    def _shrinkage(self, model: Tensor, level: float, boost: float) -> Shrinkage:
        settling, padded, sigma = self.settling, self.runner.padded, level * boost
        shrinkage = Shrinkage.from_logits(settling.logits, sigma, boost)
        scaled = padded(model if settling.settled_on is None else settling.settled_on) / sigma
        shrinkage.threshold.add_(
            pedestal_pull(scaled, shrinkage.keep, self.coverage.hole, level), alpha=sigma
        )
        if settling.refund is not None:
            shrinkage.threshold.addcmul_(padded(settling.refund), shrinkage.keep, value=-1)
        return shrinkage

    def __call__(self, image: Tensor) -> Tensor:
        assert self.held, "adapt comes first"
        if self.settling.settled_on is not None:
            image = image.lerp(self.settling.settled_on, SETTLED_PULL / self.coverage.slowness)
        return self.held(self.runner.padded(image))[0, 0, : image.shape[0], : image.shape[1]]

    @property
    def provisional(self) -> bool:
        return bool(self.settling.logits) and not self.plain and self.settling.settled_on is None

    def release(self) -> None:
        self.held = None

    def state(self) -> dict[str, Tensor]:
        return self.settling.state() | {"choice": torch.tensor([self.peak, self.chosen], dtype=torch.float64)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.held, self.settling = None, Settling.from_state(state) if state else Settling()
        if state:
            self.peak, chosen = state["choice"].tolist()
            self.chosen = int(chosen)

    def summary(self) -> dict[str, Any]:
        member = self.members[self.chosen]
        return {
            "denoiser": member.path.name,
            "denoiser_noise_level": member.noise_level,
            "denoiser_sha256": member.checksum,
        }
