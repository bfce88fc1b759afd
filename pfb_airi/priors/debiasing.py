"""Flux debiasing: giving compact sources back the flux that shrinkage takes from them.

When the iteration has converged, the residual is exactly what the denoiser removes. Where that is
significant on a source, the source is too faint in the model, so the threshold there is lowered. That
is a constant offset within a round, so the denoiser stays non-expansive.
"""

import torch.nn.functional as F
from torch import Tensor

SIGNIFICANT, LARGEST = 0.6, 3.0  # the range of residuals that count, in units of their noise
GAIN = 2.5  # by how much the threshold is lowered for each unit of residual
FAINTEST = 0.3  # in noise levels: fainter pixels get nothing, so that noise and haze do not grow
CONTRAST, BLOCK = 8.0, 8  # a compact source is this much brighter than the mean of 3 x 3 such blocks
PACE = 0.6  # the offset follows this much more slowly than the logits do, or `GAIN` would overshoot


def _compact_sources(model: Tensor, noise_level: float) -> Tensor:
    """Extended emission is left out: on scales that no baseline measures, nothing would push back."""
    rows, columns = model.shape[-2:]
    blocks = F.avg_pool2d(model.reshape(-1, 1, rows, columns), BLOCK, ceil_mode=True)
    around = F.avg_pool2d(F.pad(blocks, (1, 1, 1, 1), "replicate"), 3, 1)
    least = around.mul_(CONTRAST).add_(FAINTEST * noise_level)
    return model > F.interpolate(least, scale_factor=BLOCK)[..., :rows, :columns].reshape(model.shape)


def revised_debias(
    debias: Tensor | None,
    model: Tensor,
    stepped: Tensor,
    noise_level: float,
    noise: float | Tensor,
    weight: float | Tensor,
) -> Tensor:
    """One step of the offset's running mean. `stepped` is `model` plus a residual with an rms of `noise`.

    The images are [y, x], or a batch of them, [B, 1, y, x].
    """
    excess = (stepped - model).mul_(model.sign()).div_(noise).sub_(SIGNIFICANT).clamp_(0, LARGEST)
    wanted = excess.mul_(_compact_sources(model.abs(), noise_level)).mul_(GAIN * noise)
    return wanted.mul_(PACE * weight) if debias is None else debias.lerp_(wanted, PACE * weight)
