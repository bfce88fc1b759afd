"""Making, reading and writing the visibility columns of one stored table, whatever manager holds them.

Nothing here saves the table, so a new column does not exist on disk until its owner does.
"""

from pathlib import Path
from typing import Any

import numpy as np
from casacore import tables

from pfb_airi.core import Array
from pfb_airi.io.ms_tables import open_table

WRITTEN_VALUES = 2**20  # the most values that are written in one call
TILE_VALUES = 2**15
DYSCO = "DyscoStMan"


def manager_files(folder: Path, number: int) -> list[Path]:
    """The files of a table's storage manager, such as table.f2, table.f2i and table.f2_TSM1."""
    return [*folder.glob(f"table.f{number}"), *folder.glob(f"table.f{number}[!0-9]*")]


def dysco_block_rows(table: Any) -> int:
    """Dysco compresses rows in blocks, all as long as the table's first integration of one window."""
    changes = [np.diff(table.getcol(name)) != 0 for name in ("TIME", "FIELD_ID", "DATA_DESC_ID")]
    return int(np.argmax(np.append(np.any(changes, axis=0), True))) + 1


def row_chunks(rows: Array, length: int, block_rows: int = 1) -> list[Array]:
    """Ascending rows in runs of about `length`, which never cut a block of `block_rows` stored rows."""
    blocks = rows // block_rows
    starts = np.unique(np.searchsorted(blocks, blocks[:: max(1, length)]))
    return np.split(rows, starts[1:]) if rows.size else []


def get_rows(table: Any, column: str, rows: Array) -> Array:
    # Closing a selection would save its table, so selections are only dropped.
    return table.selectrows(rows).getcol(column)


def get_cells(table: Any, column: str, rows: Array, shape: tuple[int, ...]) -> Array:
    """[row, channel, correlation], with zeros for cells that were never written."""
    try:
        return get_rows(table, column, rows)
    except RuntimeError:
        cells = np.zeros((len(rows), *shape), value_type(table, column))
        for index, row in enumerate(rows.tolist()):
            if table.iscelldefined(column, row):
                cells[index] = table.getcell(column, row)
        return cells


def put_cells(table: Any, column: str, rows: Array, values: Array, block_rows: int | None = None) -> None:
    """Write cells to these rows. For a Dysco column, give the length of its blocks as `block_rows`."""
    if block_rows is None:
        table.selectrows(rows).putcol(column, values)
        return
    start = 0
    for block in row_chunks(rows, 1, block_rows):
        # Dysco saves a block in the background. A read waits for that, but a write would load
        # the block's old values from the disk, and so undo the earlier write.
        table.getcell(column, int(block[0]))
        put_cells(table, column, block, values[start : start + len(block)])
        start += len(block)


def value_type(table: Any, like: str) -> type[np.complexfloating[Any, Any]]:
    return np.complex128 if table.coldatatype(like) == "dcomplex" else np.complex64


def rows_by_shape(table: Any) -> list[tuple[Array, tuple[int, ...]]]:
    """The rows of each DATA_DESC_ID, and the shape of their cells."""
    windows = table.getcol("DATA_DESC_ID") if table.nrows() else np.zeros(0, int)
    groups = [np.flatnonzero(windows == window) for window in np.unique(windows)]
    return [(rows, table.getcell("FLAG", int(rows[0])).shape) for rows in groups]


def description(table: Any, name: str, like: str) -> dict[str, Any]:
    """The description of an uncompressed column with the shapes and precision of `like`."""
    shape = list(table.getcoldesc(like).get("shape", []))
    kind = "dcomplex" if value_type(table, like) is np.complex128 else "complex"
    return tables.makearrcoldesc(name, 0j, 2, shape, valuetype=kind)


def add_column(table: Any, name: str, like: str) -> None:
    """An unfilled, uncompressed column with a tiled storage manager of its own."""
    column = description(table, name, like)
    manager = "TiledColumnStMan" if len(column["desc"].get("shape", [])) else "TiledShapeStMan"
    channels, correlations = table.getcell("FLAG", 0).shape if table.nrows() else (1, 1)
    # A manager keeps its name when its column is renamed, so names can be taken.
    taken = {info["NAME"] for info in table.getdminfo().values()}
    group = next(label for n in range(len(taken) + 1) if (label := f"PfbAiriTiles{n}") not in taken)
    column["desc"] |= {"dataManagerType": manager, "dataManagerGroup": group}
    tile = np.array([correlations, channels, max(1, TILE_VALUES // (channels * correlations))], np.int32)
    table.addcols(
        tables.maketabdesc(column), {"TYPE": manager, "NAME": group, "SPEC": {"DEFAULTTILESHAPE": tile}}
    )


def fill(table: Any, column: str, rows: Array, shape: tuple[int, ...], source: str | None) -> None:
    """Give these rows the values of `source`, or zeros."""
    for chunk in row_chunks(rows, WRITTEN_VALUES // int(np.prod(shape))):
        values = get_cells(table, source, chunk, shape) if source else np.zeros((len(chunk), *shape), "c8")
        put_cells(table, column, chunk, values)


def forwards_to_dysco(table: Any, column: str) -> bool:
    """Whether the column is a link to a Dysco-compressed one in another table, as msconcat can make."""
    if not (name := table.getdminfo(column)["SPEC"].get("FORWARDTABLE")):
        return False
    with open_table(Path(name)) as other:
        return other.getdminfo(column)["TYPE"] == DYSCO or forwards_to_dysco(other, column)
