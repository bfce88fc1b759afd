"""Splitting channels into bands, and sharing the bands' models out among channels."""

from dataclasses import dataclass

import numpy as np

from pfb_airi.core import Array
from pfb_airi.errors import InputError

# A band with less than this share of another's weight is too noisy to set the spectral slope within that
# other band.
THIN = 0.2


def same_channel_within(width: Array) -> float:
    """Frequencies that are closer than this are one channel, with jitter."""
    return max(1.0, 1e-3 * float(width.min()))


def band_edges(frequency: Array, width: Array, bands: int | None) -> Array:
    """The boundaries, in hertz, between bands with equal numbers of distinct channels, as in WSClean.

    None makes a band of each distinct channel.
    """
    ordered = np.sort(frequency)
    distinct = np.diff(ordered) > same_channel_within(width)
    gaps = ((ordered[1:] + ordered[:-1]) / 2)[distinct]
    if bands is None:
        return gaps
    if bands > len(gaps) + 1:
        raise InputError(f"cannot make {bands} bands of {len(gaps) + 1} channels")
    return gaps[np.arange(1, bands) * (len(gaps) + 1) // bands - 1]


def band_limits(frequency: Array, width: Array, bands: int | None) -> Array:
    """[band, 2]: from the bottom of each band's first channel to the top of its last."""
    edges = band_edges(frequency, width, bands)
    band, limits = np.searchsorted(edges, frequency), np.tile([np.inf, -np.inf], (len(edges) + 1, 1))
    np.minimum.at(limits[:, 0], band, frequency - width / 2)
    np.maximum.at(limits[:, 1], band, frequency + width / 2)
    return limits


@dataclass(frozen=True)
class Spectrum:
    """The bands that have a model, by ascending frequency."""

    centres: Array  # the frequency at which each model holds
    widths: Array  # of the channels that had data
    limits: Array  # [band, 2], of all its channels, flagged or not
    weights: Array  # in any unit

    def owners(self, frequency: Array) -> Array:
        """The band that each channel is in, or else the nearest."""
        outside = np.maximum(self.limits[:, :1] - frequency, frequency - self.limits[:, 1:])
        return np.argmin(outside, axis=0)

    def shares(self, frequency: Array, smooth: bool) -> Array:
        """How much of each band's model each channel takes, [band, channel].

        A smooth spectrum is linear between the bands' centres, and goes on to the outer bands' edges.
        A band's channels take nothing from bands with far less weight than their own: see `THIN`.
        """
        owners, shares = self.owners(frequency), np.zeros((len(self.centres), len(frequency)))
        for band in np.unique(owners):
            channels = np.flatnonzero(owners == band)
            used = np.flatnonzero(self.weights >= THIN * self.weights[band])
            if not smooth or len(used) == 1:
                shares[band, channels] = 1
                continue
            centres, first, last = self.centres[used], used[0], used[-1]
            # A slope that was measured over a few channels is not carried far beyond them.
            held = frequency[channels].clip(
                max(self.limits[first, 0], centres[0] - self.widths[first]),
                min(self.limits[last, 1], centres[-1] + self.widths[last]),
            )
            lower = (np.searchsorted(centres, held) - 1).clip(0, len(centres) - 2)
            along = (held - centres[lower]) / np.diff(centres)[lower]
            shares[used[lower], channels], shares[used[lower + 1], channels] = 1 - along, along
        return shares
