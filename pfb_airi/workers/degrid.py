"""`degrid`: predict a model into a column of Measurement Sets."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pfb_airi.cluster import Cluster, connect
from pfb_airi.data.blocks import block_samples
from pfb_airi.errors import InputError
from pfb_airi.io import ms_columns, ms_layout, ms_write
from pfb_airi.io.ms_layout import Layout, Window
from pfb_airi.io.ms_target import Columns
from pfb_airi.io.ms_write import Piece
from pfb_airi.options.predicting import DegridOptions
from pfb_airi.products.prediction import Prediction, SkyModel
from pfb_airi.progress import progress

log = logging.getLogger(__name__)


def _columns(layouts: list[Layout], options: DegridOptions) -> list[Columns]:
    outputs = {options.model_column: False}
    if options.residual_column:
        outputs[options.residual_column] = True
    # A set that is yet to be filled with a simulation has no data to check.
    checked = options.residual_column or options.column
    sources = ms_columns.data_columns(layouts, options.column) if checked else ["DATA"] * len(layouts)
    return [Columns(source, outputs) for source in sources]


def _imaged_windows(layouts: list[Layout], options: DegridOptions) -> Iterator[list[Window]]:
    """The channels that the model was probably made from: those selected now, or else all."""
    yield [window for layout in layouts for window in layout.windows]
    everything = replace(options, spws=None, channels=None, min_frequency=None, max_frequency=None)
    if everything != options:
        with suppress(InputError):
            yield [w for layout in ms_layout.inspect_all(options.ms, everything) for w in layout.windows]


def _hand_factors(layouts: list[Layout], model: SkyModel, options: DegridOptions) -> list[float]:
    """For each set, the factor that turns Stokes I into one parallel hand: 1, or 1/2 if I = XX + YY."""
    # If the sets differ in convention, the model's header holds only for those that record none.
    mixed = len({layout.observation.stokes_convention for layout in layouts}) > 1
    factors = []
    for layout in layouts:
        recorded = layout.recorded_convention
        imaged = recorded if mixed and recorded else model.stokes_convention
        convention = options.stokes_convention or imaged or layout.observation.stokes_convention
        written = "XX = YY = I / 2" if convention == "sum" else "XX = YY = I"
        log.info("%s: %d band(s), written as %s", layout.path.name, len(model.planes), written)
        if recorded not in (None, convention):
            log.warning("%s records another Stokes convention, %s", layout.path.name, recorded)
        factors.append(0.5 if convention == "sum" else 1.0)
    return factors


def _write_blocks(
    blocks: list[list[Piece]], predict: Prediction, cluster: Cluster, options: DegridOptions
) -> Iterator[int]:
    """Yields the number of rows in each piece as it is written."""
    baselines = (np.concatenate([piece.uvw() for piece in block]) for block in blocks)
    for block, model in zip(blocks, cluster.map(predict, baselines), strict=True):
        ends = np.cumsum([len(piece.rows) for piece in block])
        for piece, visibilities in zip(block, np.split(model, ends[:-1]), strict=True):
            values = np.zeros((*visibilities.shape, piece.window.shape[1]), np.complex64)
            for hand in piece.window.hands:
                values[..., hand] = visibilities
            outputs = {options.model_column: values}
            if options.residual_column:
                outputs[options.residual_column] = piece.data() - values
            piece.write(outputs)
            yield len(values)


def run(options: DegridOptions) -> dict[str, Any]:
    if options.model_column == options.residual_column:
        raise InputError("--model-column and --residual-column must differ")
    started, model = time.perf_counter(), SkyModel.open(options.prefix)
    layouts = ms_layout.inspect_all(options.ms, options)
    sets = list(zip(layouts, _columns(layouts, options), strict=True))
    rotations = [model.rotation(layout) for layout in layouts]
    spectrum = model.spectrum(_imaged_windows(layouts, options))
    # The model's files are checked as its layers are made, which is before anything is written.
    smooth = options.spectrum == "smooth"
    layers = [
        [model.layers(spectrum, window.frequency, smooth) for window in layout.windows] for layout in layouts
    ]
    total, done = sum(len(window.rows) for layout in layouts for window in layout.windows), 0
    with ms_write.writing(options.ms, sets, options.overwrite_data) as writer:
        with (
            connect(options.threads, options.workers, options.scheduler) as cluster,
            progress("degrid", total, "rows") as report,
        ):
            factors = _hand_factors(layouts, model, options)
            for layout, rotation, factor, by_window in zip(layouts, rotations, factors, layers, strict=True):
                for window, parts in zip(layout.windows, by_window, strict=True):
                    predict = Prediction(parts, window.frequency, factor, rotation)
                    share = -(-len(window.rows) * len(window.channels) // cluster.size)
                    blocks = writer.blocks(window, min(block_samples(model.geometry), share))
                    for rows in _write_blocks(blocks, predict, cluster, options):
                        report(done := done + rows, "")
        writer.keep()
    log.info("wrote %d rows of %s", total, options.model_column)
    return {"rows": total, "seconds": time.perf_counter() - started}
