"""Opening and closing casacore tables for writing, so that a full disk is an error and not a crash.

casacore aborts the whole process if it has no room for a table's description, and also if it cannot
save a table as it frees it.
"""

import ctypes
import errno
import os
import resource
import shutil
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from casacore import tables

from pfb_airi.errors import InputError, ResourceError

_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_PROBE_BYTES = 2**16
# Casacore's words when a write fills the disk; the cause that it adds to them is that of an earlier error.
_SHORT_WRITE = "write error"


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def description_bytes(path: Path) -> int:
    """Room for a table's description, and for the indices of a few more columns."""
    return sum(file.stat().st_size for file in path.glob("table.dat")) + 2**13


def require_room(path: Path, needed: float, largest_file: float = 0) -> None:
    """Refuse to start on `path` unless its disk has `needed` bytes, and allows a file of this size."""
    if needed > (free := free_bytes(path if path.exists() else path.parent)):
        raise ResourceError(
            f"the disk is too full for {path}: it needs {needed / 1e6:,.1f} MB and has {free / 1e6:,.1f} MB"
        )
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if limit != resource.RLIM_INFINITY and largest_file > limit:
        raise ResourceError(
            f"cannot write {path}: files on the disk are limited to {limit:,} bytes (ulimit -f)"
        )


@contextmanager
def write_errors(path: Path) -> Iterator[None]:
    """Turn casacore's errors into ours."""
    try:
        yield
    except RuntimeError as error:
        if any(cause in str(error) for cause in (*_NO_ROOM, _SHORT_WRITE)):
            raise ResourceError(f"cannot write to {path}; is the disk full? {error}") from error
        raise InputError(f"cannot write to {path}: {error}") from error


def _unsaved_tile_bytes(table: Any) -> int:
    total = 0
    for info in table.getdminfo().values():
        cubes = [cube for cube in info["SPEC"].get("HYPERCUBES", {}).values() if len(cube["CubeShape"])]
        whole = sum(
            cube["BucketSize"] * np.prod(-(-cube["CubeShape"] // cube["TileShape"])) for cube in cubes
        )
        if files := list(Path(table.name()).glob(f"table.f{info['SEQNR']}_TSM*")):
            total += max(0, int(whole) - sum(file.stat().st_size for file in files))
    return total


def require_room_to_save(table: Any) -> None:
    """Take the space that saving needs, and give it back. Only a real write shows a quota."""
    folder, tiles = Path(table.name()), _unsaved_tile_bytes(table)
    with tempfile.TemporaryFile(dir=folder) as probe:
        probe.write(bytes(description_bytes(folder)))
        for _ in range(0, tiles, _PROBE_BYTES):
            probe.write(bytes(_PROBE_BYTES))


def _close(table: Any) -> None:
    try:
        require_room_to_save(table)
        table.close()
    except BaseException:
        # The table is not saved, so it must never be freed, not even when Python exits.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(table))
        raise


@contextmanager
def closing(table: Any) -> Iterator[Any]:
    """Close the table afterwards. If the work failed, that is the error to report."""
    try:
        yield table
    except BaseException:
        with suppress(OSError, RuntimeError):
            _close(table)
        raise
    _close(table)


def require_writable(path: Path) -> None:
    # The mode is checked as well, because root may write to anything.
    if not all(
        os.access(item, os.W_OK) and item.stat().st_mode & 0o222 for item in (path, path / "table.dat")
    ):
        raise InputError(f"{path} is read-only")


@contextmanager
def locked_for_writing(path: Path) -> Iterator[Any]:
    require_writable(path)
    try:
        table = tables.table(str(path), readonly=False, ack=False, lockoptions="permanent")
    except RuntimeError as error:
        raise InputError(f"cannot write to {path}; is it locked by another program? {error}") from error
    with write_errors(path), closing(table):
        if not (table.haslock() or table.lock(nattempts=1)):
            raise InputError(f"cannot write to {path}: it is locked by another program")
        yield table


def discard(folder: Path) -> None:
    """Remove a folder of our own, and free its space even if an unsaved table still has its files open."""
    for file in folder.rglob("table.f*"):
        with suppress(OSError):
            if not file.is_symlink() and file.stat().st_nlink == 1:
                os.truncate(file, 0)
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def discarding(folder: Path) -> Iterator[None]:
    """Remove a folder of our own tables afterwards."""
    try:
        yield
    except BaseException as error:
        # A table that a signal caught as it opened must be freed while its folder is still there.
        traceback.clear_frames(error.__traceback__)
        raise
    finally:
        discard(folder)
