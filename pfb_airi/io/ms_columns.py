"""Which columns of a Measurement Set hold its data and its weights."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from casacore import tables

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io.ms_tables import open_table

if TYPE_CHECKING:
    from pfb_airi.io.ms_layout import Layout, Window

log = logging.getLogger(__name__)
_PROBED_ROWS = 64


@dataclass(frozen=True)
class WeightColumn:
    name: str
    shape: tuple[int, int]  # of a cell, as channels and correlations; 1 along an axis that it lacks
    axes: int  # how many of them it has

    @property
    def is_sigma(self) -> bool:
        return "SIGMA" in self.name


def spread(rows: Array) -> list[int]:
    """A few of the rows, evenly spaced."""
    return np.unique(rows[np.linspace(0, len(rows) - 1, _PROBED_ROWS).astype(int)]).tolist()


def _any_row(table: Any, rows: Array | None, condition: str, column: str) -> bool:
    """Whether a TaQL condition, with {0} for the column, holds in one of these rows or of all."""
    where = condition.format(re.sub(r"(^.|\W)", r"\\\1", column))
    searched = table if rows is None else table.selectrows(rows)
    try:
        with tables.taql(f"SELECT FROM $1 WHERE {where} LIMIT 1", tables=[searched]) as found:
            return bool(found.nrows())
    finally:
        if searched is not table:
            searched.close()


def _has_values(table: Any, column: str, rows: Array | None = None) -> bool:
    """Whether any cell was written. One that was not is undefined, or reads as zeros."""
    if column not in table.colnames():
        return False
    probed = spread(np.arange(table.nrows()) if rows is None else rows)
    if any(table.iscelldefined(column, row) and np.any(table.getcell(column, row)) for row in probed):
        return True
    return _any_row(table, rows, "ISDEFINED({0}) && ANY({0} != 0)", column)


def _has_gaps(table: Any, column: str, rows: Array) -> bool:
    """Whether any cell is undefined, which a scalar or an array of fixed shape never is."""
    return table.isvarcol(column) and _any_row(table, rows, "!ISDEFINED({0})", column)


def _default_column(paths: Iterable[Path]) -> str:
    """DATA is usually not calibrated, so it is passed over if any row of any set has been corrected."""
    for path in paths:
        with open_table(path) as table:
            if _has_values(table, "CORRECTED_DATA"):
                return "CORRECTED_DATA"
    return "DATA"


def _choose_data(path: Path, windows: list[Window], names: list[str], advice: str) -> str:
    with open_table(path) as table:
        columns = [name for name in table.colnames() if "complex" in table.coldatatype(name)]
        for name in names:
            if name in table.colnames() and name not in columns:
                raise InputError(f"column {name} of {path} does not hold visibilities")
        column = next((name for name in names[:-1] if _has_values(table, name)), names[-1])
        if column not in columns:
            listing = ", ".join(columns) or "no data column"
            raise InputError(f"{path} has no column {column}; it has {listing}{advice}")
        if not any(_has_values(table, column, window.rows) for window in windows):
            raise InputError(f"column {column} of {path} is empty or all zero in the selection{advice}")
        for window in windows:
            if _has_gaps(table, column, window.rows):
                raise InputError(
                    f"column {column} of {path} is only partly written: rows of window {window.spw} "
                    "have no values, so fill them or leave them out with --spws or --scans"
                )
    return column


def data_columns(layouts: list[Layout], wanted: str | None) -> list[str]:
    """The column to read in each set. If `wanted` lists several, a set takes the first that it has filled."""
    windows: dict[Path, list[Window]] = defaultdict(list)  # the pointings of one set share its column
    for layout in layouts:
        windows[layout.path] += layout.windows
    names = [name.strip() for name in wanted.split(",")] if wanted else [_default_column(windows)]
    advice = ""
    if not wanted and names == ["CORRECTED_DATA"]:
        choice = "CORRECTED_DATA,DATA" if len(windows) > 1 else "DATA"
        advice = f". Other data were corrected, so DATA is read only if you give --column {choice}"
    chosen = {path: _choose_data(path, own, names, advice) for path, own in windows.items()}
    return [chosen[layout.path] for layout in layouts]


def data_column(layout: Layout, wanted: str | None) -> str:
    return data_columns([layout], wanted)[0]


def _described(table: Any, name: str, path: Path, window: Window) -> WeightColumn:
    """Find which of the window's axes the cells of a column have."""
    cell, (channels, correlations) = np.shape(table.getcell(name, window.rows[0])), window.shape
    label = f"column {name} of {path}"
    shape = cell or (1, 1)
    if len(cell) == 1:
        by_channel = cell[0] == channels
        if by_channel and channels == correlations > 1:
            by_channel = name == "IMAGING_WEIGHT" or "SPECTRUM" in name
            if not by_channel and name not in ("WEIGHT", "SIGMA"):
                raise InputError(
                    f"{label} has {channels} values in a row, which could be for the channels or for the "
                    "correlations: give it both axes"
                )
        shape = (cell[0], 1) if by_channel else (1, cell[0])
    if len(shape) != 2 or shape[0] not in (1, channels) or shape[1] not in (1, correlations):
        raise InputError(
            f"{label} has cells of shape {list(cell)}, but window {window.spw} has {channels} channels and "
            f"{correlations} correlations: choose another with --weight-column"
        )
    return WeightColumn(name, (shape[0], shape[1]), len(cell))


def _weight_column(path: Path, window: Window, wanted: str | None) -> WeightColumn | None:
    """The most detailed record of the noise; None if there is none."""

    def usable(name: str) -> bool:
        if not _has_values(table, name, window.rows):
            return False
        if not _has_gaps(table, name, window.rows):
            return True
        problem = f"column {name} of {path} is only partly written in window {window.spw}"
        if wanted:
            raise InputError(problem)
        log.warning("%s, so it is not used", problem)
        return False

    with open_table(path) as table:
        name = wanted
        if wanted:
            real = wanted in table.colnames() and table.coldatatype(wanted) in ("float", "double")
            if not (real and usable(wanted)):
                raise InputError(f"{path} has no weights in a column {wanted}")
        elif usable("WEIGHT_SPECTRUM"):
            name = "WEIGHT_SPECTRUM"
        else:
            weighted = usable("WEIGHT")
            probed = [table.getcell("WEIGHT", row) for row in spread(window.rows)] if weighted else [[0]]
            placeholder = np.ptp(np.concatenate(probed)) == 0
            if placeholder and usable("SIGMA_SPECTRUM"):
                name = "SIGMA_SPECTRUM"
            else:
                name = "WEIGHT" if weighted else "SIGMA" if usable("SIGMA") else None
        return _described(table, name, path, window) if name else None


def weight_columns(layouts: list[Layout], wanted: str | None) -> dict[tuple[Path, int], WeightColumn | None]:
    """By set and DATA_DESC_ID. A window's pointings share one column, so that their weights compare."""
    shared = defaultdict(list)
    for layout in layouts:
        for window in layout.windows:
            shared[layout.path, window.description_id].append(window)
    return {
        key: _weight_column(key[0], replace(own[0], rows=np.concatenate([w.rows for w in own])), wanted)
        for key, own in shared.items()
    }
