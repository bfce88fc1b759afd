"""A Gaussian prior on an image that is another image times a smooth field, such as a spectral index."""

from collections.abc import Callable, Mapping, Sequence

import torch.nn.functional as F
from torch import Tensor


def pooled(image: Tensor, side: int) -> Tensor:
    """Sums over overlapping patches. It is nearly the adjoint of `spread`."""
    if side == 1:
        return image
    sums = F.pad(
        F.avg_pool2d(image[None, None], side, ceil_mode=True, divisor_override=1), (1,) * 4, "replicate"
    )[0, 0]
    sums = (sums[:-2] + sums[2:]).add_(sums[1:-1], alpha=6)
    return (sums[:, :-2] + sums[:, 2:]).add_(sums[:, 1:-1], alpha=6).div_(64)


def spread(values: Tensor, side: int, shape: Sequence[int]) -> Tensor:
    if side == 1:
        return values
    return F.interpolate(values[None, None], scale_factor=side, mode="bilinear")[0, 0, : shape[0], : shape[1]]


def ratio_filter(
    image: Tensor, noise_level: float, scatters: Mapping[int, float]
) -> Callable[[Tensor], Tensor]:
    """A Wiener filter for a plane that is `image` times a field. It overwrites its argument.

    `scatters` gives the sides of patches in pixels, the largest first, and how much the field changes from
    one such patch to the next.
    """
    gains = {
        side: pooled(image.square(), side).add_((noise_level / scatter) ** 2).reciprocal_()
        for side, scatter in scatters.items()
    }

    def apply(plane: Tensor) -> Tensor:
        left = plane.clone()
        for side, gain in gains.items():  # each scale takes its share of what the larger ones have left
            left.addcmul_(image, spread(pooled(image * left, side).mul_(gain), side, image.shape), value=-1)
        return plane.sub_(left)

    return apply
