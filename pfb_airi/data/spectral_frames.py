"""Which spectral frame a store is in, and which channels and bands it has."""

import logging
import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array
from pfb_airi.data.channel_grids import StoredWindow, Track, channels_coincide, on_common_grids
from pfb_airi.errors import InputError
from pfb_airi.io.ms_layout import Layout
from pfb_airi.operators import doppler
from pfb_airi.operators.bands import band_edges, band_limits

log = logging.getLogger(__name__)
# Bands narrower than this share of their frequency, 150 km/s, make a line cube. The Earth's orbit moves a
# line by up to 60 km/s, which hardly shows in wider ones.
NARROW = 5e-4
HARMLESS_DRIFT = 0.25  # of a band's width
_FITS_NAMES = {"lsrk": "LSRK", "barycentric": "BARYCENT"}


class Choice(Protocol):
    @property
    def bands(self) -> int | None: ...
    @property
    def spectral_frame(self) -> str: ...
    @property
    def min_velocity(self) -> float | None: ...
    @property
    def max_velocity(self) -> float | None: ...
    @property
    def velocity_definition(self) -> str: ...


@dataclass(frozen=True)
class SpectralPlan:
    frame: str  # as FITS names it
    windows: list[StoredWindow]
    edges: Array  # the frequencies of the boundaries between bands
    is_cube: bool  # whether there are several bands, narrow enough for a line


def _by_velocity(choice: Choice) -> bool:
    return choice.min_velocity is not None or choice.max_velocity is not None


def _chosen(windows: list[StoredWindow], choice: Choice, rest: float) -> list[StoredWindow]:
    """Only the channels in the range of velocities."""
    if not _by_velocity(choice):
        return windows
    if not rest:
        raise InputError(
            "choosing channels by velocity needs the line's rest frequency, and the SOURCE table has none, "
            "or several: give --rest-frequency, such as 1420.405752MHz"
        )
    low, high = (
        unlimited if velocity is None else doppler.frequency_at(velocity, rest, choice.velocity_definition)
        for velocity, unlimited in ((choice.max_velocity, 0.0), (choice.min_velocity, math.inf))
    )
    if low > high:
        raise InputError("--min-velocity is above --max-velocity")
    if kept := [part for own in windows if (part := own.between(low, high))]:
        return kept
    frequency = np.concatenate([own.window.frequency * own.track.typical for own in windows])
    velocity = doppler.velocity_at(frequency, rest, choice.velocity_definition) / 1e3
    raise InputError(
        f"the selection is empty: no channel is in the range of velocities; the data span "
        f"{velocity.min():.6g} to {velocity.max():.6g} km/s for a rest frequency of {rest / 1e6:.10g} MHz"
    )


def _channels(windows: list[StoredWindow]) -> tuple[Array, Array]:
    """Frequencies and widths. A mosaic's pointings repeat the same ones, which are given once."""
    distinct = {(own.frequency.tobytes(), own.width.tobytes()): own for own in windows}.values()
    return np.concatenate([own.frequency for own in distinct]), np.concatenate(
        [own.width for own in distinct]
    )


def _band_width(windows: list[StoredWindow], bands: int | None) -> float:
    """That of a typical band, over its frequency; infinite if there is only one."""
    frequency, width = _channels(windows)
    # Resampling can add channels, so too many bands are not refused yet.
    most = len(band_edges(frequency, width, None)) + 1
    low, high = band_limits(frequency, width, min(bands or most, most)).T
    return float(np.median((high - low) / high)) if len(low) > 1 else math.inf


def _towards(layouts: list[Layout], frame: str) -> list[StoredWindow]:
    windows = []
    for index, layout in enumerate(layouts):
        sources = {window.spectral_frame for window in layout.windows}
        tracks = {source: Track.of(layout, source, frame) for source in sources}
        windows += [StoredWindow(index, window, tracks[window.spectral_frame]) for window in layout.windows]
    return windows


def _drift(layouts: list[Layout], frame: str) -> float:
    """How far a line moves over all the data, over its frequency."""
    if frame not in doppler.ON_EARTH:
        return 0.0
    return float(np.ptp(np.concatenate([Track.of(layout, frame, "LSRK").factors for layout in layouts])))


def _choose_frame(layouts: list[Layout], choice: Choice, rest: float) -> tuple[str, str]:
    """The store's frame, and why channels may be resampled; no reason if they are to stay as they are."""
    frames = {w.spectral_frame: f"window {w.spw} of {own.path}" for own in layouts for w in own.windows}
    if choice.spectral_frame in _FITS_NAMES:
        return _FITS_NAMES[choice.spectral_frame], "as --spectral-frame asks"
    if len(frames) > 1:
        listing = ", ".join(f"{label} is in {frame}" for frame, label in frames.items())
        if choice.spectral_frame == "native":
            raise InputError(f"the spectral frames differ ({listing}), so --spectral-frame cannot be native")
        return "LSRK", f"since {listing}"
    (frame,) = frames
    if choice.spectral_frame == "native":
        return frame, ""
    if _by_velocity(choice) and frame in doppler.ON_EARTH:
        return "LSRK", "since they are chosen by velocity"
    windows = _chosen(_towards(layouts, frame), choice, rest)
    if (width := _band_width(windows, choice.bands)) >= NARROW:
        return frame, ""
    if (drift := _drift(layouts, frame)) > HARMLESS_DRIFT * width:
        return "LSRK", f"since a line drifts by {drift * LIGHT_SPEED / 1e3:.3g} km/s over the data"
    if not channels_coincide(windows):
        return "LSRK" if frame in doppler.FRAMES else frame, "since the windows' channels do not coincide"
    return frame, ""


def plan(layouts: list[Layout], choice: Choice, rest_frequency: float) -> SpectralPlan:
    frame, reason = _choose_frame(layouts, choice, rest_frequency)
    everything = _towards(layouts, frame)
    windows = _chosen(everything, choice, rest_frequency)
    is_cube = _band_width(windows, choice.bands) < NARROW
    if reason:
        windows = _chosen(on_common_grids(everything, frame, is_cube), choice, rest_frequency)
    if resampled := [own for own in windows if own.grid]:
        widths = ", ".join(sorted({f"{own.width[0] / 1e3:.6g}" for own in resampled}))
        log.info("the channels are resampled to steps of %s kHz in %s, %s", widths, frame, reason)
    unplaced = [layouts[own.layout] for own in resampled if own.window.spectral_frame == "TOPOCENT"]
    for name in sorted({layout.path.name for layout in unplaced if layout.observation.position is None}):
        log.warning("%s has no antenna positions, so its velocities may be up to 0.47 km/s out", name)
    return SpectralPlan(frame, windows, band_edges(*_channels(windows), choice.bands), is_cube)
