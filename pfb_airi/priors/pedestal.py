"""Extra thresholds on the model's pixels, against flux that no baseline measures and against a haze.

A positive model can fit negative errors by standing on a flat pedestal that no baseline measures, and
a network that looks at one place at a time cannot tell that from faint emission.
"""

from torch import Tensor

# All are in units of the noise level.
FAINT = 0.25  # brighter pixels are spared the threshold, or true sources would sink into a bowl
SLOPE = 3.0  # the threshold is this times the shortest baseline in cycles per pixel,
LARGEST = 0.04  # but no more than this
HAZE = 2.0  # where the network drops pixels


def pedestal_heights(shortest_baseline: float, excess: float) -> tuple[float, float]:
    """The threshold for faint pixels, and a further one for all pixels.

    `excess` is the data's noise over the thermal noise. Errors in the data can hold up a bright
    pedestal, so as they grow, bright pixels are no longer spared.
    """
    height = min(SLOPE * shortest_baseline, LARGEST)
    return height, height * max(0, 1 - excess**-2.0)


def pedestal_threshold(model: Tensor, faint: float | Tensor, everywhere: float | Tensor) -> Tensor:
    """A threshold for each pixel of a model, given the `pedestal_heights`. All are in noise levels."""
    return model.abs().add_(FAINT).reciprocal_().mul_(faint * FAINT).add_(everywhere)


def haze_threshold(keep: Tensor, sidelobes: float | Tensor, continuation: float | Tensor) -> Tensor:
    """Keeps empty sky at zero. `keep` is the `Shrinkage`'s, and `continuation` the `NoiseLevel`'s.

    A network's best guess at empty sky is a thin haze, for the sources that it cannot detect. While the noise
    level falls, the PSF's `sidelobes`, an rms over its peak, could also pass for emission.
    """
    return (1 - keep).mul_(HAZE).add_(sidelobes * (1 - 1 / continuation))
