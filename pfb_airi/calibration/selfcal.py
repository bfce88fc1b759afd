"""Self-calibration: solving for the antennas' gains at each major cycle, against the sky so far.

Each solution is made from the data as they were given, so a poor early one leaves nothing behind.
"""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from pfb_airi.calibration import peeling
from pfb_airi.calibration.error_spectrum import error_spectrum
from pfb_airi.calibration.gain_solver import EXPLAINED, GainProblem, GainSolver, Solved
from pfb_airi.calibration.residual_power import baseline_powers
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.interfaces import DataTerm, Fit
from pfb_airi.operators.noise import robust_rms
from pfb_airi.sky import Sky

MOST_FINAL_SOLUTIONS = 20  # after these the gains are held, so that the run converges
ERRORS_DOMINATE = 0.25  # the factor on a ring's weight from which its errors are kept out of the early sky
# Peeling is tried when the residual is this far above the thermal noise, and this share of the noise level.
ABOVE_THERMAL, NEAR_THE_LEVEL = 1.15, 0.45
MOST_TRIALS = 4
WORTH_PEELING = 0.05  # the share of the excess misfit that a source's own gains must explain


@dataclass(frozen=True)
class SelfCalibration:
    """A `Refiner`. `beam` is in pixels."""

    solver: GainSolver
    beam: float

    def _is_trial_due(self, fit: Fit, residual: float) -> bool:
        level = fit.noise.excess * fit.noise.continuation
        high = residual / fit.data.noise > max(ABOVE_THERMAL, NEAR_THE_LEVEL * level)
        return high and fit.notes.get("peeling_trials", 0) < MOST_TRIALS

    def _solve(self, fit: Fit, problem: GainProblem) -> Solved:
        data, residual = problem.data, robust_rms(fit.residual[0].cpu().numpy())
        components = fit.sky.components.scaled(data.band.noise_level)
        found = problem.solve(
            peeling.following(data.calibration or self.solver.unit_gains(data), components, self.beam)
        )
        if not self._is_trial_due(fit, residual):
            return found
        trial = peeling.with_candidates(
            found.calibration, components, self.beam, residual * data.residual_unit
        )
        old, count = len(found.calibration.peeled.sources), len(trial.peeled.sources)
        if count == old:
            return found
        fit.notes["peeling_trials"] = fit.notes.get("peeling_trials", 0) + 1
        kept = [i for i in range(count) if i < old or problem.own_share(trial, i + 1) > WORTH_PEELING]
        # The brightest source may have set the gains of the whole field, which then fit only that source.
        if old not in kept and problem.own_share(trial, 0) > EXPLAINED:
            kept.insert(old, old)
        return found if len(kept) == old else problem.solve(peeling.keeping(trial, kept))

    def _with_early_weights(self, fit: Fit, data: VisibilityTerm, first: bool) -> VisibilityTerm:
        """The gains are poor until the model is complete, so the scales that they spoil have less weight."""
        if not self.solver.amplitudes:  # `Weighing` then looks after the weights
            return data
        if fit.noise.continuation == 1:
            return data if data.measurement.weights.rings is None else data.reweighted(rings=None)
        if first and data.calibration:
            _, rings = error_spectrum(data.measurement, data.calibration).response()
            return data.reweighted(rings=rings) if rings.min() < ERRORS_DOMINATE else data
        return data

    def _note(self, fit: Fit, found: Solved) -> None:
        """What the log and the summary say about the gains."""
        field, intervals = found.solutions[0], next(iter(self.solver.intervals.values()))
        fit.notes["gain_precision"] = max(solution.precision for solution in found.solutions)
        if used := [smoothing for smoothing in field.smoothings.values() if smoothing.variance]:
            for name, limits in (("time", intervals.times), ("frequency", intervals.frequencies)):
                steps = np.diff(limits[:, 0]).tolist() or np.diff(limits[0]).tolist()
                width = min(getattr(smoothing, name) for smoothing in used)
                fit.notes[f"gain_{name}"] = width * float(np.median(steps))

    def refine(self, fit: Fit) -> tuple[Sky[Tensor], DataTerm] | None:
        assert isinstance(data := fit.data, VisibilityTerm)
        sky, final = data.prediction(fit.sky), fit.noise.continuation == 1
        solutions = fit.notes["final_solutions"] = fit.notes.get("final_solutions", 0) + 1 if final else 0
        if sky.is_empty or solutions > MOST_FINAL_SOLUTIONS:
            return None
        powers = baseline_powers(data.measurement, sky)
        found = self._solve(
            fit, GainProblem(self.solver, data, replace(sky, calibration=None), powers, final)
        )
        self._note(fit, found)
        detected = found.share > 0 or any(solution.is_detected for solution in found.solutions)
        believed = detected if final or data.calibration else found.share > EXPLAINED
        if not believed and not data.calibration:
            return None
        calibrated = replace(data, calibration=found.calibration if believed else None)
        return fit.sky, self._with_early_weights(fit, calibrated, first=not data.calibration)
