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
DAMPING = 3e-3  # Levenberg and Marquardt's, for pairs so close that the data can hardly separate them
LINEAR_REACH = 0.25  # of the beam's width: the longest move that is taken to be linear
LARGEST_GROUP = 8  # of components that are solved together
RESOLVED = 3.5  # standard errors by which the data must call for a size before a point is given one
UNRESOLVED = 2.5  # and under which a size is taken away again


def derivatives(u: Array, v: Array) -> Array:
    """The factors that the six changes put on a component's Fourier transform, along a new first axis."""
    along, across = np.broadcast_arrays(-2j * np.pi * u, -2j * np.pi * v)
    return np.stack([np.ones_like(along), along, across, along**2 / 2, along * across, across**2 / 2])


@dataclass(frozen=True, eq=False)
class Baselines:
    """About a thousand spatial frequencies, in cycles per pixel, that stand for all the data."""

    u: Array
    v: Array
    weight: Array  # the share of the imaging weight
    noise: Array  # the share of the image's noise variance

    @staticmethod
    def of(signal_density: Array, noise_density: Array) -> Baselines:
        frequency = np.fft.fftfreq(len(signal_density))
        v, u = (axis.ravel() for axis in np.meshgrid(frequency, frequency, indexing="ij"))
        weight, noise = (plane.ravel() / plane.sum(dtype=float) for plane in (signal_density, noise_density))
        side = np.where(v < 0, -1, 1)  # a sample and its conjugate say the same
        u, v = u * side, v * side
        cell = max(math.sqrt(weight @ (u**2 + v**2)) / 8, frequency[1])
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

    @property
    def width(self) -> float:
        """Of a round beam of the same area."""
        return math.sqrt(math.prod(self.beam))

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


def as_matrices(covariance: Array) -> Array:
    return covariance[:, [[0, 1], [1, 2]]]


def as_covariances(variances: Array, axes: Array) -> Array:
    return ((axes * variances[:, None]) @ axes.transpose(0, 2, 1)).reshape(-1, 4)[:, [0, 1, 3]]


def _turned(axes: Array) -> Array:
    """[component, 6, 6]: turns changes whose covariances are along a component's own axes to x and y."""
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
    """The least-squares equations of some components, linearised where they are now.

    Gradients are in units of flux, [component, 5 + term]: the residual's correlation with each of the six
    changes, and then with the component's own shape in each further term. `scales` are the rms values
    of the terms' spectra.

    Given the `noise` near each component, changes are also penalised in proportion to how far they are
    from being linear. That keeps crowded components from moving far to gain little. The penalty is on the
    change, so it does not bias the result.
    """

    def __init__(
        self, components: Components, baselines: Baselines, scales: Array, noise: Array | float = 0.0
    ) -> None:
        self.components, self.baselines, self.scales = components, baselines, scales
        self.labels = _labels(components.position, 1.2 * baselines.beam[1])
        self.batches = list(_batches(self.labels))
        self.matrices = [baselines.curvature(components, groups, baselines.weight) for groups in self.batches]
        reach = LINEAR_REACH * baselines.beam[0]
        linear = np.array([0.5, reach, reach, reach**2, reach**2, reach**2]) * np.abs(components.flux[:, :1])
        self.stiffness = (np.reshape(noise, (-1, 1)) / (linear + 1e-30)).clip(max=1e3) ** 2  # [component, 6]
        self.variances, self.axes = np.linalg.eigh(as_matrices(components.covariance))
        self.sized = self.variances > 1e-9  # [component, 2]: whether the size along each axis is fitted
        self.inverses = self._inverses(self.sized, stiff=True)

    def _inverses(self, sized: Array, stiff: bool = False) -> list[Array]:
        """Of each batch's matrices, with the sizes that are not fitted held fixed."""
        turn, inverses = _turned(self.axes), []
        turn[:, :, 3:] *= np.stack([sized[:, 0], sized.any(axis=1), sized[:, 1]], axis=1)[:, None]
        for groups, matrix in zip(self.batches, self.matrices, strict=True):
            blocks = np.einsum("gmij,mn->gminj", turn[groups], np.eye(groups.shape[1])).reshape(matrix.shape)
            if stiff:
                matrix = matrix + np.eye(matrix.shape[1]) * self.stiffness[groups].reshape(len(groups), -1, 1)
            inverses.append(blocks @ _inverse(blocks.mT @ matrix @ blocks) @ blocks.mT)
        return inverses

    def _shape_step(self, inverses: list[Array], gradient: Array) -> Array:
        step = np.zeros((len(gradient), SHAPES))
        for groups, inverse in zip(self.batches, inverses, strict=True):
            solved = inverse @ gradient[groups, :SHAPES].reshape(len(groups), -1, 1)
            step[groups] = solved.reshape(*groups.shape, SHAPES)
        return step

    def _covariance(self, inverses: list[Array]) -> Array:
        """[component, 6, 6], for an image noise of 1. Imaging weights make it differ from the inverse."""
        result = np.zeros((len(self.components), SHAPES, SHAPES))
        for groups, inverse in zip(self.batches, inverses, strict=True):
            spread = (
                inverse @ self.baselines.curvature(self.components, groups, self.baselines.noise) @ inverse
            )
            result[groups] = np.einsum("gmimj->gmij", spread.reshape(*groups.shape, SHAPES, -1, SHAPES))
        return result

    def choose_sizes(self, gradient: Array, noise: Array) -> None:
        """Give a size to each component for which that is significant, for its `noise` in flux."""
        free, flux = self._inverses(np.ones_like(self.sized)), self.components.flux[:, :1]
        wanted = as_matrices(self.components.covariance * flux + self._shape_step(free, gradient)[:, 3:])
        points = ~self.sized[:, 1]
        self.axes[points] = np.linalg.eigh(wanted[points])[1]
        # The test is on the sum of the two variances, which is measured better than either.
        covariance = self._covariance(free)
        error = np.sqrt((covariance[:, 3, 3] + covariance[:, 5, 5] + 2 * covariance[:, 3, 5]).clip(0))
        variances = np.einsum("nia,nij,nja->na", self.axes, wanted, self.axes)
        resolved = variances.clip(0).sum(axis=1) > np.where(points, RESOLVED, UNRESOLVED) * noise * error
        self.sized = (variances > 0) & resolved[:, None]
        self.sized[:, 0] &= self.sized[:, 1]
        self.inverses = self._inverses(self.sized, stiff=True)

    def solve(self, gradient: Array, prior_weight: Array | float = 0.0) -> Array:
        """The Gauss-Newton step. `prior_weight` adds to the curvature of each further spectral term."""
        terms = gradient[:, SHAPES:].copy()
        extra = np.broadcast_to(prior_weight, terms.shape)
        for groups, matrix in zip(self.batches, self.matrices, strict=True):
            for term in range(terms.shape[1]):
                curvature = matrix[:, ::SHAPES, ::SHAPES] * self.scales[term + 1] ** 2
                curvature = curvature + np.eye(groups.shape[1]) * extra[groups, term, None]
                terms[groups, term] = (_inverse(curvature) @ terms[groups, term, None])[..., 0]
        return np.hstack([self._shape_step(self.inverses, gradient), terms])

    def feasible_share(self, change: Array, step: Array) -> Array:
        """How much of a step, after a `change` so far, leaves no variance in a component's group negative.

        A size that the step takes to zero is held there from then on.
        """
        flux = self.components.flux[:, :1]
        before, growth = (
            np.einsum("nia,nij,nja->na", self.axes, as_matrices(values[:, 3:SHAPES]), self.axes)
            for values in (change, step)
        )
        room = (self.variances * flux + before).clip(0)
        shares = np.where(self.sized & (growth < -room), room / (1e-30 - growth.clip(max=0)), 1)
        group = np.ones(self.labels.max() + 1)
        np.minimum.at(group, self.labels, shares.min(axis=1))
        if (ended := (shares < 1) & (shares <= group[self.labels, None])).any():
            self.sized &= ~ended
            self.inverses = self._inverses(self.sized, stiff=True)
        return group[self.labels]

    def first_step(self) -> Array:
        """The change that takes away the sizes which `choose_sizes` did not keep, [component, 6]."""
        step = np.zeros((len(self.components), SHAPES))
        step[:, 3:] = -as_covariances(self.variances * ~self.sized, self.axes) * self.components.flux[:, :1]
        return step

    def moved(self, step: Array) -> Components:
        """The components after a step, which is cut short where it is too long to be linear."""
        old, reach = self.components, LINEAR_REACH * self.baselines.beam[0]
        flux = old.flux.copy()
        flux[:, 0] += step[:, 0]
        flux[:, 1 : step.shape[1] - SHAPES + 1] += step[:, SHAPES:]
        changes = step[:, 1:SHAPES] / np.maximum(flux[:, :1], 0.5 * np.abs(old.flux[:, :1]) + 1e-30)
        shift = changes[:, :2].clip(-reach, reach)
        # A linear step in position has widened the source by the square of that step.
        growth = changes[:, 2:].clip(-(reach**2), reach**2) - shift[:, [0, 0, 1]] * shift[:, [0, 1, 1]]
        variances, axes = np.linalg.eigh(as_matrices(old.covariance + growth))
        return Components(
            old.position + shift, as_covariances(variances.clip(0) * np.sort(self.sized, axis=1), axes), flux
        )

    def errors(self, noise: Array) -> Components:
        """Standard errors. That of a flux allows for a size, since the pixels could hold a little of it."""
        held, free = (
            np.sqrt(np.einsum("nii->ni", self._covariance(self._inverses(sized))).clip(0)) * noise[:, None]
            for sized in (self.sized, np.ones_like(self.sized))
        )
        flux = self.components.flux
        terms = held[:, :1] / self.scales * (flux != 0)
        terms[:, 0] = free[:, 0]
        relative = held / np.abs(flux[:, :1])
        return Components(relative[:, 1:3], relative[:, 3:], terms)
