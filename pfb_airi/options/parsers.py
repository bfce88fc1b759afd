"""Values as users type them. Each parser raises ValueError with what it expected."""

import math
import re
from collections.abc import Callable, Mapping
from datetime import date
from typing import Any

from pfb_airi.core import ARCSEC, DAY, LIGHT_SPEED, MJD_ZERO, Beam, Direction, TimeRange

_ANGLES = {
    **dict.fromkeys(("arcsec", "asec", '"', "″"), ARCSEC),
    **dict.fromkeys(("arcmin", "amin", "'", "′"), 60 * ARCSEC),
    **dict.fromkeys(("mas", "masec"), ARCSEC / 1e3),
    **dict.fromkeys(("uas", "µas", "μas"), ARCSEC / 1e6),
    **dict.fromkeys(("deg", "°"), 3600 * ARCSEC),
    "rad": 1.0,
}
_FREQUENCIES = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
_VELOCITIES = {"m/s": 1.0, "km/s": 1e3}
_SECONDS = {"s": 1.0, "sec": 1.0, "min": 60.0, "h": 3600.0}
_WHOLE_INTERVALS = {"int": 0.0, "inf": math.inf}  # one integration, and the whole observation
_METRES = {"m": 1.0, "km": 1e3}
_WAVELENGTHS = {
    prefix + name: 10.0 ** (3 * power)
    for power, prefix in enumerate(("", "k", "m", "g"))
    for name in ("lambda", "λ")
}
_BYTES = {"mb": 1e6, "gb": 1e9, "tb": 1e12, "mib": 2**20, "gib": 2**30, "m": 2**20, "g": 2**30, "t": 2**40}
_FRAMES = {"j2000": "fk5", "fk5": "fk5", "b1950": "fk4", "fk4": "fk4", "icrs": "icrs"}


def _quantity(text: Any, units: Mapping[str, float], examples: str) -> tuple[float, str]:
    match = re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\S+)", str(text).strip().lower())
    if not match or match[2] not in units or not math.isfinite(float(match[1])):
        raise ValueError(f"expected a number with a unit, such as {examples}")
    return float(match[1]) * units[match[2]], match[2]


def signed_angle(text: Any) -> float:
    return _quantity(text, _ANGLES, "2.2arcsec, 0.15mas or 1deg")[0]


def angle(text: Any) -> float:
    return positive(signed_angle(text))


def frequency(text: Any) -> float:
    return positive(_quantity(text, _FREQUENCIES, "856MHz or 1.4GHz")[0])


def velocity(text: Any) -> float:
    if (value := _quantity(text, _VELOCITIES, "1400km/s or -250km/s")[0]) <= -LIGHT_SPEED:
        raise ValueError("must be above minus the speed of light")
    return value


def memory(text: Any) -> float:
    """Bytes. A bare number is in gigabytes, as WSClean's is; 16G is what Slurm means by it."""
    spelled = f"{text}GB" if str(text).strip()[-1:].isdigit() else text
    return positive(_quantity(spelled, _BYTES, "16GB or 500MB")[0])


def _instant(text: str) -> tuple[int | None, float]:
    """The day as an MJD, if a date is given, and the seconds from midnight."""
    match = re.fullmatch(
        r"(?:(\d{4})[-/](\d\d?)[-/](\d\d?)[T/ ])?(\d\d?):([0-5]\d)(?::([0-5]\d(?:\.\d*)?))?Z?", text.strip()
    )
    if not match or int(match[4]) > 24:
        raise ValueError(
            "expected two UTC times, such as 10:00~11:30 or 2024-03-01T10:00:00~2024-03-01T11:30:00"
        )
    day = (date(*map(int, match.group(1, 2, 3))) - MJD_ZERO.date()).days if match[1] else None
    return day, int(match[4]) * 3600 + int(match[5]) * 60 + float(match[6] or 0)


def time_range(text: Any) -> TimeRange:
    """An end without a date is the next such time after the start."""
    first, _, last = str(text).partition("~")
    (day, start), (last_day, end) = _instant(first), _instant(last)
    if last_day is None:
        return TimeRange(day, start, end + DAY * (end < start))
    if day is None or (end := end + DAY * (last_day - day)) < start:
        raise ValueError("the start needs a date, and must come before the end")
    return TimeRange(day, start, end)


def baseline(text: Any) -> tuple[float, bool]:
    """The length, and whether it is in wavelengths rather than metres."""
    value, unit = _quantity(text, _METRES | _WAVELENGTHS, "60m, 2km, 200lambda or 5klambda")
    return non_negative(value), unit in _WAVELENGTHS


def solution_interval(text: Any) -> tuple[float, float]:
    """Seconds and hertz. As in CASA, a bare number is in seconds, and the whole band is the default."""
    time, _, bandwidth = (word.strip().lower() for word in str(text).partition(","))
    if time in _WHOLE_INTERVALS:
        seconds = _WHOLE_INTERVALS[time]
    else:
        spelled = f"{time}s" if time[-1:].isdigit() else time
        seconds = positive(_quantity(spelled, _SECONDS, "60s, 5min or 2h, or else int or inf")[0])
    return seconds, frequency(bandwidth) if bandwidth not in ("", "inf") else math.inf


def positive(value: Any) -> Any:
    if not value > 0:
        raise ValueError("must be above zero")
    return value


def non_negative(value: Any) -> Any:
    return between(0, math.inf)(value)


def between(low: float, high: float) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not low <= value <= high:
            raise ValueError(
                f"must be at least {low:g}" + (f" and at most {high:g}" if high < math.inf else "")
            )
        return value

    return check


def band_count(text: Any) -> int | None:
    """None stands for one band for each channel."""
    if (word := str(text).strip().lower()) == "all":
        return None
    if not re.fullmatch(r"[-+]?\d+(\.0*)?", word):
        raise ValueError("expected a whole number, or all")
    return positive(int(float(word)))


def auto_or_boolean(text: Any) -> str:
    if (word := str(text).strip().lower()) not in ("auto", "true", "false"):
        raise ValueError("expected auto, true or false")
    return word


def size(text: Any) -> tuple[int, int]:
    """Width and height."""
    words = re.findall(r"[^\s,x\[\]()]+", str(text).lower())
    if len(words) not in (1, 2) or not all(word.isdecimal() and int(word) >= 16 for word in words):
        raise ValueError("expected 16 pixels or more, as 1024 or as width and height, 2048x1024")
    return int(words[0]), int(words[-1])


def indices(text: Any) -> list[range]:
    """Numbers and inclusive ranges, as in CASA."""
    spans = []
    for word in str(text).strip("[]()").split(","):
        match = re.fullmatch(r"\s*(\d+)\s*(?:[-~]\s*(\d+)\s*)?", word)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise ValueError("expected numbers and inclusive ranges, such as 0,2,5~7")
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return spans


def beam(text: Any) -> Beam:
    words = [word for word in str(text).split(",") if word.strip()]
    if len(words) not in (1, 3):
        raise ValueError("expected a width, 5arcsec, or major, minor and angle, 8arcsec,5arcsec,30deg")
    shape = Beam(angle(words[0]), angle(words[len(words) // 2]), signed_angle(words[2]) if words[1:] else 0.0)
    if shape.minor > shape.major:
        raise ValueError("the major axis comes first")
    return shape


def direction(text: Any) -> Direction:
    from astropy.coordinates import Latitude, Longitude
    from astropy.units import UnitsError

    words = str(text).replace(",", " ").split()
    frame = _FRAMES[words.pop(0).lower()] if words and words[0].lower() in _FRAMES else "fk5"
    try:
        ra, dec = words
        dec = dec.replace(".", ":", 2) if dec.count(".") > 1 else dec  # CASA's -55.30.00.0
        return Direction(
            float(Longitude(ra, unit="hourangle" if ":" in ra else None).radian),
            float(Latitude(dec, unit="deg" if ":" in dec else None).radian),
            frame,
        )
    except (ValueError, TypeError, UnitsError) as error:
        raise ValueError(
            "expected [frame] RA and Dec, such as 20h20m00s,-55d30m00s or 305deg,-55.5deg"
        ) from error


def weighting(text: Any) -> tuple[str, float | None]:
    """The scheme, and the Briggs parameter if it follows, as it does in WSClean."""
    scheme, *rest = re.findall(r"[^\s,\[\]()']+", str(text).lower()) or [""]
    if scheme not in ("natural", "uniform", "briggs") or len(rest) > (scheme == "briggs"):
        raise ValueError("expected natural, uniform or briggs")
    return scheme, robustness(float(rest[0])) if rest else None


robustness = between(-10, 10)


def stokes(text: str) -> str:
    """The parameters in their usual order, from IQUV, q,u or [I, V]."""
    letters = set(text.upper()) - set(",[]()'\" ")
    if not letters or not letters <= set("IQUV"):
        raise ValueError("expected some of the letters I, Q, U and V")
    return "".join(letter for letter in "IQUV" if letter in letters)
