"""Progress of long work: a bar on a terminal, and plain log lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)
LOG_INTERVAL = 10.0  # seconds between the log lines

MOST_LOGGED = 32  # bands that get a line each in the log


def _time_left(seconds: float) -> str:
    for unit, length in (("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"about {seconds / length:.0f} {unit} left"
    return f"about {max(seconds, 1):.0f} s left"


@contextmanager
def progress(
    title: str, total: int | None, unit: str, left: Callable[[], float] | None = None, start: int = 0
) -> Iterator[Callable[[int, str], None]]:
    """Yields `report(done, note)`, to be called with the count of `unit` done so far and a short remark.

    Without a `total`, `left` estimates how many more there will be. A resumed job has done `start` already.
    """
    began = last = time.monotonic()

    def remarks(done: int, note: str) -> list[str]:
        remaining = total - done if total else left() if left else 0
        seconds = (time.monotonic() - began) * remaining / max(done - start, 1)
        return [*filter(None, [note]), *[_time_left(seconds)] * (remaining > 0 and done > start)]

    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from tqdm.contrib.logging import tqdm_logging_redirect

        layout = (
            "{desc}: " + "{bar:20} " * bool(total) + "{n}" + " of {total}" * bool(total) + " {unit}{postfix}"
        )
        loggers = [logging.getLogger("pfb_airi")]
        with tqdm_logging_redirect(
            desc=title, total=total, unit=unit, leave=False, loggers=loggers, bar_format=layout
        ) as bar:

            def draw(done: int, note: str) -> None:
                bar.set_postfix_str(", ".join(remarks(done, note)), refresh=False)
                bar.update(done - bar.n)

            yield draw
        return

    def write(done: int, note: str) -> None:
        nonlocal last
        if time.monotonic() - last > LOG_INTERVAL:
            last, count = time.monotonic(), f"{done} of {total}" if total else done
            log.info("%s: %s", title, ", ".join([f"{count} {unit}", *remarks(done, note)]))

    yield write
