"""Single-plane FITS images, with the headers that WSClean, CASA and PyBDSF expect."""

import math
import warnings
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from pfb_airi.core import Array, Beam, Direction, Geometry
from pfb_airi.errors import InputError
from pfb_airi.io.stores import Observation
from pfb_airi.version import VERSION

ORIGIN = "pfb-airi"
MODEL_UNIT, BEAM_UNIT = "JY/PIXEL", "JY/BEAM"


def _ascii(text: str) -> str:
    return "".join(c if " " <= c <= "~" else c.encode("unicode_escape").decode() for c in text)


def make_header(
    geometry: Geometry, observation: Observation, frequency: float, bandwidth: float
) -> fits.Header:
    centre, cell = geometry.centre, math.degrees(geometry.cell)
    header = fits.Header({"BTYPE": "Intensity"})
    axes = [
        ("RA---SIN", geometry.width // 2 + 1.0, math.degrees(centre.ra) % 360, -cell, "deg"),
        ("DEC--SIN", geometry.height // 2 + 1.0, math.degrees(centre.dec), cell, "deg"),
        ("FREQ", 1.0, frequency, bandwidth, "Hz"),
        ("STOKES", 1.0, 1.0, 1.0, ""),
    ]
    for number, axis in enumerate(axes, 1):
        for key, value in zip(("CTYPE", "CRPIX", "CRVAL", "CDELT", "CUNIT"), axis, strict=True):
            header[f"{key}{number}"] = value
    header["RADESYS"] = centre.frame.upper()
    header["EQUINOX"] = 1950.0 if centre.frame == "fk4" else 2000.0
    header["LONPOLE"] = 180.0
    header["SPECSYS"] = observation.spectral_frame
    header["DATE-OBS"] = (datetime(1858, 11, 17) + timedelta(seconds=observation.start)).isoformat(
        "T", "milliseconds"
    )
    header["TELESCOP"], header["OBJECT"] = _ascii(observation.telescope), _ascii(observation.target)
    header["OBSRA"] = (math.degrees(observation.pointing.ra) % 360, "[deg] pointing")
    header["OBSDEC"] = (math.degrees(observation.pointing.dec), "[deg] pointing")
    header["STOKESI"] = (observation.stokes_convention, "I was the mean or the sum of the hands")
    return header


def beam_cards(beam: Beam) -> dict[str, float]:
    return {
        "BMAJ": math.degrees(beam.major),
        "BMIN": math.degrees(beam.minor),
        "BPA": math.degrees(beam.angle),
    }


def write_plane(path: Path, image: Array, header: fits.Header, **cards: Any) -> None:
    header = header.copy(strip=True)
    for key, value in (cards | {"ORIGIN": ORIGIN, "PFBAIRI": VERSION}).items():
        header[key] = _ascii(value) if isinstance(value, str) else value
    unit = fits.PrimaryHDU(image.astype(">f4")[None, None], header)
    # Written by hand because astropy drops the error number that tells a full disk from other failures.
    with path.open("wb") as file:
        file.write(unit.header.tostring().encode("ascii"))
        file.write(unit.data.data)
        file.write(bytes(-unit.data.nbytes % 2880))


def read_header(path: Path) -> fits.Header:
    try:
        return fits.getheader(path)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as FITS: {error}") from error


def read_cube(path: Path) -> Array:
    """Every plane of an image, [plane, y, x], in single precision."""
    try:
        with warnings.catch_warnings(action="ignore"):
            data = fits.getdata(path, memmap=False)
        return data.reshape(-1, data.shape[-2], data.shape[-1]).astype(np.float32)
    except (OSError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"cannot read an image from {path}: {error}") from error


@dataclass(frozen=True)
class Plane:
    """An image on disk. Its pixels are read when they are asked for."""

    path: Path
    header: fits.Header = field(repr=False)

    @staticmethod
    def open(path: Path) -> "Plane":
        return Plane(path, read_header(path))

    def read(self) -> Array:
        cube = read_cube(self.path)
        if len(cube) > 1:
            raise InputError(f"{self.path} has {len(cube)} planes: give one file for each band")
        return cube[0]

    @property
    def ours(self) -> bool:
        return bool(self.header.get("ORIGIN") == ORIGIN)

    @property
    def empty(self) -> bool:
        """Whether the band had no data."""
        return bool(self.header.get("IMGWT", self.header.get("WSCIMGWG")) == 0)

    @property
    def per_beam(self) -> bool:
        unit = str(self.header.get("BUNIT", "")).upper().replace(" ", "").replace("BEAM-1", "/BEAM")
        if unit not in (MODEL_UNIT, "JY/PIX", BEAM_UNIT):
            raise InputError(
                f"{self.path} has BUNIT {self.header.get('BUNIT')!r}: expected Jy/pixel or Jy/beam"
            )
        return unit == BEAM_UNIT

    @property
    def beam(self) -> Beam:
        if not (self.header.get("BMAJ", 0) > 0 and self.header.get("BMIN", 0) > 0):
            raise InputError(f"{self.path} has no beam (BMAJ and BMIN) in its header")
        return Beam(*(math.radians(self.header.get(key, 0)) for key in ("BMAJ", "BMIN", "BPA")))

    def _spectral(self, key: str) -> float:
        for axis in (3, 4):
            if str(self.header.get(f"CTYPE{axis}")).startswith("FREQ"):
                return float(self.header.get(f"{key}{axis}", 0))
        return 0.0

    @property
    def frequency(self) -> float:
        """Of the first plane; 0 if the header has none."""
        return self._spectral("CRVAL") + (1 - self._spectral("CRPIX")) * self._spectral("CDELT")

    @property
    def channel_step(self) -> float:
        return self._spectral("CDELT")

    @property
    def offset(self) -> tuple[float, float]:
        """How far, in pixels along x and y, the middle pixel is from the reference pixel."""
        x, y = (self.header[f"NAXIS{axis}"] // 2 + 1 - self.header.get(f"CRPIX{axis}", 0) for axis in (1, 2))
        return x, y

    @property
    def geometry(self) -> Geometry:
        header = self.header
        cell = header.get("CDELT2", 0)
        turned = ("CROTA2", "PC1_2", "PC2_1", "PC01_02", "PC02_01", "CD1_2", "CD2_1", "PV2_1", "PV2_2")
        if (
            (header.get("CTYPE1"), header.get("CTYPE2")) != ("RA---SIN", "DEC--SIN")
            or not (cell > 0 and math.isclose(-header.get("CDELT1", 0), cell, rel_tol=1e-6))
            or any(header.get(key) for key in turned)
        ):
            raise InputError(f"{self.path} is not on a SIN grid of square pixels with north up and east left")
        frame = str(header.get("RADESYS", "FK4" if header.get("EQUINOX") == 1950 else "FK5")).lower()
        centre = Direction(math.radians(header["CRVAL1"]), math.radians(header["CRVAL2"]), frame)
        return Geometry(header["NAXIS1"], header["NAXIS2"], math.radians(cell), centre)

    @property
    def wcs(self) -> Any:
        """Astropy's celestial coordinates, for images in any projection."""
        from astropy.wcs import WCS  # slow to import, and imaging does without it

        try:
            with warnings.catch_warnings(action="ignore"):
                wcs = WCS(self.header).celestial
        except ValueError as error:
            raise InputError(f"cannot read the coordinates of {self.path}: {error}") from error
        if not wcs.has_celestial:
            raise InputError(f"{self.path} has no sky coordinates")
        return wcs

    def require_grid(self, expected: Geometry) -> None:
        found = self.geometry
        frames = {found.centre.frame, expected.centre.frame}
        mismatches = {
            "size": found.shape != expected.shape,
            "pixel scale": not math.isclose(found.cell, expected.cell, rel_tol=1e-5),
            "centre": any(self.offset)
            or np.linalg.norm(found.centre.axes()[2] - expected.centre.axes()[2]) > expected.cell / 10,
            "frame": len(frames) > 1 and "fk4" in frames,
        }
        if different := [name for name, differs in mismatches.items() if differs]:
            raise InputError(
                f"{self.path} has another {' and '.join(different)}: it is {found}, not {expected}"
            )
