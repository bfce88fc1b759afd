"""Splitting channels into bands."""

import numpy as np

from pfb_airi.core import Array
from pfb_airi.errors import InputError


def band_edges(frequency: Array, width: Array, bands: int) -> Array:
    """The frequencies that part bands of equally many distinct channels, as WSClean parts them."""
    ordered = np.sort(frequency)
    distinct = np.diff(ordered) > max(1.0, 1e-3 * width.min())  # closer than this is one channel, with jitter
    gaps = ((ordered[1:] + ordered[:-1]) / 2)[distinct]
    if bands > len(gaps) + 1:
        raise InputError(f"cannot make {bands} bands of {len(gaps) + 1} channels")
    return gaps[np.arange(1, bands) * (len(gaps) + 1) // bands - 1]


def band_shares(frequency: Array, centres: Array, widths: Array, smooth: bool) -> Array:
    """How much of each band's model each channel takes, [band, channel]; `centres` ascend.

    A smooth spectrum is linear between the bands' centres, and goes on to the outer bands' edges.
    """
    if not smooth or len(centres) == 1:
        nearest = np.argmin(np.abs(frequency - centres[:, None]) - widths[:, None] / 2, axis=0)
        return (nearest == np.arange(len(centres))[:, None]).astype(float)
    held = frequency.clip(centres[0] - widths[0] / 2, centres[-1] + widths[-1] / 2)
    lower = (np.searchsorted(centres, held) - 1).clip(0, len(centres) - 2)
    along = (held - centres[lower]) / np.diff(centres)[lower]
    shares, channels = np.zeros((len(centres), len(frequency))), np.arange(len(frequency))
    shares[lower, channels], shares[lower + 1, channels] = 1 - along, along
    return shares
