"""Fitting the components inside the image, in every iteration of a round."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pfb_airi.core import Array, Geometry
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.fitting.least_squares import SHAPES, Baselines, NormalEquations, derivatives, neighbours
from pfb_airi.fitting.surroundings import added, local_noise, local_uncertainty
from pfb_airi.interfaces import Fit
from pfb_airi.operators.drawing import in_image, spectra
from pfb_airi.operators.spectrum import TYPICAL_INDEX
from pfb_airi.sky import Components

STEP = 0.5  # of a Gauss-Newton step in each iteration, since the pixels step at the same time
INDEX_SCATTER = 1.5  # of sources' spectral indices and curvatures, which matters only for faint ones


def crowding(components: Components, labels: Array, psf: Array, beam: float) -> Array:
    """About how much the steps of other groups add to each component's own, through the PSF."""
    shape, count = np.array(psf.shape[::-1]), len(components)

    def response(pairs: Array) -> Array:
        offsets = np.rint(components.position[pairs[:, 0]] - components.position[pairs[:, 1]]).astype(int)
        x, y = (offsets + shape // 2).clip(0, shape - 1).T
        return psf[y, x] * (labels[pairs[:, 0]] != labels[pairs[:, 1]])

    near = neighbours(components.position, 3 * beam)
    close = np.bincount(near.ravel(), np.repeat(np.abs(response(near)), 2), count)
    far = response(np.random.default_rng(0).integers(count, size=(min(count**2, 2**15), 2)))
    return 1 + close + count * max(far.mean(), 0) + 2 * math.sqrt(count * np.mean(far**2))


def pace_for_w(components: Components, geometry: Geometry) -> Array:
    """The factor on each one's steps. Far out in an all-sky image, w can narrow the beam by a factor of n."""
    offsets = (components.position - np.array(geometry.shape[::-1]) // 2) * geometry.cell
    return (1 - (offsets**2).sum(axis=1)).clip(0.01)


class GaussNewtonSteps:
    """A `ComponentSteps`. Within a round the components' changes are small, and so linear.

    Each change has a template, a patch of pixels. Its gradient is the residual summed over that patch.
    """

    def __init__(
        self, fit: Fit, data: VisibilityTerm, baselines: Baselines, psf: Array, held_for: int
    ) -> None:
        """`held_for` counts the rounds since sizes were last chosen. They are chosen unless it is above 0."""
        self.everything, self.data = fit.sky.components, data
        self.inside = in_image(self.everything, data.geometry.shape)
        components, kernel, scales = (
            self.everything[self.inside],
            data.kernel,
            data.basis.scales[: data.planes],
        )
        shapes = spectra(components, kernel.origins(components), *kernel.frequencies).astype(np.complex64)
        factors = derivatives(*kernel.frequencies).astype(np.complex64)
        self.templates = np.stack([kernel.patches(shapes * factor) for factor in factors], axis=1)
        self.pixels = kernel.pixels(components).ravel()
        ratios = components.flux[:, : data.planes] / components.flux[:, :1]
        self.spectrum = ratios.clip(-0.5 / scales, np.append(1, 0.5 / scales[1:])).astype(np.float32)

        noise = local_noise(fit, data, components.position, baselines.beam[1])
        # As the run goes on, changes that the data hardly call for are stopped, so that it converges.
        stiffening = 2 ** (1 + min(max(held_for, 0), 12) / 2)
        self.equations = NormalEquations(components, baselines, data.basis.scales, stiffening * noise)
        if held_for <= 0:
            # While the noise level falls, a size need not stand out from the noise. Otherwise the pixels
            # would take the wings of a resolved source before its size could be measured.
            noise = noise * (fit.noise.continuation == 1)
            uncertainty = local_uncertainty(fit, noise, components, baselines.width)
            self.equations.choose_sizes(self._gradient(fit.residual), uncertainty)
        self._expect_power_laws(components, data.flux_noise * fit.noise.current)
        self.pace = np.minimum(STEP, 1 / crowding(components, self.equations.labels, psf, baselines.beam[1]))
        self.pace *= pace_for_w(components, data.geometry)
        self.change = np.pad(self.equations.first_step(), [(0, 0), (0, data.planes - 1)])
        self.noise, self.last_step = data.flux_noise * fit.noise.current, np.zeros_like(self.change)
        self.last_gain: Array = np.zeros(len(components))

    def _expect_power_laws(self, components: Components, noise: float) -> None:
        """A Gaussian prior on the spectral terms: how far each is from its mean, and the prior's weight."""
        basis, flux, terms = self.data.basis, components.flux[:, :1], np.arange(1, self.data.planes)
        units = np.array([basis.per_power(term) for term in terms.tolist()])
        slope = (components.flux[:, 1:2] / (flux * units[:1])).clip(-10, 10) if len(terms) else flux[:, :0]
        expected = np.where(terms == 1, -TYPICAL_INDEX, slope**terms / np.cumprod(terms)) * units * flux
        self.departure = components.flux[:, terms] - expected
        self.prior_weight = (noise / (INDEX_SCATTER * units * flux)) ** 2

    def _gradient(self, residual: Tensor) -> Array:
        patches = residual.flatten(1)[:, torch.from_numpy(self.pixels).to(residual.device)].cpu().numpy()
        patches = patches.reshape(len(residual), len(self.spectrum), -1).transpose(1, 2, 0)
        found = self.templates @ patches * self.data.band.operator_norm
        shapes = (found[:, 1:] * self.spectrum[:, None]).sum(axis=2)
        return np.hstack([found[:, 0, :1], shapes, found[:, 0, 1:]], dtype=float)

    def added_to(self, planes: Tensor) -> Tensor:
        factors = self.spectrum[:, :, None] * self.change[:, None, :SHAPES].astype(np.float32)
        factors[:, 1:, 0] = self.change[:, SHAPES:]
        return added(planes, self.pixels, (factors @ self.templates).transpose(1, 0, 2))

    def step(self, residual: Tensor) -> None:
        gradient, labels = self._gradient(residual), self.equations.labels
        gradient[:, SHAPES:] -= self.prior_weight * (self.departure + self.change[:, SHAPES:])
        gradient[:, :SHAPES] -= self.equations.stiffness * self.change[:, :SHAPES]
        step = self.equations.solve(gradient, self.prior_weight)
        # The gradient along a group's last step says whether that step went past the minimum. If it went
        # far past, it is taken back to there, and the group's steps stay that much shorter.
        left = np.bincount(labels, (gradient * self.last_step).sum(axis=1))[labels]
        overshoot = np.where(
            left < -0.5 * self.last_gain - self.noise**2, 1 - left / (self.last_gain + 1e-30), 1
        )
        back = overshoot > 1
        step[back] = self.last_step[back] * (1 / overshoot[back, None] - 1)
        step[~back] *= self.pace[~back, None]
        self.pace /= np.where(back, 2 * overshoot, 1)
        step *= self.equations.feasible_share(self.change, step)[:, None]
        self.change += step
        self.last_step = step * ~back[:, None]
        self.last_gain = np.bincount(labels, (gradient * self.last_step).sum(axis=1))[labels]

    def result(self) -> Components:
        moved = self.equations.moved(self.change)
        # One that would leave the image waits at its edge, where the fit to the visibilities takes over.
        moved = replace(moved, position=moved.position.clip(-1, self.data.geometry.shape[::-1]))
        return self.everything.with_replaced(self.inside, moved)
