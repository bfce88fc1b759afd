"""Which operators a band's solver uses."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pfb_airi.core import Array, Band, Geometry, Hessian
from pfb_airi.data.measurement import Measurement, gridding_bytes
from pfb_airi.io.stores import GridStore
from pfb_airi.operators import norm
from pfb_airi.operators.convolution import COARSE, tapered_convolution, whole_convolution
from pfb_airi.resources import available_memory

Approximation = Callable[[Tensor], Tensor]  # of H / L
SMALL_IMAGE = 800**2  # pixels up to which a doubled grid costs less than the major cycles that it saves


def _coherence(geometry: Geometry, band: Band) -> float:
    """Pixels from a source near the edge at which the w-term has turned its sidelobes by a radian."""
    return 1 / max(math.pi * band.w_rms * max(geometry.shape) * geometry.cell**2, 1e-12)


@dataclass(frozen=True)
class Plan:
    """It depends on the free memory when a run starts, so checkpoints keep it."""

    operator_norm: float
    psfs: list[str]  # the stand-ins for the Hessian, each better than the one before

    @staticmethod
    def choose(geometry: Geometry, band: Band, hessian: Hessian, plain: bool) -> "Plan":
        if plain:  # a step of 1.98 / L leaves no room for the few percent that `grid` may be low by
            start = np.random.default_rng(0).standard_normal(geometry.shape, np.float32)
            return Plan(max(band.operator_norm, norm.lanczos(hessian, start, 100, 1e-5)), [])
        if geometry.radius > 0.35 or 8 * gridding_bytes(geometry, 0) > available_memory():
            # A doubled image would cross the horizon, or not fit.
            return Plan(band.operator_norm, ["tapered"])
        narrow = _coherence(geometry, band) >= max(geometry.shape) / 2 and geometry.pixels <= SMALL_IMAGE
        return Plan(band.operator_norm, ["doubled"] if narrow else ["tapered", "doubled"])

    def approximations(
        self, store: GridStore, index: int, operator: Measurement, device: torch.device
    ) -> list[Callable[[], Approximation]]:
        geometry, band = store.geometry, store.bands[index]

        def kernel(psf: Array) -> Tensor:
            return torch.from_numpy(psf / self.operator_norm).to(device)

        def tapered() -> Approximation:
            return tapered_convolution(
                kernel(store.image(index, "psf")),
                max(64, 2 * _coherence(geometry, band)),
                lambda rows, columns: kernel(operator.coarse_psf(rows, columns, COARSE)),
            )

        def doubled() -> Approximation:
            wide = replace(geometry, width=2 * geometry.width, height=2 * geometry.height)
            return whole_convolution(kernel(operator.psf(band.accuracy, wide)), geometry.shape)

        return [{"tapered": tapered, "doubled": doubled}[name] for name in self.psfs]
