"""How large the residuals of each baseline or channel are, in a way that a few outliers do not change."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pfb_airi.core import Array
from pfb_airi.data.blocks import Samples
from pfb_airi.data.measurement import Measurement, Prediction, residual_of
from pfb_airi.io import stores
from pfb_airi.io.stores import Rows


def _typical(logarithms: Array, count: Array) -> Array:
    """The geometric mean of some powers, scaled so that Gaussian noise gives its mean."""
    return np.exp(logarithms / np.maximum(count, 1) + np.euler_gamma)


@dataclass(frozen=True, eq=False)
class BaselinePowers:
    """Sums over the samples of one set, as symmetric matrices [antenna, antenna].

    A sample's power is its squared residual over the thermal variance.
    """

    count: Array
    log_power: Array
    log_weight: Array  # the inverse of the thermal variance
    log_length: Array  # of the projected baseline, in metres

    @property
    def power(self) -> Array:
        return _typical(self.log_power, self.count)

    @property
    def squared_residual(self) -> Array:
        """In Jy squared."""
        return _typical(self.log_power - self.log_weight, self.count)

    @property
    def overall(self) -> float:
        return float(_typical(self.log_power.sum(), self.count.sum()))


def _log_powers(sky: Prediction, samples: Samples, threads: int) -> Iterator[tuple[Rows, Array, Array]]:
    """For each run of rows: which samples are used, and the logarithms of their powers, or zero."""
    for rows, (residual,) in samples.pieces(residual_of(samples, sky, threads)):
        power = np.square(residual.real) + np.square(residual.imag)
        power *= stores.read_natural_weights(samples.block.path, rows)
        yield rows, (used := power > 0), np.log(power, out=power, where=used)


def _by_baseline(
    sky: Prediction, antennas: list[int], samples: Samples, threads: int
) -> list[tuple[int, Array]]:
    found, path = [], samples.block.path
    for rows, used, logarithms in _log_powers(sky, samples, threads):
        count, size = used.sum(axis=1), antennas[rows.set_index]
        _, first, second = stores.read_baselines(path, rows)
        length = np.log(np.hypot(*stores.read_uvw(path, rows)[:, :2].T).clip(1e-3))
        weights = np.log(stores.read_natural_weights(path, rows).max(axis=1).clip(1e-30))
        by_row = count, logarithms.sum(axis=1, dtype=float), count * weights, count * length
        sums = [np.bincount(first * size + second, values, size**2) for values in by_row]
        found.append((rows.set_index, np.reshape(sums, (-1, size, size))))
    return found


def baseline_powers(measurement: Measurement, sky: Prediction) -> dict[int, BaselinePowers]:
    """For each set."""
    antennas, totals = [len(source.antennas) for source in measurement.store.sets], dict[int, Array]()
    for block in measurement.map(partial(_by_baseline, sky, antennas)):
        for index, sums in block:
            totals[index] = totals.get(index, 0) + sums
    return {index: BaselinePowers(*(sums + sums.swapaxes(1, 2))) for index, sums in totals.items()}


def _by_channel(sky: Prediction, samples: Samples, threads: int) -> Array:
    return np.hstack(
        [
            [
                stores.read_frequencies(samples.block.path, rows),
                used.sum(axis=0),
                logarithms.sum(axis=0, dtype=float),
            ]
            for rows, used, logarithms in _log_powers(sky, samples, threads)
        ]
    )


def channel_powers(measurement: Measurement, sky: Prediction) -> Array:
    """The typical power of each frequency that has data."""
    frequency, *sums = np.hstack(list(measurement.map(partial(_by_channel, sky))))
    count, logarithms = (np.bincount(np.unique(frequency, return_inverse=True)[1], values) for values in sums)
    return _typical(logarithms, count)[count > 0]
