"""The files of a run, named after its prefix as WSClean names them."""

import glob
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io.fits import Header

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io.atomic import Stage, staged
from pfb_airi.io.fits import Plane, make_header, write_plane
from pfb_airi.io.stores import GridStore

MFS = -1  # in place of a band's number


def after(prefix: Path, ending: str) -> Path:
    return prefix.with_name(f"{prefix.name}-{ending}")


def image_path(prefix: Path, kind: str, band: int, bands: int) -> Path:
    tag = "" if bands == 1 else "MFS-" if band == MFS else f"{band:04d}-"
    return after(prefix, f"{tag}{kind}.fits")


def _numbered(prefix: Path, kind: str) -> list[Path]:
    return sorted(prefix.parent.glob(f"{glob.escape(prefix.name)}-[0-9][0-9][0-9][0-9]-{kind}.fits"))


def find_bands(prefix: Path, kind: str, required: bool = True) -> list[Plane]:
    """A run's images of one kind, band by band."""
    numbered, single = _numbered(prefix, kind), image_path(prefix, kind, 0, 1)
    if numbered and single.exists():
        raise InputError(
            f"both {single.name} and {numbered[0].name} exist, from different runs: move one away"
        )
    planes = [Plane.open(path) for path in numbered or [single] if path.exists()]
    if required and not planes:
        raise InputError(f"found neither {single} nor {image_path(prefix, kind, 0, 2).name}")
    count = max([len(planes), *(plane.header.get("NBANDS", 0) for plane in planes)])
    for band in range(count if numbered else 0):
        if (path := image_path(prefix, kind, band, 2)) not in numbered:
            raise InputError(f"{path} is missing")
    return planes


def find_combined(prefix: Path, kind: str) -> Plane | None:
    """The MFS image, or the only band's."""
    paths = [image_path(prefix, kind, MFS, count) for count in (2, 1)]
    return next((Plane.open(path) for path in paths if path.exists()), None)


@contextmanager
def replacing(prefix: Path, kinds: Iterable[str]) -> Iterator[Stage]:
    """Stage a run's new files, then remove our own older images of `kinds` that they did not replace."""
    written = set()
    with staged() as stage:

        def record(path: Path) -> Path:
            written.add(path)
            return stage(path)

        yield record
    for kind in kinds:
        for path in {*_numbered(prefix, kind), *(image_path(prefix, kind, MFS, n) for n in (1, 2))} - written:
            with suppress(InputError):
                if path.exists() and Plane.open(path).ours:
                    path.unlink()


def band_header(store: GridStore, band: int) -> Header:
    bands = [item for item in store.bands if item.samples] if band == MFS else [store.bands[band]]
    weights = [item.mfs_weight for item in bands]
    frequency = np.average([item.frequency for item in bands], weights=weights if any(weights) else None)
    edges = [item.frequency + side * item.bandwidth / 2 for item in bands for side in (-1, 1)]
    header = make_header(store.geometry, store.observation, float(frequency), max(edges) - min(edges))
    header["IMGWT"] = (sum(weights), "[beam2/Jy2] 1 / thermal variance; 0: no data")
    header["NBANDS"], header["GRIDID"] = len(store.bands), store.fingerprint
    return header


def with_mfs(store: GridStore, image_of: Callable[[int], Array]) -> Iterator[tuple[int, Array]]:
    """Each band's image, then, if there are several, their mean weighted by inverse variance."""
    total = sum(band.mfs_weight for band in store.bands)
    combined: Any = 0
    for index, band in enumerate(store.bands):
        yield index, (image := image_of(index))
        if band.samples and len(store.bands) > 1:
            combined += image * np.float32(band.mfs_weight / total)
    if len(store.bands) > 1:
        yield MFS, combined


def write_bands(
    stage: Stage,
    prefix: Path,
    kind: str,
    store: GridStore,
    image_of: Callable[[int], Array],
    cards_of: Callable[[int], dict[str, Any]],
) -> Array:
    """Write every band's image and their MFS combination, which is returned."""
    for band, image in with_mfs(store, image_of):
        path = stage(image_path(prefix, kind, band, len(store.bands)))
        write_plane(path, image, band_header(store, band), **cards_of(band))
    return image
