"""AIRI's prior: a denoiser from a shelf, scaled to the noise level."""

import logging
import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from torch import Tensor

from pfb_airi.core import PUBLISHED_STEP, Array
from pfb_airi.interfaces import Constraint, Denoiser, NoiseLevel, Saved
from pfb_airi.priors.conditions import conditions
from pfb_airi.priors.debiasing import revised_debias
from pfb_airi.priors.freezing import Freezing
from pfb_airi.priors.mirrors import ORIENTATIONS
from pfb_airi.priors.pedestal import haze_threshold, pedestal_heights, pedestal_threshold
from pfb_airi.priors.planes import FixedDenoiser
from pfb_airi.priors.runner import Hardware, Runner
from pfb_airi.priors.shelf import Member, nearest_below
from pfb_airi.priors.shrinkage import Shrinkage

log = logging.getLogger(__name__)
PUBLISHED_WEIGHT = 0.1  # of new logits in the published iteration, whose long step would make them alternate
# As published, the model's peak chooses the network once a round moves it by less than this share.
STEADY_PEAK = 0.1


@dataclass(frozen=True)
class Coverage:
    """What the observation measures."""

    signal: Array  # the spectrum of H / L
    thermal: Array  # that of the thermal noise in a gradient step
    shortest_baseline: float = 0.0  # cycles per pixel
    sidelobes: float = 0.0  # the rms of the PSF far from its peak


class LearnedPrior:
    """An `ImagePrior`. `peak` is the dirty image's, in units of the thermal noise level.

    In the `published` iteration, which has no rounds, a DnCNN sees the image flipped and turned at random,
    and a compact network's denoiser is never frozen.
    """

    def __init__(
        self,
        members: list[Member],
        peak: float,
        coverage: Coverage,
        hardware: Hardware,
        published: bool = False,
    ) -> None:
        self.members, self.peak, self.coverage, self.published = members, peak, coverage, published
        self.load = lru_cache(1)(lambda index: Runner(members[index], hardware))
        self.conditions = lru_cache(1)(partial(conditions, coverage.signal, coverage.thermal))
        self.chosen, self.freezing = -1, Freezing()
        self.last_peak, self.draws = peak, 0  # `draws` counts the random orientations so far
        self.shares: dict[str, float] = {}  # of each member in the running mean, by its place on the shelf

    @property
    def runner(self) -> Runner:
        return self.load(self.chosen)

    def _choose_network(self, model: Tensor, noise: NoiseLevel) -> None:
        if len(self.members) > 1:
            before, self.last_peak = self.last_peak, float(model.abs().max())
            if noise.continuation == 1 and abs(self.last_peak - before) < STEADY_PEAK * before:
                self.peak = self.last_peak
        chosen = nearest_below(self.members, noise.final / max(self.peak, 1e-30))
        if chosen != self.chosen:
            name = self.members[chosen].path.name
            log.info("dynamic range %.3g: denoiser %s", self.peak / noise.final, name)
            self.chosen = chosen

    def _run_network(
        self, model: Tensor, stepped: Tensor, noise: NoiseLevel, weight: float, signed: bool
    ) -> None:
        freezing, level = self.freezing, noise.current
        own = weight if freezing.logits else 1.0
        self.shares = {member: share * (1 - own) for member, share in self.shares.items()}
        self.shares[str(self.chosen)] = self.shares.get(str(self.chosen), 0) + own
        turn = 0 if self.published else freezing.choices  # the published iteration would never come to rest
        observed = self.conditions(noise.excess)
        logits = self.runner.logits(stepped, model, level, observed, noise.continuation, turn)
        if (
            signed
        ):  # the network knows only emission, so whatever it keeps of the image or its negative is kept
            negative = self.runner.logits(-stepped, -model, level, observed, noise.continuation, turn)
            logits = [own.minimum(other) for own, other in zip(logits, negative, strict=True)]
        freezing.add(logits, weight)
        if noise.continuation > 1 or self.published:
            freezing.debias = None
        else:
            rms = level * math.sqrt(self.coverage.thermal.mean())
            freezing.debias = revised_debias(freezing.debias, model, stepped, level, rms, weight)

    def _shrinkage(self, model: Tensor, noise: NoiseLevel) -> Shrinkage:
        freezing, padded, level = self.freezing, self.runner.padded, noise.current
        shrinkage = Shrinkage.from_logits(freezing.logits, level)
        scaled = padded(model if freezing.frozen_model is None else freezing.frozen_model) / level
        heights = pedestal_heights(self.coverage.shortest_baseline, noise.excess)
        extra = pedestal_threshold(scaled, *heights).add_(
            haze_threshold(shrinkage.keep, self.coverage.sidelobes, noise.continuation)
        )
        shrinkage.threshold.add_(extra, alpha=level)
        if freezing.debias is not None:
            shrinkage.threshold.addcmul_(padded(freezing.debias), shrinkage.keep, value=-1)
        return shrinkage

    def _dncnn(self, level: float, constraint: Constraint) -> Denoiser:
        self.freezing, self.shares = Freezing(), {str(self.chosen): 1.0}
        runner, turn = self.runner, 0
        if self.published:  # the count is the seed, so a resumed run draws the same orientations
            self.draws += 1
            turn = int(np.random.default_rng(self.draws).integers(ORIENTATIONS))

        def denoise(image: Tensor) -> Tensor:
            result = runner.denoise(level, image[None, None], turn)
            if constraint.signed:
                result = result - runner.denoise(level, -image[None, None], turn)
            return constraint.project(result[0, 0])

        return FixedDenoiser(denoise, PUBLISHED_STEP)

    def denoiser(self, model: Tensor, stepped: Tensor, noise: NoiseLevel, constraint: Constraint) -> Denoiser:
        pixels = 0, 0, slice(model.shape[0]), slice(model.shape[1])  # of an image that was padded
        final = noise.continuation == 1
        if weight := PUBLISHED_WEIGHT if self.published else self.freezing.next_weight(model, stepped, final):
            self._choose_network(model, noise)
            if not self.runner.compact:
                return self._dncnn(noise.current, constraint)
            self._run_network(model, stepped, noise, weight, constraint.signed)
        shrinkage = self._shrinkage(model, noise)

        def denoise(image: Tensor) -> Tensor:
            filtered = shrinkage.filtered(self.runner.padded(image))
            return constraint.shrink(filtered[pixels], shrinkage.threshold[pixels])

        return FixedDenoiser(denoise)

    @property
    def adapting(self) -> bool:
        return bool(self.freezing.logits) and not self.published and self.freezing.frozen_model is None

    def state(self) -> Saved:
        own = {name: getattr(self, name) for name in ("peak", "last_peak", "draws", "chosen", "shares")}
        return own | {"freezing": self.freezing.state()}

    def restore(self, state: Saved) -> None:
        self.freezing = Freezing.restored(state["freezing"]) if state else Freezing()
        for name in state.keys() - {"freezing"}:
            setattr(self, name, state[name])

    def summary(self) -> dict[str, Any]:
        """The network with the largest share in the final denoiser, and every share of 1% or more."""
        shares = {self.members[int(index)]: share for index, share in self.shares.items() if share >= 0.01}
        member = max(shares, key=lambda member: shares[member])
        return {
            "denoiser": member.path.name,
            "denoiser_noise_level": member.noise_level,
            "denoiser_sha256": member.checksum,
            "denoiser_shares": {member.path.name: round(share, 3) for member, share in shares.items()},
        }
