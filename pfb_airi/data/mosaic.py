"""The primary beams of a mosaic, as a part of its measurement operator.

Pointing p sees the sky times its beam B[p], and has the share w[p] of the weight. The solver does not
work on the sky itself, whose noise rises towards the mosaic's edge, but on the *flat-noise* sky: the sky
times the sensitivity S, which is sqrt(sum of w B^2) scaled to a peak of 1. So pointing p sees the solver's
image times B[p] / S, on a cut-out round the pointing, and a point has the same response everywhere.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.ndimage import map_coordinates

from pfb_airi.core import Array, Band, Geometry
from pfb_airi.io.stores import GridStore, SourceSet
from pfb_airi.operators.gridder import Gridder
from pfb_airi.operators.primary_beam import PrimaryBeam
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.sky import Components

FAINTEST = 1e-3  # the power at which a pointing's cut-out ends. No real beam is known better than that.
LEAST_SENSITIVITY = 0.03  # below this the flat-noise image fades out, so that dividing by it stays safe
SPECTRAL_ERROR = 2e-3  # that is allowed in a beam's power, where it is interpolated across the band
SMALLEST_CUTOUT = 32  # pixels on a side


@dataclass(frozen=True)
class Cutout:
    """A rectangle of an image's pixels."""

    rows: slice
    columns: slice

    def of(self, images: Array) -> Array:
        return images[..., self.rows, self.columns]

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    def gridder(self, whole: Gridder) -> Gridder:
        geometry, (height, width) = whole.geometry, self.shape
        x = self.columns.start + width // 2 - geometry.width // 2
        y = self.rows.start + height // 2 - geometry.height // 2
        return replace(whole, geometry=replace(geometry, width=width, height=height), offset=(x, y))


@dataclass(frozen=True, eq=False)
class Pointings:
    """The distinct beams of a store's sets."""

    beams: tuple[PrimaryBeam, ...]
    of_set: tuple[int, ...]  # the index of each set's beam

    @staticmethod
    def of(sets: Sequence[SourceSet], choice: str, frequency: float) -> Pointings:
        beams, numbers, of_set = list[PrimaryBeam](), dict[tuple, int](), list[int]()
        for own in (source.observation for source in sets):
            beam = PrimaryBeam.choose(choice, own.telescope, own.pointing, own.dish)
            place = np.rint(own.pointing.axes()[2] / (0.01 * beam.radius(frequency, 0.5)))
            of_set.append(numbers.setdefault((beam.model, beam.dish, *place), len(beams)))
            beams += [beam] * (of_set[-1] == len(beams))
        return Pointings(tuple(beams), tuple(of_set))

    def place(self, pointing: int, geometry: Geometry) -> Array:
        """The direction cosines east, north and towards it, from the image's centre."""
        return geometry.centre.axes() @ self.beams[pointing].pointing.axes()[2]

    def extent(self, geometry: Geometry, frequency: float, power: float) -> tuple[float, float]:
        """The width and the height, as direction cosines, of a grid that holds each beam to this power."""
        reaches = [
            np.abs(self.place(index, geometry)[:2]) + beam.radius(frequency, power)
            for index, beam in enumerate(self.beams)
        ]
        width, height = 2 * np.max(reaches, axis=0).clip(max=0.7)
        return float(width), float(height)


def _lagrange(nodes: Array, frequency: Array) -> Array:
    """The share of each node in the polynomial through them all, along a new last axis."""
    if len(nodes) == 1:
        return np.ones((*np.shape(frequency), 1))
    own, wanted = ((values - nodes.mean()) / np.ptp(nodes) for values in (nodes, frequency))
    powers = np.polynomial.polynomial.polyvander
    return powers(wanted, len(nodes) - 1) @ np.linalg.inv(powers(own, len(nodes) - 1))


@dataclass(frozen=True, eq=False)
class View:
    """What one pointing sees. It is worked out at a few frequencies, the `nodes`, and interpolated."""

    cutout: Cutout
    nodes: Array
    response: Array  # B / S, [node, y, x] on the cut-out

    def shares(self, frequency: Array) -> Array:
        return _lagrange(self.nodes, frequency)

    def seen(self, planes: Array, spectra: Array) -> Array:
        """The cut-out at each node, of planes whose `spectra` are [node, plane]."""
        return np.tensordot(spectra.astype(np.float32), self.cutout.of(planes), 1) * self.response

    def gathered(self, images: Array, spectra: Array) -> Array:
        """The adjoint of `seen`, on the cut-out."""
        return np.tensordot(spectra.T.astype(np.float32), images * self.response, 1)


@dataclass(frozen=True, eq=False)
class Mosaic:
    """The pointings of some bands of a store."""

    geometry: Geometry
    pointings: Pointings
    shares: Array  # of each pointing in the weight
    low: float  # the range of frequencies
    high: float

    @staticmethod
    def of(store: GridStore, bands: Sequence[int]) -> Mosaic | None:
        """None unless the store is that of a mosaic."""
        if not store.primary_beam:
            return None
        pointings = Pointings.of(store.sets, store.primary_beam, store.bands[0].frequency)
        return Mosaic.of_bands(store.geometry, pointings, [store.bands[band] for band in bands])

    @staticmethod
    def of_bands(geometry: Geometry, pointings: Pointings, bands: Sequence[Band]) -> Mosaic:
        shares = np.sum([band.mfs_weight * np.array(band.pointing_shares) for band in bands], axis=0)
        low = min(max(band.lowest, band.frequency - band.bandwidth) for band in bands)
        high = max(min(band.highest, band.frequency + band.bandwidth) for band in bands)
        return Mosaic(geometry, pointings, shares / shares.sum(), low, max(high, low + 1))

    @property
    def observed(self) -> list[int]:
        """The pointings that have data."""
        return np.flatnonzero(self.shares).tolist()

    def _nodes(self, count: int) -> Array:
        points = np.polynomial.chebyshev.chebpts1(count)
        return (self.low + self.high) / 2 + (self.high - self.low) / 2 * points

    @cached_property
    def _beam_nodes(self) -> int:
        """How many nodes the change of a beam across the band needs."""
        beam, tested = self.pointings.beams[0], np.linspace(self.low, self.high, 9)
        offsets = np.linspace(0, beam.radius(self.high, 0.01), 32)
        exact = np.array([beam.power(offsets, frequency) for frequency in tested])
        for count in range(1, 6):
            nodes = self._nodes(count)
            between = _lagrange(nodes, tested) @ [beam.power(offsets, node) for node in nodes]
            if np.abs(between - exact).max() < SPECTRAL_ERROR:
                break
        return count

    def cutout(self, pointing: int, power: float = FAINTEST) -> Cutout:
        """The pixels where a pointing's beam has at least this power."""
        geometry = self.geometry
        east, north, _ = self.pointings.place(pointing, geometry) / geometry.cell
        reach = max(self.pointings.beams[pointing].radius(self.low, power) / geometry.cell, SMALLEST_CUTOUT)

        def span(offset: float, side: int) -> slice:
            start = max(min(math.floor(side // 2 + offset - reach), side - SMALLEST_CUTOUT), 0)
            return slice(start, min(max(math.ceil(side // 2 + offset + reach), SMALLEST_CUTOUT), side))

        return Cutout(span(north, geometry.height), span(-east, geometry.width))

    def _powers(self, pointing: int, x: Array, y: Array, frequencies: Array) -> Array:
        beam = self.pointings.beams[pointing]
        table = np.linspace(0, beam.radius(self.low, FAINTEST), 1024)
        offsets = beam.offsets(self.geometry, x, y)
        powers = [np.interp(offsets, table, beam.power(table, item), right=0) for item in frequencies]
        return np.array(powers, np.float32)

    def _powers_on(self, pointing: int, cutout: Cutout, frequencies: Array) -> Array:
        y, x = np.ogrid[cutout.rows, cutout.columns]
        return self._powers(pointing, x, y, frequencies)

    def weighted_sum(self, values: Array) -> Array:
        """The sum over the pointings of w B^2 times their `values`, as a mean over the band: [y, x]."""
        points, weights = np.polynomial.legendre.leggauss(self._beam_nodes)
        frequencies = (self.low + self.high) / 2 + (self.high - self.low) / 2 * points
        total = np.zeros(self.geometry.shape, np.float32)
        for pointing in self.observed:
            powers = self._powers_on(pointing, cutout := self.cutout(pointing), frequencies)
            factors = weights / 2 * self.shares[pointing] * values[pointing]
            cutout.of(total)[...] += np.tensordot(factors.astype(np.float32), powers**2, 1)
        return total

    @cached_property
    def _coverage(self) -> tuple[Array, float]:
        total = self.weighted_sum(np.ones(len(self.shares)))
        # On an image that is off to one side, the unit is still what the best pointing gives alone.
        peak = max(float(total.max()), float(self.shares.max()))
        return np.sqrt(total / np.float32(peak)).clip(LEAST_SENSITIVITY), peak

    @property
    def sensitivity(self) -> Array:
        return self._coverage[0]

    @property
    def depth(self) -> float:
        """The share of all the weight that the most sensitive place has. Images are divided by it."""
        return self._coverage[1]

    def view(self, pointing: int, terms: int, power: float = FAINTEST) -> View:
        """For a sky with this many spectral terms."""
        cutout, nodes = self.cutout(pointing, power), self._nodes(self._beam_nodes + terms - 1)
        return View(cutout, nodes, self._powers_on(pointing, cutout, nodes) / cutout.of(self.sensitivity))

    def sensitivity_at(self, components: Components) -> Array:
        return map_coordinates(self.sensitivity, components.position.T[::-1], order=1, mode="nearest")

    def seen(
        self, pointing: int, components: Components, basis: SpectralBasis, frequency: Array
    ) -> tuple[Components, Array]:
        """Components as a pointing sees them, with a flux for each node, and the nodes' shares."""
        nodes, (x, y) = self._nodes(self._beam_nodes + len(basis) - 1), components.position.T
        response = self._powers(pointing, x, y, nodes) / self.sensitivity_at(components)
        seen = replace(components, flux=components.flux @ basis.at(nodes).T * response.T)
        return seen[np.flatnonzero(seen.flux.any(axis=1))], _lagrange(nodes, frequency)
