"""The non-expansive map that a compact network chooses."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from pfb_airi.priors import frame

# Both are in noise levels, and are part of what the weights in a denoiser file mean.
MAX_THRESHOLD = 4.0  # that the network can choose
DROPPED_THRESHOLD = 0.1  # added where pixels are dropped, so that empty sky is exactly zero


@dataclass(frozen=True)
class Shrinkage:
    """D(z) = shrink(keep (z - W'(gains Wz)), threshold), with the frame W and the constraint's `shrink`.

    For any values of the three this never increases the distance between two images. It is far
    cheaper than the network that chooses them, so the solver holds it for several iterations.
    """

    gains: list[Tensor]
    keep: Tensor
    threshold: Tensor

    @staticmethod
    def from_logits(logits: list[Tensor], noise_level: float | Tensor) -> Shrinkage:
        """The shrinkage that a `CompactNetwork` asks for, in the units of `noise_level`."""
        gains, pixels = [part.sigmoid() for part in logits[:-1]], logits[-1].float().sigmoid()
        drop, threshold = F.pixel_shuffle(pixels.contiguous(), 2).split(1, dim=1)
        threshold = (threshold * MAX_THRESHOLD).add_(drop, alpha=DROPPED_THRESHOLD)
        return Shrinkage(gains, 1 - drop, threshold.mul_(noise_level))

    def smooth(self, image: Tensor) -> Tensor:
        return image - frame.shrink(image, self.gains)

    def filtered(self, image: Tensor) -> Tensor:
        """The linear part. The constraint applies the threshold to it."""
        return self.smooth(image) * self.keep
