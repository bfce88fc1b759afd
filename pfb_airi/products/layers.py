"""The visibilities of one part of a model: images and components that share a set of spectra."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Geometry, Visibilities
from pfb_airi.io.fits import Plane
from pfb_airi.io.region_files import RegionSelection
from pfb_airi.io.stores import MOST_CHANNELS
from pfb_airi.operators.drawing import Kernel, draw_exactly
from pfb_airi.operators.primary_beam import PrimaryBeam
from pfb_airi.products.model_image import LOOSENESS, extent, overhanging
from pfb_airi.products.seen_sky import ACCURACY, SeenSky
from pfb_airi.sky import Components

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
class Block:
    """Rows of one pointing, with the channels of one window."""

    uvw: Array  # for the model's centre
    frequency: Array  # ascending
    valid: Array  # the rows whose UVW can be used
    doppler: Array  # for each row: the frequency in the model's spectral frame over that in the set's
    beam: PrimaryBeam | None  # of the pointing, if the model is that of a mosaic
    threads: int


@dataclass(frozen=True, eq=False)
class Layer:
    """Images and components that share a set of spectra.

    It holds no pixels, so it is cheap to send to a dask worker, which reads them from the files.
    """

    grid: Plane  # a model image, for the coordinates
    pixels: Plane | None  # that image, or a file of ours with a plane for each of the first spectra
    components: Components  # with a flux for each spectrum
    spectra: Array  # [channel, spectrum]
    region: RegionSelection | None = None  # of the pixels that count

    def _planes(self, sky: SeenSky) -> Array:
        if self.pixels is None:
            return np.zeros((0, *self.grid.shape), np.float32)
        planes = sky.read(self.pixels, is_companion=self.pixels.path != self.grid.path)
        return planes * sky.seen(self.region.pixels) if self.region else planes

    def within(self, region: RegionSelection) -> Layer:
        """A component counts whole if its centre is inside."""
        inside = region.holds(self.components.position)
        return replace(self, components=self.components[inside], region=region)

    def _add(self, total: Array, rows: Array | slice, block: Block, highest: float) -> None:
        used, summed = np.flatnonzero(self.spectra.any(axis=1)), self.components
        sky = SeenSky.of(self.grid, block.beam, block.frequency[used], block.threads)
        planes = self._planes(sky)
        # A pointing of a mosaic sees few of the components, and those are summed.
        if len(summed) > SUMMED and highest <= HIGHEST_DRAWN and block.beam is None:
            planes = np.pad(planes, [(0, max(self.spectra.shape[1] - len(planes), 0)), (0, 0), (0, 0)])
            summed = _draw_faint(summed, planes, highest)
        for start in range(used[0], used[-1] + 1, MOST_CHANNELS):
            channels = slice(start, min(start + MOST_CHANNELS, used[-1] + 1))
            spectra, part = self.spectra[channels], total[:, channels]
            everywhere = np.broadcast_to(True, part[rows].shape)
            samples = Visibilities(block.uvw[rows], block.frequency[channels], everywhere)
            if len(summed):
                part[rows] += sky.of_components(summed, samples, spectra)
            for plane, spectrum in zip(planes, spectra.T.astype(np.float32), strict=False):
                if spectrum.any() and plane.any():
                    predicted = sky.of_pixels(plane, samples)
                    predicted *= spectrum
                    part[rows] += predicted

    def add_to(self, total: Array, block: Block) -> None:
        """Add its visibilities to the valid rows of `total`, [row, channel]."""
        top = block.frequency[self.spectra.any(axis=1)].max()
        highest = _pixel_frequencies(block.uvw, top, self.grid.geometry)
        long = (highest > HIGHEST_DRAWN) & (len(self.components) > SUMMED)
        for chosen in (block.valid & ~long, block.valid & long):
            if chosen.any():
                rows = slice(None) if chosen.all() else chosen  # a slice makes no copies
                self._add(total, rows, block, highest[chosen].max())


@dataclass(frozen=True, eq=False)
class ChannelLayer:
    """The planes of a spectral line. Each sample takes the one that its frequency is in."""

    planes: list[Plane]  # by ascending frequency
    edges: Array  # [plane, 2]: the frequencies that each serves, in the model's spectral frame
    region: RegionSelection | None = None

    def within(self, region: RegionSelection) -> ChannelLayer:
        return replace(self, region=region)

    def add_to(self, total: Array, block: Block) -> None:
        mask = self.region.pixels if self.region else None
        lowest, highest = (block.frequency * factor for factor in (block.doppler.min(), block.doppler.max()))
        for plane, (low, high) in zip(self.planes, self.edges, strict=True):
            channels = slice(np.searchsorted(highest, low), np.searchsorted(lowest, high))
            if not (frequency := block.frequency[channels]).size:
                continue
            shifted = np.outer(block.doppler, frequency)
            own = (shifted >= low) & (shifted < high) & block.valid[:, None]
            sky = SeenSky.of(self.planes[0], block.beam, frequency, block.threads)
            if own.any() and (pixels := sky.read(plane)[0] * (mask is None or sky.seen(mask))).any():
                total[:, channels] += sky.of_pixels(pixels, Visibilities(block.uvw, frequency, own))
