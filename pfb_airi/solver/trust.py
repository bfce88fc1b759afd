"""How far the PSF can be trusted as an approximation of the Hessian.

Between major cycles the residual is the last exact one, less the PSF convolved with the sky's change
since then. Each major cycle shows how wrong that was. The error so far predicts the error to come,
which says when the next major cycle is due, and whether this approximation is safe to go on with.
"""

import enum
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pfb_airi.core import Array
from pfb_airi.solver.norms import rms

ALLOWED_ERROR = 0.5  # in the approximate residual, over the noise in it, before a major cycle is due
FINAL_ERROR = 0.25  # the same, in the last major cycle of a run
# Along a step, the true Hessian may be this many times the approximate one. From the second value on,
# major cycles diverge even without momentum.
UNSAFE_CURVATURE, DIVERGENT_CURVATURE = 1.4, 2.0
PEAK_SHARE = 0.1  # one pixel may have ten times the error that is allowed for the whole image
BLOCK = 16  # pixels on a side of the patches whose means show broad errors


class Verdict(enum.Enum):
    SAFE = enum.auto()
    UNSAFE = enum.auto()  # keep the sky, but go on with a better approximation
    HARMFUL = enum.auto()  # go back to the last major cycle as well


def _error_sizes(images: Tensor) -> Array:
    """The rms, the largest pixel and the largest patch, each scaled to be compared with the noise.

    The rms alone is not enough: in a large image, one bright source or one faint patch hardly moves it.
    """
    patches = torch.nn.functional.avg_pool2d(images, BLOCK)
    lowest, highest = map(float, images.aminmax())
    return np.array([rms(images), PEAK_SHARE * max(highest, -lowest), float(patches.abs().max())])


def is_noticeable(change: Tensor, noise: float) -> bool:
    """Whether a change in the residual is more than a finished run may be wrong by."""
    return bool(_error_sizes(change).max() > FINAL_ERROR * noise)


@dataclass
class Trust:
    rank: int = 0  # of the approximation in use
    relative_error: list[float] = field(default_factory=list)  # of the last cycle's change in the residual
    error: float = 0.0  # that the last major cycle found, over the noise

    def is_spent(self, change: Tensor, noise: float) -> bool:
        """Whether the residual has changed so much since the last exact one that it needs correcting."""
        if not self.relative_error:
            return True
        return bool((_error_sizes(change) * self.relative_error).max() > ALLOWED_ERROR * noise)

    def judge(self, step: Tensor, expected: Tensor, actual: Tensor, noise: float) -> Verdict:
        """Compare the `expected` and the `actual` fall of the residual, for a `step` of the sky."""
        curvature = float((step * actual).sum()) / max(float((step * expected).sum()), 1e-30)
        wrong = actual - expected
        sizes = _error_sizes(wrong)
        self.error = float(sizes.max()) / noise
        self.relative_error = (sizes / (_error_sizes(expected) + 1e-30)).tolist()
        if rms(wrong) <= FINAL_ERROR * noise:
            return Verdict.SAFE
        if curvature > DIVERGENT_CURVATURE:
            return Verdict.HARMFUL
        return Verdict.UNSAFE if curvature > UNSAFE_CURVATURE or rms(wrong) > rms(expected) else Verdict.SAFE

    @property
    def was_accurate(self) -> bool:
        return self.error < FINAL_ERROR

    @property
    def was_far_off(self) -> bool:
        return self.error > 4 * ALLOWED_ERROR
