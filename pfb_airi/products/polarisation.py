"""The intensity and the angle of linear polarisation."""

import numpy as np

from pfb_airi.core import Array

SIGNIFICANT = 4.0  # times the noise: pure noise exceeds this intensity in 3 beams of 10,000


def linear_polarisation(q: Array, u: Array, noise: float) -> tuple[Array, Array]:
    """The intensity, and the electric field's angle in degrees east of north, or NaN if insignificant.

    `noise` is the rms of Q and of U. It raises the intensity, and is taken out again in quadrature.
    """
    square = q**2 + u**2
    angle = np.where(square > (SIGNIFICANT * noise) ** 2, np.degrees(np.arctan2(u, q)) / 2, np.nan)
    return np.sqrt((square - noise**2).clip(0)), angle
