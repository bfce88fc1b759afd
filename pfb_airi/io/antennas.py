"""Antenna tables as text: X Y Z in ITRF metres, then optionally a diameter and a name."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pfb_airi.errors import InputError
from pfb_airi.io.ms_create import Antennas

DEFAULT_DIAMETER = 12.0
# A hash starts a comment, unless it is in a name or is a spreadsheet's error, such as #N/A or #REF!.
_BEFORE_COMMENT = re.compile(r'(?:"[^"]*"|[A-Za-z]#|#N/A|#[A-Z/0]+[!?]|[^#])*')
_DIAMETER = re.compile(r"[-+]?(?!0\d)(\d+|\d*\.\d*(e[-+]?\d+)?) ?m?", re.I)
_HEADINGS = {"diameter": re.compile("dia|dish", re.I), "name": re.compile("name|ant|station|pad|id", re.I)}


@dataclass(frozen=True)
class _Line:
    number: int
    position: list[float]
    rest: list[str]  # the fields after Z
    quoted: bool  # whether the first of those is in quotes although the numbers are not


def _number(word: str) -> float:
    try:
        return float(word.strip('"').replace("−", "-"))
    except ValueError:
        return math.nan


def _fields(line: str) -> list[str]:
    """With their quotes. Where commas, semicolons or tabs part them, a name may have spaces in it."""
    line = _BEFORE_COMMENT.findall(line)[0].strip(" \t,;")
    marks = [mark for mark in ";,\t" if line.count(mark) >= 3]
    for mark in [*marks[:1], r"\s,;"]:
        fields = [field.strip() for field in re.findall(rf'(?:"[^"]*"|[^{mark}])+', line)]
        if not any(re.match(r"-?[\d.]+\s+(?!m$)", field) for field in fields[:4]):
            break  # otherwise spaces part some of the fields too
    if mark in ";," and re.match(rf"(?:[^{mark}]+{mark}){{3}}\s*{mark}", line):
        return [*fields[:3], "", *filter(None, fields[3:])]  # the cell after Z is empty
    return fields


def _fourth_column(path: Path, lines: list[_Line], heading: str) -> str | None:
    """Whether whole numbers after Z are diameters or names, from the heading or from the whole column.

    None means that each line is read in the usual order, with the diameter first.
    """
    if kind := next((kind for kind, pattern in _HEADINGS.items() if pattern.search(heading)), None):
        return kind
    column = [line.rest[0] for line in lines if line.rest and line.rest[0] and not line.quoted]
    if not all(map(_DIAMETER.fullmatch, column)):
        return "name"
    # Numbers that repeat cannot be names, and neither can numbers that have a name after them.
    seconds = [line.rest[1] for line in lines if len(line.rest) > 1]
    if len(set(column)) < len(column) or not column or not all(map(str.isdecimal, column)):
        return None
    if len(set(seconds)) == len(lines) and not all("." in word for word in seconds):
        return None
    raise InputError(
        f"{path}, line {lines[0].number}: {column[0]} may be a diameter or a name: write a diameter as "
        f'{column[0]}.0 and a name as "{column[0]}", or add a heading such as X Y Z name'
    )


def _diameter_and_name(path: Path, line: _Line, column: str | None) -> tuple[float, str]:
    first, second = [*line.rest, "", ""][:2]
    is_diameter = _DIAMETER.fullmatch(first) and not line.quoted and (column != "name" or "." in first)
    if is_diameter or not first or column == "diameter":
        size, name = first, second
    else:
        size, name = second if _DIAMETER.fullmatch(second) else "", first
    diameter = _number(size.removesuffix("m")) if size else DEFAULT_DIAMETER
    if not 0 < diameter < math.inf:
        raise InputError(f"{path}, line {line.number}: {size!r} is not a diameter in metres")
    return diameter, name


def read_antennas(path: Path) -> Antennas:
    lines, heading = list[_Line](), ""
    for number, text in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        fields = _fields(text)
        values = [_number(field) for field in fields]
        numbers = sum(bool(re.fullmatch(r'[-+−"]*\d[-+\d.,e"]*', field, re.I)) for field in fields)
        if not lines and numbers < 2:  # a title, or the headings
            headings = _fields(re.sub(r"\(.*?\)|\[.*?\]", "", text).lstrip("# "))
            if len(headings) > 3 and re.search(r"(\b|_)z(\b|_)", headings[2], re.I):
                heading = headings[3]
        elif fields:
            if len(fields) < 3 or not 6.3e6 < math.hypot(*values[:3]) < 6.4e6:
                raise InputError(
                    f"{path}, line {number}: expected the ITRF X Y Z of a place on Earth, in metres and "
                    f"with decimal points, but found {text.strip()!r}"
                )
            quoted = len(fields) > 3 and fields[3].startswith('"') and not fields[0].startswith('"')
            rest = [re.sub(r'^"(.*)"$', r"\1", field).replace('""', '"') for field in fields[3:]]
            lines.append(_Line(number, values[:3], rest, quoted))
    if len(lines) < 2:
        raise InputError(f"{path} lists fewer than two antennas as X Y Z")
    column = _fourth_column(path, lines, heading)
    diameters, names = zip(*(_diameter_and_name(path, line, column) for line in lines), strict=True)
    return Antennas(
        np.array([line.position for line in lines]),
        list(diameters),
        [name or f"A{index:03d}" for index, name in enumerate(names)],
    )
