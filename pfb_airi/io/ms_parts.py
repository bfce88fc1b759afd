"""Where the rows of a Measurement Set are stored.

A multi-MS or virtual concatenation joins other tables, and a reference table selects rows of another.
These views hold no columns of their own, so columns are added to the tables behind them.
"""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io.ms_tables import open_table


@dataclass(frozen=True)
class Parts:
    rows: dict[Path, Array]  # for each stored table, its chosen rows in ascending order; there may be none
    views: list[Path]  # each after those that it is made from


def _first_cell(table: Any, column: str, row: int) -> bytes | None:
    return table.getcell(column, row).tobytes() if table.iscelldefined(column, row) else None


def _require_same_names(view: Any, parent: Any, rows: tuple[int, int], columns: Collection[str]) -> None:
    """A selection can rename columns, and then a name would lead to another column in the stored table."""
    for name in set(columns) & set(view.colnames()):
        if name not in parent.colnames() or (
            view.coldatatype(name) != parent.coldatatype(name)
            or (
                not view.isscalarcol(name)
                and _first_cell(view, name, rows[0]) != _first_cell(parent, name, rows[1])
            )
        ):
            raise InputError(
                f"column {name} of {view.name()} has another name in {parent.name()}: use that set instead"
            )


def find_parts(path: Path, rows: Array, columns: Collection[str]) -> Parts:
    """Follow these rows of a set to the tables that store them, for work on these columns."""
    path, found, views = path.resolve(), dict[Path, Array](), list[Path]()
    with open_table(path) as table:
        members = [Path(name).resolve() for name in table.partnames()]
        if members == [path]:
            return Parts({path: np.sort(rows)}, [])
        # Only a reference table renumbers its rows, and it has a single member.
        joined, start = np.array(table.rownumbers(), int)[rows] if len(members) == 1 else rows, 0
        for member in members:
            with open_table(member) as parent:
                inside = (joined >= start) & (joined < start + parent.nrows())
                own, start = joined[inside] - start, start + parent.nrows()
                if len(members) == 1 and own.size:
                    _require_same_names(table, parent, (int(rows[inside][0]), int(own[0])), columns)
            parts = find_parts(member, own, columns)
            views += parts.views
            for stored, chosen in parts.rows.items():
                found[stored] = np.union1d(found.get(stored, chosen), chosen)
    return Parts(found, [*views, path])
