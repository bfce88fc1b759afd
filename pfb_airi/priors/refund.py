"""Giving compact sources back the flux that shrinkage takes from them.

At a fixed point the gradient is what the denoiser removes. Where that is significant on a source, the
source is too faint. Adding it to the denoiser's input is an offset, so the map stays non-expansive.
"""

import torch.nn.functional as F
from torch import Tensor

SIGNIFICANT, LARGEST = 0.6, 3.0  # in units of the gradient's noise
GAIN = 2.5
SOURCE = 0.3  # in noise levels: fainter pixels get nothing, so noise and haze are not fed
CONTRAST, BLOCK = 8.0, 8  # a compact source is this much brighter than the mean of 3 x 3 such blocks
PACE = 0.6  # of the logits' weight in their running mean; with all of it, `GAIN` would overshoot


def _compact(model: Tensor, sigma: float) -> Tensor:
    """Extended emission is left out: on scales that no baseline measures, nothing would push back."""
    blocks = F.avg_pool2d(model[None, None], BLOCK, ceil_mode=True)
    around = F.avg_pool2d(F.pad(blocks, (1, 1, 1, 1), "replicate"), 3, 1).mul_(CONTRAST).add_(SOURCE * sigma)
    return model > F.interpolate(around, scale_factor=BLOCK)[0, 0, : model.shape[0], : model.shape[1]]


def revised_refund(
    refund: Tensor | None, guide: Tensor, model: Tensor, sigma: float, noise: float, weight: float
) -> Tensor:
    """One step of the refund's running mean. `guide` is `model` plus a gradient with an rms of `noise`."""
    excess = (guide - model).sub_(SIGNIFICANT * noise).clamp_(0, LARGEST * noise)
    wanted = excess.mul_(_compact(model, sigma)).mul_(GAIN)
    return wanted.mul_(PACE * weight) if refund is None else refund.lerp_(wanted, PACE * weight)
