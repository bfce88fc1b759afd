"""Images that wait on disk for their turn, so that memory does not grow with the number of bands."""

import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from pfb_airi.core import Array


class Spool:
    def __init__(self, file: IO[bytes], shape: tuple[int, int]) -> None:
        self.file, self.shape, self.places = file, shape, dict[Hashable, int]()

    def __setitem__(self, key: Hashable, image: Array) -> None:
        self.file.seek(self.places.setdefault(key, len(self.places) * 4 * image.size))
        self.file.write(np.ascontiguousarray(image, np.float32).data)

    def __getitem__(self, key: Hashable) -> Array:
        self.file.seek(self.places[key])
        return np.fromfile(self.file, np.float32, self.shape[0] * self.shape[1]).reshape(self.shape)


@contextmanager
def spooling(folder: Path, shape: tuple[int, int]) -> Iterator[Spool]:
    with tempfile.TemporaryFile(dir=folder) as file:
        yield Spool(file, shape)
