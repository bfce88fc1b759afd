"""Dividing the visibilities of a grid store into blocks, each of which is gridded in one call."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Geometry, Visibilities
from pfb_airi.io import stores
from pfb_airi.io.stores import GridStore, Rows
from pfb_airi.operators.gains import Calibration, corrected, nearest_interval

Strip = tuple[Rows, ...]  # the same rows of one window, in neighbouring bands
PIECE_SAMPLES = 2**18
MOST_BANDS = 32  # in one strip, so that a cube's blocks do not grow with its channels
HELD_SAMPLES = 2**21  # of small blocks, which stay in memory together
_held = threading.local()  # the samples that this thread read last


def block_samples(geometry: Geometry) -> int:
    """Samples gridded at once. Each block pays for the image's FFTs, so it grows with the image."""
    return max(2**23, 3 * geometry.pixels)


def gridding_bytes(geometry: Geometry, samples: int) -> float:
    return 70 * geometry.pixels + 46 * min(samples, block_samples(geometry))


@dataclass(frozen=True)
class Block:
    """One strip of rows and channels, or several small ones that are laid end to end as a single channel."""

    path: Path
    stamp: int  # tells this store from an earlier one of the same name
    strips: tuple[Strip, ...]
    of_cube: bool = False  # whether it is one of very many bands

    @property
    def samples(self) -> int:
        return sum(rows.samples for strip in self.strips for rows in strip)

    @property
    def set_index(self) -> int:
        """Of its first strip. In a mosaic, all the strips of a block are of one pointing."""
        return self.strips[0][0].set_index

    def load(self) -> Samples:
        held = vars(_held).setdefault("blocks", {})
        if self not in held:
            if self.samples + sum(block.samples for block in held) > HELD_SAMPLES:
                held.clear()
            held[self] = Samples(self)
        return held[self]


def release() -> None:
    vars(_held).clear()


def _side_by_side(parts: list[Array]) -> Array:
    return np.hstack(parts) if parts[1:] else parts[0]


class Samples:
    """A block in memory. Arrays over its samples are [row, channel], or broadcast to that."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self._correction = b"", np.zeros(())
        strips = [self._read_strip(strip) for strip in block.strips]
        if len(strips) == 1:
            self.weighted, self.frequency = strips[0], strips[0].frequency[None]
            return
        uvw = [
            (strip.uvw[:, None] * strip.frequency[:, None] / LIGHT_SPEED).reshape(-1, 3) for strip in strips
        ]
        weight = self._joined([strip.weight for strip in strips])
        self.weighted = Visibilities(np.concatenate(uvw), np.array([LIGHT_SPEED]), weight)
        self.frequency = self._joined(
            [np.broadcast_to(strip.frequency, strip.weight.shape) for strip in strips]
        )

    def _read_strip(self, strip: Strip) -> Visibilities:
        parts = [stores.read_weights(self.block.path, rows) for rows in strip]
        frequency = np.concatenate([part.frequency for part in parts])
        return Visibilities(parts[0].uvw, frequency, _side_by_side([part.weight for part in parts]))

    @staticmethod
    def _joined(strips: list[Array]) -> Array:
        return np.concatenate([strip.reshape(-1, 1) for strip in strips]) if strips[1:] else strips[0]

    @cached_property
    def data(self) -> Array:
        path, strips = self.block.path, self.block.strips
        return self._joined(
            [_side_by_side([stores.read_data(path, rows) for rows in strip]) for strip in strips]
        )

    @cached_property
    def has_baselines(self) -> bool:
        return GridStore.open(self.block.path).has_baselines

    def correction(self, calibration: Calibration) -> Array:
        """What taking out the gains adds to the data. Each hand is corrected, and Stokes I is their mean."""
        if self._correction[0] != calibration.fingerprint:
            path, change = self.block.path, np.negative(self.data)
            for rows, (data, values) in self.pieces(self.data, change):
                table, frequency = calibration.tables[rows.set_index], stores.read_frequencies(path, rows)
                baselines, interval = (
                    stores.read_baselines(path, rows),
                    nearest_interval(table.frequencies, frequency),
                )
                gains = [table.of_baselines(index, *baselines) for index in range(len(table.values))]
                peeled = calibration.peeled.visibilities(stores.read_uvw(path, rows), frequency)
                hands = table.values.shape[3]
                for hand, measured in enumerate(stores.hands_of(path, rows, data, hands)):
                    own = [item[:, interval, hand] for item in gains]
                    values += corrected(measured, own, peeled) / hands
            self._correction = calibration.fingerprint, change
        return self._correction[1]

    def split(self, values: Array) -> Iterator[tuple[Rows, Array]]:
        """Views of a contiguous array over the samples, one for each run of rows in the store."""
        flat, start = values.reshape(-1), 0
        for strip in self.block.strips:
            size = sum(rows.samples for rows in strip)
            table, channel = flat[start : start + size].reshape(strip[0].stop - strip[0].start, -1), 0
            for rows in strip:
                yield rows, table[:, channel : channel + rows.channels]
                channel += rows.channels
            start += size

    def pieces(self, *arrays: Array) -> Iterator[tuple[Rows, list[Array]]]:
        """Like `split`, but of several arrays, and in runs that are short enough to take little memory."""
        for parts in zip(*map(self.split, arrays), strict=True):
            whole = parts[0][0]
            step = max(1, PIECE_SAMPLES // whole.channels)
            for start in range(0, whole.stop - whole.start, step):
                rows = replace(
                    whole, start=whole.start + start, stop=min(whole.start + start + step, whole.stop)
                )
                yield rows, [values[start : start + step] for _, values in parts]


def _strips(parts: Sequence[Rows], limit: int) -> Iterator[Strip]:
    """Each window's parts side by side, cut into strips of at most about `limit` samples."""
    windows: dict[str, list[list[Rows]]] = defaultdict(lambda: [[]])
    for part in parts:
        groups = windows[part.row_group]
        channels = sum(other.channels for other in groups[-1]) + part.channels
        if channels > stores.MOST_CHANNELS or len(groups[-1]) == MOST_BANDS:
            groups.append([])
        groups[-1].append(part)
    for group in (group for groups in windows.values() for group in groups):
        rows, samples = group[0].stop, sum(part.samples for part in group)
        edges = np.linspace(0, rows, min(rows, -(-samples // limit)) + 1).astype(int).tolist()
        for start, stop in pairwise(edges):
            yield tuple(replace(part, start=start, stop=stop) for part in group)


def _packed(strips: Iterator[Strip], pixels: int, limit: int, workers: int) -> list[list[Strip]]:
    groups: list[list[Strip]] = []
    shared: list[Strip] = []
    room = 0
    for strip in strips:
        size = sum(rows.samples for rows in strip)
        if size > min(pixels, limit // 3):
            groups.append([strip])
            continue
        if size > room:
            groups.append(shared := [])
            room = limit if workers > 1 else limit // 2  # a sample takes more memory in a shared block
        shared.append(strip)
        room -= size
    return groups


def divide(
    store: GridStore, bands: Sequence[int], workers: int, pointing_of_set: Sequence[int] = ()
) -> list[Block]:
    """The blocks of these bands: as few as memory allows, but at least one for each worker and pointing."""
    parts = [rows for band in bands for rows in stores.band_rows(store.path, band, 2**62)]
    limit = min(block_samples(store.geometry), -(-sum(rows.samples for rows in parts) // workers))
    pointings: dict[int, list[Rows]] = defaultdict(list)
    for rows in parts:
        pointings[pointing_of_set[rows.set_index] if pointing_of_set else 0].append(rows)
    return [
        Block(store.path, store.path.stat().st_mtime_ns, tuple(group), len(bands) > 2 * MOST_BANDS)
        for own in pointings.values()
        for group in _packed(_strips(own, limit), store.geometry.pixels, limit, workers)
    ]
