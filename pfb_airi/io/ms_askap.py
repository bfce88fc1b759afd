"""Where ASKAP's beams point and how its feeds are turned, both of which are in the FEED table."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pfb_airi.core import Array, Direction
from pfb_airi.errors import InputError
from pfb_airi.io.ms_columns import spread
from pfb_airi.io.ms_fields import Field
from pfb_airi.io.ms_tables import open_table
from pfb_airi.operators.rephase import direction_of
from pfb_airi.operators.stokes import responses

# FixMS's fix_ms_corrs keeps the feeds' true angles in this column when it turns the data to the sky's frame.
_ORIGINAL_ANGLE = "INSTRUMENT_RECEPTOR_ANGLE"
_ORIGINAL_DATA = "INSTRUMENT_DATA"  # flint's name for the data that it gives to that program
_SAME_ANGLE = 1e-3  # radians


def is_askap(telescope: str) -> bool:
    return telescope.upper() == "ASKAP"


def _shift(direction: Direction, east: float, north: float) -> Direction:
    """Move north along the meridian, then east along a great circle, as casacore's true-angle shift does."""
    offset = np.array([math.sin(east), math.cos(east) * math.sin(north), math.cos(east) * math.cos(north)])
    return direction_of(offset @ direction.axes(), direction.frame)


@dataclass(frozen=True)
class Beam:
    """One of the beams that the phased-array feeds form."""

    number: int  # as in FEED1
    field: Field  # moved to the beam's centre
    # Of its X feeds on the sky, east of north; None if the antennas differ or the angle is not recorded.
    feed_angle: float | None
    was_turned: bool  # whether fix_ms_corrs has been run on the set


def has_beams(path: Path, telescope: str) -> bool:
    if not is_askap(telescope):
        return False
    with open_table(path, "FEED") as table:
        return bool(table.nrows())


def _instrument_angle(table: Any, rows: list[int]) -> float | None:
    column = _ORIGINAL_ANGLE if _ORIGINAL_ANGLE in table.colnames() else "RECEPTOR_ANGLE"
    if not all(table.iscelldefined(column, row) for row in rows):
        return None
    angles = np.array([table.getcell(column, row)[0] for row in rows])
    # With r for this angle, FixMS forms Q = (XX - YY) cos 2r + (XY + YX) sin 2r, which is what feeds at
    # r west of north would need.
    return 0.0 - float(angles[0]) if np.ptp(angles) < _SAME_ANGLE else None


def beam(path: Path, field: Field, number: int, antenna: int, times: Array) -> Beam:
    """The archive's FIELD is the footprint's centre; the data are phased to the beam's."""
    with open_table(path, "FEED") as table:
        rows = np.flatnonzero(table.getcol("FEED_ID") == number)
        if not rows.size:
            raise InputError(f"{path} has no FEED row for its beam, {number}, so its position is unknown")
        middle, reach = table.getcol("TIME")[rows], table.getcol("INTERVAL")[rows] / 2
        late = np.abs(middle - np.median(times)) - reach
        best = rows[np.lexsort((table.getcol("ANTENNA_ID")[rows] != antenna, late.clip(0)))[0]]
        west, north = table.getcell("BEAM_OFFSET", best)[0]
        in_force = (middle + reach > times.min()) & (middle - reach < times.max()) | (late == late.min())
        angle, was_turned = (
            _instrument_angle(table, rows[in_force].tolist()),
            _ORIGINAL_ANGLE in table.colnames(),
        )
    if west or north:
        centre, pointing = (_shift(direction, -west, north) for direction in (field.centre, field.pointing))
        field = replace(field, centre=centre, pointing=pointing)
    return Beam(number, field, angle, was_turned)


def _is_turned_copy(
    table: Any, columns: tuple[str, str], angle: float, rows: Array, names: tuple[str, ...]
) -> bool:
    """Whether the second column is the first turned to the sky's frame, and perhaps doubled."""
    if not set(columns) <= set(table.colnames()):
        return False
    probed = [row for row in spread(rows) if all(table.iscelldefined(name, row) for name in columns)]
    if not probed:
        return False
    original, copy = (np.concatenate([table.getcell(name, row) for row in probed]) for name in columns)
    used = np.isfinite(original + copy).all(axis=1) & original.any(axis=1)
    turned = original[used] @ (responses(names) @ np.linalg.pinv(responses(names, angle))).T
    tolerance = 1e-4 * np.abs(turned).max(axis=1, keepdims=True)
    return bool(used.any()) and any((np.abs(copy[used] - k * turned) <= tolerance).all() for k in (1, 2))


def feed_angle(
    path: Path, own: Beam, column: str, rows: Array, correlations: tuple[str, ...]
) -> float | None:
    """The angle of the feeds in one data column; None if the set does not show whether it was turned."""
    with open_table(path) as table:
        original = _ORIGINAL_DATA if _ORIGINAL_DATA in table.colnames() else "DATA"
        if own.was_turned and column in {"DATA", "CORRECTED_DATA"} - {original}:
            return 0.0
        if own.feed_angle is None or column == _ORIGINAL_DATA or (column == original and not own.was_turned):
            return own.feed_angle
        # Only the data can settle the other cases. Splitting a set moves the turned data to DATA, and
        # early versions of fix_ms_corrs left no mark.
        copy = "CORRECTED_DATA" if column == original else column
        if _is_turned_copy(table, (original, copy), own.feed_angle, rows, correlations):
            return own.feed_angle if column == original else 0.0
    return None
