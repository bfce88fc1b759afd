"""Fitting components to the visibilities themselves, for what the image's planes cannot follow.

That is everything about a source outside the image, and the higher spectral terms of the brightest
sources inside it.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from pfb_airi.core import LIGHT_SPEED, Array
from pfb_airi.data.blocks import Samples
from pfb_airi.data.measurement import Prediction, residual_of
from pfb_airi.data.reweighting import Reweighting
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.fitting.least_squares import SHAPES, Baselines, NormalEquations
from pfb_airi.interfaces import DataTerm, Fit
from pfb_airi.operators import direct_sum
from pfb_airi.sky import Components, Sky

SIGNIFICANT = 3.0  # standard errors, for a spectral term to be kept, or a source outside the image
MOST_PASSES = 6  # over the data, at one major cycle
LOWEST_SINE = 0.05  # of the height above the image's horizon, at which w's effect on a move is infinite
BRIGHTEST = 4  # sources inside the image that may have more terms than its planes


def _gradients(
    sky: Prediction, weights: Reweighting, chosen: Components, samples: Samples, threads: int
) -> Array:
    """The gradients of the `chosen` components in Jy, as `NormalEquations` takes them.

    One more row follows them, whose first value is the weighted sum of the squared residuals.
    """
    weighted, geometry = weights.of(samples), sky.gridder.geometry
    residual, basis = residual_of(samples, sky, threads), sky.basis.at(samples.frequency).astype(np.float32)
    per_metre = (weighted.frequency * geometry.cell / LIGHT_SPEED).astype(np.float32)
    outside = beyond_pixels(chosen, geometry.shape)

    def of_rows(rows: slice) -> Array:
        result = np.zeros((len(chosen) + 1, SHAPES - 1 + len(sky.basis)))
        uvw, values = weighted.uvw[rows], residual[rows] * weighted.weight[rows]
        spectra = basis[rows] if len(basis) > 1 else basis
        result[-1, 0] += np.vdot(values, residual[rows]).real
        for index, (position, covariance, flux) in enumerate(zip(*vars(chosen).values(), strict=True)):
            overlap = (
                direct_sum.response(position, covariance, uvw, weighted.frequency, geometry).conj() * values
            )
            real = np.ascontiguousarray(overlap.real)
            terms = (
                real.reshape(-1) @ spectra.reshape(real.size, -1)
                if len(basis) > 1
                else real.sum(axis=0) @ basis[0]
            )
            result[index, [0, *range(SHAPES, result.shape[1])]] += terms
            if not outside[index]:
                continue
            spectrum = spectra @ (flux / flux[0]).astype(np.float32)
            slope, bend = (overlap.imag * spectrum) @ per_metre, (real * spectrum) @ per_metre**2
            # Away from the centre, w adds to the rate at which the phase changes with position.
            east, north, depth = direct_sum.direction(position, geometry)
            u, v, tilt = uvw[:, 0], -uvw[:, 1], uvw[:, 2] / max(1 + depth, LOWEST_SINE)
            along, across = u - tilt * east, v + tilt * north
            shifts = -2 * np.pi * np.stack([along, across]) @ slope
            sizes = -2 * np.pi**2 * np.stack([u * u, 2 * u * v, v * v]) @ bend
            result[index, 1:SHAPES] += [*shifts, *sizes]
        return result

    return np.sum(direct_sum.over_rows(of_rows, weighted, threads), axis=0)


def beyond_pixels(components: Components, shape: tuple[int, int]) -> Array:
    """Which components are outside the image, or wait at its edge."""
    x, y = components.position.T
    return (np.minimum(x, y) <= -1) | (x >= shape[1]) | (y >= shape[0])


def likely_term(data: VisibilityTerm, term: int) -> float:
    """The largest share of a source's flux that a term is likely to have, even far out in a primary beam."""
    return (3 * data.basis.spread) ** term / math.sqrt(math.factorial(term))


@dataclass(frozen=True)
class DirectFit:
    """A `Refiner`."""

    baselines: Baselines

    def _chosen(self, components: Components, data: VisibilityTerm, noise: float) -> tuple[Array, Array]:
        """The indices of the components to fit, and which of those are outside."""
        outside = beyond_pixels(components, data.geometry.shape)
        wanted = outside | components.flux[:, data.planes :].any(axis=1)
        if data.planes < len(data.basis):
            flux = components.flux[:, 0] * ~outside
            brightest = np.argsort(-flux, kind="stable")[:BRIGHTEST]
            wanted[brightest[flux[brightest] * likely_term(data, data.planes) > SIGNIFICANT * noise]] = True
        return np.flatnonzero(wanted), outside[wanted]

    def _stepped(
        self, old: Components, outside: Array, gradient: Array, data: VisibilityTerm, noise: float
    ) -> tuple[Components, float]:
        """The components after one Gauss-Newton step, and about the largest change, in units of flux."""
        gradient[~outside, : SHAPES - 1 + data.planes] = 0
        equations = NormalEquations(old, self.baselines, data.basis.scales)
        equations.choose_sizes(gradient, np.full(len(old), noise))
        step = equations.solve(gradient)
        # A term is kept if it is significant, or if a higher one is.
        terms = old.flux[:, 1:] + step[:, SHAPES:]
        needed = (np.abs(terms) * data.basis.scales[1:] > SIGNIFICANT * noise) | (old.flux[:, 1:] != 0)
        step[:, SHAPES:] *= np.logical_or.accumulate(needed[:, ::-1], axis=1)[:, ::-1]
        step[~outside, : SHAPES - 1 + data.planes] = 0
        change = math.sqrt(np.abs((step * gradient).sum(axis=1)).max())
        new = equations.moved(step)
        return new.with_replaced(~outside, replace(old, flux=new.flux)[~outside]), change

    def fitted(self, sky: Sky[Tensor], data: VisibilityTerm, noise: float) -> Sky[Tensor]:
        """The sky after as many steps as change it by more than `noise`; the same object if none does."""
        best, least = sky, math.inf
        for _ in range(MOST_PASSES):
            indices, outside = self._chosen(sky.components, data, noise)
            if not len(indices):
                return sky
            old, unit = sky.components[indices], data.band.noise_level
            found = data.measurement.sum(
                partial(_gradients, data.prediction(sky), data.measurement.weights, old)
            )
            if found[-1, 0] > least * (1 + 1e-5):  # the last step made the fit worse
                return best
            best, least = sky, found[-1, 0]
            new, change = self._stepped(old, outside, found[:-1] / unit, data, noise)
            kept = np.ones(len(sky.components), bool)
            kept[indices] = ~outside | (new.flux[:, 0] > SIGNIFICANT * min(noise, data.flux_noise))
            if change < noise and kept.all():
                return sky
            sky = Sky(sky.planes, sky.components.with_replaced(indices, new)[kept])
            if change < 5 * noise:
                return sky
        return sky

    def refine(self, fit: Fit) -> tuple[Sky[Tensor], DataTerm] | None:
        assert isinstance(data := fit.data, VisibilityTerm)
        sky = self.fitted(
            fit.sky, data, data.flux_noise * fit.noise.excess * max(1, fit.noise.continuation / 4)
        )
        return None if sky is fit.sky else (sky, data)
