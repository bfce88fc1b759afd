"""The noise of many narrow bands, which have too few samples each to be scaled one by one."""

import math

import numpy as np

from pfb_airi.core import Array
from pfb_airi.operators import noise
from pfb_airi.operators.noise import NoiseScale

# Powers are counted in bins of their logarithm, so that memory does not depend on the number of samples.
# These span a factor of 160,000 either way, and give a median to 0.3%.
_BINS, _BIN_WIDTH = 96, 0.25


class _Histograms:
    """The powers of one combination of visibilities, in each band."""

    def __init__(self, bands: int, typical: float) -> None:
        self.counts = np.zeros((bands, _BINS), np.uint32)
        self.lowest = math.log(typical) - _BINS * _BIN_WIDTH / 2

    def add(self, band: Array, power: Array) -> None:
        bins = ((np.log(power) - self.lowest) / _BIN_WIDTH).clip(0, _BINS - 1).astype(int)
        np.add.at(self.counts.ravel(), band * _BINS + bins, np.uint32(1))

    def median(self, bands: Array | list[int]) -> tuple[float, int]:
        """Of these bands together, and the number of their samples."""
        below = np.append(0.0, self.counts[bands].sum(axis=0).cumsum())
        place = float(np.interp(below[-1] / 2, below, np.arange(_BINS + 1)))
        return math.exp(self.lowest + place * _BIN_WIDTH), int(below[-1])


class BandsMeter:
    """Measures the noise in all the bands of a window together. Its methods are those of `NoiseMeter`."""

    def __init__(self, band_of_channel: Array, bands: int) -> None:
        self.band_of_channel, self.bands = band_of_channel, bands
        self.histograms: dict[str, _Histograms] = {}

    def _count(self, name: str, power: Array, band_of_channel: Array) -> None:
        if (used := np.isfinite(power) & (power > 0)).any():
            if name not in self.histograms:
                self.histograms[name] = _Histograms(self.bands, float(np.median(power[used])))
            self.histograms[name].add(np.broadcast_to(band_of_channel, power.shape)[used], power[used])

    def add_nulls(self, nulls: dict[str, Array], data: Array, weight: Array, share: float) -> None:
        for name, power in noise.null_powers(nulls, data, weight).items():
            self._count(name, power, self.band_of_channel)

    def add_differences(self, data: Array, weight: Array, baseline: Array, time: Array, share: float) -> None:
        in_time, in_frequency = noise.difference_powers(data, weight, baseline, time)
        self._count(noise.IN_TIME, in_time, self.band_of_channel)
        self._count(noise.IN_FREQUENCY, in_frequency.T, self.band_of_channel[1:-1])

    def _scale(self, bands: Array | list[int]) -> NoiseScale | None:
        return noise.best_scale({name: own.median(bands) for name, own in self.histograms.items()})

    def finish(self) -> list[NoiseScale | None]:
        """Each band's scale: the common one, unless its own is clearly different."""
        own = {band: scale for band in range(self.bands) if (scale := self._scale([band]))}
        if not own:
            return [None] * self.bands
        alike = np.array(list(own))[noise.near_the_median(list(own.values()))]
        common = self._scale(alike)
        assert common
        # A bound that is higher than the rest shows only that the band holds a line.
        different = {
            band
            for band in own.keys() - set(alike.tolist())
            if not (own[band].is_bound and own[band].variance > common.variance)
        }
        return [own[band] if band in different else common for band in range(self.bands)]
