"""Drawing components on the pixel grid, so that the baselines cannot tell the drawing from the source.

A point between pixels is drawn with a sinc-like kernel, which has negative pixels. The kernel is the
least-squares fit to the source's visibilities: closely at the spatial frequencies that the data hold,
and only loosely at higher ones. The same fit gives a one-sided kernel at the image's edge.
"""

import math
from collections.abc import Callable, Iterable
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


def _beyond_bilinear(components: Components) -> tuple[Array, Array]:
    """How much wider each component is than a point that is shared among its four nearest pixels.

    The result is the variances along the minor and major axes of the difference, and those axes.
    """
    fraction = components.position % 1
    matrices = components.covariance[:, [[0, 1], [1, 2]]] - np.eye(2) * (fraction * (1 - fraction))[:, None]
    found = np.linalg.eigh(matrices)
    return found.eigenvalues, found.eigenvectors


def held_by_pixels(components: Components) -> Array:
    """Which components are wide enough, or near enough to a pixel, for positive pixels to hold."""
    return _beyond_bilinear(components)[0][:, 0] > -0.02


@lru_cache(32)
def _fit_matrix(width: int, highest: float, looseness: float) -> tuple[Array, Array]:
    """Frequencies, and the matrix from a spectrum at those to the pixels that fit it best."""
    frequency = np.union1d(np.linspace(-0.5, 0.5, width * 3 // 2 + 16), [-highest, highest])
    weight = np.where(np.abs(frequency) <= highest, 1, looseness)
    transform = np.exp(-2j * np.pi * np.outer(frequency, np.arange(width)))
    return frequency, np.linalg.pinv(weight[:, None] * transform) * weight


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
    def _edge(self) -> float:
        """`highest`, rounded up so that neighbouring bands and blocks share their fits."""
        return min(math.ceil(100 * self.highest) / 100, HIGHEST_FREQUENCY)

    @property
    def _fit(self) -> tuple[Array, Array]:
        return _fit_matrix(self.width, self._edge, self.looseness)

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

    def positive_patches(self, components: Components) -> Array:
        """Positive pixels of unit flux, [component, y, x], with the right centre and about the size."""
        variances, axes = _beyond_bilinear(components)
        inverse = (axes / variances.clip(1e-2)[:, None]) @ axes.mT
        corner, fraction = np.divmod(components.position - self.origins(components), 1)
        x, y = (np.arange(-1, self.width) - values[:, None] for values in corner.clip(0, self.width - 1).T)
        x, y, (xx, xy, _, yy) = x[:, None], y[..., None], inverse.reshape(-1, 4, 1, 1).transpose(1, 0, 2, 3)
        blob = np.exp(-(xx * x**2 + 2 * xy * x * y + yy * y**2) / 2)
        right, up = (fraction * (corner >= 0)).T[..., None, None]
        blob = (1 - right) * blob[..., 1:] + right * blob[..., :-1]
        blob = (1 - up) * blob[:, 1:] + up * blob[:, :-1]
        return blob / blob.sum(axis=(1, 2), keepdims=True)

    def _add(self, components: Components, planes: Array, patches_of: Callable[[Components], Array]) -> None:
        step = max(1, 2**18 // self.width**2)
        for start in range(0, len(components), step):
            some = components[start : start + step]
            patches = patches_of(some).reshape(-1, self.width, self.width)
            for (x, y), patch, flux in zip(
                self.origins(some), patches, some.flux[:, : len(planes)], strict=True
            ):
                planes[: len(flux), y : y + self.width, x : x + self.width] += flux[:, None, None] * patch

    def _spectra(self, components: Components) -> Array:
        return spectra(components, self.origins(components), *self.frequencies)

    def _point_patches(self, points: Components) -> Array:
        """A point's patch is the product of a row and a column, which is far quicker than the whole fit."""
        frequency, matrix = self._fit
        lines = (
            np.exp(-2j * np.pi * (points.position - self.origins(points))[..., None] * frequency) @ matrix.T
        )
        return lines[:, 1, :, None].real * lines[:, 0, None].real

    def draw(self, components: Components, planes: Array) -> None:
        """Add components to planes. Their fluxes in further planes are left out."""
        wide = np.abs(components.covariance).sum(axis=1) > 0
        self._add(components[wide], planes, lambda some: self.patches(self._spectra(some)))
        self._add(components[~wide], planes, self._point_patches)

    def draw_gently(self, components: Components, planes: Array) -> None:
        """Draw positive patches, and correct them only at the frequencies that the data hold."""
        u, v = self.frequencies
        transform, measured = (
            np.exp(-2j * np.pi * v * np.arange(self.width)),
            np.maximum(abs(u), abs(v)) <= self._edge,
        )

        def corrected(some: Components) -> Array:
            blobs = self.positive_patches(some)
            missing = (self._spectra(some) - transform @ blobs @ transform.T) * measured
            return blobs + self.patches(missing).reshape(blobs.shape)

        self._add(components, planes, corrected)

    def errors(self, components: Components) -> tuple[Array, Array]:
        """For each component, at unit flux: the rms error in its visibilities, and its pixels' norm."""
        offsets = (components.position - self.origins(components))[..., None]
        variances = components.covariance[:, [0, 2], None]

        def along_axes(frequency: Array) -> Array:
            return np.exp(-2j * np.pi * offsets * frequency - 2 * np.pi**2 * variances * frequency**2)

        pixels = along_axes(self._fit[0]) @ self._fit[1].T
        tested = np.linspace(0, min(self.highest, HIGHEST_FREQUENCY), 2 * self.width)
        wrong = pixels @ np.exp(-2j * np.pi * np.outer(np.arange(self.width), tested)) - along_axes(tested)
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
