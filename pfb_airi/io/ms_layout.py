"""What a Measurement Set holds, and which part of it is selected. Reads no visibilities."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Direction
from pfb_airi.errors import InputError
from pfb_airi.io import ms_fields
from pfb_airi.io.ms_columns import data_column as data_column
from pfb_airi.io.ms_fields import Field, NothingSelected
from pfb_airi.io.ms_fields import require_one_field as require_one_field
from pfb_airi.io.ms_tables import CONVENTION_KEYWORD, members
from pfb_airi.io.ms_tables import open_table as open_table
from pfb_airi.io.stores import Observation

_SPECTRAL_FRAMES = dict(
    enumerate(
        ("SOURCE", "LSRK", "LSRD", "BARYCENT", "GEOCENTR", "TOPOCENT", "GALACTOC", "LOCALGRP", "CMBDIPOL")
    )
)
_CORRELATIONS = dict(enumerate(("I", "Q", "U", "V", "RR", "RL", "LR", "LL", "XX", "XY", "YX", "YY"), start=1))
# What Stokes I is formed from, best first.
_HANDS = (("XX", "YY"), ("RR", "LL"), ("I",), ("XX",), ("YY",), ("RR",), ("LL",))
_CROSS_HANDS = ("XY", "YX", "RL", "LR")
_CONVENTIONS = {"sum": "sum", "avg": "mean"}  # by pyuvdata's names
LONGEST_BASELINE = 1e10  # metres: beyond any orbit in use


class Selection(Protocol):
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
    hands: tuple[int, ...]  # indices of the parallel hands, or of the one correlation that is taken as I
    cross_hands: tuple[int, ...]
    correlations: tuple[str, ...]  # their names, in the set's order
    spectral_frame: str  # as FITS names it


@dataclass(frozen=True)
class Layout:
    """The selected rows of one set that share a phase centre and a pointing.

    A set has several layouts if its chosen fields are one target at slightly different positions.
    """

    path: Path
    fields: tuple[int, ...]
    windows: list[Window]
    observation: Observation  # its Stokes convention is the recorded one, or else the mean
    nominal_centre: Direction  # as FIELD gives it, before any beam offset
    row_filter: str  # the choice of fields and scans, as a TaQL condition
    recorded_convention: str | None  # "mean" or "sum", if the set says how it was calibrated
    antennas: tuple[str, ...]  # their names, by number

    @property
    def longest_wavelength(self) -> float:
        return LIGHT_SPEED / min(float(window.frequency[0]) for window in self.windows)


def _within(values: Array, spans: list[range] | None) -> Array:
    if spans is None:
        return np.ones(len(values), bool)
    return np.any([(values >= span.start) & (values < span.stop) for span in spans], axis=0)


def _present(ids: Array) -> list[int]:
    return np.flatnonzero(np.bincount(ids)).tolist()


def _window(path: Path, description_id: int, rows: Array, selection: Selection) -> Window | None:
    with open_table(path, "DATA_DESCRIPTION") as table:
        spw, polarisation = (
            table.getcell(name, description_id) for name in ("SPECTRAL_WINDOW_ID", "POLARIZATION_ID")
        )
    with open_table(path, "SPECTRAL_WINDOW") as table:
        frequency, width = table.getcell("CHAN_FREQ", spw), np.abs(table.getcell("CHAN_WIDTH", spw))
        frame = _SPECTRAL_FRAMES.get(table.getcell("MEAS_FREQ_REF", spw), "TOPOCENT")
    with open_table(path, "POLARIZATION") as table:
        names = tuple(_CORRELATIONS.get(code, str(code)) for code in table.getcell("CORR_TYPE", polarisation))
    wanted = _within(np.arange(len(frequency)), selection.channels) & _within(np.array([spw]), selection.spws)
    wanted &= (frequency >= (selection.min_frequency or 1)) & (frequency <= (selection.max_frequency or 1e20))
    channels = np.flatnonzero(wanted)[np.argsort(frequency[wanted], kind="stable")]
    if not channels.size:
        return None
    hands = next((hands for hands in _HANDS if set(hands) <= set(names)), None)
    if hands is None:
        raise InputError(
            f"window {spw} of {path} cannot give Stokes I: it has {', '.join(names)}, and needs XX, YY, RR, "
            "LL or I"
        )
    return Window(
        description_id=description_id,
        spw=spw,
        rows=rows,
        shape=(len(frequency), len(names)),
        channels=channels,
        frequency=frequency[channels],
        width=width[channels],
        hands=tuple(map(names.index, hands)),
        cross_hands=tuple(names.index(name) for name in _CROSS_HANDS if name in names),
        correlations=names,
        spectral_frame=frame,
    )


def _recorded_convention(path: Path, table: Any, windows: list[Window]) -> str | None:
    if CONVENTION_KEYWORD not in table.keywordnames():
        return None
    recorded = str(table.getkeyword(CONVENTION_KEYWORD)).strip().lower()
    if recorded not in _CONVENTIONS:
        raise InputError(f"{path} has {CONVENTION_KEYWORD} = {recorded!r}, which is neither sum nor avg")
    # A set that holds Stokes I itself has already had the convention applied.
    formed = all(window.correlations[window.hands[0]] == "I" for window in windows)
    return "mean" if formed else _CONVENTIONS[recorded]


def _layout(
    path: Path, table: Any, fields: list[Field], wanted: Array, descriptions: Array, selection: Selection
) -> Layout | None:
    """The layout of the `wanted` rows, which belong to these fields; None if no channel is selected."""
    found = (
        _window(path, index, np.flatnonzero(wanted & (descriptions == index)), selection)
        for index in _present(descriptions[wanted])
    )
    if not (windows := [window for window in found if window]):
        return None
    field, times = fields[0], table.getcol("TIME")[wanted]
    with open_table(path, "OBSERVATION") as subtable:
        telescope = subtable.getcell("TELESCOPE_NAME", 0).strip() if subtable.nrows() else ""
    if telescope.upper() == "ASKAP":
        beams, antenna = (
            np.unique(table.getcol("FEED1")[wanted]),
            table.getcell("ANTENNA1", windows[0].rows[0]),
        )
        field = ms_fields.askap_beam(path, field, beams, antenna, float(np.median(times)))
    convention, (antennas, dish) = _recorded_convention(path, table, windows), _antennas(path)
    highest = max(int(table.getcol(name)[wanted].max()) for name in ("ANTENNA1", "ANTENNA2"))
    antennas += tuple(map(str, range(len(antennas), highest + 1)))  # those that the ANTENNA table lacks
    observation = Observation(
        centre=field.centre,
        pointing=field.pointing,
        telescope=telescope,
        target=field.name,
        start=float(times.min()),
        spectral_frame=windows[0].spectral_frame,
        dish=dish,
        stokes_convention=convention or "mean",
    )
    ids = tuple(field.id for field in fields)
    scans = " OR ".join(
        f"(SCAN_NUMBER >= {span.start} AND SCAN_NUMBER < {span.stop})" for span in selection.scans or []
    )
    row_filter = f"FIELD_ID IN {list(ids)}" + (scans and f" AND ({scans})")
    return Layout(path, ids, windows, observation, fields[0].centre, row_filter, convention, antennas)


def _antennas(path: Path) -> tuple[tuple[str, ...], float]:
    """The antennas' names, and their median diameter in metres."""
    with open_table(path, "ANTENNA") as table:
        if not table.nrows():
            return (), 0.0
        return tuple(table.getcol("NAME")), float(np.nan_to_num(np.median(table.getcol("DISH_DIAMETER"))))


def _shortest_wavelength(path: Path) -> float:
    with open_table(path, "SPECTRAL_WINDOW") as table:
        rows = [row for row in range(table.nrows()) if table.iscelldefined("CHAN_FREQ", row)]
        return LIGHT_SPEED / max([1.0, *(float(table.getcell("CHAN_FREQ", row).max()) for row in rows)])


def _alike(first: Field, second: Field) -> bool:
    """Whether two fields differ by no more than rounding, so that their rows can be read together."""
    pairs = (first.centre, second.centre), (first.pointing, second.pointing)
    return all(one.frame == other.frame and ms_fields.separation(one, other) < 1e-14 for one, other in pairs)


def _inspect(path: Path, selection: Selection) -> list[Layout]:
    with open_table(path) as table:
        if not {"UVW", "FIELD_ID", "DATA_DESC_ID", "FLAG"} <= set(table.colnames()):
            raise InputError(f"{path} is a table, but not a Measurement Set")
        if not table.nrows():
            raise NothingSelected(f"{path} has no rows")
        ids, descriptions = table.getcol("FIELD_ID"), table.getcol("DATA_DESC_ID")
        wanted = (ids >= 0) & (descriptions >= 0)
        if selection.scans:
            wanted &= _within(table.getcol("SCAN_NUMBER"), selection.scans)
        if not wanted.any():
            raise NothingSelected(
                f"the selection is empty: {path} has scans {np.unique(table.getcol('SCAN_NUMBER')).tolist()}"
            )
        fields = ms_fields.choose_fields(
            path, _present(ids[wanted]), selection.field, _antennas(path)[1], _shortest_wavelength(path)
        )
        layouts = []
        while fields:
            group = [field for field in fields if _alike(field, fields[0])]
            fields = [field for field in fields if field not in group]
            rows = wanted & np.isin(ids, [field.id for field in group])
            layouts.append(_layout(path, table, group, rows, descriptions, selection))
    return [layout for layout in layouts if layout]


def inspect_all(paths: list[Path], selection: Selection) -> list[Layout]:
    """Every given set must hold the chosen field and scans, though not every member of a concatenation."""
    sets = [members(path) for path in paths]
    resolved = [member.resolve() for parts in sets for member in parts]
    if len(set(resolved)) < len(resolved):
        raise InputError("the same Measurement Set is given twice")
    layouts = []
    for parts in sets:
        empty = []
        for member in parts:
            try:
                layouts += _inspect(member, selection)
            except NothingSelected as error:
                empty.append(error)
        if len(empty) == len(parts):
            raise empty[0]
    if not layouts:
        raise InputError(
            "the selection is empty: no channel is in the chosen windows, channels and frequencies"
        )
    return layouts
