"""The solver's corrections to a network's thresholds, for a whole batch of problems at once.

The solver's own functions take one image, with plain numbers for its observation. Images here are
[B, 1, H, W], in units of the noise level.
"""

import math

import numpy as np
import torch
from torch import Tensor

from pfb_airi.core import Array
from pfb_airi.priors.debiasing import revised_debias
from pfb_airi.priors.freezing import DAMPING
from pfb_airi.priors.pedestal import pedestal_threshold


def pedestal_numbers(shortest_baseline: float, excess: float) -> Array:
    """The share of the largest threshold that faint pixels get, and the threshold for all: [2, 1, 1]."""
    model, keep = torch.tensor([0, math.inf]), torch.ones(2)
    faint, everywhere = pedestal_threshold(model, keep, shortest_baseline, excess).tolist()
    largest = float(pedestal_threshold(model, keep, math.inf, 1)[0])
    return np.reshape([(faint - everywhere) / largest, everywhere], (2, 1, 1))


def pedestal(model: Tensor, keep: Tensor, numbers: Tensor) -> Tensor:
    """`pedestal_threshold`, given each problem's `pedestal_numbers`."""
    least, most = (pedestal_threshold(model, keep, baseline, 1) for baseline in (0, math.inf))
    return least.lerp(most, numbers[:, :1]) + numbers[:, 1:]


def debias(before: Tensor, model: Tensor, step: Tensor, noise: Tensor) -> Tensor:
    """`revised_debias`, on the images laid end to end. `noise` is the rms that each `step` should have."""
    offset, image, stepped = (part.flatten(0, 2) for part in (before / noise, model, model + step / noise))
    return revised_debias(offset, image, stepped, 1.0, 1.0, DAMPING).view_as(model) * noise
