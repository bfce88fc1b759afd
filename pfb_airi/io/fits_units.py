"""The brightness unit and the restoring beam of a FITS image, through `astropy.units` and radio-beam."""

import math
import re
import warnings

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


def read_beam(header: fits.Header, table: fits.BinTableHDU | None, polarisation: int) -> Beam | None:
    """From CASA's table of beams, else from BMAJ, BMIN and BPA, else from the last beam in the history."""
    import radio_beam  # slow to import, and only needed here

    if table is not None:
        rows = [*(table.data["POL"] if "POL" in table.columns.names else [polarisation])]
        beams = radio_beam.Beams.from_fits_bintable(table)
        found = beams[rows.index(polarisation)]
    elif float(header.get("BMAJ") or 0) > 0:
        major, minor = float(header["BMAJ"]), float(header.get("BMIN", header["BMAJ"]) or 0)
        angle = float(header.get("BPA") or 0) + 90 * (minor > major)
        found = radio_beam.Beam(*[max(major, minor), min(major, minor), angle] * units.deg)
    else:
        # Other tasks of AIPS record a BMAJ too, in arcseconds, which radio-beam would take for degrees.
        history = fits.Header()
        for line in header.get("HISTORY", []):
            if re.match(r"\s*(AIPS\s+CLEAN\s+BMAJ|> restoration:)", line):
                history.add_history(" ".join(re.sub(r"\s*=", "= ", line).split()))
        found = radio_beam.Beam.from_fits_history(history)
    if found is None or not found.minor.value > 0:
        return None
    return Beam(*(math.radians(angle.to_value(units.deg)) for angle in (found.major, found.minor, found.pa)))
