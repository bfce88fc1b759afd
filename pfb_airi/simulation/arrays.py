"""Antenna layouts and the baselines that they trace as the Earth turns."""

import math

import numpy as np

from pfb_airi.core import Array
from pfb_airi.io.antennas import DEFAULT_DIAMETER
from pfb_airi.io.ms_create import Antennas

LATITUDE, EARTH_RADIUS = math.radians(-30), 6.372e6  # the site of a generated array


def generate_layout(rng: np.random.Generator, layout: str, antennas: int, extent: float) -> Array:
    """East and north offsets in metres, [antennas, 2], with a longest baseline of `extent`."""
    rank = (np.arange(antennas) + 1) / antennas
    angle = rng.uniform(0, 2 * np.pi, antennas)
    if layout == "core":
        core = rng.uniform(0.03, 0.2) * np.sqrt(rng.exponential(0.5, antennas))
        radius = np.where(rank < rng.uniform(0.4, 0.8), core, rng.uniform(0.1, 1, antennas))
    elif layout == "spiral":
        radius = rng.uniform(0.005, 0.05) ** (1 - rank)
        angle = 2 * np.pi / 3 * np.arange(antennas) + rng.uniform(2, 6) * rank + angle / 20
    elif layout == "y":
        radius = rank ** rng.uniform(1.4, 2)
        angle = 2 * np.pi / 3 * np.arange(antennas) + angle[0] + angle / 200
    else:
        radius = rank ** rng.uniform(0.5, 1.2)
    offsets = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return offsets * extent / np.linalg.norm(offsets[:, None] - offsets, axis=-1).max()


def equatorial(offsets: Array, latitude: float) -> Array:
    """East and north offsets as Earth-fixed x, y, z for a site on the prime meridian."""
    east, north = offsets.T
    return np.stack([-np.sin(latitude) * north, east, np.cos(latitude) * north], axis=1)


def generate_antennas(rng: np.random.Generator, layout: str, count: int, extent: float) -> Antennas:
    site = EARTH_RADIUS * np.array([math.cos(LATITUDE), 0, math.sin(LATITUDE)])
    positions = site + equatorial(generate_layout(rng, layout, count, extent), LATITUDE)
    return Antennas(positions, [DEFAULT_DIAMETER] * count, [f"A{i:03d}" for i in range(count)])


def track(positions: Array, hour_angles: Array, declination: float) -> Array:
    """UVW in metres, [time, baseline, 3], at Greenwich hour angles; pairs as in `np.triu_indices`."""
    first, second = np.triu_indices(len(positions), 1)
    sin, cos, zero = np.sin(hour_angles), np.cos(hour_angles), np.zeros_like(hour_angles)
    towards = np.stack(
        [np.cos(declination) * cos, -np.cos(declination) * sin, zero + np.sin(declination)], -1
    )
    east = np.stack([sin, cos, zero], axis=-1)
    axes = np.stack([east, np.cross(towards, east), towards], axis=-1)
    return (positions[first] - positions[second]) @ axes
