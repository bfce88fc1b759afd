"""Which PSFs approximate the Hessian between major cycles, and making them."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from pfb_airi.core import Array, Band, Geometry
from pfb_airi.data.blocks import gridding_bytes
from pfb_airi.data.coverage import joint_image
from pfb_airi.data.measurement import Measurement
from pfb_airi.interfaces import Hessian
from pfb_airi.operators.convolution import (
    COARSE,
    Convolution,
    MosaicConvolution,
    PointingConvolution,
    tapered_convolution,
    whole_convolution,
)
from pfb_airi.operators.snapshot import MOST_STRETCH, WarpedConvolution
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.resources import memory_limit

SMALL_IMAGE = 800**2  # pixels up to which a doubled grid costs less than the major cycles that it saves
WIDEST_DOUBLED = 0.35  # the direction cosine of a corner, beyond which a doubled image nears the horizon
SHORTEST_TAPER = 64  # pixels
MOST_KEPT_PIXELS = 2**24  # a larger PSF is made again when the sky gains a plane, to save memory
SNAPSHOT = 0.1  # the most of w's mean square that may lie off the plane of the array
CONVOLVED_POWER = 0.02  # of a mosaic's beams: fainter parts are left to the major cycles


def _coherence(geometry: Geometry, band: Band) -> float:
    """Pixels from a source near the edge at which the w-term has turned its sidelobes by a radian."""
    return 1 / max(math.pi * band.w_rms * max(geometry.shape) * geometry.cell**2, 1e-12)


def _is_narrow(geometry: Geometry, band: Band) -> bool:
    return _coherence(geometry, band) >= max(geometry.shape) / 2


def choose_psfs(geometry: Geometry, band: Band, budget: float | None) -> list[str]:
    """The kinds of PSF to try, the quickest first. Checkpoints keep it, as the `budget` may change."""
    if geometry.radius > WIDEST_DOUBLED or 8 * gridding_bytes(geometry, 0) > (budget or memory_limit()):
        return ["tapered"]
    if _is_narrow(geometry, band) and geometry.pixels <= SMALL_IMAGE:
        return ["doubled"]
    return ["tapered", "doubled"]


@dataclass(frozen=True, eq=False)
class Approximations:
    """A PSF is either "tapered", on a grid little larger than the image, or whole, on a "doubled" one.

    If those are too poor for a snapshot, the whole PSF is applied to a "warped" image.
    """

    measurement: Measurement
    band: Band
    psfs: list[str]
    without_w: bool = False  # whether the PSFs are for a `WarpedConvolution`
    _made: dict[tuple, Array] = field(default_factory=dict)  # kept for when the sky gains a plane

    @staticmethod
    def of(measurement: Measurement, band: Band, psfs: list[str]) -> Approximations:
        """The PSFs keep the outliers' weights, so that they are the same whenever they are made."""
        weights = replace(measurement.weights, dropped={}, lost={})
        return Approximations(replace(measurement, weights=weights), band, psfs)

    @cached_property
    def _tilt(self) -> Array | None:
        """Of the array's plane, if the data are a wide-field snapshot that a warp can serve."""
        geometry = self.measurement.store.geometry
        if self.measurement.mosaic or "doubled" not in self.psfs or _is_narrow(geometry, self.band):
            return None
        tilt, off_plane = self.measurement.array_plane()
        return tilt if off_plane < SNAPSHOT and math.hypot(*tilt) * geometry.radius < MOST_STRETCH else None

    def name(self, rank: int) -> str:
        names, geometry = self.psfs, self.measurement.store.geometry
        if rank and self._tilt is not None:
            # A warp doubles an iteration's cost, but with a strong w-term the plain PSF only does harm.
            strong = _coherence(geometry, self.band) < max(geometry.shape) / 4
            names = ["tapered", "warped"] if strong else [*names, "warped"]
        return names[rank] if rank < len(names) else "exact"

    def _moment(self, basis: SpectralBasis, power: int, shape: tuple[int, int], pixels: int) -> Array:
        """The PSF of a source whose spectrum is a power of the basis's variable."""
        measurement, geometry = self.measurement, self.measurement.store.geometry
        spectrum = partial(basis.power, power) if power else None
        if pixels > 1 or power or measurement.mosaic or self.without_w:
            return measurement.flat_psf(1e-3 if pixels > 1 else 1e-4, shape, pixels, spectrum)
        if shape == geometry.shape and not measurement.weights.changes_psf:
            return joint_image(measurement.store, measurement.bands, "psf")
        return measurement.psf(self.band.accuracy, replace(geometry, height=shape[0], width=shape[1]))

    def _psfs(
        self,
        basis: SpectralBasis,
        planes: int,
        device: torch.device,
        rows: int,
        columns: int,
        pixels: int = 1,
    ) -> dict[tuple[int, int], Tensor]:
        """The response of plane k to a point in plane l, for k <= l, divided by L."""
        keys = [(power, (rows, columns), pixels) for power in range(2 * planes - 1)]
        moments = [self._made[key] if key in self._made else self._moment(basis, *key) for key in keys]
        if planes < len(basis) and rows * columns <= MOST_KEPT_PIXELS:
            self._made.update(zip(keys, moments, strict=True))
        psfs = {}
        for first, second in combinations_with_replacement(range(planes), 2):
            factors = (basis.product(first, second) / self.band.operator_norm).astype(np.float32)
            psf = sum(factor * moment for factor, moment in zip(factors, moments, strict=False))
            psfs[first, second] = torch.from_numpy(np.asarray(psf)).to(device)
        return psfs

    def _convolution(
        self, name: str, basis: SpectralBasis, planes: int, device: torch.device, shape: tuple[int, int]
    ) -> Convolution:
        psfs = partial(self._psfs, basis, planes, device)
        if name == "tapered":
            geometry = replace(self.measurement.store.geometry, height=shape[0], width=shape[1])
            reach = max(SHORTEST_TAPER, 2 * _coherence(geometry, self.band))
            return tapered_convolution(psfs(*shape), reach, partial(psfs, pixels=COARSE))
        return whole_convolution(psfs(2 * shape[0], 2 * shape[1]), shape)

    def _of_pointing(
        self, name: str, basis: SpectralBasis, planes: int, device: torch.device, pointing: int
    ) -> PointingConvolution:
        mosaic = self.measurement.mosaic
        assert mosaic
        view, share = mosaic.view(pointing, planes, CONVOLVED_POWER), mosaic.shares[pointing]
        # The pointing's PSFs are made as if it had all the weight, and the mixing matrices hold its share.
        alone = Approximations(
            replace(self.measurement, pointing=pointing),
            replace(self.band, operator_norm=self.band.operator_norm * share),
            self.psfs,
        )
        # What it sees of each term is again a sum of the terms, nearly.
        frequency = np.linspace(mosaic.low, mosaic.high, 32)
        terms = np.linalg.lstsq(basis.at(frequency)[:, :planes], view.shares(frequency))[0]
        factors = terms[:, None] * basis.at(view.nodes)[:, :planes].T * math.sqrt(share / mosaic.depth)
        mixing = torch.from_numpy(np.tensordot(factors.astype(np.float32), view.response, 1)).to(device)
        convolution = alone._convolution(name, basis, planes, device, view.cutout.shape)
        return PointingConvolution((view.cutout.rows, view.cutout.columns), mixing, convolution)

    def make(self, rank: int, basis: SpectralBasis, planes: int, device: torch.device) -> Hessian | None:
        if (name := self.name(rank)) == "exact":
            return None
        if mosaic := self.measurement.mosaic:
            return MosaicConvolution(
                [self._of_pointing(name, basis, planes, device, p) for p in mosaic.observed]
            )
        geometry = self.measurement.store.geometry
        if name == "warped" and self._tilt is not None:
            flat = replace(self, without_w=True, _made={})
            convolution = partial(flat._convolution, "doubled", basis, planes, device)
            return WarpedConvolution(geometry, self._tilt, convolution, device)
        return self._convolution(name, basis, planes, device, geometry.shape)
