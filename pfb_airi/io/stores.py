"""The visibility and grid stores: single netCDF-4 files, laid out as docs/formats.md says."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np

from pfb_airi.core import Array, Band, Direction, Geometry, Visibilities
from pfb_airi.errors import InputError
from pfb_airi.version import VERSION

FORMAT_VERSION = 1
MOST_CHANNELS = 2**16 - 1  # of a part, since the gridder takes no more in one call
VIS, GRID = "pfb-airi visibilities", "pfb-airi grid"


@dataclass(frozen=True)
class Observation:
    """What the images' headers say about the data."""

    centre: Direction
    pointing: Direction
    telescope: str = ""
    target: str = ""
    start: float = 0.0  # MJD seconds, UTC
    spectral_frame: str = "TOPOCENT"
    dish: float = 0.0  # metres
    stokes_convention: str = "mean"
    pointings: int = 1  # how many distinct ones the sets have; `pointing` is the first

    @staticmethod
    def from_dict(values: dict[str, Any]) -> "Observation":
        directions: dict[str, Any] = {name: Direction(**values[name]) for name in ("centre", "pointing")}
        return Observation(**values | directions)


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of one part of a store."""

    part: str
    start: int
    stop: int
    channels: int

    @property
    def samples(self) -> int:
        return (self.stop - self.start) * self.channels


def band_group(band: int) -> str:
    return f"band{band:04d}"


def _open(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r", locking=False)  # a finished store never changes; Lustre may lack locks
    except OSError:
        # If this process has the file open already, as xarray leaves it, HDF5 demands the same locking.
        return h5py.File(path, "r")


def _format_of(path: Path) -> str | None:
    try:
        with _open(path) as file:
            return str(file.attrs.get("format"))
    except OSError:
        return None


def check_replaceable(path: Path, kind: str) -> None:
    if path.exists() and _format_of(path) != kind:
        raise InputError(f"{path} exists and is not a store of this kind, so it will not be replaced")


class _Target(io.FileIO):
    """A file that keeps a full disk from HDF5, which crashes if it cannot write its own records.

    Writes of arrays fail as usual. Other failures are remembered, to be raised once it has closed.
    """

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        rest = view
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        if self.failure and len(view) > 2**17:
            raise self.failure
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = error
            return 0


@contextmanager
def writing(path: Path, mode: str) -> Iterator[h5netcdf.File]:
    """Open a store that is being made, in mode "w" or "r+"."""
    with _Target(path, "r+" if mode == "r+" else "w+") as target:
        try:
            with h5py.File(target, mode, track_order=True) as raw, h5netcdf.File(raw, mode) as file:
                yield file
        finally:
            if target.failure:
                raise target.failure


def describe(file: h5netcdf.File, kind: str, fingerprint: str, description: dict[str, Any]) -> None:
    file.attrs.update(
        format=kind,
        format_version=FORMAT_VERSION,
        pfb_airi_version=VERSION,
        fingerprint=fingerprint,
        description=json.dumps(description),
    )


def create_part(
    file: h5netcdf.File, name: str, rows: int, frequency: Array, with_data: bool
) -> h5netcdf.Group:
    part = file.create_group(name)
    part.dimensions = {"row": rows, "frequency": len(frequency), "axis": 3}
    part.create_variable("frequency", ("frequency",), data=frequency).attrs["units"] = "Hz"
    part.create_variable("uvw", ("row", "axis"), np.float64).attrs["units"] = "m"
    part.create_variable("weight", ("row", "frequency"), np.float32)
    if with_data:
        for component in ("real", "imag"):  # netCDF has no complex type
            part.create_variable(component, ("row", "frequency"), np.float32).attrs["units"] = "Jy"
    return part


def write_rows(part: h5netcdf.Group, start: int, samples: Visibilities) -> None:
    rows = slice(start, start + len(samples.uvw))
    part["uvw"][rows], part["weight"][rows] = samples.uvw, samples.weight
    if samples.data is not None:
        part["real"][rows], part["imag"][rows] = samples.data.real, samples.data.imag


def write_image(
    file: h5netcdf.File, band: int, name: str, image: Array, axes: tuple[str, str] = ("y", "x")
) -> None:
    group = file[band_group(band)]
    for axis, length in zip(axes, image.shape, strict=True):
        if axis not in group.dimensions:
            group.dimensions[axis] = length
    group.create_variable(name, axes, data=image.astype(np.float32, copy=False))


def band_rows(path: Path, band: int, limit: int) -> list[Rows]:
    """A band's rows, in runs of at most about `limit` samples."""
    runs = []
    with _open(path) as file:
        for name, part in sorted(file.get(band_group(band), {}).items()):
            if name.startswith("part"):
                count, channels = part["weight"].shape
                edges = (
                    np.linspace(0, count, min(count, -(-count * channels // limit)) + 1).astype(int).tolist()
                )
                runs += [Rows(part.name, *span, channels) for span in zip(edges, edges[1:], strict=False)]
    return runs


def read_weights(path: Path, rows: Rows) -> Visibilities:
    with _open(path) as file:
        part, span = file[rows.part], slice(rows.start, rows.stop)
        weight = part["weight"][span]
        if "scale_factor" in part["weight"].attrs:
            weight *= np.float32(np.ravel(part["weight"].attrs["scale_factor"])[0])
        return Visibilities(part["uvw"][span], part["frequency"][:], weight)


def read_data(path: Path, rows: Rows) -> Array:
    data = np.empty((rows.stop - rows.start, rows.channels), np.complex64)
    with _open(path) as file:
        data.real = file[rows.part]["real"][rows.start : rows.stop]
        data.imag = file[rows.part]["imag"][rows.start : rows.stop]
    return data


def _description(path: Path, kind: str, step: str) -> tuple[str, dict[str, Any]]:
    if _format_of(path) != kind:
        raise InputError(f"{path} is not a whole store written by `pfb-airi {step}`")
    with _open(path) as file:
        if (version := int(np.ravel(file.attrs["format_version"])[0])) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, which needs a newer pfb-airi")
        return str(file.attrs["fingerprint"]), json.loads(file.attrs["description"])


@dataclass(frozen=True)
class VisStore:
    path: Path
    fingerprint: str  # changes with the visibilities
    observation: Observation
    bands: list[Band]  # only frequency, bandwidth, samples and noise_is_bound are known yet
    longest_baseline: float  # wavelengths

    @staticmethod
    def open(path: Path) -> "VisStore":
        fingerprint, found = _description(path, VIS, "init")
        bands = [Band(**band) for band in found["bands"]]
        return VisStore(
            path, fingerprint, Observation.from_dict(found["observation"]), bands, found["longest_baseline"]
        )

    def description(self) -> dict[str, Any]:
        bands = [asdict(band) for band in self.bands]
        return {
            "observation": asdict(self.observation),
            "bands": bands,
            "longest_baseline": self.longest_baseline,
        }


@dataclass(frozen=True)
class GridStore:
    path: Path
    fingerprint: str  # changes with the visibilities and with the options of `grid`
    observation: Observation
    bands: list[Band]
    geometry: Geometry

    @staticmethod
    def open(path: Path) -> "GridStore":
        fingerprint, found = _description(path, GRID, "grid")
        observation = Observation.from_dict(found["observation"])
        geometry = Geometry(found["width"], found["height"], found["cell"], observation.centre)
        return GridStore(path, fingerprint, observation, [Band(**band) for band in found["bands"]], geometry)

    def description(self) -> dict[str, Any]:
        grid = {name: getattr(self.geometry, name) for name in ("width", "height", "cell")}
        return grid | {
            "observation": asdict(self.observation),
            "bands": [asdict(band) for band in self.bands],
        }

    def image(self, band: int, name: str) -> Array:
        """`dirty`, `psf`, `signal_density` or `noise_density` of a band; zeros if it has no data."""
        if not self.bands[band].samples:
            return np.zeros(self.geometry.shape, np.float32)
        with _open(self.path) as file:
            return file[band_group(band)][name][:]
