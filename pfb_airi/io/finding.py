"""Finding the images of a prefix, ours or another imager's, and checking that they are from one run."""

import glob
import logging
import re
from itertools import pairwise
from pathlib import Path

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io.fits import Plane
from pfb_airi.io.names import ENDING_CARD, MFS, SHARED_KINDS, TAGS, cube_path, image_path
from pfb_airi.io.provenance import is_band_image, is_of_other_prefix
from pfb_airi.operators.stokes import STOKES

log = logging.getLogger(__name__)
RUN_CARDS = ("ORIGIN", "NBANDS", "GRIDID", "RUNID")  # in which all the images of a run agree
WEIGHTING_CARD = "WSCWEIGH"  # WSClean writes it for bands, and not for the MFS image


def numbered_files(prefix: Path, kind: str) -> dict[int, Path]:
    """Every file that is named as a band's image would be, by its number."""
    name = re.compile(rf"{re.escape(prefix.name)}-(\d{{4,}})-{kind}\.fits")
    paths = prefix.parent.glob(f"{glob.escape(prefix.name)}-*-{kind}.fits")
    return dict(sorted((int(found[1]), path) for path in paths if (found := name.fullmatch(path.name))))


def has_cubes(prefix: Path) -> bool:
    """Whether any of a prefix's files is named as a cube. This opens none of them."""
    return any(prefix.parent.glob(f"{glob.escape(prefix.name)}-cube-*.fits"))


def _two_runs(one: Path, other: Path) -> InputError:
    return InputError(f"both {one.name} and {other.name} exist, from different runs: move one away")


def _open_own(path: Path, prefix: Path, stokes: str = "I") -> Plane | None:
    """The image, unless it is missing or we wrote it for another prefix that gives the same name."""
    if not path.exists() or is_of_other_prefix(plane := Plane.open(path, stokes), prefix):
        return None
    return plane


def _any_image(prefix: Path, name: str) -> Plane | None:
    paths = image_path(prefix, name, 0, 1), image_path(prefix, name, 0, 2), cube_path(prefix, name)
    return next(
        filter(None, (_open_own(path, prefix) for path in (*paths, image_path(prefix, name, MFS, 2)))), None
    )


def find_stokes(prefix: Path, kind: str) -> str:
    """The Stokes parameters of which the prefix has images of this kind, such as I or IQUV."""
    if untagged := _any_image(prefix, kind):
        return "".join(letter for letter in STOKES if letter in untagged.polarisations)
    return "".join(letter for letter in STOKES if _any_image(prefix, f"{letter}-{kind}"))


def _named_kind(prefix: Path, kind: str, stokes: str) -> str:
    """With several Stokes parameters, the images are called PREFIX-0000-I-model.fits and so on."""
    names = [name for name in (kind, f"{stokes}-{kind}") if _any_image(prefix, name)]
    if len(names) > 1 and stokes == "I":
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


def _numbered_bands(prefix: Path, kind: str, stokes: str) -> list[Plane]:
    files = numbered_files(prefix, kind)
    if 0 not in files:
        return []
    first = Plane.open(files[0], stokes)
    if is_of_other_prefix(first, prefix) or (first.ours and not is_band_image(first)):
        return []
    # Another imager does not record how many bands it made. A number far beyond the others, as in
    # obs-1400, belongs to another prefix; a smaller gap is a missing band.
    count = 1 + max(number for index, number in enumerate(files) if number <= 2 * index + 8)
    count = first.header.get("NBANDS", count)
    if missing := [band for band in range(count) if band not in files]:
        raise InputError(f"{image_path(prefix, kind, missing[0], 2)} is missing")
    if others := [path.name for band, path in files.items() if band >= count]:
        log.info("%s has %d bands, so %s and any after it are not read", prefix.name, count, others[0])
    planes = [first, *(Plane.open(files[band], stokes) for band in range(1, count))]
    for plane in planes[1:]:
        require_one_run(first, plane)
    if "GRIDID" not in first.header:
        _require_distinct_bands(planes)
    return planes


def find_bands(prefix: Path, kind: str, required: bool = True, stokes: str = "I") -> list[Plane]:
    """A run's images of one kind and one Stokes parameter, band by band. They may be a cube's channels."""
    name = _named_kind(prefix, kind, stokes)
    single, cube = (
        _open_own(path, prefix, stokes) for path in (image_path(prefix, name, 0, 1), cube_path(prefix, name))
    )
    layouts = [single and single.channels, _numbered_bands(prefix, name, stokes), cube and cube.channels]
    found = [planes for planes in layouts if planes]
    if len(found) > 1:
        raise _two_runs(found[0][0].path, found[1][0].path)
    if required and not found:
        raise InputError(
            f"found neither {image_path(prefix, name, 0, 1)} nor {image_path(prefix, name, 0, 2).name} "
            f"nor {cube_path(prefix, name).name}"
        )
    return found[0] if found else []


def find_combined(prefix: Path, kind: str, stokes: str = "I", tag: str = "") -> Plane | None:
    """The MFS image, or the only band's. `tag` replaces the Stokes parameter in the name, as P does."""
    for name in (f"{tag}-{kind}",) if tag else (kind, f"{stokes}-{kind}"):
        mfs, single, first = (
            _open_own(image_path(prefix, name, *band), prefix, stokes) for band in ((MFS, 2), (0, 1), (0, 2))
        )
        if mfs and (not mfs.ours or is_band_image(mfs)):
            if single:
                raise _two_runs(single.path, mfs.path)
            if first:
                require_one_run(first, mfs)
            return mfs
        if single:
            return single
        if (cube := _open_own(cube_path(prefix, name), prefix, stokes)) and len(cube.channels) == 1:
            return cube.channels[0]
    return None


def beside(image: Plane, kind: str) -> Plane | None:
    """The image of another kind that was written with a model or a restored image, if there is one."""
    shared, whole = kind in SHARED_KINDS, image.cube or image
    tags = re.match(TAGS, image.header.get(ENDING_CARD, ""))
    tag = f"{tags['stokes']}-" if shared and tags and tags["stokes"] else ""
    path = image.path.with_name(
        re.sub(rf"{tag}(model|image)(-pb)?(?=\.fits(\.\w+)?$)", kind, image.path.name)
    )
    if path not in whole.neighbours:
        if path == image.path or not path.exists():
            return None
        require_same_solution(image, other := Plane.open(path, "I" if shared else image.stokes))
        whole.neighbours[path] = other
    other = whole.neighbours[path]
    if image.cube and len(other.channels) <= image.channel:
        raise InputError(f"{path} has fewer channels than {image.path.name}")
    return other.channels[image.channel] if image.cube else other


def sensitivity_of(image: Plane) -> Array:
    """On the pixels of an image of a mosaic."""
    if (sensitivity := beside(image, "sensitivity")) is None:
        raise InputError(
            f"{image.path} is of a mosaic, but has no sensitivity image beside it: run `restore`"
        )
    return sensitivity.read()
