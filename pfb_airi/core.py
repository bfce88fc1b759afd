"""The values that pass between steps. Images are [y, x], angles radians, frequencies hertz."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
LIGHT_SPEED = 299792458.0
DAY = 86400.0  # seconds
ARCSEC = math.pi / 648000
FWHM = math.sqrt(8 * math.log(2))  # of a Gaussian, in standard deviations
PUBLISHED_STEP = 1.98  # the papers' gradient step is this over L, and their noise level assumes it
MJD_ZERO = datetime(1858, 11, 17)  # from which a Measurement Set counts its seconds


def utc(seconds: float) -> str:
    """A time of a Measurement Set, in ISO form."""
    return (MJD_ZERO + timedelta(seconds=seconds)).isoformat("T", "milliseconds")


@dataclass(frozen=True)
class TimeRange:
    """In UTC seconds from the midnight that begins `day`, an MJD. That is None if no date was given."""

    day: int | None
    start: float
    end: float


@dataclass(frozen=True)
class Direction:
    ra: float
    dec: float
    frame: str = "fk5"  # or "fk4" (B1950) or "icrs", as astropy names them

    def axes(self) -> Array:
        """Unit vectors east, north and towards the direction, as rows."""
        sin_ra, cos_ra, sin_dec, cos_dec = (f(a) for a in (self.ra, self.dec) for f in (math.sin, math.cos))
        return np.array(
            [
                [-sin_ra, cos_ra, 0],
                [-sin_dec * cos_ra, -sin_dec * sin_ra, cos_dec],
                [cos_dec * cos_ra, cos_dec * sin_ra, sin_dec],
            ]
        )

    def __str__(self) -> str:
        return (
            f"RA {math.degrees(self.ra) % 360:.6f} deg, Dec {math.degrees(self.dec):.6f} deg ({self.frame})"
        )


@dataclass(frozen=True)
class Geometry:
    """A SIN-projected pixel grid whose pixel (height // 2, width // 2) is at `centre`."""

    width: int
    height: int
    cell: float
    centre: Direction = Direction(0.0, 0.0)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def radius(self) -> float:
        """The direction cosine of a corner."""
        return math.hypot(self.width, self.height) * self.cell / 2

    def cosines(self) -> tuple[Array, Array]:
        """l (east) as a row and m (north) as a column."""
        y, x = np.ogrid[: self.height, : self.width]
        return (self.width // 2 - x) * self.cell, (y - self.height // 2) * self.cell

    def __str__(self) -> str:
        return f"{self.width} x {self.height} pixels of {self.cell / ARCSEC:.6g} arcsec at {self.centre}"


@dataclass(frozen=True)
class Visibilities:
    """Stokes I samples. A weight of zero marks one that is not used."""

    uvw: Array  # [row, 3], metres
    frequency: Array  # [channel], ascending
    weight: Array  # [row, channel]; in a store, the inverse complex variance times any imaging factor
    data: Array | None = None  # [row, channel], Jy

    def within(self, wavelengths: float) -> tuple[Visibilities, Array]:
        """The weights of the samples on baselines shorter than this, and which rows they are in."""
        length = np.hypot(*self.uvw[:, :2].T) / (wavelengths * LIGHT_SPEED)
        rows = length * self.frequency[0] < 1
        weight = self.weight[rows] * (length[rows, None] * self.frequency < 1)
        return Visibilities(self.uvw[rows], self.frequency, weight), rows


@dataclass(frozen=True)
class Beam:
    """An elliptical Gaussian: full widths at half maximum, and the major axis's angle east of north."""

    major: float
    minor: float
    angle: float = 0.0

    def area(self, cell: float) -> float:
        """The beam's solid angle, in pixels."""
        return 2 * math.pi * self.major * self.minor / (FWHM * cell) ** 2


@dataclass(frozen=True)
class Band:
    """What `grid` found for one band. The Hessian H is normalised so that the PSF's peak is 1."""

    frequency: float
    bandwidth: float
    samples: int = 0
    weight_sum: float = 0.0  # of the imaging weights, before they were normalised
    operator_norm: float = 0.0  # L, the largest eigenvalue of H
    noise_level: float = 0.0  # the thermal one, in Jy/pixel
    image_noise: float = 0.0  # thermal rms of the dirty image, Jy/beam
    noise_is_bound: bool = False  # the sky may have raised the estimate of the noise
    accuracy: float = 1e-4  # the gridder's relative accuracy, which keeps its errors under the noise
    shortest_baseline: float = 0.0  # wavelengths
    w_rms: float = 0.0  # wavelengths
    lowest: float = 0.0  # the edges of its channels, flagged or not; 0 in a store of version 1
    highest: float = 0.0
    pointing_shares: Sequence[float] = ()  # of a mosaic: the share of each pointing in the weight

    @property
    def gradient_noise(self) -> float:
        """The thermal rms of a gradient step of 1 / L, over the noise level."""
        return self.image_noise / (self.operator_norm * self.noise_level)

    @property
    def mfs_weight(self) -> float:
        return self.image_noise**-2 if self.samples else 0.0
