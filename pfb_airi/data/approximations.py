"""Which PSFs approximate the Hessian between major cycles, and making them."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor

from pfb_airi.core import Array, Band, Geometry
from pfb_airi.data.blocks import gridding_bytes
from pfb_airi.data.coverage import joint_image
from pfb_airi.data.measurement import Measurement
from pfb_airi.interfaces import Hessian
from pfb_airi.operators.convolution import COARSE, tapered_convolution, whole_convolution
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.resources import available_memory

SMALL_IMAGE = 800**2  # pixels up to which a doubled grid costs less than the major cycles that it saves
WIDEST_DOUBLED = 0.35  # the direction cosine of a corner, beyond which a doubled image nears the horizon
SHORTEST_TAPER = 64  # pixels


def _coherence(geometry: Geometry, band: Band) -> float:
    """Pixels from a source near the edge at which the w-term has turned its sidelobes by a radian."""
    return 1 / max(math.pi * band.w_rms * max(geometry.shape) * geometry.cell**2, 1e-12)


def choose_psfs(geometry: Geometry, band: Band) -> list[str]:
    """The kinds of PSF to try, the quickest first. It depends on the free memory, so checkpoints keep it."""
    if geometry.radius > WIDEST_DOUBLED or 8 * gridding_bytes(geometry, 0) > available_memory():
        return ["tapered"]
    narrow = _coherence(geometry, band) >= max(geometry.shape) / 2 and geometry.pixels <= SMALL_IMAGE
    return ["doubled"] if narrow else ["tapered", "doubled"]


@dataclass(frozen=True, eq=False)
class Approximations:
    """A PSF is either "tapered", on a grid little larger than the image, or whole, on a "doubled" one."""

    measurement: Measurement
    band: Band
    psfs: list[str]
    _made: dict[tuple, Array] = field(default_factory=dict)  # kept for when the sky gains a plane

    @staticmethod
    def of(measurement: Measurement, band: Band, psfs: list[str]) -> "Approximations":
        """The PSFs keep the outliers' weights, so that they are the same whenever they are made."""
        weights = replace(measurement.weights, dropped={}, lost={})
        return Approximations(replace(measurement, weights=weights), band, psfs)

    def name(self, rank: int) -> str:
        return self.psfs[rank] if rank < len(self.psfs) else "exact"

    def _moment(self, basis: SpectralBasis, power: int, shape: tuple[int, int], pixels: int) -> Array:
        """The PSF of a source whose spectrum is a power of the basis's variable."""
        measurement, geometry = self.measurement, self.measurement.store.geometry
        spectrum = partial(basis.power, power) if power else None
        if pixels > 1 or power:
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
        if planes < len(basis):
            self._made.update(zip(keys, moments, strict=True))
        psfs = {}
        for first, second in combinations_with_replacement(range(planes), 2):
            factors = (basis.product(first, second) / self.band.operator_norm).astype(np.float32)
            psf = sum(factor * moment for factor, moment in zip(factors, moments, strict=False))
            psfs[first, second] = torch.from_numpy(np.asarray(psf)).to(device)
        return psfs

    def make(self, rank: int, basis: SpectralBasis, planes: int, device: torch.device) -> Hessian | None:
        geometry, psfs = self.measurement.store.geometry, partial(self._psfs, basis, planes, device)
        if self.name(rank) == "tapered":
            reach = max(SHORTEST_TAPER, 2 * _coherence(geometry, self.band))
            return tapered_convolution(psfs(*geometry.shape), reach, partial(psfs, pixels=COARSE))
        if self.name(rank) == "doubled":
            return whole_convolution(psfs(2 * geometry.height, 2 * geometry.width), geometry.shape)
        return None
