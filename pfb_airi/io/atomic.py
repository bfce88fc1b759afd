"""Outputs that appear whole or not at all."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pfb_airi.io.claims import current_claim
from pfb_airi.io.names import partial_name

Stage = Callable[[Path], Path]


@contextmanager
def staged() -> Iterator[Stage]:
    """Yields `stage(path)`, the name to write under; every file is renamed once all are written."""
    paths: list[Path] = []

    def stage(path: Path) -> Path:
        current_claim().reserve(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial_name(path).write_bytes(b"")
        paths.append(path)
        return partial_name(path)

    try:
        yield stage
        for path in paths:  # another program may have written one of them meanwhile
            current_claim().check_replaceable(path)
        for path in paths:
            partial_name(path).replace(path)
        current_claim().finished.extend(paths)
    finally:
        for path in paths:
            partial_name(path).unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
