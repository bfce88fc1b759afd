"""Revising the noise level from the residual of a model that has settled."""

import math

EXCESS = 1.2  # a residual up to this much above the noise is taken to be noise
MODEL_SHARE = 2.5  # the errors' variance over what is left of it in the residual: the model absorbs the rest
HIGHEST_DYNAMIC_RANGE = 1e6
MOST_REVISIONS = 6


def revised_level(level: float, residual: float, peak: float, may_fall: bool) -> float:
    """The noise level that the residual calls for. Both are over the thermal ones, as is the model's peak.

    It rises where calibration errors or emission outside the image set the floor. It falls only if
    the thermal noise was an upper bound: a model can also fit away true noise.
    """
    if residual > EXCESS * level:
        return math.sqrt(level**2 + MODEL_SHARE * (residual**2 - level**2))
    lower = max(math.sqrt(MODEL_SHARE) * residual, peak / HIGHEST_DYNAMIC_RANGE)
    return lower if may_fall and 0 < lower < 0.7 * level else level
