"""`init`: Measurement Sets to a visibility store."""

import hashlib
import logging
import math
import time
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Band, Direction, Visibilities
from pfb_airi.errors import InputError
from pfb_airi.io import ms_columns, ms_fields, ms_layout, ms_tables, stores
from pfb_airi.io.atomic import staged
from pfb_airi.io.ms_layout import Layout, Window
from pfb_airi.io.ms_read import Chunk, null_stride, read_window
from pfb_airi.io.stores import Observation
from pfb_airi.operators import noise, rephase
from pfb_airi.operators.bands import band_edges
from pfb_airi.options.declare import recorded
from pfb_airi.options.reading import InitOptions
from pfb_airi.progress import progress

log = logging.getLogger(__name__)


@dataclass
class _Part:
    """One window's share of one band, and what is learnt while it is written."""

    label: str
    band: int
    window: Window
    channels: slice
    group: Any
    meter: noise.NoiseMeter = field(default_factory=noise.NoiseMeter)
    channel_weights: Any = 0.0
    rows: int = 0
    samples: int = 0
    longest: float = 0.0
    checksum: int = 0
    scale: float = 1.0

    def add(self, chunk: Chunk, samples: Visibilities) -> None:
        assert samples.data is not None
        weight, data = (
            np.ascontiguousarray(plane[:, self.channels]) for plane in (samples.weight, samples.data)
        )
        frequency = samples.frequency[self.channels]
        stores.write_rows(self.group, self.rows, Visibilities(samples.uvw, frequency, weight, data))
        for values in (frequency, samples.uvw, weight, data):
            self.checksum = zlib.crc32(values.data, self.checksum)
        self.rows += len(weight)
        self.samples += int(np.count_nonzero(weight))
        self.channel_weights += weight.sum(axis=0, dtype=float)
        length = np.hypot(*samples.uvw[:, :2].T)[weight.any(axis=1)].max(initial=0)
        self.longest = max(self.longest, float(length * frequency[-1] / LIGHT_SPEED))
        share, probe = len(weight) / len(self.window.rows), slice(None, None, null_stride(chunk.data))
        nulls = {name: values[:, self.channels] for name, values in chunk.nulls.items()}
        self.meter.add_nulls(
            nulls, chunk.data[probe, self.channels], chunk.weight[probe, self.channels], share
        )
        self.meter.add_differences(
            chunk.data[:, self.channels], chunk.weight[:, self.channels], chunk.baseline, chunk.time, share
        )


def _convention(layout: Layout, options: InitOptions) -> str:
    return options.stokes_convention or layout.observation.stokes_convention


def _log_convention(layout: Layout, options: InitOptions) -> None:
    used, recorded = _convention(layout, options), layout.recorded_convention
    said = f"{layout.path.name}: Stokes convention I = {'XX + YY' if used == 'sum' else '(XX + YY) / 2'}"
    if recorded == used:
        log.info("%s, as the set records", said)
    elif recorded:
        log.warning("%s, as --stokes-convention asks, though the set records %s", said, recorded)
    elif used == "sum":
        log.info("%s", said)
    elif layout.observation.telescope.upper() == "ASKAP":
        log.info("%s; data as ASKAPsoft left them need --stokes-convention sum", said)


def _joint_observation(layouts: list[Layout], options: InitOptions) -> Observation:
    """What holds for the sets together. Refuses those that cannot make one image."""
    first = layouts[0].observation
    centre = options.centre or first.centre
    frames = {
        w.spectral_frame: f"window {w.spw} of {layout.path}" for layout in layouts for w in layout.windows
    }
    if len(frames) > 1:
        listing = ", ".join(f"{label} is in {frame}" for frame, label in frames.items())
        raise InputError(
            f"the spectral frames differ ({listing}): bring them to one with CASA's mstransform, or image "
            "them apart"
        )
    pointings: list[Direction] = []
    for layout in layouts:
        own, what = layout.observation, "--centre" if options.centre else str(layouts[0].path)
        ms_fields.require_one_field(own, centre, layout.longest_wavelength, what)
        shortest = LIGHT_SPEED / max(window.frequency[-1] for window in layout.windows)
        if not any(ms_fields.coincide(own.pointing, other, own.dish, shortest) for other in pointings):
            pointings.append(own.pointing)
        if not ms_fields.coincide(own.pointing, own.centre, own.dish, shortest):
            log.info(
                "%s: its phase centre was shifted; the dishes pointed at %s", layout.path.name, own.pointing
            )
        _log_convention(layout, options)
    if len(pointings) > 1:
        log.warning(
            "joining %d different pointings without their primary beams; this is not a mosaic", len(pointings)
        )
    return replace(
        first,
        centre=centre,
        pointing=rephase.in_frame(first.pointing, centre.frame),
        pointings=len(pointings),
        start=min(layout.observation.start for layout in layouts),
        # Where the sets differ, the sums are on record, so this is the convention of the others.
        stokes_convention="sum"
        if all(_convention(layout, options) == "sum" for layout in layouts)
        else "mean",
    )


def _copy_set(
    layout: Layout,
    column: str,
    options: InitOptions,
    centre: Direction,
    edges: Array,
    file: Any,
    parts: list[_Part],
    report: Callable[[int], None],
) -> Counter[str]:
    """Write the parts of one Measurement Set, and count the samples that it dropped."""
    total, convention = Counter[str](), _convention(layout, options)
    matrix = rephase.rotation(layout.observation.centre, centre)
    if matrix is not None:
        log.info(
            "%s: rotating by %.4g deg to %s",
            layout.path.name,
            math.degrees(math.acos(min(1, matrix[2, 2]))),
            centre,
        )
    for window in layout.windows:
        weights = ms_columns.weight_column(layout, window, options.weight_column)
        label, dropped = f"{layout.path.name} window {window.spw}", Counter[str]()
        weight_name = weights.name if weights else "equal weights"
        log.info(
            "%s: field %s, %d rows, %d channels, %s with %s",
            label,
            ",".join(map(str, layout.fields)),
            len(window.rows),
            len(window.channels),
            column,
            weight_name,
        )
        if len(window.hands) == 1 and (hand := window.correlations[window.hands[0]]) != "I":
            log.warning("%s has only one parallel hand, %s, which is taken as Stokes I", label, hand)
        bounds, first = np.searchsorted(window.frequency, [0, *edges, np.inf]).tolist(), len(parts)
        for band, (low, high) in enumerate(pairwise(bounds)):
            for start in range(low, high, stores.MOST_CHANNELS):
                channels = slice(start, min(start + stores.MOST_CHANNELS, high))
                name = f"{stores.band_group(band)}/part{len(parts):04d}"
                group = stores.create_part(
                    file, name, len(window.rows), window.frequency[channels], with_data=True
                )
                parts.append(_Part(label, band, window, channels, group))
        for chunk in read_window(layout, window, column, weights, dropped):
            uvw, data, weight = chunk.uvw, chunk.data, chunk.weight
            if matrix is not None:
                uvw, phase = rephase.rephase(uvw, window.frequency, matrix)
                data = data * phase
            if convention == "sum":
                data, weight = data * 2, weight / 4
            for part in parts[first:]:
                part.add(chunk, Visibilities(uvw, window.frequency, weight, data))
            report(len(uvw))
        for reason, name in (("exactly zero", column), ("with invalid weights", weight_name)):
            if dropped[reason]:
                log.warning(
                    "%s: dropped %d unflagged visibilities %s; is %s only partly written?",
                    label,
                    dropped[reason],
                    reason,
                    name,
                )
        total += dropped
    return total


def _finish_band(index: int, parts: list[_Part], measure: bool) -> Band:
    """Scale the band's weights to its noise, and find its frequency."""
    used = [part for part in parts if part.samples]
    measured = [(part, scale) for part in used if measure and (scale := part.meter.result())]
    if measured:
        variances = noise.pool([scale for _, scale in measured])
        for part in used:
            part.scale = 1 / float(np.median(variances))  # for a part with too few samples of its own
        for (part, scale), variance in zip(measured, variances, strict=True):
            part.scale = 1 / variance
            log.info(
                "%s, band %d: the noise is %.3g times what the weights say (from %s)",
                part.label,
                index,
                variance**0.5,
                scale.method,
            )
    for part in used:
        part.group["weight"].attrs["scale_factor"] = part.scale
    frequency, width = (
        np.concatenate([getattr(part.window, name)[part.channels] for part in parts])
        for name in ("frequency", "width")
    )
    weight = (
        np.concatenate([part.channel_weights * part.scale for part in parts])
        if used
        else np.ones(len(frequency))
    )
    if not used:
        log.warning("band %d has no unflagged data; its images will be zero", index)
    span = (frequency + width / 2)[weight > 0].max() - (frequency - width / 2)[weight > 0].min()
    return Band(
        float(np.average(frequency, weights=weight)),
        float(span) or 1.0,
        sum(part.samples for part in used),
        noise_is_bound=any(scale.is_bound for _, scale in measured),
    )


def run(options: InitOptions) -> dict[str, Any]:
    started = time.perf_counter()
    stores.check_replaceable(options.vis, stores.VIS)
    for path in options.ms:
        ms_tables.wait_for_writers(path)
    layouts = ms_layout.inspect_all(options.ms, options)
    windows = [window for layout in layouts for window in layout.windows]
    edges = band_edges(
        np.concatenate([w.frequency for w in windows]),
        np.concatenate([w.width for w in windows]),
        options.bands,
    )
    observation = _joint_observation(layouts, options)
    columns = ms_columns.data_columns(layouts, options.column)
    parts: list[_Part] = []
    dropped, done = Counter[str](), 0
    with (
        staged() as stage,
        stores.writing(stage(options.vis), "w") as file,
        progress("init", sum(len(window.rows) for window in windows), "rows") as report,
    ):

        def count(rows: int) -> None:
            nonlocal done
            report(done := done + rows, "")

        for layout, column in zip(layouts, columns, strict=True):
            dropped += _copy_set(layout, column, options, observation.centre, edges, file, parts, count)
        reasons = ", ".join(f"{number} {reason}" for reason, number in dropped.items()) or "none"
        if not (samples := sum(part.samples for part in parts)):
            raise InputError(
                f"no usable visibilities in {', '.join(map(str, options.ms))}; dropped: {reasons}"
            )
        log.info("kept %d visibilities; dropped: %s", samples, reasons)
        bands = [
            _finish_band(i, [part for part in parts if part.band == i], options.measure_noise)
            for i in range(options.bands)
        ]
        content = repr([observation, bands, [(part.checksum, part.scale) for part in parts]])
        store = stores.VisStore(
            options.vis,
            hashlib.sha256(content.encode()).hexdigest()[:16],
            observation,
            bands,
            max(part.longest for part in parts),
        )
        stores.describe(
            file, stores.VIS, store.fingerprint, store.description() | {"options": recorded(options)}
        )
    return {"visibilities": samples, "dropped": dict(dropped), "seconds": time.perf_counter() - started}
