"""A prior for planes that are the terms of a smooth spectrum.

The first plane is the image, and has a prior of its own. Each further plane is expected to be that
image times a ratio which varies smoothly over the sky, as a spectral index does. The ratio has a
Gaussian prior about that of a power law: bright emission follows the data pixel by pixel, fainter
emission shares its spectrum with its surroundings, and the faintest has a typical one.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from pfb_airi.interfaces import Constraint, Denoiser, ImagePrior, NoiseLevel, Saved
from pfb_airi.operators.spectrum import TYPICAL_INDEX, SpectralBasis
from pfb_airi.priors.planes import FixedDenoiser

# The sides of patches in pixels, and the scatter that the spectral index has from one patch to the next.
INDEX_SCATTER = ((32, 1.0), (4, 0.3), (1, 0.3))


def _pooled(image: Tensor, side: int) -> Tensor:
    """Sums over overlapping patches. It is nearly the adjoint of `_spread`."""
    if side == 1:
        return image
    sums = F.pad(
        F.avg_pool2d(image[None, None], side, ceil_mode=True, divisor_override=1), (1,) * 4, "replicate"
    )[0, 0]
    sums = (sums[:-2] + sums[2:]).add_(sums[1:-1], alpha=6)
    return (sums[:, :-2] + sums[:, 2:]).add_(sums[:, 1:-1], alpha=6).div_(64)


def _spread(values: Tensor, side: int, shape: Sequence[int]) -> Tensor:
    if side == 1:
        return values
    return F.interpolate(values[None, None], scale_factor=side, mode="bilinear")[0, 0, : shape[0], : shape[1]]


def _ratio_filter(image: Tensor, noise_level: float, unit: float) -> Callable[[Tensor], Tensor]:
    """A Wiener filter for a plane that is `image` times `unit` times a field with `INDEX_SCATTER`.

    It works in place.
    """
    gains = {
        side: _pooled(image.square(), side).add_((noise_level / (scatter * unit)) ** 2).reciprocal_()
        for side, scatter in INDEX_SCATTER
    }

    def apply(plane: Tensor) -> Tensor:
        left = plane.clone()
        for side, gain in gains.items():  # each scale takes its share of what the larger ones have left
            left.addcmul_(image, _spread(_pooled(image * left, side).mul_(gain), side, image.shape), value=-1)
        return plane.sub_(left)

    return apply


@dataclass(frozen=True)
class SmoothSpectrum:
    """A `Prior`."""

    first: ImagePrior
    basis: SpectralBasis

    def _expected_ratios(self, model: Tensor, noise_level: float) -> list[Tensor | float]:
        """Of each further plane to the first. Curvature is that of a power law with the local index."""
        typical = -TYPICAL_INDEX * self.basis.per_power(1)
        ratios: list[Tensor | float] = [typical]
        if len(model) > 2:
            side, scatter = INDEX_SCATTER[1]
            prior = (noise_level / (scatter * self.basis.per_power(1))) ** 2
            local = _pooled(model[0] * model[1], side).add_(prior * typical) / _pooled(
                model[0] ** 2, side
            ).add_(prior)
            slope = (local / self.basis.per_power(1)).clamp_(-10, 10)
            ratios += [
                _spread(
                    slope**term * (self.basis.per_power(term) / math.factorial(term)), side, model.shape[1:]
                )
                for term in range(2, len(model))
            ]
        return ratios

    def denoiser(
        self, model: Tensor, stepped: Tensor, noise: NoiseLevel, constraints: Sequence[Constraint]
    ) -> Denoiser:
        denoise_image = self.first.denoiser(model[0], stepped[0], noise, constraints[0])
        if len(model) == 1:
            return FixedDenoiser(lambda planes: denoise_image(planes[0])[None], denoise_image.step_size)
        ratios = self._expected_ratios(model, noise.current)
        guide = model[0].clone()  # a view would keep the other planes in memory
        filters = [
            _ratio_filter(guide, noise.current, self.basis.per_power(term)) for term in range(1, len(model))
        ]

        def denoise(planes: Tensor) -> Tensor:
            image = denoise_image(planes[0])
            emission = image != 0
            for plane, ratio, smooth in zip(planes[1:], ratios, filters, strict=True):
                smooth(plane.sub_(ratio * planes[0])).mul_(emission).add_(ratio * image)
            planes[0] = image
            return planes

        return FixedDenoiser(denoise, denoise_image.step_size)

    @property
    def adapting(self) -> bool:
        return self.first.adapting

    def state(self) -> Saved:
        return self.first.state()

    def restore(self, state: Saved) -> None:
        self.first.restore(state)

    def summary(self) -> dict[str, Any]:
        return self.first.summary()
