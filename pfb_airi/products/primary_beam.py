"""The primary beam's power on an image's pixels."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pfb_airi.core import FWHM, LIGHT_SPEED, Array, Direction
from pfb_airi.errors import InputError
from pfb_airi.io.fits import Plane, read_cube


def _gaussian(offset: Array, frequency: float) -> Array:
    return np.exp(-((FWHM * offset / (1.09 * LIGHT_SPEED / frequency / 12)) ** 2) / 2)


def _cosine_taper(offset: Array, frequency: float) -> Array:
    x = 1.189 * offset / (math.radians(57.5 / 60) * 1.5e9 / frequency)
    # cos(pi x) / (1 - 4 x^2), written so that it is finite at x = 1/2
    return np.where(x < 1.5, (np.pi / 4 * (np.sinc(x + 0.5) + np.sinc(x - 0.5))) ** 2, 0)


def _airy(offset: Array, frequency: float) -> Array:
    from scipy.special import j1

    x = np.maximum(2 * 1.61634 * offset / (math.radians(42 / 60) * 1e9 / frequency), 1e-6)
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


def _offsets(image: Plane) -> Array:
    geometry, header = image.geometry, image.header
    pointing = geometry.centre
    if "OBSRA" in header and "OBSDEC" in header:
        pointing = Direction(math.radians(header["OBSRA"]), math.radians(header["OBSDEC"]))
    east, north = geometry.cosines()
    east, north = east - image.offset[0] * geometry.cell, north + image.offset[1] * geometry.cell
    a, b, c = geometry.centre.axes() @ pointing.axes()[2]
    depth = np.sqrt((1 - east**2 - north**2).clip(0))
    return 2 * np.arcsin(np.sqrt((east - a) ** 2 + (north - b) ** 2 + (depth - c) ** 2).clip(max=2) / 2)


def _from_file(path: Path, image: Plane) -> Array:
    """Interpolated in frequency and, through the sky coordinates, onto the image's pixels."""
    from astropy.wcs.utils import pixel_to_pixel
    from scipy.ndimage import map_coordinates, zoom

    beam, cube = Plane.open(path), read_cube(path)
    power = cube[0]
    if len(cube) > 1:
        axis = next((n for n in (3, 4) if str(beam.header.get(f"CTYPE{n}")).startswith("FREQ")), None)
        if not axis or beam.header[f"NAXIS{axis}"] != len(cube) or not beam.channel_step:
            raise InputError(f"{path} has several planes, which must be frequencies of the Stokes I power")
        place = (image.frequency - beam.frequency) / beam.channel_step
        if not -0.501 <= place <= len(cube) - 0.499:
            raise InputError(f"{path} does not cover {image.frequency / 1e6:.6g} MHz")
        lower = int(np.clip(place, 0, len(cube) - 2))
        power = cube[lower] + (place - lower) * (cube[lower + 1] - cube[lower])
    # The mapping between the two grids is smooth, so it is worked out on a coarse one.
    height, width = image.geometry.shape
    coarse = np.meshgrid(np.linspace(0, width - 1, 129), np.linspace(0, height - 1, 129))
    x, y = (
        zoom(
            np.nan_to_num(values, nan=-1e6).round(4),
            (height / 129, width / 129),
            np.float32,
            order=1,
            mode="nearest",
        )
        for values in pixel_to_pixel(image.wcs, beam.wcs, *coarse)
    )
    power = map_coordinates(np.nan_to_num(power), [y, x], order=1, mode="nearest")
    power[(x < -0.5) | (y < -0.5) | (x > cube.shape[2] - 0.5) | (y > cube.shape[1] - 0.5)] = 0
    return power


def primary_beam(choice: str, image: Plane, cutoff: float) -> Array:
    """The power, 1 on the axis and NaN below `cutoff`, at the image's frequency."""
    check_choice(choice)
    if choice.lower() not in MODELS:
        power = _from_file(Path(choice).expanduser(), image)
    elif image.frequency > 0:
        power = MODELS[choice.lower()](_offsets(image), image.frequency)
    else:
        raise InputError(f"{image.path} has no frequency in its header, which the primary beam needs")
    if not (power >= cutoff).any():
        raise InputError(f"the primary beam {choice} is below {cutoff} on all of {image.path}")
    return np.where(power >= cutoff, power, np.nan).astype(np.float32)
