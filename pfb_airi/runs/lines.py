"""Telling whether a band holds emission or absorption that a smooth spectrum has not followed."""

import numpy as np
from scipy import ndimage

from pfb_airi.core import FWHM, Array
from pfb_airi.operators.noise import robust_rms

DETECTED = 6.5  # times the rms of the band's residual
SMOOTHING = (0, 2)  # beams: a line is sought at full resolution, and as faint extended emission
# Errors in the bandpass leave up to these shares of a source's brightness in a band: on the source,
# and in its sidelobes within `NEARBY` beams.
ON_SOURCE, NEAR_SOURCE, NEARBY = 0.05, 0.01, 8


class LineFinder:
    """`brightness` is the continuum and `residual` that of all the bands, in Jy/beam; `beam` is in pixels."""

    def __init__(self, brightness: Array, residual: Array, beam: float) -> None:
        self.residual, self.beam, brightness = residual, beam, np.abs(brightness)
        on, near = (ndimage.maximum_filter(brightness, 2 * round(beams * beam) + 1) for beams in (1, NEARBY))
        self.allowed = ON_SOURCE * on + NEAR_SOURCE * near

    def has_line(self, residual: Array, noise: float) -> bool:
        """`noise` is the rms that the band's residual should have, from noise and errors in the data."""
        difference = residual - self.residual
        for beams in SMOOTHING:
            smooth = ndimage.gaussian_filter(difference, beams * self.beam / FWHM, mode="constant")
            # A strong line raises the rms of the whole band, with its own emission or its sidelobes.
            rms = min(max(robust_rms(smooth), 0 if beams else noise), 3 * noise)
            if (np.abs(smooth) > DETECTED * rms + self.allowed).any():
                return True
        return False
