"""Antenna tables as text: X Y Z in ITRF metres, then optionally a diameter and a name."""

import math
import re
from pathlib import Path

import numpy as np

from pfb_airi.errors import InputError
from pfb_airi.io.ms_create import Antennas

DEFAULT_DIAMETER = 12.0


def _number(word: str) -> float:
    try:
        return float(word.replace("−", "-"))
    except ValueError:
        return math.nan


def read_antennas(path: Path) -> Antennas:
    positions: list[list[float]] = []
    diameters, names = [], []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig", errors="replace").splitlines(), 1):
        words = re.findall(r'[^\s,;"]+', line.partition("#")[0])
        values = [_number(word) for word in words]
        if not words or (not positions and sum(map(math.isfinite, values)) < 2):
            continue  # blank, or a heading
        if len(words) < 3 or not 6.3e6 < math.hypot(*values[:3]) < 6.4e6:
            raise InputError(
                f"{path}, line {number}: expected the ITRF X Y Z of a place on Earth, in metres and "
                f"with decimal points, but found {line.strip()!r}"
            )
        sized = len(words) > 3 and values[3] > 0
        names.append((words[3 + sized :] or [f"A{len(positions):03d}"])[0])
        diameters.append(values[3] if sized else DEFAULT_DIAMETER)
        positions.append(values[:3])
    if len(positions) < 2:
        raise InputError(f"{path} lists fewer than two antennas as X Y Z")
    return Antennas(np.array(positions), diameters, names)
