"""Outputs that appear whole or not at all."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pfb_airi.errors import InputError

Stage = Callable[[Path], Path]


def partial_name(path: Path) -> Path:
    """Where `path` is written. The name is fixed, so a rerun replaces what a killed run left."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def staged() -> Iterator[Stage]:
    """Yields `stage(path)`, the name to write under; every file is renamed once all are written."""
    paths: list[Path] = []

    def stage(path: Path) -> Path:
        if path.is_dir():
            raise InputError(f"{path} is a folder, and will not be replaced: choose another name")
        path.parent.mkdir(parents=True, exist_ok=True)
        partial_name(path).write_bytes(b"")
        paths.append(path)
        return partial_name(path)

    try:
        yield stage
        for path in paths:
            partial_name(path).replace(path)
    finally:
        for path in paths:
            partial_name(path).unlink(missing_ok=True)


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
