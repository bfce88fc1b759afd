"""The pixels round a source, and how well it can be measured among them."""

import math

import numpy as np
import torch
from torch import Tensor

from pfb_airi.core import FWHM, Array
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.interfaces import Fit
from pfb_airi.sky import Components

# Extended emission is taken to vary by this share of its brightness from one beam to the next. A source
# on top of it cannot be told from it any better than that.
ROUGHNESS = 0.1
# Calibration errors imitate changes in a source's flux, place and size about this much better than noise of
# the same rms does.
IMITATION = 3.0


def windows(image: Tensor, centres: Array, reach: int) -> tuple[Array, Array, Array]:
    """The pixels round each centre (x, y): their values, flat indices, and whether they are in the image."""
    offsets = np.arange(-reach, reach + 1)
    x, y = centres[:, 0, None, None] + offsets, centres[:, 1, None, None] + offsets[:, None]
    height, width = image.shape[-2:]
    indices = y.clip(0, height - 1) * width + x.clip(0, width - 1)
    values = image.flatten(-2)[..., torch.from_numpy(indices).to(image.device)].cpu().numpy()
    return values, indices, (x >= 0) & (x < width) & (y >= 0) & (y < height)


def added(planes: Tensor, indices: Array, values: Array) -> Tensor:
    """New planes, with values [plane, ...] added at flat indices."""
    places = torch.from_numpy(indices.ravel()).to(planes.device)
    changes = torch.from_numpy(values.reshape(len(planes), -1).astype(np.float32, copy=False))
    return planes.flatten(1).index_add(1, places, changes.to(planes.device)).view_as(planes)


def _median_near(image: Tensor, places: Array, reach: int) -> Array:
    values = windows(image, np.rint(places).astype(int), reach)[0]
    return np.median(np.abs(values).reshape(len(places), (2 * reach + 1) ** 2), axis=1)


def confusion(background: Array, beam: float) -> Array:
    """The uncertainty, in units of flux, of a source on pixels of this brightness."""
    return ROUGHNESS * 2 * np.pi * (beam / FWHM) ** 2 * background


def local_noise(fit: Fit, data: VisibilityTerm, places: Array, beam: float) -> Array:
    """The image's rms near each place, in units of flux. Calibration errors cluster round a source."""
    scatter = 1.4826 * _median_near(fit.residual[0], places, min(math.ceil(3 * beam), 16))
    return np.maximum(scatter * data.band.operator_norm, data.flux_noise * fit.noise.excess)


def local_confusion(image: Tensor, places: Array, beam: float) -> Array:
    """The uncertainty, in units of flux, that the pixels round each place give to a component there."""
    background = _median_near(image, places, min(math.ceil(beam), 8))
    # A hole in the pixels under a component is extended emission that the component has taken in.
    under = windows(image, np.rint(places).astype(int), math.ceil(beam / 4))[0]
    return confusion(background, beam) + (background[:, None, None] - under).sum(axis=(1, 2)).clip(0)


def local_uncertainty(fit: Fit, noise: Array, components: Components, beam: float) -> Array:
    """How well each component can be measured, in units of flux, given its `local_noise`."""
    confused = local_confusion(fit.sky.planes[0], components.position, beam)
    return np.hypot(noise * (IMITATION if fit.noise.excess > 1 else 1), confused)
