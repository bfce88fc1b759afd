"""Moving a spectrum onto other channels, with a Doppler factor that differs from row to row.

A new channel is the mean of the old ones, weighted by how much of it each covers. For channels of equal
width that is linear interpolation, and for wider new ones it is averaging.
"""

from dataclasses import dataclass

import numpy as np

from pfb_airi.core import Array

# A new channel is kept if usable old ones cover this share of it, so one flagged channel flags one new one.
LEAST_COVER = 0.5
_BLOCK_VALUES = 2**16  # that are worked on at once, so that the intermediate arrays stay in the cache


@dataclass(frozen=True)
class Channels:
    frequency: Array  # ascending, perhaps with gaps
    step: float  # between neighbours, which is also the width of each

    @property
    def edges(self) -> tuple[Array, Array]:
        return self.frequency - self.step / 2, self.frequency + self.step / 2


class Resampler:
    """For rows whose `old` frequencies, times their `factor`, are in the frame of the `new` ones.

    `bands` gives the lower and upper edge of the band that each new channel is imaged in: [2, channel].
    """

    def __init__(self, old: Channels, new: Channels, bands: Array, factor: Array) -> None:
        distinct, self.of_row = np.unique(factor, return_inverse=True)
        # The new edges in the old frame: [distinct factor, new channel].
        low, high, band_low, band_high = (edge / distinct[:, None] for edge in (*new.edges, *bands))
        old_low, old_high = old.edges
        first, stop = np.searchsorted(old_high, low, "right"), np.searchsorted(old_low, high)
        # For the first, second ... old channel under each new one: its index, and the parts of it that lie
        # in the new channel and in that channel's band, in new channel widths.
        self.taps = []
        for offset in range(int((stop - first).max())):
            index = np.minimum(first + offset, len(old_low) - 1)
            in_channel, in_band = (
                (np.minimum(upper, old_high[index]) - np.maximum(lower, old_low[index])) / (high - low)
                for lower, upper in ((low, high), (band_low, band_high))
            )
            in_channel[first + offset >= stop] = 0
            self.taps.append((index, in_channel.astype(np.float32), in_band.astype(np.float32)))
        self.shape = len(factor), len(new.frequency)

    def __call__(self, data: Array, weight: Array) -> tuple[Array, Array]:
        """New data and inverse variances, [row, channel, correlation]. A weight of 0 marks an unused sample.

        Interpolation lowers a channel's noise by sharing it with its neighbours, and that gain is lost again
        when they are imaged together. So the variance is the channel's covariance with the sum of its band,
        which gives the band's image the right noise, be it of one channel or of many.
        """
        shape = *self.shape, data.shape[2]
        new_data, new_weight = np.empty(shape, np.complex64), np.empty(shape, np.float32)
        step = max(1, _BLOCK_VALUES // max(1, data[0].size))
        for start in range(0, len(data), step):
            rows = slice(start, start + step)
            new_data[rows], new_weight[rows] = self._block(data[rows], weight[rows], self.of_row[rows])
        return new_data, new_weight

    def _block(self, data: Array, weight: Array, of_row: Array) -> tuple[Array, Array]:
        (rows, channels, correlations), used = data.shape, weight > 0
        shape, cells = (rows, self.shape[1], correlations), (rows * channels, correlations)
        total, cover, variance = (np.zeros(shape, kind) for kind in (np.complex64, np.float32, np.float32))
        data = np.where(used, data, 0).reshape(cells)
        old_variance = np.divide(1, weight, out=np.zeros(used.shape, np.float32), where=used).reshape(cells)
        for index, in_channel, in_band in self.taps:
            place = np.arange(rows)[:, None] * channels + index[of_row]
            own_variance = old_variance.take(place, axis=0)
            share = in_channel[of_row, :, None] * (own_variance > 0)
            total += share * data.take(place, axis=0)
            cover += share
            variance += share * in_band[of_row, :, None] * own_variance
        kept = cover >= LEAST_COVER
        with np.errstate(all="ignore"):
            return np.where(kept, total / cover, 0), np.where(kept, cover**2 / variance, 0)
