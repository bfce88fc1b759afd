"""What the axes of a FITS image mean: places on the sky, frequencies and Stokes parameters.

`astropy.wcs` does the reading. This module mends the few cards that it would silently ignore, and
turns a grid so that north is up and east is left.
"""

import math
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from astropy.coordinates import StokesCoord
from astropy.io.fits import Header
from astropy.wcs import WCS

from pfb_airi.core import Array, Direction, Geometry

_NUMERIC = re.compile(r"(CRVAL|CRPIX|CDELT|CROTA)\d|(PC|CD|PV)\d+_?\d+|RESTFRE?Q|RESTWAV|L(ON|AT)POLE")
_TEXT = re.compile(r"(CTYPE|CUNIT)\d|SPECSYS")
EQUINOXES = {"fk4": 1950.0, "fk5": 2000.0, "icrs": 2000.0}


def _number(header: Header, key: str) -> float:
    try:
        return float(header[key])
    except TypeError, ValueError:
        raise ValueError(f"{key} is {header[key]!r}, which is not a number") from None


def _frame_cards(header: Header) -> dict[str, str | float]:
    """RADESYS and EQUINOX, from any of their spellings. A radio image with neither is in J2000."""
    system = str(header.get("RADESYS") or header.get("RADECSYS") or "").strip().upper()
    epoch = str(header.get("EQUINOX") or header.get("EPOCH") or "").strip().upper()
    if system in ("J2000", "B1950"):
        system, epoch = "", system
    if system == "ICRS" or not epoch:
        return {"RADESYS": system or "FK5"}
    if not re.fullmatch(r"[BJ]?\d+\.?\d*", epoch):
        raise ValueError(f"its equinox is {epoch!r}, which is not a year")
    year = float(epoch.lstrip("BJ"))
    return {"RADESYS": system or ("FK4" if year < 1984 else "FK5"), "EQUINOX": year}


def _coordinate_header(header: Header) -> Header:
    cards = Header(_frame_cards(header))
    for key in header:
        if _NUMERIC.fullmatch(key) and header[key] not in (None, ""):
            cards[key] = _number(header, key)
        elif _TEXT.fullmatch(key):
            text = str(header[key] or "").strip()
            if key.startswith("CUNIT"):  # wcslib mends other capitals, but takes this S for siemens
                cards[key] = text.replace("/S", "/s")
            else:
                cards[key] = text.upper().replace("FREQUENCY", "FREQ")
        elif key == "VELREF":
            cards[key] = header[key]
    # Some programs give a CD matrix for the sky alone. The standard would then drop the other axes' CDELT.
    if rows := {int(found[1]) for key in cards if (found := re.fullmatch(r"CD(\d+)_\d+", key))}:
        for axis in set(range(1, 10)) - rows:
            if f"CDELT{axis}" in cards:
                cards[f"CD{axis}_{axis}"] = cards[f"CDELT{axis}"]
    return cards


def sky_matrix(wcs: WCS) -> Array:
    """Radians east and north (rows) for a step of a pixel in x and y (columns), at the reference pixel."""
    wcs.wcs.set()
    turn = math.radians(wcs.wcs.lonpole - 180) if wcs.wcs.cel.theta0 == 90 else 0.0
    cos, sin = math.cos(turn), math.sin(turn)
    return np.array([[cos, sin], [-sin, cos]]) @ np.radians(wcs.pixel_scale_matrix)


def geometry_wcs(geometry: Geometry, projection: str = "SIN") -> WCS:
    wcs, centre, cell = WCS(naxis=2), geometry.centre, math.degrees(geometry.cell)
    wcs.wcs.ctype, wcs.wcs.cdelt = [f"RA---{projection}", f"DEC--{projection}"], [-cell, cell]
    wcs.wcs.crpix = [geometry.width // 2 + 1, geometry.height // 2 + 1]
    wcs.wcs.crval, wcs.wcs.lonpole = np.degrees([centre.ra, centre.dec]), 180
    wcs.wcs.radesys, wcs.wcs.equinox = centre.frame.upper(), EQUINOXES[centre.frame]
    wcs.pixel_shape = geometry.width, geometry.height
    return wcs


def frame_of(wcs: WCS) -> str:
    """The frame as a `Direction` names it."""
    frame, equinox = wcs.wcs.radesys.lower(), wcs.wcs.equinox
    if wcs.wcs.lngtyp != "RA":
        raise ValueError(f"its axes are {' and '.join(wcs.wcs.ctype)}, not right ascension and declination")
    if frame != "icrs" and EQUINOXES.get(frame) != equinox:
        raise ValueError(f"its frame is {frame.upper()} of equinox {equinox:g}, not J2000, ICRS or B1950")
    return str(frame)


def square_cell(wcs: WCS) -> float:
    """The pixel size in radians, if the pixels are square, with north up and east left."""
    matrix = sky_matrix(wcs)
    width, height = np.linalg.norm(matrix, axis=0)
    if not math.isclose(width, height, rel_tol=1e-6):
        raise ValueError(f"its pixels are not square: their width is {width / height:.7g} of their height")
    if not np.allclose(matrix / height, [[-1, 0], [0, 1]], rtol=0, atol=2e-6):
        raise ValueError(f"its grid is rotated by {math.degrees(math.atan2(*matrix[:, 1])):.3g} degrees")
    return float(height)


def sin_geometry(wcs: WCS) -> Geometry:
    """The size, the cell and the reference direction of a grid that the gridder can use."""
    frame, projection = frame_of(wcs), wcs.wcs.ctype[0][5:]
    if projection != "SIN":
        raise ValueError(f"its projection is {projection or 'not given'}, not SIN")
    if any(abs(value) > 1e-12 for _, _, value in wcs.wcs.get_pv()):
        raise ValueError("its SIN projection is slanted (NCP, or PV cards that are not 0)")
    ra, dec = map(math.radians, wcs.wcs.crval)
    width, height = wcs.pixel_shape
    return Geometry(width, height, square_cell(wcs), Direction(ra, dec, frame))


def _frame_name(wcs: WCS) -> str:
    """J2000 and ICRS share a name, since programs use either label for the same coordinates."""
    with suppress(ValueError):
        return "B1950" if frame_of(wcs) == "fk4" else "J2000"
    return f"{wcs.wcs.lngtyp} {wcs.wcs.radesys} {wcs.wcs.equinox:g}".removesuffix("nan").strip()


def _cell(wcs: WCS) -> Array:
    return np.linalg.norm(wcs.pixel_scale_matrix, axis=0)


def describe_grid(wcs: WCS) -> str:
    width, height = wcs.pixel_shape
    longitude, latitude = wcs.pixel_to_world_values(width // 2, height // 2)
    return (
        f"{width} x {height} pixels of {3600 * _cell(wcs)[1]:.6g} arcsec at {longitude:.6f} deg, "
        f"{latitude:.6f} deg ({_frame_name(wcs)}, {wcs.wcs.ctype[0][5:]})"
    )


def grid_differences(found: WCS, wanted: WCS) -> list[str]:
    """What keeps the pixels of two grids more than a tenth of a pixel apart."""
    width, height = wanted.pixel_shape
    y, x = np.mgrid[0 : height - 1 : 9j, 0 : width - 1 : 9j]
    sky = wanted.pixel_to_world_values(x, y)
    there = found.world_to_pixel_values(*sky)
    # Pixels beyond the horizon have no place on the sky, and so cannot be misplaced.
    apart = np.isfinite(sky[0]) & ~(np.hypot(there[0] - x, there[1] - y) < 0.1)
    mismatches = {
        "size": found.pixel_shape != wanted.pixel_shape,
        "pixel scale": not np.allclose(_cell(found), _cell(wanted), rtol=1e-5, atol=0),
        "centre": apart[4, 4] and found.pixel_shape == wanted.pixel_shape,
        "frame": _frame_name(found) != _frame_name(wanted),
    }
    different = [name for name, differs in mismatches.items() if differs]
    return different or (["rotation or projection"] if apart.any() else [])


@dataclass(frozen=True)
class Axes:
    """How the pixels of a file become planes [y, x]. Axes are numbered from 0 in FITS order."""

    lengths: tuple[int, ...]
    xy: tuple[int, int] = (0, 1)
    steps: tuple[int, int] = (1, 1)  # -1 where x or y is reversed
    sky: WCS | None = None  # of the planes
    spectral: int | None = None
    frequencies: tuple[float, ...] = ()  # empty if they are unknown
    channel_step: float = 0.0
    stokes: int | None = None
    polarisations: tuple[str, ...] = ("I",)

    @property
    def shape(self) -> tuple[int, int]:
        return self.lengths[self.xy[1]], self.lengths[self.xy[0]]

    def of_channel(self, frequencies: tuple[float, ...], step: float) -> Axes:
        """Of one plane of the spectral axis."""
        lengths = tuple(1 if axis == self.spectral else side for axis, side in enumerate(self.lengths))
        return replace(self, lengths=lengths, frequencies=frequencies, channel_step=step)

    def planes(self, pixels: Array, stokes: str) -> Array:
        """The planes of one Stokes parameter as [plane, y, x]."""
        pixels = pixels.reshape(self.lengths[::-1]).T
        if self.stokes is not None:
            index = self.polarisations.index(stokes)
            pixels = pixels[(*[slice(None)] * self.stokes, slice(index, index + 1))]
        pixels = np.moveaxis(pixels, self.xy, (-1, -2))[..., :: self.steps[1], :: self.steps[0]]
        return np.ascontiguousarray(pixels.reshape(-1, *self.shape))


def _sky_axes(wcs: WCS, lengths: tuple[int, ...], upright: bool) -> dict[str, Any]:
    axes = [wcs.wcs.lng, wcs.wcs.lat]
    stored = wcs.sub([axis + 1 for axis in axes])
    matrix = sky_matrix(stored)
    transposed = abs(matrix[0, 1]) > abs(matrix[0, 0]) if upright else axes[0] > axes[1]
    order = [1, 0] if transposed else [0, 1]
    steps = np.where(np.diag(matrix[:, order]) * [-1, 1] < 0, -1, 1) if upright else np.ones(2, int)
    xy = tuple(axes[index] for index in order)
    sides, reference = np.array([lengths[axis] for axis in xy]), stored.wcs.crpix[order]
    sky = WCS(naxis=2)
    for name in ("ctype", "crval", "lonpole", "latpole", "radesys", "equinox"):
        setattr(sky.wcs, name, getattr(stored.wcs, name))
    sky.wcs.set_pv(stored.wcs.get_pv())
    sky.wcs.crpix = np.where(steps < 0, sides + 1 - reference, reference)
    scales = stored.pixel_scale_matrix[:, order] * steps
    sky.wcs.cdelt = np.copysign(np.linalg.norm(scales, axis=1), np.diag(scales))
    sky.wcs.pc = scales / sky.wcs.cdelt[:, None]
    sky.pixel_shape = tuple(sides.tolist())
    sky.wcs.set()
    return {"xy": xy, "steps": tuple(steps.tolist()), "sky": sky}


def _spectral_axis(wcs: WCS, lengths: tuple[int, ...]) -> dict[str, Any]:
    axis = wcs.wcs.spec
    spectrum = wcs.sub([axis + 1])
    with suppress(ValueError):  # velocities give no frequency without a rest frequency
        if spectrum.wcs.ctype[0][:4] != "FREQ":
            if spectrum.wcs.cunit[0].is_equivalent("m/s") and not (wcs.wcs.restfrq or wcs.wcs.restwav):
                return {"spectral": axis}
            spectrum.wcs.sptr("FREQ-???")
        low, high, *centres = spectrum.wcs_pix2world([-0.5, 0.5, *range(lengths[axis])], 0)[0].tolist()
        return {"spectral": axis, "frequencies": tuple(centres), "channel_step": high - low}
    return {"spectral": axis}


def read_axes(header: Header, upright: bool) -> Axes:
    """With `upright`, the sky's axes are swapped and reversed to bring north up and east left."""
    cards = _coordinate_header(header)
    if any(str(value).endswith("-SIP") for value in cards.values()):
        raise ValueError("its grid has SIP distortions")
    cards["NAXIS"] = header["NAXIS"]
    with warnings.catch_warnings(action="ignore"):
        wcs = WCS(cards)
        lengths = tuple(
            header[f"NAXIS{axis}"] if axis <= header["NAXIS"] else 1 for axis in range(1, wcs.naxis + 1)
        )
        found: dict[str, Any] = {}
        if wcs.has_celestial:
            for axis in (wcs.wcs.lng + 1, wcs.wcs.lat + 1):
                if not any(re.match(rf"CDELT{axis}|(CD|PC)0*{axis}[_0]", key) for key in cards):
                    raise ValueError(f"it gives no pixel size (CDELT{axis}, or a CD or PC matrix)")
            found |= _sky_axes(wcs, lengths, upright)
        if wcs.has_spectral:
            found |= _spectral_axis(wcs, lengths)
        if "STOKES" in (types := list(wcs.wcs.ctype)):
            axis = types.index("STOKES")
            codes = wcs.sub([axis + 1]).wcs_pix2world(np.arange(lengths[axis]), 0)[0]
            found |= {"stokes": axis, "polarisations": tuple(StokesCoord(codes.round()).symbol.tolist())}
        elif isinstance(name := header.get("STOKES"), str):
            found["polarisations"] = (name.strip().upper() or "I",)
    return Axes(lengths, **found)
