"""FITS images: writing ours as WSClean, CASA and PyBDSF expect them, and reading any program's.

`fits_axes` is imported where it is used, because `astropy.wcs` is slow to import and imaging does
without it.
"""

import math
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from astropy.io import fits

from pfb_airi.core import Array, Beam, Direction, Geometry, utc
from pfb_airi.errors import InputError
from pfb_airi.io import fits_units
from pfb_airi.io.history import command_line
from pfb_airi.io.names import NAME_CARD, recorded_name
from pfb_airi.io.stores import Observation
from pfb_airi.version import VERSION

if TYPE_CHECKING:
    from astropy.wcs import WCS

    from pfb_airi.io.fits_axes import Axes

ORIGIN = "pfb-airi"
MODEL_UNIT, BEAM_UNIT = "JY/PIXEL", "JY/BEAM"
POINTINGS = "NPOINTNG"
NOISE_AREA = "NOISAREA"  # the area over which the noise is correlated, in beams; 1 if the card is absent
CHECKSUM = "PIXELSUM"  # of the pixels, coordinates and unit as written: it shows whether they were edited
MOSAIC = "MOSAICPB"  # marks a mosaic, and names the primary beams that were in its operator
DISH = "DISHDIAM"
SHORTEST_BASELINE = "MINUV"
BEAM_CARDS = ("BMAJ", "BMIN", "BPA")
CHANNEL_TABLE = "CHANNELS"  # of a cube of ours: a column for each card that differs between its planes
# That table's columns for the cards that a band's own file would have, which describe its unflagged data.
OWN_AXIS = {"FREQUENCY": "CRVAL3", "BANDWIDTH": "CDELT3"}
BLOCK = 2880  # bytes: FITS pads each header and each array to a multiple of this
_STOKES_CODES = {"I": 1.0, "Q": 2.0, "U": 3.0, "V": 4.0}
_VELOCITY_CODES = {"LSRK": 257, "BARYCENT": 258, "TOPOCENT": 259}  # AIPS's, for radio velocities
_COORDINATE = re.compile(
    r"(CTYPE|CRVAL|CRPIX|CDELT|CUNIT|CROTA|CNAME)\d[A-Z]?|(PC|CD|PV|PS)\d+_?\d+[A-Z]?"
    r"|WCSAXES[A-Z]?|L(ON|AT)POLE|RADEC?SYS|EQUINOX|EPOCH"
)
# Cards that describe how one file stores its values, and would be false in another.
_STORAGE = re.compile(
    r"BUNIT|BSCALE|BZERO|BLANK|DATAM(IN|AX)|CHECKSUM|DATASUM|EXTNAME|EXTVER|INHERIT|CASAMBM"
    r"|BMAJ|BMIN|BPA|NOISAREA|ALTR(VAL|PIX)|VELREF|HISTORY|COMMENT|"
    r"|PIXELSUM|NPOINTS|NTERMS|PFBEND"
)


def _ascii(text: str) -> str:
    return "".join(c if " " <= c <= "~" else c.encode("unicode_escape").decode() for c in text)


def _add_axis(header: fits.Header, number: int, *values: str | float) -> None:
    for key, value in zip(("CTYPE", "CRPIX", "CRVAL", "CDELT", "CUNIT"), values, strict=True):
        header[f"{key}{number}"] = value


def _add_band(header: fits.Header, frequency: float, bandwidth: float, stokes: str | None = "I") -> None:
    _add_axis(header, 3, "FREQ", 1.0, frequency, bandwidth, "Hz")
    _add_axis(header, 4, "STOKES", 1.0, _STOKES_CODES.get(stokes or "I", 1.0), 1.0, "")


def sky_header(geometry: Geometry) -> fits.Header:
    centre, cell = geometry.centre, math.degrees(geometry.cell)
    header = fits.Header({"BTYPE": "Intensity"})
    _add_axis(header, 1, "RA---SIN", geometry.width // 2 + 1.0, math.degrees(centre.ra) % 360, -cell, "deg")
    _add_axis(header, 2, "DEC--SIN", geometry.height // 2 + 1.0, math.degrees(centre.dec), cell, "deg")
    header["RADESYS"] = centre.frame.upper()
    header["EQUINOX"] = 1950.0 if centre.frame == "fk4" else 2000.0
    header["LONPOLE"] = 180.0
    return header


def make_header(
    geometry: Geometry, observation: Observation, frequency: float, bandwidth: float, stokes: str | None = "I"
) -> fits.Header:
    header = sky_header(geometry)
    _add_band(header, frequency, bandwidth, stokes)
    header["SPECSYS"] = observation.spectral_frame
    if observation.rest_frequency:
        header["RESTFRQ"] = observation.rest_frequency, "[Hz]"
        if observation.spectral_frame in _VELOCITY_CODES:
            header["VELREF"] = _VELOCITY_CODES[observation.spectral_frame], "radio velocities"
    for axis, metres in zip("XYZ", observation.position or (), strict=False):
        header[f"OBSGEO-{axis}"] = metres, "[m]"
    header["DATE-OBS"] = utc(observation.start)
    header["TELESCOP"], header["OBJECT"] = _ascii(observation.telescope), _ascii(observation.target)
    header["OBSRA"] = (math.degrees(observation.pointing.ra) % 360, "[deg] pointing")
    header["OBSDEC"] = (math.degrees(observation.pointing.dec), "[deg] pointing")
    header[POINTINGS] = (observation.pointings, "distinct pointings in the data")
    if observation.dish > 0:
        header[DISH] = observation.dish, "[m] diameter of the antennas"
    header["STOKESI"] = (observation.stokes_convention, "I was the mean or the sum of the hands")
    return header


def beam_cards(beam: Beam) -> dict[str, float]:
    return {
        "BMAJ": math.degrees(beam.major),
        "BMIN": math.degrees(beam.minor),
        "BPA": math.degrees(beam.angle),
    }


def _checksum(pixels: Array, header: fits.Header) -> str:
    meaning = repr([sorted(_coordinate_cards(header)), header.get("BUNIT"), pixels.shape[-2:]])
    return f"{zlib.crc32(np.ascontiguousarray(pixels, '<f4').data, zlib.crc32(meaning.encode())):08x}"


def signed(path: Path, header: fits.Header, **cards: Any) -> fits.Header:
    """A copy of the header with these cards, and those that show who wrote it, how, and under which name."""
    header = header.copy()
    cards |= {"ORIGIN": ORIGIN, "PFBAIRI": VERSION, NAME_CARD: recorded_name(path)}
    for key, card in cards.items():
        value, *comment = card if isinstance(card, tuple) else (card,)
        header[key] = (_ascii(value) if isinstance(value, str) else value, *comment)
    header.remove("HISTORY", ignore_missing=True, remove_all=True)
    if line := command_line.get():
        header.add_history(_ascii(line))
    return header


def write_plane(path: Path, image: Array, header: fits.Header, **cards: Any) -> None:
    """Write [y, x], or a cube [plane, y, x]. A model gets a checksum, for `Plane.is_as_written`."""
    header = signed(path, header, **cards)
    header.strip()
    if header.get("BUNIT") == MODEL_UNIT:
        header[CHECKSUM] = _checksum(image, header), "shows whether this image was edited"
    unit = fits.PrimaryHDU(image.astype(">f4").reshape(1, -1, *image.shape[-2:]), header)
    # Written by hand because astropy drops the error number that tells a full disk from other failures.
    with path.open("wb") as file:
        file.write(unit.header.tostring().encode("ascii"))
        file.write(unit.data.data)
        file.write(bytes(-unit.data.nbytes % BLOCK))


@contextmanager
def _opened(path: Path) -> Iterator[tuple[fits.HDUList, Any]]:
    """A file and its first image, which may be in an extension or compressed."""
    try:
        with warnings.catch_warnings(action="ignore"), fits.open(path, memmap=False) as file:
            image = next((unit for unit in file if unit.is_image and min(unit.shape[-2:] or [0]) > 0), None)
            if image is None or len(image.shape) < 2:
                raise ValueError("it holds no image")
            yield file, image
    except (OSError, EOFError, LookupError, TypeError, ValueError, zlib.error, fits.VerifyError) as error:
        raise InputError(f"cannot read {path} as FITS: {error}") from error


def read_header(path: Path) -> fits.Header:
    """The image's header. That of an extension also gets the cards that only the primary header has."""
    with _opened(path) as (file, image):
        header = image.header.copy()
        if image is not file[0]:
            header.extend(file[0].header, unique=True)
        return header


def read_cube(path: Path) -> Array:
    """Every plane of an image as it is stored, [plane, y, x], in single precision."""
    with _opened(path) as (_, image):
        return image.data.reshape(-1, *image.shape[-2:]).astype(np.float32)


def read_section(path: Path, cuts: dict[int, slice]) -> Array:
    """Part of an image as it is stored, without reading the rest. Axes are numbered from 0 in FITS order."""
    with _opened(path) as (_, image):
        lengths = dict(reversed(list(enumerate(image.shape[::-1]))))
        spans = [range(length)[cuts.get(axis, slice(None))] for axis, length in lengths.items()]
        # Whole rows are read, since astropy would read parts of them one by one.
        index = [span[0] if len(span) == 1 else slice(span.start, span.stop) for span in spans[:-1]]
        rows = image.section[tuple(index)].reshape(*map(len, spans[:-1]), -1)
        return rows[..., cuts.get(0, slice(None))].astype(np.float32)


def _coordinate_cards(header: fits.Header) -> set[str]:
    return {card.image for card in header.cards if _COORDINATE.fullmatch(card.keyword)}


@dataclass(frozen=True)
class Plane:
    """The image of one Stokes parameter in a file. Its pixels are read when they are asked for.

    `header` is the file's own, with a channel's own cards if it is one of the `channels` of a cube.
    Everything else describes the image after its axes have been swapped and reversed to bring north up
    and east left, unless `upright` is false.
    """

    path: Path
    header: fits.Header = field(repr=False)
    upright: bool = True
    stokes: str = "I"
    cube: Plane | None = field(default=None, repr=False)  # that it is a channel of
    channel: int = 0

    @staticmethod
    def open(path: Path, stokes: str = "I") -> Plane:
        return Plane(path, read_header(path), stokes=stokes)

    def __reduce__(self) -> tuple[type, tuple]:
        # Cached coordinates are left out, since pickling a WCS rounds its numbers.
        return Plane, (self.path, self.header, self.upright, self.stokes, self.cube, self.channel)

    @cached_property
    def channels(self) -> list[Plane]:
        """The planes of a cube, which share its coordinates. A single image is its own only channel."""
        axes = self.axes
        count = 1 if axes.spectral is None else axes.lengths[axes.spectral]
        with _opened(self.path) as (file, _):
            rows: Any = file[CHANNEL_TABLE].data if self.ours and CHANNEL_TABLE in file else []
            # A table of another length was left behind when the cube was cut.
            columns = {name: rows[name].tolist() for name in rows.names} if len(rows) == count else {}
        if count == 1 and not columns:
            return [self]
        columns = {OWN_AXIS.get(name, name): values for name, values in columns.items()}
        shared = [card for card in self.header.cards if card.keyword and card.keyword not in columns]
        return [
            replace(
                self,
                header=fits.Header([*shared, *((key, values[index]) for key, values in columns.items())]),
                cube=self,
                channel=index,
            )
            for index in range(count)
        ]

    @cached_property
    def neighbours(self) -> dict[Path, Plane]:
        """Other files that were opened on its behalf, so that a cube's channels open each only once."""
        return {}

    @cached_property
    def _stored(self) -> Plane:
        return replace(self, upright=False, cube=self.cube and self.cube.as_stored())

    def as_stored(self) -> Plane:
        """The image with the file's own pixel numbers, which are those that a viewer shows."""
        return self._stored if self.upright else self

    @contextmanager
    def _refusing(self, problem: str) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (ValueError, LookupError, fits.VerifyError) as error:
            reason = str(error).strip().splitlines()[-1]  # wcslib starts with a place in its source
            raise InputError(f"{self.path} {problem}: {reason}") from error

    @cached_property
    def _file_axes(self) -> Axes:
        from pfb_airi.io.fits_axes import read_axes

        with self._refusing("has coordinates that cannot be used"):
            return read_axes(self.header, self.upright)

    @property
    def polarisations(self) -> tuple[str, ...]:
        """All that the file holds."""
        return (self.cube or self)._file_axes.polarisations

    @property
    def axes(self) -> Axes:
        if self.stokes not in (held := self.polarisations):
            raise InputError(f"{self.path} holds Stokes {', '.join(held)}, and not Stokes {self.stokes}")
        if self.cube is None:
            return self._file_axes
        axes = self.cube.axes
        # A cube of ours gives each channel a card of its own, with the frequency of its unflagged data.
        if "CRVAL3" in self.header and self.header.cards["CRVAL3"] is not self.cube.header.cards["CRVAL3"]:
            return axes.of_channel((self.header["CRVAL3"],), self.header["CDELT3"])
        return axes.of_channel(axes.frequencies[self.channel : self.channel + 1], axes.channel_step)

    def read_planes(self) -> Array:
        """Every plane of its Stokes parameter, [plane, y, x], in the file's own unit."""
        if (axes := self.axes).spectral is None or self.cube is None:
            return axes.planes(read_cube(self.path), self.stokes)
        cuts = {axes.spectral: slice(self.channel, self.channel + 1)}
        return axes.planes(read_section(self.path, cuts), self.stokes)

    def read(self) -> Array:
        """[y, x], in Jy/pixel or Jy/beam as `per_beam` says.

        An image that has no brightness unit, such as a mask, keeps its values; `per_beam` refuses it.
        """
        planes = self.read_planes()
        if len(planes) > 1:
            raise InputError(f"{self.path} has {len(planes)} planes: give one file for each band")
        with suppress(InputError):
            planes *= np.float32(self._brightness[0])
        return planes[0]

    def is_written_as(self, header: fits.Header, shape: tuple[int, int], unit: str) -> bool:
        """Whether the file has exactly these coordinates and this unit, so that `read_cube` is enough."""
        lengths = [self.header.get(f"NAXIS{axis}") for axis in (4, 3, 2, 1)]
        same = _coordinate_cards(self.header) == _coordinate_cards(header)
        return same and lengths == [1, 1, *shape] and self.header.get("BUNIT") == unit

    @property
    def is_stored_plainly(self) -> bool:
        """Whether `read` gives the stored values in their stored order."""
        axes = self.axes
        upright = (axes.xy, axes.steps, axes.spectral, len(axes.polarisations)) == ((0, 1), (1, 1), 2, 1)
        return upright and self._brightness[0] == 1

    @cached_property
    def is_as_written(self) -> bool:
        """Whether we wrote it with a checksum, and its pixels, coordinates and unit are still the same."""
        return CHECKSUM in self.header and self.header[CHECKSUM] == _checksum(
            read_cube(self.path), self.header
        )

    def notes(self) -> fits.Header:
        """The cards that stay true of an image made from this one, such as the target and the date."""
        notes = fits.Header()
        for card in self.header.copy(strip=True).cards:
            if not (_COORDINATE.fullmatch(card.keyword) or _STORAGE.fullmatch(card.keyword)):
                with suppress(fits.VerifyError, ValueError):  # a malformed card is left behind
                    card.verify("exception")
                    notes.append(card)
        return notes

    def derived_header(self, frequency: float, bandwidth: float) -> fits.Header:
        """A header for `write_plane`, for an image on the pixels that `read` returns."""
        from astropy.wcs import WCSHDO_P17

        cards = self.wcs.to_header(WCSHDO_P17).cards
        header = fits.Header([card for card in cards if _COORDINATE.fullmatch(card.keyword)])
        del header["WCSAXES"]
        _add_band(header, frequency, bandwidth)
        header.extend(self.notes())
        return header

    @property
    def ours(self) -> bool:
        return bool(self.header.get("ORIGIN") == ORIGIN)

    @property
    def is_mosaic_sky(self) -> bool:
        """Whether it is a mosaic's model of the sky itself, and not of the sky times the sensitivity."""
        return MOSAIC in self.header and "PBMODEL" in self.header and self.header["BUNIT"] == MODEL_UNIT

    @property
    def empty(self) -> bool:
        """Whether the band had no data."""
        return bool(self.header.get("IMGWT", self.header.get("WSCIMGWG")) == 0)

    @cached_property
    def _brightness(self) -> tuple[float, bool]:
        """The factor that turns the stored values into janskys, and whether those are per beam."""
        text = self.header.get("BUNIT")
        if (unit := fits_units.parse_unit(str(text or ""))) is None:
            raise InputError(
                f"{self.path} has BUNIT {text!r}: expected a brightness, such as Jy/pixel, Jy/beam or K"
            )
        if not fits_units.is_surface_brightness(unit):
            per_beam = unit.is_equivalent(fits_units.PER_BEAM)
            return unit.to(fits_units.PER_BEAM if per_beam else fits_units.PER_PIXEL), per_beam
        beam = self.beam_if_any
        with self._refusing("cannot be converted to janskys"):
            solid_angle = beam.area(1.0) if beam else self.pixel_area
            return fits_units.janskys_in(unit, solid_angle, self.frequency), beam is not None

    @property
    def per_beam(self) -> bool:
        """Whether `read` gives Jy/beam. An image in K or MJy/sr does if it has a beam."""
        return self._brightness[1]

    @cached_property
    def _beams(self) -> list[Beam | None]:
        """One for each channel, or one for all."""
        polarisation = self.axes.polarisations.index(self.stokes)
        with _opened(self.path) as (file, _), self._refusing("has a beam that cannot be read"):
            if "BEAMS" in file:
                return fits_units.table_beams(file["BEAMS"], polarisation)
            return [fits_units.read_beam(self.header)]

    @property
    def beam_if_any(self) -> Beam | None:
        beams = (self.cube or self)._beams
        return beams[min(self.channel, len(beams) - 1)]

    @property
    def beam(self) -> Beam:
        if self.beam_if_any is None:
            raise InputError(f"{self.path} has no beam (BMAJ and BMIN) in its header")
        return self.beam_if_any

    @property
    def frequency(self) -> float:
        """Of the first plane, from its axis or else from a card; 0 if the header has none."""
        if self.axes.spectral is not None:
            return self.axes.frequencies[0] if self.axes.frequencies else 0.0
        with self._refusing("has a frequency that cannot be read"):
            return float(next(filter(None, map(self.header.get, ("FREQ", "RESTFRQ", "RESTFREQ"))), 0))

    @property
    def channel_step(self) -> float:
        return self.axes.channel_step

    @property
    def shape(self) -> tuple[int, int]:
        return self.axes.shape

    @property
    def wcs(self) -> WCS:
        """Astropy's celestial coordinates, for images in any projection."""
        if self.axes.sky is None:
            raise InputError(f"{self.path} has no sky coordinates")
        return self.axes.sky

    @property
    def pixel_area(self) -> float:
        """In steradians, at the reference pixel."""
        return abs(float(np.linalg.det(np.radians(self.wcs.pixel_scale_matrix))))

    @property
    def cell(self) -> float | None:
        """The size of the square pixels in radians; None if the image has no sky coordinates."""
        from pfb_airi.io.fits_axes import square_cell

        with self._refusing("is not on a grid of square pixels with north up"):
            return None if self.axes.sky is None else square_cell(self.wcs)

    @property
    def offset(self) -> tuple[float, float]:
        """How far, in pixels along x and y, the middle pixel is from the reference pixel."""
        x, y = (np.array(self.shape[::-1]) // 2 + 1 - self.wcs.wcs.crpix).tolist()
        return x, y

    @property
    def geometry(self) -> Geometry:
        """Its centre is the reference direction, which is `offset` away from the middle pixel."""
        from pfb_airi.io.fits_axes import sin_geometry

        with self._refusing("is not on a SIN grid of square pixels with north up"):
            return sin_geometry(self.wcs)

    @property
    def pointing(self) -> Direction:
        """Where the antennas pointed. If the header does not say, the reference direction."""
        from pfb_airi.io.fits_axes import frame_of

        with self._refusing("has a pointing that cannot be used"):
            frame = frame_of(self.wcs)
            pairs = [map(self.header.get, keys) for keys in (("OBSRA", "OBSDEC"), ("PCRA", "PCDEC"))]
            # AIPS writes two zeros when it does not know the pointing.
            known = [(ra, dec) for ra, dec in pairs if None not in (ra, dec) and (ra or dec)]
            ra, dec = (math.radians(float(angle)) for angle in [*known, self.wcs.wcs.crval][0])
            return Direction(ra, dec, frame)

    def require_grid(self, expected: Geometry | Plane) -> None:
        """Refuse the image unless its pixels are at the same places on the sky as those of `expected`."""
        from pfb_airi.io.fits_axes import describe_grid, geometry_wcs, grid_differences

        if isinstance(expected, Plane) and self.cube is not None and self.cube is expected.cube:
            return
        wanted = geometry_wcs(expected) if isinstance(expected, Geometry) else expected.wcs
        if different := grid_differences(self.wcs, wanted):
            raise InputError(
                f"{self.path} has another {' and '.join(different)}: it is {describe_grid(self.wcs)}, "
                f"not {describe_grid(wanted)}"
            )
