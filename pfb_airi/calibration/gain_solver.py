"""The gains of every set and direction, from one pass over the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from pfb_airi.calibration.correlation import correlate
from pfb_airi.calibration.intervals import Intervals
from pfb_airi.calibration.residual_power import BaselinePowers
from pfb_airi.calibration.solving import GainSolution, solve_gains
from pfb_airi.core import Array
from pfb_airi.data.measurement import Prediction
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.operators.gains import Calibration, Peeled
from pfb_airi.sky import Components

# Gains can fit a little of any emission that the model lacks. They are believed when they explain this share
# of the misfit that is above the thermal one.
EXPLAINED = 0.25


@dataclass(frozen=True)
class Solved:
    calibration: Calibration
    solutions: list[list[GainSolution]]  # [set][direction]
    excess: float  # the misfit above the thermal one, before this solution

    def share(self, direction: int = 0) -> float:
        """How much of the excess the gains of a direction explain."""
        explained = sum(solutions[direction].explained for solutions in self.solutions)
        return explained / max(self.excess, explained, 1e-30)


@dataclass(frozen=True)
class GainSolver:
    intervals: Mapping[int, Intervals]  # for each set
    amplitudes: bool = True  # whether to solve for them, besides the phases
    smooth: bool = True  # whether to choose longer intervals where the noise calls for them

    def unit_gains(self, data: VisibilityTerm) -> Calibration:
        tables = {index: intervals.unit_gains() for index, intervals in self.intervals.items()}
        return Calibration(tables, Peeled(Components.none(len(data.basis)), data.basis, data.geometry))

    def solve(
        self,
        data: VisibilityTerm,
        sky: Prediction,
        start: Calibration,
        powers: Mapping[int, BaselinePowers],
        factors: Mapping[int, Array],
    ) -> Solved:
        """Better gains than `start`. The other arguments are those of `correlate`."""
        tables, solutions = {}, []
        typical = {index: power.overall for index, power in powers.items()}
        for index, (field, *sources) in correlate(data.measurement, sky, start, typical, factors).items():
            old, settings = start.tables[index].values, (self.intervals[index], self.amplitudes, self.smooth)
            found = [solve_gains(field, old[0], *settings)]
            # A peeled source's gains are solved over the field's, so weak ones fall back to those.
            shared = found[0].gains
            for source, own in zip(sources, old[1:], strict=True):
                found.append(solve_gains(source.without(shared), own / shared, *settings))
            values = np.stack([shared, *(shared * solution.gains for solution in found[1:])])
            tables[index] = replace(start.tables[index], values=values)
            solutions.append(found)
        excess = sum(power.count.sum() / 2 * max(1 - 1 / power.overall, 0) for power in powers.values())
        return Solved(replace(start, tables=tables), solutions, excess)

    def remaining(
        self, data: VisibilityTerm, sky: Prediction, powers: Mapping[int, BaselinePowers]
    ) -> Solved:
        """The gains that are left in the data as they are imaged, with their calibration and weights."""
        return self.solve(data, sky, self.unit_gains(data), powers, data.measurement.weights.baselines)
