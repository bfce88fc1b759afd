"""PREFIX-gains.nc: the gains of a self-calibrated run, laid out as docs/self-calibration.md says."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pfb_airi.core import Array, Direction, Geometry
from pfb_airi.errors import InputError
from pfb_airi.io import netcdf
from pfb_airi.io.stores import GridStore, SourceSet
from pfb_airi.operators.gains import Calibration, GainTable, Peeled
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.sky import Components
from pfb_airi.version import VERSION

ENDING, FORMAT, FORMAT_VERSION = "gains.nc", "pfb-airi gains", 1


@dataclass(frozen=True, eq=False)
class SavedTable:
    """The gains of one set: in all its bands, or in one that was imaged alone."""

    set_index: int
    source: SourceSet
    table: GainTable
    peeled: Peeled


def _put(group: h5py.Group, name: str, axes: str, values: Array, **attributes: str) -> None:
    shape = dict(zip(axes.split(), values.shape, strict=True))
    netcdf.add_array(group, name, shape, values.dtype, **attributes)[...] = values


def _write_table(group: h5py.Group, table: GainTable, peeled: Peeled) -> None:
    netcdf.add_coordinate(group, "time", table.times.mean(axis=1), units="s", comment="UTC, from MJD 0")
    netcdf.add_coordinate(group, "frequency", table.frequencies.mean(axis=1), units="Hz")
    _put(group, "time_limits", "time limit", table.times, units="s")
    _put(group, "frequency_limits", "frequency limit", table.frequencies, units="Hz")
    _put(group, "solved", "time antenna", table.solved.astype(np.uint8))
    axes = "direction time frequency hand antenna"
    _put(group, "amplitude", axes, np.abs(table.values))
    _put(group, "phase", axes, np.angle(table.values), units="rad")
    group.attrs["peeled"] = json.dumps(asdict(peeled), default=np.ndarray.tolist)


def write_gains(
    path: Path, store: GridStore, calibrations: Iterable[Calibration], prefix: Path, run_id: str
) -> None:
    tables = [(index, table, item.peeled) for item in calibrations for index, table in item.tables.items()]
    with netcdf.writing(path, "w") as file:
        file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, pfb_airi_version=VERSION)
        file.attrs.update(prefix=json.dumps(prefix.name), run_id=run_id)
        for number, (index, table, peeled) in enumerate(tables):
            group = netcdf.group(file, f"table{number:04d}")
            group.attrs.update(set_index=index, set=json.dumps(asdict(store.sets[index])))
            _write_table(group, table, peeled)


def prefix_of(path: Path) -> str | None:
    """The name of the prefix that a file of gains was written for; None if it is not one."""
    try:
        with netcdf.reading(path) as file:
            return json.loads(file.attrs["prefix"]) if file.attrs.get("format") == FORMAT else None
    except OSError:
        return None


def _read_peeled(text: str) -> Peeled:
    found = json.loads(text)
    basis: dict[str, Any] = {
        name: np.array(item) if isinstance(item, list) else item for name, item in found["basis"].items()
    }
    widths = {"position": 2, "covariance": 3, "flux": len(basis["scales"])}
    sources = {name: np.reshape(found["sources"][name], (-1, width)) for name, width in widths.items()}
    geometry = found["geometry"] | {"centre": Direction(**found["geometry"]["centre"])}
    return Peeled(Components(**sources), SpectralBasis(**basis), Geometry(**geometry))


def _read_table(group: h5py.Group) -> SavedTable:
    source = SourceSet.from_dict(json.loads(group.attrs["set"]))
    values = (group["amplitude"][:] * np.exp(1j * group["phase"][:])).astype(np.complex64)
    table = GainTable(group["time_limits"][:], group["frequency_limits"][:], values, group["solved"][:] > 0)
    return SavedTable(int(group.attrs["set_index"]), source, table, _read_peeled(group.attrs["peeled"]))


def read_gains(path: Path, run_id: str | None) -> list[SavedTable]:
    """`run_id` is that of the images that the gains must belong to."""
    if not path.exists():
        raise InputError(f"there is no {path}: gains come from a run with --selfcal, given by its prefix")
    if prefix_of(path) is None:
        raise InputError(f"{path} is not a whole file of gains from pfb-airi")
    with netcdf.reading(path) as file:
        if (version := int(file.attrs["format_version"])) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, which needs a newer pfb-airi")
        if file.attrs["run_id"] != run_id:
            raise InputError(f"{path} and the model beside it come from different runs")
        return [_read_table(group) for group in file.values()]
