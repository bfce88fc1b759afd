"""Stokes I and its weights from a Measurement Set, a chunk of rows at a time, through dask-ms."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import dask
import numpy as np
from daskms import xds_from_table

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io.ms_columns import WeightColumn
from pfb_airi.io.ms_layout import LONGEST_BASELINE, Layout, Window
from pfb_airi.io.ms_tables import wait_for_writers

CHUNK_VALUES = 2**22  # of the data column, read at once


@dataclass(frozen=True)
class Chunk:
    """Consecutive selected rows. Data and weight are zero where a sample is not used."""

    uvw: Array  # [row, 3]
    data: Array  # [row, channel], the mean of the parallel hands
    weight: Array  # [row, channel], its nominal inverse complex variance
    nulls: dict[
        str, Array
    ]  # like `data`, at every `null_stride` rows: combinations of hands in which Stokes I cancels
    baseline: Array  # [row], one number for each pair of antennas
    time: Array


def _pick(values: Array, channels: Array) -> Array:
    """The selected channels, without a copy if they are consecutive."""
    consecutive = np.array_equal(channels, channels[0] + np.arange(len(channels)))
    return values[:, channels[0] : channels[-1] + 1] if consecutive else values[:, channels]


def _stokes_i(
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
        mean = ((data[..., first] + data[..., second]) * np.float32(0.5)).astype(np.complex64, copy=False)
        variances = [
            raw[..., hand] ** 2 if weights and weights.is_sigma else 1 / raw[..., hand]
            for hand in window.hands
        ]
        # A hand's weight is that of its real part, so its complex variance is 2 / weight.
        weight = np.asarray(len(variances) ** 2 / 2 / sum(variances), np.float32)
        length = np.sqrt(np.einsum("ij,ij->i", uvw, uvw))
        reasons = {
            "autocorrelations": (columns["ANTENNA1"] == columns["ANTENNA2"])[:, None],
            "flagged": flag[..., first] | flag[..., second] | columns["FLAG_ROW"][:, None],
            "with zero or invalid UVW": ~((length > 0) & (length < LONGEST_BASELINE))[:, None],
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
    return Chunk(
        np.where((length < LONGEST_BASELINE)[:, None], uvw, 0),
        mean,
        np.where(unused, np.float32(0), weight),
        nulls,
        columns["ANTENNA1"].astype(np.int64) << 20 | columns["ANTENNA2"],
        columns["TIME"],
    )


def null_stride(data: Array) -> int:
    """The rows of a chunk that its nulls cover: every so many. A prime, to visit every baseline."""
    return next((prime for prime in (1, 3, 7, 13) if data.size <= prime * 2**17), 29)


def read_window(
    layout: Layout, window: Window, data_name: str, weights: WeightColumn | None, dropped: Counter[str]
) -> Iterator[Chunk]:
    """Chunks in disk order; `dropped` counts the unused samples by reason."""
    names = [
        "UVW",
        "ANTENNA1",
        "ANTENNA2",
        "TIME",
        "FLAG_ROW",
        "FLAG",
        data_name,
        *([weights.name] if weights else []),
    ]
    step = max(1, min(2**18, CHUNK_VALUES // (window.shape[0] * window.shape[1])))
    # Weights may be shorter than the data along an axis, so their axes must not share the data's names.
    own_axes = {weights.name: {"dims": ("weight-1", "weight-2")[: weights.axes]}} if weights else {}
    wait_for_writers(layout.path)
    try:
        # Grouping gives dask-ms a row of this window to take the cells' shape from.
        (dataset,) = xds_from_table(
            str(layout.path),
            columns=names,
            group_cols=["DATA_DESC_ID"],
            index_cols=[],
            taql_where=f"DATA_DESC_ID == {window.description_id} AND {layout.row_filter}",
            table_schema=["MS", own_axes],
            chunks={"row": step},
        )
        if missing := set(names) - set(dataset.data_vars):
            raise InputError(
                f"{layout.path} has no values in {', '.join(sorted(missing))} for window {window.spw}"
            )
        for name in (data_name, "FLAG"):
            if dataset[name].shape[1:] != window.shape:
                raise InputError(f"{name} of {layout.path} does not have the shape of window {window.spw}")
        for index in range(dataset["UVW"].data.numblocks[0]):
            wait_for_writers(layout.path)  # dask-ms would wait too, but without a word
            (columns,) = dask.compute(
                {name: dataset[name].data.blocks[index] for name in names}, scheduler="synchronous"
            )
            yield _stokes_i(columns, window, data_name, weights, dropped)
    except RuntimeError as error:
        raise InputError(
            f"cannot read window {window.spw} of {layout.path}; is one of {', '.join(names[5:])} only partly "
            f"filled, or of another shape? {error}"
        ) from error
