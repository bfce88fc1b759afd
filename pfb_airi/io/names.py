"""The names of a run's files, which follow from its prefix as WSClean's do."""

from pathlib import Path
from urllib.parse import quote

MFS = -1  # in place of a band's number
NAME_CARD = "PFBNAME"  # holds the name that an image was written under


def after(prefix: Path, ending: str) -> Path:
    return prefix.with_name(f"{prefix.name}-{ending}")


def image_path(prefix: Path, kind: str, band: int, bands: int) -> Path:
    tag = "" if bands == 1 else "MFS-" if band == MFS else f"{band:04d}-"
    return after(prefix, f"{tag}{kind}.fits")


def band_numbers(bands: int) -> list[int]:
    """The images of each kind that a run writes: every band, then the MFS image if there are several."""
    return [*range(bands), MFS] if bands > 1 else [0]


def partial_name(path: Path) -> Path:
    """Where `path` is written. The name is fixed, so a rerun replaces what a killed run left."""
    return path.with_name(f".{path.name}.partial")


def recorded_name(path: Path) -> str:
    """The name that a file has, or will have once it is complete, in characters that a header can hold."""
    name = path.name[1:].removesuffix(".partial") if path.suffix == ".partial" else path.name
    return quote(name, errors="surrogateescape")
