"""Revising the noise level from the residual of a model that has settled."""

import math

import numpy as np

from pfb_airi.core import Array
from pfb_airi.operators.noise import robust_rms, thinned

EXCESS = 1.2  # a residual up to this much above the noise is taken to be noise
MODEL_SHARE = 2.5  # the errors' variance over what is left of it in the residual: the model absorbs the rest
HIGHEST_DYNAMIC_RANGE = 1e6
MOST_REVISIONS = 6


def residual_noise(residual: Array, model: Array, noise_level: float) -> float:
    """The robust rms of a residual away from emission, where the model has not absorbed the errors."""
    residual, empty = thinned(residual), thinned(model) < 0.05 * noise_level
    values = residual[empty] if np.mean(empty) > 0.03 else residual.ravel()
    # About zero, not about the median: beside a pedestal, the errors that are left are all negative.
    return robust_rms(values, centre=0)


def revised_level(level: float, residual: float, bias: float, peak: float, may_fall: bool) -> float:
    """The noise level that the residual calls for. Both are over the thermal ones, as is the model's peak.

    `bias` is the residual that the prior itself can leave, over the level in use.

    It rises where calibration errors or emission outside the image set the floor. It falls only if
    the thermal noise was an upper bound: a model can also fit away true noise.
    """
    expected = level * math.hypot(1, bias)
    if residual > EXCESS * expected:
        return math.sqrt(level**2 + MODEL_SHARE * (residual**2 - expected**2))
    lower = max(math.sqrt(MODEL_SHARE) * residual, peak / HIGHEST_DYNAMIC_RANGE)
    return lower if may_fall and 0 < lower < 0.7 * level else level
