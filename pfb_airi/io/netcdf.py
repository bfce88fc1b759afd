"""netCDF-4 files through h5py: HDF5 files whose arrays are tied to named dimensions.

h5netcdf reads them. It is not used to write them, because it cannot make one array a view of
another, and it is slow with the thousands of arrays of a spectral cube.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable."  # the format fixes these words


def reading(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r", locking=False)  # a finished store never changes; Lustre may lack locks
    except OSError:
        # If this process has the file open already, as xarray leaves it, HDF5 demands the same locking.
        return h5py.File(path, "r")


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
def writing(path: Path, mode: str) -> Iterator[h5py.File]:
    """Open a file that is being made, in mode "w" or "r+"."""
    with _Target(path, "r+" if mode == "r+" else "w+") as target:
        try:
            with h5py.File(target, mode, track_order=True) as file:
                yield file
        finally:
            if target.failure:
                raise target.failure


def group(parent: h5py.Group, name: str) -> h5py.Group:
    """The group at this path, made if it is missing. netCDF expects groups to keep their order."""
    for step in name.strip("/").split("/"):
        parent = parent[step] if step in parent else parent.create_group(step, track_order=True)
    return parent


def _name_axes(parent: h5py.Group, array: h5py.Dataset, axes: tuple[str, ...]) -> h5py.Dataset:
    for index, (axis, length) in enumerate(zip(axes, array.shape, strict=True)):
        if axis in parent:
            dimension = parent[axis]
        else:
            dimension = parent.create_dataset(axis, (length,), ">f4")  # never written, so it takes no space
            dimension.make_scale(f"{_ONLY_A_DIMENSION}{length:10}")
        h5py.h5ds.attach_scale(array.id, dimension.id, index)
    return array


def add_coordinate(parent: h5py.Group, name: str, values: Any, **attributes: Any) -> None:
    """A dimension with a value at each index. It must be added before the arrays that use it."""
    array = parent.create_dataset(name, data=values)
    array.make_scale(name)
    array.attrs.update(attributes)


def add_array(
    parent: h5py.Group, name: str, axes: dict[str, int], dtype: Any, **attributes: Any
) -> h5py.Dataset:
    """An empty array, whose `axes` are given by name and length."""
    array = parent.create_dataset(name, tuple(axes.values()), dtype)
    array.attrs.update(attributes)
    return _name_axes(parent, array, tuple(axes))


def add_view(
    parent: h5py.Group, name: str, source: h5py.Dataset, axes: tuple[str, ...], **attributes: Any
) -> None:
    """Add a virtual dataset, which shows another array of the same file and takes no space."""
    layout = h5py.VirtualLayout(source.shape, source.dtype)
    layout[...] = h5py.VirtualSource(".", source.name, source.shape)  # "." is this file, under any name
    _name_axes(parent, parent.create_virtual_dataset(name, layout), axes).attrs.update(attributes)
