"""Writing the images of a run, and clearing away those of an earlier run that they outdate."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io.fits import Header

from pfb_airi.core import ARCSEC, Array, Band
from pfb_airi.defaults import briggs_parameter
from pfb_airi.io.atomic import Stage, staged
from pfb_airi.io.claims import Claim, claiming, current_claim
from pfb_airi.io.finding import find_bands, find_combined, find_stokes  # noqa: F401
from pfb_airi.io.fits import MOSAIC, SHORTEST_BASELINE, make_header, read_cube, read_header, write_plane
from pfb_airi.io.names import ENDING_CARD, MFS, ImageNames, after, image_path, named_images
from pfb_airi.io.provenance import is_earlier_result
from pfb_airi.io.stores import GridStore

MOMENTS = ("moment0", "moment1", "moment2")
RESTORED = ("image", "image-pb", "model-pb", *MOMENTS)  # the kinds that `restore` may write
# What was made from an earlier model of a prefix no longer describes a new one.
DERIVED = (*RESTORED, "alpha", "alpha-error", "uncertainty", "mean", "std", "error", "samples")


def names_of(prefix: Path, store: GridStore) -> ImageNames:
    return ImageNames(prefix, len(store.bands), store.stokes, store.cube)


def check_writable(
    prefix: Path, kinds: Iterable[str], bands: int, *endings: str, stokes: str = "I", cube: bool = False
) -> None:
    """Refuse now, and not after hours of work, if these images or other files may not be replaced."""
    names, paths = ImageNames(prefix, bands, stokes, cube), list[Path]()
    for kind in kinds:
        paths += [after(prefix, f"{kind}.fits")] if kind in MOMENTS else sorted(names.paths(kind))
    for path in [*paths, *(after(prefix, ending) for ending in endings)]:
        current_claim().check_replaceable(path)


@contextmanager
def replacing(prefix: Path, kinds: Iterable[str]) -> Iterator[Stage]:
    """Stage a run's new files, then remove the prefix's older images of `kinds` that they did not replace.

    Those may be of any number of bands and any Stokes parameters, and cubes or not.
    """
    written = set()
    with staged() as stage:

        def record(path: Path) -> Path:
            written.add(path)
            return stage(path)

        yield record
    for kind in kinds:
        # Band 0 goes last: it identifies the rest.
        for path, _, _ in sorted(named_images(prefix, kind), key=lambda found: found[1] == "0000"):
            if path not in written:
                current_claim().remove_stale(path)


def restore_as_dirty(prefix: Path) -> None:
    """Write a prefix's dirty images as its restored ones. The model of an earlier run is left alone."""
    prefix = prefix.expanduser().absolute()
    with claiming(Claim(prefix, overwrite=True)), replacing(prefix, ["image"]) as stage:
        for path, _, _ in named_images(prefix, "dirty"):
            if is_earlier_result(path, prefix):
                header, ending = read_header(path), {}
                if ENDING_CARD in header:
                    ending[ENDING_CARD] = header[ENDING_CARD].replace("dirty", "image")
                target = path.with_name(f"{path.name.removesuffix('dirty.fits')}image.fits")
                write_plane(stage(target), read_cube(path), header, **ending)


def _weighting_cards(options: dict[str, Any]) -> dict[str, tuple[Any, str]]:
    if "weight" not in options:
        return {}
    scheme = options["weight"][0]
    cards: dict[str, tuple[Any, str]] = {"WEIGHTNG": (scheme, "imaging weights")}
    if scheme == "briggs":
        cards["ROBUST"] = briggs_parameter(options["weight"], options["robust"]), "Briggs parameter"
    if options["taper"]:
        cards["UVTAPER"] = options["taper"] / ARCSEC, "[arcsec] FWHM of the taper's beam"
    return cards


def run_header(store: GridStore, frequency: float, bandwidth: float, stokes: str | None) -> Header:
    """The cards that all the images of a store share, with this frequency axis."""
    header = make_header(store.geometry, store.observation, frequency, bandwidth, stokes)
    header["NBANDS"], header["GRIDID"] = len(store.bands), store.fingerprint
    header.update(_weighting_cards(store.options))
    if store.primary_beam:
        header[MOSAIC] = store.primary_beam, "each pointing's beam was in the operator"
    return header


def _bands_in(store: GridStore, band: int) -> list[Band]:
    return [item for item in store.bands if item.samples] if band == MFS else [store.bands[band]]


def band_cards(store: GridStore, band: int) -> dict[str, tuple[float, str]]:
    bands = _bands_in(store, band)
    cards = {
        "IMGWT": (sum(item.mfs_weight for item in bands), "[beam2/Jy2] 1 / thermal variance; 0: no data")
    }
    cards[SHORTEST_BASELINE] = min(item.shortest_baseline for item in bands), "[lambda] shortest baseline"
    if all(item.highest for item in bands):
        cards["BANDLOW"] = (min(item.lowest for item in bands), "[Hz] lower edge, with flagged channels")
        cards["BANDHIGH"] = (max(item.highest for item in bands), "[Hz] upper edge, with flagged channels")
    return cards


def band_frequency(store: GridStore, band: int) -> float:
    bands = _bands_in(store, band)
    weights = [item.mfs_weight for item in bands]
    return float(np.average([item.frequency for item in bands], weights=weights if any(weights) else None))


def band_header(store: GridStore, band: int, stokes: str | None = "I") -> Header:
    edges = [
        item.frequency + side * item.bandwidth / 2 for item in _bands_in(store, band) for side in (-1, 1)
    ]
    header = run_header(store, band_frequency(store, band), max(edges) - min(edges), stokes)
    header.update(band_cards(store, band))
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
