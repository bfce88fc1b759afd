"""Known gains, put into data by a direct product that shares no code with the imager."""

import numpy as np
from fields import Source, observed

FIELD = (Source(40.37, 22.55, 2.0), Source(14.2, 47.6, 0.6), Source(25.7, 12.1, 0.1))
HALO = Source(22.0, 30.0, 0.12, width=4.0)
GALAXY = (Source(30.3, 30.6, 6.0, width=3.0), Source(36.0, 35.2, 2.0, width=1.5), Source(27.6, 26.3, 0.3))
THERMAL = 0.05  # Jy in the real part of one correlation


def drifting(window, size=0.05, hands=1, seed=1, amplitudes=True):
    """[time, antenna, hand], with a mean of 1, so that they leave the flux scale alone."""
    times, antennas = len(np.unique(window["TIME"])), window["ANTENNA2"].max() + 1
    rng, time = np.random.default_rng(seed), np.arange(times)[:, None, None, None] / times
    drift = np.sin(
        2 * np.pi * (rng.uniform(1, 3, (antennas, hands, 2)) * time + rng.random((antennas, hands, 2)))
    )
    return np.exp(size * np.sqrt(2) * (drift - drift.mean(axis=(0, 1))) @ [amplitudes, 1j])


def baseline_gains(window, gains):
    """[row, 1, correlation]."""
    time = np.unique(window["TIME"], return_inverse=True)[1]
    feeds = [[-(name[side] in "YL") for name in window.correlations] for side in (0, -1)]
    first, second = gains[time, window["ANTENNA1"]], gains[time, window["ANTENNA2"]]
    return (first[:, feeds[0]] * second[:, feeds[1]].conj())[:, None]


def corrupted(window, gains):
    window["DATA"] = (window["DATA"] * baseline_gains(window, gains)).astype(np.complex64)
    return window


def with_errors(sources=FIELD, size=0.05, **observation):
    window = observed(sources, **observation)
    return corrupted(window, drifting(window, size))


def scaled_antenna(window, antenna, factor):
    window["DATA"][(window["ANTENNA1"] == antenna) | (window["ANTENNA2"] == antenna)] *= factor
    return window
