"""The primary beam's power on an image's pixels."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pfb_airi.core import ARCSEC, Array, Geometry
from pfb_airi.errors import InputError
from pfb_airi.io.finding import sensitivity_of
from pfb_airi.io.fits import DISH, MOSAIC, POINTINGS, Plane
from pfb_airi.io.stores import Observation
from pfb_airi.operators.primary_beam import CHOICES, PrimaryBeam

if TYPE_CHECKING:  # `image` checks the choice of beam at its start, and should not wait for this import
    from astropy.wcs import WCS

LOWEST_FREQUENCY = 1e6  # Hz: a header with a lower frequency must have left out its unit
MAPPED_POINTS = 129  # along each side, at which the mapping between two grids is worked out exactly


def corrects(choice: str | None) -> bool:
    return str(choice or "none").lower() != "none"


def _is_file(choice: str | None) -> bool:
    return bool(choice) and str(choice).lower() not in CHOICES


def check_choice(choice: str | None) -> None:
    if _is_file(choice) and not Path(str(choice)).expanduser().is_file():
        raise InputError(f"--primary-beam {choice}: expected {', '.join(CHOICES)} or an existing FITS file")


def _check_count(choice: str | None, pointings: int, subject: str, with_beams: bool) -> None:
    if pointings > 1 and _is_file(choice):
        raise InputError(
            f"a FITS primary beam describes one pointing, but there are {pointings} different pointings in "
            f"{subject}: choose one of {', '.join(CHOICES)}"
        )
    if pointings > 1 and corrects(choice) and not with_beams:
        raise InputError(
            f"there are {pointings} different pointings in {subject}, which were gridded without their "
            "beams, so no correction is right: give --primary-beam to `grid`, which makes a mosaic"
        )


def check_pointings(choice: str | None, observation: Observation, with_beams: bool = True) -> None:
    """Refuse a beam that cannot describe several pointings. `with_beams`: they are gridded as a mosaic."""
    _check_count(choice, observation.pointings, "the data", with_beams)


def _pixels_on(target: WCS, grid: WCS) -> tuple[Array, Array]:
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


def _from_file(path: Path, grid: WCS, frequency: float) -> Array:
    from scipy.ndimage import map_coordinates

    beam = Plane.open(path)
    (height, width), (x, y) = beam.shape, _pixels_on(beam.wcs, grid)
    power = map_coordinates(np.nan_to_num(_at_frequency(beam, frequency)), [y, x], order=1, mode="nearest")
    power[(x < -0.5) | (y < -0.5) | (x > width - 0.5) | (y > height - 0.5)] = 0
    return power


def _from_model(beam: PrimaryBeam, grid: WCS, frequency: float) -> Array:
    from pfb_airi.io.fits_axes import geometry_wcs

    # In the ARC projection, the distance from the centre is the true angle.
    around_pointing = geometry_wcs(Geometry(1, 1, ARCSEC, beam.pointing), "ARC")
    return beam.power(np.hypot(*_pixels_on(around_pointing, grid)) * ARCSEC, frequency).astype(np.float32)


def beam_power(choice: str, geometry: Geometry, observation: Observation, frequency: float) -> Array:
    """The power on a grid, [y, x]: 1 at the pointing, and 0 outside the main lobe.

    A FITS beam stays where its own coordinates put it, whatever the pointing.
    """
    from pfb_airi.io.fits_axes import geometry_wcs

    check_choice(choice)
    if _is_file(choice):
        return _from_file(Path(choice).expanduser(), geometry_wcs(geometry), frequency)
    beam = PrimaryBeam.choose(choice, observation.telescope, observation.pointing, observation.dish)
    return _from_model(beam, geometry_wcs(geometry), frequency)


def blank_below(power: Array, cutoff: float, choice: str) -> Array:
    """The power to divide an image by, which is NaN where it is under `cutoff`."""
    if not (power >= cutoff).any():
        raise InputError(f"the primary beam {choice} is below {cutoff} on all of the image")
    return np.where(power >= cutoff, power, np.float32(np.nan))


def primary_beam(choice: str | None, image: Plane, cutoff: float) -> Array:
    """What to divide an image by: the power at its pointing and frequency, and NaN below `cutoff`.

    That of a mosaic is its sensitivity, unless the choice is none. Where nothing is corrected it is 1.
    """
    check_choice(choice)
    header, mosaic = image.header, MOSAIC in image.header
    _check_count(choice, header.get(POINTINGS, 1), str(image.path), mosaic)
    # A mosaic's model-pb is multiplied by the sensitivity when it is measured, like its residual.
    corrected = corrects(header.get("PBMODEL")) and not image.is_mosaic_sky
    if not corrects(choice or ("auto" if mosaic and not corrected else None)):
        return np.broadcast_to(np.float32(1), image.shape)
    if corrected:
        raise InputError(f"{image.path} is already corrected for the primary beam")
    if mosaic:
        return blank_below(sensitivity_of(image), cutoff, header[MOSAIC])
    assert choice
    if _is_file(choice):
        power = _from_file(Path(choice).expanduser(), image.wcs, image.frequency)
    elif image.frequency > LOWEST_FREQUENCY:
        beam = PrimaryBeam.choose(choice, str(header.get("TELESCOP")), image.pointing, header.get(DISH, 0))
        power = _from_model(beam, image.wcs, image.frequency)
    else:
        raise InputError(f"{image.path} has no radio frequency in its header, which the primary beam needs")
    return blank_below(power, cutoff, choice)
