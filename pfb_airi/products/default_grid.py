"""The pixels and the size of an image, where the user has not chosen them."""

import logging
import math
from collections.abc import Callable

import numpy as np
from scipy import fft

from pfb_airi.core import ARCSEC, FWHM, LIGHT_SPEED, Array, Geometry
from pfb_airi.data.mosaic import Pointings
from pfb_airi.data.weights import CHUNK_SAMPLES, natural_density
from pfb_airi.defaults import default_cell, rounded_cell
from pfb_airi.errors import InputError
from pfb_airi.io import stores
from pfb_airi.io.stores import VisStore
from pfb_airi.operators import coverage
from pfb_airi.operators.weighting import Length, Weighting
from pfb_airi.products.beams import fit_beam

log = logging.getLogger(__name__)
PIXELS_PER_BEAM = 4.5  # across its minor axis
FEWEST_PER_FRINGE = 2.2  # with fewer pixels, the longest baselines would be dropped
TAPER_EDGE = 1e-4  # baselines that a taper leaves less of their weight may be dropped
LARGEST_SIZE = 4096  # for one pointing
MOSAIC_EDGE = 0.1  # the power down to which a mosaic's grid holds every pointing's beam


def longest_baseline(vis: VisStore, max_uv: Length | None, taper: float | None) -> float:
    """Of those that get any weight, in wavelengths."""
    limits = [vis.longest_baseline]
    if max_uv:
        top = max(band.frequency + band.bandwidth / 2 for band in vis.bands)
        limits.append(max_uv[0] * (1 if max_uv[1] else top / LIGHT_SPEED))
    if taper:
        limits.append(math.sqrt(-math.log(TAPER_EDGE) / 2) * FWHM / (math.pi * taper))
    return min(limits)


def _primary_beam_width(vis: VisStore) -> float:
    """To a little beyond half power, at the lowest frequency."""
    dish = vis.observation.dish
    return min(1.5 * LIGHT_SPEED / vis.bands[0].frequency / dish, 1) if dish > 0 else 1


def _size(vis: VisStore, pointings: Pointings | None, cell: float) -> tuple[int, int]:
    if pointings:
        point = Geometry(1, 1, cell, vis.observation.centre)
        sides = [side / cell for side in pointings.extent(point, vis.bands[0].frequency, MOSAIC_EDGE)]
    else:
        # A few samples cannot map a whole primary beam, as in VLBI.
        most = min(4 * math.sqrt(sum(band.samples for band in vis.bands)), LARGEST_SIZE)
        sides = [min(_primary_beam_width(vis) / cell, most)] * 2
    width, height = (max(128, 64 * math.ceil(side / 64)) for side in sides)
    return width, height


def _psf_core(vis: VisStore, weighting: Weighting) -> Array | None:
    """The middle band's PSF near its peak, on pixels half as large; None if no sample has any weight."""
    bands = [index for index, band in enumerate(vis.bands) if band.samples]
    runs = stores.band_rows(vis.path, bands[len(bands) // 2], CHUNK_SAMPLES)
    density, _ = natural_density(vis, runs, weighting, "I")
    if not (filled := np.flatnonzero(density)).size:
        return None
    u, v = weighting.cell_frequencies(filled)
    weights = density[filled] * weighting.factors(density)[filled] * weighting.taper_at(u, v)
    return fft.fftshift(fft.ifft2(coverage.uv_density(u / 2, v / 2, weights)).real) if weights.any() else None


def default_geometry(
    vis: VisStore,
    weighting_on: Callable[[Geometry], Weighting],
    longest: float,
    pointings: Pointings | None,
    size: tuple[int, int] | None,
    cell: float | None,
) -> Geometry:
    """Fill in whichever of `size` and `cell` is None. `longest` is the `longest_baseline`."""

    def with_cell(cell: float) -> Geometry:
        return Geometry(*size or _size(vis, pointings, cell), cell, vis.observation.centre)

    if size and cell:
        return with_cell(cell)
    if not cell:
        if not longest:
            raise InputError("no baseline has a length on the sky, so there is nothing to image")
        fringe = 1 / longest
        cell = default_cell(fringe)
        for _ in range(2):  # Briggs weights, and so the beam, depend a little on the grid
            if (psf := _psf_core(vis, weighting_on(with_cell(cell)))) is None:
                break
            beam = fit_beam(psf, cell / 2).minor
            if abs(beam / cell - PIXELS_PER_BEAM) < 0.25:
                break
            cell = rounded_cell(min(beam / PIXELS_PER_BEAM, fringe / FEWEST_PER_FRINGE))
    geometry = with_cell(cell)
    log.info(
        "chose --size %dx%d --scale %.6garcsec from the uv coverage and the dish",
        geometry.width,
        geometry.height,
        cell / ARCSEC,
    )
    needed = math.ceil(_primary_beam_width(vis) / cell)
    if not (size or pointings) and vis.observation.dish > 0 and needed > geometry.width:
        log.info(
            "the image is %.3g arcmin wide, and stops short of the primary beam, which needs --size %d",
            geometry.width * cell / ARCSEC / 60,
            needed,
        )
    return geometry
