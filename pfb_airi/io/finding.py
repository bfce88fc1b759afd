"""Finding the images of a prefix, ours or another imager's, and checking that they are from one run."""

import glob
import logging
import re
from itertools import pairwise
from pathlib import Path

from pfb_airi.errors import InputError
from pfb_airi.io.fits import Plane
from pfb_airi.io.names import MFS, image_path
from pfb_airi.io.provenance import is_band_image

log = logging.getLogger(__name__)
RUN_CARDS = ("ORIGIN", "NBANDS", "GRIDID", "RUNID")  # in which all the images of a run agree
WEIGHTING_CARD = "WSCWEIGH"  # WSClean writes it for bands, and not for the MFS image


def numbered_files(prefix: Path, kind: str) -> dict[int, Path]:
    """Every file that is named as a band's image would be, by its number."""
    name = re.compile(rf"{re.escape(prefix.name)}-(\d{{4,}})-{kind}\.fits")
    paths = prefix.parent.glob(f"{glob.escape(prefix.name)}-*-{kind}.fits")
    return dict(sorted((int(found[1]), path) for path in paths if (found := name.fullmatch(path.name))))


def _two_runs(one: Path, other: Path) -> InputError:
    return InputError(f"both {one.name} and {other.name} exist, from different runs: move one away")


def _named_kind(prefix: Path, kind: str) -> str:
    """With several polarisations, WSClean calls the Stokes I images PREFIX-0000-I-model.fits and so on."""
    names = [
        name for name in (kind, f"I-{kind}") if any(image_path(prefix, name, 0, n).exists() for n in (1, 2))
    ]
    if len(names) > 1:
        raise InputError(
            f"{prefix} has both -{names[0]}.fits and -{names[1]}.fits files, from different runs: "
            "move one set away"
        )
    return names[0] if names else kind


def require_one_run(first: Plane, other: Plane) -> None:
    different = [card for card in RUN_CARDS if first.header.get(card) != other.header.get(card)]
    if len({plane.header.get(WEIGHTING_CARD) for plane in (first, other)} - {None}) > 1:
        different.append("weighting")
    if not different and "GRIDID" not in first.header:
        other.require_grid(first)
    if different:
        raise InputError(
            f"{first.path.name} and {other.path.name} are from different runs (they differ in "
            f"{', '.join(different)}): move the older run's files away, or make the images again"
        )


def require_same_solution(model: Plane, other: Plane) -> None:
    """Refuse an image that was not made with this model. One that does not record its run is trusted."""
    if any(
        len({plane.header.get(card) for plane in (model, other)} - {None}) > 1 for card in ("GRIDID", "RUNID")
    ):
        raise InputError(f"{other.path} and {model.path.name} come from different runs: move one away")


def _require_distinct_bands(planes: list[Plane]) -> None:
    """A run with more bands leaves its last ones behind, and those lie within the newer run's last."""
    spans = sorted(
        (plane.frequency - abs(plane.channel_step) / 2, plane.frequency + abs(plane.channel_step) / 2, index)
        for index, plane in enumerate(planes)
        if plane.frequency and not plane.empty
    )
    for (low, high, first), (next_low, next_high, second) in pairwise(spans):
        slack = 1e-3 * min(high - low, next_high - next_low)
        if next_high <= high + slack or next_low <= low + slack:
            raise InputError(
                f"{planes[first].path.name} and {planes[second].path.name} cover the same frequencies, so "
                "they are from different runs: move the older run's files away"
            )


def _numbered_bands(prefix: Path, kind: str) -> list[Plane]:
    files = numbered_files(prefix, kind)
    if 0 not in files:
        return []
    first = Plane.open(files[0])
    if first.ours and not is_band_image(first):
        return []
    # Another imager does not record how many bands it made. A number far beyond the others, as in
    # obs-1400, belongs to another prefix; a smaller gap is a missing band.
    count = 1 + max(number for index, number in enumerate(files) if number <= 2 * index + 8)
    count = first.header.get("NBANDS", count)
    if missing := [band for band in range(count) if band not in files]:
        raise InputError(f"{image_path(prefix, kind, missing[0], 2)} is missing")
    if others := [path.name for band, path in files.items() if band >= count]:
        log.info("%s has %d bands, so %s and any after it are not read", prefix.name, count, others[0])
    planes = [first, *(Plane.open(files[band]) for band in range(1, count))]
    for plane in planes[1:]:
        require_one_run(first, plane)
    if "GRIDID" not in first.header:
        _require_distinct_bands(planes)
    return planes


def find_bands(prefix: Path, kind: str, required: bool = True) -> list[Plane]:
    """A run's Stokes I images of one kind, band by band."""
    kind = _named_kind(prefix, kind)
    planes, single = _numbered_bands(prefix, kind), image_path(prefix, kind, 0, 1)
    if planes and single.exists():
        raise _two_runs(single, planes[0].path)
    if single.exists():
        return [Plane.open(single)]
    if required and not planes:
        raise InputError(f"found neither {single} nor {image_path(prefix, kind, 0, 2).name}")
    return planes


def find_combined(prefix: Path, kind: str) -> Plane | None:
    """The MFS image, or the only band's."""
    for name in (kind, f"I-{kind}"):
        mfs, single, first = (image_path(prefix, name, *band) for band in ((MFS, 2), (0, 1), (0, 2)))
        if mfs.exists() and (not (plane := Plane.open(mfs)).ours or is_band_image(plane)):
            if single.exists():
                raise _two_runs(single, mfs)
            if first.exists():
                require_one_run(Plane.open(first), plane)
            return plane
        if single.exists():
            return Plane.open(single)
    return None
