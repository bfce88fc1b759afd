"""Moving visibilities from one phase centre, and frame, to another."""

import math

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Direction


def in_frame(direction: Direction, frame: str) -> Direction:
    if direction.frame == frame:
        return direction
    from astropy.coordinates import SkyCoord

    moved = SkyCoord(direction.ra, direction.dec, unit="rad", frame=direction.frame).transform_to(frame)
    return Direction(float(moved.ra.radian), float(moved.dec.radian), frame)


def direction_of(vector: Array, frame: str) -> Direction:
    """Where a vector of any length points."""
    x, y, z = vector
    return Direction(math.atan2(y, x) % math.tau, math.atan2(z, math.hypot(x, y)), frame)


def rotation(old: Direction, new: Direction) -> Array | None:
    """R such that uvw @ R is for the new centre; None if the two are the same."""
    axes = old.axes()
    if old.frame != new.frame:
        # FK4 differs from FK5 by more than a rotation, so the frames are tied at the field itself.
        step = math.copysign(1e-4, -old.dec)
        towards, beside = (
            in_frame(Direction(old.ra, old.dec + offset, old.frame), new.frame).axes()[2]
            for offset in (0, step)
        )
        east = np.cross((beside - towards) / step, towards)
        east /= np.linalg.norm(east)
        axes = np.stack([east, np.cross(towards, east), towards])
    matrix = axes @ new.axes().T
    return None if np.abs(matrix - np.eye(3)).max() < 1e-14 else matrix


def rephase(uvw: Array, frequency: Array, matrix: Array) -> tuple[Array, Array]:
    """The new UVW, and the factor [row, channel] that moves visibilities to the new centre."""
    turned = uvw @ matrix
    turns = np.outer(uvw[:, 2] - turned[:, 2], frequency / LIGHT_SPEED)
    phase = (math.tau * (turns - np.rint(turns))).astype(np.float32)
    return turned, np.cos(phase) + np.complex64(1j) * np.sin(phase)
