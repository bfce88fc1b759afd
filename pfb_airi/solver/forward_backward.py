"""Forward-backward imaging: x <- D(x + residual(x)), in minor and major cycles.

Minor cycles are rounds of iterations that approximate the residual with the PSF. A major cycle takes
the exact residual from the data, checks the approximation and the noise level against it, and lets
the refiners improve what the iterations hold fixed. Units are those of `pfb_airi.interfaces`.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from pfb_airi.errors import DivergenceError
from pfb_airi.interfaces import (
    ComponentFitter,
    ComponentSteps,
    Constraint,
    DataTerm,
    Denoiser,
    Fit,
    Hessian,
    Prior,
    Refiner,
)
from pfb_airi.sky import Sky
from pfb_airi.solver.minor_cycle import Map, run_round
from pfb_airi.solver.noise_model import NoiseModel
from pfb_airi.solver.norms import rms
from pfb_airi.solver.schedule import Schedule
from pfb_airi.solver.state import State
from pfb_airi.solver.stopping import Stopping
from pfb_airi.solver.trust import Trust, Verdict, is_noticeable

log = logging.getLogger(__name__)
LONGEST_CYCLE = 128  # iterations between two major cycles
SHORTEST_REVIEW = 16  # iterations that the sky is given to respond before a run is reviewed again
PATIENCE = 200  # iterations at one noise level after which a residual that does not fall is taken as final
STUCK = 2  # times the noise that is allowed for: a steady residual above this has errors in it
LAGGING = 25  # times the noise at the current level: a peak in the residual that is far from fitted
DIVERGED = 3  # a residual that has grown to this many times the first one


@dataclass(frozen=True)
class Method:
    """How to solve, as opposed to what."""

    schedule: Schedule
    prior: Prior
    constraints: Sequence[Constraint]  # of the first planes; any others are free
    refiners: Sequence[Refiner] = ()
    fitter: ComponentFitter | None = None
    refining_fall: float = 12  # the refiners get a major cycle whenever the noise level falls by this factor

    def constrained(self, planes: Tensor) -> Tensor:
        planes = planes.clone()
        for index, constraint in enumerate(self.constraints):
            planes[index] = constraint.project(planes[index])
        return planes


@dataclass(frozen=True)
class _Round:
    """What is chosen, and what is found, at the start of a round."""

    denoiser: Denoiser
    steps: ComponentSteps | None
    residual: Tensor | None  # of its first iteration, if that is known
    misfit: float  # the rms of the residual
    lagging: bool  # whether some source is far from fitted


class Solver:
    """Call `step` until `finished`. A run can be rebuilt from its `state` between any two steps."""

    def __init__(self, data: DataTerm, method: Method, state: State) -> None:
        self.data, self.method, self.state = data, method, state
        self.approximation: Hessian | None = None
        self._load_approximation()

    @staticmethod
    def starting(
        data: DataTerm, method: Method, sky: Sky[Tensor], noise: NoiseModel, stopping: Stopping
    ) -> Solver:
        sky = replace(sky, planes=method.constrained(sky.planes))
        residual = data.residual(sky)
        solver = Solver(data, method, State(sky, sky.planes, sky, residual, noise, stopping, rms(residual)))
        if method.refiners:
            solver._start_continuation()  # they judge what is significant by it
            solver._refine()
            noise.continuation = 1.0
        solver._start_continuation()
        return solver

    @property
    def finished(self) -> bool:
        return self.state.stopping.converged or self.state.checked_at >= self.state.stopping.max_iterations

    def step(self) -> None:
        """A major cycle if one is due, and otherwise a round of minor iterations."""
        state = self.state
        age = state.iteration - state.checked_at
        if state.iteration >= state.stopping.max_iterations or not math.isfinite(state.stopping.change):
            return self._major_cycle()
        if not self.approximation and age >= SHORTEST_REVIEW:
            return self._major_cycle()
        residual = self._present_residual()
        if self.approximation and age and self._needs_exact_residual(residual, age):
            del residual
            return self._major_cycle()
        if self.method.fitter and (sky := self.method.fitter.revise(self._fit(residual))):
            self._move_to(replace(sky, planes=self.method.constrained(sky.planes)))
            del sky, residual
            residual = self._present_residual()
        current = self._begin_round(residual)
        del residual  # which the denoiser was chosen from, and which would otherwise last through the round
        return self._minor_round(current)

    def _begin_round(self, residual: Tensor) -> _Round:
        state, schedule, misfit = self.state, self.method.schedule, rms(residual[0])
        steps = self.method.fitter.begin(self._fit(residual)) if self.method.fitter else None
        lagging = bool(steps) and float(residual[0].abs().max()) > LAGGING * self._current_noise
        # Without momentum, the first iteration starts from the sky whose residual is at hand.
        known = None if schedule.momentum or steps else residual.clone()
        stepped = residual.mul_(schedule.step_size).add_(state.planes)
        denoiser = self.method.prior.denoiser(
            state.planes, stepped, state.noise.level, self.method.constraints
        )
        return _Round(denoiser, steps, known, misfit, lagging)

    def _minor_round(self, current: _Round) -> None:
        state, schedule, noise = self.state, self.method.schedule, self.state.noise.level
        denoiser, steps = current.denoiser, current.steps
        tracked = len(self.method.constraints)  # the further planes follow these
        before = state.planes[:tracked] / noise.final
        count = min(schedule.round, state.stopping.max_iterations - state.iteration)
        run = state.iteration - state.restarted_at
        momenta = [schedule.momentum_after(run + index) * state.accelerated for index in range(count)]
        residual_of = self._residual_function(steps)
        run_round(state, residual_of, denoiser, momenta, schedule, denoiser.step_size, current.residual)
        if denoiser.step_size not in (None, schedule.step_size):  # a part of a step may break a constraint
            state.planes = self.method.constrained(state.planes)
        if steps:
            state.sky = Sky(state.planes, steps.result())
        state.iteration += count
        state.stopping.record(state.planes[:tracked] / noise.final, before, count, len(state.sky.components))
        self._note_round(current.misfit, noise.current)
        # After a large correction the noise level waits a round, or the sky would take the errors in.
        # It also waits every other round while a source is so badly fitted that its sidelobes would pass
        # for emission at a lower level.
        just_corrected = state.iteration - count == state.checked_at
        state.waited = (just_corrected and state.trust.was_far_off) or (current.lagging and not state.waited)
        state.noise.descend(1 if state.waited else schedule.continuation_decay, state.iteration)

    def _major_cycle(self) -> None:
        state = self.state
        finite = bool(torch.isfinite(state.sky.planes).all())
        residual = self.data.residual(state.sky) if finite else state.residual * math.nan
        verdict = self._judge(residual)
        if verdict is Verdict.HARMFUL:
            self._undo_cycle()
        else:
            state.checked_sky, state.residual, state.checked_at = state.sky, residual, state.iteration
        del residual  # a refiner may replace it
        return self._review(self._refine()) if verdict is Verdict.SAFE else self._take_more_care()

    # Minor cycles

    def _fit(self, residual: Tensor) -> Fit:
        return Fit(self.state.sky, self.data, residual, self.state.noise.level, self.state.notes)

    def _move_to(self, sky: Sky[Tensor]) -> None:
        """Go on from another sky, which may have more planes. Changed pixels lose their momentum."""
        state, count = self.state, len(self.state.previous)
        if sky.planes is not state.sky.planes:
            previous = torch.where(sky.planes[:count] == state.sky.planes, state.previous, sky.planes[:count])
            state.previous = torch.cat([previous, sky.planes[count:]])
        state.sky = sky

    def _load_approximation(self) -> None:
        self.approximation = None  # frees its memory before the next is made
        self.approximation = self.data.approximation(self.state.trust.rank)

    def _components_change(self) -> tuple[Tensor, Tensor]:
        """Since the last major cycle, drawn as pixels: their flat indices, and their values."""
        state = self.state
        drawn = self.data.draw(state.sky.components + state.checked_sky.components.scaled(-1))
        change = state.planes.new_zeros(0) if drawn is None else drawn.flatten()
        indices = change.nonzero()[:, 0]
        return indices, change[indices]

    def _change(self, planes: Tensor, of_components: tuple[Tensor, Tensor]) -> Tensor:
        """A sky less that of the last major cycle, as pixels."""
        change = planes - self.state.checked_sky.planes
        change.view(-1).index_add_(0, *of_components)
        return change

    def _residual_function(self, steps: ComponentSteps | None = None) -> Map:
        """The residual as a function of the planes. The components take their `steps` on each result."""
        state, hessian, components = self.state, self.approximation, self.state.sky.components
        moved = self._components_change() if hessian else None

        def residual_of(planes: Tensor) -> Tensor:
            planes = steps.added_to(planes) if steps else planes
            if hessian and moved:
                planes = self._change(planes, moved)
                residual = torch.sub(state.residual, hessian(planes), out=planes)
            else:
                residual = self.data.residual(Sky(planes, components))
            if steps:
                steps.step(residual)
            return residual

        return residual_of

    def _present_residual(self) -> Tensor:
        state = self.state
        if state.sky is state.checked_sky:
            return state.residual.clone()
        return self._residual_function()(state.planes)

    def _needs_exact_residual(self, residual: Tensor, age: int) -> bool:
        """Whether the approximation has drifted too far, or a decision waits for an exact residual."""
        state, noise, length = self.state, self.state.noise, self.method.schedule.round
        if age >= LONGEST_CYCLE or state.trust.is_spent(residual - state.residual, self._current_noise):
            return True
        if self.method.refiners and noise.level.current < state.refined_at / self.method.refining_fall:
            return True
        if not noise.is_final:
            return False
        if noise.is_confirmed:
            return age >= SHORTEST_REVIEW and self._is_still
        return age >= 3 * length and (state.stopping.is_nearly_still or self._is_stuck(residual))

    def _note_round(self, misfit: float, noise_level: float) -> None:
        state = self.state
        entry = {
            "iteration": state.iteration,
            "relative_change": state.stopping.change,
            "residual_rms": misfit,
            "flux": float(state.sky.planes[0].sum()) + float(state.sky.components.flux[:, 0].sum()),
            "noise_level": noise_level,
        }
        if all(map(math.isfinite, entry.values())):
            state.history.append(entry)

    # Major cycles

    @property
    def _current_noise(self) -> float:
        return self.data.noise * self.state.noise.level.current

    @property
    def _is_still(self) -> bool:
        return self.state.stopping.is_still and not self.method.prior.adapting

    def _is_stuck(self, residual: Tensor) -> bool:
        """Whether it is far above the noise, and as large as it was three rounds ago."""
        now, earlier = rms(residual[0]), self.state.history[-3:][0]["residual_rms"]
        allowed = self.data.noise * self.state.noise.excess
        return now > STUCK * allowed and math.isclose(now, earlier, rel_tol=0.05)

    def _judge(self, residual: Tensor) -> Verdict:
        state = self.state
        if not rms(residual) < DIVERGED * max(state.first_rms, rms(state.residual) / 2, self.data.noise):
            return Verdict.HARMFUL
        if self.approximation is None:
            return Verdict.SAFE
        step = self._change(state.planes, self._components_change())
        return state.trust.judge(
            step, self.approximation(step), state.residual - residual, self._current_noise
        )

    def _start_continuation(self) -> None:
        state = self.state
        peak = float(self.method.constrained(state.residual).abs().max())
        state.noise.start_above(state.residual, peak, self.data.noise, self.method.schedule)

    def _undo_cycle(self) -> None:
        """Go back to the last major cycle. The iterations since then no longer count towards the cap."""
        state = self.state
        state.sky, state.previous = state.checked_sky, state.checked_sky.planes
        state.iteration = state.restarted_at = state.noise.changed_at = state.checked_at
        state.history = [entry for entry in state.history if entry["iteration"] <= state.iteration]
        state.stopping.change = 1.0
        self._start_continuation()
        self.method.prior.restore({})

    def _take_more_care(self) -> None:
        """Move on to a better approximation; with none left, drop the momentum; with that gone, give up."""
        state = self.state
        if self.approximation:
            state.trust = Trust(state.trust.rank + 1)
            self._load_approximation()
            better = "a wider one" if self.approximation is not None else "the exact operator"
            log.info("iteration %d: the PSF is too poor here; going on with %s", state.iteration, better)
        elif state.accelerated and self.method.schedule.momentum:
            log.warning("the residual grew; going back to iteration %d, without momentum", state.iteration)
            state.accelerated = False
        else:
            raise DivergenceError(
                f"the iteration diverged after step {state.iteration}: check the denoiser and the data"
            )

    def _refine(self) -> bool:
        """Let each refiner improve the fit, and say whether that changed the residual noticeably."""
        state, before = self.state, self.state.residual
        state.refined_at = state.noise.level.current
        # An exact residual is costly, so all the refiners see the one from before any of them ran.
        refined, hessian_key = False, self.data.hessian_key
        for refiner in self.method.refiners:
            if better := refiner.refine(self._fit(before)):
                refined, (sky, self.data) = True, better
                self._move_to(sky)
        if not refined:
            return False
        state.checked_sky, state.residual = state.sky, self.data.residual(state.sky)
        moved = state.noise.allow_for(self.data.error_level, state.iteration)
        if self.data.hessian_key != hessian_key:
            self._load_approximation()
            # The noise level goes back up while a new plane is filled, or while what was fitted to data
            # that have lost their weight is cleared away.
            state.noise.restart(state.iteration)
            return True
        return moved or is_noticeable(state.residual - before, self._current_noise)

    def _review(self, refined: bool) -> None:
        """Check the noise level against the residual, and whether the run has converged."""
        state, noise, model = self.state, self.state.noise, self.state.sky.planes[0]
        stalled = noise.measure(state.residual[0], model, self.data.noise)
        held = state.iteration - noise.changed_at
        if refined or not noise.is_final or held < SHORTEST_REVIEW:
            return
        steady = stalled and (
            state.stopping.is_nearly_still or held >= PATIENCE or self._is_stuck(state.residual)
        )
        noise.revise(float(model.abs().max()), steady, self.data, self.method.schedule, state.iteration)
        if noise.is_confirmed and noise.changed_at < state.iteration:
            state.stopping.converged = self._is_still and state.trust.was_accurate
