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

# Errors under this share of the image's noise do no harm. A prior's own bias can pass for gains that small.
HARMLESS = 0.25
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
    path, (height, width) = samples.block.path, geometry.shape
    sums = np.zeros((3, height * (width // 2 + 1)), np.float32)
    for rows, (errors, weight) in samples.pieces(samples.correction(gains), weights.of(samples).weight):
        uvw, frequency = stores.read_uvw(path, rows), stores.read_frequencies(path, rows)
        u, v = direct_sum.pixel_frequencies(uvw, frequency, geometry)
        side = np.copysign(np.float32(1), u)
        columns = np.rint(u * side * width).astype(int).clip(0, width // 2)
        cells = np.rint(v * side * height).astype(int) % height * (width // 2 + 1) + columns
        variance = weight**2 / stores.read_natural_weights(path, rows).clip(1e-30)
        for total, values in zip(
            sums, (errors.real * weight, errors.imag * weight * side, variance), strict=True
        ):
            np.add.at(total, cells.ravel(), values.ravel())
    return sums


def error_spectrum(measurement: Measurement, gains: Calibration) -> ErrorSpectrum:
    """Of what these gains would take out of the data."""
    geometry, weights = measurement.store.geometry, replace(measurement.weights, rings=None)
    real, imaginary, thermal = measurement.sum(partial(_cell_sums, gains, weights, geometry)).astype(float)
    v, u = np.fft.fftfreq(geometry.height)[:, None], np.fft.rfftfreq(geometry.width)
    # The middle cell counts as half a cell from the centre, and every shorter baseline shares its ring.
    rings = ring_of(np.hypot(u, v).clip(0.5 / max(geometry.shape)) / geometry.cell).ravel()
    sums = np.array(
        [np.bincount(rings, part, RINGS) for part in (real**2 + imaginary**2, thermal, thermal > 0)]
    )
    sums[:, : rings[0]] = sums[:, rings[0], None] * 1e-6
    return ErrorSpectrum(*sums)
