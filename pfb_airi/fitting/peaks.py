"""Measuring the peaks of a model image, to find those that are compact sources."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pfb_airi.core import Array
from pfb_airi.fitting.surroundings import windows


def local_maxima(image: Tensor, lowest: float) -> Array:
    """The x and y of the pixels above `lowest` that are brighter than their eight neighbours."""
    centres = torch.nonzero(image > lowest).flip(1).cpu().numpy()
    values, indices, _ = (part.reshape(-1, 9) for part in windows(image, centres, 1))
    return centres[indices[np.arange(len(centres)), values.argmax(axis=1)] == indices[:, 4]]


def _basins(values: Array) -> Array:
    """Which pixels of each window lead to its middle one, if one always steps to the brightest neighbour."""
    count, side, _ = values.shape
    around = np.lib.stride_tricks.sliding_window_view(
        np.pad(values, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2)
    )
    down, across = np.divmod(around.reshape(count, side, side, 9).argmax(axis=3), 3)
    y, x = np.indices((side, side))
    towards = ((y + down - 1).clip(0, side - 1) * side + (x + across - 1).clip(0, side - 1)).reshape(
        count, side**2
    )
    for _ in range(3):  # each pass doubles the length of the paths
        towards = np.take_along_axis(towards, towards, axis=1)
    return (towards == side**2 // 2).reshape(values.shape)


@dataclass(frozen=True)
class Peaks:
    """For each local maximum, what it has above its surroundings and apart from neighbouring maxima."""

    centres: Array  # x and y of the brightest pixel
    indices: Array  # of a window round it in the flattened image, [peak, y, x]
    excess: Array  # in that window, [plane, peak, y, x]
    background: Array  # the brightness of its surroundings
    shift: Array  # of the centroid from the brightest pixel
    covariance: Array  # [peak, 2, 2]

    @staticmethod
    def at(planes: Tensor, centres: Array, reach: int) -> Peaks:
        values, indices, valid = windows(planes, centres, reach + 1)
        y, x = np.mgrid[-reach - 1 : reach + 2, -reach - 1 : reach + 2]
        background = np.median(values[0][:, np.maximum(np.abs(x), np.abs(y)) > reach], axis=1).clip(0)
        own = _basins(values[0] * valid) & valid & (np.hypot(x, y) < reach + 0.9)
        excess = (values[0] - background[:, None, None]).clip(0) * own
        shares, offsets = excess / (excess.sum(axis=(1, 2), keepdims=True) + 1e-30), np.stack([x, y])
        shift = np.einsum("nyx,iyx->ni", shares, offsets)
        covariance = (
            np.einsum("nyx,iyx,jyx->nij", shares, offsets, offsets) - shift[:, None] * shift[..., None]
        )
        return Peaks(
            centres, indices, values * (excess / values[0].clip(1e-30)), background, shift, covariance
        )

    @property
    def flux(self) -> Array:
        """[peak, plane]."""
        return self.excess.sum(axis=(2, 3), dtype=float).T
