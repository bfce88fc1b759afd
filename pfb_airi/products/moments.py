"""Moment maps of a spectral line, summed channel by channel so that no cube is held in memory."""

from collections import deque
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pfb_airi.core import Array, Beam
from pfb_airi.operators.noise import robust_rms
from pfb_airi.products import beams

# In units of the smoothed cube's noise: a patch counts if it peaks above the first, out to the second.
PEAK, EDGE = 4.5, 2.0
SMOOTHING = (1.0, 2.0, 1.0)  # over neighbouring channels


@dataclass(frozen=True, eq=False)
class _Channel:
    velocity: float
    line: Array  # corrected for any primary beam
    smoothed: Array  # not corrected, so that its noise is the same everywhere


def _significant(smoothed: Array) -> Array:
    """1 in emission, -1 in absorption, and 0 elsewhere."""
    noise = max(robust_rms(smoothed), 1e-4 * float(np.abs(smoothed).max()))
    sign = np.zeros(smoothed.shape, np.float32)
    for side in (1, -1):
        if (peaks := side * smoothed > PEAK * noise).any():
            patches, _ = ndimage.label(side * smoothed > EDGE * noise)
            sign[np.isin(patches, np.unique(patches[peaks]))] = side
    return sign


class Moments:
    """Takes the channels in order. Velocities are in km/s, and images in Jy/beam."""

    def __init__(self, shape: tuple[int, int], beam: Beam, cell: float, channel_width: float) -> None:
        self._beam, self._cell, self._channel_width = beam, cell, channel_width
        self._recent: deque[_Channel | None] = deque([None], maxlen=3)
        self._total = np.zeros(shape)
        self._sums = np.zeros((3, *shape))  # of the line's strength times the velocity's powers

    def add(self, velocity: float, line: Array, power: Array | float) -> None:
        """`power` is the primary beam's, and NaN where the image is blank."""
        self._take(
            _Channel(velocity, np.nan_to_num(line / power), beams.restore(line, self._beam, self._cell))
        )

    def _take(self, channel: _Channel | None) -> None:
        self._recent.append(channel)
        if len(self._recent) < 3 or (middle := self._recent[1]) is None:
            return
        pairs = zip(SMOOTHING, self._recent, strict=True)
        sign = _significant(np.sum([share * item.smoothed for share, item in pairs if item], axis=0))
        where = np.nonzero(sign)
        self._total[where] += middle.line[where]
        strength = (sign[where] * middle.line[where]).clip(0).astype(float)
        for power, total in enumerate(self._sums):
            total[where] += strength * middle.velocity**power

    def maps(self) -> tuple[Array, Array, Array]:
        """The integral over velocity, the mean velocity and the dispersion. Call it once, at the end."""
        self._take(None)
        mean, square = self._sums[1:] / np.where(self._sums[0] > 0, self._sums[0], np.nan)
        return self._total * self._channel_width, mean, np.sqrt((square - mean**2).clip(0))
