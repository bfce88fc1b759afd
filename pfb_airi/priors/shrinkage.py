"""The non-expansive map that a compact network chooses."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor

from pfb_airi.priors import frame

MAX_THRESHOLD = 4.0  # in noise levels
CLEARING = 0.1  # a further threshold where pixels are dropped, so that empty sky is exactly zero
EARLY_PULL = 0.1  # and one during continuation, when a pedestal would otherwise grow from sidelobes


@dataclass(frozen=True)
class Shrinkage:
    """D(z) = max(0, keep (z - W'(gains Wz)) - threshold), with the frame W.

    For any values of the three this never increases the distance between two images. It is far
    cheaper than the network that chooses them, so the solver holds it for several iterations.
    """

    gains: list[Tensor]
    keep: Tensor
    threshold: Tensor

    @staticmethod
    def from_logits(
        logits: list[Tensor], noise_level: float | Tensor, boost: float | Tensor = 1.0
    ) -> "Shrinkage":
        """The shrinkage that a `CompactNetwork` asks for, in the units of `noise_level`."""
        *gains, pixels = (part.sigmoid() for part in logits)
        drop, threshold = F.pixel_shuffle(pixels.contiguous(), 2).split(1, dim=1)
        threshold = (threshold * MAX_THRESHOLD).add_(drop, alpha=CLEARING).add_(EARLY_PULL * (1 - 1 / boost))
        return Shrinkage(gains, 1 - drop, threshold.mul_(noise_level))

    def smooth(self, image: Tensor) -> Tensor:
        return image - frame.shrink(image, self.gains)

    def unclipped(self, image: Tensor) -> Tensor:
        return (self.smooth(image) * self.keep).sub_(self.threshold)

    def __call__(self, image: Tensor) -> Tensor:
        return self.unclipped(image).relu_()
