"""A hidden folder inside a stored table, for work that must take effect whole or not at all.

The draft is a second table. It has copies of the files of some storage managers, and links to the
others. Columns are changed in the copies, which then replace the originals by being renamed.
"""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfb_airi.io import ms_disk
from pfb_airi.io.ms_cells import manager_files

_PREFIX = ".pfb-airi-draft-"
# An empty file with this name and a storage manager's number records that this run added the manager.
_ADDED = "added-"
_RESERVE = "reserve"


@dataclass(frozen=True)
class Draft:
    folder: Path

    def note_added(self, manager: int) -> None:
        """Record a new storage manager, whose files are left behind if the run is killed."""
        (self.folder / f"{_ADDED}{manager}").touch()

    def free_reserve(self) -> None:
        """Give back the space that was held for saving the table's description."""
        (self.folder / _RESERVE).unlink(missing_ok=True)

    def copy(self, managers: Collection[int]) -> None:
        """Make the second table. It makes its own lock file: even reading ours would release our lock."""
        stored = self.folder.parent
        copied = {file for number in managers for file in manager_files(stored, number)}
        for file in stored.glob("table.*"):
            if file in copied or file.name in ("table.dat", "table.info"):
                shutil.copy(file, self.folder / file.name)
                with suppress(OSError):  # only root may give a file away, but members may keep its group
                    os.chown(self.folder / file.name, -1, file.stat().st_gid)
                    os.chown(self.folder / file.name, file.stat().st_uid, -1)
            elif file.name != "table.lock":
                (self.folder / file.name).symlink_to(file)

    def _changed(self) -> list[Path]:
        return [file for file in self.folder.glob("table.f*") if not file.is_symlink()]

    def sync(self) -> None:
        """Put the copies on the disk itself, so that a power cut cannot take both them and the originals."""
        for file in self._changed():
            with file.open("rb") as opened:
                os.fsync(opened.fileno())

    def replace_originals(self) -> None:
        # A manager's index, table.fN, sorts first and goes last, so it never points to missing values.
        for file in sorted(self._changed(), reverse=True):
            file.replace(self.folder.parent / file.name)


def _clear_killed_runs(path: Path, table: Any) -> None:
    used = {info["SEQNR"] for info in table.getdminfo().values()}
    for folder in path.glob(f"{_PREFIX}*"):
        for number in {int(note.name.removeprefix(_ADDED)) for note in folder.glob(f"{_ADDED}*")} - used:
            for file in manager_files(path, number):
                file.unlink()
        ms_disk.discard(folder)


@contextmanager
def drafting(path: Path, table: Any) -> Iterator[Draft]:
    """The caller holds the lock of `table`, so any other draft in it is that of a killed run."""
    _clear_killed_runs(path, table)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=path))
    with ms_disk.discarding(folder):
        shutil.copymode(path, folder)  # whoever may write to the set may clear it away
        (folder / _RESERVE).write_bytes(os.urandom(2 * ms_disk.description_bytes(path)))
        yield Draft(folder)
