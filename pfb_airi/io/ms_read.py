"""Stokes I and the correlations of a Measurement Set, a chunk of rows at a time, through dask-ms."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import dask
import numpy as np
from daskms import xds_from_table
from daskms.casa_table import clear_table_cache

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io.ms_columns import WeightColumn
from pfb_airi.io.ms_layout import LONGEST_BASELINE, Layout, Window
from pfb_airi.io.ms_tables import wait_for_writers
from pfb_airi.io.store_parts import KeptCorrelations

log = logging.getLogger(__name__)
CHUNK_VALUES = 2**22  # of the data column, read at once
# The datasets that dask-ms found and that are still unread: by set and DATA_DESC_ID, then by field and beam.
Queries = dict[tuple[Path, int], dict[tuple[int, ...], Any]]


@dataclass(frozen=True)
class Chunk:
    """Consecutive selected rows. Data and weight are zero where a sample is not used."""

    uvw: Array  # [row, 3]
    data: Array  # [row, channel], the mean of the parallel hands
    weight: Array  # [row, channel], its nominal inverse complex variance
    # Combinations of correlations in which Stokes I cancels, for measuring the noise. Each is like `data`,
    # but has only one row in every `null_stride`.
    nulls: dict[str, Array]
    time: Array
    antenna1: Array
    antenna2: Array
    correlations: Array  # [row, channel, correlation], as in the set
    correlation_weight: Array  # their nominal inverse complex variances; the channel axis may have length 1
    flag: Array  # like `correlations`; also set in rows that cannot be used

    @cached_property
    def baseline(self) -> Array:
        """One number for each pair of antennas."""
        return self.antenna1.astype(np.int64) << 20 | self.antenna2


def _pick(values: Array, channels: Array) -> Array:
    """The selected channels, without a copy if they are consecutive."""
    consecutive = np.array_equal(channels, channels[0] + np.arange(len(channels)))
    return values[:, channels[0] : channels[-1] + 1] if consecutive else values[:, channels]


def _chunk(
    columns: dict[str, Array],
    window: Window,
    data_name: str,
    weights: WeightColumn | None,
    dropped: Counter[str],
) -> Chunk:
    data, flag = (_pick(columns[name], window.channels) for name in (data_name, "FLAG"))
    first, second = window.hands[0], window.hands[-1]
    uvw = columns["UVW"]
    raw = (
        columns[weights.name].reshape(-1, *weights.shape)
        if weights
        else np.ones((len(uvw), 1, 1), np.float32)
    )
    raw = _pick(raw, window.channels) if raw.shape[1] > 1 else raw
    raw = np.broadcast_to(raw, (*raw.shape[:2], window.shape[1]))
    with np.errstate(all="ignore"):
        # A correlation's weight is that of its real part, and its complex variance is twice as large.
        # A negative SIGMA marks a missing value, and keeps its sign.
        each = 0.5 / (raw * np.abs(raw)) if weights and weights.is_sigma else 0.5 * raw
        mean = ((data[..., first] + data[..., second]) * np.float32(0.5)).astype(np.complex64, copy=False)
        weight = np.asarray(
            len(window.hands) ** 2 / sum(1 / each[..., hand] for hand in window.hands), np.float32
        )
        length = np.sqrt(np.einsum("ij,ij->i", uvw, uvw))
        autocorrelation = columns["ANTENNA1"] == columns["ANTENNA2"]
        bad_uvw = ~((length > 0) & (length < LONGEST_BASELINE))
        reasons = {
            "autocorrelations": autocorrelation[:, None],
            "flagged": flag[..., first] | flag[..., second] | columns["FLAG_ROW"][:, None],
            "with zero or invalid UVW": bad_uvw[:, None],
            "with invalid weights": ~(
                (raw[..., first] > 0) & (raw[..., second] > 0) & (weight > 0) & (weight < np.inf)
            ),
            "not finite": ~np.isfinite(mean),
            "exactly zero": mean == 0,
        }
        unused = np.zeros(mean.shape, bool)
        for reason, bad in reasons.items():
            if bad.any():
                before = np.count_nonzero(unused)
                unused |= bad
                dropped[reason] += int(np.count_nonzero(unused) - before)
        mean[unused] = 0
        probe = slice(None, None, null_stride(mean))
        nulls = {}
        for name, pair in (("parallel hands", window.hands), ("cross hands", window.cross_hands)):
            if len(pair) == 2:
                difference = (data[probe, :, pair[0]] - data[probe, :, pair[1]]) / 2
                nulls[name] = np.where(flag[probe, :, pair[0]] | flag[probe, :, pair[1]], 0, difference)
    if (bad_rows := autocorrelation | bad_uvw | columns["FLAG_ROW"]).any():
        flag = flag.copy()
        flag[bad_rows] = True
    return Chunk(
        np.where((length < LONGEST_BASELINE)[:, None], uvw, 0),
        mean,
        np.where(unused, np.float32(0), weight),
        nulls,
        columns["TIME"],
        columns["ANTENNA1"],
        columns["ANTENNA2"],
        data,
        each,
        flag,
    )


def null_stride(data: Array) -> int:
    """The step between the rows that the noise is measured on. A prime step visits every baseline."""
    return next((prime for prime in (1, 3, 7, 13) if data.size <= prime * 2**17), 29)


@dataclass
class WindowReader:
    layout: Layout
    window: Window
    column: str
    weights: WeightColumn | None
    keep: str  # the correlations to give beside Stokes I: "all", "parallel" or "none"
    queries: Queries  # the readers of a set's pointings share them, so that it is searched only once
    dropped: Counter[str] = field(default_factory=Counter)  # the unused samples so far, by reason

    @property
    def _weight_name(self) -> str:
        return self.weights.name if self.weights else "equal weights"

    def __str__(self) -> str:
        return f"{len(self.window.channels)} channels, {self.column} with {self._weight_name}"

    @property
    def _indices(self) -> list[int]:
        """The indices of the correlations that are kept."""
        return list(
            {"all": range(self.window.shape[1]), "parallel": self.window.hands, "none": ()}[self.keep]
        )

    @property
    def kept(self) -> KeptCorrelations:
        if not (indices := self._indices):
            return KeptCorrelations(("I",), (0,), False)
        return KeptCorrelations(
            tuple(self.window.correlations[index] for index in indices),
            tuple(map(indices.index, self.window.hands)),
            bool(self.weights and self.weights.shape[0] > 1 and len(self.window.channels) > 1),
        )

    def _datasets(self, names: list[str]) -> list[Any]:
        """The window's rows, as dask-ms gives them: together, or field by field if the set has others."""
        layout, window, weights = self.layout, self.window, self.weights
        groups: list[str] = []
        keys: list[tuple[int, ...]] = [()]
        if not layout.is_alone:
            beam = (layout.beam.number,) if layout.beam else ()
            groups, keys = ["FIELD_ID", *["FEED1"] * len(beam)], [(field, *beam) for field in layout.fields]
        if (query := (layout.path, window.description_id)) not in self.queries:
            # Weights may be shorter than the data along an axis, so their axes must not share its names.
            own_axes = {weights.name: {"dims": ("weight-1", "weight-2")[: weights.axes]}} if weights else {}
            datasets = xds_from_table(
                str(layout.path),
                columns=names,
                # Grouping gives dask-ms a row of this window to take the cells' shape from.
                group_cols=["DATA_DESC_ID", *groups],
                index_cols=[],
                taql_where=f"DATA_DESC_ID == {window.description_id} AND {layout.row_filter}",
                table_schema=["MS", own_axes],
                chunks={"row": max(1, min(2**18, CHUNK_VALUES // (window.shape[0] * window.shape[1])))},
            )
            self.queries[query] = {tuple(int(one.attrs[name]) for name in groups): one for one in datasets}
        return [self.queries[query].pop(key) for key in keys if key in self.queries[query]]

    def _check(self, dataset: Any, names: list[str]) -> None:
        path, window = self.layout.path, self.window
        if missing := set(names) - set(dataset.data_vars):
            raise InputError(f"{path} has no values in {', '.join(sorted(missing))} for window {window.spw}")
        for name in (self.column, "FLAG"):
            if dataset[name].shape[1:] != window.shape:
                raise InputError(f"{name} of {path} does not have the shape of window {window.spw}")

    def _columns(self) -> Iterator[dict[str, Array]]:
        layout, window, weights = self.layout, self.window, self.weights
        arrays = ["FLAG", self.column, *([weights.name] if weights else [])]
        names = ["UVW", "ANTENNA1", "ANTENNA2", "TIME", "FLAG_ROW", *arrays]
        wait_for_writers(layout.path)
        try:
            for dataset in self._datasets(names):
                self._check(dataset, names)
                for index in range(dataset["UVW"].data.numblocks[0]):
                    wait_for_writers(layout.path)  # dask-ms would wait too, but without a word
                    (columns,) = dask.compute(
                        {name: dataset[name].data.blocks[index] for name in names},
                        scheduler=dask.get,  # in this thread; its name would make dask load `distributed`
                    )
                    yield columns
        except RuntimeError as error:
            raise InputError(
                f"cannot read window {window.spw} of {layout.path}; is one of {', '.join(arrays)} only "
                f"partly filled, or of another shape? {error}"
            ) from error

    def chunks(self) -> Iterator[Chunk]:
        """The selected rows, a chunk at a time. Those of each field are in their stored order."""
        for columns in self._columns():
            chunk = _chunk(columns, self.window, self.column, self.weights, self.dropped)
            if self.keep != "all":
                names = "correlations", "correlation_weight", "flag"
                chunk = replace(
                    chunk, **{name: getattr(chunk, name).take(self._indices, axis=2) for name in names}
                )
            yield chunk

    def warn_if_partly_written(self, dropped: Counter[str]) -> None:
        """Give the samples that were dropped from this window in all the set's pointings."""
        for reason, name in (("exactly zero", self.column), ("with invalid weights", self._weight_name)):
            if dropped[reason]:
                log.warning(
                    "%s window %d: dropped %d unflagged visibilities %s; is %s only partly written?",
                    self.layout.path.name,
                    self.window.spw,
                    dropped[reason],
                    reason,
                    name,
                )


@contextmanager
def closing_tables() -> Iterator[None]:
    """dask-ms keeps its tables open, and would give their rows for a new set that has the same path."""
    try:
        yield
    finally:
        clear_table_cache()
