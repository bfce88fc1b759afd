"""The misfit between a sky and the visibilities of a grid store: the solver's `DataTerm`."""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pfb_airi.core import Array, Band, Geometry
from pfb_airi.data.approximations import Approximations
from pfb_airi.data.coverage import Channels, joint_image
from pfb_airi.data.measurement import Measurement, Prediction
from pfb_airi.interfaces import Hessian
from pfb_airi.operators.drawing import Kernel, draw_exactly, in_image
from pfb_airi.operators.gains import Calibration
from pfb_airi.operators.gridder import Gridder
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.sky import Components, Sky

DRAWING_ERROR = 0.1  # that a component which is predicted through the gridder may have, over the noise
KERNELS = ((8, 1e-2), (8, 1e-3), (16, 1e-3), (16, 1e-5), (32, 1e-6))  # reach and looseness, tried in turn


@dataclass
class Costs:
    exact_products: int = 0
    gridding_seconds: float = 0.0


@dataclass(frozen=True)
class VisibilityTerm:
    """The planes of its sky are the first `planes` terms of `basis`. Components may have all the terms."""

    measurement: Measurement
    band: Band  # the figures of all its bands together
    basis: SpectralBasis
    channels: Channels
    approximations: Approximations
    device: torch.device
    planes: int
    artefacts: Components  # of calibration errors: subtracted from the data, but no part of the sky
    calibration: Calibration | None = None  # the gains that self-calibration has found
    error_level: float = 1.0  # see `DataTerm`
    # With this image in Jy/beam, the data are whatever gave it, such as Stokes Q, in place of Stokes I.
    dirty: Array | None = None
    costs: Costs = field(default_factory=Costs)

    @property
    def geometry(self) -> Geometry:
        return self.measurement.store.geometry

    @property
    def noise(self) -> float:
        return self.band.gradient_noise

    @property
    def flux_noise(self) -> float:
        """The rms of the thermal noise in the flux of a point."""
        return self.band.image_noise / self.band.noise_level

    @property
    def noise_is_bound(self) -> bool:
        return self.band.noise_is_bound

    @property
    def residual_unit(self) -> float:
        """In Jy/beam. The sky's unit is `band.noise_level`, in Jy/pixel."""
        return self.band.noise_level * self.band.operator_norm

    @cached_property
    def kernel(self) -> Kernel:
        """The quick one with which components are drawn between major cycles."""
        return Kernel(self.geometry.shape, self.channels.highest)

    @property
    def hessian_key(self) -> object:
        return self.planes, self.approximations

    def reweighted(self, **changes: Any) -> VisibilityTerm:
        """With these fields of its `Reweighting` changed, and PSFs to match."""
        measurement = replace(self.measurement, weights=replace(self.measurement.weights, **changes))
        approximations = Approximations.of(measurement, self.band, self.approximations.psfs)
        return replace(self, measurement=measurement, approximations=approximations)

    def tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32, copy=None)).to(self.device)

    def prediction(self, sky: Sky[Tensor]) -> Prediction:
        """Components go through the gridder with the planes, unless that would not be accurate enough."""
        band, components = self.band, (sky.components + self.artefacts).scaled(self.band.noise_level)
        planes = sky.planes.cpu().numpy() * np.float32(band.noise_level)
        if len(components):
            allowed = DRAWING_ERROR * band.image_noise / (np.abs(components.flux).sum(axis=1) + 1e-300)
            allowed[components.flux[:, len(planes) :].any(axis=1)] = 0
            kernels = (replace(self.kernel, reach=reach, looseness=loose) for reach, loose in KERNELS)
            components = components[draw_exactly(components, planes, kernels, allowed, band.accuracy)]
        gridder = Gridder(self.geometry, band.accuracy)
        return Prediction(planes, components, self.basis, gridder, self.calibration, self.measurement.mosaic)

    def residual(self, sky: Sky[Tensor]) -> Tensor:
        started, measurement, prediction = time.perf_counter(), self.measurement, self.prediction(sky)
        empty = prediction.is_empty
        dirty, weights = self.dirty, measurement.weights
        as_stored = not (weights.dropped or weights.changes_psf or self.calibration or measurement.mosaic)
        # The stored dirty image stands for the visibilities, which a store of version 1 does not hold.
        if dirty is None and (not measurement.store.has_data or (as_stored and empty and self.planes == 1)):
            dirty = joint_image(measurement.store, measurement.bands, "dirty")
        if dirty is None:
            images = measurement.quick_residuals(prediction, slice(self.planes))
        else:
            images = dirty[None] if empty else dirty - measurement.normal(prediction)
        self.costs.exact_products += not empty
        self.costs.gridding_seconds += time.perf_counter() - started
        return self.tensor(images / np.float32(self.residual_unit))

    def approximation(self, rank: int) -> Hessian | None:
        return self.approximations.make(rank, self.basis, self.planes, self.device)

    def draw(self, components: Components) -> Tensor | None:
        if not (inside := in_image(components, self.geometry.shape)).any():
            return None
        planes = np.zeros((self.planes, *self.geometry.shape), np.float32)
        self.kernel.draw(components[inside], planes)
        return self.tensor(planes)
