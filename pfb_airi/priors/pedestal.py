"""Extra thresholds that keep a pedestal and a haze out of the model.

A positive model can fit negative errors by standing on a flat pedestal that no baseline measures, and
a network that looks at one place at a time cannot tell that from faint emission. The network's best
guess at empty sky is also a thin haze, for the sources that it cannot detect. Training does not see
these thresholds, or the network would learn to undo them.
"""

from torch import Tensor

# All are in units of the noise level.
FAINT = 0.25  # brighter pixels are spared the pedestal's threshold, or true sources would sink into a bowl
PEDESTAL_SLOPE = 3.0  # the pedestal's threshold is this times the shortest baseline in cycles per pixel,
LARGEST_PEDESTAL_THRESHOLD = 0.04  # but no more than this
HAZE_THRESHOLD = 0.25  # where the network drops pixels


def pedestal_threshold(model: Tensor, keep: Tensor, shortest_baseline: float, excess: float) -> Tensor:
    """A threshold for each pixel of a model; both are in noise levels. `keep` is the `Shrinkage`'s.

    `excess` is the data's noise over the thermal noise. Errors in the data can hold up a bright
    pedestal, so as they grow, bright pixels are no longer spared.
    """
    threshold = min(PEDESTAL_SLOPE * shortest_baseline, LARGEST_PEDESTAL_THRESHOLD)
    everywhere = threshold * max(0, 1 - excess**-2.0)
    faint = model.abs().add_(FAINT).reciprocal_().mul_(threshold * FAINT)
    return faint.add_(everywhere + HAZE_THRESHOLD).sub_(keep, alpha=HAZE_THRESHOLD)
