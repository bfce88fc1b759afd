"""`degrid`: predict model images into a column of Measurement Sets."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pfb_airi.cluster import Cluster, connect
from pfb_airi.core import ARCSEC, Array, Visibilities
from pfb_airi.data.measurement import block_samples, gridding_bytes
from pfb_airi.errors import InputError
from pfb_airi.io import images, ms_layout, ms_write
from pfb_airi.io.fits import Plane
from pfb_airi.io.ms_layout import Layout, Window
from pfb_airi.operators import rephase
from pfb_airi.operators.bands import band_shares
from pfb_airi.operators.gridder import Gridder
from pfb_airi.options.predicting import DegridOptions
from pfb_airi.progress import progress
from pfb_airi.resources import require_memory

log = logging.getLogger(__name__)
ACCURACY = 1e-5


@dataclass(frozen=True)
class _Prediction:
    """What a worker needs besides the baselines."""

    planes: list[Plane]
    frequency: Array
    shares: Array  # [band, channel]
    rotation: Array | None
    factor: float


def _predict(job: _Prediction, uvw: Array, threads: int) -> Array:
    valid = np.abs(uvw).max(axis=1) < ms_layout.LONGEST_BASELINE
    uvw, phase = np.where(valid[:, None], uvw, 0), None
    if job.rotation is not None:
        uvw, phase = rephase.rephase(uvw, job.frequency, job.rotation)
    model = np.zeros((len(uvw), len(job.frequency)), np.complex64)
    for plane, shares in zip(job.planes, job.shares, strict=True):
        if (used := np.flatnonzero(shares)).size:
            channels = slice(used[0], used[-1] + 1)
            mask = np.broadcast_to(valid[:, None], model[:, channels].shape)
            gridder = Gridder(plane.geometry, ACCURACY, threads, plane.offset)
            predicted = gridder.predict(plane.read(), Visibilities(uvw, job.frequency[channels], mask))
            predicted *= (job.factor * shares[channels]).astype(np.float32)
            model[:, channels] += predicted
    return model if phase is None else model * phase.conj()


def _models(options: DegridOptions) -> list[Plane]:
    planes = (
        [Plane.open(options.prefix)]
        if options.prefix.is_file()
        else images.find_bands(options.prefix, "model")
    )
    planes = sorted((plane for plane in planes if not plane.empty), key=lambda plane: plane.frequency)
    if not planes or len({plane.frequency for plane in planes}) < len(planes):
        raise InputError(
            f"the models of {options.prefix} need data in some band, and a frequency of their own each"
        )
    geometry = planes[0].geometry
    require_memory(
        gridding_bytes(geometry, block_samples(geometry)), "predicting this model", "use a smaller model"
    )
    for plane in planes:
        if plane.per_beam:
            raise InputError(f"{plane.path} is in Jy/beam: predict needs a model in Jy/pixel")
        if plane.geometry != geometry:
            raise InputError(f"{plane.path} is not on the same grid as {planes[0].path}")
        if not np.isfinite(plane.read()).all():
            raise InputError(f"{plane.path} has pixels that are not finite")
    return planes


def _rotation(layout: Layout, model: Plane) -> Array | None:
    centre = model.geometry.centre
    if str(model.header.get("ORIGIN")).startswith("WSClean"):
        # WSClean images in the UVW's own frame, and only labels the result with FIELD's direction in J2000.
        label = rephase.in_frame(layout.nominal_centre, centre.frame)
        if np.linalg.norm(label.axes()[2] - centre.axes()[2]) < (
            1e-9 if label is layout.nominal_centre else ARCSEC
        ):
            return None
    matrix = rephase.rotation(layout.observation.centre, centre)
    if matrix is not None and matrix[2, 2] <= 0:
        raise InputError(
            f"the model is at {centre}, over 90 degrees from {layout.path}'s {layout.observation.centre}"
        )
    return matrix


def _check_columns(layout: Layout, source: str, options: DegridOptions) -> None:
    if options.model_column == options.residual_column:
        raise InputError("--model-column and --residual-column must differ")
    with ms_layout.open_table(layout.path) as table:
        for name in filter(None, (options.model_column, options.residual_column)):
            if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
                raise InputError(f"{name!r} cannot name a column: use letters, digits and underscores")
            if name not in table.colnames():
                continue
            if "complex" not in table.coldatatype(name):
                raise InputError(f"column {name} of {layout.path} does not hold visibilities")
            if name in ("DATA", "CORRECTED_DATA", source) and not options.overwrite_data:
                raise InputError(f"{name} of {layout.path} holds data: add --overwrite-data to write over it")
            for window in layout.windows:
                if (
                    table.iscelldefined(name, window.rows[0])
                    and table.getcell(name, window.rows[0]).shape != window.shape
                ):
                    raise InputError(
                        f"column {name} of {layout.path} does not have the shape of window {window.spw}"
                    )


def _write_window(
    table: Any,
    window: Window,
    job: _Prediction,
    source: str,
    targets: list[str],
    cluster: Cluster,
    report: Callable[[int], None],
) -> None:
    limit = min(
        block_samples(job.planes[0].geometry), -(-len(window.rows) * len(window.channels) // cluster.size)
    )
    blocks = ms_write.row_chunks(window.rows, len(window.channels), limit)

    def baselines(rows: Array) -> Array:
        with table.selectrows(rows) as part:
            return part.getcol("UVW")

    for rows, model in zip(blocks, cluster.map(partial(_predict, job), map(baselines, blocks)), strict=True):
        for chunk in ms_write.row_chunks(np.arange(len(rows)), window.shape[0] * window.shape[1]):
            values = np.zeros((len(chunk), len(window.channels), window.shape[1]), np.complex64)
            for hand in window.hands:
                values[..., hand] = model[chunk[0] : chunk[-1] + 1]
            with table.selectrows(rows[chunk]) as part:
                outputs = (
                    [values, part.getcol(source)[:, window.channels] - values] if targets[1:] else [values]
                )
                for target, output in zip(targets, outputs, strict=True):
                    ms_write.put_channels(part, target, output, window.channels, window.shape)
            report(len(chunk))


def run(options: DegridOptions) -> dict[str, Any]:
    started, planes = time.perf_counter(), _models(options)
    layouts = ms_layout.inspect_all(options.ms, options)
    # A set that is yet to be filled with a simulation has no data to check.
    sources = [
        ms_layout.data_column(layout, options.column) if options.residual_column or options.column else "DATA"
        for layout in layouts
    ]
    for layout, source in zip(layouts, sources, strict=True):
        _check_columns(layout, source, options)
    rotations = [_rotation(layout, planes[0]) for layout in layouts]
    convention = options.stokes_convention or planes[0].header.get("STOKESI", "mean")
    log.info(
        "%d band(s), written as %s", len(planes), "XX = YY = I / 2" if convention == "sum" else "XX = YY = I"
    )
    centres, widths = np.array([(plane.frequency, abs(plane.channel_step)) for plane in planes]).T
    total, done = sum(len(window.rows) for layout in layouts for window in layout.windows), 0
    with ExitStack() as stack:
        locked = [stack.enter_context(ms_write.locked_for_writing(layout.path)) for layout in layouts]
        cluster = stack.enter_context(connect(options.threads, options.workers, options.scheduler))
        report = stack.enter_context(progress("degrid", total, "rows"))

        def count(rows: int) -> None:
            nonlocal done
            report(done := done + rows, "")

        for layout, table, source, rotation in zip(layouts, locked, sources, rotations, strict=True):
            names = filter(None, (options.model_column, options.residual_column))
            targets = [
                stack.enter_context(
                    ms_write.output_column(table, name, source, copy=name == options.residual_column)
                )
                for name in names
            ]
            for window in layout.windows:
                shares = band_shares(window.frequency, centres, widths, options.spectrum == "smooth")
                job = _Prediction(
                    planes, window.frequency, shares, rotation, 0.5 if convention == "sum" else 1.0
                )
                _write_window(table, window, job, source, targets, cluster, count)
    log.info("wrote %d rows of %s", total, options.model_column)
    return {"rows": total, "seconds": time.perf_counter() - started}
