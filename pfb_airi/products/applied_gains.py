"""Finding the saved gains that belong to a window of a Measurement Set, and applying them to its rows."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io.gains import SavedTable
from pfb_airi.io.ms_layout import LONGEST_BASELINE, Layout, Window
from pfb_airi.io.ms_tables import open_table
from pfb_airi.operators import rephase
from pfb_airi.operators.gains import GainTable, nearest_interval

log = logging.getLogger(__name__)
MARGIN = 60.0  # seconds beyond the first and last solution for which the gains still hold
SECOND_FEEDS = "YL"
Operation = Callable[[Array, Sequence[Array], Sequence[Array]], Array]  # `with_gains` or `corrected`


def _covered(table: GainTable, time: Array) -> Array:
    return (time >= table.times[0, 0] - MARGIN) & (time <= table.times[-1, 1] + MARGIN)


def _distance(table: GainTable, frequency: Array) -> Array:
    return np.maximum(table.frequencies[0, 0] - frequency, frequency - table.frequencies[-1, 1]).clip(0)


def find_tables(saved: Sequence[SavedTable], layout: Layout, window: Window) -> list[SavedTable]:
    """Those of the set that this window was imaged from. A renamed copy of that set will do."""
    with open_table(layout.path) as table:
        time = table.getcol("TIME")[window.rows]
    ranks: dict[int, tuple[float, ...]] = {}
    for item in saved:
        if item.source.antennas == layout.antennas and _covered(item.table, time).any():
            centre = item.source.observation.centre
            apart = np.linalg.norm(
                rephase.in_frame(layout.observation.centre, centre.frame).axes() - centre.axes()
            )
            rank = (
                float(_distance(item.table, window.frequency).min()),
                round(float(apart), 9),
                -float(_covered(item.table, time).mean()),
                item.source.name != layout.path.name,
            )
            ranks[item.set_index] = min(rank, ranks.get(item.set_index, rank))
    label = f"window {window.spw} of {layout.path}"
    if not ranks:
        raise InputError(f"the gains were not solved for the antennas and times of {label}")
    best = [index for index, rank in ranks.items() if rank == min(ranks.values())]
    tables = [item for item in saved if item.set_index in best]
    if len(best) > 1:
        names = " and ".join(dict.fromkeys(item.source.name for item in tables))
        raise InputError(
            f"cannot tell whether {label} has the gains of {names}: give it its name when imaged"
        )
    if missed := int((~_covered(tables[0].table, time)).sum()):
        log.warning("%d rows of %s are from times that were not imaged, and have gains of 1", missed, label)
    return tables


@dataclass(frozen=True)
class WindowGains:
    tables: list[SavedTable]  # each channel takes the nearest in frequency
    window: Window
    factor: float  # turns Stokes I into one parallel hand
    rotation: Array | None  # from the set's phase centre to the model's

    def _peeled(self, item: SavedTable, uvw: Array, frequency: Array) -> list[Array]:
        uvw, phase = np.where(np.abs(uvw) < LONGEST_BASELINE, uvw, 0), np.ones((), np.complex64)
        if self.rotation is not None:
            uvw, phase = rephase.rephase(uvw, frequency, self.rotation)
        return [source * self.factor * phase.conj() for source in item.peeled.visibilities(uvw, frequency)]

    def apply(self, operation: Operation, values: Array, uvw: Array, baselines: Sequence[Array]) -> Array:
        """`values` are [row, channel, correlation], and `baselines` the rows' times and two antennas."""
        result, (time, *antennas) = values.copy(), baselines
        owners = np.argmin([_distance(item.table, self.window.frequency) for item in self.tables], axis=0)
        for owner in np.unique(owners):
            item, channels = self.tables[owner], np.flatnonzero(owners == owner)
            table, frequency = item.table, self.window.frequency[channels]
            rows, interval = (
                np.flatnonzero(_covered(table, time)),
                nearest_interval(table.frequencies, frequency),
            )
            pairs = [
                [table.of_antennas(direction, time[rows], antenna[rows]) for antenna in antennas]
                for direction in range(len(table.values))
            ]
            peeled = self._peeled(item, uvw[rows], frequency)
            for index, name in enumerate(self.window.correlations):
                one, other = (-(feed in SECOND_FEEDS) for feed in (name[0], name[-1]))
                gains = [
                    (first[..., one] * second[..., other].conj())[:, interval] for first, second in pairs
                ]
                # The peeled sources are unpolarised, so they are only in the parallel hands.
                count = len(gains) if index in self.window.hands else 1
                cells = rows[:, None], channels, index
                with np.errstate(all="ignore"):  # flagged cells may hold anything
                    result[cells] = operation(values[cells], gains[:count], peeled[: count - 1])
        return result
