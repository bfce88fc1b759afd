"""`spectral-index`: a power law through the models or images of the bands, smoothed to one beam."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pfb_airi.core import ARCSEC, Array, Beam
from pfb_airi.errors import InputError
from pfb_airi.io import images
from pfb_airi.io.atomic import staged
from pfb_airi.io.fits import MOSAIC, beam_cards, write_plane
from pfb_airi.options.science import SpectralIndexOptions
from pfb_airi.products import beams
from pfb_airi.products.band_maps import BandMap, Smoothing, has_own_spectrum
from pfb_airi.products.errors import standard_error
from pfb_airi.products.power_law import fit_power_law
from pfb_airi.products.primary_beam import primary_beam
from pfb_airi.products.run_images import Measured, measured_bands
from pfb_airi.resources import available_threads, require_memory

log = logging.getLogger(__name__)
FITTED_PIXELS = 2**18  # how many are fitted at once, which bounds the memory
# A model's index is corrected where the residuals change it by more than this many standard errors.
SIGNIFICANT = 2.0
INDEX_SCATTER = 1.0  # the rms scatter of real sources' indices about the typical one
# The largest share of a pixel's brightness that may come from sources whose spectra were not fitted.
MOST_UNFITTED = 0.1
HALF_PULLED = 0.2  # in simulations, an index with this error is pulled half way to the typical one


def _chosen(options: SpectralIndexOptions) -> list[Measured]:
    bands = found = measured_bands(options.prefix, options.source)
    if options.use_bands:
        count = max(bands[-1].band + 1, bands[0].plane.header.get("NBANDS", 0)) if bands else 0
        if (last := max(span.stop for span in options.use_bands) - 1) >= count:
            raise InputError(
                f"--use-bands asks for band {last}, but {options.prefix} has bands 0 to {count - 1}"
            )
        bands = [band for band in bands if any(band.band in span for span in options.use_bands)]
    if len(bands) == len(found) == 1 and has_own_spectrum(bands[0]):
        return bands
    if len({band.plane.frequency for band in bands} - {0}) < max(2, len(bands)):
        raise InputError(
            f"a spectral index needs two or more bands of different frequency, or the model of one band with "
            f"several spectral terms; {options.prefix} gives {len(bands)} band(s)"
        )
    for band in bands:
        band.plane.require_grid(bands[0].plane)
    return bands


def _bright_pixels(maps: list[BandMap], threshold: float) -> Array:
    weights = np.array([item.noise for item in maps]) ** -2
    mean = sum(
        np.nan_to_num(item.image) * np.float32(weight / weights.sum())
        for item, weight in zip(maps, weights, strict=True)
    )
    return np.flatnonzero(mean > threshold * weights.sum() ** -0.5)


@dataclass(frozen=True, eq=False)
class _Fitting:
    pixels: Array  # of the flattened image
    frequency: Array
    power: Array  # [band, pixel], of the primary beam

    @staticmethod
    def of(maps: list[BandMap], options: SpectralIndexOptions) -> _Fitting:
        pixels = _bright_pixels(maps, options.threshold)
        power = np.ones((len(maps), len(pixels)), np.float32)
        for row, item in enumerate(maps):
            power[row] = primary_beam(options.primary_beam, item.plane, options.beam_cutoff).flat[pixels]
        return _Fitting(pixels, np.array([item.plane.frequency for item in maps]), power)

    def values(self, image: Array) -> Array:
        return image.ravel()[self.pixels]

    def indices(self, flux: Array, noise: Array) -> Array:
        """[alpha and its error, pixel], from `flux` [band, pixel] and each band's `noise`."""
        result = np.empty((2, len(self.pixels)))
        for start in range(0, len(self.pixels), FITTED_PIXELS):
            power = self.power[:, part := slice(start, start + FITTED_PIXELS)].astype(float)
            result[:, part] = fit_power_law(flux[:, part] / power, noise[:, None] / power, self.frequency)
        return result


def _correction(bands: list[Measured], fitting: _Fitting, smoothing: Smoothing) -> tuple[Array, Array]:
    """What the residuals add to the models' index, and the least error that the result can have.

    A model's index is less noisy than the data's, but is pulled towards a typical one where the emission
    is faint. It is kept where the data agree with it, and moved to theirs as their disagreement grows.
    """
    model, residual = np.empty((2, *fitting.power.shape), np.float32)
    noise = np.empty(len(bands))
    for row, band in enumerate(bands):
        item = smoothing.band_map(band)
        model[row], noise[row] = fitting.values(item.image), item.noise
        residual[row] = fitting.values(smoothing.residual(band))
    alpha, error = fitting.indices(model + residual, noise)
    change = alpha - fitting.indices(model, noise)[0]
    with np.errstate(all="ignore"):
        applied = np.nan_to_num(change * (1 - (SIGNIFICANT * error / change) ** 2).clip(0))
    return applied, np.fmax(np.abs(change - applied), error * (applied != 0))


def _sampled_error(
    bands: list[Measured], fitting: _Fitting, smoothing: Smoothing, flux: Array, noise: Array
) -> Array:
    """The error of the index, from its change when each of `uncertainty`'s samples is added to `flux`."""
    changes = [
        [fitting.values(smoothing.sky(error)) for error in band.samples.errors(band.plane.per_beam)]
        for band in bands
        if band.samples
    ]
    indices = [fitting.indices(flux + change, noise)[0] for change in np.swapaxes(changes, 0, 1)]
    return standard_error(indices - fitting.indices(flux, noise)[0])


def _pull(error: Array) -> Array:
    """The error from the solver's bias towards a typical index, for diffuse emission.

    With several bands, their residuals measure that bias. With one band it has to be estimated.
    """
    return INDEX_SCATTER * error**2 / (error**2 + HALF_PULLED**2)


def run(options: SpectralIndexOptions) -> dict[str, Any]:
    bands = _chosen(options)
    first, threads = bands[0].plane, options.threads or available_threads()
    cell, pixels = first.cell, math.prod(first.shape)
    assert cell, "the bands' grids were compared on the sky"
    require_memory((8 * len(bands) + 60) * pixels, "fitting these bands", "choose fewer with --use-bands")
    resolutions = [band.resolution for band in bands if band.resolution]
    widest = max((resolution.major for resolution in resolutions), default=cell)
    smoothing = Smoothing(beam := options.beam or Beam(widest, widest), cell, threads)
    smoothed = (
        [smoothing.band_map(band) for band in bands] if bands[1:] else smoothing.parts_of_band(bands[0])
    )
    fitting, noise = _Fitting.of(smoothed, options), np.array([item.noise for item in smoothed])
    fit = fitting.indices(flux := np.stack([fitting.values(item.image) for item in smoothed]), noise)
    del smoothed
    if bands[1:] and all(band.samples for band in bands):
        fit[1] = np.fmax(fit[1], _sampled_error(bands, fitting, smoothing, flux, noise))
    if bands[1:] and all(band.has_residual for band in bands):
        # The residuals cannot be sharpened, so they are compared with the models at the PSF's resolution.
        if not all(beams.can_smooth(resolution, beam) for resolution in resolutions):
            smoothing = replace(smoothing, beam=Beam(*[max(widest, beam.major)] * 2))
        change, error = _correction(bands, fitting, smoothing)
        fit = np.stack([fit[0] + change, np.maximum(fit[1], np.nan_to_num(error))])
    elif not bands[1:]:
        diffuse, unfitted = map(fitting.values, smoothing.shares(bands[0]))
        error = np.hypot(fit[1], _pull(fit[1]) * diffuse + INDEX_SCATTER * unfitted)
        fit[1] = np.where(unfitted < MOST_UNFITTED, error, np.nan)
    maps = np.full((2, pixels), np.nan, np.float32)
    maps[:, fitting.pixels] = np.where(fit[1] <= options.max_error, fit, np.nan)
    maps[0] *= 1 if options.sign == "minus" else -1

    frequency = np.array([band.plane.frequency for band in bands])
    header = first.derived_header(frequency.mean(), np.ptp(frequency) + abs(first.channel_step))
    law = f"S ~ nu^{'-' if options.sign == 'minus' else '+'}alpha"
    cards = {
        "BUNIT": "",
        "BTYPE": "Spectral Index",
        "ALPHADEF": (law, "sign of the spectral index"),
        "BANDSFIT": ",".join(str(band.band) for band in bands),
        "PBMODEL": options.primary_beam or first.header.get(MOSAIC, "none"),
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
