"""Copying the windows of Measurement Sets into a visibility store."""

import logging
import math
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import h5py
import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Direction
from pfb_airi.data.channel_grids import StoredWindow
from pfb_airi.data.conversion import for_the_image, resampled
from pfb_airi.data.scaling import Part
from pfb_airi.data.spectral_frames import SpectralPlan
from pfb_airi.io import stores
from pfb_airi.io.channel_spool import ChannelSpool
from pfb_airi.io.ms_read import Chunk, WindowReader, null_stride
from pfb_airi.io.store_parts import RowGroup, VisPart
from pfb_airi.operators import rephase
from pfb_airi.operators.band_noise import BandsMeter
from pfb_airi.operators.noise import NoiseMeter, NoiseScale

log = logging.getLogger(__name__)
# With more bands than this, memory and time would grow with them, so they share one noise meter and are
# written one after another.
MANY_BANDS = 64


class _Statistics:
    """What is gathered on a window as its chunks go by. `parts` are its channels in each band."""

    def __init__(self, stored: StoredWindow, parts: list[slice], share_noise: bool) -> None:
        self.rows, count = len(stored.window.rows), len(stored.frequency)
        self.samples, self.weight, self.longest = np.zeros(count, int), np.zeros(count), np.zeros(count)
        self.meters: list[tuple[slice, NoiseMeter | BandsMeter]]
        if share_noise or stored.grid:
            tops = (stored.frequency + stored.width / 2)[[part.stop - 1 for part in parts[:-1]]]
            nearest = np.searchsorted(tops, stored.window.frequency * stored.track.typical)
            self.meters = [(slice(None), BandsMeter(nearest, len(parts)))]
        else:
            self.meters = [(part, NoiseMeter(len(parts))) for part in parts]

    def measure_noise(self, chunk: Chunk) -> None:
        """Give the chunk as it was read, since resampling smooths the noise."""
        share, probe = len(chunk.uvw) / self.rows, slice(None, None, null_stride(chunk.data))
        for channels, meter in self.meters:
            data, weight = chunk.data[:, channels], chunk.weight[:, channels]
            nulls = {name: values[:, channels] for name, values in chunk.nulls.items()}
            meter.add_nulls(nulls, data[probe], weight[probe], share)
            meter.add_differences(data, weight, chunk.baseline, chunk.time, share)

    def count(self, chunk: Chunk) -> None:
        """Give the chunk as it is stored."""
        used = chunk.weight > 0
        length = np.broadcast_to(np.hypot(*chunk.uvw[:, :2].T)[:, None], used.shape)
        self.samples += used.sum(axis=0)
        self.weight += chunk.weight.sum(axis=0, dtype=float)
        self.longest = np.maximum(self.longest, length.max(axis=0, where=used, initial=0))

    def noise(self) -> list[NoiseScale | None]:
        return [scale for _, meter in self.meters for scale in meter.finish()]


def _checksum(chunk: Chunk, frequency: Array, checksum: int) -> int:
    """Update a running checksum with everything that is stored of a chunk."""
    rows = chunk.uvw, chunk.time, chunk.antenna1, chunk.antenna2
    correlations = chunk.correlations, chunk.correlation_weight, chunk.flag
    for values in (frequency, *rows, chunk.data, chunk.weight, *correlations):
        checksum = zlib.crc32(np.ascontiguousarray(values).ravel().view(np.uint8).data, checksum)
    return checksum


def _arrays(chunk: Chunk) -> dict[str, Array]:
    """By the names that a part gives them."""
    return {
        "weight": chunk.weight,
        "real": chunk.data.real,
        "imag": chunk.data.imag,
        "data": chunk.correlations,
        "data_weight": chunk.correlation_weight,
        "flag": chunk.flag.view(np.uint8),
    }


def _append(part: VisPart, arrays: dict[str, Array], weights_by_channel: bool) -> None:
    part.append(**arrays if weights_by_channel else arrays | {"data_weight": arrays["data_weight"][:, 0]})


@dataclass
class Copier:
    """Copies windows into a store, and keeps count of what it wrote and what it dropped."""

    file: h5py.File
    folder: Path  # for a temporary file
    plan: SpectralPlan
    centre: Direction
    report: Callable[[int, str], None]
    parts: list[Part] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    checksum: int = 0
    windows: int = 0
    rows: int = 0

    def _shares(self, frequency: Array) -> list[tuple[int, slice]]:
        """The band and the channels of each of a window's parts."""
        bounds = np.searchsorted(frequency, [0, *self.plan.edges, np.inf]).tolist()
        return [
            (band, slice(start, min(start + stores.MOST_CHANNELS, high)))
            for band, (low, high) in enumerate(pairwise(bounds))
            for start in range(low, high, stores.MOST_CHANNELS)
        ]

    def _write(
        self, chunks: Iterator[Chunk], parts: Iterator[VisPart], channels: list[slice], by_channel: bool
    ) -> None:
        """`parts` are made as they are asked for, and each holds memory until it is dropped."""
        if len(channels) <= MANY_BANDS:
            made = list(parts)
            for arrays in map(_arrays, chunks):
                for part, own in zip(made, channels, strict=True):
                    cut = {name: a[:, own] if a.shape[1] > 1 else a for name, a in arrays.items()}
                    _append(part, cut, by_channel)
            return
        with tempfile.TemporaryFile(dir=self.folder) as file:
            spool = ChannelSpool(file)
            for chunk in chunks:
                spool.add(_arrays(chunk))
            for part, own in zip(parts, channels, strict=True):
                for arrays in spool.read(own):
                    _append(part, arrays, by_channel)

    def copy(self, reader: WindowReader, stored: StoredWindow, convention: str) -> None:
        layout, frequency, width, kept = reader.layout, stored.frequency, stored.width, reader.kept
        if stored.grid:
            kept = replace(kept, weights_by_channel=True)
        shares = self._shares(frequency)
        channels = [own for _, own in shares]
        names = [
            f"{stores.band_group(band)}/part{i:04d}" for i, (band, _) in enumerate(shares, len(self.parts))
        ]
        rows = RowGroup(self.file, f"rows{self.windows:04d}", len(stored.window.rows))
        found = _Statistics(stored, channels, self.plan.is_cube or len(self.plan.edges) >= MANY_BANDS)
        rotation = rephase.rotation(layout.observation.centre, self.centre)
        if rotation is not None and layout.is_alone and stored.window.spw == layout.windows[0].spw:
            angle = math.degrees(math.acos(min(1, rotation[2, 2])))
            log.info("%s: rotating by %.4g deg to %s", layout.path.name, angle, self.centre)

        def chunks() -> Iterator[Chunk]:
            for chunk in reader.chunks():
                found.measure_noise(chunk)
                chunk = for_the_image(
                    resampled(chunk, stored, channels, kept.hands), frequency, rotation, convention
                )
                found.count(chunk)
                rows.append(uvw=chunk.uvw, time=chunk.time, antenna1=chunk.antenna1, antenna2=chunk.antenna2)
                self.checksum = _checksum(chunk, frequency, self.checksum)
                yield chunk
                self.rows += len(chunk.uvw)
                self.report(self.rows, "")

        parts = (
            VisPart(name, rows, frequency[own], stored.layout, kept)
            for name, own in zip(names, channels, strict=True)
        )
        self._write(chunks(), parts, channels, kept.weights_by_channel)
        self.parts += [
            Part(
                name=name,
                source=(layout.path, stored.window.spw),
                band=band,
                frequency=frequency[own],
                width=width[own],
                weight=found.weight[own],
                samples=int(found.samples[own].sum()),
                longest=float(found.longest[own].max() * frequency[own][-1] / LIGHT_SPEED),
                noise=noise,
            )
            for name, (band, own), noise in zip(names, shares, found.noise(), strict=True)
        ]
        self.dropped += reader.dropped
        self.windows += 1
