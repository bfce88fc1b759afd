"""Correlating the data with the model: one pass that gives all that a solution for the gains needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from pfb_airi.core import Array
from pfb_airi.data.blocks import Samples
from pfb_airi.data.measurement import Measurement, Prediction, residual_of
from pfb_airi.io import stores
from pfb_airi.io.stores import Rows
from pfb_airi.operators.gains import Calibration, nearest_interval

# A sample whose squared residual is over this many times the typical one counts as if that were its noise.
# So interference, and emission that the model still lacks, hardly pull the gains.
LARGEST_POWER = 3.0


@dataclass(frozen=True, eq=False)
class Correlation:
    """Sums over the samples of each solution interval and baseline, for the model M of one direction.

    With G a baseline's gain, the misfit is a constant - 2 Re(conj(G) product) + |G|^2 power. Its unit is the
    typical squared residual of one sample.
    """

    product: Array  # [time, frequency, hand, antenna, antenna]: of the data and conj(M); Hermitian
    power: Array  # [time, frequency, 1 or hand, antenna, antenna]: of M; symmetric

    def without(self, gains: Array) -> "Correlation":
        """That of the model times these gains [time, frequency, hand, antenna]."""
        baselines = gains[..., None] * gains[..., None, :].conj()
        return Correlation(self.product * baselines.conj(), self.power * np.abs(baselines) ** 2)

    def improvement(self, old: Array, new: Array) -> float:
        """How much lower the misfit is with `new` gains [time, frequency, hand, antenna] than with `old`."""
        total, step = 0.0, 1 + 2**18 // self.product[0].size
        for start in range(0, len(old), step):
            times = slice(start, start + step)
            before, after = (
                gains[times, ..., None] * gains[times, ..., None, :].conj() for gains in (old, new)
            )
            total += float(
                np.vdot(after - before, self.product[times] - self.power[times] * (after + before) / 2).real
            )
        return total


def _of_rows(
    calibration: Calibration, typical: float, samples: Samples, rows: Rows, data: Array, model: Array
) -> tuple[Array, Array, Array]:
    """Each row and frequency interval's index into the sums; its products and its power in each direction."""
    path, table = samples.block.path, calibration.tables[rows.set_index]
    baselines, frequency = stores.read_baselines(path, rows), stores.read_frequencies(path, rows)
    interval = nearest_interval(table.frequencies, frequency)
    present, starts = np.unique(interval, return_index=True)
    peeled = calibration.peeled.visibilities(stores.read_uvw(path, rows), frequency)
    models = [model - sum(peeled), *peeled]
    gains = [table.of_baselines(direction, *baselines) for direction in range(len(models))]
    directions, _, frequencies, hands, antennas = table.values.shape
    difference = stores.read_hand_difference(path, rows) if hands == 2 else 0
    residuals = [data + difference, data - difference] if hands == 2 else [data.copy()]
    for hand, residual in enumerate(residuals):
        for own, part in zip(gains, models, strict=True):
            residual -= own[:, interval, hand] * part
    weight = stores.read_natural_weights(path, rows) / np.float32(typical)
    power = weight * np.abs(sum(residuals) / hands) ** 2
    weight /= np.maximum(power / np.float32(LARGEST_POWER), 1) * hands

    products = np.empty((directions, hands, len(data), len(present)), np.complex64)
    powers = np.empty((directions, len(data), len(present)), np.float32)
    for direction, part in enumerate(models):
        weighted = weight * part.conj()
        powers[direction] = np.add.reduceat((weighted * part).real, starts, axis=1)
        for hand, residual in enumerate(residuals):
            products[direction, hand] = np.add.reduceat(residual * weighted, starts, axis=1)
            products[direction, hand] += gains[direction][:, present, hand] * powers[direction]
    time, first, second = baselines
    cells = nearest_interval(table.times, time)[:, None] * frequencies + present
    return (cells * antennas + first[:, None]) * antennas + second[:, None], products, powers


def _of_block(
    sky: Prediction, calibration: Calibration, typical: Mapping[int, float], samples: Samples, threads: int
) -> list[tuple[int, Array, Array, Array]]:
    whole = samples.data + samples.correction(sky.calibration) if sky.calibration else samples.data
    model = whole - residual_of(samples, sky, threads)
    return [
        (rows.set_index, *_of_rows(calibration, typical[rows.set_index], samples, rows, data, part))
        for (rows, data), (_, part) in zip(samples.split(whole), samples.split(model), strict=True)
    ]


def correlate(
    measurement: Measurement,
    sky: Prediction,
    calibration: Calibration,
    typical: Mapping[int, float],
    factors: Mapping[int, Array],
) -> dict[int, list[Correlation]]:
    """For each set and direction, with the residual that `calibration` leaves.

    The sky's own calibration is taken out of the data first. `typical` is each set's squared residual over
    the thermal variance, and `factors` [antenna, antenna] multiply the weights of the sets that have them.
    """
    sums = {}
    for index, table in calibration.tables.items():
        directions, times, frequencies, hands, antennas = table.values.shape
        cells = times * frequencies * antennas**2
        sums[index] = np.zeros((directions, hands, cells), np.complex64), np.zeros((directions, cells), "f4")
    for block in measurement.map(partial(_of_block, sky, calibration, typical)):
        for index, cells, *values in block:
            for total, value in zip(sums[index], values, strict=True):
                for place in np.ndindex(total.shape[:-1]):
                    np.add.at(total[place], cells.ravel(), value[place].ravel())

    def matrices(values: Array, index: int) -> Array:
        _, times, frequencies, _, antennas = calibration.tables[index].values.shape
        if index in factors:
            values = values.reshape(-1, antennas, antennas) * factors[index]
        half = np.moveaxis(values.reshape(-1, times, frequencies, antennas, antennas), 0, 2)
        return np.add(half, half.swapaxes(3, 4).conj(), order="C")

    return {
        index: [
            Correlation(*(matrices(values, index) for values in direction))
            for direction in zip(*sums.pop(index), strict=True)
        ]
        for index in calibration.tables
    }
