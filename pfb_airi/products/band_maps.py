"""A run's sky at several frequencies and one resolution, for fitting spectra."""

from dataclasses import dataclass, replace

import numpy as np

from pfb_airi.core import ARCSEC, Array, Beam
from pfb_airi.errors import InputError
from pfb_airi.io.fits import Plane
from pfb_airi.operators.noise import robust_rms
from pfb_airi.products import beams
from pfb_airi.products.run_images import Measured
from pfb_airi.products.series_model import with_spectra
from pfb_airi.sky import Components

# Where the spectrum of a single band is sampled: evenly, with the same rms in ln(frequency) as its data.
SAMPLES = np.array([-3, -1, 1, 3]) / np.sqrt(5)


@dataclass(frozen=True, eq=False)
class BandMap:
    plane: Plane  # for its coordinates, pointing and frequency
    image: Array  # Jy/beam
    noise: float


def has_own_spectrum(band: Measured) -> bool:
    """Whether the model of this one band was fitted with several spectral terms."""
    return bool(band.saved and band.saved.series(band.plane).terms > 1)


def _noise_of(band: Measured) -> tuple[Plane, Beam]:
    if band.noise is None or band.resolution is None:
        raise InputError(
            f"{band.plane.path} has no residual or restored image beside it, so its noise is unknown"
        )
    return band.noise, band.resolution


@dataclass(frozen=True)
class Smoothing:
    beam: Beam
    cell: float
    threads: int

    def residual(self, band: Measured) -> Array:
        """A model may be shown at a finer beam than the PSF. Its residual is then left as it is."""
        plane, resolution = _noise_of(band)
        image = np.nan_to_num(plane.read(), posinf=0, neginf=0)
        if not beams.can_smooth(resolution, self.beam):
            return image
        return beams.smooth(image, resolution, self.beam, self.cell, self.threads)

    def band_map(self, band: Measured) -> BandMap:
        saved, plane, resolution = band.saved, band.plane, _noise_of(band)[1]
        if plane.per_beam and not beams.can_smooth(resolution, self.beam):
            raise InputError(
                f"{plane.path.name} has a beam of {resolution.major / ARCSEC:.3g} x "
                f"{resolution.minor / ARCSEC:.3g} arcsec, and cannot be smoothed to a narrower --beam"
            )
        pixels = saved.diffuse(plane) if saved else plane.read()
        blank, image = ~np.isfinite(pixels), self.residual(band)
        noise = robust_rms(np.where(blank, 0, image))
        if not plane.per_beam:
            image = self._sky(
                np.where(blank, 0, pixels), saved.components(plane) if saved else Components.none()
            )
        image[blank] = np.nan
        return _with_rounding(plane, band.flat_noise(image), noise)

    def sky(self, pixels: Array) -> Array:
        """From Jy/pixel to Jy/beam."""
        return beams.restore(pixels, self.beam, self.cell, self.threads)

    def _sky(self, diffuse: Array, components: Components) -> Array:
        image = self.sky(diffuse)
        return image + beams.restore_components(components, self.beam, self.cell, image.shape)

    def shares(self, band: Measured) -> tuple[Array, Array]:
        """The part of each pixel's brightness that is diffuse, and the part that has no fitted spectrum."""
        assert band.saved
        model = band.saved.whole(band.plane)
        diffuse, components = model.planes[0], model.components
        total, flat = self._sky(diffuse, components).clip(1e-30), ~components.flux[:, 1:].any(axis=1)
        unfitted = self._sky(diffuse * (len(model.planes) == 1), components[np.flatnonzero(flat)])
        return (self.sky(diffuse) / total).clip(0, 1), unfitted / total

    def parts_of_band(self, band: Measured) -> list[BandMap]:
        """A band that `has_own_spectrum`, as if its data had been divided into equal parts."""
        assert band.saved
        model, maps = band.saved.whole(band.plane), []
        series, noise = model.series, robust_rms(self.residual(band)) * np.sqrt(len(SAMPLES))
        for frequency in (series.reference * np.exp(SAMPLES * series.spread)).clip(series.low, series.high):
            image = self._sky(model.diffuse(frequency), with_spectra(model.components, series.at(frequency)))
            (header := band.plane.header.copy())["CRVAL3"] = frequency
            maps.append(_with_rounding(replace(band.plane, header=header), band.flat_noise(image), noise))
        return maps


def _with_rounding(plane: Plane, image: Array, noise: float) -> BandMap:
    return BandMap(plane, image, max(noise, 1e-7 * float(np.nanmax(np.abs(image))), 1e-30))
