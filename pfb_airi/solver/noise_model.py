"""The noise level: its fall at the start of a run, and its revision from the residual."""

import logging
import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from pfb_airi.interfaces import DataTerm, NoiseLevel
from pfb_airi.operators.noise import robust_rms, thinned
from pfb_airi.solver.norms import rms
from pfb_airi.solver.schedule import Schedule

log = logging.getLogger(__name__)
EXCESS = 1.2  # a residual up to this many times the expected one is taken to be noise
MODEL_SHARE = 2.5  # the errors' variance over what is left of it in the residual: the model absorbs the rest
HIGHEST_DYNAMIC_RANGE = 1e6  # the noise level never falls below the model's peak over this
MOST_REVISIONS = 6
RESTART = 3.0  # after a revision, a short continuation clears away what was fitted to the errors


def residual_rms(residual: Tensor, model: Tensor, noise_level: float) -> float:
    """The robust rms of a residual away from emission, where the model has not absorbed the errors."""
    values, pixels = (thinned(image.cpu().numpy()) for image in (residual, model))
    empty = np.abs(pixels) < 0.05 * noise_level
    # It is taken about zero, not about the median: beside a pedestal, all that is left is negative.
    return robust_rms(values[empty] if empty.mean() > 0.03 else values.ravel(), centre=0)


def revised_excess(excess: float, residual: float, bias: float, peak: float, may_fall: bool) -> float:
    """The factor on the thermal noise that a residual calls for, where `excess` is the present one.

    `residual` is an rms over the thermal noise, and `peak` is the model's, in thermal noise levels. `bias`
    is the residual that the prior itself leaves, over the noise. The factor rises where errors in the data
    set the floor. It falls below 1 only if the thermal noise was an upper bound (`may_fall`), since a model
    can also fit true noise away.
    """
    expected = excess * math.hypot(1, bias)
    if residual > EXCESS * expected:
        return math.sqrt(excess**2 + MODEL_SHARE * (residual**2 - expected**2))
    lower = max(math.sqrt(MODEL_SHARE) * residual, peak / HIGHEST_DYNAMIC_RANGE if may_fall else 1)
    return lower if 0 < lower < 0.7 * excess else excess


@dataclass
class NoiseModel:
    """The first three fields are those of a `NoiseLevel`."""

    excess: float = 1.0
    regularisation: float = 1.0
    continuation: float = 1.0
    fixed: bool = False  # never revised: the user has set the level, or the algorithm is as published
    checked: bool = False  # the residual has confirmed the level
    changed_at: int = 0  # the iteration at which it last changed
    measured: float = math.inf  # the last residual's rms over the thermal noise
    revisions: int = 0
    known_errors: float = 1.0  # the data term's `error_level`, as it was last allowed for

    @property
    def level(self) -> NoiseLevel:
        return NoiseLevel(self.excess, self.regularisation, self.continuation)

    @property
    def is_final(self) -> bool:
        return self.continuation == 1

    @property
    def is_confirmed(self) -> bool:
        return self.fixed or self.checked

    def start_above(self, residual: Tensor, peak: float, noise: float, schedule: Schedule) -> None:
        """Start near the residual's peak, and high enough for sidelobes to pass for noise."""
        first = max(schedule.peak_share * peak, schedule.sidelobe_share * rms(residual) / noise)
        self.continuation = max(self.continuation, first / self.level.final)

    def restart(self, iteration: int) -> None:
        self.continuation, self.changed_at = max(self.continuation, RESTART), iteration

    def allow_for(self, errors: float, iteration: int) -> bool:
        """Follow a change in the data term's `error_level`, and say whether that changed the final level."""
        if self.fixed or errors == self.known_errors:
            return False
        excess = max(errors, self.excess) if errors > self.known_errors else errors
        self.known_errors = errors
        if excess == self.excess:
            return False
        self.excess, self.continuation = excess, self.continuation * self.excess / excess
        self.checked, self.measured = False, math.inf
        self.restart(iteration)
        return True

    def descend(self, factor: float, iteration: int) -> None:
        if not self.is_final:
            self.continuation, self.changed_at = max(1.0, self.continuation * factor), iteration

    def measure(self, residual: Tensor, model: Tensor, noise: float) -> bool:
        """Note the rms of an exact residual, and say whether it has stopped falling."""
        before, self.measured = self.measured, residual_rms(residual, model, self.level.current) / noise
        return self.measured > 0.95 * before

    def revise(self, peak: float, steady: bool, data: DataTerm, schedule: Schedule, iteration: int) -> None:
        """Check the level against the last measurement.

        A high residual means errors in the data only once it is `steady`.
        A level that passed once is checked again, since the model may have grown a pedestal since.
        """
        if self.fixed or self.revisions >= MOST_REVISIONS:
            return
        bias = schedule.prior_bias * self.regularisation / data.noise
        excess = revised_excess(self.excess, self.measured, bias, peak, data.noise_is_bound)
        if self.known_errors > 1:
            excess = max(excess, self.known_errors)
        if excess == self.excess:
            self.checked |= steady or not data.noise_is_bound
        elif steady or excess < self.excess:
            log.info(
                "the residual is %.3g times the thermal noise, so the noise level is now %.3g times the "
                "thermal one",
                self.measured,
                excess * self.regularisation,
            )
            if schedule.peak_share:
                self.continuation = max(RESTART, self.excess / excess)
            self.excess, self.changed_at, self.measured = excess, iteration, math.inf
            self.revisions += 1
            self.checked = self.revisions >= MOST_REVISIONS
