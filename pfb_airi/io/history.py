"""The command that is running, as images record it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

command_line: ContextVar[str] = ContextVar("command_line", default="")


@contextmanager
def recording(line: str) -> Iterator[None]:
    token = command_line.set(line)
    try:
        yield
    finally:
        command_line.reset(token)
