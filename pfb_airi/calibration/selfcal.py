"""Self-calibration: solving for the antennas' gains at each major cycle, against the sky so far.

Each solution is made from the data as they were given, so a poor early one leaves nothing behind.
"""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from pfb_airi.calibration import peeling
from pfb_airi.calibration.error_spectrum import HARMLESS, error_spectrum
from pfb_airi.calibration.gain_solver import EXPLAINED, GainProblem, GainSolver, Solved
from pfb_airi.calibration.residual_power import baseline_powers
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.interfaces import DataTerm, Fit
from pfb_airi.operators.gains import Calibration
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
        # A peeled source has one flux, but each pointing of a mosaic sees it with another.
        if data.measurement.mosaic or not self._is_trial_due(fit, residual):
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

    def _begun(self, data: VisibilityTerm, gains: Calibration, final: bool) -> VisibilityTerm:
        """With the first gains, if they matter.

        They are poor until the model is complete, so meanwhile the scales that they spoil have less weight.
        """
        if (spectrum := error_spectrum(data.measurement, gains)).size < HARMLESS:
            return data
        data, (_, rings) = replace(data, calibration=gains), spectrum.response()
        early = self.solver.amplitudes and not final and rings.min() < ERRORS_DOMINATE
        return data.reweighted(rings=rings) if early else data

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
        # With phases alone, amplitude errors remain, and `Weighing` looks after the rings.
        if final and self.solver.amplitudes and data.measurement.weights.rings is not None:
            data = data.reweighted(rings=None)
        if not data.calibration:
            believed = detected if final else found.share > EXPLAINED
            data = self._begun(data, found.calibration, final) if believed else data
            return None if data is fit.data else (fit.sky, data)
        return fit.sky, replace(data, calibration=found.calibration if detected else None)
