"""Each part of the solver, on a small dense problem."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from dense import (
    SCHEDULE,
    SIDE,
    THRESHOLD,
    Sparsity,
    as_map,
    dense_problem,
    finish,
    model,
    solve,
    sparse_answer,
    start,
)
from numpy.testing import assert_allclose
from scipy import optimize

from pfb_airi.errors import DivergenceError
from pfb_airi.priors.constraints import Masked, Positive, Signed
from pfb_airi.priors.planes import FixedDenoiser
from pfb_airi.sky import Components, Sky
from pfb_airi.solver.forward_backward import Solver
from pfb_airi.solver.minor_cycle import Pair, run_round
from pfb_airi.solver.noise_model import NoiseModel, residual_rms
from pfb_airi.solver.state import State
from pfb_airi.solver.stopping import Stopping
from pfb_airi.solver.trust import Trust, Verdict

CLOSE = 0.01  # in noise levels, where the sources have 100 to 1000


@pytest.fixture(scope="module")
def term():
    return dense_problem()


@pytest.fixture(scope="module")
def answer(term):
    return sparse_answer(term)


def iterate(term, denoise, momenta, schedule=SCHEDULE, denoiser_step=None):
    zero = torch.zeros(term.truth.shape, dtype=torch.float64)

    def residual(planes):
        return term.residual(Sky(planes, Components.none()))

    run_round(models := Pair(zero, zero), residual, denoise, momenta, schedule, denoiser_step)
    return models.planes.numpy()


def soft_threshold(image):
    return (image - THRESHOLD).relu()


def wrong_by(term, share):
    """The Hessian with a symmetric error, whose norm is this share of its own."""
    error = np.random.default_rng(1).standard_normal(term.hessian.shape)
    return term.hessian + share * (error + error.T) / np.linalg.norm(error + error.T, 2)


def visible_error(term, state, answer):
    """The rms that a model's error leaves in the residual, over the noise. A run may end with a quarter."""
    return np.sqrt(np.mean((term.hessian @ (model(state) - answer).ravel()) ** 2)) / term.noise


class TestMinorCycle:
    @pytest.mark.parametrize(("momentum", "averaged"), [(0, False), (0.7, False), (0.7, True)])
    def test_it_finds_the_sparse_positive_fit(self, term, answer, momentum, averaged):
        found = iterate(term, soft_threshold, [momentum] * 300, replace(SCHEDULE, averaged=averaged))
        assert_allclose(found, answer, atol=1e-5)

    @pytest.mark.parametrize("step", [0.5, 1.98])
    def test_its_steps_have_the_size_that_was_asked_for(self, term, step):
        """After n gradient steps, the error of a least-squares fit is (I - step H)^n times the first."""
        fit = np.linalg.lstsq(term.matrix, term.data, rcond=None)[0]
        error = np.linalg.matrix_power(np.eye(SIDE**2) - step * term.hessian, 5) @ fit
        found = iterate(term, lambda image: image, [0] * 5, replace(SCHEDULE, step_size=step))
        assert_allclose(found.ravel(), fit - error, atol=1e-8)

    def test_momentum_is_quicker_where_the_data_are_weak(self, term):
        weak = replace(term, matrix=term.matrix / 5, data=term.data / 5)
        fit = optimize.nnls(weak.matrix, weak.data)[0]
        slow, quick = (iterate(weak, torch.relu, [momentum] * 100).ravel() - fit for momentum in (0, 0.85))
        assert np.linalg.norm(quick) < 0.05 * np.linalg.norm(slow)

    def test_a_denoiser_for_a_long_step_keeps_its_fixed_point_under_momentum(self, term):
        found = iterate(term, soft_threshold, [0.9] * 500, denoiser_step=1.98)
        assert_allclose(found, sparse_answer(term, THRESHOLD / 1.98), atol=1e-5)


class TestTrust:
    def test_the_exact_operator_needs_none(self, term, answer):
        assert (state := solve(term)).stopping.converged
        assert_allclose(model(state), answer, atol=CLOSE)

    def test_a_good_psf_gives_the_answer_in_few_major_cycles(self, term, answer):
        state = solve(good := term.approximated(wrong_by(term, 0.02)))
        assert state.stopping.converged and state.trust.rank == 0 and len(good.calls) < state.iteration / 10
        assert visible_error(term, state, answer) < 0.25
        residual = term.matrix.T @ (term.data - term.matrix @ model(state).ravel())
        assert_allclose(state.residual.ravel(), residual, atol=1e-9)

    def test_a_worse_psf_gets_more_major_cycles(self, term, answer):
        good, worse = (term.approximated(term.hessian * factor) for factor in (1.0001, 1.3))
        for state in map(solve, (good, worse)):
            assert state.stopping.converged and state.trust.rank == 0
            assert visible_error(term, state, answer) < 0.25
        assert len(worse.calls) > len(good.calls)

    @pytest.mark.parametrize(
        ("factors", "rank"), [((0.6, 1), 1), ((0.3, 1), 1), ((0.3, 0.6), 2), ((5, 1), 1), ((1, 0.3), 0)]
    )
    def test_a_poor_or_divergent_psf_gives_way_to_the_next_and_then_to_the_operator(
        self, term, answer, factors, rank
    ):
        state = solve(term.approximated(*(factor * term.hessian for factor in factors)))
        assert state.stopping.converged and state.trust.rank == rank and state.accelerated
        assert_allclose(model(state), answer, atol=CLOSE)

    @pytest.mark.parametrize(
        ("factor", "verdict"), [(1.1, Verdict.SAFE), (1.7, Verdict.UNSAFE), (2.1, Verdict.HARMFUL)]
    )
    def test_the_verdict_follows_the_stability_of_major_cycles(self, term, factor, verdict):
        """Each major cycle multiplies the error by 1 - factor, so they diverge above a factor of 2."""
        step = torch.from_numpy(term.truth)
        actual = as_map(term.hessian)(step)
        assert Trust().judge(step, actual / factor, actual, term.noise) is verdict
        assert Trust().judge(step, actual / factor, actual, 1e6) is Verdict.SAFE

    def test_a_major_cycle_is_due_before_the_error_passes_the_noise(self, term):
        trust, step = Trust(), torch.from_numpy(term.truth)
        expected = as_map(term.hessian)(step)
        trust.judge(step, expected, 1.1 * expected, term.noise)
        change = torch.from_numpy(np.random.default_rng(0).standard_normal(step.shape)) * term.noise
        assert trust.is_spent(10 * change, term.noise) and not trust.is_spent(change, term.noise)

    def test_a_run_that_momentum_makes_diverge_recovers_without_it(self, term):
        """A step of 1.9 / L is stable only without momentum."""
        schedule = replace(SCHEDULE, step_size=1.9, momentum=0.9)
        state = solve(term, schedule=schedule, constraints=[Signed()], prior=Ridge(0))
        assert state.stopping.converged and not state.accelerated
        assert_allclose(
            model(state).ravel(), np.linalg.lstsq(term.matrix, term.data, rcond=None)[0], atol=CLOSE
        )

    def test_a_run_that_nothing_saves_is_an_error(self, term):
        with pytest.raises(DivergenceError):
            solve(
                term.approximated(term.hessian),
                schedule=replace(SCHEDULE, step_size=4),
                constraints=[Signed()],
            )

    def test_a_cycle_that_is_undone_at_the_cap_is_run_again(self, term):
        state, exact = solve(term.approximated(0.2 * term.hessian), cap=8), solve(term, cap=8)
        assert state.iteration == 8 and model(exact).sum() > 0.3 * term.truth.sum()
        assert_allclose(model(state), model(exact), atol=1e-9)

    def test_the_psf_and_the_operator_take_the_same_step(self, term):
        schedule = replace(SCHEDULE, step_size=0.5)
        state = solve(term.approximated(term.hessian), schedule=schedule)
        assert_allclose(model(state), sparse_answer(term, THRESHOLD / 0.5), atol=CLOSE)


class TestNoiseModel:
    def test_the_level_falls_from_near_the_peak_to_the_final_one(self, term):
        state = solve(term, noise=NoiseModel(regularisation=2, fixed=True))
        levels = [entry["noise_level"] for entry in state.history]
        assert levels[0] == pytest.approx(SCHEDULE.peak_share * (term.matrix.T @ term.data).max())
        assert levels == sorted(levels, reverse=True) and levels[-1] == 2
        assert_allclose(model(state), sparse_answer(term, 2 * THRESHOLD), atol=CLOSE)

    def test_thermal_noise_confirms_it(self, term):
        state = solve(term, noise=NoiseModel())
        assert state.stopping.converged and state.noise.excess == 1 and state.noise.checked

    def test_errors_in_the_data_raise_it_unless_it_is_fixed(self):
        noisy = dense_problem(noise=8)
        state = solve(noisy, noise=NoiseModel())
        assert state.stopping.converged and state.noise.excess == pytest.approx(8, rel=0.3)
        assert_allclose(model(state), sparse_answer(noisy, THRESHOLD * state.noise.excess), atol=CLOSE)
        assert solve(noisy).noise.excess == 1

    def test_a_residual_that_is_stuck_far_above_the_noise_does_not_wait_for_the_sky(self, monkeypatch):
        monkeypatch.setattr(Stopping, "is_nearly_still", False)
        state = solve(dense_problem(noise=8), noise=NoiseModel(), cap=160)
        assert state.noise.excess == pytest.approx(8, rel=0.3)

    @pytest.mark.parametrize(("bound", "lowest", "highest"), [(False, 1, 1), (True, 0.01, 0.03)])
    def test_it_falls_only_if_the_thermal_noise_was_an_upper_bound(self, bound, lowest, highest):
        state = solve(replace(dense_problem(noise=0.01), noise_is_bound=bound), noise=NoiseModel())
        assert state.stopping.converged and lowest <= state.noise.excess <= highest

    def test_the_residual_is_measured_away_from_emission(self):
        residual = torch.from_numpy(np.random.default_rng(0).normal(0, 3, (128, 128)))
        emission = torch.zeros_like(residual)
        emission[:80], residual[:80] = 5, 0
        assert residual_rms(residual, emission, 1.0) == pytest.approx(3, rel=0.05)


class TestStopping:
    def test_a_tighter_tolerance_runs_longer_and_ends_nearer(self, term):
        weak = replace(term, matrix=term.matrix / 4, data=term.data / 4)
        states = [solve(weak, schedule=replace(SCHEDULE, tolerance=value)) for value in (1e-3, 1e-7)]
        loose, tight = (np.abs(model(state) - sparse_answer(weak)).max() for state in states)
        assert all(state.stopping.converged for state in states)
        assert states[0].iteration < states[1].iteration and tight < min(CLOSE, loose / 100)

    def test_a_tolerance_of_zero_runs_every_iteration(self, term):
        state = solve(term.approximated(term.hessian), schedule=replace(SCHEDULE, tolerance=0), cap=501)
        assert state.iteration == state.checked_at == 501 and not state.stopping.converged

    def test_a_run_does_not_stop_while_its_denoiser_adapts(self, term):
        (prior := Sparsity()).adapting = True
        assert not solve(term, prior=prior, cap=400).stopping.converged

    def test_faint_structure_counts_beside_a_bright_source(self):
        old, stopping = torch.ones(1, SIDE, SIDE), Stopping(1e-3, 100)
        old[0, 0, 0] = 1e7
        stopping.record(old + 1, old, 8)
        assert not stopping.is_still

    def test_a_run_can_be_rebuilt_between_any_two_steps(self):
        term = dense_problem(noise=8)
        term = term.approximated(0.3 * term.hessian, wrong_by(term, 0.02))
        whole, solver = solve(term, noise=NoiseModel()), start(term, noise=NoiseModel())
        while not solver.finished:
            solver.step()
            solver = Solver(term, solver.method, State.restored(copy.deepcopy(solver.state.saved())))
        assert solver.state.history == whole.history and np.array_equal(model(solver.state), model(whole))


@dataclass
class Ridge(Sparsity):
    """The penalty strength |x|^2 / 2."""

    strength: float

    def denoiser(self, model, stepped, noise, constraint):
        return FixedDenoiser(lambda image: constraint.project(image / (1 + self.strength)))


class TestConstraints:
    def test_a_positive_and_a_signed_plane(self):
        term, size = dense_problem(planes=2), SIDE**2
        state = solve(term.approximated(term.hessian), prior=Ridge(0.01), constraints=[Positive(), Signed()])
        matrix = np.vstack([term.matrix, 0.1 * np.eye(2 * size)])
        data = np.pad(term.data, (0, 2 * size))
        # The signed plane is projected out, which leaves a non-negative fit for the other.
        solved = np.linalg.lstsq(matrix[:, size:], np.column_stack([matrix[:, :size], data]), rcond=None)[0]
        first = optimize.nnls(
            matrix[:, :size] - matrix[:, size:] @ solved[:, :-1], data - matrix[:, size:] @ solved[:, -1]
        )[0]
        second = solved[:, -1] - solved[:, :-1] @ first
        assert state.stopping.converged and second.min() < -100 and (first == 0).sum() > 20
        assert_allclose(model(state).reshape(2, -1), [first, second], atol=CLOSE)

    def test_a_signed_threshold_meets_the_conditions_for_a_minimum(self):
        state = solve(term := dense_problem(planes=2), constraints=[Signed(), Signed()])
        found = model(state).ravel()
        pull = term.matrix.T @ (term.data - term.matrix @ found)
        assert_allclose(pull[found != 0], THRESHOLD * np.sign(found[found != 0]), atol=1e-3)
        assert np.abs(pull[found == 0]).max() <= THRESHOLD

    def test_a_mask_gives_the_fit_of_the_pixels_inside_it(self, term):
        mask = torch.zeros(SIDE, SIDE)
        mask[:8] = 1
        found = model(solve(term, constraints=[Masked(Positive(), mask)]))
        half = replace(term, matrix=term.matrix[:, : 8 * SIDE], truth=term.truth[:, :8])
        assert not found[:, 8:].any()
        assert_allclose(found[:, :8], sparse_answer(half), atol=CLOSE)


class HalfGain:
    """A `Refiner` for an unknown gain on the second half of the data."""

    gain = 1.0

    def refine(self, fit):
        if not fit.sky.planes.any():
            return None
        half = len(fit.data.data) // 2
        predicted, data = fit.data.predict(fit.sky)[half:], fit.data.data.copy()
        change = predicted @ data[half:] / (predicted @ predicted)
        if abs(change - 1) < 1e-5:
            return None
        self.gain *= change
        data[half:] /= change
        return fit.sky, replace(fit.data, data=data)


class BrightestPoint:
    """A `Refiner` that turns the brightest pixel into a component, and fits its flux without a prior."""

    def refine(self, fit):
        planes, points = fit.sky.planes.clone(), fit.sky.components
        if not planes.any():
            return None
        if not len(points):
            y, x = divmod(int(planes.argmax()), SIDE)
            points = Components(np.array([[x, y]], float), np.zeros((1, 3)), np.zeros((1, 1)))
        x, y = points.position[0].astype(int)
        change = float(fit.residual[0, y, x]) / fit.data.hessian[y * SIDE + x, y * SIDE + x]
        if abs(change) < 1e-4 and not planes[0, y, x]:
            return None
        flux = points.flux + float(planes[0, y, x]) + change
        planes[0, y, x] = 0
        return Sky(planes, replace(points, flux=flux)), fit.data


@pytest.mark.parametrize("on_psf", [False, True])
class TestRefiners:
    def test_a_gain_is_solved_with_the_sky(self, term, on_psf):
        data, refiner = term.data.copy(), HalfGain()
        data[len(data) // 2 :] *= 1.3
        wrong = replace(term, data=data).approximated(*[term.hessian] * on_psf)
        assert np.abs(model(solve(wrong)) - term.truth).max() > 100
        state = finish(solver := start(wrong, refiners=[refiner], noise=NoiseModel()))
        assert state.stopping.converged and refiner.gain == pytest.approx(1.3, rel=0.01)
        assert visible_error(term, state, sparse_answer(solver.data)) < 0.25
        # What the refiner removes is blamed neither on the PSF nor on the noise.
        assert state.trust.rank == 0 and state.noise.excess == 1

    def test_a_component_is_fitted_beside_the_pixels(self, term, on_psf):
        state = solve(term.approximated(*[term.hessian] * on_psf), refiners=[BrightestPoint()])
        points = state.checked_sky.components
        free = term.draw(points).numpy().ravel() != 0
        assert state.stopping.converged and state.trust.rank == 0 and len(points) == 1
        pixels = sparse_answer(term, THRESHOLD * ~free) - term.draw(points).numpy()
        assert (
            points.flux[0, 0] == pytest.approx(term.truth.max(), rel=0.01)
            and visible_error(term, state, pixels) < 0.25
        )
