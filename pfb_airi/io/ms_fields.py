"""Where the fields of a Measurement Set are phased to, and where the dishes pointed."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pfb_airi.core import ARCSEC, Direction
from pfb_airi.errors import InputError
from pfb_airi.io.ms_tables import open_table
from pfb_airi.io.stores import Observation

_FRAMES = {"J2000": "fk5", "ICRS": "icrs", "B1950": "fk4", "B1950_VLA": "fk4"}
_FRAME_CODES = {0: "J2000", 4: "B1950", 5: "B1950_VLA", 21: "ICRS"}  # casacore's, if a table lists none
# Both are in units of wavelength over dish diameter, which is about the primary beam's width.
SAME_POINTING = 0.01  # moves the beam's half-power point by under 3% of its value
ONE_FIELD = 3.0  # reaches the far side of the beam's first sidelobe, with room to spare


@dataclass(frozen=True)
class Field:
    id: int
    name: str
    centre: Direction  # of the phases
    pointing: Direction  # of the primary beam


def separation(first: Direction, second: Direction) -> float:
    """The angle between two directions, which may be in different frames."""
    if first.frame != second.frame:
        from astropy.coordinates import SkyCoord

        one, other = (SkyCoord(d.ra, d.dec, unit="rad", frame=d.frame) for d in (first, second))
        return float(one.separation(other.transform_to(one.frame)).radian)
    east, north, towards = first.axes() @ second.axes()[2]
    return math.atan2(math.hypot(east, north), towards)


def pointing_tolerance(dish: float, wavelength: float) -> float:
    """The angle by which a primary beam can move and still be the same."""
    return SAME_POINTING * min(wavelength / dish, 1) if dish > 0 else ARCSEC


def coincide(first: Direction, second: Direction, dish: float, wavelength: float) -> bool:
    return separation(first, second) < pointing_tolerance(dish, wavelength)


def field_reach(dish: float, wavelength: float, radius: float = 0.0) -> float:
    """How far from its pointing a set can be imaged, if the image extends `radius` from its own centre."""
    return min(ONE_FIELD * wavelength / dish + radius, math.pi / 2) if dish > 0 else math.pi / 2


def distance(observation: Observation, direction: Direction) -> float:
    """The angle to a set's pointing or to its phase centre, whichever is nearer."""
    return min(separation(own, direction) for own in (observation.pointing, observation.centre))


def require_one_field(
    observation: Observation, direction: Direction, wavelength_metres: float, what: str, radius: float = 0.0
) -> None:
    """Refuse a `direction` that is too far from both the pointing and the phase centre of a set.

    `what` names the direction in the message, as in "the model". If it is the centre of an image,
    `radius` is how far that image reaches, in radians. Give the set's longest wavelength.
    """
    limit = field_reach(observation.dish, wavelength_metres, radius)
    if distance(observation, direction) >= limit or separation(observation.centre, direction) >= math.pi / 2:
        raise InputError(
            f"{what} is at {direction}, {math.degrees(separation(observation.centre, direction)):.3g} deg "
            f"from the data of {observation.target or 'the field'} at {observation.centre}: over "
            f"{math.degrees(limit):.3g} degrees is too far apart to be one field"
        )


def _frame(table: Any, column: str, field: int) -> str:
    measure = table.getcolkeywords(column).get("MEASINFO", {})
    if "VarRefCol" not in measure:
        return measure.get("Ref", "J2000")
    code = table.getcell(measure["VarRefCol"], field)
    names = dict(zip(measure.get("TabRefCodes", ()), measure.get("TabRefTypes", ()), strict=True))
    return code if isinstance(code, str) else (names or _FRAME_CODES).get(code, f"frame number {code}")


def _phase_centre(path: Path, table: Any, field: int) -> Direction:
    label = f"field {field} of {path}"
    terms, frame = table.getcell("PHASE_DIR", field).reshape(-1, 2), _frame(table, "PHASE_DIR", field)
    ephemeris = table.getcell("EPHEMERIS_ID", field) if "EPHEMERIS_ID" in table.colnames() else -1
    # Some programs add the column and leave it at 0. A real ephemeris has a table, and PHASE_DIR is
    # then only an offset from it.
    if ephemeris >= 0 and (any(Path(table.name()).glob(f"EPHEM{ephemeris}_*")) or not terms.any()):
        raise InputError(f"{label} follows an ephemeris, and moving targets cannot be imaged")
    if terms[1:].any():
        raise InputError(
            f"{label} has a phase centre that is a polynomial in time: moving targets cannot be imaged"
        )
    if frame not in _FRAMES:
        raise InputError(
            f"{label} has its phase centre in {frame}: only {', '.join(_FRAMES)} can be imaged, and no "
            "moving targets"
        )
    if not np.isfinite(terms).all():
        raise InputError(f"{label} has a PHASE_DIR that is not finite")
    if any(table.getkeywords().get(name) for name in ("WSCLEAN_DL", "WSCLEAN_DM")):
        raise InputError(
            f"{path} was made by `chgcentre -shiftback`, so its phases are not relative to PHASE_DIR: "
            "run chgcentre again without that option"
        )
    return Direction(float(terms[0, 0]) % math.tau, float(terms[0, 1]), _FRAMES[frame])


def _pointing(table: Any, field: int, centre: Direction) -> Direction:
    """Programs that shift the phase centre change PHASE_DIR, and leave the pointing in the other columns."""
    for column in ("REFERENCE_DIR", "DELAY_DIR"):
        if column not in table.colnames() or not table.iscelldefined(column, field):
            continue
        angles, frame = table.getcell(column, field).ravel()[:2], _frame(table, column, field)
        if not (angles.any() and np.isfinite(angles).all() and frame in _FRAMES):
            continue
        found = Direction(float(angles[0]) % math.tau, float(angles[1]), _FRAMES[frame])
        # A copy of PHASE_DIR's numbers is the same direction, even if its frame was left at the default.
        if separation(replace(found, frame=centre.frame), centre) > 1e-12:
            return found
    return centre


def _matching(names: dict[int, str], wanted: str) -> list[int]:
    """The ids that a --field value asks for; none if any of its words matches nothing."""

    def match(word: str) -> list[int]:
        span = re.fullmatch(r"(\d+)(?:\s*[-~]\s*(\d+))?", word, re.ASCII)
        named = [field for field, name in names.items() if name == word]
        numbered = [field for field in names if span and int(span[1]) <= field <= int(span[2] or span[1])]
        if word.isdecimal():
            return numbered or named
        return named or numbered or (list(names) if word.lower() == "all" else [])

    if whole := match(wanted.strip()):
        return whole
    each = [match(word.strip(" '\"")) for word in wanted.strip("[]() ").split(",") if word.strip()]
    return sorted({field for found in each for field in found}) if all(each) else []


class NothingSelected(InputError):
    """A set has no rows of the chosen fields or scans."""


def choose_fields(
    path: Path, present: list[int], wanted: str | None, dish: float, wavelength: float
) -> list[Field]:
    """The fields to read, out of those with rows. Unless some are `wanted`, they must be one target."""
    with open_table(path, "FIELD") as table:
        if not all(0 <= field < table.nrows() for field in present):
            raise InputError(f"{path} has rows of a field that its FIELD table lacks")
        names = {field: table.getcell("NAME", field).strip() for field in present}
        listing = ", ".join(f"{field} ({name})" for field, name in names.items())
        chosen = present if wanted is None else _matching(names, wanted)
        if not chosen:
            raise NothingSelected(f"{path} has no data for field {wanted}; its fields are {listing}")
        several = (
            f"{path} has several fields that are not one target, so choose with --field, or give --field all "
            f"for a mosaic: {listing}"
        )
        fields = []
        for field in chosen:
            try:
                centre = _phase_centre(path, table, field)
            except InputError as error:
                if wanted is None and len(set(names.values())) > 1:
                    raise InputError(f"{several}; {error}") from error
                raise
            fields.append(Field(field, names[field], centre, _pointing(table, field, centre)))
    first = fields[0]
    for other in fields[1:] if wanted is None else []:
        shifted = other.name == first.name and coincide(other.pointing, first.pointing, dish, wavelength)
        if not (shifted or coincide(other.centre, first.centre, dish, wavelength)):
            raise InputError(several)
    return fields
