"""The output columns of one stored table, from locking it until they are kept or given up."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pfb_airi.core import Array
from pfb_airi.io import casa_keywords, ms_cells, ms_disk
from pfb_airi.io.ms_cells import DYSCO
from pfb_airi.io.ms_draft import Draft, drafting
from pfb_airi.io.ms_layout import Window

log = logging.getLogger(__name__)
_LEFT_BY_OLD_RELEASES = "_PFB_AIRI_PARTIAL"  # ends the name of an unfinished column
_FILE_MANAGERS = ("StandardStMan", "IncrementalStMan", "Tiled", DYSCO)
_PROBED_ROWS = 16
_INDEX_BYTES = 2**16  # for the indices and the description of a table that grows


@dataclass(frozen=True)
class Columns:
    """What is written to a set."""

    source: str  # the data; new columns take their shapes from it, or from FLAG if it is missing
    outputs: Mapping[str, bool]  # for each column, whether it is made from the data

    @property
    def reads_data(self) -> bool:
        return any(self.outputs.values())


@dataclass
class Plan:
    """What is to be written to one stored table."""

    path: Path
    columns: Columns
    selected: list[tuple[Window, Array]] = field(default_factory=list)  # each window's stored rows
    sets: set[Path] = field(default_factory=set)  # the user's sets that it is a part of


@dataclass(kw_only=True)
class Target(Plan):
    """A stored table that is open for writing.

    Until it is saved, the table's description does not list the new columns, and the columns in its draft
    (see `ms_draft`) are changed only in copies of their files.
    """

    table: Any
    draft: Draft
    new: list[str] = field(default_factory=list)
    drafted: dict[str, Any] = field(default_factory=dict)  # the draft's table, for the columns written there
    dysco: dict[str, int] = field(default_factory=dict)  # rows in a block, for compressed columns
    closer: ExitStack = field(default_factory=ExitStack)  # of the draft's table

    @property
    def like(self) -> str:
        return self.columns.source if self.columns.source in self.table.colnames() else "FLAG"

    @property
    def existing(self) -> list[str]:
        return [name for name in self.columns.outputs if name in self.table.colnames()]

    @cached_property
    def fields(self) -> set[int]:
        ids = self.table.getcol("FIELD_ID") if self.selected else np.zeros(0, int)
        return {int(field) for _, rows in self.selected for field in np.unique(ids[rows])}

    def remove_old_partial_columns(self) -> None:
        if names := [name for name in self.table.colnames() if name.endswith(_LEFT_BY_OLD_RELEASES)]:
            self.table.removecols(names)
            self.table.flush()

    def _unwritten_bytes(self, column: str) -> float:
        """How much an existing column will grow, judged from a few cells of each window."""
        total = 0.0
        for window, rows in self.selected:
            probed = rows[np.linspace(0, len(rows) - 1, _PROBED_ROWS).astype(int)].tolist()
            share = np.mean([not self.table.iscelldefined(column, row) for row in probed])
            total += share * len(rows) * np.prod(window.shape) * np.complex64().nbytes
        return total

    def needed_bytes(self) -> float:
        """The disk space that the finished outputs will take, without temporary copies."""
        total = float(sum(map(self._unwritten_bytes, self.existing)))
        if missing := len(self.columns.outputs) - len(self.existing):
            groups = ms_cells.rows_by_shape(self.table)
            values = sum(len(rows) * math.prod(shape) for rows, shape in groups)
            values += ms_cells.TILE_VALUES * len(
                {shape for _, shape in groups}
            )  # last tiles are stored whole
            total += missing * values * ms_cells.value_type(self.table, self.like)().nbytes
        return total and total + _INDEX_BYTES

    def prepare_existing(self, spare_bytes: float) -> None:
        """Draft the columns that a second run could not repair, if their copies fit in `spare_bytes`.

        Those are the data, if the outputs are made from them, and columns that must grow, whose
        files a full disk could leave in disorder. The rest are overwritten where they are.
        """
        managers = {name: self.table.getdminfo(name) for name in self.existing if self.selected}
        wanted, size = set[int](), 0
        for name, info in managers.items():
            sizes = [file.stat().st_size for file in ms_cells.manager_files(self.path, info["SEQNR"])]
            ms_disk.require_room(self.path, 0, max(sizes, default=0))
            if info["TYPE"] == DYSCO:
                self.dysco[name] = ms_cells.dysco_block_rows(self.table)
            is_data = name == self.columns.source and self.columns.reads_data
            if info["SEQNR"] in wanted or not (is_data or self._unwritten_bytes(name)):
                continue
            if sizes and info["TYPE"].startswith(_FILE_MANAGERS) and size + sum(sizes) < spare_bytes:
                wanted, size = wanted | {info["SEQNR"]}, size + sum(sizes)
            elif is_data:
                cause = f"the disk has no room for a copy of {name}" if sizes else f"{name} cannot be copied"
                log.warning(
                    "%s: %s, so stopping this run will leave it partly changed", self.path.name, cause
                )
        if wanted:
            # The number of rows may be up to date only in the lock file, until the description is saved.
            ms_disk.require_room_to_save(self.table)
            self.table.putkeywords({})
            self.table.flush()
            self.draft.copy(wanted)
            copy = self.closer.enter_context(ms_disk.locked_for_writing(self.draft.folder))
            self.drafted = {name: copy for name, info in managers.items() if info["SEQNR"] in wanted}

    def add_missing(self) -> None:
        """Add the new columns, and fill the rows that are not selected."""
        if not (missing := [name for name in self.columns.outputs if name not in self.existing]):
            return
        like, unselected = self.like, np.ones(self.table.nrows(), bool)
        for _, rows in self.selected:
            unselected[rows] = False
        for name in missing:
            self.new.append(name)
            ms_cells.add_column(self.table, name, like)
            self.draft.note_added(self.table.getdminfo(name)["SEQNR"])
            source = self.columns.source if self.columns.outputs[name] else None
            for rows, shape in ms_cells.rows_by_shape(self.table):
                ms_cells.fill(self.table, name, rows[unselected[rows]], shape, source)

    def write(self, window: Window, rows: Array, outputs: Mapping[str, Array]) -> None:
        """Write [row, selected channel, correlation] to each column, and keep the other channels."""
        cells = dict(outputs)
        if not np.array_equal(window.channels, np.arange(window.shape[0])):
            for name, values in outputs.items():  # all are read first, since the data may be an output too
                cells[name] = self._unselected(name, window, rows, values.dtype)
                cells[name][:, window.channels] = values
        for name, values in cells.items():
            ms_cells.put_cells(self.drafted.get(name, self.table), name, rows, values, self.dysco.get(name))

    def _unselected(self, name: str, window: Window, rows: Array, dtype: Any) -> Array:
        """Whole cells that hold what a column keeps outside the selected channels."""
        if len(window.channels) < window.shape[0]:
            if name not in self.new:
                return ms_cells.get_cells(self.table, name, rows, window.shape)
            if self.columns.outputs[name]:
                return ms_cells.get_cells(self.table, self.columns.source, rows, window.shape)
        return np.zeros((len(rows), *window.shape), dtype)

    def finish(self) -> None:
        """Do the slow part of saving, which changes nothing yet."""
        self.closer.close()
        self.draft.sync()
        self.draft.free_reserve()
        ms_disk.require_room_to_save(self.table)

    def save(self) -> None:
        """List the new columns in the table's description, which casacore replaces in one step."""
        if self.new:
            casa_keywords.forget_sorted_table(self.table)
        self.table.flush()

    def keep(self) -> None:
        self.new = []
        self.draft.replace_originals()


@contextmanager
def open_target(plan: Plan) -> Iterator[Target]:
    """Open a table for writing. On leaving, any new column or draft that was not saved is removed."""
    with ms_disk.locked_for_writing(plan.path) as table, drafting(plan.path, table) as draft:
        target = Target(**vars(plan), table=table, draft=draft)
        try:
            with target.closer:
                yield target
        finally:
            draft.free_reserve()
            if unfinished := [name for name in target.new if name in table.colnames()]:
                table.removecols(unfinished)
