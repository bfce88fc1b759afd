"""Progress of long work: a bar on a terminal, and plain log lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)
LOG_INTERVAL = 10.0  # seconds between the log lines

MOST_LOGGED = 32  # bands that get a line each in the log


@contextmanager
def progress(title: str, total: int | None, unit: str) -> Iterator[Callable[[int, str], None]]:
    """Yields `report(done, note)`, to be called with the count of `unit` done so far and a short remark."""
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from tqdm.contrib.logging import tqdm_logging_redirect

        loggers = [logging.getLogger("pfb_airi")]
        with tqdm_logging_redirect(
            desc=title, total=total, unit=f" {unit}", leave=False, loggers=loggers
        ) as bar:

            def draw(done: int, note: str) -> None:
                bar.set_postfix_str(note, refresh=False)
                bar.update(done - bar.n)

            yield draw
        return
    last = time.monotonic()

    def write(done: int, note: str) -> None:
        nonlocal last
        if time.monotonic() - last > LOG_INTERVAL:
            last = time.monotonic()
            log.info(
                "%s: %d%s %s%s", title, done, f" of {total}" if total else "", unit, note and f", {note}"
            )

    yield write
