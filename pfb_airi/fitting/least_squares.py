"""Gauss-Newton steps for components, wherever their gradients come from.

A small change in a component is linear in six numbers: the change in its flux, and its flux times the
changes in x, y and the three covariances. Each further spectral term adds one more flux. Components
that are within a beam of each other are solved together.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from pfb_airi.core import FWHM, Array
from pfb_airi.operators.drawing import spectra
from pfb_airi.sky import Components

SHAPES = 6
DAMPING = 1e-3  # Levenberg and Marquardt's, for pairs so close that the data can hardly separate them
LARGEST_GROUP = 8  # of components that are solved together
RESOLVED = 4.0  # standard errors by which the data must call for a size before a point is given one
UNRESOLVED = 3.0  # and under which a size is taken away again


def derivatives(u: Array, v: Array) -> Array:
    """The factors that the six changes put on a component's Fourier transform, along a new first axis."""
    along, across = np.broadcast_arrays(-2j * np.pi * u, -2j * np.pi * v)
    return np.stack([np.ones_like(along), along, across, along**2 / 2, along * across, across**2 / 2])


@dataclass(frozen=True, eq=False)
class Baselines:
    """A few hundred spatial frequencies, in cycles per pixel, that stand for all the data."""

    u: Array
    v: Array
    weight: Array  # the share of the imaging weight
    noise: Array  # the share of the image's noise variance

    @staticmethod
    def of(signal_density: Array, noise_density: Array) -> "Baselines":
        frequency = np.fft.fftfreq(len(signal_density))
        v, u = (axis.ravel() for axis in np.meshgrid(frequency, frequency, indexing="ij"))
        weight, noise = (plane.ravel() / plane.sum(dtype=float) for plane in (signal_density, noise_density))
        side = np.where(v < 0, -1, 1)  # a sample and its conjugate say the same
        u, v = u * side, v * side
        cell = max(math.sqrt(weight @ (u**2 + v**2)) / 4, frequency[1])
        _, bins = np.unique(np.rint(u / cell) + 4096 * np.rint(v / cell), return_inverse=True)
        u, v, noise, total = (np.bincount(bins, values) for values in (u * weight, v * weight, noise, weight))
        used = total > 0
        return Baselines(u[used] / total[used], v[used] / total[used], total[used], noise[used])

    @property
    def beam(self) -> tuple[float, float]:
        """The minor and the major width, in pixels, of the Gaussian that has the PSF's curvature."""
        spread = np.stack([self.u, self.v])
        moments = np.linalg.eigvalsh((spread * self.weight) @ spread.T).clip(1e-5)
        minor, major = FWHM / (2 * np.pi * np.sqrt(moments[::-1]))
        return float(minor), float(major)

    def curvature(self, components: Components, groups: Array, weight: Array) -> Array:
        """The normal matrix of each group, for indices [group, member]."""
        origins = np.repeat(components.position[groups[:, 0]], groups.shape[1], axis=0)
        shapes = spectra(components[groups.ravel()], origins, self.u, self.v) * np.sqrt(weight)
        columns = (shapes[:, None] * derivatives(self.u, self.v)).reshape(len(groups), -1, len(self.u))
        columns = np.ascontiguousarray(columns).view(float)
        return columns @ columns.transpose(0, 2, 1)


def neighbours(position: Array, distance: float) -> Array:
    """The pairs of places that are within a distance of each other, [pair, 2], the closest first."""
    pairs = KDTree(position).query_pairs(distance, output_type="ndarray")
    separation = np.hypot(*(position[pairs[:, 0]] - position[pairs[:, 1]]).T)
    return pairs[np.lexsort((pairs[:, 1], pairs[:, 0], separation))]


def _labels(position: Array, distance: float) -> Array:
    """A number for each group of neighbours. The distance shrinks for a group that would be too large."""
    pairs, count = neighbours(position, distance), len(position)
    labels = connected_components(sparse.coo_array((np.ones(len(pairs)), pairs.T), (count, count)), False)[1]
    for label in np.flatnonzero(np.bincount(labels) > LARGEST_GROUP):
        members = np.flatnonzero(labels == label)
        parts = _labels(position[members], 0.8 * distance) if distance > 0.01 else np.arange(len(members))
        labels[members] = np.where(parts, parts + labels.max(), label)
    return labels


def _batches(labels: Array) -> Iterator[Array]:
    """Indices [group, member], for groups of one size at a time."""
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)[labels]
    for size in np.unique(sizes):
        groups = order[sizes[order] == size].reshape(-1, size)
        yield from np.array_split(groups, -(-groups.size // 1024))


def _inverse(matrices: Array) -> Array:
    """A row of zeros belongs to a number that is held fixed, and stays zero."""
    diagonal = np.einsum("...ii->...i", matrices)
    free = diagonal > 1e-12
    identity = np.eye(diagonal.shape[-1])
    inverse = np.linalg.inv(matrices + identity * np.where(free, DAMPING * diagonal, 1)[..., None])
    return inverse * free[..., None] * free[..., None, :]


def _matrices(covariance: Array) -> Array:
    return covariance[:, [[0, 1], [1, 2]]]


def _covariances(variances: Array, axes: Array) -> Array:
    return ((axes * variances[:, None]) @ axes.transpose(0, 2, 1)).reshape(-1, 4)[:, [0, 1, 3]]


def principal_variances(components: Components) -> Array:
    """[component, 2]: along the minor and the major axis."""
    return np.linalg.eigvalsh(_matrices(components.covariance))


def _turned(axes: Array) -> Array:
    """[component, 6, 6], from changes with the covariances along and between two axes to the usual six."""
    (ax, bx), (ay, by) = axes[:, 0].T, axes[:, 1].T
    turn = np.tile(np.eye(SHAPES), (len(axes), 1, 1))
    rows = [
        [ax * ax, 2 * ax * bx, bx * bx],
        [ax * ay, ax * by + ay * bx, bx * by],
        [ay * ay, 2 * ay * by, by * by],
    ]
    turn[:, 3:, 3:] = np.moveaxis(np.array(rows), -1, 0)
    return turn


class NormalEquations:
    """Those of some components, linearised where they are now.

    Gradients are in units of flux, [component, 5 + term]: the residual's correlation with each of the six
    changes, and then with the component's own shape in each further term. `scales` are the rms values
    of the terms' spectra.
    """

    def __init__(self, components: Components, baselines: Baselines, scales: Array) -> None:
        self.components, self.baselines, self.scales = components, baselines, scales
        self.labels = _labels(components.position, 1.2 * baselines.beam[1])
        self.groups = [
            (groups, baselines.curvature(components, groups, baselines.weight))
            for groups in _batches(self.labels)
        ]
        self.variances, self.axes = np.linalg.eigh(_matrices(components.covariance))
        self.sized = self.variances > 1e-9  # [component, 2]: whether the size along each axis is fitted

    def _inverses(self, sized: Array) -> Iterator[tuple[Array, Array, Array]]:
        """For each batch of groups: its indices, and the inverse normal matrices of shapes and of fluxes."""
        turn = _turned(self.axes)
        turn[:, :, 3:] *= np.stack([sized[:, 0], sized[:, 1], sized[:, 1]], axis=1)[:, None]
        for groups, matrix in self.groups:
            count, size = groups.shape
            blocks = np.einsum("gmij,mn->gminj", turn[groups], np.eye(size)).reshape(count, *matrix.shape[1:])
            back = blocks.transpose(0, 2, 1)
            yield (
                groups,
                blocks @ _inverse(back @ matrix @ blocks) @ back,
                _inverse(matrix[:, ::SHAPES, ::SHAPES]),
            )

    def _solved(self, inverses: list[tuple[Array, Array, Array]], gradient: Array) -> Array:
        step = np.zeros_like(gradient)
        for groups, shapes, fluxes in inverses:
            step[groups, :SHAPES] = (shapes @ gradient[groups, :SHAPES].reshape(len(groups), -1, 1)).reshape(
                *groups.shape, SHAPES
            )
            step[groups, SHAPES:] = fluxes @ gradient[groups, SHAPES:]
        step[:, SHAPES:] /= self.scales[1 : step.shape[1] - SHAPES + 1] ** 2
        return step

    def _covariance(self, inverses: list[tuple[Array, Array, Array]]) -> Array:
        """[component, 6, 6], for an image noise of 1. Imaging weights make it larger than the inverse."""
        result = np.zeros((len(self.components), SHAPES, SHAPES))
        for groups, inverse, _ in inverses:
            spread = (
                inverse @ self.baselines.curvature(self.components, groups, self.baselines.noise) @ inverse
            )
            blocks = spread.reshape(*groups.shape, SHAPES, -1, SHAPES)
            result[groups] = np.einsum("gmimj->gmij", blocks)
        return result

    def choose_sizes(self, gradient: Array, noise: Array, strict: bool) -> None:
        """Decide along which axes each component has a size. `noise` is the image's rms near each.

        If `strict`, a size must be significant. Otherwise it need only be positive, which keeps the pixels
        from taking the wings of a resolved source before its size could be measured.
        """
        free = list(self._inverses(np.ones_like(self.sized)))
        flux = self.components.flux[:, 0]
        wanted = _matrices(
            self.components.covariance * flux[:, None] + self._solved(free, gradient)[:, 3:SHAPES]
        )
        points = ~self.sized[:, 1]
        self.axes[points] = np.linalg.eigh(wanted[points])[1]
        values = np.einsum("nia,nij,nja->na", self.axes, wanted, self.axes)
        if strict:
            x, y = self.axes[:, 0], self.axes[:, 1]
            along = np.stack([x * x, 2 * x * y, y * y], axis=1)
            variance = np.einsum("nia,nij,nja->na", along, self._covariance(free)[:, 3:, 3:], along)
            values = values - np.where(self.sized, UNRESOLVED, RESOLVED) * noise[:, None] * np.sqrt(
                variance.clip(0)
            )
        self.sized = values > 0
        self.sized[:, 0] &= self.sized[:, 1]
        self.inverses = list(self._inverses(self.sized))

    def solve(self, gradient: Array) -> Array:
        """The Gauss-Newton step. Call `choose_sizes` first."""
        return self._solved(self.inverses, gradient)

    def first_step(self) -> Array:
        """The change that takes away the sizes which `choose_sizes` did not keep, [component, 6]."""
        step = np.zeros((len(self.components), SHAPES))
        step[:, 3:] = -_covariances(self.variances * ~self.sized, self.axes) * self.components.flux[:, :1]
        return step

    def moved(self, step: Array) -> Components:
        """The components after a step, which is cut short where it is too long to be linear."""
        old, reach = self.components, 0.25 * self.baselines.beam[0]
        flux = old.flux.copy()
        flux[:, 0] += step[:, 0]
        flux[:, 1 : step.shape[1] - SHAPES + 1] += step[:, SHAPES:]
        changes = step[:, 1:SHAPES] / np.maximum(flux[:, :1], 0.5 * np.abs(old.flux[:, :1]) + 1e-30)
        shift = changes[:, :2].clip(-reach, reach)
        # A linear step in position has widened the source by the square of that step.
        growth = changes[:, 2:].clip(-(reach**2), reach**2) - shift[:, [0, 0, 1]] * shift[:, [0, 1, 1]]
        variances, axes = np.linalg.eigh(_matrices(old.covariance + growth))
        return Components(old.position + shift, _covariances(variances.clip(0) * self.sized, axes), flux)

    def errors(self, noise: Array) -> Components:
        """Standard errors. That of a flux allows for a size, since the pixels could hold a little of it."""
        held, free = (
            np.sqrt(np.einsum("nii->ni", self._covariance(list(self._inverses(sized)))).clip(0))
            * noise[:, None]
            for sized in (self.sized, np.ones_like(self.sized))
        )
        flux = self.components.flux
        terms = held[:, :1] / self.scales * (flux != 0)
        terms[:, 0] = free[:, 0]
        relative = held / np.abs(flux[:, :1])
        return Components(relative[:, 1:3], relative[:, 3:], terms)
