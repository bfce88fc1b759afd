"""How far an imager's images and points are from a lifelike sky."""

import numpy as np
from astropy.table import Table
from scipy import fft

from pfb_airi.core import Array, Beam
from pfb_airi.simulation.lifelike import FINE, LifelikeSky
from pfb_airi.simulation.sources import gaussian_transform


def _period(sky: LifelikeSky, beam: Beam) -> int:
    """Pixels enough that a source at one edge does not wrap round to the other."""
    return fft.next_fast_len(sky.geometry.width + int(4 * beam.major / sky.geometry.cell) + 1)


def _transfer(beam: Beam, cell: float, along: Array) -> Array:
    shape = gaussian_transform(beam.major / cell, beam.minor / cell, beam.angle, along, along[:, None])
    return beam.area(cell) * shape


def true_image(sky: LifelikeSky, frequency: float, beam: Beam) -> Array:
    """The sky inside the image at a Gaussian beam, in Jy/beam at the middle of each pixel."""
    period, size = _period(sky, beam), sky.geometry.width
    # The finer grid holds a beam that is too narrow for the image's own pixels.
    transfer = _transfer(beam, sky.geometry.cell, fft.fftfreq(FINE * period, 1 / FINE))
    image = fft.ifft2(sky.transform(frequency, period, FINE * period) * transfer).real * FINE**2
    return image[::FINE, ::FINE][:size, :size]


def model_errors(
    sky: LifelikeSky, model: Array, frequency: float, beam: Beam, highest: float
) -> tuple[float, float, float]:
    """The model's rms error in Jy/beam at the beam and at half its width, and its flux over the true one.

    Only spatial frequencies up to `highest` cycles per pixel count. Beyond the longest baseline, no
    image can hold a point that lies between its pixels, and that would hide every other error.
    """
    period, cell = _period(sky, beam), sky.geometry.cell
    along, truth = fft.fftfreq(period), sky.transform(frequency, period, period)
    error = fft.fft2(model.astype(float), (period, period)) - truth
    error[np.hypot(along, along[:, None]) > highest] = 0
    whole, half = (
        float(np.linalg.norm(error * _transfer(each, cell, along)) / period / sky.geometry.width)
        for each in (beam, Beam(beam.major / 2, beam.minor / 2, beam.angle))
    )
    return whole, half, float(1 + (error[0, 0] / truth[0, 0]).real)


def points_within_errors(sky: LifelikeSky, fitted: Table, frequency: float, faintest: float) -> Array:
    """For each true point in the image above `faintest` Jy: whether the nearest fitted one is right.

    It is right if its x, y and flux are each within three of their stated errors.
    """
    sources, flux = sky.sources, sky.fluxes(frequency)
    wanted = sources.inside(sky.geometry) & (sources.major == 0) & (flux > faintest)
    truth = np.stack([sources.x, sources.y, flux], axis=1)[wanted]
    if not len(fitted):
        return np.zeros(len(truth), bool)
    values, errors = (
        np.stack([np.asarray(fitted[name + ending]) for name in ("x", "y", "flux")], axis=1)
        for ending in ("", "_error")
    )
    nearest = np.linalg.norm(truth[:, None, :2] - values[:, :2], axis=2).argmin(axis=1)
    return np.all(np.abs(values[nearest] - truth) <= 3 * errors[nearest], axis=1)
