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
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Band, Direction
from pfb_airi.data.joining import join
from pfb_airi.errors import InputError
from pfb_airi.io import ms_columns, ms_layout, ms_tables, stores
from pfb_airi.io.atomic import staged
from pfb_airi.io.ms_layout import Layout, Window
from pfb_airi.io.ms_read import Chunk, WindowReader, null_stride
from pfb_airi.io.store_parts import KeptCorrelations, RowGroup, VisPart
from pfb_airi.operators import rephase
from pfb_airi.operators.bands import band_edges
from pfb_airi.operators.noise import NoiseMeter, NoiseScale, pool
from pfb_airi.options.declare import recorded
from pfb_airi.options.reading import InitOptions
from pfb_airi.progress import progress

log = logging.getLogger(__name__)


@dataclass
class _Part:
    """The channels of one spectral window that fall in one band, with the statistics gathered on them."""

    label: str
    band: int
    window: Window
    channels: slice
    stored: VisPart
    meter: NoiseMeter
    channel_weights: Any = 0.0
    samples: int = 0
    longest: float = 0.0
    noise: NoiseScale | None = None
    scale: float = 1.0

    def measure(self, chunk: Chunk) -> None:
        """Add a chunk, as it was read, to the estimate of the noise."""
        share, probe = len(chunk.uvw) / len(self.window.rows), slice(None, None, null_stride(chunk.data))
        nulls = {name: values[:, self.channels] for name, values in chunk.nulls.items()}
        self.meter.add_nulls(
            nulls, chunk.data[probe, self.channels], chunk.weight[probe, self.channels], share
        )
        self.meter.add_differences(
            chunk.data[:, self.channels], chunk.weight[:, self.channels], chunk.baseline, chunk.time, share
        )

    def write(self, chunk: Chunk) -> None:
        weight, data, each = (
            chunk.weight[:, self.channels],
            chunk.data[:, self.channels],
            chunk.correlation_weight,
        )
        self.stored.append(
            weight=weight,
            real=data.real,
            imag=data.imag,
            data=chunk.correlations[:, self.channels],
            data_weight=each[:, self.channels] if each.shape[1] > 1 else each[:, 0],
            flag=chunk.flag[:, self.channels].view(np.uint8),
        )
        self.samples += int(np.count_nonzero(weight))
        self.channel_weights += weight.sum(axis=0, dtype=float)
        length = np.hypot(*chunk.uvw[:, :2].T)[weight.any(axis=1)].max(initial=0)
        self.longest = max(
            self.longest, float(length * self.window.frequency[self.channels][-1] / LIGHT_SPEED)
        )


def _for_the_image(chunk: Chunk, frequency: Array, rotation: Array | None, convention: str) -> Chunk:
    """Move a chunk to the image's centre, and scale it so that Stokes I is the mean of the hands."""
    if rotation is not None:
        uvw, phase = rephase.rephase(chunk.uvw, frequency, rotation)
        with np.errstate(all="ignore"):  # flagged cells may hold anything
            correlations = chunk.correlations * phase[..., None]
        chunk = replace(chunk, uvw=uvw, data=chunk.data * phase, correlations=correlations)
    if convention == "sum":
        with np.errstate(all="ignore"):
            correlations = chunk.correlations * 2
        chunk = replace(
            chunk,
            data=chunk.data * 2,
            weight=chunk.weight / 4,
            correlations=correlations,
            correlation_weight=chunk.correlation_weight / 4,
        )
    return chunk


def _checksum(chunk: Chunk, frequency: Array, checksum: int) -> int:
    """Update a running checksum with everything that is stored of a chunk."""
    rows = chunk.uvw, chunk.time, chunk.antenna1, chunk.antenna2
    correlations = chunk.correlations, chunk.correlation_weight, chunk.flag
    for values in (frequency, *rows, chunk.data, chunk.weight, *correlations):
        checksum = zlib.crc32(np.ascontiguousarray(values).ravel().view(np.uint8).data, checksum)
    return checksum


@dataclass
class _Copier:
    """Copies windows into a store, and keeps count of what it wrote and what it dropped."""

    file: h5py.File
    options: InitOptions
    edges: Array  # the frequencies of the boundaries between bands
    report: Callable[[int, str], None]
    weights: dict[tuple[Path, int], ms_columns.WeightColumn | None]
    queries: dict[Any, Any] = field(default_factory=dict)
    parts: list[_Part] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    checksum: int = 0
    windows: int = 0
    rows: int = 0

    def _add_parts(
        self, label: str, window: Window, rows: RowGroup, set_index: int, kept: KeptCorrelations
    ) -> list[_Part]:
        bounds = np.searchsorted(window.frequency, [0, *self.edges, np.inf]).tolist()
        shares = [
            (band, slice(start, min(start + stores.MOST_CHANNELS, high)))
            for band, (low, high) in enumerate(pairwise(bounds))
            for start in range(low, high, stores.MOST_CHANNELS)
        ]
        for band, channels in shares:
            name = f"{stores.band_group(band)}/part{len(self.parts):04d}"
            stored = VisPart(name, rows, window.frequency[channels], set_index, kept)
            self.parts.append(_Part(label, band, window, channels, stored, NoiseMeter(len(shares))))
        return self.parts[-len(shares) :]

    def copy_set(self, index: int, layout: Layout, column: str, centre: Direction, convention: str) -> None:
        rotation = rephase.rotation(layout.observation.centre, centre)
        if rotation is not None:
            angle = math.degrees(math.acos(min(1, rotation[2, 2])))
            log.info("%s: rotating by %.4g deg to %s", layout.path.name, angle, centre)
        for window in layout.windows:
            label = f"{layout.path.name} window {window.spw}"
            weights = self.weights[layout.path, window.description_id]
            reader = WindowReader(
                layout, window, column, weights, self.options.keep_correlations, self.queries
            )
            log.info("%s: %s", label, reader)
            if len(window.hands) == 1 and (hand := window.correlations[window.hands[0]]) != "I":
                log.warning("%s has only one parallel hand, %s, which is taken as Stokes I", label, hand)
            rows = RowGroup(self.file, f"rows{self.windows:04d}", len(window.rows))
            parts = self._add_parts(label, window, rows, index, reader.kept)
            for chunk in reader.chunks():
                moved = _for_the_image(chunk, window.frequency, rotation, convention)
                rows.append(uvw=moved.uvw, time=moved.time, antenna1=moved.antenna1, antenna2=moved.antenna2)
                for part in parts:
                    part.measure(chunk)
                    part.write(moved)
                self.checksum = _checksum(moved, window.frequency, self.checksum)
                self.rows += len(chunk.uvw)
                self.report(self.rows, "")
            for part in parts:
                part.noise = part.meter.finish()
            self.dropped += reader.dropped
            self.windows += 1


def _finish_band(index: int, parts: list[_Part], measure: bool) -> Band:
    """Scale the band's weights to its noise, and find its frequency."""
    used = [part for part in parts if part.samples]
    measured = [(part, part.noise) for part in used if measure and part.noise]
    if measured:
        variances = pool([scale for _, scale in measured])
        for part in parts:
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
    for part in parts:
        part.stored.scale_weights(part.scale)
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
        lowest=float((frequency - width / 2).min()),
        highest=float((frequency + width / 2).max()),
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
    observation, sets = join(layouts, options.centre, options.stokes_convention, options.rest_frequency)
    columns = ms_columns.data_columns(layouts, options.column)
    sets = [replace(source, column=column) for source, column in zip(sets, columns, strict=True)]
    with (
        staged() as stage,
        stores.writing(stage(options.vis), "w") as file,
        progress("init", sum(len(window.rows) for window in windows), "rows") as report,
    ):
        copier = _Copier(
            file, options, edges, report, ms_columns.weight_columns(layouts, options.weight_column)
        )
        for index, (layout, column, source) in enumerate(zip(layouts, columns, sets, strict=True)):
            copier.copy_set(index, layout, column, observation.centre, source.observation.stokes_convention)
        parts, dropped = copier.parts, copier.dropped
        reasons = ", ".join(f"{number} {reason}" for reason, number in dropped.items()) or "none"
        if not (samples := sum(part.samples for part in parts)):
            raise InputError(
                f"no usable visibilities in {', '.join(map(str, options.ms))}; dropped: {reasons}"
            )
        log.info("kept %d visibilities; dropped: %s", samples, reasons)
        bands = [
            _finish_band(i, [part for part in parts if part.band == i], options.measure_noise)
            for i in range(len(edges) + 1)
        ]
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
