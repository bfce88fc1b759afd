"""Where pixels lie on the sky, and the shapes of components there.

This avoids astropy.wcs, which is slow to import and which the `image` command does not otherwise need.
"""

import math

import numpy as np

from pfb_airi.core import FWHM, Array, Geometry
from pfb_airi.operators import rephase


def _axes(geometry: Geometry, frame: str) -> Array:
    """Unit vectors along the image's east and north and towards its centre, as rows, in a frame."""
    centre = rephase.in_frame(geometry.centre, frame)
    turn = rephase.rotation(geometry.centre, centre)
    return centre.axes() if turn is None else turn @ centre.axes()


def sky_positions(position: Array, geometry: Geometry, frame: str) -> tuple[Array, Array]:
    """Right ascension and declination of [place, (x, y)] in pixels."""
    east = (geometry.width // 2 - position[:, 0]) * geometry.cell
    north = (position[:, 1] - geometry.height // 2) * geometry.cell
    towards = np.sqrt((1 - east**2 - north**2).clip(0))
    x, y, z = _axes(geometry, frame).T @ np.stack([east, north, towards])
    return np.arctan2(y, x) % math.tau, np.arctan2(z, np.hypot(x, y))


def position_errors(position: Array, errors: Array, geometry: Geometry) -> Array:
    """Independent errors along x and y as angles towards the east and the north, [2, place]."""
    ra, dec = sky_positions(position, geometry, frame := geometry.centre.frame)
    variance = np.zeros((2, len(position)))
    for axis in np.eye(2):
        new_ra, new_dec = sky_positions(position + errors * axis, geometry, frame)
        variance += np.square([np.sin(new_ra - ra) * np.cos(dec), new_dec - dec])
    return np.sqrt(variance)


def shapes(covariance: Array, geometry: Geometry, frame: str) -> Array:
    """[component, 3]: the major and minor FWHM, and the angle east of the frame's north at the centre."""
    xx, xy, yy = covariance.T
    mean, excess = (xx + yy) / 2, np.hypot((yy - xx) / 2, xy)
    major, minor = FWHM * geometry.cell * np.sqrt(np.clip([mean + excess, mean - excess], 0, None))
    east, north, _ = rephase.in_frame(geometry.centre, frame).axes() @ _axes(geometry, frame)[1]
    angle = np.arctan2(-2 * xy, yy - xx) / 2 + math.atan2(east, north)
    return np.stack(
        [major, minor, np.where(excess > 0, (angle + math.pi / 2) % math.pi - math.pi / 2, 0)], axis=1
    )
