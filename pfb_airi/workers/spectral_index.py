"""`spectral-index`: a power law through the band images, smoothed to one beam."""

import logging
import math
from typing import Any

import numpy as np

from pfb_airi.core import ARCSEC, Array, Beam
from pfb_airi.errors import InputError
from pfb_airi.io import images
from pfb_airi.io.atomic import staged
from pfb_airi.io.fits import beam_cards, write_plane
from pfb_airi.operators.noise import robust_rms
from pfb_airi.options.science import SpectralIndexOptions
from pfb_airi.products import beams
from pfb_airi.products.power_law import fit_power_law
from pfb_airi.products.primary_beam import primary_beam
from pfb_airi.products.run_images import Measured, measured_bands
from pfb_airi.resources import available_threads, require_memory

log = logging.getLogger(__name__)
FITTED_PIXELS = 2**18  # how many are fitted at once, which bounds the memory


def _chosen(options: SpectralIndexOptions) -> list[Measured]:
    bands = measured_bands(options.prefix, options.source)
    if options.use_bands:
        count = max(bands[-1].band + 1, bands[0].plane.header.get("NBANDS", 0)) if bands else 0
        if (last := max(span.stop for span in options.use_bands) - 1) >= count:
            raise InputError(
                f"--use-bands asks for band {last}, but {options.prefix} has bands 0 to {count - 1}"
            )
        bands = [band for band in bands if any(band.band in span for span in options.use_bands)]
    if len({band.plane.frequency for band in bands} - {0}) < max(2, len(bands)):
        raise InputError(
            f"a spectral index needs two or more bands of different frequency; {options.prefix} gives "
            f"{len(bands)}"
        )
    for band in bands:
        band.plane.require_grid(bands[0].plane)
    return bands


def _smoothed(band: Measured, beam: Beam, cell: float, threads: int) -> tuple[Array, float]:
    """The band in Jy/beam at the common beam, and its noise."""
    image = band.plane.read()
    blank, image = ~np.isfinite(image), np.nan_to_num(image, posinf=0, neginf=0)
    if band.noise is None or band.resolution is None:
        raise InputError(
            f"{band.plane.path} has no residual or restored image beside it, so its noise is unknown"
        )
    wider = beams.can_smooth(band.resolution, beam)
    if band.plane.per_beam:
        if not wider:
            raise InputError(
                f"{band.plane.path.name} has a beam of {band.resolution.major / ARCSEC:.3g} x "
                f"{band.resolution.minor / ARCSEC:.3g} arcsec, and cannot be smoothed to a narrower --beam"
            )
        noise = image = beams.smooth(image, band.resolution, beam, cell, threads)
    else:
        # A model may be shown at a finer beam than the PSF. The residual's noise is then used as it is.
        image, noise = beams.restore(image, beam, cell, threads), np.nan_to_num(band.noise.read())
        noise = beams.smooth(noise, band.resolution, beam, cell, threads) if wider else noise
    image[blank] = np.nan
    return image, max(robust_rms(np.where(blank, 0, noise)), 1e-7 * float(np.nanmax(np.abs(image))), 1e-30)


def run(options: SpectralIndexOptions) -> dict[str, Any]:
    bands = _chosen(options)
    first, threads = bands[0].plane, options.threads or available_threads()
    cell, pixels = first.cell, math.prod(first.shape)
    assert cell, "the bands' grids were compared on the sky"
    require_memory((8 * len(bands) + 60) * pixels, "fitting these bands", "choose fewer with --use-bands")
    widest = max((band.resolution.major for band in bands if band.resolution), default=cell)
    beam = options.beam or Beam(widest, widest)
    planes, levels = zip(*(_smoothed(band, beam, cell, threads) for band in bands), strict=True)
    weights = np.array(levels) ** -2
    mean = sum(
        np.nan_to_num(plane) * np.float32(weight / weights.sum())
        for plane, weight in zip(planes, weights, strict=True)
    )
    bright = np.flatnonzero(mean > options.threshold * weights.sum() ** -0.5)
    flux = np.stack([plane.ravel()[bright] for plane in planes])
    noise = np.repeat(np.array(levels, np.float32)[:, None], len(bright), axis=1)
    for row, band in enumerate(bands if options.primary_beam else []):
        power = primary_beam(str(options.primary_beam), band.plane, options.beam_cutoff).ravel()[bright]
        flux[row] /= power
        noise[row] /= power

    frequency = np.array([band.plane.frequency for band in bands])
    maps = np.full((2, pixels), np.nan, np.float32)
    for start in range(0, len(bright), FITTED_PIXELS):
        part = slice(start, start + FITTED_PIXELS)
        fit = np.stack(fit_power_law(flux[:, part].astype(float), noise[:, part].astype(float), frequency))
        maps[:, bright[part]] = np.where(fit[1] <= options.max_error, fit, np.nan)
    maps[0] *= 1 if options.sign == "minus" else -1

    header = first.derived_header(frequency.mean(), np.ptp(frequency) + abs(first.channel_step))
    law = f"S ~ nu^{'-' if options.sign == 'minus' else '+'}alpha"
    cards = {
        "BUNIT": "",
        "BTYPE": "Spectral Index",
        "ALPHADEF": (law, "sign of the spectral index"),
        "BANDSFIT": ",".join(str(band.band) for band in bands),
        "PBMODEL": options.primary_beam or "none",
        **beam_cards(beam),
    }
    with staged() as stage:
        for name, plane in zip(("alpha", "alpha-error"), maps, strict=True):
            write_plane(
                stage(images.after(options.prefix, f"{name}.fits")),
                plane.reshape(first.shape),
                header,
                **cards,
            )
    fitted = maps[0][np.isfinite(maps[0])]
    median = float(np.median(fitted)) if fitted.size else None
    log.info(
        "%s at %.3g arcsec: %d pixels fitted, median alpha %s",
        law,
        beam.major / ARCSEC,
        fitted.size,
        median and f"{median:.2f}",
    )
    return {"pixels": int(fitted.size), "median": median}
