"""Making a new Measurement Set: one field, one window, and linear feeds."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from casacore import tables

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io import ms_disk
from pfb_airi.io.atomic import partial_name
from pfb_airi.io.ms_tables import open_table
from pfb_airi.io.stores import Observation

MARK = "PFB_AIRI_SIMULATION"  # this keyword marks our simulations, which a new one may replace
_XX = 9  # casacore's code for it, which those of XY, YX and YY follow
_EMPTY_BYTES, _EMPTY_FILE_BYTES = 2**20, 2**16  # more than a set with no rows takes, and its largest file


@dataclass(frozen=True)
class Antennas:
    positions: Array  # [antenna, 3], ITRF metres
    diameters: list[float]
    names: list[str]


def check_replaceable(path: Path) -> None:
    if not path.exists():
        return
    with suppress(InputError), open_table(path) as table:
        if table.getkeywords().get(MARK) == path.name and not path.is_symlink():
            return
    raise InputError(f"{path} exists and was not written there by `simulate`, so it will not be replaced")


def _subtables(
    antennas: Antennas,
    observation: Observation,
    frequency: Array,
    width: float,
    duration: float,
    hands: list[int],
) -> dict[str, dict[str, Any]]:
    count, widths = len(antennas.names), np.full((1, len(frequency)), width)
    centre = np.array([[[observation.centre.ra, observation.centre.dec]]])
    return {
        "ANTENNA": {
            "POSITION": antennas.positions,
            "OFFSET": np.zeros((count, 3)),
            "DISH_DIAMETER": antennas.diameters,
            "NAME": antennas.names,
            "STATION": antennas.names,
            "MOUNT": ["ALT-AZ"] * count,
            "TYPE": ["GROUND-BASED"] * count,
        },
        "FEED": {
            "ANTENNA_ID": np.arange(count),
            "SPECTRAL_WINDOW_ID": np.full(count, -1),
            "INTERVAL": np.full(count, 1e30),
            "NUM_RECEPTORS": np.full(count, 2),
            "BEAM_OFFSET": np.zeros((count, 2, 2)),
            "POLARIZATION_TYPE": np.array([["X", "Y"]] * count),
            "POL_RESPONSE": np.array([np.eye(2, dtype=complex)] * count),
            "RECEPTOR_ANGLE": np.zeros((count, 2)),
        },
        "FIELD": {
            "NAME": [observation.target],
            **dict.fromkeys(("PHASE_DIR", "DELAY_DIR", "REFERENCE_DIR"), centre),
        },
        "SPECTRAL_WINDOW": {
            "CHAN_FREQ": frequency[None],
            **dict.fromkeys(("CHAN_WIDTH", "EFFECTIVE_BW", "RESOLUTION"), widths),
            "NUM_CHAN": [len(frequency)],
            "REF_FREQUENCY": [frequency[0]],
            "TOTAL_BANDWIDTH": [widths.sum()],
            "MEAS_FREQ_REF": [5],
        },
        "POLARIZATION": {
            "NUM_CORR": [len(hands)],
            "CORR_TYPE": np.array([hands]) + _XX,
            "CORR_PRODUCT": np.array([[divmod(index, 2) for index in hands]]),
        },
        "DATA_DESCRIPTION": {"SPECTRAL_WINDOW_ID": [0], "POLARIZATION_ID": [0]},
        "OBSERVATION": {
            "TELESCOPE_NAME": [observation.telescope],
            "TIME_RANGE": np.array([[observation.start, observation.start + duration]]),
        },
    }


@contextmanager
def creating(
    path: Path,
    antennas: Antennas,
    observation: Observation,
    frequency: Array,
    width: float,
    duration: float,
    cross_hands: bool = False,
) -> Iterator[Any]:
    """Yields the empty main table. The set appears at `path` when it is complete."""
    hands = [0, 1, 2, 3] if cross_hands else [0, 3]  # of XX, XY, YX and YY
    partial, shape = partial_name(path), [len(frequency), len(hands)]
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(partial, ignore_errors=True)
    # casacore aborts if it cannot make the empty tables, so the room for those is checked first.
    subtable_bytes = 32 * len(frequency) + 400 * len(antennas.names)
    ms_disk.require_room(path, _EMPTY_BYTES + subtable_bytes, _EMPTY_FILE_BYTES + subtable_bytes)
    columns = [
        tables.makearrcoldesc(name, value, 2, shape, "TiledColumnStMan", name, valuetype=kind)
        for name, value, kind in (("DATA", 0j, "complex"), ("FLAG", False, "boolean"))
    ]
    columns += [
        tables.makearrcoldesc(name, 0.0, 1, [len(hands)], options=5, valuetype="float")
        for name in ("WEIGHT", "SIGMA")
    ]
    with ms_disk.discarding(partial):
        # casacore remembers a table that it could not save by its path, so each attempt has its own.
        partial.mkdir()
        made = Path(tempfile.mkdtemp(dir=partial)) / path.name
        with (
            ms_disk.write_errors(path),
            ms_disk.closing(tables.default_ms(str(made), tables.maketabdesc(columns))) as main,
        ):
            main.putkeyword(MARK, path.name)
            main.putcolkeyword("UVW", "MEASINFO", {"type": "uvw", "Ref": "J2000"})
            for name, content in _subtables(antennas, observation, frequency, width, duration, hands).items():
                with ms_disk.closing(tables.table(str(made / name), readonly=False, ack=False)) as table:
                    table.addrows(len(next(iter(content.values()))))
                    for column, values in content.items():
                        table.putcol(column, values)
            yield main
        check_replaceable(path)
        shutil.rmtree(path, ignore_errors=True)
        made.rename(path)
