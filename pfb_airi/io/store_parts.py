"""Writing the visibilities of a store: a group of rows for each window, and its part of each band."""

from dataclasses import dataclass

import h5py
import numpy as np

from pfb_airi.core import Array
from pfb_airi.io import netcdf, stores
from pfb_airi.io.stores import Rows, VisStore

_COPIED_ROWS = 2**18  # the most rows that are copied in one call


@dataclass(frozen=True)
class KeptCorrelations:
    """What a window's parts hold besides Stokes I."""

    names: tuple[str, ...]
    hands: tuple[int, ...]  # the indices of the parallel hands among them
    weights_by_channel: bool


def _pairs(values: Array) -> Array:
    """netCDF has no complex type, so the real and imaginary parts lie along a last axis."""
    return np.ascontiguousarray(values, np.complex64)[..., None].view(np.float32)


class _Arrays:
    """The arrays of one group, which are filled together from the first row on."""

    def __init__(self, group: h5py.Group, **lengths: int) -> None:
        self.group, self.lengths, self.rows = group, lengths, 0
        self.arrays: dict[str, h5py.Dataset] = {}

    def _add(self, name: str, axes: str, dtype: type = np.float32, **attributes: str) -> None:
        shape = {axis: self.lengths[axis] for axis in axes.split()}
        self.arrays[name] = netcdf.add_array(self.group, name, shape, dtype, **attributes)

    def append(self, **values: Array) -> None:
        """Add the next rows, of every array."""
        (count,) = {len(values[name]) for name in self.arrays}
        for name, array in self.arrays.items():
            block = _pairs(values[name]) if np.iscomplexobj(values[name]) else values[name]
            array[self.rows : self.rows + count] = np.ascontiguousarray(block, array.dtype)
        self.rows += count


class RowGroup(_Arrays):
    """What is the same for all the channels of a window: UVW, time and antennas."""

    def __init__(self, file: h5py.File, name: str, rows: int, with_baselines: bool = True) -> None:
        super().__init__(netcdf.group(file, name), row=rows, axis=3)
        self._add("uvw", "row axis", np.float64, units="m")
        if with_baselines:
            self._add("time", "row", np.float64, units="s", comment="UTC, from the start of MJD 0")
            self._add("antenna1", "row", np.int32)
            self._add("antenna2", "row", np.int32)


class _Part(_Arrays):
    """Stokes I of one window's channels in one band."""

    def __init__(
        self, name: str, rows: h5py.Group, frequency: Array, set_index: int, correlations: tuple[str, ...]
    ) -> None:
        group, uvw = netcdf.group(rows.parent, name), rows["uvw"]
        super().__init__(
            group, row=len(uvw), frequency=len(frequency), correlation=len(correlations), complex=2
        )
        group.attrs.update(rows=rows.name, set_index=set_index, correlations=" ".join(correlations))
        netcdf.add_coordinate(group, "frequency", frequency, units="Hz")
        netcdf.add_view(group, "uvw", uvw, ("row", "axis"), units="m")
        self._add("weight", "row frequency")
        self._add("real", "row frequency", units="Jy")
        self._add("imag", "row frequency", units="Jy")


class VisPart(_Part):
    """A part of a visibility store. If there is only one correlation, Stokes I already holds it."""

    def __init__(
        self, name: str, rows: RowGroup, frequency: Array, set_index: int, kept: KeptCorrelations
    ) -> None:
        super().__init__(name, rows.group, frequency, set_index, kept.names)
        if len(kept.names) > 1:
            self.group.attrs["hands"] = " ".join(kept.names[hand] for hand in kept.hands)
            self._add("data", "row frequency correlation complex", units="Jy")
            self._add("data_weight", f"row {'frequency' if kept.weights_by_channel else ''} correlation")
            self._add("flag", "row frequency correlation", np.uint8)


def _copy_rows(source: h5py.Group, file: h5py.File, name: str) -> h5py.Group:
    if name not in file:
        rows = RowGroup(file, name, len(source["uvw"]), with_baselines="time" in source)
        for start in range(0, len(source["uvw"]), _COPIED_ROWS):
            rows.append(**{array: source[array][start : start + _COPIED_ROWS] for array in rows.arrays})
    return file[name]


class GridPart(_Part):
    """The part of a grid store that is made from the part of `vis` that `rows` belongs to."""

    def __init__(self, file: h5py.File, vis: VisStore, rows: Rows, band: int, stokes: str) -> None:
        self.vis = vis
        if "sets" not in file.attrs:
            stores.describe_sets(file, vis.sets)
        with netcdf.reading(vis.path) as opened:
            source = opened[rows.part]
            # In version 1 each part has rows of its own.
            name = source.attrs.get("rows", f"rows{rows.part.rpartition('part')[2]}")
            kept = source.attrs.get("correlations", "I") if stokes == "I" else stokes
            hands = tuple(source.attrs.get("hands", kept).split()) if stokes == "I" else (stokes,)
            self.hands = [kept.split().index(hand) for hand in hands]
            row_group = _copy_rows(opened[rows.row_group], file, name)
            super().__init__(
                stores.in_band(rows.part, band), row_group, source["frequency"][:], rows.set_index, hands
            )
            self._add("natural_weight", "row frequency")
            if len(hands) == 2:
                self._add("hand_difference", "row frequency complex", units="Jy")
                self._add("hand_weight_ratio", "row frequency" if source["data_weight"].ndim == 3 else "row")

    def _hands(self, rows: Rows, natural: Array) -> dict[str, Array]:
        """Half the hands' difference, and their weights' ratio. With Stokes I, these give back each hand."""
        if len(self.hands) < 2:
            return {}
        with netcdf.reading(self.vis.path) as file:
            data = stores.read_complex(file[rows.part]["data"], rows)
            weight = file[rows.part]["data_weight"][rows.span]
        first, second = self.hands
        with np.errstate(all="ignore"):
            difference, ratio = data[..., first] - data[..., second], weight[..., first] / weight[..., second]
            difference *= np.float32(0.5)
        difference[natural == 0] = 0
        ratio[~((ratio > 1e-30) & (ratio < 1e30))] = 1
        return {"hand_difference": difference, "hand_weight_ratio": ratio}

    def write(self, rows: Rows, data: Array, imaging_weight: Array, natural_weight: Array) -> None:
        """Add the next `rows`, given their Stokes parameter."""
        self.append(
            weight=imaging_weight,
            natural_weight=natural_weight,
            real=data.real,
            imag=data.imag,
            **self._hands(rows, natural_weight),
        )
