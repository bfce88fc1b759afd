"""Spectral frames and velocities. Frames have the names that FITS gives them in SPECSYS."""

import math

import numpy as np

from pfb_airi.core import DAY, LIGHT_SPEED, Array, Direction
from pfb_airi.errors import InputError
from pfb_airi.operators.rephase import in_frame

ON_EARTH = ("TOPOCENT", "GEOCENTR")  # in these frames a line drifts with time
FRAMES = (*ON_EARTH, "BARYCENT", "LSRK")
# LSRK is defined by the Sun's moving through it at 20 km/s towards 18h, +30 degrees of B1900.
_SOLAR_SPEED, _SOLAR_APEX = 20e3, Direction(math.radians(270.959542), math.radians(30.004667))
_MJD_ZERO = 2400000.5
_EARTH_SPIN = 7.292115e-5  # radians per second
# Terrestrial time is this many seconds ahead of UTC since 2017. Each second of error is only 6 mm/s, so
# no table of leap seconds or of the Earth's orientation is needed.
_AHEAD_OF_UTC = 69.184

Position = tuple[float, float, float]


def _velocity(time: Array, position: Position | None, frame: str) -> Array:
    """Of an observer at rest in a frame, relative to the solar system's barycentre: [time, 3], in m/s."""
    if frame not in FRAMES:
        raise InputError(
            f"frequencies in the {frame} frame cannot be converted, only those in {', '.join(FRAMES)}: use "
            "CASA's mstransform first"
        )
    if frame not in ON_EARTH:
        return np.tile(-_SOLAR_SPEED * _SOLAR_APEX.axes()[2] * (frame == "LSRK"), (len(time), 1))
    import erfa  # astropy's library of fundamental astronomy, which has its ephemeris built in

    terrestrial = _MJD_ZERO, (time + _AHEAD_OF_UTC) / DAY
    # The unwrapped function does not warn of dates before 1900, which simulations often have.
    velocity = erfa.ufunc.epv00(*terrestrial)[1]["v"] * (erfa.DAU / DAY)
    if frame == "TOPOCENT" and position is not None:
        sky_to_earth = erfa.c2t00b(*terrestrial, _MJD_ZERO, time / DAY, 0.0, 0.0)
        velocity += np.cross([0, 0, _EARTH_SPIN], position) @ sky_to_earth
    return velocity


def doppler_factor(
    time: Array, direction: Direction, position: Position | None, source_frame: str, target_frame: str
) -> Array:
    """The frequency in the target frame over that in the source frame, at each time in MJD seconds.

    `position` is the telescope's, in ITRF metres. Without it the Earth's spin, up to 0.47 km/s, is left out.
    """
    if source_frame == target_frame:
        return np.ones(np.shape(time))
    distinct, index = np.unique(time, return_inverse=True)
    towards = in_frame(direction, "fk5").axes()[2]
    source, target = (
        1 + _velocity(distinct, position, frame) @ towards / LIGHT_SPEED
        for frame in (source_frame, target_frame)
    )
    return (target / source)[index].reshape(np.shape(time))


def frequency_at(velocity: float, rest_frequency: float, definition: str) -> float:
    """Where a line appears at a velocity in m/s, by the `radio` or the `optical` definition."""
    ratio = velocity / LIGHT_SPEED
    return rest_frequency * (1 - ratio) if definition == "radio" else rest_frequency / (1 + ratio)


def velocity_at(frequency: Array, rest_frequency: float, definition: str) -> Array:
    """The inverse of `frequency_at`."""
    return (
        LIGHT_SPEED * (rest_frequency - frequency) / (rest_frequency if definition == "radio" else frequency)
    )
