"""L, the largest eigenvalue of the Hessian H, at a cost that does not grow with the image.

The image that H amplifies most is a fringe at the place in the uv plane where the weights are densest.
So only the clumps of samples at such places matter. Moving a clump across the uv plane leaves its
eigenvalues as they are. The clumps are therefore moved to short baselines, side by side, where an image
of the same field with few pixels can hold them all. L is found on that image, with the w-term.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from pfb_airi.core import LIGHT_SPEED, Array, Visibilities
from pfb_airi.operators.gridder import Gridder, w_turns
from pfb_airi.operators.weighting import Weighting

REACH = 4  # half the width of a clump, in cells of the weighting grid
SPACING = 11  # between the moved clumps, in fringes across the image
# The places that clumps are moved to, in units of `SPACING`. The middle is kept for the shortest baselines.
SLOTS = [(u, v) for v in range(4) for u in range(-3, 4) if (v > 0 or u > 1) and max(abs(u), v) > 1]
SIZE = 96  # pixels on a side of the small image
MOST_SAMPLES = 2**17  # if the clumps hold more, a subset is used
MERGING = 4  # samples within 1 / MERGING of a fringe across the image count as one
LANCZOS_VECTORS = 8  # images that are kept between restarts


def largest_eigenvalue(
    hessian: Callable[[Array], Array], shape: tuple[int, int], restarts: int, tolerance: float
) -> float:
    """By Lanczos iterations, which approach it from below, to a relative error of about `tolerance`."""
    start = np.random.default_rng(0).standard_normal(math.prod(shape), np.float32)
    operator = LinearOperator(
        (len(start),) * 2, lambda flat: hessian(flat.reshape(shape)).ravel(), dtype=np.float32
    )
    # ARPACK's tolerance is on the eigenvector's residual, whose square sets the eigenvalue's error.
    settings = {"v0": start, "ncv": LANCZOS_VECTORS, "maxiter": restarts, "tol": math.sqrt(tolerance / 3)}
    return float(eigsh(operator, 1, which="LA", return_eigenvectors=False, **settings)[0])


def _merged(samples: Array, fringes: Array) -> Array:
    """Rows of u, v, w and weight, with neighbours joined at their centroid.

    `fringes` turns each of u, v and w into fringes across the image.
    """
    bins = np.rint(samples[:, :3] * fringes * MERGING)
    order = np.lexsort(bins.T)
    starts = np.flatnonzero(np.diff(bins[order], axis=0, prepend=np.nan).any(axis=1))
    weight = samples[order, 3:]
    total = np.add.reduceat(weight, starts)
    return np.hstack([np.add.reduceat(samples[order, :3] * weight, starts) / total, total])


class NormMeter:
    """Finds the clumps from `density`, the summed weight of each cell. `add` then collects their samples."""

    def __init__(self, weighting: Weighting, density: Array) -> None:
        self.weighting, self.parts = weighting, list[Array]()
        rows, columns = weighting.cells
        plane = density.reshape(-1, columns)
        pairs = plane[:-1] + plane[1:]
        # A clump can lie across the edges of cells, so squares of 2 x 2 cells are ranked.
        score = (pairs + np.roll(pairs, -1, 1)).ravel()
        stride = max(1, len(score) // 2**16)
        top = np.flatnonzero(
            score >= max(np.sort(score[::stride])[-1 - min(2000 // stride, len(score) // 4)], 1e-37)
        )
        self.centres: list[tuple[int, int]] = []
        self.wanted = np.zeros(plane.shape, bool)
        self.wanted[: 3 * REACH, max(0, columns // 2 - 3 * REACH) : columns // 2 + 3 * REACH] = True
        for cell in top[np.argsort(-score[top], kind="stable")].tolist():
            v, u = cell // columns + 1, cell % columns + 1 - columns // 2
            if max(abs(u), v) > 2 * REACH and all(
                max(abs(u - a), abs(v - b)) > REACH // 2 for a, b in self.centres
            ):
                self.centres.append((u, v))
                for sign in (1, -1):
                    row, column = sign * v, sign * u + columns // 2
                    self.wanted[
                        max(0, row - REACH) : max(0, row + REACH), max(0, column - REACH) : column + REACH
                    ] = True
                if len(self.centres) == len(SLOTS):
                    break

    def add(self, samples: Visibilities, cells: Array, weight: Array) -> None:
        row, channel = np.nonzero(self.wanted.ravel()[cells])
        uvw = samples.uvw[row] * samples.frequency[channel, None] / LIGHT_SPEED
        self.parts.append(np.column_stack([uvw, weight[row, channel]]).astype(np.float32))
        if sum(map(len, self.parts)) > 8 * MOST_SAMPLES:
            self.parts = [self._thinned()]

    def _thinned(self) -> Array:
        found = np.concatenate(self.parts)
        found = found[found[:, 3] > 0]
        if len(found) > MOST_SAMPLES:
            # Taking a sample at equal steps of the summed weight preserves each clump's total weight.
            total = np.cumsum(found[:, 3], dtype=float)
            share = total[-1] / MOST_SAMPLES
            copies = np.diff(np.floor(total / share + 0.5), prepend=0)
            found[:, 3] = copies * share
            found = found[copies > 0]
        return found

    def norm(self, threads: int) -> float:
        geometry = self.weighting.geometry
        extent = np.array([geometry.width, geometry.height]) * geometry.cell
        found = _merged(self._thinned().astype(float), np.array([*extent, 2 * w_turns(geometry, 1)]))
        per_cell = 1 / (np.array(self.weighting.cells[::-1]) * geometry.cell)
        # The shortest baselines stay where they are, since they overlap their own mirror images.
        packed = [found[(np.abs(found[:, :2]) <= 3 * REACH * per_cell).all(axis=1)]]
        both = np.concatenate([found, found * [-1, -1, -1, 1]])
        for centre, slot in zip(self.centres, SLOTS, strict=False):
            clump = both[(np.abs(both[:, :2] - centre * per_cell) <= REACH * per_cell).all(axis=1)]
            clump[:, :2] += np.array(slot) * SPACING / extent - centre * per_cell
            packed.append(clump)
        samples = np.concatenate(packed)
        # The field is stretched to a square. That changes the eigenvalues only through the w-term.
        samples[:, :2] *= extent / extent.max()
        small = replace(geometry, width=SIZE, height=SIZE, cell=float(extent.max()) / SIZE)
        scale = samples[:, 3].max()
        packed_samples = Visibilities(
            samples[:, :3].copy(), np.array([LIGHT_SPEED]), (samples[:, 3:] / scale).astype(np.float32)
        )
        gridder = Gridder(small, 1e-2, threads)
        largest = largest_eigenvalue(
            lambda image: gridder.normal(image, packed_samples), small.shape, 30, 3e-3
        )
        return largest * float(scale) * geometry.pixels / small.pixels
