"""`degrid`: predict a model into a column of Measurement Sets."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pfb_airi.cluster import Cluster, connect
from pfb_airi.core import Array
from pfb_airi.data.blocks import block_samples
from pfb_airi.errors import InputError
from pfb_airi.io import gains, images, ms_columns, ms_layout, ms_write
from pfb_airi.io.gains import SavedTable
from pfb_airi.io.ms_layout import Layout, Window
from pfb_airi.io.ms_target import Columns
from pfb_airi.io.ms_write import Piece
from pfb_airi.operators.gains import corrected, with_gains
from pfb_airi.operators.stokes import STOKES, responses
from pfb_airi.options.predicting import DegridOptions
from pfb_airi.products.applied_gains import WindowGains, find_tables
from pfb_airi.products.prediction import Prediction, SkyModel, open_models
from pfb_airi.progress import progress

log = logging.getLogger(__name__)


def _columns(layouts: list[Layout], options: DegridOptions, imaged: Sequence[str]) -> list[Columns]:
    """`imaged` are the columns that each set's gains were solved on, if gains are used."""
    made_from_data = [name for name in (options.residual_column, options.corrected_column) if name]
    outputs = {options.model_column: False} | dict.fromkeys(made_from_data, True)
    if imaged and not options.column:
        # The default would be CORRECTED_DATA once that is written, and a second run would correct it again.
        pairs = zip(layouts, imaged, strict=True)
        sources = [ms_columns.data_columns([layout], name)[0] for layout, name in pairs]
    elif made_from_data or options.column:
        sources = ms_columns.data_columns(layouts, options.column)
    else:  # a set that is yet to be filled with a simulation has no data to check
        sources = ["DATA"] * len(layouts)
    return [Columns(source, outputs) for source in sources]


def _gain_tables(
    layouts: list[Layout], model: SkyModel, options: DegridOptions
) -> list[list[list[SavedTable]]]:
    """For each set and window; empty lists unless the gains are to be used."""
    path = images.after(options.prefix, gains.ENDING)
    if options.apply_gains or options.corrected_column:
        saved = gains.read_gains(path, model.planes[0].header.get("RUNID"))
        return [[find_tables(saved, layout, window) for window in layout.windows] for layout in layouts]
    if path.exists():
        log.info("the model is written without the gains in %s: see --apply-gains", path.name)
    return [[[] for _ in layout.windows] for layout in layouts]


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
    factors, logged = [], set()
    for layout in layouts:
        recorded = layout.recorded_convention
        imaged = recorded if mixed and recorded else model.stokes_convention
        convention = options.stokes_convention or imaged or layout.observation.stokes_convention
        written = "XX = YY = I / 2" if convention == "sum" else "XX = YY = I"
        if layout.path not in logged:  # a mosaic has many layouts in one set
            log.info("%s: %d band(s), written as %s", layout.path.name, len(model.planes), written)
            if recorded not in (None, convention):
                log.warning("%s records another Stokes convention, %s", layout.path.name, recorded)
        logged.add(layout.path)
        factors.append(0.5 if convention == "sum" else 1.0)
    return factors


def _responses(layout: Layout, window: Window, stokes: str) -> Array:
    """How much of each of these Stokes parameters each correlation measures: [Stokes, correlation]."""
    if (angle := layout.observation.feed_angle) is None and set(stokes) & set("QU"):
        raise InputError(
            f"the angle of the feeds of {layout.path} on the sky is not known, so Stokes Q and U cannot be "
            "predicted: give the model of Stokes I alone as --prefix"
        )
    matrix = responses(window.correlations, angle or 0.0)
    return matrix[:, [STOKES.index(letter) for letter in stokes]].T.astype(np.complex64)


def _outputs(piece: Piece, values: Array, own: WindowGains, options: DegridOptions) -> dict[str, Array]:
    """The values of each column that is written, from the model's [row, channel, correlation]."""
    if options.apply_gains:
        values = own.apply(with_gains, values, piece.uvw(), piece.baselines())
    outputs = {options.model_column: values}
    if options.residual_column:
        outputs[options.residual_column] = piece.data() - values
    if options.corrected_column:
        outputs[options.corrected_column] = own.apply(corrected, piece.data(), piece.uvw(), piece.baselines())
    return outputs


def _predicted(
    blocks: list[list[Piece]], predict: Prediction, doppler: Callable[[Array], Array], cluster: Cluster
) -> Iterator[tuple[Piece, Array]]:
    """Each piece with its model, [Stokes, row, channel]."""

    def rows(block: list[Piece]) -> tuple[Array, Array]:
        time = np.concatenate([piece.baselines()[0] for piece in block])
        return np.concatenate([piece.uvw() for piece in block]), doppler(time)

    for block, model in zip(blocks, cluster.map(predict, map(rows, blocks)), strict=True):
        ends = np.cumsum([len(piece.rows) for piece in block])
        yield from zip(block, np.split(model, ends[:-1], axis=1), strict=True)


def run(options: DegridOptions) -> dict[str, Any]:
    names = [
        name for name in (options.model_column, options.residual_column, options.corrected_column) if name
    ]
    if len(set(names)) < len(names):
        raise InputError("--model-column, --residual-column and --corrected-column must differ")
    started, models = time.perf_counter(), open_models(options.prefix, options.regions)
    stokes, model = "".join(models), next(iter(models.values()))
    layouts = ms_layout.inspect_all(options.ms, options)
    tables = _gain_tables(layouts, model, options)
    imaged = [first[0].source.column for first, *_ in tables if first]
    sets = list(zip(layouts, _columns(layouts, options, imaged), strict=True))
    rotations = [model.rotation(layout) for layout in layouts]
    beams = [model.beam(layout) for layout in layouts]
    mixtures = [[_responses(layout, window, stokes) for window in layout.windows] for layout in layouts]
    spectra = [(item, item.spectrum(_imaged_windows(layouts, options))) for item in models.values()]
    # The model's files are checked as its layers are made, which is before anything is written.
    smooth = options.spectrum == "smooth"
    layers = [
        [
            [item.layers(spectrum, window.frequency, smooth) for item, spectrum in spectra]
            for window in layout.windows
        ]
        for layout in layouts
    ]
    total, done = sum(len(window.rows) for layout in layouts for window in layout.windows), 0
    with ms_write.writing(options.ms, sets, options.overwrite_data) as writer:
        with (
            connect(options.threads, options.workers, options.scheduler) as cluster,
            progress("degrid", total, "rows") as report,
        ):
            factors = _hand_factors(layouts, model, options)
            for index, (layout, factor, rotation) in enumerate(zip(layouts, factors, rotations, strict=True)):
                for window, parts, own, mixture in zip(
                    layout.windows, layers[index], tables[index], mixtures[index], strict=True
                ):
                    predict = Prediction(parts, window.frequency, factor, rotation, beams[index])
                    window_gains = WindowGains(own, window, factor, rotation)
                    share = -(-len(window.rows) * len(window.channels) // cluster.size)
                    blocks = writer.blocks(window, min(block_samples(model.geometry), share))
                    for piece, sky in _predicted(
                        blocks, predict, partial(model.doppler, layout, window), cluster
                    ):
                        piece.write(
                            _outputs(piece, np.tensordot(sky, mixture, (0, 0)), window_gains, options)
                        )
                        report(done := done + len(piece.rows), "")
        writer.keep()
    log.info("wrote %d rows of %s, from Stokes %s", total, ", ".join(names), stokes)
    return {"rows": total, "seconds": time.perf_counter() - started}
