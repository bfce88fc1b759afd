"""Judging a finished run by its residual, and finding the likely cause if it is bad."""

import math
from typing import Any

import numpy as np

from pfb_airi.calibration.gain_solver import EXPLAINED, GainProblem, GainSolver
from pfb_airi.calibration.intervals import choose_intervals
from pfb_airi.calibration.residual_power import baseline_powers, channel_powers
from pfb_airi.core import Array
from pfb_airi.data.measurement import Prediction
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.fitting.least_squares import Baselines
from pfb_airi.fitting.outside import brightest_beyond
from pfb_airi.interfaces import Fit
from pfb_airi.operators.noise import robust_rms
from pfb_airi.runs.grades import ADVICE, ADVICE_AFTER_SELFCAL, Verdict
from pfb_airi.solver.noise_model import HIGHEST_DYNAMIC_RANGE, residual_rms

GOOD, FAIR = 1.25, 2.0  # the residual's rms over the thermal noise, up to which an image has that grade
DETECTED = 10.0  # times the thermal noise: a peak that a model must not leave whole
EMPTY = 0.1  # of that peak: a model with less flux is as good as empty
MOST_OF_IT = 0.6  # the share of the errors that one antenna, or a quarter of the channels, is blamed for


def _gains_cause(data: VisibilityTerm, sky: Prediction) -> tuple[str, str] | None:
    """The cause, and the antenna with the largest errors."""
    measurement = data.measurement
    solver = GainSolver(choose_intervals(measurement.store, measurement.bands, coarse=True))
    found = GainProblem(solver, data, sky, baseline_powers(measurement, sky), complete=True).remaining()
    if found.share <= EXPLAINED:
        return None
    errors = {
        (index, antenna): float(error)
        for index, table in found.calibration.tables.items()
        for antenna, error in enumerate((np.abs(table.values[0] - 1) ** 2).sum(axis=(0, 1, 2)))
    }
    index, antenna = worst = max(errors, key=lambda key: errors[key])
    alone = errors[worst] > MOST_OF_IT * sum(errors.values())
    return "one antenna" if alone else "gains", measurement.store.sets[index].antennas[antenna]


def _is_in_few_channels(data: VisibilityTerm, sky: Prediction) -> bool:
    excess = np.sort(channel_powers(data.measurement, sky) - 1).clip(0)[::-1]
    return len(excess) >= 4 and excess[: len(excess) // 4].sum() > MOST_OF_IT * excess.sum()


def _cause(fit: Fit, data: VisibilityTerm, baselines: Baselines) -> tuple[str, str]:
    if not data.measurement.store.has_data:
        return "unknown", ""
    sky = data.prediction(fit.sky)
    if data.measurement.store.has_baselines and (found := _gains_cause(data, sky)):
        return found
    if brightest_beyond(data, sky, baselines):
        return "source outside", ""
    return "line" if _is_in_few_channels(data, sky) else "unknown", ""


def judge(fit: Fit, baselines: Baselines, converged: bool, mask: Array | None, selfcal: str) -> Verdict:
    assert isinstance(data := fit.data, VisibilityTerm)
    residual, model = fit.residual[0], fit.sky.planes[0]
    fluxes = np.abs(fit.sky.components.flux[:, 0])
    # Simulations may have no noise at all.
    brightest = max(float(model.abs().max()), fluxes.max(initial=0)) / data.band.operator_norm
    weights = data.measurement.weights  # data that have lost their weight no longer lower the noise
    kept = 1 - sum(weights.shares[band] * lost for band, lost in weights.lost.items())
    thermal = max(data.noise / math.sqrt(max(kept, 1e-3)), brightest / HIGHEST_DYNAMIC_RANGE)
    factor = residual_rms(residual, model, fit.noise.current) / thermal
    values = residual.cpu().numpy()[... if mask is None else mask] * data.band.operator_norm
    highest, lowest = float(values.max()), float(-values.min())
    peak, antenna = max(highest, lowest), ""
    if peak > DETECTED * data.flux_noise and float(model.abs().sum()) + fluxes.sum() < EMPTY * peak:
        cause = "absorption" if lowest > 2 * highest else "empty model" if converged else "iteration cap"
    elif factor <= FAIR:
        return Verdict("good" if factor <= GOOD else "fair", factor)
    elif not converged:
        cause = "iteration cap"
    else:
        cause, antenna = _cause(fit, data, baselines)
    advice = ADVICE_AFTER_SELFCAL if selfcal == "complex" else ADVICE
    return Verdict("bad", factor, cause, advice[cause].format(antenna=antenna))


def judge_line(residual: Array, figures: dict[str, Any]) -> Verdict:
    """For one band of a cube with lines. `figures` are its summary, with the verdict on the continuum."""
    factor = robust_rms(residual, centre=0) / figures["thermal_rms"]
    if factor <= FAIR:
        return Verdict("good" if factor <= GOOD else "fair", factor)
    if figures["cause"] not in ("", "line"):
        return Verdict("bad", factor, figures["cause"], figures["advice"])
    cause = "unknown" if figures["converged"] else "iteration cap"
    return Verdict("bad", factor, cause, ADVICE[cause])
