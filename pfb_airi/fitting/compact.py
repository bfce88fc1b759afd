"""Bright compact sources inside the image, fitted as components in every iteration.

A positive image cannot hold a point between pixels, and the misfit of a bright one would ring across
the field. So each compact peak of the model is taken out of the pixels as soon as it stands well above
the noise level. A component that turns out to be wide, or faint, goes back into the pixels.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from pfb_airi.core import Array
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.fitting.least_squares import (
    SHAPES,
    Baselines,
    NormalEquations,
    derivatives,
    neighbours,
    principal_variances,
)
from pfb_airi.interfaces import Fit
from pfb_airi.operators.drawing import in_image, spectra
from pfb_airi.sky import Components, Sky

BRIGHT = 15.0  # times the image's noise at the current level: a peak's flux from which it is fitted
FAINT = 5.0  # the same, under which a component goes back into the pixels
COMPACT = 0.2  # the standard deviation of a peak that is fitted is at most this share of the beam's width
WIDE = 1.5  # times that, from which a component goes back into the pixels
CONTRAST = 1.0  # a peak must rise this many times its surroundings above them
SAME_SOURCE = 0.2  # of the beam's width: a peak this close to a component belongs to it
STEP = 0.5  # of a Gauss-Newton step in each iteration, since the pixels step at the same time


def windows(image: Tensor, centres: Array, reach: int) -> tuple[Array, Array, Array]:
    """The pixels round each centre (x, y): their values, flat indices, and whether they are in the image."""
    offsets = np.arange(-reach, reach + 1)
    x, y = centres[:, 0, None, None] + offsets, centres[:, 1, None, None] + offsets[:, None]
    height, width = image.shape[-2:]
    indices = y.clip(0, height - 1) * width + x.clip(0, width - 1)
    values = image.flatten(-2)[..., torch.from_numpy(indices).to(image.device)].cpu().numpy()
    return values, indices, (x >= 0) & (x < width) & (y >= 0) & (y < height)


def local_noise(fit: Fit, data: VisibilityTerm, components: Components, beam: float) -> Array:
    """The image's rms near each component, in units of flux. Calibration errors cluster round a source."""
    centres = np.rint(components.position).astype(int)
    values = windows(fit.residual[0], centres, min(math.ceil(3 * beam), 16))[0]
    scatter = 1.4826 * np.median(np.abs(values), axis=(1, 2)) * data.band.operator_norm
    return np.maximum(scatter, data.flux_noise * fit.noise.excess * fit.noise.continuation)


class ComponentSteps:
    """The components' changes during one round, in which they are linear."""

    def __init__(self, fitter: "CompactSources", fit: Fit, data: VisibilityTerm) -> None:
        self.everything, self.data = fit.sky.components, data
        self.inside = in_image(self.everything, data.geometry.shape)
        components, kernel = self.everything[self.inside], data.kernel
        shapes = spectra(components, kernel.origins(components), *kernel.frequencies).astype(np.complex64)
        factors = derivatives(*kernel.frequencies).astype(np.complex64)
        self.templates = np.stack([kernel.patches(shapes * factor) for factor in factors], axis=1)
        self.pixels = torch.from_numpy(kernel.pixels(components).ravel()).to(data.device)
        self.spectrum = (components.flux[:, : data.planes] / components.flux[:, :1]).astype(np.float32)
        self.equations = NormalEquations(components, fitter.baselines, data.basis.scales)
        noise = local_noise(fit, data, components, fitter.baselines.beam[1])
        self.equations.choose_sizes(self._gradient(fit.residual), noise, strict=fit.noise.continuation == 1)
        self.pace = np.minimum(STEP, 1 / fitter.crowding(components, self.equations.labels))[:, None]
        self.change = np.pad(self.equations.first_step(), [(0, 0), (0, data.planes - 1)])

    def _gradient(self, residual: Tensor) -> Array:
        patches = (
            residual.flatten(1)[:, self.pixels].cpu().numpy().reshape(len(residual), len(self.spectrum), -1)
        )
        found = self.templates @ patches.transpose(1, 2, 0) * self.data.band.operator_norm
        shapes = (found[:, 1:] * self.spectrum[:, None]).sum(axis=2)
        return np.hstack([found[:, 0, :1], shapes, found[:, 0, 1:]], dtype=float)

    def added_to(self, planes: Tensor) -> Tensor:
        """The planes with the components' changes so far drawn on them."""
        factors = self.spectrum[:, :, None] * self.change[:, None, :SHAPES].astype(np.float32)
        factors[:, 1:, 0] = self.change[:, SHAPES:]
        patches = (factors @ self.templates).transpose(1, 0, 2).reshape(len(planes), -1)
        return planes.flatten(1).index_add(1, self.pixels, self.data.tensor(patches)).view_as(planes)

    def step(self, residual: Tensor) -> None:
        self.change += self.pace * self.equations.solve(self._gradient(residual))

    def result(self) -> Components:
        moved = self.equations.moved(self.change)
        # One that would leave the image waits at its edge, where the fit to the visibilities takes over.
        moved = replace(moved, position=moved.position.clip(-1, self.data.geometry.shape[::-1]))
        return self.everything.with_replaced(self.inside, moved)


@dataclass(frozen=True, eq=False)
class CompactSources:
    """A `ComponentFitter`."""

    baselines: Baselines
    psf: Array
    mask: Array | None = None

    @property
    def beam(self) -> float:
        return math.sqrt(math.prod(self.baselines.beam))

    @property
    def largest_variance(self) -> float:
        """Of a peak that is fitted. A point between pixels has 0.25, and a patch cannot hold over 2."""
        return float(np.clip((COMPACT * self.beam) ** 2, 0.45, 2 / WIDE**2 * 2))

    def crowding(self, components: Components, labels: Array) -> Array:
        """About how much the steps of other groups add to each component's own, through the PSF."""
        shape, count = np.array(self.psf.shape[::-1]), len(components)

        def response(pairs: Array) -> Array:
            offsets = np.rint(components.position[pairs[:, 0]] - components.position[pairs[:, 1]]).astype(int)
            x, y = (offsets + shape // 2).clip(0, shape - 1).T
            return self.psf[y, x] * (labels[pairs[:, 0]] != labels[pairs[:, 1]])

        near = neighbours(components.position, 3 * self.baselines.beam[1])
        close = np.bincount(near.ravel(), np.repeat(np.abs(response(near)), 2), count)
        far = response(np.random.default_rng(0).integers(count, size=(min(count**2, 2**15), 2)))
        return 1 + close + count * max(far.mean(), 0) + 2 * math.sqrt(count * np.mean(far**2))

    def begin(self, fit: Fit) -> ComponentSteps | None:
        assert isinstance(fit.data, VisibilityTerm)
        any_inside = in_image(fit.sky.components, fit.data.geometry.shape).any()
        return ComponentSteps(self, fit, fit.data) if any_inside else None

    def revise(self, fit: Fit) -> Sky[Tensor] | None:
        """Move sources between the pixels and the components."""
        assert isinstance(fit.data, VisibilityTerm)
        noise = fit.data.flux_noise * fit.noise.current
        sky = self._adopt(self._release(self._merge(fit.sky), FAINT * noise), BRIGHT * noise)
        return None if sky is fit.sky else sky

    def _merge(self, sky: Sky[Tensor]) -> Sky[Tensor]:
        """Two components that have drifted onto one source become one."""
        components, gone = sky.components, set[int]()
        for pair in neighbours(components.position, SAME_SOURCE * self.baselines.beam[0] / 2):
            if gone.isdisjoint(pair) and (components.flux[pair, 0] > 0).all():
                components = components.with_replaced(pair[:1], _blended(components[pair]))
                gone.add(pair[1])
        return Sky(sky.planes, components[~np.isin(np.arange(len(components)), list(gone))]) if gone else sky

    def _release(self, sky: Sky[Tensor], faintest: float) -> Sky[Tensor]:
        components, shape = sky.components, sky.planes.shape[1:]
        wide = principal_variances(components)[:, 1] > WIDE**2 * self.largest_variance
        leaving = in_image(components, shape) & (wide | (components.flux[:, 0] < faintest))
        if self.mask is not None:
            x, y = np.rint(components.position).astype(int).clip(0, np.array(shape[::-1]) - 1).T
            leaving |= in_image(components, shape) & ~self.mask[y, x]
        if not leaving.any():
            return sky
        released = components[leaving & (components.flux[:, 0] > 0)]
        centres = np.rint(released.position).astype(int).clip(0, np.array(shape[::-1]) - 1)
        _, indices, valid = windows(sky.planes[0], centres, reach := 7)
        offsets = np.stack(np.meshgrid(*[np.arange(-reach, reach + 1)] * 2), axis=-1)
        offsets = offsets - (released.position - centres)[:, None, None]
        variances, axes = np.linalg.eigh(released.covariance[:, [[0, 1], [1, 2]]])
        along = np.einsum("nyxi,nia->nyxa", offsets, axes) ** 2 / variances.clip(0.25)[:, None, None]
        blobs = np.exp(-along.sum(axis=-1) / 2) * valid
        blobs /= blobs.sum(axis=(1, 2), keepdims=True)
        values = released.flux.T[: len(sky.planes), :, None, None] * blobs
        return Sky(_added(sky.planes, indices, values), components[~leaving])

    def _peaks(self, image: Tensor, lowest: float, reach: int) -> Array:
        """The x and y of the pixels above `lowest` that are the brightest within `reach`."""
        centres = torch.nonzero(image > lowest).flip(1).cpu().numpy()
        for size in (1, reach):  # the first pass is quick, and leaves few
            values, indices, _ = windows(image, centres, size)
            brightest = values.reshape(len(centres), (2 * size + 1) ** 2).argmax(axis=1)
            centres = centres[
                indices.reshape(-1, (2 * size + 1) ** 2)[np.arange(len(centres)), brightest]
                == indices[:, size, size]
            ]
        return centres

    def _adopt(self, sky: Sky[Tensor], faintest: float) -> Sky[Tensor]:
        limit = self.largest_variance
        reach = max(2, math.ceil(2.4 * math.sqrt(limit)))
        centres = self._peaks(sky.planes[0], faintest / (2 * np.pi * limit + 2), reach)
        if not len(centres):
            return sky
        values, indices, valid = windows(sky.planes, centres, reach + 1)
        y, x = np.mgrid[-reach - 1 : reach + 2, -reach - 1 : reach + 2]
        ring = np.maximum(np.abs(x), np.abs(y)) > reach
        background = np.median(values[0][:, ring], axis=1)[:, None, None]
        excess = (values[0] - background).clip(0) * (valid & (np.hypot(x, y) < reach + 0.9))
        flux = excess.sum(axis=(1, 2), dtype=float) + 1e-30
        moments = np.stack(
            [(excess * term).sum(axis=(1, 2)) / flux for term in (x, y, x * x, x * y, y * y)], 1
        )
        shift = moments[:, :2]
        covariance = moments[:, 2:] - shift[:, [0, 0, 1]] * shift[:, [0, 1, 1]]
        variances, axes = np.linalg.eigh(covariance[:, [[0, 1], [1, 2]]])
        chosen = (
            (flux > faintest)
            & (variances[:, 1] < limit)
            & (excess.max(axis=(1, 2)) > CONTRAST * background[:, 0, 0])
        )
        if not chosen.any():
            return sky
        taken = (values * (excess / np.maximum(values[0], 1e-30)))[:, chosen]
        # Holding a point between pixels has widened it, by up to a quarter of a pixel squared.
        variances = (variances - (np.abs(shift) * (1 - np.abs(shift))).mean(axis=1, keepdims=True)).clip(0)
        covariance = ((axes * variances[:, None]) @ axes.transpose(0, 2, 1)).reshape(-1, 4)[:, [0, 1, 3]]
        fluxes = np.zeros((chosen.sum(), sky.components.flux.shape[1]))
        fluxes[:, : len(taken)] = taken.sum(axis=(2, 3), dtype=float).T
        found = Components((centres + shift)[chosen], covariance[chosen], fluxes)
        planes = _added(sky.planes, indices[chosen], -taken)
        planes[0].clamp_(min=0)  # where two windows overlap
        return Sky(planes, self._joined(sky.components, found))

    def _joined(self, components: Components, found: Components) -> Components:
        if not len(components):
            return found
        distance, nearest = KDTree(components.position).query(found.position)
        same = distance < SAME_SOURCE * self.baselines.beam[0]
        for new, old in zip(np.flatnonzero(same)[:, None], nearest[same, None], strict=True):
            components = components.with_replaced(old, _blended(components[old] + found[new]))
        return components + found[~same]


def _blended(components: Components) -> Components:
    """One component with the flux, centroid and second moments of several."""
    share = components.flux[:, 0] / components.flux[:, 0].sum()
    position = share @ components.position
    offsets = components.position - position
    covariance = share @ (components.covariance + offsets[:, [0, 0, 1]] * offsets[:, [0, 1, 1]])
    return Components(position[None], covariance[None], components.flux.sum(axis=0, keepdims=True))


def _added(planes: Tensor, indices: Array, values: Array) -> Tensor:
    places = torch.from_numpy(indices.ravel()).to(planes.device)
    changes = torch.from_numpy(values.reshape(len(planes), -1).astype(np.float32)).to(planes.device)
    return planes.flatten(1).index_add(1, places, changes).view_as(planes)
