"""Pulling emission down where it fills the scales that no baseline measures.

There the data cannot tell a pedestal from empty sky, and a positive model can use one to fit
negative errors. Such scales can be far wider than the network sees.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

CELL = 8  # pixels that are averaged first
CROWDED = 0.4  # the share of a region that emission may fill at no cost
STRENGTH = 0.04  # the threshold, in noise levels, where it fills all of it


def pedestal_threshold(model: Tensor, noise_level: float, hole: float) -> Tensor:
    """One for each pixel of `model`, [1, 1, H, W]. `hole` is the shortest baseline, in cycles per pixel."""
    filled = F.avg_pool2d((model * (5 / noise_level)).clamp_(max=1), CELL)[0, 0]
    width = max(1 / (math.pi * hole * CELL), 0.5)
    for _ in range(2):
        cells = torch.arange(len(filled), device=model.device)
        filled = (torch.exp(-((cells - cells[:, None]) / width).square().clamp(max=100) / 2) @ filled).T / (
            width * math.sqrt(math.tau)
        )
    excess = ((filled - CROWDED) * (STRENGTH * noise_level / (1 - CROWDED))).relu()
    return F.interpolate(excess[None, None], scale_factor=CELL, mode="bilinear")
