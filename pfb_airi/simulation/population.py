"""Drawing the compact sources of a lifelike field."""

import math
from dataclasses import dataclass

import numpy as np

from pfb_airi.core import Array
from pfb_airi.simulation.sources import Sources

ON_EMISSION_SHARE = 0.08
NEAREST_OUTSIDE = 0.05  # image widths beyond the edge


@dataclass(frozen=True)
class Population:
    count: int  # inside the image
    paired_share: float
    resolved_share: float
    edge_share: float
    outside: int
    outside_distance: float  # of the farthest beyond the edge, in image widths


def _fluxes(rng: np.random.Generator, count: int, faintest: float, peak: float) -> Array:
    """In falling order: `peak`, a few bright sources, and source counts that follow a power law."""
    slope = rng.uniform(0.5, 0.9)
    flux = faintest * (1 - rng.random(count) * (1 - (faintest / peak) ** slope)) ** (-1 / slope)
    bright = min(count // 8, 6)
    flux[1 : 1 + bright] = peak * (faintest / peak) ** rng.uniform(0, 0.6, bright)
    flux[:1] = peak
    return -np.sort(-flux)


def _choose(rng: np.random.Generator, among: Array, count: float) -> Array:
    """Some of these sources. The first are favoured, since faint ones test nothing in an imager."""
    if not len(among):
        return among
    chance = 1 / np.sqrt(1 + np.arange(len(among)))
    return rng.choice(among, min(math.ceil(count), len(among)), replace=False, p=chance / chance.sum())


def _beside_edge(rng: np.random.Generator, size: int, beyond: Array) -> Array:
    """Places [source, 2] that are so many pixels beyond the outermost ones, on any side."""
    count = len(beyond)
    places = rng.uniform(0, size - 1, (count, 2))
    places[np.arange(count), rng.integers(2, size=count)] = np.where(
        rng.random(count) < 0.5, -beyond, size - 1 + beyond
    )
    return places


def _inside(
    rng: np.random.Generator, population: Population, flux: Array, emission: Array, fringe: float
) -> tuple[Array, Array]:
    """The places and fluxes of the sources in the image. Some are moved to places that are hard to image."""
    count, size, flux = population.count, len(emission), flux.copy()
    places = rng.uniform(0.02, 0.98, (count, 2)) * (size - 1)
    # The faintest sources make way for the companions of others.
    single = np.arange(count - min(math.ceil(population.paired_share * count), count // 2))
    if emission.any():
        chosen, chance = _choose(rng, single, ON_EMISSION_SHARE * count), emission.ravel() / emission.sum()
        y, x = np.unravel_index(rng.choice(emission.size, len(chosen), p=chance), emission.shape)
        places[chosen] = np.stack([x, y], axis=1) + rng.uniform(-0.5, 0.5, (len(chosen), 2))
    chosen = _choose(rng, single, population.edge_share * count)
    places[chosen] = _beside_edge(rng, size, -rng.uniform(0, 1.5 * fringe, len(chosen)))
    hosts = _choose(rng, single, count - len(single))
    offset = fringe * rng.uniform(0.5, 2.5, len(hosts)) * np.exp(2j * np.pi * rng.random(len(hosts)))
    places[len(single) :] = places[hosts] + np.stack([offset.real, offset.imag], axis=1)
    flux[len(single) :] = flux[hosts] * 10 ** rng.uniform(-1.3, 0, len(hosts))
    # A source that was moved past the edge is reflected back.
    return size - 1 - np.abs(size - 1 - np.abs(places)), flux


def draw_sources(
    rng: np.random.Generator,
    population: Population,
    emission: Array,
    faintest: float,
    peak: float,
    fringe: float,
) -> Sources:
    """The sources of a square image that holds this extended `emission`; the first is the brightest.

    `fringe` is the period of the finest fringe in pixels, which sets what is close and what is resolved.
    """
    inner, outer, size = population.count, population.outside, len(emission)
    places, flux = _inside(rng, population, _fluxes(rng, inner, faintest, peak), emission, fringe)
    beyond = size * np.geomspace(population.outside_distance, NEAREST_OUTSIDE, outer)
    count = inner + outer
    major = np.zeros(count)
    resolved = _choose(rng, np.arange(1, inner), population.resolved_share * inner)
    major[resolved] = fringe * 0.25 * 6 ** rng.random(len(resolved))
    # Most sources have the steep spectrum of synchrotron emission, and cores have flat ones.
    alpha = np.where(rng.random(count) < 0.8, rng.normal(0.8, 0.2, count), rng.normal(0, 0.4, count))
    x, y = np.concatenate([places, _beside_edge(rng, size, beyond)]).T
    return Sources(
        x=x,
        y=y,
        flux=np.concatenate([flux, peak * 10 ** rng.uniform(-1.5, 0, outer)]),
        alpha=alpha,
        curvature=np.where(rng.random(count) < 0.4, rng.normal(-0.15, 0.2, count), 0),
        major=major,
        minor=major * rng.uniform(0.3, 1, count),
        angle=np.where(major > 0, rng.uniform(0, np.pi, count), 0),
        optical_depth=np.zeros(count),
    )
