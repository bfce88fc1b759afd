"""Imaging weights: the choice of samples, Briggs and uniform weighting, and the taper."""

import math
from dataclasses import dataclass

import numpy as np

from pfb_airi.core import FWHM, LIGHT_SPEED, Array, Geometry, Visibilities

PADDING = 1.2  # WSClean counts samples on a grid this much larger than the image, and so do we
Length = tuple[float, bool]  # a baseline's length, and whether that is in wavelengths and not metres


def briggs_factor(density: Array, weighting: str, robust: float) -> Array:
    """The factor on natural weights, for uv cells that hold the summed weights `density`, all above zero."""
    if weighting == "natural":
        return np.ones_like(density)
    if weighting == "uniform":
        return 1 / density
    return 1 / (1 + (5 * 10.0**-robust) ** 2 * density.sum() / (density**2).sum() * density)


@dataclass(frozen=True)
class Weighting:
    """The choice of imaging weights. Samples are counted in uv cells, after reflecting them into v >= 0."""

    geometry: Geometry
    scheme: str = "natural"
    robust: float = 0.0
    taper: float | None = None
    min_uv: Length | None = None
    max_uv: Length | None = None

    @property
    def cells(self) -> tuple[int, int]:
        """The number of cells along v and along u, over the whole uv plane."""
        rows, columns = (-(-math.ceil(PADDING * side) // 4) * 4 for side in self.geometry.shape)
        return rows, columns

    @property
    def cell_count(self) -> int:
        return self.cells[0] // 2 * self.cells[1]

    def locate(self, samples: Visibilities) -> tuple[Array, Array, int]:
        """Each sample's cell and its weight after the uv cuts, and the number that lie beyond the grid."""
        rows, columns = self.cells
        per_metre = samples.frequency / LIGHT_SPEED
        u, v = (samples.uvw[:, :2] * np.where(samples.uvw[:, 1:2] < 0, -1, 1) * self.geometry.cell).T
        weight, length = samples.weight, np.hypot(*samples.uvw[:, :2].T)[:, None]
        for limit, keeps in ((self.min_uv, np.greater_equal), (self.max_uv, np.less_equal)):
            if limit:
                weight = weight * keeps(length * per_metre if limit[1] else length, limit[0])
        column, row = np.outer(u * columns, per_metre) + columns // 2, np.outer(v * rows, per_metre)
        aliased = 0
        if max(np.abs(u).max(), v.max()) * per_metre[-1] >= 0.4999:
            inside = (column > 0) & (column < columns) & (row < rows // 2)
            aliased = int(np.count_nonzero(weight[~inside]))
            weight, column, row = weight * inside, column * inside, row * inside
        return row.astype(np.int64) * columns + column.astype(np.int64), weight, aliased

    def factors(self, density: Array) -> Array:
        """The factor on the natural weights in each cell, before the taper."""
        factor, filled = np.zeros(len(density), np.float32), density > 0
        values = briggs_factor(density[filled], self.scheme, self.robust)
        factor[filled] = values / values.max()
        return factor

    def tapered(self, wavelengths: Array) -> Array:
        """The taper's factor at these baseline lengths."""
        return np.exp(-2 * (math.pi * (self.taper or 0) / FWHM * wavelengths) ** 2)

    def taper_at(self, u: Array, v: Array) -> Array:
        """The taper's factor at these spatial frequencies, in cycles per pixel."""
        return self.tapered(np.hypot(u, v) / self.geometry.cell)

    def cell_frequencies(self, cells: Array) -> tuple[Array, Array]:
        """u and v of the cells' middles, in cycles per pixel."""
        rows, columns = self.cells
        row, column = np.divmod(cells, columns)
        return (column + 0.5) / columns - 0.5, (row + 0.5) / rows
