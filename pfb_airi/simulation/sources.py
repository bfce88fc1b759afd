"""Compact sources anywhere on the sky, and their exact visibilities.

This shares no code with the imager's own drawing and summing of sources, so that it can check them.
"""

from dataclasses import dataclass, fields

import numpy as np

from pfb_airi.core import FWHM, LIGHT_SPEED, Array, Geometry

CHUNK = 2**15  # rows times sources that are summed at once, which stay in the processor's cache


def curved_power_law(ratio: Array | float, alpha: Array, curvature: Array) -> Array:
    """The flux at `ratio` times the reference frequency, over the flux at that frequency."""
    return ratio ** (-alpha + curvature * np.log(ratio))


def gaussian_transform(
    major: Array | float, minor: Array | float, angle: Array | float, along_x: Array, along_y: Array
) -> Array:
    """The Fourier transform of a Gaussian of unit flux, at frequencies in cycles per pixel."""
    sin, cos = np.sin(angle), np.cos(angle)
    spread = (major * (along_y * cos - along_x * sin)) ** 2 + (minor * (along_x * cos + along_y * sin)) ** 2
    return np.exp(-2 * (np.pi / FWHM) ** 2 * spread)


@dataclass(frozen=True)
class Sources:
    """Each field has one value for each source."""

    x: Array  # pixels from 0
    y: Array
    flux: Array  # Jy at the reference frequency
    alpha: Array
    curvature: Array
    major: Array  # full width at half maximum in pixels; 0 for a point
    minor: Array
    angle: Array  # of the major axis, east of north
    optical_depth: Array  # in the middle of the spectral line

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, chosen: Array) -> Sources:
        return Sources(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def inside(self, geometry: Geometry) -> Array:
        return (np.minimum(self.x, self.y) >= -0.5) & (self.x < geometry.width) & (self.y < geometry.height)

    def cosines(self, geometry: Geometry) -> tuple[Array, Array]:
        """l (east) and m (north)."""
        return (geometry.width // 2 - self.x) * geometry.cell, (self.y - geometry.height // 2) * geometry.cell

    def transform(self, flux: Array, along_x: Array, along_y: Array) -> Array:
        """The Fourier transform about pixel (0, 0), [y, x], at frequencies in cycles per pixel."""
        across = np.exp(-2j * np.pi * np.outer(self.x, along_x)) * flux[:, None]
        down = np.exp(-2j * np.pi * np.outer(self.y, along_y))
        points = self.major == 0
        total = down[points].T @ across[points]
        for i in np.flatnonzero(~points):
            shape = gaussian_transform(self.major[i], self.minor[i], self.angle[i], along_x, along_y[:, None])
            total += np.outer(down[i], across[i]) * shape
        return total

    def visibilities(self, flux: Array, uvw: Array, frequency: Array, geometry: Geometry) -> Array:
        """[row, channel], for fluxes [channel, source] in evenly spaced channels."""
        east, north = self.cosines(geometry)
        up = np.sqrt(1 - east**2 - north**2)
        direction = np.stack([east, north, -(east**2 + north**2) / (1 + up)])
        spacing = (frequency[-1] - frequency[0]) / max(len(frequency) - 1, 1)
        wide = np.flatnonzero(self.major)
        total = np.zeros((len(uvw), len(frequency)), complex)
        step = max(1, CHUNK // max(len(self), 1))
        for start in range(0, len(uvw), step):
            rows = slice(start, start + step)
            delay = uvw[rows] @ direction / LIGHT_SPEED
            # The phase grows evenly from channel to channel, so one product replaces a sine and a cosine.
            fringe, advance = (np.exp(2j * np.pi * hertz * delay) for hertz in (frequency[0], spacing))
            # Away from the phase centre, w adds to the rate at which the phase runs across a source.
            u, v, w = uvw[rows].T[..., None] * (geometry.cell / LIGHT_SPEED)
            along_x, along_y = w * (east / up)[wide] - u, v - w * (north / up)[wide]
            shapes = self.major[wide], self.minor[wide], self.angle[wide]
            for channel, hertz in enumerate(frequency):
                lost = 1 - gaussian_transform(*shapes, along_x * hertz, along_y * hertz)
                total[rows, channel] = fringe @ flux[channel] - (fringe[:, wide] * lost) @ flux[channel, wide]
                fringe *= advance
        return total
