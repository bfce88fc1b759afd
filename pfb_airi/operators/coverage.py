"""A short description of what an observation measures, for the denoiser."""

import numpy as np

from pfb_airi.core import Array

CELLS = 256  # on a side of the uv grid
# Rings of spatial frequency in cycles per pixel: octaves, then half octaves around the beam.
RINGS = 2.0 ** np.array([-7, -6, -5, -4, -3.5, -3, -2.5, -2, -1.5, -1])
FEATURES = 3 * (len(RINGS) + 1)


def uv_density(u: Array, v: Array, weight: Array, cells: int = CELLS) -> Array:
    """The spectrum of the unnormalised PSF on a periodic grid, in FFT order, [v, u].

    `u` and `v` are in cycles per pixel. Each sample goes to its nearest cell and to the mirror of
    it, so the mean over the grid is the sum of the weights.
    """
    column, row = (np.rint(axis * cells).astype(np.int32) % cells for axis in (u, v))
    half = np.bincount((row * cells + column).ravel(), weight.ravel(), cells**2).reshape(cells, cells)
    return (half + np.roll(half[::-1, ::-1], 1, (0, 1))) * (cells**2 / 2)


def describe(signal: Array, noise: Array) -> Array:
    """For each ring, the logarithms of its mean weight, its noise and its filling factor: [FEATURES].

    `signal` is the spectrum of H / L and `noise` that of the noise in a gradient step over the
    square of the noise level, both from `uv_density`. Plain white noise gives all zeros.
    """
    frequency = np.fft.fftfreq(len(signal))
    ring = np.digitize(np.hypot(frequency, frequency[:, None]), RINGS).ravel()
    response, variance, square = (
        np.bincount(ring, plane.ravel()) / np.bincount(ring) for plane in (signal, noise, signal**2)
    )
    floor = 1e-4
    ratios = [response, (variance + floor) / (response + floor), (response**2 + 1e-12) / (square + 1e-12)]
    return np.log10(np.concatenate(ratios).clip(floor, 10)).astype(np.float32) / 2


def noise_with_errors(signal: Array, thermal: Array, share: Array | float) -> Array:
    """The spectrum of noise of which this `share` is thermal. The rest, like gain errors, has the PSF's."""
    return signal + (thermal - signal) * share
