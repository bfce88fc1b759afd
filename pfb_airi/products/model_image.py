"""Drawing components into a model image, from which any program can predict their visibilities."""

import math
from functools import lru_cache

import numpy as np

from pfb_airi.core import Array
from pfb_airi.operators.drawing import HIGHEST_FREQUENCY, Kernel, draw_exactly, in_image, spectra
from pfb_airi.sky import Components

# A longer kernel keeps its errors closer to the pixels' own frequency, where even a narrow beam hides
# them. These are the reaches, in pixels, for components of up to each signal to noise.
REACHES = ((30, 8), (300, 16), (3000, 64), (math.inf, 128))
LOOSENESS = (1e-2, 1e-3, 1e-4)  # at an edge, each gives smaller errors and larger pixels than the one before
NOISE_SHARE = 0.03  # the error that is allowed in a component's visibilities, over the image's noise
ACCURACY = 1e-5, 1e-3  # the least and the most relative error that is allowed
ROUNDING = 1e-4  # the default accuracy of WSClean's gridder
LARGEST_NORM = 10.0  # of a component's pixels, over its flux
TAIL = 5  # standard deviations, beyond which a Gaussian is negligible


@lru_cache(32)
def _even_fit(width: int, highest: float, looseness: float) -> tuple[Array, Array, Array]:
    frequency = np.union1d(np.linspace(-0.5, 0.5, width * 3 // 2 + 16), [-highest, highest])
    weight = np.where(np.abs(frequency) <= highest, 1, looseness)
    transform = np.exp(-2j * np.pi * np.outer(frequency, np.arange(width)))
    return frequency, np.linalg.pinv(weight[:, None] * transform) * weight, transform


class LongKernel(Kernel):
    """It is fitted at evenly spaced frequencies, which keeps it stable at any width."""

    @property
    def _fit(self) -> tuple[Array, Array, Array]:
        highest = math.ceil(100 * self.highest) / 100  # neighbouring bands and blocks then share the fit
        return _even_fit(self.width, min(highest, HIGHEST_FREQUENCY), self.looseness)

    def draw(self, components: Components, planes: Array) -> None:
        """A point's patch is the product of a row and a column, which is far quicker than the whole fit."""
        wide = np.abs(components.covariance).sum(axis=1) > 0
        super().draw(components[wide], planes)
        (frequency, matrix, _), origins = self._fit, self.origins(points := components[~wide])
        lines = (np.exp(-2j * np.pi * (points.position - origins)[..., None] * frequency) @ matrix.T).real
        for (x, y), (row, column), flux in zip(origins, lines, points.flux[:, : len(planes)], strict=True):
            patch = planes[: len(flux), y : y + self.width, x : x + self.width]
            patch += np.outer(flux, column)[..., None] * row


def extent(components: Components) -> Array:
    """How far each component reaches from its centre, in pixels."""
    return TAIL * np.sqrt(components.covariance[:, [0, 2]].max(axis=1).clip(0))


def overhanging(components: Components, shape: tuple[int, ...]) -> Array:
    """Which components reach beyond the outermost pixels."""
    margin = np.minimum(components.position, np.array(shape[::-1]) - 1 - components.position).min(axis=1)
    return margin < extent(components)


def _draw_as_well_as_possible(component: Components, planes: Array, kernels: list[Kernel]) -> None:
    """Use the last of the kernels whose pixels are not too large, or else a looser one than any of them."""
    first = kernels[0]
    looser = [LongKernel(first.shape, first.highest, first.reach, looseness) for looseness in (0.1, 1.0)]
    for kernel in [*kernels[::-1], *looser]:
        spectrum = spectra(component, kernel.origins(component), *kernel.frequencies)
        if np.linalg.norm(kernel.patches(spectrum)) <= LARGEST_NORM:
            break
    kernel.draw(component, planes)


def drawn(components: Components, shape: tuple[int, int], highest: float, noise: float) -> Array:
    """The components that are on the image, [column of their fluxes, y, x], in Jy/pixel.

    `highest` is the data's highest spatial frequency in cycles per pixel, and `noise` is in Jy/beam.
    """
    planes = np.zeros((components.flux.shape[1], *shape), np.float32)
    components = components[in_image(components, shape)]
    strength = np.abs(components.flux[:, 0]) / max(noise, 1e-30)
    allowed = (NOISE_SHARE / strength.clip(1)).clip(*ACCURACY)
    limits, reaches = np.array(REACHES).T
    # A kernel must also hold a Gaussian's tails, and have room to fall from `highest` to the pixels' limit.
    least = extent(components) + 1.6 / (0.5 - min(highest, HIGHEST_FREQUENCY))
    ranks = np.maximum(np.searchsorted(limits, strength), np.searchsorted(reaches[:-1], least))
    left = overhanging(components, shape)
    for rank in np.unique(ranks):
        kernels: list[Kernel] = [LongKernel(shape, highest, int(reaches[rank]), loose) for loose in LOOSENESS]
        tried = (ranks == rank) & ~left
        left[tried] = draw_exactly(components[tried], planes, kernels, allowed[tried], ROUNDING)
        for index in np.flatnonzero((ranks == rank) & left):
            _draw_as_well_as_possible(components[index : index + 1], planes, kernels)
    return planes
