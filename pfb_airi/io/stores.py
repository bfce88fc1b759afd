"""The visibility and grid stores, laid out as docs/stores.md says: what they describe, and reading them."""

import json
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pfb_airi.core import Array, Band, Direction, Geometry, Visibilities
from pfb_airi.errors import InputError
from pfb_airi.io import netcdf
from pfb_airi.io.netcdf import writing as writing
from pfb_airi.version import VERSION

FORMAT_VERSION = 2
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
    rest_frequency: float = 0.0  # of the line; 0 if it is not known
    feed_angle: float | None = 0.0  # of the X feeds on the sky, east of north; None if it is not known
    position: tuple[float, float, float] | None = None  # of the array's centre: ITRF, in metres

    @staticmethod
    def from_dict(values: dict[str, Any]) -> Observation:
        directions: dict[str, Any] = {name: Direction(**values[name]) for name in ("centre", "pointing")}
        position: Any = values.get("position")
        return replace(Observation(**values | directions), position=position and tuple(position))


@dataclass(frozen=True)
class SourceSet:
    """A Measurement Set that a store was made from, or its fields at one position if it has several."""

    name: str
    observation: Observation  # its own centre and pointing, in the image's frame; the convention as applied
    antennas: tuple[str, ...]  # their names, by number
    column: str = ""  # that the data were read from

    @staticmethod
    def from_dict(values: dict[str, Any]) -> SourceSet:
        observation = Observation.from_dict(values["observation"])
        return SourceSet(values["name"], observation, tuple(values["antennas"]), values["column"])


@dataclass(frozen=True)
class Rows:
    """Consecutive rows of one part of a store."""

    part: str
    start: int
    stop: int
    channels: int
    set_index: int  # into the store's `sets`; 0 if it has none
    row_group: str  # holds the UVW, times and antennas; the parts of one window share it

    @property
    def samples(self) -> int:
        return (self.stop - self.start) * self.channels

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)


@dataclass(frozen=True)
class Correlations:
    """Data and weight are zero where a sample is flagged or cannot be used."""

    names: tuple[str, ...]  # such as XX and YY
    data: Array  # [row, channel, correlation], Jy, scaled so that Stokes I is the mean of the parallel hands
    weight: Array  # like `data`, the inverse complex variance


def band_group(band: int) -> str:
    return f"band{band:04d}"


def in_band(part: str, band: int) -> str:
    """The name of the same part in another band."""
    return f"/{band_group(band)}/{part.rpartition('/')[2]}"


def _format_of(path: Path) -> str | None:
    try:
        with netcdf.reading(path) as file:
            return str(file.attrs.get("format"))
    except OSError:
        return None


def _version(file: h5py.File) -> int:
    return int(np.ravel(file.attrs["format_version"])[0])


def check_replaceable(path: Path, kind: str) -> None:
    if path.exists() and _format_of(path) != kind:
        raise InputError(f"{path} exists and is not a store of this kind, so it will not be replaced")


def describe(file: h5py.File, kind: str, fingerprint: str, description: dict[str, Any]) -> None:
    file.attrs.update(
        format=kind,
        format_version=FORMAT_VERSION,
        pfb_airi_version=VERSION,
        fingerprint=fingerprint,
        description=json.dumps(description),
    )


def describe_sets(file: h5py.File, sets: list[SourceSet]) -> None:
    file.attrs["sets"] = json.dumps([asdict(source) for source in sets])


def write_image(
    file: h5py.File, band: int, name: str, image: Array, axes: tuple[str, str] = ("y", "x")
) -> None:
    group = netcdf.group(file, band_group(band))
    array = netcdf.add_array(group, name, dict(zip(axes, image.shape, strict=True)), np.float32)
    array[...] = image.astype(np.float32, copy=False)


def band_rows(path: Path, band: int, limit: int) -> list[Rows]:
    """A band's rows, in runs of at most about `limit` samples."""
    runs = []
    with netcdf.reading(path) as file:
        for name, part in sorted(file.get(band_group(band), {}).items()):
            if not name.startswith("part"):
                continue
            count, channels = part["weight"].shape
            if channels > MOST_CHANNELS:
                raise InputError(f"{path} has {channels} channels in one part: make it again with `init`")
            source = int(part.attrs.get("set_index", 0)), part.attrs.get("rows", part.name)
            edges = np.linspace(0, count, min(count, -(-count * channels // limit)) + 1).astype(int).tolist()
            runs += [Rows(part.name, start, stop, channels, *source) for start, stop in pairwise(edges)]
    return runs


def _array(path: Path, group: h5py.Group, name: str, what: str) -> h5py.Dataset:
    if name not in group:
        raise InputError(f"{path} holds no {what}: it comes from release 0.3, so run `init` and `grid` again")
    return group[name]


def _scaled(array: h5py.Dataset, rows: Rows) -> Array:
    values = array[rows.span]
    if "scale_factor" in array.attrs:
        values *= np.float32(np.ravel(array.attrs["scale_factor"])[0])
    return values


def read_complex(array: h5py.Dataset, rows: Rows) -> Array:
    """These rows of an array whose last axis is the real and the imaginary part."""
    return array[rows.span].view(np.complex64)[..., 0]


def read_weights(path: Path, rows: Rows) -> Visibilities:
    """The natural weights of a visibility store, or the imaging weights of a grid store."""
    with netcdf.reading(path) as file:
        part = file[rows.part]
        uvw = file[rows.row_group]["uvw"][rows.span]
        return Visibilities(uvw, part["frequency"][:], _scaled(part["weight"], rows))


def read_uvw(path: Path, rows: Rows) -> Array:
    with netcdf.reading(path) as file:
        return file[rows.row_group]["uvw"][rows.span]


def read_frequencies(path: Path, rows: Rows) -> Array:
    with netcdf.reading(path) as file:
        return file[rows.part]["frequency"][:]


def read_hand_names(path: Path, rows: Rows) -> tuple[str, ...]:
    """The correlations that a visibility store kept, the parallel hands of a grid store, or only I."""
    with netcdf.reading(path) as file:
        return tuple(file[rows.part].attrs.get("correlations", "I").split())


def hands_of(path: Path, rows: Rows, stokes_i: Array, count: int) -> list[Array]:
    """Stokes I as one hand, or as the two parallel hands of a grid store, which are alike if it has one."""
    with netcdf.reading(path) as file:
        if count == 1 or "hand_difference" not in file[rows.part]:
            return [stokes_i] * count
        difference = read_complex(file[rows.part]["hand_difference"], rows)
    return [stokes_i + difference, stokes_i - difference]


def read_data(path: Path, rows: Rows) -> Array:
    """Stokes I, [row, channel], in Jy."""
    data = np.empty((rows.stop - rows.start, rows.channels), np.complex64)
    with netcdf.reading(path) as file:
        data.real = _array(path, file[rows.part], "real", "visibilities")[rows.span]
        data.imag = file[rows.part]["imag"][rows.span]
    return data


def read_natural_weights(path: Path, rows: Rows) -> Array:
    """The inverse complex variance of Stokes I, [row, channel].

    In a grid store it is zero for the samples that the uv range or the pixel size excluded.
    """
    with netcdf.reading(path) as file:
        name = "weight" if file.attrs.get("format") == VIS else "natural_weight"
        return _scaled(_array(path, file[rows.part], name, "natural weights"), rows)


def read_baselines(path: Path, rows: Rows) -> tuple[Array, Array, Array]:
    """Each row's time in MJD seconds, and its two antennas as indices into its set's names."""
    with netcdf.reading(path) as file:
        time, first, second = (
            _array(path, file[rows.row_group], name, "times or antennas")[rows.span]
            for name in ("time", "antenna1", "antenna2")
        )
    return time, first, second


def read_correlations(path: Path, rows: Rows) -> Correlations:
    """All that a visibility store kept, or the parallel hands of a grid store; else only Stokes I.

    A grid store has both hands of a sample or neither, as Stokes I does.
    """
    with netcdf.reading(path) as file:
        part = file[rows.part]
        names = tuple(part.attrs.get("correlations", "I").split())
        if "data" in part:
            data = read_complex(part["data"], rows)
            weight = _scaled(part["data_weight"], rows).reshape(len(data), -1, len(names))
            used = (part["flag"][rows.span] == 0) & (weight > 0) & (weight < np.inf) & np.isfinite(data)
            # An unwritten cell reads as zeros. A zero beside other values is real, as in simulations.
            used &= data.any(axis=2, keepdims=True)
            return Correlations(names, np.where(used, data, 0), np.where(used, weight, 0))
        data, weight = read_data(path, rows)[..., None], read_natural_weights(path, rows)[..., None]
        if "hand_difference" in part:
            difference = read_complex(part["hand_difference"], rows)
            ratio = part["hand_weight_ratio"][rows.span].reshape(len(data), -1)
            data = data + np.stack([difference, -difference], axis=2)
            # The variance of Stokes I is a quarter of the sum of the hands' variances.
            weight = weight * np.stack([1 + ratio, 1 + 1 / ratio], axis=2) / 4
    return Correlations(names, np.where(weight > 0, data, 0), weight)


def _description(path: Path, kind: str, step: str) -> tuple[str, dict[str, Any]]:
    if _format_of(path) != kind:
        raise InputError(f"{path} is not a whole store written by `pfb-airi {step}`")
    with netcdf.reading(path) as file:
        if (version := _version(file)) > FORMAT_VERSION:
            raise InputError(f"{path} has format version {version}, which needs a newer pfb-airi")
        return str(file.attrs["fingerprint"]), json.loads(file.attrs["description"])


@dataclass(frozen=True)
class _Store:
    path: Path

    @cached_property
    def sets(self) -> list[SourceSet]:
        """Empty if the visibilities were read into a store of version 1."""
        with netcdf.reading(self.path) as file:
            found = json.loads(file.attrs.get("sets", "[]"))
        return list(map(SourceSet.from_dict, found))

    @property
    def has_baselines(self) -> bool:
        """Whether `read_baselines` can give times and antennas."""
        return bool(self.sets)


@dataclass(frozen=True)
class VisStore(_Store):
    fingerprint: str  # changes with the visibilities
    observation: Observation
    bands: list[Band]  # only frequency, bandwidth, samples and noise_is_bound are known yet
    longest_baseline: float  # wavelengths

    @staticmethod
    def open(path: Path) -> VisStore:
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
class GridStore(_Store):
    fingerprint: str  # changes with the visibilities and with the options of `grid`
    observation: Observation
    bands: list[Band]
    geometry: Geometry
    stokes: str = "I"  # the parameters whose images are written. Stokes I is always held.
    cube: bool = False  # whether the bands' images of each kind are written as one file
    primary_beam: str | None = None  # of a mosaic: the model that its operator applies to each pointing
    # Q, U and V have weights of their own, so each is held as further bands: see `band_of`.
    polarised_bands: list[Band] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)  # of `grid`, as they were recorded

    @staticmethod
    def open(path: Path) -> GridStore:
        fingerprint, found = _description(path, GRID, "grid")
        observation = Observation.from_dict(found["observation"])
        geometry = Geometry(found["width"], found["height"], found["cell"], observation.centre)
        bands, polarised = (
            [Band(**band) for band in found.get(key, [])] for key in ("bands", "polarised_bands")
        )
        products = found.get("products", {}) | {"options": found.get("options", {})}
        return GridStore(
            path, fingerprint, observation, bands, geometry, **products, polarised_bands=polarised
        )

    def description(self) -> dict[str, Any]:
        grid = {name: getattr(self.geometry, name) for name in ("width", "height", "cell")}
        return grid | {
            "observation": asdict(self.observation),
            "bands": [asdict(band) for band in self.bands],
            "products": {name: getattr(self, name) for name in ("stokes", "cube", "primary_beam")},
            "polarised_bands": [asdict(band) for band in self.polarised_bands],
        }

    @property
    def whole(self) -> GridStore:
        """The same store, with the bands of Stokes Q, U and V after those of I, as if they were all I."""
        return replace(self, bands=self.bands + self.polarised_bands, stokes="I", polarised_bands=[])

    def band_of(self, band: int, stokes: str) -> int:
        """The number in `whole` of one parameter of a band."""
        return band + len(self.bands) * ("I" + self.stokes.removeprefix("I")).index(stokes)

    @cached_property
    def has_data(self) -> bool:
        """Whether it holds the visibilities and their natural weights, which version 1 did not."""
        with netcdf.reading(self.path) as file:
            return "format_version" not in file.attrs or _version(file) > 1  # `grid` writes the version last

    def image(self, band: int, name: str) -> Array:
        """A band's `dirty`, `psf`, `signal_density`, `noise_density` or, in a mosaic, `sensitivity`.

        A band without data has zeros, and a sensitivity of 1 so that it can be divided by.
        """
        if not self.bands[band].samples:
            return np.full(self.geometry.shape, name == "sensitivity", np.float32)
        with netcdf.reading(self.path) as file:
            return file[band_group(band)][name][:]

    def sensitivity(self, band: int) -> Array:
        """What turns the sky into the flat-noise sky: 1, unless this is a mosaic."""
        return self.image(band, "sensitivity") if self.primary_beam else np.ones((), np.float32)
