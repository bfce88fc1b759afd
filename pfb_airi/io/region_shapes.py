"""Shapes on an image's pixels, and the conversions from the sky that region files need."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from astropy.coordinates import (
    FK4,
    FK5,
    ICRS,
    BarycentricMeanEcliptic,
    Galactic,
    SkyCoord,
    Supergalactic,
)
from astropy.wcs import WCS
from astropy.wcs.utils import wcs_to_celestial_frame

from pfb_airi.core import Array
from pfb_airi.io.fits_axes import sky_matrix

_J2000, _B1950 = FK5(), FK4()
FRAMES = {
    "j2000": _J2000,
    "fk5": _J2000,
    "b1950": _B1950,
    "fk4": _B1950,
    "icrs": ICRS(),
    "galactic": Galactic(),
    "supergal": Supergalactic(),
    "ecliptic": BarycentricMeanEcliptic(),
}
ON_EDGE = 1e-5  # pixels; a centre that is this close to an outline is on it


@dataclass(frozen=True)
class Shape:
    """`holds` says which pixels are inside, given a row of x and a column of y that count from 0."""

    low: Array  # x and y of the bounding box
    high: Array
    holds: Callable[[Array, Array], Array]

    def __or__(self, other: Shape) -> Shape:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Shape(low, high, lambda x, y: self.holds(x, y) | other.holds(x, y))

    def __sub__(self, other: Shape) -> Shape:
        return Shape(self.low, self.high, lambda x, y: self.holds(x, y) & ~other.holds(x, y))


@dataclass(frozen=True)
class Region:
    """One entry of a region file. Several rings or sectors are measured apart, each as one of `parts`."""

    label: str
    included: bool
    parts: list[Shape]


def local_coordinates(centre: Array, axes: Array, x: Array, y: Array) -> tuple[Array, Array]:
    """Pixels' offsets from `centre`, in units of the two columns of `axes`."""
    (a, b), (c, d) = np.linalg.inv(axes)
    x, y = x - centre[0], y - centre[1]
    return a * x + b * y, c * x + d * y


def ellipse(centre: Array, axes: Array, margin: float = 1e-12) -> Shape:
    """The columns of `axes` are the semi-axes in pixels. The outline and a `margin` are inside."""
    if not np.linalg.det(axes):
        return Shape(centre, centre, lambda x, y: np.zeros(np.broadcast(x, y).shape, bool))
    reach, limit = np.linalg.norm(axes, axis=1), 1 + margin / np.abs(axes).max()
    return Shape(
        centre - reach, centre + reach, lambda x, y: np.hypot(*local_coordinates(centre, axes, x, y)) <= limit
    )


def crossings(corners: Array, y: Array) -> Iterator[tuple[Array, Array]]:
    """For each edge of a polygon, the rows of the column `y` that it crosses, and its x in each."""
    for (x0, y0), (x1, y1) in zip(corners, np.roll(corners, 1, axis=0), strict=True):
        if (rows := np.flatnonzero((y0 > y) != (y1 > y))).size:
            yield rows, x0 + (y[rows] - y0) * (x1 - x0) / (y1 - y0)


def polygon(corners: Array) -> Shape:
    """`corners` is [corner, 2]. The left and lower edges are inside, and the others are not."""

    def holds(x: Array, y: Array) -> Array:
        inside = np.zeros((y.size, x.size), bool)
        for rows, edge in crossings(corners, y):
            inside[rows] ^= x < edge
        return inside

    return Shape(corners.min(axis=0), corners.max(axis=0), holds)


def rotation(angle: float) -> Array:
    """Anticlockwise, by an angle in radians."""
    return np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])


@dataclass(frozen=True)
class Canvas:
    """An image's coordinates. Angles are radians. A frame is a key of `FRAMES`, or None for its own."""

    wcs: WCS
    _angles: dict[str, float] = field(default_factory=dict)

    @cached_property
    def frame(self) -> str | None:
        """The image's own frame, if it is one of `FRAMES`."""
        own = wcs_to_celestial_frame(self.wcs)
        return next((name for name, frame in FRAMES.items() if own.is_equivalent_frame(frame)), None)

    @cached_property
    def cell(self) -> Array:
        """The angular size of a pixel along x and y."""
        return np.linalg.norm(sky_matrix(self.wcs), axis=0)

    @property
    def equatorial(self) -> bool:
        return bool(self.wcs.wcs.lngtyp == "RA")

    def to_sky(self, pixels: Array) -> Array:
        return np.radians(self.wcs.wcs_pix2world([pixels], 0)[0])

    def to_pixels(self, places: Array, frame: str | None) -> Array:
        """[place, 2] on the sky as [place, 2] in pixels, which are NaN on the far side of the sky."""
        if (np.abs(places[:, 1]) > math.pi / 2 + 1e-12).any():
            raise ValueError("a latitude or declination is beyond 90 degrees")
        if frame and FRAMES[frame] is not FRAMES.get(self.frame or ""):
            own = wcs_to_celestial_frame(self.wcs)
            # A fixed place drifts in B1950. CASA and DS9 take it at the epoch 2000, and astropy at 1950.
            source = FK4(obstime="J2000") if FRAMES[frame] is _B1950 else FRAMES[frame]
            given = SkyCoord(*places.T, unit="rad", frame=source)
            moved = given.transform_to(own, merge_attributes=False).spherical
            places = np.stack([moved.lon.rad, moved.lat.rad], axis=1)
        return self.wcs.wcs_world2pix(np.degrees(places), 0)

    @cached_property
    def pixels_per_radian(self) -> Array:
        """The steps in x and y (rows) towards the west and the north (columns), at the reference pixel."""
        return np.linalg.inv(sky_matrix(self.wcs)) * [-1, 1]

    def north_of(self, frame: str | None) -> float:
        """The position angle of a frame's north at the reference pixel, wherever the region is."""
        if frame is None or frame == self.frame:
            return 0.0
        if frame not in self._angles:
            here = SkyCoord(*self.wcs.wcs.crval, unit="deg", frame=wcs_to_celestial_frame(self.wcs))
            self._angles[frame] = here.position_angle(SkyCoord(0, 90, unit="deg", frame=FRAMES[frame])).rad
        return self._angles[frame]
