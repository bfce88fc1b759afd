"""The gains of every set and direction, against a sky."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from pfb_airi.calibration.correlation import Correlation, Correlator
from pfb_airi.calibration.intervals import Intervals
from pfb_airi.calibration.residual_power import BaselinePowers
from pfb_airi.calibration.solving import GainSolution, Part, solve_gains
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
    solutions: list[GainSolution]  # of the field, for each set
    share: float  # see `GainProblem.share`


@dataclass(frozen=True)
class GainSolver:
    intervals: Mapping[int, Intervals]  # for each set
    amplitudes: bool = True  # whether to solve for them, besides the phases
    smooth: bool = True  # whether to choose longer intervals where the noise calls for them

    def unit_gains(self, data: VisibilityTerm) -> Calibration:
        tables = {index: intervals.unit_gains() for index, intervals in self.intervals.items()}
        return Calibration(tables, Peeled(Components.none(len(data.basis)), data.basis, data.geometry))


@dataclass(frozen=True)
class GainProblem:
    """The gains that one sky calls for. Its own calibration is taken out of the data first."""

    solver: GainSolver
    data: VisibilityTerm
    sky: Prediction
    powers: Mapping[int, BaselinePowers]
    complete: bool  # whether the model has reached the final noise level

    def _solved(
        self, index: int, correlation: Correlation, start: Array, known: Array | None
    ) -> GainSolution:
        """The gains over some `known` ones, to which weak solutions then fall back.

        Those are solved in Stokes I alone. The hands' difference holds the unknown polarisation of the whole
        sky, which would swamp that of one source's gains.
        """
        solver, intervals = self.solver, self.solver.intervals[index]
        hands_differ = known is None and intervals.hands == 2
        parts = [
            part
            for part in Part
            if (hands_differ or not part.is_difference) and (solver.amplitudes or part.is_phase)
        ]
        if known is not None:
            correlation, start = correlation.without(known), start / known
        return solve_gains(correlation, start, intervals, parts, solver.smooth, hold_sizes=not self.complete)

    def _correlations(
        self, gains: Calibration, direction: int, factors: Mapping[int, Array]
    ) -> Iterator[tuple[int, Correlation]]:
        typical = {index: power.overall for index, power in self.powers.items()}
        return Correlator(self.sky, gains, direction, typical).of(self.data.measurement, factors)

    def share(self, solutions: Iterable[GainSolution]) -> float:
        """How much of the misfit above the thermal one these explain."""
        excess = sum(power.count.sum() / 2 * max(1 - 1 / power.overall, 0) for power in self.powers.values())
        explained = sum(solution.explained for solution in solutions)
        return float(explained / max(excess, explained, 1e-30))

    def solve(self, gains: Calibration, factors: Mapping[int, Array] | None = None) -> Solved:
        """Better gains, for one direction after another. `factors` are on the weights of baselines."""
        solutions = []
        for direction in range(1 + len(gains.peeled.sources)):
            tables = dict(gains.tables)
            for index, correlation in self._correlations(gains, direction, factors or {}):
                values = tables[index].values.copy()
                field = values[0] if direction else None
                solutions.append(found := self._solved(index, correlation, values[direction], field))
                values[direction] = found.gains if field is None else found.gains * field
                tables[index] = replace(tables[index], values=values)
            gains = replace(gains, tables=tables)
        return Solved(gains, solutions[: len(gains.tables)], self.share(solutions))

    def own_share(self, gains: Calibration, direction: int) -> float:
        """How much a direction would explain with gains of its own, beyond those that it has."""
        return self.share(
            self._solved(index, correlation, own := gains.tables[index].values[direction], own)
            for index, correlation in self._correlations(gains, direction, {})
        )

    def remaining(self) -> Solved:
        """The gains that are left in the data as they are imaged, with their calibration and weights."""
        return self.solve(self.solver.unit_gains(self.data), self.data.measurement.weights.baselines)
