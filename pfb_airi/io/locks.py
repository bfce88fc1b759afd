"""Locks that keep two runs off one prefix or store.

A lock is a hidden file beside what it guards. The system releases it when its process ends, however
that happens, so a killed run never blocks the next one.
"""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pfb_airi.errors import InputError

log = logging.getLogger(__name__)
PATIENCE = 0.3  # seconds: a run that is just finishing holds the lock for a moment while it tidies up


def _acquire(lock: Path, writing: bool) -> int:
    """The descriptor of the locked file. Raises BlockingIOError if another run holds it."""
    deadline = time.monotonic() + PATIENCE
    while True:
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_EX if writing else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            # The last holder removes the file, and a lock on a removed file would guard nothing.
            if os.path.samestat(os.fstat(descriptor), lock.stat()):
                return descriptor
        except OSError as error:
            if not isinstance(error, BlockingIOError | FileNotFoundError) or time.monotonic() > deadline:
                os.close(descriptor)
                raise
        os.close(descriptor)
        time.sleep(0.01)


@contextmanager
def locked(path: Path, writing: bool) -> Iterator[None]:
    """Hold a prefix or a file. Many runs may read it at once, but one that writes must be alone."""
    lock, descriptor = path.with_name(f".{path.name}.lock"), None
    if writing:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = _acquire(lock, writing)
    except BlockingIOError:
        raise InputError(
            f"another run is using {path}: wait for it to finish, or choose another name"
        ) from None
    except OSError as error:
        # A folder that is read-only can still be read, and some network file systems have no locks.
        if writing and error.filename:
            raise
        if writing:
            log.warning("%s cannot be locked (%s): start only one run on it at a time", path, error.strerror)
            lock.unlink(missing_ok=True)
    try:
        yield
    finally:
        if descriptor is not None:
            with suppress(OSError):  # other readers still need the file
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock.unlink()
            os.close(descriptor)
