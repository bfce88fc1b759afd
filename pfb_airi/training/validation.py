"""How good a denoiser is, on procedural skies that training never draws."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pfb_airi.algorithms import AIRI, Setting
from pfb_airi.core import Array
from pfb_airi.errors import DivergenceError
from pfb_airi.priors.constraints import Positive
from pfb_airi.priors.learned import Coverage
from pfb_airi.priors.planes import SeparatePlanes
from pfb_airi.priors.runner import Hardware
from pfb_airi.priors.shelf import Member, load_denoiser
from pfb_airi.simulation.scores import decibels
from pfb_airi.sky import Components, Sky
from pfb_airi.solver.forward_backward import Method, Solver
from pfb_airi.solver.noise_model import NoiseModel
from pfb_airi.solver.stopping import Stopping
from pfb_airi.training.images import procedural
from pfb_airi.training.loss import jacobian_norms
from pfb_airi.training.pool import convolve
from pfb_airi.training.problems import draw_problem, random_sampling

SEED = [0, 0, 1]  # training's seeds have only two numbers, so it never draws these skies
SIZE, IMAGES, ITERATIONS = 64, 6, 400


def _whole_plane(half: Array) -> Array:
    """A spectrum over the whole uv plane, from its half with u >= 0."""
    return np.hstack([half, np.roll(half[::-1, -2:0:-1], 1, axis=0)])


@dataclass(frozen=True)
class _PeriodicTerm:
    """A `DataTerm` for one of training's problems."""

    dirty: Tensor
    signal: Tensor
    noise: float
    noise_is_bound: bool = False
    error_level: float = 1.0
    hessian_key: None = None

    def residual(self, sky: Sky[Tensor]) -> Tensor:
        return self.dirty - convolve(sky.planes, self.signal)

    def approximation(self, rank: int) -> None:
        return None

    def draw(self, components: Components) -> None:
        return None


@torch.no_grad()
def _in_solver(member: Member, rng: np.random.Generator, peak: float, device: torch.device) -> dict[str, Any]:
    sampling, sky = random_sampling(rng), procedural(rng, SIZE, peak)
    problem = draw_problem(rng, sky, sampling)
    sky = problem["sky"][0]
    coverage = Coverage(_whole_plane(sampling.signal[256]), _whole_plane(sampling.noise[256]))
    dirty, signal = (
        torch.tensor(problem[name], dtype=torch.float32, device=device) for name in ("dirty", "signal")
    )
    data = _PeriodicTerm(dirty, signal, float(coverage.thermal.mean()) ** 0.5)
    prior = AIRI.prior(Setting(coverage, data.noise, peak, Hardware([device]), [member]))
    solver = Solver.starting(
        data,
        Method(AIRI.schedule, SeparatePlanes([prior]), [Positive()]),
        Sky(torch.zeros_like(dirty), Components.none()),
        NoiseModel(fixed=True),
        Stopping(AIRI.schedule.tolerance, ITERATIONS),
    )
    try:
        while not solver.finished:
            solver.step()
    except DivergenceError:
        return {"status": "diverged", "iterations": solver.state.iteration}
    model = solver.state.checked_sky.planes[0].cpu().numpy()
    return {
        "status": "converged" if solver.state.stopping.converged else "iteration cap",
        "iterations": solver.state.iteration,
        "snr": decibels(sky, model),
        "log_snr": decibels(np.log1p(sky), np.log1p(model)),
    }


def validate(member: Member, device: torch.device) -> dict[str, Any]:
    rng, generator, level = np.random.default_rng(SEED), torch.Generator().manual_seed(0), member.noise_level
    denoiser = partial(load_denoiser(member.path).to(device).denoise, noise_level=level)
    skies = [procedural(rng, SIZE, level**-power) for power in np.linspace(0.3, 1, IMAGES)]
    truth = torch.from_numpy(np.stack(skies)[:, None] * np.float32(level)).to(device)
    noisy = truth + level * torch.randn(truth.shape, generator=generator).to(device)
    with torch.no_grad():
        error = float((denoiser(noisy) - truth).square().mean().sqrt()) / level
    return {
        "denoising_error": error,  # rms, over that of the noise
        "largest_jacobian_norm": float(jacobian_norms(denoiser, noisy, 10, generator).detach().max()),
        "solver": _in_solver(member, rng, level**-0.7, device),
    }
