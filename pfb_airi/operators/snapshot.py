"""The Hessian of a snapshot: a convolution on a warped image.

At one instant an array's baselines lie nearly in a plane, w = a u + b v. The phase u l + v m + w (n - 1)
is then u l' + v m', with l' = l + a (n - 1) and m' = m + b (n - 1). In those coordinates there is no
w-term, so one PSF holds across the whole image.
"""

import math
from collections.abc import Callable
from itertools import permutations

import numpy as np
import torch
from torch import Tensor

from pfb_airi.core import Array, Geometry
from pfb_airi.interfaces import Hessian

MOST_STRETCH = 0.25  # of the image by the warp, which near the horizon would fold it over
TAPS = 4  # pixels that a value is interpolated from


class _Shift:
    """Moves each pixel of a stack of planes along one axis, to a place between pixels."""

    def __init__(self, places: Array, axis: int, device: torch.device) -> None:
        self.axis, self.origin = axis, math.floor(places.min()) - TAPS // 2 + 1  # of the moved planes' pixels
        whole, fraction = np.divmod(places - self.origin - (TAPS // 2 - 1), 1)
        self.first = torch.from_numpy(whole.astype(np.int64)).to(device)  # of the pixels that each goes to
        self.length = int(whole.max()) + TAPS
        place = torch.from_numpy(fraction.astype(np.float32)).to(device) + (TAPS // 2 - 1)
        self.weights = [torch.ones_like(place) for _ in range(TAPS)]  # of Lagrange's interpolation
        for tap, other in permutations(range(TAPS), 2):
            self.weights[tap] *= (place - other) / (tap - other)

    def _from_tap(self, moved: Tensor, tap: int) -> Tensor:
        return moved.narrow(self.axis, tap, self.length - tap)

    def __call__(self, planes: Tensor) -> Tensor:
        shape = list(planes.shape)
        shape[self.axis] = self.length
        moved, first = planes.new_zeros(shape), self.first.expand_as(planes)
        for tap, weight in enumerate(self.weights):
            self._from_tap(moved, tap).scatter_add_(self.axis, first, planes * weight)
        return moved

    def adjoint(self, moved: Tensor) -> Tensor:
        first = self.first.expand(len(moved), -1, -1)
        planes = moved.new_zeros(first.shape)
        for tap, weight in enumerate(self.weights):
            planes.addcmul_(self._from_tap(moved, tap).gather(self.axis, first), weight)
        return planes


def _depth(east: Array, north: Array) -> Array:
    """n - 1."""
    return np.sqrt(1 - east**2 - north**2) - 1


class WarpedConvolution:
    """`tilt` is (a, b). `convolution(shape)` convolves images of that shape with the PSF that has no w."""

    def __init__(
        self,
        geometry: Geometry,
        tilt: Array,
        convolution: Callable[[tuple[int, int]], Hessian],
        device: torch.device,
    ) -> None:
        (east, north), cell = geometry.cosines(), geometry.cell
        self.across = _Shift(-(east + tilt[0] * _depth(east, north)) / cell, -1, device)
        # The second shift works on moved pixels, and goes by where each of them came from.
        moved = -(self.across.origin + np.arange(self.across.length)) * cell
        east = moved - tilt[0] * _depth(moved, north)
        self.up = _Shift((north + tilt[1] * _depth(east, north)) / cell, -2, device)
        self.convolve = convolution((self.up.length, self.across.length))

    def __call__(self, planes: Tensor) -> Tensor:
        return self.across.adjoint(self.up.adjoint(self.convolve(self.up(self.across(planes)))))
