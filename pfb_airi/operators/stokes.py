"""Stokes parameters and correlations, with the IAU's signs.

    XX = I + Q    XY = U + iV    YX = U - iV    YY = I - Q
    RR = I + V    RL = Q + iU    LR = Q - iU    LL = I - V

X points north and Y east, unless the feeds are turned from north through east by a `feed_angle`.
"""

import math
from collections.abc import Sequence

import numpy as np

from pfb_airi.core import Array

STOKES = "IQUV"
_RESPONSES = {
    "XX": (1, 1, 0, 0),
    "XY": (0, 0, 1, 1j),
    "YX": (0, 0, 1, -1j),
    "YY": (1, -1, 0, 0),
    "RR": (1, 0, 0, 1),
    "RL": (0, 1, 1j, 0),
    "LR": (0, 1, -1j, 0),
    "LL": (1, 0, 0, -1),
    "I": (1, 0, 0, 0),
    "Q": (0, 1, 0, 0),
    "U": (0, 0, 1, 0),
    "V": (0, 0, 0, 1),
}


def responses(correlations: Sequence[str], feed_angle: float = 0.0) -> Array:
    """What each correlation measures of the sky's I, Q, U and V: [correlation, 4]."""
    cos, sin = math.cos(2 * feed_angle), math.sin(2 * feed_angle)
    turn = np.array([[1, 0, 0, 0], [0, cos, sin, 0], [0, -sin, cos, 0], [0, 0, 0, 1]]).round(12)
    return np.array([_RESPONSES.get(name, (0, 0, 0, 0)) for name in correlations], complex) @ turn


def combination(correlations: Sequence[str], stokes: str, feed_angle: float = 0.0) -> Array | None:
    """The factor on each correlation in one Stokes parameter; None if they cannot give it."""
    matrix, index = responses(correlations, feed_angle), STOKES.index(stokes)
    factors = np.linalg.pinv(matrix)[index].round(12)
    return factors if np.allclose(factors @ matrix, np.eye(4)[index]) else None
