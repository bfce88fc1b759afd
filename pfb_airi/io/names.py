"""The names of a run's files, which follow from its prefix as WSClean's do."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

MFS = -1  # in place of a band's number
NAME_CARD = "PFBNAME"  # holds the name that an image was written under
# Holds what follows the prefix in the name. The name alone cannot tell Stokes Q of the prefix run from
# an image of the prefix run-Q, or a cube of run from an image of run-cube.
ENDING_CARD = "PFBEND"
POLARISED, ANGLE = "P", "angle"  # in place of a Stokes parameter: linear polarisation and its angle
SHARED_KINDS = ("psf", "sensitivity")  # one image serves all Stokes parameters
# Matches what lies between the prefix and the kind in an image's name.
TAGS = rf"(?:(?P<band>\d{{4,}}|MFS|cube)-)?(?:(?P<stokes>[IQUV{POLARISED}]|{ANGLE})-)?"


def after(prefix: Path, ending: str) -> Path:
    return prefix.with_name(f"{prefix.name}-{ending}")


def image_path(prefix: Path, kind: str, band: int, bands: int) -> Path:
    tag = "" if bands == 1 else "MFS-" if band == MFS else f"{band:04d}-"
    return after(prefix, f"{tag}{kind}.fits")


def band_numbers(bands: int) -> list[int]:
    """The images of each kind that a run writes: every band, then the MFS image if there are several."""
    return [*range(bands), MFS] if bands > 1 else [0]


@dataclass(frozen=True)
class ImageNames:
    """The names of the images of a run with these bands and Stokes parameters."""

    prefix: Path
    bands: int
    stokes: str = "I"
    cube: bool = False

    def in_cube(self, kind: str, band: int) -> bool:
        return self.cube and band != MFS and kind != "terms"  # the planes of that kind are not bands

    def path(self, kind: str, band: int, stokes: str | None = "I") -> Path:
        tagged = stokes and len(self.stokes) > 1 and kind not in SHARED_KINDS
        name = f"{stokes}-{kind}" if tagged else kind
        if self.in_cube(kind, band):
            return cube_path(self.prefix, name)
        return image_path(self.prefix, name, band, self.bands)

    def paths(self, kind: str) -> set[Path]:
        """Every file of a kind that the run may write."""
        linear = [POLARISED, ANGLE] if kind.startswith("image") and {"Q", "U"} <= set(self.stokes) else []
        return {
            self.path(kind, band, tag) for band in band_numbers(self.bands) for tag in (*self.stokes, *linear)
        }


def cube_path(prefix: Path, kind: str) -> Path:
    return after(prefix, f"cube-{kind}.fits")


def named_images(prefix: Path, kind: str) -> Iterator[tuple[Path, str, str]]:
    """Every file that is named as an image of this kind would be, with its band's and its Stokes tag."""
    name = re.compile(rf"{re.escape(prefix.name)}-{TAGS}{re.escape(kind)}\.fits")
    for path in prefix.parent.iterdir() if prefix.parent.is_dir() else ():
        if found := name.fullmatch(path.name):
            yield path, found["band"] or "", found["stokes"] or ""


def partial_name(path: Path) -> Path:
    """Where `path` is written. The name is fixed, so a rerun replaces what a killed run left."""
    return path.with_name(f".{path.name}.partial")


def recorded_name(path: Path) -> str:
    """The name that a file has, or will have once it is complete, in characters that a header can hold."""
    name = path.name[1:].removesuffix(".partial") if path.suffix == ".partial" else path.name
    return quote(name, errors="surrogateescape")


def abridged(paths: list[Path]) -> str:
    """For the log: the files of each folder that exist, with NNNN for the number of a band."""
    folders: dict[Path, dict[str, None]] = {}
    for path in filter(Path.exists, paths):
        folders.setdefault(path.parent, {})[re.sub(r"-\d{4}-(?=[A-Za-z-]+\.fits$)", "-NNNN-", path.name)] = (
            None
        )
    return "; ".join(f"{', '.join(names)} in {folder}" for folder, names in folders.items())
