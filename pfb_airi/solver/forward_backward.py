"""Forward-backward: x <- D(x + (b - H x) / L), with momentum, continuation and major cycles.

Between major cycles H is an approximation G: the gradient is the exact one at the last major
cycle's model, the anchor, less G (x - anchor). Each major cycle shows how wrong G was. That sets
when the next one is due, and, if G is not safe, moves on to a better one, and in the end to H.

Inside, models are in units of the thermal noise level and gradients are divided by L.
"""

import logging
import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pfb_airi.core import Array, Prior
from pfb_airi.errors import DivergenceError
from pfb_airi.solver import noise_floor
from pfb_airi.solver.iteration import advance, calm
from pfb_airi.solver.state import Approximation, Problem, Settings, State

log = logging.getLogger(__name__)
ALLOWED_ERROR = 0.5  # of the approximate gradient, over the noise in it
FINAL_ERROR = 0.25  # the same, in the last major cycle
PEAK_SHARE, BLOCK_SHARE, BLOCK = 0.1, 1.0, 16
UNSAFE_CURVATURE = 1.4  # H over G along a step; from 2 on, even major cycles without momentum diverge
LONGEST_CYCLE, EXACT_CYCLE = 128, 16  # iterations
SETTLED = 2e-3  # relative change per iteration under which the residual shows the noise
PATIENCE = 200  # iterations after which it is taken to, if it has stopped falling
SUDDEN_FALL = 4  # of the relative change from one round to the next: more is not believed


def _rms(image: Tensor) -> float:
    return float(torch.linalg.vector_norm(image)) / math.sqrt(image.numel())


def _sizes(image: Tensor) -> Array:
    """Three sizes that noise would make about equal: of the whole, of the peak, and of the broadest peak.

    In a large image, one bright source or one faint patch hardly moves the rms.
    """
    blocks = torch.nn.functional.avg_pool2d(image[None], BLOCK)
    return np.array(
        [_rms(image), PEAK_SHARE * float(image.abs().max()), BLOCK_SHARE * float(blocks.abs().max())]
    )


def _relative_change(new: Tensor, old: Tensor) -> float:
    """The larger of the changes in bright and in faint structure."""
    pairs = (new, old), (new.log1p(), old.log1p())
    return max(_rms(a - b) / max(_rms(a), 1e-3) for a, b in pairs)


class Solver:
    """Call `step` until `finished`. A run can be rebuilt from its `state` between any two steps."""

    def __init__(
        self,
        problem: Problem,
        prior: Prior,
        settings: Settings,
        device: torch.device,
        state: State | None = None,
    ) -> None:
        self.problem, self.prior, self.settings, self.device = problem, prior, settings, device
        band = problem.band
        self.unit = band.noise_level * band.operator_norm  # of a gradient, in Jy/beam
        self.noise = band.gradient_noise
        self.dirty = self._tensor(problem.dirty / self.unit)
        self.mask = None if problem.mask is None else self._tensor(problem.mask)
        self.state = state or self._initial_state()
        self.approximate: Approximation | None = None
        self._choose_approximation()

    def _tensor(self, image: Array) -> Tensor:
        return torch.from_numpy(np.array(image, np.float32, copy=None)).to(self.device)

    def _exact_gradient(self, model: Tensor) -> Tensor:
        product = self._tensor(self.problem.hessian(model.cpu().numpy()))
        return torch.add(self.dirty, product, alpha=-1 / self.problem.band.operator_norm)

    def _first_level(self, gradient: Tensor) -> float:
        """The noise level to start from: near the peak, and high enough for sidelobes to pass for noise."""
        schedule = self.settings.schedule
        return max(
            schedule.first_boost * float(gradient.max()), schedule.sidelobes * _rms(gradient) / self.noise
        )

    def _initial_state(self) -> State:
        sigma, start = self.problem.band.noise_level, self.problem.start
        model = torch.zeros_like(self.dirty) if start is None else self._tensor(start.clip(0) / sigma)
        model = model if self.mask is None else model * self.mask
        gradient, level = self._exact_gradient(model), (self.settings.noise_level or sigma) / sigma
        boost = self._first_level(gradient) / (level * self.settings.regularisation)
        return State(
            model,
            model,
            model,
            gradient,
            level,
            max(1.0, boost),
            level_checked=bool(self.settings.noise_level),
        )

    def _choose_approximation(self) -> None:
        self.approximate = None  # frees its memory before the next is made
        if self.state.approximation < len(self.problem.approximations):
            self.approximate = self.problem.approximations[self.state.approximation]()
        self._set_anchor(self.state.anchor, self.state.gradient)

    def _set_anchor(self, model: Tensor, gradient: Tensor) -> None:
        self.state.anchor, self.state.gradient = model, gradient
        self.corrected = gradient + self.approximate(model) if self.approximate else self.dirty

    def forward(self, image: Tensor) -> Tensor:
        """One gradient step."""
        if self.approximate:
            return (image + self.corrected).sub_(self.approximate(image))
        return torch.add(image, self._exact_gradient(image), alpha=self.settings.step)

    def _iterate(self, momentum: float, image: Tensor) -> Tensor:
        if self.settings.schedule.averaged:
            kept = momentum * self.state.model
            result = self.prior(self.forward(image).sub_(kept)).add_(kept)
        else:
            result = self.prior(self.forward(image))
        return result if self.mask is None else result * self.mask

    @property
    def finished(self) -> bool:
        state = self.state
        return state.converged or state.anchored_at >= self.settings.max_iterations

    @property
    def sigma(self) -> float:
        """The final noise level, over the thermal one."""
        return self.state.level * self.settings.regularisation

    def step(self) -> None:
        """A major cycle if one is due, else a round of iterations."""
        state, guide = self.state, None
        age = state.iteration - state.anchored_at
        due = state.iteration >= self.settings.max_iterations or not math.isfinite(state.change)
        if not self.approximate:
            due |= age >= EXACT_CYCLE
        elif age:
            guide = self.forward(state.model)
            due |= self._needs_correction(guide, age)
        if due:
            del guide
            self._major_cycle()
        else:
            self._round(self.forward(state.model) if guide is None else guide)

    def _needs_correction(self, guide: Tensor, age: int) -> bool:
        """Whether the approximation has drifted, or the run waits for an exact residual."""
        state, settings = self.state, self.settings
        if not state.mismatch or age >= LONGEST_CYCLE:
            return True
        drift = (_sizes(guide - state.model - state.gradient) * state.mismatch).max()
        if drift > ALLOWED_ERROR * self.noise * self.sigma * state.boost:
            return True
        # After a large correction another comes before the prior settles, or it would settle on the errors.
        early = state.anchored_at <= state.levelled_at + settings.schedule.round and self.prior.provisional
        if early and state.boost == 1 and state.error > FINAL_ERROR and age >= 3 * settings.schedule.round:
            return state.iteration - state.levelled_at >= 2 * settings.schedule.round
        if state.level_checked:
            return state.boost == 1 and age >= EXACT_CYCLE and self._is_still()
        return state.boost == 1 and age >= 3 * settings.schedule.round and state.change < SETTLED

    def _is_still(self) -> bool:
        # A model that swings with the momentum is also still for a round, where it turns.
        before = [entry["relative_change"] / SUDDEN_FALL for entry in self.state.history[-2:-1]]
        return max([self.state.change, *before]) < self.settings.tolerance and not self.prior.provisional

    def _round(self, guide: Tensor) -> None:
        state, schedule, sigma = self.state, self.settings.schedule, self.problem.band.noise_level
        misfit, corrected = (
            _rms(guide - state.model) / self.settings.step,
            state.iteration == state.anchored_at,
        )
        if schedule.calmed and self.prior.provisional:
            state.previous = calm(state.model, state.previous)
        self.prior.adapt(guide, state.model, self.sigma, state.boost)
        del guide
        before, count = state.model, min(schedule.round, self.settings.max_iterations - state.iteration)
        for _ in range(count):
            run = state.iteration - state.restarted_at
            momentum = min(schedule.momentum, run / (run + 2)) * state.accelerated
            step = partial(self._iterate, momentum)
            state.model, state.previous = advance(state.model, state.previous, momentum, step)
            state.iteration += 1
        state.change = _relative_change(state.model / self.sigma, before / self.sigma) / count
        entry = {
            "iteration": state.iteration,
            "relative_change": state.change,
            "residual_rms": misfit * self.unit,
            "flux": float(state.model.sum()) * sigma,
            "noise_level": self.sigma * state.boost * sigma,
        }
        if all(map(math.isfinite, entry.values())):
            state.history.append(entry)
        if state.boost > 1:
            state.levelled_at = state.iteration
            # After a large correction the level waits a round, or the model would take errors for sky.
            if not (corrected and state.error > 4 * ALLOWED_ERROR):
                state.boost = max(1.0, state.boost * schedule.boost_decay)

    def _major_cycle(self) -> None:
        state = self.state
        self.prior.release()
        finite = bool(torch.isfinite(state.model).all())
        gradient = self._exact_gradient(state.model) if finite else state.gradient * math.nan
        worse = not _rms(gradient) < 3 * max(_rms(self.dirty), _rms(state.gradient) / 2)
        if self.approximate:
            step, true = state.model - state.anchor, state.gradient - gradient
            expected = self.approximate(step)
            wrong, noise = true - expected, self.noise * self.sigma * state.boost
            sizes = _sizes(wrong)
            state.error, state.mismatch = (
                float(sizes.max()) / noise,
                (sizes / (_sizes(expected) + 1e-30)).tolist(),
            )
            curvature = float((step * true).sum()) / max(float((step * expected).sum()), 1e-30)
            log.debug("iteration %d: error %.2f, curvature %.2f", state.iteration, state.error, curvature)
            unsafe = curvature > UNSAFE_CURVATURE or _rms(wrong) > _rms(expected)
            if worse or (unsafe and _rms(wrong) > FINAL_ERROR * noise):
                self._tighten(gradient, undo=worse or curvature > 2)
                return
        elif worse:
            self._slow_down()
            return
        self._set_anchor(state.model, gradient)
        state.anchored_at = state.iteration
        self._review()

    def _undo_cycle(self) -> None:
        state = self.state
        state.model = state.previous = state.anchor
        state.anchored_at = state.restarted_at = state.levelled_at = state.iteration
        state.change = 1.0
        state.boost = max(state.boost, self._first_level(state.gradient) / self.sigma)
        self.prior.restore({})

    def _tighten(self, gradient: Tensor, undo: bool) -> None:
        state = self.state
        if undo:
            self._undo_cycle()
        else:
            state.anchor, state.gradient, state.anchored_at = state.model, gradient, state.iteration
        state.approximation, state.mismatch, state.error = state.approximation + 1, [], 0.0
        self._choose_approximation()
        better = "a wider one" if self.approximate else "the exact operator"
        log.info(
            "iteration %d: the PSF is too poor a stand-in here; going on with %s", state.iteration, better
        )

    def _slow_down(self) -> None:
        state = self.state
        if (
            not (state.accelerated and self.settings.schedule.momentum)
            or state.iteration >= self.settings.max_iterations
        ):
            raise DivergenceError(
                f"the iteration diverged at step {state.iteration}: check the denoiser and the data"
            )
        log.warning(
            "iteration %d: the residual grew; going back, and on without acceleration", state.iteration
        )
        state.accelerated = False
        self._undo_cycle()

    def _review(self) -> None:
        """Check the noise level against the residual, and whether the run has converged."""
        state, last = self.state, self.state.residual
        residual, model = state.gradient.cpu().numpy(), state.model.cpu().numpy()
        state.residual = noise_floor.residual_noise(residual, model, state.boost * self.sigma) / self.noise
        held = state.iteration - state.levelled_at
        if state.boost > 1 or held < EXACT_CYCLE:
            return
        # A level that passed once is checked again, since the model may since have grown a pedestal.
        if not self.settings.noise_level and state.revisions < noise_floor.MOST_REVISIONS:
            settled = state.change < SETTLED or held >= PATIENCE
            self._check_level(steady=settled and state.residual > 0.95 * last)
        if state.level_checked and state.levelled_at < state.iteration:
            state.converged = self._is_still() and state.error < FINAL_ERROR

    def _check_level(self, steady: bool) -> None:
        """A high residual means errors in the data only once it is `steady`."""
        state, settings, band = self.state, self.settings, self.problem.band
        bias = settings.schedule.bias * settings.regularisation / self.noise
        level = noise_floor.revised_level(
            state.level, state.residual, bias, float(state.model.max()), band.noise_is_bound
        )
        if level == state.level:
            state.level_checked |= steady or not band.noise_is_bound
        elif steady or level < state.level:
            sigma = level * settings.regularisation * band.noise_level
            log.info(
                "the residual is %.3g times the thermal noise: the noise level is now %.3g Jy/pixel",
                state.residual,
                sigma,
            )
            if settings.schedule.first_boost:  # a short continuation clears away what was fitted to errors
                state.boost = max(3.0, state.level / level)
            state.level, state.levelled_at, state.residual = level, state.iteration, math.inf
            state.revisions += 1
            state.level_checked = state.revisions >= noise_floor.MOST_REVISIONS

    def images(self) -> tuple[Array, Array]:
        """The last major cycle's model in Jy/pixel, and its exact residual in Jy/beam."""
        model, residual = self.state.anchor * self.problem.band.noise_level, self.state.gradient * self.unit
        return model.cpu().numpy(), residual.cpu().numpy()
