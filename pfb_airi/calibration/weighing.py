"""Keeping errors in the data from becoming sky, by lowering weights and raising the noise level.

The residual cannot show errors that the model has absorbed. So gains are solved for while the noise level is
still too high for that. They are not applied: they only measure how large the errors are.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from pfb_airi.calibration.baseline_weights import baseline_factors, wrong_antennas
from pfb_airi.calibration.error_spectrum import HARMLESS, error_spectrum
from pfb_airi.calibration.gain_solver import EXPLAINED, GainProblem, GainSolver
from pfb_airi.calibration.residual_power import BaselinePowers, baseline_powers
from pfb_airi.core import Array
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.interfaces import DataTerm, Fit
from pfb_airi.operators.gains import Calibration
from pfb_airi.sky import Sky

WORTH_CHANGING = 1.5  # the factor by which a weight must change, since that needs a new PSF
WORTH_RAISING = 1.1  # the same, for the noise level
MOST_FINAL_CHANGES = 3  # after these the weights are held, so that the run converges
CONFIRMED = 0.3  # the share of an early estimate of the errors that the complete model must still show
WRONG = "wrong_antenna"  # starts the names of the notes on antennas that were left out for their gains


def _differs(new: Array, old: Array | float) -> bool:
    return bool((np.maximum(new, old) > WORTH_CHANGING * np.minimum(new, old)).any())


def _with_baseline_weights(
    fit: Fit,
    data: VisibilityTerm,
    powers: Mapping[int, BaselinePowers],
    gains: Calibration | None,
    final: bool,
) -> VisibilityTerm:
    old, new = data.measurement.weights.baselines, {}
    for index, power in powers.items():
        new[index] = factors = baseline_factors(power, final)
        for antenna in np.flatnonzero(wrong_antennas(gains.tables[index])) if gains else ():
            fit.notes[f"{WRONG} {index} {antenna}"] = 1
        # An antenna with no weight gets no gain, so it must be remembered.
        wrong = [antenna for antenna in range(len(factors)) if f"{WRONG} {index} {antenna}" in fit.notes]
        factors[wrong], factors[:, wrong] = 0, 0
    if not any(_differs(factors, old.get(index, 1.0)) for index, factors in new.items()):
        return data
    return data.reweighted(baselines={index: factors for index, factors in new.items() if factors.min() < 1})


def _with_errors_allowed_for(fit: Fit, data: VisibilityTerm, gains: Calibration | None) -> VisibilityTerm:
    """The errors seem to shrink as the model absorbs them, so the largest estimate is kept.

    But if most of it has gone once the model is complete, it came from what the model had lacked.
    """
    spectrum = gains and error_spectrum(data.measurement, gains)
    size, largest = spectrum.size if spectrum else 0.0, fit.notes.get("largest_errors", 0.0)
    if fit.noise.continuation == 1 and size < CONFIRMED * largest:
        data, largest = _forgetting_errors(fit, data), 0.0
    if not spectrum or size < HARMLESS:
        return data
    fit.notes["largest_errors"] = max(size, largest)
    (level, rings), old = spectrum.response(), data.measurement.weights.rings
    rings = rings if old is None else np.minimum(rings, old)
    if _differs(rings, 1 if old is None else old):
        data = data.reweighted(rings=rings)
    return replace(data, error_level=level) if level > WORTH_RAISING * data.error_level else data


def _forgetting_errors(fit: Fit, data: VisibilityTerm) -> VisibilityTerm:
    fit.notes["largest_errors"] = 0.0
    data = data if data.measurement.weights.rings is None else data.reweighted(rings=None)
    return data if data.error_level == 1 else replace(data, error_level=1.0)


def _antennas_left_out(data: VisibilityTerm) -> int:
    return sum(int((~factors.any(axis=1)).sum()) for factors in data.measurement.weights.baselines.values())


@dataclass(frozen=True)
class Weighing:
    """A `Refiner`. It has no `solver` if self-calibration takes the complex gains out of the data."""

    solver: GainSolver | None

    def refine(self, fit: Fit) -> tuple[Sky[Tensor], DataTerm] | None:
        assert isinstance(data := fit.data, VisibilityTerm)
        final, notes = fit.noise.continuation == 1, fit.notes
        # At the final noise level, one review is due after each change of that level or of the weights.
        if final:
            if notes.get("weighed_at") == fit.noise.excess or notes.get("weighings", 0) >= MOST_FINAL_CHANGES:
                return None
        elif "weighings" in notes:
            return None
        sky = data.prediction(fit.sky)
        final = final and not sky.is_empty  # a faint field starts at the final noise level
        powers, found = baseline_powers(data.measurement, sky), None
        if self.solver and not sky.is_empty:
            found = GainProblem(self.solver, data, sky, powers, final).remaining()
        # Gains that explain little of the misfit were fitted to something else, or with a model of nothing.
        gains = found.calibration if found and found.share > EXPLAINED else None
        # An incomplete model makes a distant antenna's gain look wrong.
        weighed = _with_baseline_weights(fit, data, powers, gains if final else None, final)
        if _antennas_left_out(weighed) > _antennas_left_out(data):
            # The errors that were measured so far may all have been that antenna's.
            weighed = _forgetting_errors(fit, weighed)
        elif self.solver:
            weighed = _with_errors_allowed_for(fit, weighed, gains)
        if final:
            notes["weighings"] = notes.get("weighings", 0) + (weighed is not data)
            notes["weighed_at"] = fit.noise.excess if weighed is data else 0
        return None if weighed is data else (fit.sky, weighed)
