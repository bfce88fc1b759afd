"""Choosing the rows of a Measurement Set by scan and by time."""

import math
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from pfb_airi.core import DAY, Array, TimeRange, utc
from pfb_airi.io.ms_fields import NothingSelected
from pfb_airi.io.ms_tables import open_table

Spans = list[tuple[float, float]]  # each from its first value to its last
SLACK = 1e-4  # seconds: far less than an integration, and more than a time's rounding in a query


class RowSelection(Protocol):
    @property
    def scans(self) -> list[range] | None: ...
    @property
    def time_range(self) -> TimeRange | None: ...
    @property
    def intervals(self) -> list[range] | None: ...


def integration_count(path: Path) -> int:
    with open_table(path) as table:
        return len(np.unique(table.getcol("TIME")))


def _dated(span: TimeRange, times: Array) -> Spans:
    """Times of day are taken on the first day on which they have not passed before the data begin."""
    day = math.ceil((times[0] - span.end - SLACK) / DAY) if span.day is None else span.day
    return [(day * DAY + span.start, day * DAY + span.end)]


def _conditions(table: Any, selection: RowSelection) -> list[tuple[str, Spans]]:
    """Columns, and the values that each must have."""
    found: list[tuple[str, Spans]] = []
    if selection.scans:
        found.append(("SCAN_NUMBER", [(span[0], span[-1]) for span in selection.scans]))
    if selection.time_range or selection.intervals:
        times = np.unique(table.getcol("TIME"))
    if selection.time_range:
        found.append(("TIME", _dated(selection.time_range, times)))
    if selection.intervals:
        parts = (times[span.start : span.stop].tolist() for span in selection.intervals)
        found.append(("TIME", [(part[0], part[-1]) for part in parts if part]))
    return [(name, [(low - SLACK, high + SLACK) for low, high in spans]) for name, spans in found]


def chosen_rows(path: Path, table: Any, usable: Array, selection: RowSelection) -> tuple[Array, str]:
    """Which of the `usable` rows are chosen, and the same choice as further conditions of a TaQL query."""
    query = ""
    for name, spans in _conditions(table, selection):
        values = table.getcol(name)
        usable = usable & np.any([(values >= low) & (values <= high) for low, high in spans], axis=0)
        query += f" AND ({' OR '.join(f'({name} >= {low!r} AND {name} <= {high!r})' for low, high in spans)})"
    if not usable.any():
        scans, times = (np.unique(table.getcol(name)).tolist() for name in ("SCAN_NUMBER", "TIME"))
        raise NothingSelected(
            f"the selection is empty: {path} has scans {scans}, and {len(times)} integrations from "
            f"{utc(times[0])} to {utc(times[-1])}"
        )
    return usable, query
