"""Drawing components into a model image, from which any program can predict their visibilities."""

import math

import numpy as np

from pfb_airi.core import Array
from pfb_airi.operators.drawing import (
    HIGHEST_FREQUENCY,
    Kernel,
    draw_exactly,
    held_by_pixels,
    in_image,
    spectra,
)
from pfb_airi.products.fitted_model import FittedModel
from pfb_airi.sky import Components

# A longer kernel is right up to nearly half a cycle per pixel, so that even a narrow beam hides its errors.
# These are the reaches, in pixels, for components of up to each signal to noise.
REACHES = ((30, 8), (300, 16), (3000, 64), (math.inf, 128))
LOOSENESS = (1e-2, 1e-3, 1e-4)  # at an edge, each gives smaller errors and larger pixels than the one before
NOISE_SHARE = 0.03  # the error that is allowed in a component's visibilities, over the image's noise
ACCURACY = 1e-5, 1e-3  # the least and the most relative error that is allowed
ROUNDING = 1e-4  # the default accuracy of WSClean's gridder
LARGEST_NORM = 10.0  # of a component's pixels, over its flux
# A point with more signal to noise than this is also drawn accurately on scales finer than the data measure.
FINEST_DETAIL = 300
TAIL = 5  # standard deviations, beyond which a Gaussian is negligible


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
    looser = [Kernel(first.shape, first.highest, first.reach, looseness) for looseness in (0.1, 1.0)]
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
    # A sinc kernel rings along its row and its column. A source that pixels can hold, or that is too faint
    # for its finest detail to matter, is drawn as positive pixels and the small correction that they need.
    margin = np.minimum(components.position, np.array(shape[::-1]) - 1 - components.position).min(axis=1)
    gentle = (
        (held_by_pixels(components) | (strength < FINEST_DETAIL)) & (margin > least) & (least < reaches[2])
    )
    for rank in np.unique(shortest := np.searchsorted(reaches, least[gentle])):
        chosen = np.flatnonzero(gentle)[shortest == rank]
        Kernel(shape, highest, int(reaches[rank]), LOOSENESS[-1]).draw_gently(components[chosen], planes)
    for rank in np.unique(ranks[~gentle]):
        kernels: list[Kernel] = [Kernel(shape, highest, int(reaches[rank]), loose) for loose in LOOSENESS]
        tried = (ranks == rank) & ~left & ~gentle
        left[tried] = draw_exactly(components[tried], planes, kernels, allowed[tried], ROUNDING)
        for index in np.flatnonzero((ranks == rank) & left & ~gentle):
            _draw_as_well_as_possible(components[index : index + 1], planes, kernels)
    return planes


def whole_image(model: FittedModel, frequency: float) -> Array:
    """The diffuse emission and the components that are on the image, at one frequency."""
    points = drawn(model.components_at(frequency), model.geometry.shape, model.highest_frequency, model.noise)
    return model.diffuse(frequency) + points[0]
