"""The primary beam's power on an image's pixels."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pfb_airi.core import ARCSEC, FWHM, LIGHT_SPEED, Array, Direction, Geometry
from pfb_airi.errors import InputError
from pfb_airi.io.fits import POINTINGS, Plane
from pfb_airi.io.stores import Observation

if TYPE_CHECKING:  # `image` checks the choice of beam at its start, and should not wait for this import
    from astropy.wcs import WCS

VLA_DIPOLES_BELOW = 0.7e9  # Hz, between P band and L band
LOWEST_FREQUENCY = 1e6  # Hz: a header with a lower frequency must have left out its unit
MAPPED_POINTS = 129  # along each side, at which the mapping between two grids is worked out exactly


def _gaussian(offset: Array, frequency: float) -> Array:
    return np.exp(-((FWHM * offset / (1.09 * LIGHT_SPEED / frequency / 12)) ** 2) / 2)


def _cosine_taper(offset: Array, frequency: float) -> Array:
    x = 1.189 * offset / (math.radians(57.5 / 60) * 1.5e9 / frequency)
    # This is cos(pi x) / (1 - 4 x^2), written so that it is finite at x = 1/2.
    return np.where(x < 1.5, (np.pi / 4 * (np.sinc(x + 0.5) + np.sinc(x - 0.5))) ** 2, 0)


def _airy(offset: Array, frequency: float) -> Array:
    from scipy.special import j1

    arcmin = 50 if frequency < VLA_DIPOLES_BELOW else 42
    x = np.maximum(2 * 1.61634 * offset / (math.radians(arcmin / 60) * 1e9 / frequency), 1e-6)
    return np.where(x < 3.8317, (2 * j1(x) / x) ** 2, 0)


# Main lobes only, as functions of the angle from the pointing; docs/science.md gives their forms.
MODELS: dict[str, Callable[[Array, float], Array]] = {
    "askap": _gaussian,
    "meerkat": _cosine_taper,
    "vla": _airy,
}


def check_choice(choice: str | None) -> None:
    if choice and choice.lower() not in MODELS and not Path(choice).expanduser().is_file():
        raise InputError(f"--primary-beam {choice}: expected {', '.join(MODELS)} or an existing FITS file")


def _require_one_pointing(count: int, subject: str) -> None:
    if count > 1:
        raise InputError(
            f"--primary-beam needs one pointing, but there are {count} different pointings in {subject}: "
            "image each on its own, or leave the correction out"
        )


def check_pointings(choice: str | None, observation: Observation) -> None:
    """Refuse to correct data of several pointings, which no single beam describes."""
    if choice:
        _require_one_pointing(observation.pointings, "the data")


def _pixels_on(target: "WCS", grid: "WCS") -> tuple[Array, Array]:
    """The x and y on `target` of every pixel of `grid`; far outside it where there are none."""
    from astropy.wcs.utils import pixel_to_pixel
    from scipy.ndimage import zoom

    width, height = grid.pixel_shape
    coarse = np.meshgrid(*(np.linspace(0, side - 1, MAPPED_POINTS) for side in (width, height)))
    factors = height / MAPPED_POINTS, width / MAPPED_POINTS
    x, y = (
        zoom(np.nan_to_num(values, nan=-1e6).round(4), factors, np.float32, order=1, mode="nearest")
        for values in pixel_to_pixel(grid, target, *coarse)
    )
    return x, y


def _at_frequency(beam: Plane, frequency: float) -> Array:
    """A beam file's only plane, or the interpolation between the nearest two."""
    cube, frequencies = beam.read_planes(), np.array(beam.axes.frequencies)
    if len(cube) == 1:
        return cube[0]
    if len(frequencies) != len(cube):
        raise InputError(f"{beam.path} has several planes, which must be frequencies of the Stokes I power")
    nearest, second = np.argsort(np.abs(frequencies - frequency))[:2]
    share = (frequency - frequencies[nearest]) / (frequencies[second] - frequencies[nearest])
    if not share >= -0.501:
        raise InputError(f"{beam.path} does not cover {frequency / 1e6:.6g} MHz")
    return cube[nearest] + np.float32(share) * (cube[second] - cube[nearest])


def _from_file(path: Path, grid: "WCS", frequency: float) -> Array:
    from scipy.ndimage import map_coordinates

    beam = Plane.open(path)
    (height, width), (x, y) = beam.shape, _pixels_on(beam.wcs, grid)
    power = map_coordinates(np.nan_to_num(_at_frequency(beam, frequency)), [y, x], order=1, mode="nearest")
    power[(x < -0.5) | (y < -0.5) | (x > width - 0.5) | (y > height - 0.5)] = 0
    return power


def _from_model(name: str, grid: "WCS", pointing: Direction, frequency: float) -> Array:
    from pfb_airi.io.fits_axes import geometry_wcs

    # In the ARC projection, the distance from the centre is the true angle.
    around_pointing = geometry_wcs(Geometry(1, 1, ARCSEC, pointing), "ARC")
    return MODELS[name](np.hypot(*_pixels_on(around_pointing, grid)) * ARCSEC, frequency).astype(np.float32)


def beam_power(choice: str, geometry: Geometry, pointing: Direction, frequency: float) -> Array:
    """The power on a grid, [y, x]: 1 at the pointing, and 0 outside the main lobe.

    A FITS beam stays where its own coordinates put it, whatever the pointing.
    """
    from pfb_airi.io.fits_axes import geometry_wcs

    check_choice(choice)
    if choice.lower() in MODELS:
        return _from_model(choice.lower(), geometry_wcs(geometry), pointing, frequency)
    return _from_file(Path(choice).expanduser(), geometry_wcs(geometry), frequency)


def blank_below(power: Array, cutoff: float, choice: str) -> Array:
    """The power to divide an image by, which is NaN where it is under `cutoff`."""
    if not (power >= cutoff).any():
        raise InputError(f"the primary beam {choice} is below {cutoff} on all of the image")
    return np.where(power >= cutoff, power, np.float32(np.nan))


def primary_beam(choice: str, image: Plane, cutoff: float) -> Array:
    """The power on an image's pixels, at its pointing and frequency, and NaN below `cutoff`."""
    check_choice(choice)
    _require_one_pointing(image.header.get(POINTINGS, 1), str(image.path))
    if image.header.get("PBMODEL", "none") != "none":
        raise InputError(f"{image.path} is already corrected for the primary beam")
    if choice.lower() not in MODELS:
        power = _from_file(Path(choice).expanduser(), image.wcs, image.frequency)
    elif image.frequency > LOWEST_FREQUENCY:
        power = _from_model(choice.lower(), image.wcs, image.pointing, image.frequency)
    else:
        raise InputError(f"{image.path} has no radio frequency in its header, which the primary beam needs")
    return blank_below(power, cutoff, choice)
