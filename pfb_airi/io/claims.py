"""What a command may write: the names that it has locked, and the files that it must leave alone."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from pfb_airi.errors import InputError
from pfb_airi.io.locks import locked
from pfb_airi.io.provenance import is_earlier_result

log = logging.getLogger(__name__)


def _among(path: Path, others: Iterable[Path]) -> bool:
    return path.resolve() in map(Path.resolve, others)


@dataclass
class Claim:
    prefix: Path | None = None
    overwrite: bool = False  # the user has allowed other programs' files to be replaced
    inputs: list[Path] = field(default_factory=list)
    starting_model: Path | None = None  # an input that a run which goes on from it may replace
    stores: list[Path] = field(default_factory=list)  # outputs that `stores.check_replaceable` judges
    finished: list[Path] = field(default_factory=list)  # the files that have been written
    _held: dict[Path, ExitStack] = field(default_factory=dict)
    _written: set[Path] = field(default_factory=set)
    _locks: ExitStack = field(default_factory=ExitStack)

    def hold(self, path: Path, writing: bool) -> None:
        """Lock a prefix or a file until the command ends."""
        path = path.resolve()
        if path in self._held and (path in self._written or not writing):
            return
        self._held.pop(path, ExitStack()).close()
        self._held[path] = lock = self._locks.enter_context(ExitStack())
        lock.enter_context(locked(path, writing))
        if writing:
            self._written.add(path)

    def check_replaceable(self, path: Path) -> None:
        if path.is_dir():
            raise InputError(f"{path} is a folder, and will not be replaced: choose another name")
        if not path.exists():
            return
        if _among(path, self.inputs):
            raise InputError(f"{path} is an input of this run, and will not be replaced: choose another name")
        if self.overwrite or path in self.stores or not path.stat().st_size:
            return
        if not is_earlier_result(path, self.prefix):
            raise InputError(
                f"{path} exists and is not an earlier result of this prefix, so it will not be replaced: "
                "choose another name, or add --overwrite"
            )

    def reserve(self, path: Path) -> None:
        """Make sure that a file may be written, and that no other run is writing it."""
        self.check_replaceable(path)
        if self is _current.get(None) and not (self.prefix and self.prefix.resolve() in self._written):
            self.hold(path, writing=True)

    def remove_stale(self, path: Path) -> None:
        """Remove a file if it is an earlier result of the prefix that this run was not given to read."""
        if not path.is_file() or not is_earlier_result(path, self.prefix):
            return
        if _among(path, filter(None, [*self.inputs, self.starting_model])):
            log.warning("%s is from an earlier run; it is kept because this run reads it", path.name)
        else:
            path.unlink()


_current: ContextVar[Claim] = ContextVar("claim")


def current_claim() -> Claim:
    """The running command's claim. Outside a command it is an empty one, which allows the least."""
    return _current.get(Claim())


@contextmanager
def claiming(claim: Claim) -> Iterator[Claim]:
    token = _current.set(claim)
    try:
        with claim._locks:
            yield claim
    finally:
        _current.reset(token)
