"""Visibilities that arrive row by row and wait on disk, to be read back a few channels at a time."""

import os
from collections.abc import Iterator
from typing import IO

import numpy as np

from pfb_airi.core import Array

_READ_SAMPLES = 2**20  # about the most that are given back at once


class ChannelSpool:
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.record = file, np.dtype([])
        self.chunks: list[tuple[int, int]] = []  # where each starts in the file, and its number of rows

    def add(self, arrays: dict[str, Array]) -> None:
        """Add the next rows. Each array is [row, channel, ...], and may have one channel for all."""
        rows, channels = max(values.shape[:2] for values in arrays.values())
        self.record = np.dtype([(name, values.dtype, values.shape[2:]) for name, values in arrays.items()])
        records = np.empty((channels, rows), self.record)
        for name, values in arrays.items():
            records[name] = values.swapaxes(0, 1)
        self.chunks.append((self.file.tell(), rows))
        self.file.write(records.view(np.uint8).data)
        self.file.flush()

    def read(self, channels: slice) -> Iterator[dict[str, Array]]:
        """All the rows of these channels, in pieces."""
        count, pieces, samples = channels.stop - channels.start, [], 0
        for start, rows in self.chunks:
            size = rows * self.record.itemsize
            found = os.pread(self.file.fileno(), count * size, start + channels.start * size)
            pieces.append(np.frombuffer(found, np.uint8).reshape(count, size))
            if (samples := samples + count * rows) >= _READ_SAMPLES or start == self.chunks[-1][0]:
                records = np.concatenate(pieces, axis=1).view(self.record).T
                yield {name: records[name] for name in self.record.names or ()}
                pieces, samples = [], 0
