"""Writing visibility columns of an existing Measurement Set.

One process writes, through casacore itself: concurrent writers can lose rows of a column.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from casacore import tables

from pfb_airi.core import Array
from pfb_airi.errors import InputError, ResourceError

WRITTEN_VALUES = 2**22  # at once


@contextmanager
def locked_for_writing(path: Path) -> Iterator[Any]:
    # The mode is checked as well, because root may write to anything.
    if not all(
        os.access(item, os.W_OK) and item.stat().st_mode & 0o222 for item in (path, path / "table.dat")
    ):
        raise InputError(f"{path} is read-only")
    try:
        table = tables.table(str(path), readonly=False, ack=False, lockoptions="permanent")
    except RuntimeError as error:
        raise InputError(f"cannot write to {path}; is it locked by another program? {error}") from error
    try:
        try:
            if not (table.haslock() or table.lock(nattempts=1)):
                raise InputError(f"cannot write to {path}: it is locked by another program")
            yield table
        finally:
            table.close()
    except RuntimeError as error:
        kind = ResourceError if "No space left" in str(error) or "quota" in str(error) else InputError
        raise kind(f"cannot write to {path}: {error}") from error


def row_chunks(rows: Array, values_per_row: int, values: int = WRITTEN_VALUES) -> list[Array]:
    return np.array_split(rows, min(len(rows), -(-len(rows) * values_per_row // values)))


def add_column(table: Any, name: str, like: str, copy: bool) -> None:
    """A column with the shapes and type of `like`, holding its values or zeros."""
    template = table.getcoldesc(like)
    shape = list(template.get("shape", []))
    manager = "TiledColumnStMan" if shape else "TiledShapeStMan"
    channels, correlations = table.getcell("FLAG", 0).shape
    # A manager keeps its name when its column is renamed, so names can be taken.
    taken = {info["NAME"] for info in table.getdminfo().values()}
    group = next(label for n in range(len(taken) + 1) if (label := f"PfbAiriTiles{n}") not in taken)
    tile = np.array([correlations, channels, max(1, 2**15 // (channels * correlations))], np.int32)
    description = tables.makearrcoldesc(name, 0j, 2, shape, manager, group, valuetype=template["valueType"])
    table.addcols(
        tables.maketabdesc(description), {"TYPE": manager, "NAME": group, "SPEC": {"DEFAULTTILESHAPE": tile}}
    )
    if shape and not copy:
        return  # which reads as zeros
    windows = table.getcol("DATA_DESC_ID")
    for window in np.unique(windows):
        rows = np.flatnonzero(windows == window)
        for chunk in row_chunks(rows, table.getcell("FLAG", rows[0]).size):
            with table.selectrows(chunk) as part:
                values = part.getcol(like)
                part.putcol(name, values if copy else np.zeros_like(values))


@contextmanager
def output_column(table: Any, name: str, like: str, copy: bool) -> Iterator[str]:
    """Yields the column to write to. A new one takes its name only when it is complete."""
    if name in table.colnames():
        yield name
        return
    partial = f"{name}_PFB_AIRI_PARTIAL"
    if partial in table.colnames():
        table.removecols(partial)
    try:
        add_column(table, partial, like, copy)
        yield partial
        table.renamecol(partial, name)
    finally:
        if partial in table.colnames():
            table.removecols(partial)


def put_channels(part: Any, column: str, values: Array, channels: Array, shape: tuple[int, int]) -> None:
    """Write [row, channel, correlation] to these channels of a table's rows, and keep the others."""
    if np.array_equal(channels, np.arange(shape[0])):
        part.putcol(column, values)
        return
    whole = np.zeros((len(values), *shape), values.dtype)
    if len(channels) < shape[0]:
        try:
            whole = part.getcol(column)
        except RuntimeError:  # some cells were never written
            for row in range(len(whole)):
                if part.iscelldefined(column, row):
                    whole[row] = part.getcell(column, row)
    whole[:, channels] = values
    part.putcol(column, whole)
