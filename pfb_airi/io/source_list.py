"""`PREFIX-sources.txt`: a sky model in the format of WSClean's -save-source-list.

A model may have millions of pixels, so the text is built as an array of characters, a row for each source.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pfb_airi.core import ARCSEC, Array

ENDING = "sources.txt"
NAME = "airi_"  # starts every source's name, which tells our lists from WSClean's
HEADER = (
    "Format = Name, Type, Ra, Dec, I, SpectralIndex, LogarithmicSI, ReferenceFrequency='{}', "
    "MajorAxis, MinorAxis, Orientation\n"
)
SECOND_DECIMALS = 8  # enough to keep the phase on the longest VLBI baselines
_BLANK = 0  # fills the rows to one length, and is not written
_FOUR_DIGITS = np.array([f"{number:04d}" for number in range(10**4)], "S4")


@dataclass(frozen=True, eq=False)
class Sources:
    kind: str  # a letter for their names
    ra: Array  # J2000
    dec: Array
    flux: Array  # [source, power of (frequency / reference - 1)], Jy
    shape: Array | None = None  # [source, 3]: FWHM and position angle of Gaussians, in radians
    digits: int = 7  # of the fluxes


def _text(text: str) -> Array:
    return np.frombuffer(text.encode(), np.uint8)[None]


def _digits(numbers: Array, count: int) -> Array:
    groups = [_FOUR_DIGITS[numbers // 10**power % 10**4] for power in range(0, count, 4)]
    return np.stack(groups[::-1], axis=1).view(np.uint8)[:, -count:]


def _sign(values: Array, otherwise: int = _BLANK) -> Array:
    return np.where(values < 0, np.uint8(ord("-")), np.uint8(otherwise))[:, None]


def _scientific(values: Array, digits: int) -> list[Array]:
    size = np.where(np.abs(values) < 1e-90, 0, np.abs(values).astype(float))
    # A value that would round up to 10 takes the next exponent.
    exponent = np.floor(np.log10(np.where(size, size, 1) * (1 + 10.0**-digits))).astype(int)
    shown = _digits(np.rint(size * 10.0 ** (digits - 1 - exponent)).astype(int), digits)
    mantissa = [_sign(values), shown[:, :1], _text("."), shown[:, 1:]]
    return [*mantissa, _text("e"), _sign(exponent, ord("+")), _digits(np.abs(exponent), 2)]


def _sexagesimal(values: Array, separator: str) -> list[Array]:
    """Hours or degrees. 24 hours are written as 0."""
    ticks = np.rint(np.abs(values) * 3600 * 10**SECOND_DECIMALS).astype(int)
    seconds, fraction = np.divmod(ticks, 10**SECOND_DECIMALS)
    seconds %= 3600 * (24 if separator == ":" else 360)
    first, second, third = (_digits(part, 2) for part in (seconds // 3600, seconds // 60 % 60, seconds % 60))
    between, decimals = _text(separator), _digits(fraction, SECOND_DECIMALS)
    return [_sign(values), first, between, second, between, third, _text("."), decimals]


def _rows(sources: Sources, first: int, reference: str) -> bytes:
    count, comma = len(sources.ra), _text(",")
    numbers = np.arange(first, first + count)
    name = _digits(numbers, width := len(str(first + count)))
    name[:, :-1][numbers[:, None] < 10 ** np.arange(width - 1, 0, -1)] = _BLANK
    parts = [_text(NAME + sources.kind), name, _text(",POINT," if sources.shape is None else ",GAUSSIAN,")]
    parts += [*_sexagesimal(sources.ra % math.tau * 24 / math.tau, ":"), comma]
    parts += [*_sexagesimal(np.degrees(sources.dec), "."), comma]
    parts += [*_scientific(sources.flux[:, 0], sources.digits), _text(",[")]
    for power, values in enumerate(sources.flux.T[1:]):
        parts += [*[comma][:power], *_scientific(values, sources.digits)]
    parts.append(_text(f"],false,{reference}"))
    if sources.shape is None:
        parts.append(_text(",,,"))
    else:
        for values in (sources.shape / [ARCSEC, ARCSEC, math.radians(1)]).T:
            parts += [comma, *_scientific(values, sources.digits)]
    rows = np.hstack([np.broadcast_to(part, (count, part.shape[1])) for part in (*parts, _text("\n"))])
    return rows.tobytes().replace(bytes([_BLANK]), b"")


def write_source_list(path: Path, batches: Iterable[Sources], reference: float) -> None:
    written, frequency = 0, repr(float(reference))
    with path.open("wb") as file:
        file.write(HEADER.format(frequency).encode())
        for sources in batches:
            if len(sources.ra):
                file.write(_rows(sources, written, frequency))
                written += len(sources.ra)
