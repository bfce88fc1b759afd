"""A problem small enough to hold as a matrix, whose answers come from SciPy's own solvers."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy import linalg, optimize

from pfb_airi.priors.constraints import Positive
from pfb_airi.priors.planes import FixedDenoiser, SeparatePlanes
from pfb_airi.sky import Components, Sky
from pfb_airi.solver.forward_backward import Method, Solver
from pfb_airi.solver.noise_model import NoiseModel
from pfb_airi.solver.schedule import Schedule
from pfb_airi.solver.stopping import Stopping

SIDE = 16
SCHEDULE = Schedule(round=8, tolerance=1e-7, momentum=0.7, peak_share=0.1, continuation_decay=0.5)
THRESHOLD = 0.5  # in noise levels


def as_map(matrix):
    matrix = torch.from_numpy(matrix)
    return lambda planes: (matrix @ planes.ravel()).view(planes.shape)


@dataclass(frozen=True)
class DenseTerm:
    """A `DataTerm` for data = matrix @ sky + noise of unit variance. The matrix has a norm of 1."""

    matrix: np.ndarray
    data: np.ndarray
    truth: np.ndarray  # [plane, y, x]
    approximations: tuple = ()  # matrices in place of the Hessian
    noise_is_bound: bool = False
    calls: list = field(default_factory=list)  # one item for each exact residual
    error_level: float = 1.0

    @property
    def hessian_key(self):
        return self.truth.shape

    @property
    def hessian(self):
        return self.matrix.T @ self.matrix

    @property
    def noise(self):
        return float(np.sqrt((self.matrix**2).sum(axis=0).mean()))

    def predict(self, sky):
        drawn = self.draw(sky.components)
        return self.matrix @ (sky.planes if drawn is None else sky.planes + drawn).numpy().ravel()

    def residual(self, sky):
        self.calls.append(None)
        return torch.from_numpy(self.matrix.T @ (self.data - self.predict(sky))).view(self.truth.shape)

    def approximation(self, rank):
        return as_map(self.approximations[rank]) if rank < len(self.approximations) else None

    def draw(self, components):
        """Components lie on pixels here."""
        if not len(components):
            return None
        planes, (x, y) = np.zeros(self.truth.shape), components.position.astype(int).T
        np.add.at(planes, (slice(None), y, x), components.flux.T)
        return torch.from_numpy(planes)

    def approximated(self, *matrices):
        return replace(self, approximations=matrices, calls=[])


def dense_problem(planes=1, noise=1.0, seed=0):
    """Twelve sources in each plane. Those of the first are positive, and the others have either sign."""
    rng, size = np.random.default_rng(seed), planes * SIDE**2
    matrix = rng.standard_normal((3 * size, size))
    matrix /= np.linalg.norm(matrix, 2)
    truth = np.zeros((planes, SIDE**2))
    for index, plane in enumerate(truth):
        signs = rng.choice([-1, 1], 12) if index else 1
        plane[rng.choice(SIDE**2, 12, replace=False)] = signs * rng.uniform(100, 1000, 12)
    data = matrix @ truth.ravel() + noise * rng.standard_normal(3 * size)
    return DenseTerm(matrix, data, truth.reshape(planes, SIDE, SIDE))


def sparse_answer(term, threshold=THRESHOLD):
    """The positive x that minimises |matrix x - data|^2 / 2 + threshold sum(x)."""
    root = linalg.cholesky(term.hessian)
    target = linalg.solve_triangular(root, term.matrix.T @ term.data - threshold, trans="T")
    return optimize.nnls(root, target)[0].reshape(term.truth.shape)


class Sparsity:
    """An `ImagePrior`: a soft threshold in proportion to the noise level."""

    adapting = False

    def denoiser(self, model, stepped, noise, constraint):
        threshold = torch.tensor(THRESHOLD * noise.current, dtype=model.dtype)
        return FixedDenoiser(lambda image: constraint.shrink(image, threshold))

    def restore(self, state):
        pass


def start(term, schedule=SCHEDULE, prior=None, constraints=None, refiners=(), noise=None, cap=2000):
    constraints = constraints or [Positive()]
    prior = SeparatePlanes([prior or Sparsity()] * len(constraints))
    return Solver.starting(
        term,
        Method(schedule, prior, constraints, refiners),
        Sky(torch.zeros(term.truth.shape, dtype=torch.float64), Components.none(len(term.truth))),
        noise or NoiseModel(fixed=True),
        Stopping(schedule.tolerance, cap),
    )


def finish(solver):
    for _ in range(10_000):
        solver.step()
        if solver.finished:
            return solver.state
    raise AssertionError("the solver does not finish")


def solve(term, **choices):
    return finish(start(term, **choices))


def model(state):
    return state.checked_sky.planes.numpy()
