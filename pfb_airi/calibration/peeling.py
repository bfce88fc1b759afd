"""Choosing the bright sources that get gains of their own."""

from dataclasses import replace

import numpy as np

from pfb_airi.core import Array
from pfb_airi.operators.gains import Calibration
from pfb_airi.sky import Components

MOST_PEELED = 4
BRIGHT = 100.0  # times the rms of the residual: the flux of a source that is worth a trial
SAME_SOURCE = 0.7  # beams


def _distances(first: Components, second: Components) -> Array:
    return np.linalg.norm(first.position[:, None] - second.position, axis=2)


def _whole(source: Components, components: Components, beam: float) -> Components:
    """All the components at a source's place, as one. Gain errors can split a source into several."""
    near = (_distances(source, components)[0] < SAME_SOURCE * beam) & (components.flux[:, 0] > 0)
    return components[near].blended() if near.any() else source


def _with_sources(calibration: Calibration, sources: Components, directions: list[int]) -> Calibration:
    """`directions` are the old ones whose gains the new ones start from."""
    tables = {
        index: replace(table, values=table.values[directions]) for index, table in calibration.tables.items()
    }
    return Calibration(tables, replace(calibration.peeled, sources=sources))


def following(calibration: Calibration, components: Components, beam: float) -> Calibration:
    """With each peeled source as the sky now has it. `components` are in Jy, and `beam` is in pixels."""
    sources = calibration.peeled.sources
    for index in range(len(sources)):
        sources = sources.with_replaced([index], _whole(sources[[index]], components, beam))
    return replace(calibration, peeled=replace(calibration.peeled, sources=sources))


def with_candidates(calibration: Calibration, components: Components, beam: float, rms: float) -> Calibration:
    """With the brightest sources that are not peeled yet, which start with the field's gains."""
    sources, directions = calibration.peeled.sources, list(range(1 + len(calibration.peeled.sources)))
    for index in np.argsort(-components.flux[:, 0], kind="stable"):
        candidate = components[[index]]
        if len(sources) == MOST_PEELED or candidate.flux[0, 0] < BRIGHT * rms:
            break
        if (_distances(sources, candidate) > 3 * SAME_SOURCE * beam).all():
            sources, directions = sources + _whole(candidate, components, beam), [*directions, 0]
    return _with_sources(calibration, sources, directions)


def keeping(calibration: Calibration, kept: list[int]) -> Calibration:
    """With only these of its peeled sources."""
    return _with_sources(calibration, calibration.peeled.sources[kept], [0, *(index + 1 for index in kept)])
