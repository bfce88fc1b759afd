"""Opening the tables of a Measurement Set, which may be a selection or a concatenation of others."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from casacore import tables

from pfb_airi.errors import InputError

log = logging.getLogger(__name__)
# The columns that give a meaning to the ids in the main table.
_DEFINITIONS = {
    "ANTENNA": ("NAME", "DISH_DIAMETER"),
    "DATA_DESCRIPTION": ("SPECTRAL_WINDOW_ID", "POLARIZATION_ID"),
    "FEED": ("FEED_ID", "BEAM_OFFSET"),
    "FIELD": None,  # all of them, since the frames and ephemerides are in columns of any name
    "POLARIZATION": ("CORR_TYPE",),
    "SPECTRAL_WINDOW": ("CHAN_FREQ", "CHAN_WIDTH", "MEAS_FREQ_REF"),
}
CONVENTION_KEYWORD = "pyuvdata_polconv"


def _open(name: str, failure: str) -> Any:
    try:
        return tables.table(name, ack=False, lockoptions="usernoread")
    except RuntimeError as error:
        raise InputError(f"{failure}: {error}") from error


@contextmanager
def open_table(path: Path, subtable: str = "") -> Iterator[Any]:
    """Read-only and without a lock, so that another program's open table never makes us wait."""
    with ExitStack() as stack:
        table = _open(str(path), f"{path} is not a Measurement Set")
        stack.callback(table.close)
        if subtable:
            # A selection or a concatenation has no subtables in its folder, only keywords that name them.
            if subtable not in table.keywordnames():
                raise InputError(f"{path} is not a whole Measurement Set: it has no {subtable} table")
            table = _open(table.getkeyword(subtable), f"cannot open the {subtable} table of {path}")
            stack.callback(table.close)
        try:
            yield table
        except RuntimeError as error:
            raise InputError(f"cannot read {path / subtable}: {error}") from error


def wait_for_writers(path: Path) -> None:
    """Return once no other program holds the set's write lock, and say so if that takes a wait."""
    with open_table(path) as table:
        attempts = 1
        while table.lock(write=False, nattempts=attempts) or not table.haslock(write=False):
            if attempts == 1:
                log.warning("%s is locked by another program; waiting until it lets go", path)
            attempts = 2  # from the second attempt on, casacore asks the holder to release the lock
        table.unlock()


def _definitions(path: Path) -> list[Any]:
    with open_table(path) as table:
        present = table.keywordnames()
        found = [table.getkeyword(CONVENTION_KEYWORD) if CONVENTION_KEYWORD in present else None]
    for name in filter(present.__contains__, _DEFINITIONS):
        with open_table(path, name) as table:
            for column in _DEFINITIONS[name] or table.colnames():
                rows = [row for row in range(table.nrows()) if table.iscelldefined(column, row)]
                found.append([np.asarray(table.getcell(column, row)).tobytes() for row in rows])
                found.append(repr(table.getcolkeywords(column)))
    return found


def members(path: Path) -> list[Path]:
    """The sets to read in place of `path`: itself, unless it is a concatenation of unlike sets.

    A virtual concatenation shows only its first member's subtables, so it would give the other
    members' rows the wrong frequencies and directions.
    """
    with open_table(path) as table:
        parts, rows = [Path(name) for name in table.partnames()], table.nrows()
    if parts[0].resolve() == path.resolve() or (path / "SUBMSS").is_dir():
        return [path]  # a plain set, or one of CASA's multi-MSs, whose parts share their subtables
    expanded = [member for part in parts for member in members(part)]
    if len(expanded) == 1:
        return [path]
    first = _definitions(expanded[0])
    if all(_definitions(member) == first for member in expanded[1:]):
        return [path]
    for member in expanded:
        with open_table(member) as table:
            rows -= table.nrows()
    if rows:
        raise InputError(
            f"{path} is a selection from sets with different subtables: give {parts[0]} itself, and select "
            "with --field, --scans or --spws"
        )
    return expanded
