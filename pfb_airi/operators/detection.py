"""Whether an image shows anything but noise."""

import math

import numpy as np
from scipy import ndimage

from pfb_airi.core import FWHM, Array
from pfb_airi.operators.noise import robust_rms

SMOOTHING = (0, 2)  # beams: emission is sought at full resolution, and as faint extended emission


def significance(image: Array, noise: float, beam: float, allowed: Array | float = 0) -> Array:
    """Each pixel over its noise, with its sign, at the resolution at which that is largest.

    `noise` is the rms that the image should have, and `beam` is in pixels. Only what is above `allowed`
    counts.
    """
    best = np.zeros_like(image)
    for beams in SMOOTHING:
        smooth = ndimage.gaussian_filter(image, beams * beam / FWHM, mode="constant")
        # Strong emission raises the rms of the whole image, by itself or with its sidelobes.
        rms = min(max(robust_rms(smooth), (0.01 if beams else 1) * noise), 3 * noise)
        ratio = np.copysign((np.abs(smooth) - allowed).clip(0), smooth) / np.float32(rms)
        np.copyto(best, ratio, where=np.abs(ratio) > np.abs(best))
    return best


def noise_peak(pixels: int) -> float:
    """The significance that noise alone seldom reaches in so many pixels."""
    return math.sqrt(2 * math.log(pixels)) + 0.3
