"""Writing the images of a run, and clearing away those of an earlier run that they outdate."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io.fits import Header

from pfb_airi.core import Array
from pfb_airi.io.atomic import Stage, staged
from pfb_airi.io.claims import current_claim
from pfb_airi.io.finding import find_bands, find_combined, numbered_files  # noqa: F401
from pfb_airi.io.fits import make_header, write_plane
from pfb_airi.io.names import MFS, after, band_numbers, image_path
from pfb_airi.io.stores import GridStore


def check_writable(prefix: Path, kinds: Iterable[str], bands: int, *endings: str) -> None:
    """Refuse now, and not after hours of work, if these images or other files may not be replaced."""
    paths = [image_path(prefix, kind, band, bands) for kind in kinds for band in band_numbers(bands)]
    for path in [*paths, *(after(prefix, ending) for ending in endings)]:
        current_claim().check_replaceable(path)


@contextmanager
def replacing(prefix: Path, kinds: Iterable[str]) -> Iterator[Stage]:
    """Stage a run's new files, then remove the prefix's older images of `kinds` that they did not replace."""
    written = set()
    with staged() as stage:

        def record(path: Path) -> Path:
            written.add(path)
            return stage(path)

        yield record
    for kind in kinds:
        numbered = reversed(numbered_files(prefix, kind).values())  # band 0 goes last: it identifies the rest
        for path in (*(image_path(prefix, kind, MFS, count) for count in (1, 2)), *numbered):
            if path not in written:
                current_claim().remove_stale(path)


def band_header(store: GridStore, band: int) -> Header:
    bands = [item for item in store.bands if item.samples] if band == MFS else [store.bands[band]]
    weights = [item.mfs_weight for item in bands]
    frequency = np.average([item.frequency for item in bands], weights=weights if any(weights) else None)
    edges = [item.frequency + side * item.bandwidth / 2 for item in bands for side in (-1, 1)]
    header = make_header(store.geometry, store.observation, float(frequency), max(edges) - min(edges))
    header["IMGWT"] = (sum(weights), "[beam2/Jy2] 1 / thermal variance; 0: no data")
    if all(item.highest for item in bands):
        header["BANDLOW"] = (min(item.lowest for item in bands), "[Hz] lower edge, with flagged channels")
        header["BANDHIGH"] = (max(item.highest for item in bands), "[Hz] upper edge, with flagged channels")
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
