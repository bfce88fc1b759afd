"""Fitting an image as a known one, the guide, times a fraction that varies smoothly over the sky.

Stokes Q is Stokes I times a fractional polarisation, and an absorption line is the continuum times a depth.
The fraction is a sum of splines whose knots are 1, 2, 4 and more pixels apart, with a Gaussian prior on each
knot. So bright emission follows the data pixel by pixel, fainter emission shares its fraction with its
surroundings, and empty sky stays empty. The fit is linear, and is solved by conjugate gradients.
Units are those of `pfb_airi.interfaces`.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from pfb_airi.interfaces import DataTerm, Hessian
from pfb_airi.operators.noise import robust_rms
from pfb_airi.sky import Components, Sky
from pfb_airi.solver.noise_model import revised_excess
from pfb_airi.solver.trust import is_noticeable

SCATTER = (0.003, 0.02, 0.05, 0.1, 0.2)  # of the fraction at the knots of each spacing, from 1 pixel up
TYPICAL_RESPONSE = 0.03  # of H / L to one knot's emission; it sets only the speed of convergence
MOST_CYCLES, MOST_STEPS = 12, 100  # major cycles, and conjugate gradients in each
PATIENCE = 10  # the steps end once so many together have not changed the residual noticeably


def _doubled(values: Tensor) -> Tensor:
    """Twice as many knots along both axes. Repeated, it gives a quadratic spline."""
    return F.interpolate(F.pad(values, (1, 1, 1, 1))[None, None], scale_factor=2, mode="bilinear")[
        0, 0, 2:-2, 2:-2
    ]


def _halved(values: Tensor) -> Tensor:
    """The adjoint of `_doubled`."""
    padded = F.pad(values, (1, 1, 1, 1))
    rows = torch.add(padded[:-3:2] + padded[3::2], padded[1:-2:2] + padded[2:-1:2], alpha=3)
    return torch.add(rows[:, :-3:2] + rows[:, 3::2], rows[:, 1:-2:2] + rows[:, 2:-1:2], alpha=3).div_(16)


class Splines:
    """The map from all the knots, as one vector with a prior variance of 1, to the image."""

    def __init__(self, guide: Tensor) -> None:
        self.guide, coarsest = guide, 2 ** (len(SCATTER) - 1)
        rows, columns = (side + -side % coarsest for side in guide.shape)
        self.shapes = [(rows >> level, columns >> level) for level in range(len(SCATTER))]

    def _gathered(self, image: Tensor, power: int) -> Tensor:
        (rows, columns), parts = self.shapes[0], []
        values = F.pad(image, (0, columns - image.shape[1], 0, rows - image.shape[0]))
        for level, scatter in enumerate(SCATTER):
            values = _halved(values) if level else values
            parts.append(values.flatten() * scatter**power)
        return torch.cat(parts)

    def image(self, knots: Tensor) -> Tensor:
        parts, total = knots.split([math.prod(shape) for shape in self.shapes]), None
        for part, shape, scatter in reversed(list(zip(parts, self.shapes, SCATTER, strict=True))):
            own = part.view(shape)
            total = own * scatter if total is None else _doubled(total).add(own, alpha=scatter)
        assert total is not None
        return (total[: self.guide.shape[0], : self.guide.shape[1]] * self.guide)[None]

    def adjoint(self, image: Tensor) -> Tensor:
        return self._gathered(image[0] * self.guide, 1)

    def curvature(self) -> Tensor:
        """About how strongly the data hold each knot."""
        return self._gathered(self.guide.square(), 2) * TYPICAL_RESPONSE


@dataclass(frozen=True)
class FractionFit:
    image: Tensor  # [1, y, x]
    residual: Tensor
    iterations: int
    converged: bool


def _minor_cycle(
    splines: Splines, hessian: Hessian, gradient: Tensor, variance: float, noise: float
) -> tuple[Tensor, int]:
    """The step of the knots that minimises the misfit and the prior, and how many iterations it took."""
    scale, step = splines.curvature().add_(variance).reciprocal_(), torch.zeros_like(gradient)
    left, direction = gradient.clone(), gradient * scale
    size, change = float(left @ direction), torch.zeros_like(splines.guide)[None]
    for count in range(1, MOST_STEPS + 1):
        response = hessian(splines.image(direction))
        curved = splines.adjoint(response).add_(direction, alpha=variance)
        if not (curvature := float(direction @ curved)) > 0:
            break
        step.add_(direction, alpha=size / curvature)
        left.sub_(curved, alpha=size / curvature)
        change.add_(response, alpha=size / curvature)
        if count % PATIENCE == 0:
            if not is_noticeable(change, noise):
                break
            change.zero_()
        before, size = size, float(left @ (scaled := left * scale))
        direction = scaled.add_(direction, alpha=size / before)
    return step, count


def fit_fraction(
    data: DataTerm, hessian: Hessian | None, guide: Tensor, regularisation: float
) -> FractionFit:
    """`hessian` is an approximation, or None for the exact one."""
    splines, nothing = Splines(guide), Components.none()
    image = torch.zeros_like(guide)[None]
    first = residual = data.residual(Sky(image, nothing))
    approximate = hessian or (lambda planes: first - data.residual(Sky(planes, nothing)))
    knots, iterations, excess = torch.zeros_like(splines.curvature()), 0, 1.0
    for _ in range(MOST_CYCLES):
        variance = (excess * regularisation) ** 2
        gradient = splines.adjoint(residual).sub_(knots, alpha=variance)
        step, count = _minor_cycle(splines, approximate, gradient, variance, excess * data.noise)
        change, iterations = splines.image(step), iterations + count
        if not is_noticeable(expected := approximate(change), excess * data.noise):
            return FractionFit(image, residual, iterations, True)
        fall = residual - data.residual(Sky(image + change, nothing))
        # The exact curvature along the step gives its best length, so a poor approximation cannot diverge.
        length = float(gradient @ step) / float((change * fall).sum() + variance * (step @ step))
        knots, image, residual = knots + length * step, image + length * change, residual - length * fall
        measured, peak = robust_rms(residual[0].cpu().numpy()) / data.noise, float(image.abs().max())
        before, excess = excess, revised_excess(excess, measured, 0, peak, data.noise_is_bound)
        if not is_noticeable(length * fall - expected, excess * data.noise) and excess == before:
            return FractionFit(image, residual, iterations, True)
    return FractionFit(image, residual, iterations, False)
