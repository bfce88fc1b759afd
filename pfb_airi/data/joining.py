"""Whether several Measurement Sets can make one image, and what then holds for them together."""

import logging
import math
from dataclasses import replace

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Direction
from pfb_airi.errors import InputError
from pfb_airi.io import ms_fields
from pfb_airi.io.ms_askap import is_askap
from pfb_airi.io.ms_layout import Layout
from pfb_airi.io.stores import Observation, SourceSet
from pfb_airi.operators.rephase import direction_of, in_frame

log = logging.getLogger(__name__)
_SAME_CENTRE = 1e-11  # radians: rounding error in the mean of several directions
_NAMED = 5  # the most fields that a message lists


def _convention(layout: Layout, wanted: str | None) -> str:
    used, recorded = wanted or layout.observation.stokes_convention, layout.recorded_convention
    said = f"{layout.path.name}: Stokes convention I = {'XX + YY' if used == 'sum' else '(XX + YY) / 2'}"
    if recorded == used:
        log.info("%s, as the set records", said)
    elif recorded:
        log.warning("%s, as --stokes-convention asks, though the set records %s", said, recorded)
    elif used == "sum":
        log.info("%s", said)
    elif is_askap(layout.observation.telescope):
        log.info("%s; data as ASKAPsoft left them need --stokes-convention sum", said)
    return used


def _vectors(layouts: list[Layout], name: str) -> Array:
    """Each layout's `pointing` or `centre` as a unit vector, [layout, 3], in the first one's frame."""
    frame = layouts[0].observation.centre.frame
    return np.array([in_frame(getattr(layout.observation, name), frame).axes()[2] for layout in layouts])


def _angles(vectors: Array, towards: Array) -> Array:
    return np.arctan2(np.linalg.norm(np.cross(vectors, towards), axis=-1), vectors @ towards)


def _label(layout: Layout) -> str:
    beam = f"beam {layout.beam.number} of " if layout.beam else ""
    return f"{beam}field {layout.fields[0]} ({layout.observation.target}) of {layout.path}"


def _require_connected(layouts: list[Layout]) -> None:
    """Refuse the fields that no chain of neighbouring pointings ties to the largest group."""
    places = np.stack([_vectors(layouts, "pointing"), _vectors(layouts, "centre")])
    reach = np.array([ms_fields.field_reach(own.observation.dish, own.longest_wavelength) for own in layouts])
    # Sets that were shifted to one phase centre are neighbours too, since that was done to join them.
    apart = np.array(
        [np.min([_angles(places, place) for place in own], axis=(0, 1)) for own in places.swapaxes(0, 1)]
    )
    groups = np.arange(len(layouts))
    for neighbours in apart < np.maximum.outer(reach, reach):
        groups[np.isin(groups, groups[neighbours])] = groups[neighbours].min()
    inside = groups == np.argmax(np.bincount(groups))
    if not (strays := np.flatnonzero(~inside)).size:
        return
    listing = "; ".join(
        f"{_label(layouts[index])} is {math.degrees(apart[index, inside].min()):.3g} deg from the other data"
        for index in strays[:_NAMED]
    )
    more = f"; so are {len(strays) - _NAMED} more" if len(strays) > _NAMED else ""
    raise InputError(
        f"{listing}{more}: over {math.degrees(reach.max()):.3g} degrees is too far apart to be one field or "
        "mosaic, so choose with --field and --ms"
    )


def _distinct_pointings(layouts: list[Layout]) -> Array:
    """Unit vectors, [pointing, 3]."""
    distinct = np.zeros((0, 3))
    for layout, vector in zip(layouts, _vectors(layouts, "pointing"), strict=True):
        own = layout.observation
        shortest = LIGHT_SPEED / max(window.frequency[-1] for window in layout.windows)
        if not (_angles(distinct, vector) < ms_fields.pointing_tolerance(own.dish, shortest)).any():
            distinct = np.vstack([distinct, vector])
        if layout.beam and layout.is_alone and own.centre != layout.nominal_centre:
            log.info(
                "%s: ASKAP beam %d is offset from FIELD, at %s",
                layout.path.name,
                layout.beam.number,
                own.centre,
            )
        if layout.is_alone and not ms_fields.coincide(own.pointing, own.centre, own.dish, shortest):
            log.info("%s: the phase centre was shifted from the pointing, %s", layout.path.name, own.pointing)
    return distinct


def _image_centre(layouts: list[Layout], pointings: Array, wanted: Direction | None) -> Direction:
    first = layouts[0].observation.centre
    if wanted:
        nearest = min(layouts, key=lambda layout: ms_fields.distance(layout.observation, wanted))
        ms_fields.require_one_field(nearest.observation, wanted, nearest.longest_wavelength, "--centre")
    elif len(pointings) == 1:
        return first
    centres = _vectors(layouts, "centre")
    middle = in_frame(wanted, first.frame).axes()[2] if wanted else pointings.mean(axis=0)
    angles = _angles(centres, middle)
    if angles.max() >= math.pi / 2:
        raise InputError(
            f"{_label(layouts[np.argmax(angles)])} is 90 degrees or more from the image's centre, which one "
            "image cannot hold"
        )
    if angles.min() < _SAME_CENTRE and not wanted:
        return in_frame(layouts[np.argmin(angles)].observation.centre, first.frame)
    return wanted or direction_of(middle, first.frame)


def join(
    layouts: list[Layout], centre: Direction | None, convention: str | None
) -> tuple[Observation, list[SourceSet]]:
    """The observation that the images will describe, and each layout's own. None takes the default."""
    _require_connected(layouts)
    pointings = _distinct_pointings(layouts)
    centre = _image_centre(layouts, pointings, centre)
    if len(pointings) > 1:
        log.info("a mosaic of %d pointings, imaged around %s", len(pointings), centre)
    one_of_each = {layout.path: layout for layout in layouts}
    conventions = {path: _convention(layout, convention) for path, layout in one_of_each.items()}
    sets = []
    for layout in layouts:
        own = replace(
            layout.observation,
            centre=in_frame(layout.observation.centre, centre.frame),
            pointing=in_frame(layout.observation.pointing, centre.frame),
            stokes_convention=conventions[layout.path],
        )
        sets.append(SourceSet(layout.path.name, own, layout.antennas))
    angles = [source.observation.feed_angle for source in sets]
    observation = replace(
        sets[0].observation,
        centre=centre,
        pointings=len(pointings),
        start=min(source.observation.start for source in sets),
        # Sets can differ only if the sums are on record, so the mean is then the convention of the others.
        stokes_convention="sum" if set(conventions.values()) == {"sum"} else "mean",
        feed_angle=None if None in angles else angles[0],
    )
    return observation, sets
