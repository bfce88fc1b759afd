"""A pull to zero on pedestals and haze.

A positive model can fit negative errors by standing on a pedestal that no baseline measures, and a
network that looks at one place at a time cannot tell that from faint emission. Its best guess at empty
sky is also a thin haze, for the sources that it cannot detect. Training does not see this pull, or the
network would undo it.
"""

from torch import Tensor

FAINT = 0.25  # in noise levels: brighter pixels are spared, or true sources would sink into a bowl
PULL, STRONGEST_PULL = 3.0, 0.04  # in noise levels, the pull is the first times the hole, up to the second
HAZE_PULL = 0.25  # in noise levels, where the network drops pixels


def pedestal_pull(model: Tensor, keep: Tensor, hole: float, level: float) -> Tensor:
    """A threshold for each pixel of a model; both are in noise levels. `keep` is the `Shrinkage`'s.

    `hole` is the shortest baseline in cycles per pixel, and `level` the noise level over the thermal one.
    Where it has been raised, errors in the data can hold up a bright pedestal, so no pixel is spared.
    """
    pull = min(PULL * hole, STRONGEST_PULL)
    everywhere = pull * max(0, 1 - level**-2.0)
    faint = (model + FAINT).reciprocal_().mul_(pull * FAINT)
    return faint.add_(everywhere + HAZE_PULL).sub_(keep, alpha=HAZE_PULL)
