"""What the subtables of a Measurement Set say about the telescope and the spectral line."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pfb_airi.core import LIGHT_SPEED
from pfb_airi.io.ms_tables import open_table

_ON_EARTH = 6.3e6, 6.4e6  # the range of distances from its centre, in metres


@dataclass(frozen=True)
class Telescope:
    name: str
    antennas: tuple[str, ...] = ()  # their names, by number
    dish: float = 0.0  # the median diameter, in metres
    position: tuple[float, float, float] | None = None  # the antennas' mean: ITRF, in metres


def telescope(path: Path) -> Telescope:
    with open_table(path, "OBSERVATION") as table:
        name = table.getcell("TELESCOPE_NAME", 0).strip() if table.nrows() else ""
    with open_table(path, "ANTENNA") as table:
        if not table.nrows():
            return Telescope(name)
        names, diameters, positions = map(table.getcol, ("NAME", "DISH_DIAMETER", "POSITION"))
    # Unused rows hold zeros, and some converters leave offsets from the array's centre.
    radius = np.linalg.norm(positions, axis=1)
    real = positions[(radius > _ON_EARTH[0]) & (radius < _ON_EARTH[1])]
    centre = tuple(real.mean(axis=0).tolist()) if len(real) else None
    return Telescope(name, tuple(names), float(np.nan_to_num(np.median(diameters))), centre)


def shortest_wavelength(path: Path) -> float:
    with open_table(path, "SPECTRAL_WINDOW") as table:
        rows = [row for row in range(table.nrows()) if table.iscelldefined("CHAN_FREQ", row)]
        return LIGHT_SPEED / max([1.0, *(float(table.getcell("CHAN_FREQ", row).max()) for row in rows)])


def one_rest_frequency(frequencies: list[float]) -> float:
    """The frequency that all the known ones agree on; 0 if none is known, or if they are of several lines."""
    known = [frequency for frequency in frequencies if 0 < frequency < np.inf]
    return known[0] if known and max(known) < min(known) * (1 + 1e-6) else 0.0


def rest_frequency(path: Path, fields: list[int], spws: set[int]) -> float:
    """That of the line which the SOURCE table lists first for these fields and windows, or else 0."""
    with open_table(path) as table:
        # The table is optional, and programs that copy a set sometimes leave it behind.
        if "SOURCE" not in table.keywordnames():
            return 0.0
        if not Path(table.getkeyword("SOURCE").removeprefix("Table: ")).is_dir():
            return 0.0
    with open_table(path, "FIELD") as table:
        sources = table.getcol("SOURCE_ID")[fields]
    with open_table(path, "SOURCE") as table:
        if not table.nrows() or "REST_FREQUENCY" not in table.colnames():
            return 0.0
        # An id of -1 means every window in SOURCE, and no particular source in FIELD.
        applies = np.isin(table.getcol("SPECTRAL_WINDOW_ID"), [-1, *spws])
        applies &= np.isin(table.getcol("SOURCE_ID"), sources) | (sources < 0).all()
        rows = [row for row in np.flatnonzero(applies) if table.iscelldefined("REST_FREQUENCY", row)]
        firsts = [float(line) for row in rows for line in table.getcell("REST_FREQUENCY", row)[:1]]
    return one_rest_frequency(firsts)
