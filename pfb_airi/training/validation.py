"""How good a denoiser is, on procedural skies that training never draws."""

from functools import partial
from typing import Any

import numpy as np
import torch
from scipy import fft

from pfb_airi.core import Array, Band
from pfb_airi.errors import DivergenceError
from pfb_airi.priors.learned import Coverage, LearnedPrior
from pfb_airi.priors.runner import Hardware
from pfb_airi.priors.shelf import Member, load_denoiser
from pfb_airi.simulation.scores import decibels
from pfb_airi.solver.forward_backward import Solver
from pfb_airi.solver.iteration import AIRI
from pfb_airi.solver.state import Problem, Settings
from pfb_airi.training.images import procedural
from pfb_airi.training.loss import jacobian_norms
from pfb_airi.training.problems import draw_problem, random_sampling

SEED = [0, 0, 1]  # training's seeds have two numbers
SIZE, IMAGES, ITERATIONS = 64, 6, 400


def _whole_plane(half: Array) -> Array:
    return np.hstack([half, np.roll(half[::-1, -2:0:-1], 1, axis=0)])


@torch.no_grad()
def _in_solver(member: Member, rng: np.random.Generator, peak: float, device: torch.device) -> dict[str, Any]:
    sampling, sky = random_sampling(rng), procedural(rng, SIZE, peak)
    dirty = draw_problem(rng, sky, sampling)["dirty"][0]
    densities = _whole_plane(sampling.signal[256]), _whole_plane(sampling.noise[256])
    band = Band(1, 1, operator_norm=1.0, noise_level=1.0, image_noise=float(densities[1].mean()) ** 0.5)
    problem = Problem(dirty, band, lambda image: fft.irfft2(fft.rfft2(image) * sampling.signal[SIZE]))
    prior = LearnedPrior([member], peak, Coverage(*densities), Hardware([device]))
    solver = Solver(problem, prior, Settings(AIRI, AIRI.tolerance, ITERATIONS, noise_level=1.0), device)
    try:
        while not solver.finished:
            solver.step()
    except DivergenceError:
        return {"status": "diverged", "iterations": solver.state.iteration}
    model = solver.images()[0]
    return {
        "status": "converged" if solver.state.converged else "iteration cap",
        "iterations": solver.state.iteration,
        "snr": decibels(sky, model),
        "log_snr": decibels(np.log1p(sky), np.log1p(model)),
    }


def validate(member: Member, device: torch.device) -> dict[str, Any]:
    rng, generator, sigma = np.random.default_rng(SEED), torch.Generator().manual_seed(0), member.noise_level
    denoiser = partial(load_denoiser(member.path).to(device).denoise, noise_level=sigma)
    skies = [procedural(rng, SIZE, sigma**-power) for power in np.linspace(0.3, 1, IMAGES)]
    truth = torch.from_numpy(np.stack(skies)[:, None] * np.float32(sigma)).to(device)
    noisy = truth + sigma * torch.randn(truth.shape, generator=generator).to(device)
    with torch.no_grad():
        error = float((denoiser(noisy) - truth).square().mean().sqrt()) / sigma
    return {
        "denoising_error": error,  # rms, over that of the noise
        "largest_jacobian_norm": float(jacobian_norms(denoiser, noisy, 10, generator).detach().max()),
        "solver": _in_solver(member, rng, sigma**-0.7, device),
    }
