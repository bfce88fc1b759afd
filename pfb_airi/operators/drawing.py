"""Drawing components on the pixel grid, so that the baselines cannot tell the drawing from the source.

A point between pixels is drawn with a sinc-like kernel, which has negative pixels. The kernel is the
least-squares fit to the source's visibilities: closely at the spatial frequencies that the data hold,
and only loosely at higher ones. The same fit gives a one-sided kernel at the image's edge.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pfb_airi.core import Array
from pfb_airi.sky import Components

HIGHEST_FREQUENCY = 0.48  # cycles per pixel: no kernel of a useful width can follow a point beyond this


def spectra(components: Components, origins: Array, u: Array, v: Array) -> Array:
    """The Fourier transforms of components of unit flux, about their `origins` (x, y).

    `u` and `v` are in cycles per pixel and broadcast against each other. The components lie along a new
    first axis.
    """
    shape = (-1, *[1] * np.broadcast(u, v).ndim)
    x, y = (values.reshape(shape) for values in (components.position - origins).T)
    result = np.exp(-2j * np.pi * u * x) * np.exp(-2j * np.pi * v * y)
    if (wide := components.covariance.any(axis=1)).any():
        xx, xy, yy = (values.reshape(shape) for values in components.covariance[wide].T)
        result[wide] *= np.exp(-2 * np.pi**2 * (xx * u**2 + 2 * xy * u * v + yy * v**2))
    return result


@lru_cache(32)
def _fit_matrix(width: int, highest: float, looseness: float) -> tuple[Array, Array, Array]:
    """Frequencies, the matrix from a spectrum at those to the best pixels, and the one back again."""
    count = math.ceil(2 * width * highest) + 8
    inside = highest * np.cos(np.pi * (np.arange(count) + 0.5) / count)  # dense near the ends, as errors are
    count = math.ceil(width * (0.5 - highest)) + 2
    beyond = highest + (0.5 - highest) * (np.arange(count) + 0.5) / count
    frequency = np.concatenate([inside, beyond, -beyond])
    weight = np.where(np.abs(frequency) <= highest, 1, looseness)
    transform = np.exp(-2j * np.pi * np.outer(frequency, np.arange(width)))
    return frequency, np.linalg.pinv(weight[:, None] * transform, 1e-14) * weight, transform


@dataclass(frozen=True)
class Kernel:
    shape: tuple[int, int]  # of the image
    highest: float  # the highest spatial frequency in the data, in cycles per pixel
    reach: int = 8  # pixels on each side of a component
    looseness: float = 1e-2  # the weight of errors at higher frequencies than the data's

    @property
    def width(self) -> int:
        return min(2 * self.reach, *self.shape)

    @property
    def _fit(self) -> tuple[Array, Array, Array]:
        return _fit_matrix(self.width, min(self.highest, HIGHEST_FREQUENCY), self.looseness)

    @property
    def frequencies(self) -> tuple[Array, Array]:
        """The u, as a row, and v, as a column, at which `patches` takes a spectrum."""
        return self._fit[0], self._fit[0][:, None]

    def origins(self, components: Components) -> Array:
        """The x and y of each patch's first pixel. A patch lies wholly inside the image."""
        first = np.floor(components.position).astype(int) + 1 - self.width // 2
        return first.clip(0, np.array(self.shape[::-1]) - self.width)

    def pixels(self, components: Components) -> Array:
        """Where each patch lies in the flattened image, [component, pixel]."""
        x, y = self.origins(components).T
        offsets = np.arange(self.width)
        return (y * self.shape[1] + x)[:, None] + (offsets[:, None] * self.shape[1] + offsets).ravel()

    def patches(self, spectrum: Array) -> Array:
        """The pixels that fit spectra [..., v, u], flattened like `pixels`."""
        matrix = self._fit[1].astype(spectrum.dtype)
        return (matrix @ spectrum @ matrix.T).real.reshape(*spectrum.shape[:-2], -1)

    def draw(self, components: Components, planes: Array) -> None:
        """Add components to contiguous planes. Their fluxes in further planes are left out."""
        step = max(1, 2**18 // self.width**2)
        for start in range(0, len(components), step):
            some = components[start : start + step]
            patches = self.patches(spectra(some, self.origins(some), *self.frequencies))
            for plane, flux in zip(planes, some.flux.T, strict=False):
                values = (patches * flux[:, None]).astype(plane.dtype)
                np.add.at(plane.reshape(-1), self.pixels(some).ravel(), values.ravel())

    def errors(self, components: Components) -> tuple[Array, Array]:
        """For a point of unit flux at each place: the rms error in its visibilities, and its pixels' norm."""
        frequency, matrix, transform = self._fit
        wanted = np.exp(-2j * np.pi * (components.position - self.origins(components))[..., None] * frequency)
        pixels = wanted @ matrix.T
        wrong = (pixels @ transform.T - wanted)[
            ..., np.abs(frequency) <= min(self.highest, HIGHEST_FREQUENCY)
        ]
        return np.sqrt((np.abs(wrong) ** 2).mean(axis=2).sum(axis=1)), np.linalg.norm(pixels, axis=2).prod(1)


def in_image(components: Components, shape: tuple[int, ...]) -> Array:
    """Which components are on the image, or within a pixel of its outermost ones."""
    x, y = components.position.T
    return (np.minimum(x, y) >= -1) & (x <= shape[1]) & (y <= shape[0])


def draw_exactly(
    components: Components, planes: Array, kernels: Iterable[Kernel], allowed: Array, rounding: float
) -> Array:
    """Draw each component with the first kernel whose relative error is within what it is `allowed`.

    `rounding` is the relative error with which the pixels will be transformed, which matters for the
    large pixels of a one-sided kernel. Returns which components no kernel could draw.
    """
    left = np.ones(len(components), bool)
    for kernel in kernels:
        tried = np.flatnonzero(left & in_image(components, kernel.shape))
        if not tried.size:
            break
        error, norm = kernel.errors(components[tried])
        chosen = tried[error + rounding * (norm - 1).clip(0) <= allowed[tried]]
        kernel.draw(components[chosen], planes)
        left[chosen] = False
    return left
