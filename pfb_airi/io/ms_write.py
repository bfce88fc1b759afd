"""Writing visibility columns of existing Measurement Sets, as one change that is kept or given up.

One process writes, through casacore itself: concurrent writers can lose rows of a column.
"""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from casacore import tables

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io import casa_keywords, ms_cells, ms_disk
from pfb_airi.io.ms_layout import Layout, Window
from pfb_airi.io.ms_parts import find_parts
from pfb_airi.io.ms_tables import open_table
from pfb_airi.io.ms_target import Columns, Plan, Target, open_target
from pfb_airi.signals import deferred_termination

log = logging.getLogger(__name__)
_SPARE_BYTES = 2**20  # left free beside a copy


@dataclass(frozen=True)
class Piece:
    """Rows of one window and one stored table, which are read and written together."""

    target: Target
    window: Window
    rows: Array

    def uvw(self) -> Array:
        return ms_cells.get_rows(self.target.table, "UVW", self.rows)

    def baselines(self) -> list[Array]:
        """Each row's time and its two antennas."""
        return [
            ms_cells.get_rows(self.target.table, name, self.rows) for name in ("TIME", "ANTENNA1", "ANTENNA2")
        ]

    def data(self) -> Array:
        """[row, selected channel, correlation]."""
        target, window = self.target, self.window
        return ms_cells.get_cells(target.table, target.columns.source, self.rows, window.shape)[
            :, window.channels
        ]

    def write(self, outputs: Mapping[str, Array]) -> None:
        self.target.write(self.window, self.rows, outputs)


@dataclass(frozen=True)
class Writer:
    targets: list[Target]
    virtual: list[tuple[Any, set[int]]]  # tables that hold CASA's virtual models, and the fields to clear
    views: dict[Path, Columns]
    locks: ExitStack

    def blocks(self, window: Window, samples: int) -> list[list[Piece]]:
        """The window's rows in blocks of about this many rows times selected channels."""
        length = min(ms_cells.WRITTEN_VALUES // math.prod(window.shape), samples // len(window.channels))
        pieces = [
            Piece(target, window, chunk)
            for target in self.targets
            for owner, rows in target.selected
            if owner is window
            for chunk in ms_cells.row_chunks(rows, length, max(target.dysco.values(), default=1))
        ]
        sizes = np.array([len(piece.rows) for piece in pieces])
        count = math.ceil(sizes.sum() * len(window.channels) / samples)
        blocks: dict[int, list[Piece]] = {}
        for piece, middle in zip(pieces, np.cumsum(sizes) - sizes / 2, strict=True):
            blocks.setdefault(int(middle * count / sizes.sum()), []).append(piece)
        return list(blocks.values())

    def keep(self) -> None:
        """Make what was written take effect, and release the sets' locks."""
        for target in self.targets:
            target.finish()
        # The members of a multi-MS must all have the same columns, so these steps are not interrupted.
        with deferred_termination() as stop:
            for target in self.targets:
                target.save()
            for table, fields in self.virtual:
                casa_keywords.remove_virtual_models(table, fields)
                table.flush()
            for target in self.targets:
                target.keep()
            self.locks.close()
            for path, columns in self.views.items():
                _show_in_view(path, columns)
            if removed := sorted(set().union(*(fields for _, fields in self.virtual))):
                log.warning(
                    "removed CASA's virtual model of field %s, which would override MODEL_DATA",
                    ", ".join(map(str, removed)),
                )
            if stop.is_set():
                log.warning("the signal came too late: every column is complete, so do not subtract again")


def _check(plan: Plan, overwrite_data: bool) -> None:
    path, columns, selected = plan.path, plan.columns, plan.selected
    rows = np.sort(np.concatenate([np.zeros(0, int), *(rows for _, rows in selected)]))
    if not np.diff(rows).all():
        raise InputError(f"the same rows of {path} are given twice, through different sets")
    with open_table(path) as table:
        for name in columns.outputs:
            if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
                raise InputError(f"{name!r} cannot name a column: use letters, digits and underscores")
            if name not in table.colnames():
                continue
            if "complex" not in table.coldatatype(name) or table.isscalarcol(name):
                raise InputError(f"column {name} of {path} does not hold visibilities")
            if name in ("DATA", "CORRECTED_DATA", columns.source) and not overwrite_data:
                raise InputError(f"{name} of {path} holds data: add --overwrite-data to write over it")
            for window, rows in selected:
                first = int(rows[0])
                if table.iscelldefined(name, first) and table.getcell(name, first).shape != window.shape:
                    raise InputError(
                        f"column {name} of {path} does not have the shape of window {window.spw}"
                    )
        # This comes last: casacore cannot read through a forwarded column once its table is opened as well.
        for name in columns.outputs.keys() & table.colnames():
            if ms_cells.forwards_to_dysco(table, name):
                raise InputError(
                    f"{name} of {path} is compressed in the sets that it joins: give those instead"
                )


def _make_room(targets: list[Target]) -> None:
    disks = [target.path.stat().st_dev for target in targets]
    needed = Counter[int]()
    for disk, target in zip(disks, targets, strict=True):
        needed[disk] += int(target.needed_bytes())
    for disk, target in zip(disks, targets, strict=True):
        ms_disk.require_room(target.path, needed[disk])
    for disk, target in zip(disks, targets, strict=True):
        target.prepare_existing(ms_disk.free_bytes(target.path) - needed[disk] - _SPARE_BYTES)


def _virtual_models(targets: list[Target], stack: ExitStack) -> list[tuple[Any, set[int]]]:
    """Locked tables whose keywords would override the MODEL_DATA that is written, each with its fields."""
    fields: dict[Path, set[int]] = {}
    for target in targets:
        if "MODEL_DATA" in target.columns.outputs:
            # CASA reads the keywords of a multi-MS from its first member, whichever holds the field.
            written = set().union(*(other.fields for other in targets if other.sets & target.sets))
            for path in filter(None, (target.path, casa_keywords.source_table(target.table))):
                fields.setdefault(path, set()).update(written)
    opened, found = {target.path: target.table for target in targets}, []
    for path, ids in fields.items():
        with ExitStack() as reading:
            table = opened[path] if path in opened else reading.enter_context(open_table(path))
            ids = set(casa_keywords.virtual_fields(table, ids))
        if ids:
            found.append(
                (table if path in opened else stack.enter_context(ms_disk.locked_for_writing(path)), ids)
            )
    return found


def _show_in_view(path: Path, columns: Columns) -> None:
    """A reference table keeps its own list of columns, which must gain those that its parent has gained."""
    with open_table(path) as view:
        missing = [name for name in columns.outputs if name not in view.colnames()]
    if missing:
        with ms_disk.locked_for_writing(path) as view:
            for name in missing:
                view.addcols(tables.maketabdesc(ms_cells.description(view, name, "FLAG")), addtoparent=False)


def _plan(given: list[Path], sets: list[tuple[Layout, Columns]]) -> tuple[list[Plan], dict[Path, Columns]]:
    """What to write to each stored table, and the views that must show it."""
    plans: dict[Path, Plan] = {}
    views: dict[Path, Columns] = {}
    for layout, columns in sets:
        for window in layout.windows:
            parts = find_parts(layout.path, window.rows, {"UVW", columns.source, *columns.outputs})
            views |= dict.fromkeys(parts.views, columns)
            for path, rows in parts.rows.items():
                plan = plans.setdefault(path, Plan(path, columns))
                if plan.columns != columns:
                    raise InputError(
                        f"the rows of {path} have their data in different columns: give --column"
                    )
                plan.selected.extend([(window, rows)] if rows.size else [])
    # A concatenation opens only if all its members have the same columns, selected or not.
    for whole in given:
        parts = find_parts(whole, np.zeros(0, int), ())
        if written := [plans[path] for path in parts.rows if path in plans]:
            views |= {view: written[0].columns for view in parts.views if view not in views}
            for path in parts.rows:
                plans.setdefault(path, Plan(path, written[0].columns)).sets.add(whole)
    return list(plans.values()), views


@contextmanager
def writing(given: list[Path], sets: list[tuple[Layout, Columns]], overwrite_data: bool) -> Iterator[Writer]:
    """Lock the `given` sets, whose layouts are in `sets`. Drafts and new columns last only after `keep`."""
    plans, views = _plan(given, sets)
    for plan in plans:
        _check(plan, overwrite_data)
    for path in views:
        ms_disk.require_writable(path)
    with ExitStack() as stack:
        targets = [stack.enter_context(open_target(plan)) for plan in plans]
        virtual = _virtual_models(targets, stack)
        for target in targets:
            target.remove_old_partial_columns()
        _make_room(targets)
        for target in targets:
            target.add_missing()
        yield Writer(targets, virtual, views, stack)
