"""Antenna gains, and what they do to visibilities.

Each hand of the baseline between antennas p and q measures

    sum over directions d of  g[d, p] conj(g[d, q]) M[d]

where M[0] is the field, and each further M[d] is one bright source that is *peeled*: it has gains of its own.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pfb_airi.core import Array, Geometry, Visibilities
from pfb_airi.operators import direct_sum
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.sky import Components


def nearest_interval(limits: Array, values: Array) -> Array:
    """For each value, the index of the nearest of some ascending intervals [interval, first and last]."""
    return np.searchsorted((limits[1:, 0] + limits[:-1, 1]) / 2, values)


@dataclass(frozen=True, eq=False)
class GainTable:
    """The gains of one Measurement Set. Each is constant within a solution interval."""

    times: Array  # [interval, 2]: its first and last integration, in MJD seconds
    frequencies: Array  # [interval, 2]: its first and last channel
    # [direction, time, frequency, hand, antenna]. If there is one hand, it serves for both.
    values: Array
    solved: Array  # [time, antenna]: whether there were data

    def of_antennas(self, direction: int, time: Array, antenna: Array) -> Array:
        """[row, frequency interval, hand]."""
        return self.values[direction, nearest_interval(self.times, time), :, :, antenna]

    def of_baselines(self, direction: int, time: Array, first: Array, second: Array) -> Array:
        """[row, frequency interval, hand]."""
        return self.of_antennas(direction, time, first) * self.of_antennas(direction, time, second).conj()


@dataclass(frozen=True, eq=False)
class Peeled:
    sources: Components  # in Jy: one for each direction but the first
    basis: SpectralBasis  # of their fluxes
    geometry: Geometry  # of their positions

    def visibilities(self, uvw: Array, frequency: Array) -> list[Array]:
        """[row, channel] of each source, without gains."""
        samples = Visibilities(uvw, frequency, np.broadcast_to(True, (len(uvw), len(frequency))))
        spectra = self.basis.at(frequency)[None]
        return [
            direct_sum.predict(self.sources[[index]], samples, spectra, self.geometry)
            for index in range(len(self.sources))
        ]


@dataclass(frozen=True, eq=False)
class Calibration:
    tables: Mapping[int, GainTable]  # by the index of the set in the store
    peeled: Peeled

    @cached_property
    def fingerprint(self) -> bytes:
        arrays = [*(table.values for table in self.tables.values()), *vars(self.peeled.sources).values()]
        return hashlib.sha1(b"".join(array.tobytes() for array in arrays), usedforsecurity=False).digest()

    def of_field(self) -> Calibration:
        """Without the peeled sources, whose fluxes are those of Stokes I."""
        tables = {index: replace(table, values=table.values[:1]) for index, table in self.tables.items()}
        return Calibration(tables, replace(self.peeled, sources=self.peeled.sources[:0]))

    def saved(self) -> dict[str, Any]:
        tables = {str(index): vars(table) for index, table in self.tables.items()}
        return {"tables": tables, "sources": vars(self.peeled.sources), "basis": vars(self.peeled.basis)}

    @staticmethod
    def restored(saved: dict[str, Any], geometry: Geometry) -> Calibration:
        return Calibration(
            {int(index): GainTable(**table) for index, table in saved["tables"].items()},
            Peeled(Components(**saved["sources"]), SpectralBasis(**saved["basis"]), geometry),
        )


def with_gains(model: Array, gains: Sequence[Array], peeled: Sequence[Array]) -> Array:
    """What the array measures of a `model`, of which the `peeled` sources are a part.

    `gains` are those of the baselines, for each direction.
    """
    measured = gains[0] * model
    for own, source in zip(gains[1:], peeled, strict=True):
        measured += (own - gains[0]) * source
    return measured


def corrected(data: Array, gains: Sequence[Array], peeled: Sequence[Array]) -> Array:
    """The inverse of `with_gains`."""
    for own, source in zip(gains[1:], peeled, strict=True):
        data = data - (own - gains[0]) * source
    return data / gains[0]
