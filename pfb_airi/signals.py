"""Stopping a run with SIGTERM or Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def deferred_termination() -> Iterator[threading.Event]:
    """Turn SIGTERM and Ctrl-C into an event, so that work can stop where it can be saved.

    A second signal acts at once.
    """
    stop = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return
    previous = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}

    def defer(number: int, _: Any) -> None:
        stop.set()
        signal.signal(number, previous[signal.Signals(number)])

    for number in previous:
        signal.signal(number, defer)
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
