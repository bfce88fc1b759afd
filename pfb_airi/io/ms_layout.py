"""What a Measurement Set holds, and which part of it is selected. Reads no visibilities."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Direction
from pfb_airi.errors import InputError
from pfb_airi.io import ms_askap, ms_columns, ms_fields, ms_subtables
from pfb_airi.io.ms_columns import data_column as data_column
from pfb_airi.io.ms_fields import Field, NothingSelected
from pfb_airi.io.ms_fields import require_one_field as require_one_field
from pfb_airi.io.ms_rows import RowSelection, chosen_rows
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


class Selection(RowSelection, Protocol):
    @property
    def column(self) -> str | None: ...
    @property
    def field(self) -> str | None: ...
    @property
    def spws(self) -> list[range] | None: ...
    @property
    def channels(self) -> list[range] | None: ...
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

    A set has one for each pointing of a mosaic, each ASKAP beam, and each phase centre of one target.
    """

    path: Path
    fields: tuple[int, ...]
    windows: list[Window]
    observation: Observation  # its Stokes convention is the recorded one, or else the mean
    nominal_centre: Direction  # as FIELD gives it, before any beam offset
    row_filter: str  # the choice of fields, scans and times in the whole set, as a TaQL condition
    recorded_convention: str | None  # "mean" or "sum", if the set says how it was calibrated
    antennas: tuple[str, ...]  # their names, by number
    times: Array  # the distinct ones, in MJD seconds
    beam: ms_askap.Beam | None
    is_alone: bool  # whether it holds all the selected rows of its set

    @property
    def longest_wavelength(self) -> float:
        return LIGHT_SPEED / min(float(window.frequency[0]) for window in self.windows)


def _within(values: Array, spans: list[range] | None) -> Array:
    if spans is None:
        return np.ones(len(values), bool)
    return np.any([(values >= span.start) & (values < span.stop) for span in spans], axis=0)


def _present(ids: Array) -> list[int]:
    return np.flatnonzero(np.bincount(ids)).tolist()


def _window(path: Path, description_id: int, selection: Selection) -> Window | None:
    """A window without rows as yet; None if none of its channels is selected."""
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
        rows=np.zeros(0, int),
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


def _alike(first: Field, second: Field) -> bool:
    """Whether two fields differ by no more than rounding, so that their rows can be read together."""
    pairs = (first.centre, second.centre), (first.pointing, second.pointing)
    # The declinations are compared first because that is quick, and a mosaic has many pairs of fields.
    return abs(first.centre.dec - second.centre.dec) < 1e-13 and all(
        one.frame == other.frame and ms_fields.separation(one, other) < 1e-14 for one, other in pairs
    )


def _grouped(fields: list[Field]) -> list[list[Field]]:
    groups: list[list[Field]] = []
    for field in fields:
        if group := next((group for group in groups if _alike(field, group[0])), None):
            group.append(field)
        else:
            groups.append([field])
    return groups


def _split(rows: Array, values: Array) -> Iterator[tuple[int, Array]]:
    """Each value that these rows have in a column, with its rows in their stored order."""
    own = values[rows]
    order = np.argsort(own, kind="stable")
    for part in np.split(order, np.flatnonzero(np.diff(own[order])) + 1) if rows.size else []:
        yield int(own[part[0]]), rows[part]


def _layouts(
    path: Path, table: Any, ids: Array, descriptions: Array, rows: Array, condition: str, selection: Selection
) -> list[Layout]:
    """Share out the `rows` that meet a TaQL `condition`. Each column is read once, for all fields."""
    telescope = ms_subtables.telescope(path)
    fields = ms_fields.choose_fields(
        path, _present(ids[rows]), selection.field, telescope.dish, ms_subtables.shortest_wavelength(path)
    )
    groups, group_of = _grouped(fields), np.full(ids.max() + 1, -1)
    for index, group in enumerate(groups):
        group_of[[field.id for field in group]] = index
    rows = rows[group_of[ids[rows]] >= 0]
    windows = {index: w for index in _present(descriptions[rows]) if (w := _window(path, index, selection))}
    if not windows:
        return []
    time, first, second = map(table.getcol, ("TIME", "ANTENNA1", "ANTENNA2"))
    has_beams = ms_askap.has_beams(path, telescope.name)
    feeds = table.getcol("FEED1") if has_beams else np.zeros(len(ids), np.int8)
    shares = [
        (groups[index], feed, own)
        for index, of_group in _split(rows, group_of[ids.clip(0)])
        for feed, own in _split(of_group, feeds)
    ]
    convention = _recorded_convention(path, table, list(windows.values()))
    rest = ms_subtables.rest_frequency(
        path, [field.id for field in fields], {w.spw for w in windows.values()}
    )
    highest = max(int(first[rows].max()), int(second[rows].max()))
    unlisted = tuple(map(str, range(len(telescope.antennas), highest + 1)))  # the ANTENNA table lacks them
    layouts, row_filter = [], f"FIELD_ID IN {[field.id for field in fields]}{condition}"
    for group, feed, own in shares:
        filled = [replace(windows[i], rows=part) for i, part in _split(own, descriptions) if i in windows]
        if not filled:
            continue
        beam = ms_askap.beam(path, group[0], feed, first[filled[0].rows[0]], time[own]) if has_beams else None
        field, times = beam.field if beam else group[0], np.unique(time[own])
        observation = Observation(
            centre=field.centre,
            pointing=field.pointing,
            telescope=telescope.name,
            target=field.name,
            start=float(times[0]),
            spectral_frame=filled[0].spectral_frame,
            dish=telescope.dish,
            stokes_convention=convention or "mean",
            rest_frequency=rest,
            feed_angle=None if ms_askap.is_askap(telescope.name) else 0.0,
            position=telescope.position,
        )
        layouts.append(
            Layout(
                path=path,
                fields=tuple(field.id for field in group),
                windows=filled,
                observation=observation,
                nominal_centre=group[0].centre,
                row_filter=row_filter,
                recorded_convention=convention,
                antennas=telescope.antennas + unlisted,
                times=times,
                beam=beam,
                is_alone=len(shares) == 1,
            )
        )
    return layouts


def _inspect(path: Path, selection: Selection) -> list[Layout]:
    with open_table(path) as table:
        if not {"UVW", "FIELD_ID", "DATA_DESC_ID", "FLAG"} <= set(table.colnames()):
            raise InputError(f"{path} is a table, but not a Measurement Set")
        if not table.nrows():
            raise NothingSelected(f"{path} has no rows")
        ids, descriptions = table.getcol("FIELD_ID"), table.getcol("DATA_DESC_ID")
        wanted, condition = chosen_rows(path, table, (ids >= 0) & (descriptions >= 0), selection)
        return _layouts(path, table, ids, descriptions, np.flatnonzero(wanted), condition, selection)


def _with_feed_angles(layouts: list[Layout], wanted: str | None) -> list[Layout]:
    """Give each ASKAP beam the angle that holds for the data column that will be read."""
    if not any(layout.beam for layout in layouts):
        return layouts
    columns = ["DATA"] * len(layouts)
    with suppress(InputError):  # `degrid` can fill a set that has no data, and `init` reports that itself
        columns = ms_columns.data_columns(layouts, wanted)
    found = []
    for layout, column in zip(layouts, columns, strict=True):
        if layout.beam:
            window = layout.windows[0]
            angle = ms_askap.feed_angle(layout.path, layout.beam, column, window.rows, window.correlations)
            layout = replace(layout, observation=replace(layout.observation, feed_angle=angle))
        found.append(layout)
    return found


def inspect_all(paths: list[Path], selection: Selection) -> list[Layout]:
    """Every given set must hold the chosen field and times, though not every member of a concatenation."""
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
    return _with_feed_angles(layouts, selection.column)
