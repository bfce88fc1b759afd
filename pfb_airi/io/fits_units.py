"""The brightness unit and the restoring beam of a FITS image, through `astropy.units` and radio-beam."""

import math
import re
import warnings

import numpy as np
from astropy import units
from astropy.io import fits

from pfb_airi.core import Beam

_SPELLINGS = {
    "jy": "Jy",
    "jansky": "Jy",
    "ujy": "uJy",
    "beam": "beam",
    "bm": "beam",
    "pix": "pix",
    "pixel": "pix",
    "sr": "sr",
    "arcsec": "arcsec",
    "kelvin": "K",
}
PER_BEAM, PER_PIXEL = units.Jy / units.beam, units.Jy / units.pix


def parse_unit(text: str) -> units.UnitBase | None:
    """BUNIT, in any case of letters; None unless it is a brightness."""

    def respell(word: re.Match[str]) -> str:
        if word[0].lower() == "mjy" and not word[0].endswith("Jy"):
            # The prefix has lost its case. Megajanskys are only ever used per steradian.
            return "MJy" if "sr" in text.lower() else "mJy"
        return _SPELLINGS.get(word[0].lower(), word[0])

    with warnings.catch_warnings(action="ignore"):
        unit = units.Unit(re.sub("[A-Za-z]+", respell, text.strip()), parse_strict="silent")
    return unit if unit.is_equivalent((PER_BEAM, PER_PIXEL, units.Jy / units.sr, units.K)) else None


def is_surface_brightness(unit: units.UnitBase) -> bool:
    return bool(unit.is_equivalent((units.Jy / units.sr, units.K)))


def janskys_in(unit: units.UnitBase, solid_angle: float, frequency: float) -> float:
    """The flux of one `unit` of surface brightness over a solid angle, by Rayleigh-Jeans for kelvins."""
    if unit.is_equivalent(units.K) and not frequency > 0:
        raise ValueError("it is in kelvins and gives no frequency")
    temperature = units.brightness_temperature(frequency * units.Hz) if frequency > 0 else []
    return float(unit.to(units.Jy / units.sr, equivalencies=temperature)) * solid_angle


def _as_beam(major: float, minor: float, angle: float) -> Beam | None:
    """From degrees."""
    return Beam(*map(math.radians, (major, minor, angle))) if minor > 0 else None


def table_beams(table: fits.BinTableHDU, polarisation: int) -> list[Beam | None]:
    """From CASA's table of beams: those of one polarisation, channel by channel."""
    import radio_beam  # slow to import, and seldom needed

    beams, names = radio_beam.Beams.from_fits_bintable(table), table.columns.names
    rows = np.flatnonzero(table.data["POL"] == polarisation) if "POL" in names else np.arange(len(beams))
    if not rows.size:
        raise ValueError("its table of beams lacks this polarisation")
    if "CHAN" in names:
        rows = rows[np.argsort(table.data["CHAN"][rows], kind="stable")]
    degrees = np.array([angle.to_value(units.deg) for angle in (beams.major, beams.minor, beams.pa)], float)
    return [_as_beam(*values) for values in degrees.T[rows].tolist()]


def read_beam(header: fits.Header) -> Beam | None:
    """From BMAJ, BMIN and BPA, else from the last beam in the history."""
    if float(header.get("BMAJ") or 0) > 0:
        major, minor = float(header["BMAJ"]), float(header.get("BMIN", header["BMAJ"]) or 0)
        angle = float(header.get("BPA") or 0) + 90 * (minor > major)
        return _as_beam(max(major, minor), min(major, minor), angle)
    import radio_beam

    # Other tasks of AIPS record a BMAJ too, in arcseconds, which radio-beam would take for degrees.
    history = fits.Header()
    for line in header.get("HISTORY", []):
        if re.match(r"\s*(AIPS\s+CLEAN\s+BMAJ|> restoration:)", line):
            history.add_history(" ".join(re.sub(r"\s*=", "= ", line).split()))
    if (found := radio_beam.Beam.from_fits_history(history)) is None:
        return None
    return _as_beam(*(angle.to_value(units.deg) for angle in (found.major, found.minor, found.pa)))
