"""Removing white noise from a sky, with one round of AIRI's prior."""

import numpy as np
import torch

from pfb_airi.interfaces import NoiseLevel
from pfb_airi.priors.constraints import Positive
from pfb_airi.priors.learned import Coverage, LearnedPrior
from pfb_airi.priors.runner import Hardware
from pfb_airi.simulation.skies import procedural_sky

CPU = torch.device("cpu")
WHITE = np.ones((256, 256)), np.ones((256, 256))


def noisy_sky(height, width):
    rng = np.random.default_rng(4)
    sky = procedural_sky(rng, max(height, width), 300.0, 1.0)[:height, :width]
    return torch.from_numpy(sky), torch.from_numpy(sky + rng.standard_normal(sky.shape, np.float32))


def denoise(members, image, where=(CPU,), **options):
    prior = LearnedPrior(members, 300.0, Coverage(*WHITE), Hardware(where, **options))
    return prior.denoiser(torch.zeros_like(image), image, NoiseLevel(), Positive())(image)
