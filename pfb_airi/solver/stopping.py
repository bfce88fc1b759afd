"""Telling when the sky has stopped changing."""

import math
from dataclasses import dataclass

from torch import Tensor

from pfb_airi.solver.norms import rms

NEARLY_STILL = 2e-3  # the relative change in an iteration under which the residual shows the noise


def relative_change(new: Tensor, old: Tensor, components: int = 0) -> float:
    """The larger of the changes in bright and in faint structure, for images in units of the noise level.

    Each of the sky's `components` counts as a pixel of ten times that level. Otherwise, rounding errors
    would be a large change in an image from which they have taken every source.
    """
    least = max(10 * math.sqrt(components / new.numel()), 1e-3)
    faint = [image.abs().log1p_().copysign_(image) for image in (new, old)]
    return max(rms(a - b) / max(rms(a), least) for a, b in ((new, old), faint))


@dataclass
class Stopping:
    tolerance: float
    max_iterations: int
    change: float = 1.0  # relative, for each iteration of the last round
    converged: bool = False

    def record(self, new: Tensor, old: Tensor, iterations: int, components: int = 0) -> None:
        self.change = relative_change(new, old, components) / iterations

    @property
    def is_nearly_still(self) -> bool:
        return self.change < NEARLY_STILL

    @property
    def is_still(self) -> bool:
        return self.change < self.tolerance
