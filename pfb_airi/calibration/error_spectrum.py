"""How large the errors from uncorrected gains are on each scale of the image, and what to do about them.

Gain errors are a share of the visibility, so on an extended source they are largest on short baselines. They
also last for many samples, and do not average down as noise does. A solver that took them for noise would fit
them with broad false emission.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import ndimage

from pfb_airi.core import Array, Geometry
from pfb_airi.data.blocks import Samples
from pfb_airi.data.measurement import Measurement
from pfb_airi.data.reweighting import RINGS, Reweighting, ring_of
from pfb_airi.io import stores
from pfb_airi.operators import direct_sum
from pfb_airi.operators.gains import Calibration

UNSEEN = 2.0  # a ring's true errors over those found, in power: on such scales the model absorbs the rest
LOWEST_FACTOR = 0.1  # on a ring's weight. With less, the prior would take real emission away on that scale.


@dataclass(frozen=True, eq=False)
class ErrorSpectrum:
    """Sums over the cells of each ring of the uv plane, in the imaging weights."""

    errors: Array  # power
    thermal: Array  # power
    cells: Array  # that have data

    @property
    def size(self) -> float:
        """The rms that the errors add to the image, over the thermal noise."""
        return math.sqrt(self.errors.sum() / self.thermal.sum())

    def response(self) -> tuple[float, Array]:
        """A factor on the noise level, and a factor on the weight of each ring.

        The weights bring each ring's errors down to what the noise level allows for, and the noise level
        allows for the errors that are then left.
        """
        sums = self.errors, self.thermal, self.cells
        errors, thermal, cells = (ndimage.gaussian_filter1d(values, 1) for values in sums)
        allowed = np.max(thermal / cells.clip(1e-9)) * cells
        excess = 1.0
        for _ in range(100):
            factors = np.sqrt((excess**2 * allowed + 1e-300) / (UNSEEN * errors + 1e-300)).clip(
                LOWEST_FACTOR, 1
            )
            excess = math.sqrt(1 + (factors**2 * errors).sum() / thermal.sum())
        return excess, factors.astype(np.float32)


def _cell_sums(
    gains: Calibration, weights: Reweighting, geometry: Geometry, samples: Samples, _: int
) -> Array:
    """The errors' real and imaginary parts and the thermal variance, in cells of the half plane u >= 0."""
    weighted, natural = weights.of(samples), np.empty_like(samples.weighted.weight)
    for rows, values in samples.split(natural):
        values[:] = stores.read_natural_weights(samples.block.path, rows)
    u, v = direct_sum.pixel_frequencies(weighted.uvw, weighted.frequency, geometry)
    (height, width), side = geometry.shape, np.copysign(np.float32(1), u)
    columns = np.rint(u * side * width).astype(np.int32).clip(0, width // 2)
    cells = (np.rint(v * side * height).astype(np.int32) % height * (width // 2 + 1) + columns).ravel()
    errors = samples.correction(gains) * weighted.weight
    parts = errors.real, errors.imag * side, weighted.weight**2 / natural.clip(1e-30)
    return np.stack([np.bincount(cells, part.ravel(), height * (width // 2 + 1)) for part in parts])


def error_spectrum(measurement: Measurement, gains: Calibration) -> ErrorSpectrum:
    """Of what these gains would take out of the data."""
    geometry, weights = measurement.store.geometry, replace(measurement.weights, rings=None)
    real, imaginary, thermal = measurement.sum(partial(_cell_sums, gains, weights, geometry))
    v, u = np.fft.fftfreq(geometry.height)[:, None], np.fft.rfftfreq(geometry.width)
    # The middle cell counts as half a cell from the centre, and every shorter baseline shares its ring.
    rings = ring_of(np.hypot(u, v).clip(0.5 / max(geometry.shape)) / geometry.cell).ravel()
    sums = np.array(
        [np.bincount(rings, part, RINGS) for part in (real**2 + imaginary**2, thermal, thermal > 0)]
    )
    sums[:, : rings[0]] = sums[:, rings[0], None] * 1e-6
    return ErrorSpectrum(*sums)
