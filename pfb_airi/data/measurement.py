"""The exact operator of one band of a grid store, streamed in blocks and shared among workers."""

import threading
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from pfb_airi.cluster import Cluster
from pfb_airi.core import LIGHT_SPEED, Array, Geometry, Visibilities
from pfb_airi.io import stores
from pfb_airi.io.stores import Rows
from pfb_airi.operators.gridder import Gridder

_held = threading.local()  # the block that this thread read last


def block_samples(geometry: Geometry) -> int:
    """Samples gridded at once. Each block pays for the image's FFTs, so it grows with the image."""
    return max(2**23, 3 * geometry.pixels)


def gridding_bytes(geometry: Geometry, samples: int) -> float:
    return 70 * geometry.pixels + 30 * min(samples, block_samples(geometry))


@dataclass(frozen=True)
class Block:
    """Rows that are gridded in one call. Windows with few samples share a call, as single channels."""

    path: Path
    stamp: int  # tells this store from an earlier one of the same name
    runs: tuple[Rows, ...]

    def weights(self) -> Visibilities:
        if getattr(_held, "block", None) != self:
            release()
            _held.samples, _held.block = self._read(), self
        return _held.samples

    def _read(self) -> Visibilities:
        parts = [stores.read_weights(self.path, run) for run in self.runs]
        if len(parts) == 1:
            return parts[0]
        uvw = [(part.uvw[:, None] * part.frequency[:, None] / LIGHT_SPEED).reshape(-1, 3) for part in parts]
        weight = np.concatenate([part.weight.reshape(-1, 1) for part in parts])
        return Visibilities(np.concatenate(uvw), np.array([LIGHT_SPEED]), weight)

    def data(self, vis: Path) -> Array:
        parts = [stores.read_data(vis, run) for run in self.runs]
        return parts[0] if len(parts) == 1 else np.concatenate([part.reshape(-1, 1) for part in parts])


def release() -> None:
    _held.samples = _held.block = None


def _normal(gridder: Gridder, image: Array, block: Block, threads: int) -> Array:
    return replace(gridder, threads=threads).normal(image, block.weights())


def _adjoint(gridder: Gridder, vis: Path | None, block: Block, threads: int) -> Array:
    samples = block.weights()
    data = block.data(vis) if vis else np.broadcast_to(np.complex64(1), samples.weight.shape)
    return replace(gridder, threads=threads).adjoint(data, samples, long_sums=True)


def _coarse_psf(gridder: Gridder, cell: float, block: Block, threads: int) -> Array:
    """The PSF, with no w-term, of the samples that cells of `cell` radians can hold."""
    samples = block.weights()
    fringes = np.hypot(*samples.uvw[:, :2].T) * (cell / LIGHT_SPEED)
    rows = fringes * samples.frequency[0] < 0.5
    weight = samples.weight[rows] * (fringes[rows, None] * samples.frequency < 0.5)
    stretch = cell / gridder.geometry.cell
    short = Visibilities(samples.uvw[rows] * [stretch, stretch, 0], samples.frequency, weight)
    return replace(gridder, threads=threads).adjoint(np.ones_like(weight), short, long_sums=True)


class Measurement:
    """A `Hessian`. The store's weights sum to 1, so its images are in Jy/beam."""

    def __init__(self, path: Path, band: int, geometry: Geometry, cluster: Cluster) -> None:
        self.geometry, self.cluster = geometry, cluster
        limit = block_samples(geometry)
        total = sum(run.samples for run in stores.band_rows(path, band, limit))
        limit = min(limit, -(-total // cluster.size))
        groups: list[list[Rows]] = []
        small: list[Rows] = []
        for run in stores.band_rows(path, band, limit):
            if run.samples > min(geometry.pixels, limit // 3):
                groups.append([run])
                continue
            if not small or sum(item.samples for item in small) + run.samples > limit // (
                1 if cluster.client else 2
            ):
                groups.append(small := [])
            small.append(run)
        self.blocks = [Block(path, path.stat().st_mtime_ns, tuple(group)) for group in groups]

    def _sum(self, task: partial[Array]) -> Array:
        images = self.cluster.map(task, self.blocks)
        total = np.require(next(images), requirements="W")
        for image in images:
            total += image
        return total

    def apply(self, image: Array, accuracy: float) -> Array:
        if not image.any():
            return np.zeros_like(image)
        return self._sum(partial(_normal, Gridder(self.geometry, accuracy), image))

    def dirty(self, vis: Path, accuracy: float) -> Array:
        return self._sum(partial(_adjoint, Gridder(self.geometry, accuracy), vis))

    def psf(self, accuracy: float, geometry: Geometry | None = None) -> Array:
        return self._sum(partial(_adjoint, Gridder(geometry or self.geometry, accuracy), None))

    def coarse_psf(self, rows: int, columns: int, pixels: int) -> Array:
        """The short baselines' PSF in cells of `pixels`. It is flat, so it may be wider than the sky."""
        flat = replace(self.geometry, width=columns, height=rows, cell=0.1 / max(rows, columns))
        return self._sum(partial(_coarse_psf, Gridder(flat, 1e-3), pixels * self.geometry.cell))
