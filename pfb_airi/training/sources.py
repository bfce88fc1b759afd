"""The compact sources of a training problem: anywhere between the pixels, less those that are fitted."""

import numpy as np
from scipy import fft

from pfb_airi.core import FWHM, Array
from pfb_airi.fitting.compact import BRIGHT, CONFUSED, CompactSources
from pfb_airi.fitting.least_squares import Baselines
from pfb_airi.fitting.surroundings import confusion
from pfb_airi.operators.drawing import Kernel, held_by_pixels
from pfb_airi.simulation.population import Population, draw_sources
from pfb_airi.simulation.skies import log_uniform
from pfb_airi.simulation.sources import Sources
from pfb_airi.sky import Components

DENSITY = 1e-4, 4e-3  # the range of the number of sources for each pixel
UNFITTED = 0.15  # the share of problems whose bright sources stay in the pixels, as with --fit-points false


def _as_components(sources: Sources) -> Components:
    sin, cos = np.sin(sources.angle), np.cos(sources.angle)
    major, minor = (sources.major / FWHM) ** 2, (sources.minor / FWHM) ** 2
    covariance = [
        major * sin**2 + minor * cos**2,
        (minor - major) * sin * cos,
        major * cos**2 + minor * sin**2,
    ]
    return Components(np.stack([sources.x, sources.y], 1), np.stack(covariance, 1), sources.flux[:, None])


def drawn(sources: Sources, size: int) -> tuple[Array, Array]:
    """The best positive image of the sources, and their true visibilities (u >= 0).

    The two disagree for a source that is narrow and between pixels, as they do for a real one.
    """
    components, kernel = _as_components(sources), Kernel((size, size), 0.5, reach=16)
    patches = kernel.positive_patches(components).reshape(-1, kernel.width**2) * components.flux
    pixels, held = kernel.pixels(components), held_by_pixels(components)
    wide, narrow = (
        np.bincount(pixels[chosen].ravel(), patches[chosen].ravel(), size**2).reshape(size, size)
        for chosen in (held, ~held)
    )
    exact = sources[~held].transform(sources.flux[~held], fft.rfftfreq(size), fft.fftfreq(size))
    return wide + narrow, fft.rfft2(wide) + exact


def _is_fitted(sources: Sources, emission: Array, baselines: Baselines, noise: float) -> Array:
    """Which sources the solver would take out of the pixels, so that the network never sees them."""
    compact = (sources.major / FWHM) ** 2 < CompactSources(baselines, emission).largest_variance
    background = emission[np.rint(sources.y).astype(int), np.rint(sources.x).astype(int)]
    least = np.maximum(BRIGHT * noise, CONFUSED * confusion(background, baselines.width))
    return (compact | ~held_by_pixels(_as_components(sources))) & (sources.flux > least)


def sources_in_pixels(
    rng: np.random.Generator, emission: Array, baselines: Baselines, noise: float
) -> Sources:
    """Sources to put beside extended `emission`. `noise` is the error of a point's flux."""
    count = 1 + rng.poisson(emission.size * log_uniform(rng, *DENSITY))
    population = Population(count, 0.06, rng.uniform(0.05, 0.4), 0.0, 0, 1.0)
    fitting = rng.random() > UNFITTED
    # The solver would raise its noise level for the misfit of a brighter source that it did not fit.
    brightest = noise * log_uniform(rng, 8, 2000 if fitting else 100)
    faintest, fringe = noise * log_uniform(rng, 0.7, 5), float(np.clip(baselines.width, 2, 8))
    sources = draw_sources(rng, population, emission.astype(float), faintest, brightest, fringe)
    return sources[~(fitting & _is_fitted(sources, emission, baselines, noise * rng.uniform(0.8, 1.5)))]
