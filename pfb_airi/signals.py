"""Stopping a run with SIGTERM or Ctrl-C.

Python runs a signal's handler wherever the program happens to be. An exception raised there is lost
if that is a finaliser, a callback from compiled code, or a library that catches everything. So the
handlers here record the signal, and the run stops at a place of our choosing.
"""

import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from inspect import CO_GENERATOR
from types import FrameType
from typing import Any

from pfb_airi.errors import InterruptError, PfbAiriError
from pfb_airi.remote import current_task

STOPPED = "stopped by a signal"
RETRY_SECONDS = 0.2
PATIENCE_SECONDS = 5.0  # how long a library may keep control after SIGTERM before it is interrupted
_deferred: list[threading.Event] = []  # the event of the `deferred_termination` that is open, if any
_prompt: list[bool] = []  # has an entry while `prompt_termination` is open


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, original in previous.items():
            signal.signal(number, signal.SIG_DFL if original is None else original)


@contextmanager
def _ending_if(received: list[Any]) -> Iterator[None]:
    """Once `received` holds a signal, the block ends in InterruptError whatever else happens in it."""
    try:
        yield
    except BaseException as error:
        if not received or isinstance(error, InterruptError):
            raise
        # Errors of other kinds are only the side effects of an interruption, so they are not shown.
        raise InterruptError(f"{STOPPED}; {error}" if isinstance(error, PfbAiriError) else STOPPED) from error
    if received:
        raise InterruptError(STOPPED)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def is_stopping() -> bool:
    """Whether a signal has arrived, and the caller's `deferred_termination` has yet to act on it."""
    return _in_main_thread() and any(stop.is_set() for stop in _deferred)


@contextmanager
def deferred_termination() -> Iterator[threading.Event]:
    """Turn SIGTERM and Ctrl-C into an event, so that work can stop where it can be saved.

    The block should check `is_set()` often, and then save and raise InterruptError. If the block ends
    without doing so, InterruptError is raised for it. A second Ctrl-C stops at once. A second SIGTERM
    does not, because `timeout` and batch systems often send two.

    On a dask worker, the event is set when the main process or the worker is stopping.
    """
    if task := current_task.get():
        task.prepare_to_write()
        yield task
        return
    if _deferred and _in_main_thread():
        yield _deferred[0]
        return
    stop = threading.Event()
    if not _in_main_thread():  # signals never reach another thread
        yield stop
        return
    received: list[int] = []

    def record(number: int, _: FrameType | None) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt
        if len(received) == 1:  # `set` takes a lock, so a second handler must not run it inside the first
            stop.set()

    try:
        with _ending_if(received), _handling((signal.SIGTERM, signal.SIGINT), record):
            _deferred.append(stop)
            yield stop
    finally:
        _deferred.clear()
        if received and _prompt:  # it makes sure that nothing catches our error and carries on
            signal.raise_signal(signal.SIGTERM)


class _Terminated(BaseException):
    """Unwinds the program after SIGTERM. Like KeyboardInterrupt, it passes `except Exception`."""


def _is_tidying_up(frame: FrameType | None) -> bool:
    """Whether the program is handling an error or leaving a `with` block, which must not be cut short."""
    names = {caller.f_code.co_name for caller, _ in traceback.walk_stack(frame)}
    return sys.exception() is not None or not names.isdisjoint({"__exit__", "__del__"})


def _stop_in_our_code(frame: FrameType, event: str, _: Any) -> None:
    """A profiling hook, which Python calls whenever a function starts. It raises in the first of ours."""
    module = frame.f_globals.get("__name__", "")
    if (
        event == "call"
        and module.startswith("pfb_airi.")
        and module != __name__
        and not frame.f_code.co_flags & CO_GENERATOR  # it might be resuming only to be closed
        and not _is_tidying_up(frame)
    ):
        raise _Terminated


@contextmanager
def prompt_termination() -> Iterator[None]:
    """Make SIGTERM end the block with InterruptError, after the usual clearing away of unfinished files.

    The run stops when it next calls a function of ours, so that no library is left halfway through its
    work. A timer repeats that until the block has ended, so catching the exception cannot lose the
    signal. This takes over the process's alarm, so only the command line uses it.
    """
    received: list[float] = []

    def stop(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGTERM and not received:
            received.append(time.monotonic())
            signal.setitimer(signal.ITIMER_REAL, RETRY_SECONDS, RETRY_SECONDS)
            sys.unraisablehook = lambda _: None  # objects that were cut short may complain when collected
        if received:
            sys.setprofile(_stop_in_our_code)
            if time.monotonic() - received[0] > PATIENCE_SECONDS and not _is_tidying_up(frame):
                raise _Terminated

    with _ending_if(received), _handling((signal.SIGTERM, signal.SIGALRM), stop):
        _prompt.append(True)
        try:
            yield
        except KeyboardInterrupt:
            raise InterruptError(STOPPED) from None
        finally:
            _prompt.clear()
            if received:
                signal.setitimer(signal.ITIMER_REAL, 0)
                sys.setprofile(None)
