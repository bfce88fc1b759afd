"""The channels that each window is stored on: its own, or a grid that it shares in another frame."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pfb_airi.core import Array
from pfb_airi.io.ms_layout import Layout, Window
from pfb_airi.operators.bands import same_channel_within
from pfb_airi.operators.doppler import doppler_factor
from pfb_airi.operators.resampling import Channels

_KNOT_SECONDS = 300.0  # the Doppler factor is linear over this long, to 0.03 m/s
_SAME_STEP = 1e-3  # relative: several times the largest Doppler shift between frames


@dataclass(frozen=True)
class Track:
    """A layout's Doppler factor, from one frame to another, over its time."""

    times: Array
    factors: Array

    @staticmethod
    def of(layout: Layout, source_frame: str, target_frame: str) -> Track:
        before, own = np.floor(layout.times / _KNOT_SECONDS), layout.observation
        knots = np.union1d(before, before + 1) * _KNOT_SECONDS
        factors = doppler_factor(knots, own.centre, own.position, source_frame, target_frame)
        return Track(layout.times, np.interp(layout.times, knots, factors))

    def at(self, time: Array) -> Array:
        return np.interp(time, self.times, self.factors)

    @property
    def typical(self) -> float:
        return float(self.factors[len(self.factors) // 2])


def channel_step(window: Window) -> float:
    """The spacing of the window's channels, which CHAN_WIDTH gives only roughly in some sets."""
    steps = np.diff(window.frequency) / np.abs(np.diff(window.channels))
    return float((np.median(steps) if steps.size else 0) or np.median(window.width) or 1.0)


@dataclass(frozen=True)
class StoredWindow:
    """A window of one layout, and the channels that the store has for it."""

    layout: int  # its index
    window: Window
    track: Track  # to the store's frame
    grid: Channels | None = None  # that it is resampled onto; None if it keeps its own channels

    @property
    def own(self) -> Channels:
        return Channels(self.window.frequency, channel_step(self.window))

    @property
    def frequency(self) -> Array:
        return self.grid.frequency if self.grid else self.window.frequency

    @property
    def width(self) -> Array:
        return np.full(len(self.frequency), self.grid.step) if self.grid else self.window.width

    @property
    def reach(self) -> tuple[Array, Array]:
        """The lowest and highest frequency that each of its own channels ever has in the store's frame."""
        low, high = self.own.edges
        return low * self.track.factors.min(), high * self.track.factors.max()

    def _reading_only(self, kept: Array) -> StoredWindow:
        window = self.window
        chosen = {name: getattr(window, name)[kept] for name in ("channels", "frequency", "width")}
        return replace(self, window=replace(window, **chosen))

    def between(self, low: float, high: float) -> StoredWindow | None:
        """Only the channels whose centres are in this range of the store's frame; None if there are none."""
        frequency = self.frequency * (1 if self.grid else self.track.typical)
        if not (kept := (frequency >= low) & (frequency <= high)).any():
            return None
        if not self.grid:
            return self._reading_only(kept)
        return replace(self, grid=replace(self.grid, frequency=frequency[kept]))


def channels_coincide(windows: list[StoredWindow]) -> bool:
    """Whether, where windows overlap, they have the same channels."""
    distinct = {own.window.frequency.tobytes(): own.own for own in windows}.values()
    frequency = np.concatenate([own.frequency for own in distinct])
    order, counts = np.argsort(frequency), [len(own.frequency) for own in distinct]
    step = np.repeat([own.step for own in distinct], counts)[order]
    of_two = np.diff(np.repeat(np.arange(len(counts)), counts)[order]) != 0
    gap = np.diff(frequency[order])
    return not (of_two & (gap > same_channel_within(step)) & (gap < 0.9 * (step[1:] + step[:-1]) / 2)).any()


def _overlapping(windows: list[StoredWindow]) -> list[list[StoredWindow]]:
    groups: list[list[StoredWindow]] = []
    top = -math.inf
    for own in sorted(windows, key=lambda own: own.reach[0][0]):
        low, high = own.reach
        if low[0] > top - _SAME_STEP * own.own.step:
            groups.append([])
        groups[-1].append(own)
        top = max(top, high[-1])
    return groups


def _on_one_grid(group: list[StoredWindow], frame: str) -> list[StoredWindow]:
    """The grid continues the widest channels, so that no window has to make up detail that it lacks."""
    if all(own.window.spectral_frame == frame for own in group) and channels_coincide(group):
        return group
    widest = max(own.own.step for own in group)
    anchor = max(
        (own for own in group if own.own.step > widest * (1 - _SAME_STEP)),
        key=lambda own: (own.window.spectral_frame == frame, len(own.window.rows)),
    )
    origin, step = anchor.window.frequency[0] * anchor.track.typical, anchor.own.step * anchor.track.typical
    placed = []
    for own in group:
        places = (own.window.frequency - origin) / step
        is_on_grid = np.abs(places - places.round()).max() * step <= same_channel_within(np.array([step]))
        if own.window.spectral_frame == frame and is_on_grid and own.own.step > step * (1 - _SAME_STEP):
            placed.append(own)
            continue
        low, high = own.reach
        grid = origin + step * np.arange(math.ceil((low[0] - origin) / step), (high[-1] - origin) // step + 1)
        # A choice of channels can leave gaps.
        grid = grid[low[np.searchsorted(high, grid).clip(max=len(low) - 1)] <= grid]
        placed += [replace(own, grid=Channels(grid, step))] if grid.size else []
    return placed


def on_common_grids(windows: list[StoredWindow], frame: str, is_cube: bool) -> list[StoredWindow]:
    """Give windows that overlap in `frame` the same channels, keeping their order."""
    kinds: dict[float, list[StoredWindow]] = {}
    for own in windows:
        # Wide bands can hold channels of several widths, so nothing is averaged for them.
        kinds.setdefault(0 if is_cube else round(math.log(own.own.step), 2), []).append(own)
    placed = [
        own for kind in kinds.values() for group in _overlapping(kind) for own in _on_one_grid(group, frame)
    ]
    return sorted(placed, key=lambda own: (own.layout, own.window.description_id))
