"""Smoothing along the channels of a cube, as much as its lines allow.

Each value is that of a parabola through the channels nearby, fitted with their weights times a Gaussian
window. Unlike a running mean, that keeps the height of a line that is a few channels wide, and it needs no
special care at the cube's ends or beside flagged channels.
"""

from dataclasses import dataclass

import numpy as np

from pfb_airi.core import Array

WIDTHS = (1.0, 1.4, 2.0, 2.8, 4.0, 5.6)  # channels: the standard deviations of the windows that are tried
# The denoiser also removes noise, so noise that smoothing leaves counts for this share of its power.
NOISE_COST = 0.5
CORRECTED = 5.0  # times the noise: a larger error is mended in its own channel, and so costs no more


def parabola_shares(places: Array, weights: Array, at: float, width: float) -> tuple[Array, Array]:
    """The indices of the `places` near `at`, and the factor on each in the smoothed value there."""
    offsets = (places - at) / width
    near = np.flatnonzero(np.abs(offsets) <= 3.5)
    root = np.sqrt(weights[near] * np.exp(-(offsets[near] ** 2) / 2))
    powers = np.polynomial.polynomial.polyvander(offsets[near], min(2, len(near) - 1))
    return near, np.linalg.pinv(root[:, None] * powers)[0] * root


@dataclass(frozen=True)
class Smoothing:
    width: float  # channels; 0 for none
    noise_factor: float = 1.0  # by which noise that is shared between channels raises the smoothed noise

    @property
    def stride(self) -> int:
        """The spacing, in channels, at which the smoothed cube must be sampled."""
        return max(1, round(1.3 * self.width))


def _smoothed(spectra: Array, places: Array, weights: Array, width: float) -> tuple[Array, float]:
    """The spectra, and the mean variance that independent noise would then have."""
    result, variances = np.empty_like(spectra), []
    for index, place in enumerate(places):
        near, shares = parabola_shares(places, weights, place, width)
        result[index] = shares @ spectra[near]
        variances.append(shares**2 @ (1 / weights[near]))
    return result, float(np.mean(variances))


def choose_smoothing(lines: Array, found: Array, blank: Array, places: Array, weights: Array) -> Smoothing:
    """The smoothing with the least expected error where lines are.

    `lines` and `blank` are spectra [channel, pixel] with and without lines, and `found` marks the lines
    in the first. `places` are the channels' numbers, and `weights` their inverse variances.
    """
    variance, limit = float(np.mean(blank**2)), CORRECTED**2 * float(np.mean(blank**2))
    best, least = Smoothing(0.0), NOISE_COST * variance
    for width in (width for width in WIDTHS if found.any() and 6 * width <= len(places)):
        (smooth, _), (noise, expected) = (_smoothed(item, places, weights, width) for item in (lines, blank))
        # Smoothing removes noise and signal. The blank spectra tell how much of that is noise.
        lost = np.minimum((lines - smooth)[found] ** 2, limit).mean() - np.mean((blank - noise) ** 2)
        if (error := lost + NOISE_COST * np.mean(noise**2)) < least:
            shared = np.mean(noise**2) / expected / (variance / np.mean(1 / weights))
            best, least = Smoothing(width, float(np.sqrt(max(shared, 1)))), error
    return best
