"""What a Measurement Set holds, and which part of it is selected. Reads no visibilities."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from casacore import tables

from pfb_airi.core import Array, Direction
from pfb_airi.errors import InputError
from pfb_airi.io.stores import Observation

log = logging.getLogger(__name__)
_FRAMES = {"J2000": "fk5", "ICRS": "icrs", "B1950": "fk4", "B1950_VLA": "fk4"}
_SPECTRAL_FRAMES = (
    "SOURCE",
    "LSRK",
    "LSRD",
    "BARYCENT",
    "GEOCENTR",
    "TOPOCENT",
    "GALACTOC",
    "LOCALGRP",
    "CMBDIPOL",
)
_HANDS = {
    (9, 12): (10, 11),
    (5, 8): (6, 7),
    (1,): (),
}  # casacore's codes: XX YY, RR LL, I; and the cross hands
_PROBED_ROWS = 64
LONGEST_BASELINE = 1e10  # metres: beyond any orbit in use


class Selection(Protocol):
    @property
    def column(self) -> str | None: ...
    @property
    def field(self) -> str | None: ...
    @property
    def spws(self) -> list[range] | None: ...
    @property
    def channels(self) -> list[range] | None: ...
    @property
    def scans(self) -> list[range] | None: ...
    @property
    def min_frequency(self) -> float | None: ...
    @property
    def max_frequency(self) -> float | None: ...


@dataclass(frozen=True)
class Window:
    """The selected rows and channels of one DATA_DESC_ID."""

    description_id: int
    spw: int
    rows: Array
    shape: tuple[int, int]  # of a cell: channels, correlations
    channels: Array  # indices, by ascending frequency
    frequency: Array
    width: Array
    hands: tuple[int, ...]  # indices of the parallel hands, or of a lone I
    cross_hands: tuple[int, ...]


@dataclass(frozen=True)
class Layout:
    path: Path
    field: int
    windows: list[Window]
    observation: Observation
    nominal_centre: Direction  # as FIELD gives it, before any beam offset
    scan_filter: str  # the choice of scans, to append to a TaQL condition


@contextmanager
def open_table(path: Path, subtable: str = "") -> Iterator[Any]:
    """Read-only and without a lock, so that another program's open table never makes us wait."""
    try:
        table = tables.table(str(path / subtable), ack=False, lockoptions="usernoread")
    except RuntimeError as error:
        raise InputError(f"{path} is not a Measurement Set: {error}") from error
    try:
        yield table
    except RuntimeError as error:
        raise InputError(f"cannot read {path / subtable}: {error}") from error
    finally:
        table.close()


def _within(values: Array, spans: list[range] | None) -> Array:
    if spans is None:
        return np.ones(len(values), bool)
    return np.any([(values >= span.start) & (values < span.stop) for span in spans], axis=0)


def _choose_field(path: Path, present: list[int], wanted: str | None) -> int:
    with open_table(path, "FIELD") as table:
        names = table.getcol("NAME")
    if not all(0 <= field < len(names) for field in present):
        raise InputError(f"{path} has rows of a field that its FIELD table lacks")
    listing = ", ".join(f"{field} ({names[field]})" for field in present)
    matches = present
    if wanted is not None:
        matches = [field for field in present if wanted.strip() == str(field)]
        matches = matches or [field for field in present if wanted.strip() == names[field].strip()]
    if not matches:
        raise InputError(f"{path} has no data for field {wanted}; its fields are {listing}")
    if len(matches) > 1:
        raise InputError(f"{path} has several fields, so choose an id with --field: {listing}")
    return matches[0]


def _field_direction(path: Path, field: int) -> tuple[Direction, str]:
    with open_table(path, "FIELD") as table:
        measure = table.getcolkeyword("PHASE_DIR", "MEASINFO")
        frame = measure.get("Ref", "J2000")
        if "VarRefCol" in measure:
            frame = table.getcell(measure["VarRefCol"], field)
            if not isinstance(frame, str):
                frame = dict(zip(measure["TabRefCodes"], measure["TabRefTypes"], strict=True))[frame]
        if frame not in _FRAMES:
            raise InputError(
                f"{path} has its phase centre in {frame}: only {', '.join(_FRAMES)} can be imaged"
            )
        ra, dec = table.getcell("PHASE_DIR", field)[0]
        return Direction(float(ra) % math.tau, float(dec), _FRAMES[frame]), table.getcell("NAME", field)


def _askap_beam(path: Path, centre: Direction, beams: Array, antenna: int, time: float) -> Direction:
    """The archive's FIELD is the footprint's centre; the data are phased to the beam's."""
    with open_table(path, "FEED") as table:
        if not table.nrows():
            return centre
        if len(beams) > 1:
            raise InputError(
                f"{path} holds ASKAP beams {beams.tolist()}: split it into one set for each beam"
            )
        rows = np.flatnonzero(table.getcol("FEED_ID") == beams[0])
        if not rows.size:
            raise InputError(f"{path} has no FEED row for its beam, {beams[0]}, so its position is unknown")
        late = np.abs(table.getcol("TIME")[rows] - time) - table.getcol("INTERVAL")[rows] / 2
        best = np.lexsort((table.getcol("ANTENNA_ID")[rows] != antenna, late.clip(0)))[0]
        west, north = table.getcell("BEAM_OFFSET", rows[best])[0]
    if not (west or north):
        return centre
    x, y, z = Direction(-west, north).axes()[2][[1, 2, 0]] @ centre.axes()
    beam = Direction(math.atan2(y, x) % math.tau, math.asin(z), centre.frame)
    log.info("%s: ASKAP beam %d is offset from FIELD; its centre is %s", path.name, beams[0], beam)
    return beam


def _window(path: Path, description_id: int, rows: Array, selection: Selection) -> Window | None:
    with open_table(path, "DATA_DESCRIPTION") as table:
        spw, polarisation = (
            table.getcell(name, description_id) for name in ("SPECTRAL_WINDOW_ID", "POLARIZATION_ID")
        )
    with open_table(path, "SPECTRAL_WINDOW") as table:
        frequency, width = table.getcell("CHAN_FREQ", spw), np.abs(table.getcell("CHAN_WIDTH", spw))
    with open_table(path, "POLARIZATION") as table:
        types = table.getcell("CORR_TYPE", polarisation).tolist()
    wanted = _within(np.arange(len(frequency)), selection.channels) & _within(np.array([spw]), selection.spws)
    wanted &= (frequency >= (selection.min_frequency or 1)) & (frequency <= (selection.max_frequency or 1e20))
    channels = np.flatnonzero(wanted)[np.argsort(frequency[wanted], kind="stable")]
    if not channels.size:
        return None
    for hands, cross in _HANDS.items():
        if set(hands) <= set(types):
            parallel, crossed = (
                tuple(types.index(c) for c in codes if c in types) for codes in (hands, cross)
            )
            shape = len(frequency), len(types)
            return Window(
                description_id,
                spw,
                rows,
                shape,
                channels,
                frequency[channels],
                width[channels],
                parallel,
                crossed,
            )
    raise InputError(f"window {spw} of {path} cannot give Stokes I: it needs XX and YY, RR and LL, or I")


def _observation(path: Path, centre: Direction, target: str, start: float, spw: int) -> Observation:
    with open_table(path, "OBSERVATION") as table:
        telescope = table.getcell("TELESCOPE_NAME", 0).strip() if table.nrows() else ""
    with open_table(path, "ANTENNA") as table:
        dish = float(np.median(table.getcol("DISH_DIAMETER"))) if table.nrows() else 0.0
    with open_table(path, "SPECTRAL_WINDOW") as table:
        frame = dict(enumerate(_SPECTRAL_FRAMES)).get(table.getcell("MEAS_FREQ_REF", spw), "TOPOCENT")
    return Observation(centre, centre, telescope, target, start, frame, dish)


def inspect_ms(path: Path, selection: Selection) -> Layout:
    with open_table(path) as table:
        if not {"UVW", "FIELD_ID", "DATA_DESC_ID", "FLAG"} <= set(table.colnames()):
            raise InputError(f"{path} is a table, but not a Measurement Set")
        if not table.nrows():
            raise InputError(f"{path} has no rows")
        fields, descriptions = table.getcol("FIELD_ID"), table.getcol("DATA_DESC_ID")
        wanted = _within(table.getcol("SCAN_NUMBER"), selection.scans) if selection.scans else fields >= 0
        if not wanted.any():
            raise InputError(
                f"the selection is empty: {path} has scans {np.unique(table.getcol('SCAN_NUMBER')).tolist()}"
            )
        field = _choose_field(path, np.flatnonzero(np.bincount(fields[wanted])).tolist(), selection.field)
        wanted &= fields == field
        found = (
            _window(path, index, np.flatnonzero(wanted & (descriptions == index)), selection)
            for index in np.flatnonzero(np.bincount(descriptions[wanted])).tolist()
        )
        windows = [window for window in found if window]
        nominal, target = _field_direction(path, field)
        probed = _spread(np.flatnonzero(wanted))
        times = [table.getcell("TIME", row) for row in probed]
        observation = _observation(path, nominal, target, min(times), windows[0].spw if windows else 0)
        if observation.telescope.upper() == "ASKAP":
            beams, antenna = (
                np.unique([table.getcell("FEED1", row) for row in probed]),
                table.getcell("ANTENNA1", probed[0]),
            )
            centre = _askap_beam(path, nominal, beams, antenna, float(np.median(times)))
            observation = replace(observation, centre=centre, pointing=centre)
    scans = " OR ".join(
        f"(SCAN_NUMBER >= {span.start} AND SCAN_NUMBER < {span.stop})" for span in selection.scans or []
    )
    return Layout(path, field, windows, observation, nominal, scans and f" AND ({scans})")


def inspect_all(paths: list[Path], selection: Selection) -> list[Layout]:
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("the same Measurement Set is given twice")
    layouts = [layout for path in paths if (layout := inspect_ms(path, selection)).windows]
    if not layouts:
        raise InputError(
            "the selection is empty: no channel is in the chosen windows, channels and frequencies"
        )
    return layouts


def _spread(rows: Array) -> list[int]:
    return np.unique(rows[np.linspace(0, len(rows) - 1, _PROBED_ROWS).astype(int)]).tolist()


def is_filled(table: Any, column: str, window: Window) -> bool:
    """Whether a column has values here. An unfilled one has undefined cells, or reads as zeros."""
    rows = _spread(window.rows)
    if column not in table.colnames() or not all(table.iscelldefined(column, row) for row in rows):
        return False
    if any(np.any(table.getcell(column, row)) for row in rows):
        return True
    with table.selectrows(window.rows) as selected:
        step = max(1, 2**20 // window.shape[0])
        return any(selected.getcol(column, start, step).any() for start in range(0, len(window.rows), step))


def data_column(layout: Layout, wanted: str | None) -> str:
    with open_table(layout.path) as table:
        for column in [wanted] if wanted else ["CORRECTED_DATA", "DATA"]:
            if any(is_filled(table, column, window) for window in layout.windows):
                if "complex" not in table.coldatatype(column):
                    raise InputError(f"column {column} of {layout.path} does not hold visibilities")
                return column
        if column in table.colnames():
            raise InputError(f"column {column} of {layout.path} is empty or all zero")
        names = [name for name in table.colnames() if "complex" in table.coldatatype(name)]
        raise InputError(
            f"{layout.path} has no column {column}; it has {', '.join(names) or 'no data column'}"
        )


def weight_column(layout: Layout, window: Window, wanted: str | None) -> str | None:
    """The most detailed record of the noise; None if there is none."""
    with open_table(layout.path) as table:
        if wanted:
            if not is_filled(table, wanted, window) or table.coldatatype(wanted) not in ("float", "double"):
                raise InputError(f"{layout.path} has no weights in a column {wanted}")
            return wanted
        if is_filled(table, "WEIGHT_SPECTRUM", window):
            return "WEIGHT_SPECTRUM"
        weighted = is_filled(table, "WEIGHT", window)
        placeholder = (
            not weighted or np.ptp([table.getcell("WEIGHT", row) for row in _spread(window.rows)]) == 0
        )
        if placeholder and is_filled(table, "SIGMA_SPECTRUM", window):
            return "SIGMA_SPECTRUM"
        return "WEIGHT" if weighted else "SIGMA" if is_filled(table, "SIGMA", window) else None
