"""Correlating the data with the model: one pass that gives all that a solution for the gains needs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pfb_airi.core import Array
from pfb_airi.data.blocks import Samples
from pfb_airi.data.measurement import Measurement, Prediction, residual_of
from pfb_airi.io import stores
from pfb_airi.io.stores import Rows
from pfb_airi.operators.gains import Calibration, nearest_interval, with_gains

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

    def without(self, gains: Array) -> Correlation:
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


@dataclass(frozen=True)
class Correlator:
    """Correlates one direction's model with the data, less the other directions' models and their gains."""

    sky: Prediction  # its own calibration is taken out of the data first
    gains: Calibration
    direction: int
    typical: Mapping[int, float]  # each set's squared residual, over the thermal variance

    def _of_rows(self, path: Path, rows: Rows, data: Array, model: Array) -> tuple[int, Array, Array, Array]:
        """The set; and for each row and frequency interval, its cell, its hands' products and its power."""
        table = self.gains.tables[rows.set_index]
        _, _, frequencies, hands, antennas = table.values.shape
        baselines, frequency = stores.read_baselines(path, rows), stores.read_frequencies(path, rows)
        interval = nearest_interval(table.frequencies, frequency)
        present, starts = np.unique(interval, return_index=True)
        peeled = self.gains.peeled.visibilities(stores.read_uvw(path, rows), frequency)
        gains = [table.of_baselines(direction, *baselines) for direction in range(len(table.values))]
        residuals = [
            measured - with_gains(model, [own[:, interval, hand] for own in gains], peeled)
            for hand, measured in enumerate(stores.hands_of(path, rows, data, hands))
        ]
        weight = stores.read_natural_weights(path, rows) / np.float32(self.typical[rows.set_index])
        weight /= np.maximum(weight * np.abs(sum(residuals) / hands) ** 2 / LARGEST_POWER, 1) * hands

        model = peeled[self.direction - 1] if self.direction else model - sum(peeled)
        weighted = weight * model.conj()
        power = np.add.reduceat((weighted * model).real, starts, axis=1)
        products = [
            np.add.reduceat(residual * weighted, starts, axis=1)
            + gains[self.direction][:, present, hand] * power
            for hand, residual in enumerate(residuals)
        ]
        time, first, second = baselines
        cells = nearest_interval(table.times, time)[:, None] * frequencies + present
        cells = (cells * antennas + first[:, None]) * antennas + second[:, None]
        return rows.set_index, cells.ravel(), np.reshape(products, (hands, -1)), power.ravel()

    def _of_block(self, samples: Samples, threads: int) -> list[tuple[int, Array, Array, Array]]:
        calibration = self.sky.calibration
        whole = samples.data + samples.correction(calibration) if calibration else samples.data
        return [
            self._of_rows(samples.block.path, rows, data, data - residual)
            for rows, (data, residual) in samples.pieces(whole, residual_of(samples, self.sky, threads))
        ]

    def of(self, measurement: Measurement, factors: Mapping[int, Array]) -> Iterator[tuple[int, Correlation]]:
        """For each set. `factors` [antenna, antenna] multiply the weights of the sets that have them."""
        products, powers = {}, {}
        for index, table in self.gains.tables.items():
            _, times, frequencies, hands, antennas = table.values.shape
            products[index] = np.zeros((hands, times, frequencies, antennas, antennas), np.complex64)
            powers[index] = np.zeros((1, *products[index].shape[1:]), np.float32)
        for block in measurement.map(self._of_block):
            for index, cells, product, power in block:
                for total, values in zip([*products[index], *powers[index]], [*product, power], strict=True):
                    np.add.at(total.reshape(-1), cells, values)
        for index in self.gains.tables:
            halves = (
                np.moveaxis(sums.pop(index), 0, 2) * factors.get(index, 1) for sums in (products, powers)
            )
            yield (
                index,
                Correlation(*(np.add(half, half.swapaxes(3, 4).conj(), order="C") for half in halves)),
            )
