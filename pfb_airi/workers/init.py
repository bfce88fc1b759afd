"""`init`: Measurement Sets to a visibility store."""

import hashlib
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from pfb_airi.data import scaling, spectral_frames
from pfb_airi.data.channel_grids import StoredWindow
from pfb_airi.data.copying import Copier
from pfb_airi.data.joining import join
from pfb_airi.errors import InputError
from pfb_airi.io import ms_columns, ms_layout, ms_tables, stores
from pfb_airi.io.atomic import staged
from pfb_airi.io.ms_layout import Layout
from pfb_airi.io.ms_read import Queries, WindowReader, closing_tables
from pfb_airi.io.ms_subtables import one_rest_frequency
from pfb_airi.options.declare import recorded
from pfb_airi.options.reading import InitOptions
from pfb_airi.progress import progress

log = logging.getLogger(__name__)


def _select(options: InitOptions) -> tuple[list[Layout], spectral_frames.SpectralPlan]:
    """The layouts that have channels in the store, with only those windows, and the plan for them."""
    layouts = ms_layout.inspect_all(options.ms, options)
    rest = options.rest_frequency or one_rest_frequency([own.observation.rest_frequency for own in layouts])
    plan = spectral_frames.plan(layouts, options, rest)
    # A range of velocities can leave a layout with nothing.
    kept, windows = list[Layout](), list[StoredWindow]()
    for index, group in groupby(plan.windows, lambda stored: stored.layout):
        own = [replace(stored, layout=len(kept)) for stored in group]
        observation = replace(layouts[index].observation, spectral_frame=plan.frame, rest_frequency=rest)
        kept.append(
            replace(layouts[index], windows=[stored.window for stored in own], observation=observation)
        )
        windows += own
    return kept, replace(plan, windows=windows)


def _readers(layouts: list[Layout], columns: list[str], options: InitOptions) -> Iterator[WindowReader]:
    """One for each window of each layout. The log speaks of a window once for all its set's pointings."""
    weights, queries = ms_columns.weight_columns(layouts, options.weight_column), Queries()
    readers = [
        WindowReader(
            own, window, column, weights[own.path, window.description_id], options.keep_correlations, queries
        )
        for own, column in zip(layouts, columns, strict=True)
        for window in own.windows
    ]
    siblings = defaultdict(list)
    for reader in readers:
        siblings[reader.layout.path, reader.window.description_id].append(reader)
    for reader in readers:
        shared = siblings[reader.layout.path, reader.window.description_id]
        if reader is shared[0]:
            _describe(shared)
        yield reader
        if reader is shared[-1]:
            reader.warn_if_partly_written(sum((one.dropped for one in shared), Counter()))


def _describe(readers: list[WindowReader]) -> None:
    first, fields = readers[0], sorted({field for reader in readers for field in reader.layout.fields})
    window, rows = first.window, sum(len(reader.window.rows) for reader in readers)
    label = f"{first.layout.path.name} window {window.spw}"
    log.info("%s: field %s, %d rows, %s", label, ",".join(map(str, fields)), rows, first)
    if len(window.hands) == 1 and (hand := window.correlations[window.hands[0]]) != "I":
        log.warning("%s has only one parallel hand, %s, which is taken as Stokes I", label, hand)


def run(options: InitOptions) -> dict[str, Any]:
    started = time.perf_counter()
    stores.check_replaceable(options.vis, stores.VIS)
    for path in options.ms:
        ms_tables.wait_for_writers(path)
    layouts, plan = _select(options)
    observation, sets = join(layouts, options.centre, options.stokes_convention)
    columns = ms_columns.data_columns(layouts, options.column)
    sets = [replace(source, column=column) for source, column in zip(sets, columns, strict=True)]
    with (
        closing_tables(),
        staged() as stage,
        stores.writing(stage(options.vis), "w") as file,
        progress("init", sum(len(stored.window.rows) for stored in plan.windows), "rows") as report,
    ):
        copier = Copier(file, options.vis.parent, plan, observation.centre, report)
        for reader, stored in zip(_readers(layouts, columns, options), plan.windows, strict=True):
            copier.copy(reader, stored, sets[stored.layout].observation.stokes_convention)
        parts, dropped = copier.parts, copier.dropped
        reasons = ", ".join(f"{number} {reason}" for reason, number in dropped.items()) or "none"
        if not (samples := sum(part.samples for part in parts)):
            raise InputError(
                f"no usable visibilities in {', '.join(map(str, options.ms))}; dropped: {reasons}"
            )
        log.info("kept %d visibilities; dropped: %s", samples, reasons)
        scaling.scale_weights(file, parts, options.measure_noise, observation.pointings > 1)
        bands = scaling.describe_bands(parts, options.measure_noise)
        content = repr(
            [
                observation,
                [source.observation for source in sets],
                bands,
                copier.checksum,
                [part.scale for part in parts],
            ]
        )
        store = stores.VisStore(
            options.vis,
            hashlib.sha256(content.encode()).hexdigest()[:16],
            observation,
            bands,
            max(part.longest for part in parts),
        )
        stores.describe_sets(file, sets)
        stores.describe(
            file, stores.VIS, store.fingerprint, store.description() | {"options": recorded(options)}
        )
    return {"visibilities": samples, "dropped": dict(dropped), "seconds": time.perf_counter() - started}
