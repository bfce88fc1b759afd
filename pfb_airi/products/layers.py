"""The visibilities of one part of a model: images and components that share a set of spectra."""

import math
from dataclasses import dataclass

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Geometry, Visibilities
from pfb_airi.io.fits import Plane, read_cube
from pfb_airi.io.stores import MOST_CHANNELS
from pfb_airi.operators import direct_sum
from pfb_airi.operators.drawing import Kernel, draw_exactly
from pfb_airi.operators.gridder import Gridder
from pfb_airi.products.model_image import LOOSENESS, extent, overhanging
from pfb_airi.sky import Components

ACCURACY = 1e-5
SUMMED = 12  # The brightest components are summed directly, which is exact and costs as much as one image.
HIGHEST_DRAWN = 0.45  # cycles per pixel; on longer baselines all components are summed
REACHES = (8, 16, 32, 64)  # pixels: the half-widths of the drawing kernels that are tried in turn


def _pixel_frequencies(uvw: Array, frequency: float, geometry: Geometry) -> Array:
    """For each row, the most cycles per pixel that its fringe makes along x or y anywhere on the image."""
    slope = math.tan(math.asin(min(geometry.radius, 1)))
    return (
        (np.abs(uvw[:, :2]).max(axis=1) + slope * np.abs(uvw[:, 2])) * frequency * geometry.cell / LIGHT_SPEED
    )


def _draw_faint(components: Components, planes: Array, highest: float) -> Components:
    """Add all but the brightest components to the planes, where that is accurate. Returns those left."""
    shape = planes.shape[1:]
    wanted, left = ~overhanging(components, shape), np.ones(len(components), bool)
    wanted[np.argsort(-np.abs(components.flux[:, 0]))[:SUMMED]] = False
    for reach in REACHES:
        tried = wanted & left & (extent(components) <= reach / 2)
        kernel, allowed = Kernel(shape, highest, reach, LOOSENESS[-1]), np.full(tried.sum(), ACCURACY)
        left[tried] = draw_exactly(components[tried], planes, [kernel], allowed, ACCURACY)
    return components[left]


@dataclass(frozen=True, eq=False)
class Layer:
    """Images and components that share a set of spectra.

    It holds no pixels, so it is cheap to send to a dask worker, which reads them from the files.
    """

    grid: Plane  # a model image, for the coordinates
    pixels: Plane  # that image, or a file of ours with a plane for each of the first spectra
    components: Components  # with a flux for each spectrum
    spectra: Array  # [channel, spectrum]

    def _planes(self, count: int) -> Array:
        planes = self.grid.read()[None] if self.pixels.path == self.grid.path else read_cube(self.pixels.path)
        return np.pad(planes, [(0, max(count - len(planes), 0)), (0, 0), (0, 0)])

    def _add(
        self, total: Array, rows: Array | slice, uvw: Array, frequency: Array, highest: float, threads: int
    ) -> None:
        geometry, used = self.grid.geometry, np.flatnonzero(self.spectra.any(axis=1))
        if len(self.components) > SUMMED and highest <= HIGHEST_DRAWN:
            planes = self._planes(self.spectra.shape[1])
            summed = _draw_faint(self.components, planes, highest)
        else:
            planes, summed = self._planes(1), self.components
        gridder = Gridder(geometry, ACCURACY, threads, self.grid.offset)
        for start in range(used[0], used[-1] + 1, MOST_CHANNELS):
            channels = slice(start, min(start + MOST_CHANNELS, used[-1] + 1))
            spectra, part = self.spectra[channels], total[:, channels]
            samples = Visibilities(uvw[rows], frequency[channels], np.broadcast_to(True, part[rows].shape))
            if len(summed):
                part[rows] += direct_sum.predict(summed, samples, spectra[None], geometry)
            for plane, spectrum in zip(planes, spectra.T.astype(np.float32), strict=False):
                if spectrum.any() and plane.any():
                    predicted = gridder.predict(plane, samples)
                    predicted *= spectrum
                    part[rows] += predicted

    def add_to(self, total: Array, uvw: Array, frequency: Array, valid: Array, threads: int) -> None:
        """Add its visibilities to the `valid` rows of `total`, [row, channel]."""
        highest = _pixel_frequencies(uvw, frequency[self.spectra.any(axis=1)].max(), self.grid.geometry)
        long = (highest > HIGHEST_DRAWN) & (len(self.components) > SUMMED)
        for chosen in (valid & ~long, valid & long):
            if chosen.any():
                rows = slice(None) if chosen.all() else chosen  # a slice makes no copies
                self._add(total, rows, uvw, frequency, highest[chosen].max(), threads)
