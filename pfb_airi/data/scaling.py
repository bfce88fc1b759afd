"""Scaling the weights of a new visibility store to the measured noise, and describing its bands."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from pfb_airi.core import Array, Band
from pfb_airi.operators.noise import NoiseScale, pool, pool_pointings

log = logging.getLogger(__name__)
_LISTED = 8  # a window with more parts than this gets one line in the log for them all


@dataclass(slots=True)
class Part:
    """The channels of one layout's window that fall in one band, with the statistics gathered on them."""

    name: str  # in the store
    source: tuple[Path, int]  # its set and spectral window
    band: int
    frequency: Array
    width: Array
    weight: Array  # the sum for each channel
    samples: int
    longest: float  # baseline, in wavelengths
    noise: NoiseScale | None
    scale: float = 1.0  # on its weights


def _grouped[Key](parts: list[Part], key: Callable[[Part], Key]) -> dict[Key, list[Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[key(part)].append(part)
    return groups


def _measured(parts: list[Part]) -> list[tuple[Part, NoiseScale]]:
    return [(part, part.noise) for part in parts if part.samples and part.noise]


def _scale_band(parts: list[Part], is_mosaic: bool) -> None:
    if not (measured := _measured(parts)):
        return
    if is_mosaic:
        for pointings in _grouped([part for part, _ in measured], lambda part: part.source).values():
            pooled = pool_pointings([scale for _, scale in _measured(pointings)])
            for part, scale in zip(pointings, pooled, strict=True):
                part.noise = scale
        measured = _measured(parts)
    variances = pool([scale for _, scale in measured])
    for part in parts:
        part.scale = 1 / float(np.median(variances))  # for a part with too few samples of its own
    for (part, _), variance in zip(measured, variances, strict=True):
        part.scale = 1 / variance


def _log_noise(label: str, measured: list[tuple[Part, NoiseScale]]) -> None:
    said = "the noise is %.3g times what the weights say (from %s)"
    if len({part.band for part, _ in measured}) == len(measured) <= _LISTED:
        for part, scale in measured:
            log.info(f"%s, band %d: {said}", label, part.band, part.scale**-0.5, scale.method)
        return
    ratios = np.array([part.scale for part, _ in measured]) ** -0.5
    ((method, _),) = Counter(scale.method for _, scale in measured).most_common(1)
    spread = f"; from {ratios.min():.3g} to {ratios.max():.3g} among its bands and pointings"
    log.info(f"%s: {said}%s", label, np.median(ratios), method, spread if np.ptp(ratios) else "")


def scale_weights(file: h5py.File, parts: list[Part], measure: bool, is_mosaic: bool) -> None:
    """Set each part's scale, and record it in the store."""
    if measure:
        for own in _grouped(parts, lambda part: part.band).values():
            _scale_band(own, is_mosaic)
        for (path, spw), own in _grouped(parts, lambda part: part.source).items():
            _log_noise(f"{path.name} window {spw}", _measured(own))
    for part in parts:
        group = file[part.name]
        for name in filter(group.__contains__, ("weight", "data_weight")):
            group[name].attrs["scale_factor"] = part.scale


def _band(parts: list[Part], measure: bool) -> Band:
    samples = sum(part.samples for part in parts)
    frequency, width = (
        np.concatenate([getattr(part, name) for part in parts]) for name in ("frequency", "width")
    )
    weight = (
        np.concatenate([part.weight * part.scale for part in parts]) if samples else np.ones(len(frequency))
    )
    span = (frequency + width / 2)[weight > 0].max() - (frequency - width / 2)[weight > 0].min()
    return Band(
        float(np.average(frequency, weights=weight)),
        float(span) or 1.0,
        samples,
        noise_is_bound=measure and any(scale.is_bound for _, scale in _measured(parts)),
        lowest=float((frequency - width / 2).min()),
        highest=float((frequency + width / 2).max()),
    )


def describe_bands(parts: list[Part], measure: bool) -> list[Band]:
    """Call it once the parts have their scales, which weight the bands' frequencies."""
    bands = [_band(own, measure) for _, own in sorted(_grouped(parts, lambda part: part.band).items())]
    empty = np.flatnonzero([not band.samples for band in bands])
    if len(empty) == 1:
        log.warning("band %d has no unflagged data; its images will be zero", empty[0])
    elif len(empty):
        runs = np.split(empty, np.flatnonzero(np.diff(empty) > 1) + 1)
        listing = ",".join(f"{run[0]}~{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
        log.warning("bands %s have no unflagged data; their images will be zero", listing)
    return bands
