"""Dividing a Measurement Set's times and channels into the intervals that each get a gain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pfb_airi.core import Array
from pfb_airi.io import stores
from pfb_airi.io.stores import GridStore, Rows
from pfb_airi.operators.gains import GainTable, nearest_interval
from pfb_airi.resources import require_memory

FREQUENCY_INTERVALS = 8  # at most, unless there are more windows and bands, or the user asks for more
MOST_CELLS = 2**23  # times x frequencies x antennas squared, for all sets together
BYTES_PER_CELL = 64
CHUNK_ROWS = 2**20


@dataclass(frozen=True, eq=False)
class Intervals:
    """The finest intervals of one set. The solver smooths the gains over as many as the noise calls for."""

    times: Array  # as in a `GainTable`
    frequencies: Array
    hands: int
    places: Array  # [time, antenna, 2]: each antenna's u and v about the array's middle, in metres
    solved: Array  # [time, antenna]: whether it has any baseline

    @property
    def antennas(self) -> int:
        return self.places.shape[1]

    def unit_gains(self) -> GainTable:
        shape = 1, len(self.times), len(self.frequencies), self.hands, self.antennas
        return GainTable(self.times, self.frequencies, np.ones(shape, np.complex64), self.solved)


def _grouped(values: Array, length: float) -> Array:
    """The first and last of each run of ascending values that spans less than `length`."""
    limits, start = [], 0
    while start < len(values):
        stop = max(start + 1, int(np.searchsorted(values, values[start] + length)))
        limits.append((values[start], values[stop - 1]))
        start = stop
    return np.array(limits)


def _chunks(parts: Sequence[Rows]) -> list[Rows]:
    """Each window's rows once, though several bands may share them."""
    return [
        replace(part, start=start, stop=min(start + CHUNK_ROWS, part.stop))
        for part in {part.row_group: part for part in parts}.values()
        for start in range(0, part.stop, CHUNK_ROWS)
    ]


def _times(store: GridStore, chunks: Sequence[Rows]) -> tuple[Array, float]:
    """Every time, and the length of an integration. Its baselines need not have quite the same time."""
    times, steps = [], [np.zeros(0)]
    for rows in chunks:
        time, first, second = stores.read_baselines(store.path, rows)
        times.append(np.unique(time))
        order = np.lexsort((time, first, second))
        step = np.diff(time[order])
        steps.append(step[(np.diff(first[order]) == 0) & (np.diff(second[order]) == 0) & (step > 0)])
    return np.unique(np.concatenate(times)), float(np.median(np.concatenate(steps).tolist() or 1.0))


def _frequency_limits(channels: Sequence[Array], count: int) -> Array:
    """About `count` intervals, whose edges are those of the windows and bands where that is possible."""
    shares = [np.array_split(part, min(len(part), max(1, count // len(channels)))) for part in channels]
    starts = np.unique([share[0] for part in shares for share in part])
    starts, every = starts[:: -(-len(starts) // count)], np.unique(np.concatenate(channels))
    return np.stack([starts, every[np.searchsorted(every, [*starts[1:], np.inf]) - 1]], axis=1)


def _antenna_places(
    store: GridStore, chunks: Sequence[Rows], times: Array, count: int
) -> tuple[Array, Array]:
    """The least-squares places whose differences are the baselines, and which antennas have any."""
    laplacian, sums = np.zeros((len(times), count, count)), np.zeros((len(times), count, 2))
    for rows in chunks:
        time, first, second = stores.read_baselines(store.path, rows)
        uv, interval = stores.read_uvw(store.path, rows)[:, :2], nearest_interval(times, time)
        for one, other, sign in ((first, second, 1), (second, first, -1)):
            np.subtract.at(laplacian, (interval, one, other), (one != other) & uv.any(axis=1))
            np.add.at(sums, (interval, one), sign * uv)
    degree = -laplacian.sum(axis=2)
    return np.linalg.solve(laplacian + (degree[..., None] + 1e-6) * np.eye(count), sums), degree > 0


def choose_intervals(
    store: GridStore, bands: Sequence[int], wanted: tuple[float, float] | None = None, coarse: bool = False
) -> dict[int, Intervals]:
    """For each set. `wanted` is the user's interval, in seconds and hertz.

    `coarse` intervals are quick, and enough to measure how large the gains are: they span the whole band,
    and both hands.
    """
    parts = [part for band in bands for part in stores.band_rows(store.path, band, 2**62)]
    found, sets = {}, sorted({part.set_index for part in parts})
    for index in sets:
        own, antennas = [part for part in parts if part.set_index == index], len(store.sets[index].antennas)
        channels = [stores.read_frequencies(store.path, part) for part in own]
        every_time, step = _times(store, chunks := _chunks(own))
        length, count = wanted[0] if wanted else step, 1 if coarse else max(FREQUENCY_INTERVALS, len(own))
        while True:
            times = _grouped(every_time, max(length, step) - step / 2)
            if wanted:
                frequencies = _grouped(np.unique(np.concatenate(channels)), wanted[1] * (1 - 1e-6))
                break
            frequencies = _frequency_limits(channels, count)
            intervals = len(times) * len(frequencies)
            if intervals == 1 or intervals * antennas**2 * len(sets) <= MOST_CELLS:
                break
            # Gains usually change far more with time than with frequency.
            if len(frequencies) > 1 and len(times) < 64 * len(frequencies):
                count = len(frequencies) // 2
            else:
                length *= 2
        require_memory(
            BYTES_PER_CELL * len(times) * len(frequencies) * antennas**2 * len(sets),
            "solving for these gains",
            "give a longer --solution-interval",
        )
        hands = 1 if coarse else max(len(stores.read_hand_names(store.path, part)) for part in own)
        found[index] = Intervals(times, frequencies, hands, *_antenna_places(store, chunks, times, antennas))
    return found
