"""DS9 and CRTF region files, as masks on an image."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io import crtf, ds9
from pfb_airi.io.fits import Plane
from pfb_airi.io.region_shapes import ON_EDGE, Canvas, Shape

LARGEST = 25  # times the image's area; a larger region is taken for a mistake in its units


@dataclass(frozen=True)
class Aperture:
    """The pixels of one region, or of one of its rings or sectors."""

    name: str
    part: int  # from 1
    cutout: tuple[slice, slice]
    mask: Array  # within the cutout
    clipped: bool  # by the image's edge


def _read(path: Path, image: Plane) -> crtf.Reader | ds9.Reader:
    text, canvas = path.read_text(encoding="utf-8-sig", errors="replace"), Canvas(image.wcs)
    physical = image.header.get("LTM1_1", 1), np.array([image.header.get(f"LTV{n}", 0) for n in (1, 2)])
    reader = crtf.Reader(canvas) if crtf.SIGNATURE.search(text) else ds9.Reader(canvas, physical)
    for number, line in enumerate(text.split("\n"), 1):
        try:
            reader.read(line.strip())
        except ValueError as error:
            kind = "CRTF" if isinstance(reader, crtf.Reader) else "DS9"
            raise InputError(
                f"cannot read {path}, line {number}, as a {kind} region in UTF-8 text: {error}"
            ) from error
    if not reader.regions:
        raise InputError(f"{path} has 0 regions with an area")
    if not any(region.included for region in reader.regions):
        raise InputError(f"{path} has only excluded regions")
    return reader


def _aperture(name: str, part: int, shape: Shape, holes: list[Shape], image: Plane) -> Aperture | None:
    """None if the shape holds no pixel of the image."""
    first, last = np.ceil(shape.low - ON_EDGE), np.floor(shape.high + ON_EDGE)
    low, high = np.maximum(first, 0), np.minimum(last, np.array(image.shape[::-1]) - 1)
    if not (low <= high).all():
        return None
    if np.prod(last - first) > LARGEST * np.prod(image.shape):
        raise InputError(f"{name} is many times larger than {image.path.name}: check its units")
    cutout = slice(int(low[1]), int(high[1]) + 1), slice(int(low[0]), int(high[0]) + 1)
    y, x = np.ogrid[cutout]
    if not (mask := shape.holds(x, y)).any():
        return None
    # The region is cut by the edge if it holds any pixel of the frame just outside the cutout.
    around_y, around_x = np.ogrid[low[1] - 1 : high[1] + 2, low[0] - 1 : high[0] + 2]
    clipped = shape.holds(around_x, around_y[[0, -1]]).any() or shape.holds(around_x[:, [0, -1]], y).any()
    for hole in holes:
        if (hole.low <= high + ON_EDGE).all() and (hole.high >= low - ON_EDGE).all():
            mask &= ~hole.holds(x, y)
    return Aperture(name, part, cutout, mask, bool(clipped))


def _included(path: Path, image: Plane) -> Iterator[tuple[dict[int, tuple[str, Shape]], list[Shape]]]:
    """For each included region: the name and shape of its parts, from 1, and the shapes that it excludes."""
    reader, number = _read(path, image), 0
    excluded = [(index, region) for index, region in enumerate(reader.regions) if not region.included]
    for index, region in enumerate(reader.regions):
        holes = [
            shape for at, hole in excluded if at > index or reader.excludes_from_later for shape in hole.parts
        ]
        names = [region.label or f"region {number + part}" for part in range(1, len(region.parts) + 1)]
        number += len(names)
        if region.included:
            yield dict(enumerate(zip(names, region.parts, strict=True), 1)), holes


def apertures(path: Path, image: Plane) -> list[Aperture]:
    """The pixels whose centres are in each included region of a file, and in no excluded one.

    Pixel numbers in the file count along the axes of `image`, so that should be `Plane.as_stored()`.
    """
    found = list[Aperture]()
    for parts, holes in _included(path, image):
        laid = [_aperture(name, part, shape, holes, image) for part, (name, shape) in parts.items()]
        if not any(laid):
            raise InputError(f"{parts[1][0]} is off the image {image.path.name}, or covers no pixel's centre")
        found += filter(None, laid)
    return found


@dataclass(frozen=True)
class RegionSelection:
    """All the regions of a file together. Some may lie off the image."""

    path: Path
    image: Plane

    def __reduce__(self) -> tuple[type, tuple[Path, Plane]]:
        return RegionSelection, (self.path, self.image)  # a dask worker draws its own `pixels`

    @cached_property
    def pixels(self) -> Array:
        """Whether each pixel that `image.read` returns is selected."""
        stored = self.image.as_stored()
        mask = np.zeros(stored.shape, bool)
        for parts, holes in _included(self.path, stored):
            for part, (name, shape) in parts.items():
                if aperture := _aperture(name, part, shape, holes, stored):
                    mask[aperture.cutout] |= aperture.mask
        axes = self.image.axes
        return (mask if axes.xy == stored.axes.xy else mask.T)[:: axes.steps[1], :: axes.steps[0]]

    def holds(self, places: Array) -> Array:
        """Whether each of these places, [place, x or y] in the file's own pixels, is selected."""
        held = np.zeros(len(places), bool)
        for parts, holes in _included(self.path, self.image.as_stored()):
            for _, shape in parts.values():
                for index in np.flatnonzero(((places >= shape.low) & (places <= shape.high)).all(axis=1)):
                    x, y = places[index].reshape(2, 1, 1)
                    held[index] |= shape.holds(x, y).all() and not any(hole.holds(x, y) for hole in holes)
        return held
