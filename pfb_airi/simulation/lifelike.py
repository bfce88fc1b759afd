"""A sky that does not fit an imager's pixels: compact sources anywhere, finer emission, and spectra."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from pfb_airi.core import Array, Geometry, Visibilities
from pfb_airi.errors import InputError
from pfb_airi.operators.gridder import Gridder
from pfb_airi.simulation import skies
from pfb_airi.simulation.line import OPTICAL_DEPTH, Line, draw_line
from pfb_airi.simulation.population import Population, draw_sources
from pfb_airi.simulation.sources import Sources, curved_power_law

FINE = 2  # the extended emission is drawn on pixels this many times finer than the image's


@dataclass(frozen=True)
class LifelikeSky:
    geometry: Geometry  # of the square image
    reference_frequency: float
    sources: Sources
    emission: Array  # Jy in each fine pixel, at the reference frequency
    alpha: Array  # of each fine pixel
    curvature: Array
    line: Line | None = None

    @property
    def gridded_flux(self) -> float:
        return float(self.extended(self.reference_frequency).sum())

    @property
    def gridded_geometry(self) -> Geometry:
        side = len(self.emission)
        return replace(self.geometry, width=side, height=side, cell=self.geometry.cell / FINE)

    def fluxes(self, frequency: float) -> Array:
        """The flux of each compact source, in Jy."""
        sources = self.sources
        flux = sources.flux * curved_power_law(
            frequency / self.reference_frequency, sources.alpha, sources.curvature
        )
        return flux * np.exp(-sources.optical_depth * self.line.profile(frequency)) if self.line else flux

    def extended(self, frequency: float) -> Array:
        """The extended emission and the line, in Jy in each fine pixel."""
        image = self.emission * curved_power_law(
            frequency / self.reference_frequency, self.alpha, self.curvature
        )
        return image + self.line.image(frequency) if self.line else image

    def transform(self, frequency: float, period: int, count: int) -> Array:
        """The Fourier transform of the sky inside the image, about pixel (0, 0), [y, x].

        It is taken at the lowest `count` multiples of one cycle in `period` pixels, in the FFT's order.
        """
        cycles = np.rint(fft.fftfreq(count) * count).astype(int)
        along = cycles / period
        # Both grids have their middle pixel at the phase centre, so their first pixels may differ.
        shift = np.exp(-2j * np.pi * along * (self.geometry.width // 2 - len(self.emission) // 2 / FINE))
        extended = fft.fft2(self.extended(frequency), (FINE * period,) * 2)[np.ix_(cycles, cycles)]
        inside = self.sources.inside(self.geometry)
        compact = self.sources[inside].transform(self.fluxes(frequency)[inside], along, along)
        return extended * np.outer(shift, shift) + compact

    def image(self, frequency: float) -> Array:
        """In Jy/pixel: every spatial frequency that the pixels can hold, and no others."""
        return fft.ifft2(self.transform(frequency, self.geometry.width, self.geometry.width)).real

    def visibilities(self, uvw: Array, frequency: Array, gridder: Gridder) -> Array:
        flux = np.array([self.fluxes(hertz) for hertz in frequency])
        total = self.sources.visibilities(flux, uvw, frequency, self.geometry)
        if self.gridded_flux:
            for channel, hertz in enumerate(frequency):
                samples = Visibilities(uvw, np.array([hertz]), np.ones((len(uvw), 1), bool))
                total[:, channel] += gridder.predict(self.extended(hertz), samples)[:, 0]
        return total


def lifelike_sky(
    rng: np.random.Generator,
    geometry: Geometry,
    frequency: float,
    peak: float,
    floor: float,
    kind: str,
    population: Population,
    fringe: float,
) -> LifelikeSky:
    """A sky whose brightest source at `frequency` has `peak` Jy, with structure down to `floor` Jy/pixel.

    `kind` is as in `skies.procedural_sky`, and `fringe` is the period of the finest fringe in pixels.
    """
    size = geometry.width
    emission_rng, source_rng = rng.spawn(2)
    floor = min(floor / peak, 0.05) if peak else 0.05  # from here on, fluxes are shares of the peak
    # Beside compact sources, a pixel of extended emission is far fainter than the brightest of them.
    top = floor ** emission_rng.uniform(0.3, 0.55) if population.count else 1.0
    emission = skies.extended_emission(emission_rng, FINE * size, top, floor, kind)
    binned = emission.reshape(size, FINE, size, FINE).mean(axis=(1, 3))
    emission *= top / max(binned.max(), 1e-30)
    skies.add_halo(emission_rng, emission, max(top, emission.max()), floor, kind)
    alpha = skies.spectral_indices(emission_rng, emission).astype(float)
    # The faintest sources are about twice the image's noise, which is six times the floor.
    sources = draw_sources(source_rng, population, binned, 12 * floor, 1.0, float(np.clip(fringe, 2, 8)))
    sources = replace(sources, flux=sources.flux * peak)
    risen = np.hypot(*sources.cosines(geometry)) < 1
    if not risen[population.count :].all():
        raise InputError("sources outside the image would be below the horizon: lower --outside-distance")
    visible = risen & (sources.flux > 0)
    # Old plasma has both the steepest and the most curved spectra.
    curvature = -0.3 * (alpha - 0.6).clip(0)
    return LifelikeSky(geometry, frequency, sources[visible], emission * peak / FINE**2, alpha, curvature)


def with_line(rng: np.random.Generator, sky: LifelikeSky, flux: float, bandwidth: float) -> LifelikeSky:
    """The sky with a line of `flux` Jy at its reference frequency, which also absorbs its first source."""
    depth = np.where(np.arange(len(sky.sources)) == 0, OPTICAL_DEPTH, 0)
    line = draw_line(rng, len(sky.emission), flux, sky.reference_frequency, bandwidth)
    return replace(sky, sources=replace(sky.sources, optical_depth=depth), line=line)
