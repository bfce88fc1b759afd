"""DS9's region format, with each shape laid on the pixels as DS9's own statistics lay it."""

import math
import re
from functools import cached_property, reduce
from itertools import pairwise
from operator import or_

import numpy as np
from astropy.coordinates import Angle, SkyCoord

from pfb_airi.core import ARCSEC, Array
from pfb_airi.io.region_shapes import (
    FRAMES,
    Canvas,
    Region,
    Shape,
    ellipse,
    local_coordinates,
    polygon,
    rotation,
)

_AREAS = ("circle", "annulus", "ellipse", "box", "polygon", "panda", "epanda", "bpanda")
_WITHOUT_AREA = ("point", "line", "vector", "text", "ruler", "compass", "projection", "segment", "global")
_PIXELS = ("image", "physical")
_TEXT = r"""\{[^}]*\}|"[^"]*"|'[^']*'"""
# A statement runs to a semicolon that is not in a text. Its properties follow a hash.
_STATEMENT = re.compile(rf"((?:=\s*(?:{_TEXT})|\{{[^}}]*\}}|[^#;])*)(?:#((?:=\s*(?:{_TEXT})|[^;])*))?;?")
_PROPERTY = re.compile(rf"(\w+)\s*=\s*({_TEXT}|\S*)")
_NUMBER = re.compile(r"""([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(["'drpi]?)""")
_RADIANS = {'"': ARCSEC, "'": 60 * ARCSEC, "d": math.pi / 180, "r": 1.0}


def _number(word: str) -> tuple[float, str]:
    """A number and the letter or mark for its unit."""
    if not (found := _NUMBER.fullmatch(word)):
        raise ValueError(f"{word!r} is not a number with one of DS9's units")
    return float(found[1]), found[2]


def _count(word: str) -> int:
    if not (word.isdecimal() and 0 < int(word) <= 1000):
        raise ValueError(f"{word!r} is not a number of rings or sectors")
    return int(word)


def _box(centre: Array, axes: Array, sides: Array) -> Shape:
    """The left and lower edges are inside, and the other two are not."""

    def holds(x: Array, y: Array) -> Array:
        along, across = (offset + 1e-9 for offset in local_coordinates(centre, axes, x, y))
        return (np.abs(along) < sides[0] / 2) & (np.abs(across) < sides[1] / 2)

    reach = np.abs(axes) @ sides / 2
    return Shape(centre - reach, centre + reach, holds)


def _sector(ring: Shape, centre: Array, axes: Array, start: float, stop: float) -> Shape:
    def holds(x: Array, y: Array) -> Array:
        along, across = local_coordinates(centre, axes, x, y)
        # The small turn keeps a pixel that is on the starting edge inside, despite rounding.
        return ring.holds(x, y) & ((np.arctan2(across, along) - start + 1e-9) % math.tau < stop - start)

    return Shape(ring.low, ring.high, holds)


class Reader:
    """Takes a file's lines in order.

    `physical` is the scale and the shift from DS9's physical pixels to those of the image.
    """

    excludes_from_later = True

    def __init__(self, canvas: Canvas, physical: tuple[float, Array]) -> None:
        self.canvas, self.physical, self.regions = canvas, physical, list[Region]()
        self.system = "physical"
        self.composite_label, self._turns = "", dict[str | None, float]()
        self.composite: int | None = None  # the region that the next shape is joined to

    @property
    def _frame(self) -> str | None:
        return self.system if self.system in FRAMES else None

    @cached_property
    def _middle(self) -> SkyCoord:
        """The middle pixel and the one above it, where DS9 takes the scale and the north of all shapes."""
        x, y = np.array(self.canvas.wcs.pixel_shape) / 2 - 1
        return SkyCoord(self.canvas.wcs.pixel_to_world([x, x], [y, y + 1]).frame)

    @cached_property
    def _cell(self) -> float:
        return float(self._middle[0].separation(self._middle[1]).rad)

    def _angle(self, word: str) -> float:
        """Anticlockwise from the x axis. On the sky, the file counts from the west towards the north."""
        number, unit = _number(word)
        angle = number if unit == "r" else math.radians(number)
        if self.system in _PIXELS:
            return angle
        if self._frame not in self._turns:
            frame = FRAMES[self._frame] if self._frame else self._middle.frame
            middle = self._middle.transform_to(frame, merge_attributes=False)
            self._turns[self._frame] = middle[0].position_angle(middle[1]).rad
        angle -= self._turns[self._frame]
        return angle if np.linalg.det(self.canvas.pixels_per_radian) > 0 else math.pi - angle

    def _place(self, words: list[str]) -> Array:
        equatorial = self.system not in ("galactic", "ecliptic") if self._frame else self.canvas.equatorial
        values, kinds = [], set()
        for axis, word in enumerate(words):
            if re.search(r"\d[:hd]\d", word):
                hours = "h" in word or (axis == 0 and equatorial and ":" in word)
                number, unit = Angle(word, "hourangle" if hours else "deg").rad, "r"
            else:
                number, unit = _number(word)
            unit = unit or (self.system[0] if self.system in _PIXELS else "d")
            if unit == "p":
                number = self.physical[0] * number + self.physical[1][axis]
            values.append(number * _RADIANS[unit] if unit in _RADIANS else number - 1)
            kinds.add(unit in _RADIANS)
        if len(kinds) > 1:
            raise ValueError("a position mixes pixels with sky coordinates")
        return (
            self.canvas.to_pixels(np.array([values]), self._frame)[0] if True in kinds else np.array(values)
        )

    def _length(self, word: str) -> float:
        """In pixels."""
        number, unit = _number(word)
        unit = unit or (self.system[0] if self.system in _PIXELS else "d")
        if number < 0:
            raise ValueError("a size is negative")
        if unit in _RADIANS:
            return float(number * _RADIANS[unit] / self._cell)
        return number * (self.physical[0] if unit == "p" else 1)

    def _parts(self, kind: str, words: list[str]) -> list[Shape]:
        wrong = ValueError(f"{len(words)} values do not make a {kind}")
        if kind == "polygon":
            if len(words) < 6 or len(words) % 2:
                raise wrong
            return [polygon(np.array([self._place(words[i : i + 2]) for i in range(0, len(words), 2)]))]
        if len(words) < 3:
            raise wrong
        centre, words = self._place(words[:2]), words[2:]
        width = 1 if kind in ("circle", "annulus", "panda") else 2  # how many values make one outline
        angles, rings = None, None
        if kind.endswith("panda"):
            if len(words) not in (4 + 2 * width, 3 + 3 * width):
                raise wrong
            start, stop = map(self._angle, words[:2])
            stop = start + ((stop - start - 1e-9) % math.tau + 1e-9)
            angles, words = np.linspace(start, stop, _count(words[2]) + 1), words[3:]
            rings = _count(words.pop(2 * width))
        elif len(words) > 2 * width and words[2 * width].startswith("n="):
            rings = _count(words.pop(2 * width)[2:])
        axes = rotation(self._angle(words.pop() if len(words) % width else "0") if width == 2 else 0.0)
        sizes = np.reshape([self._length(word) for word in words], (-1, width))
        if not len(sizes) or (width == 1 and (len(sizes) == 1) != (kind == "circle")):
            raise wrong
        sizes = np.linspace(sizes[0], sizes[1], rings + 1) if rings else sizes[np.argsort(sizes[:, 0])]
        if kind in ("box", "bpanda"):
            parts = [_box(centre, axes, size) for size in sizes]
        else:
            parts = [ellipse(centre, axes * size) for size in sizes]
        parts = [outer - inner for inner, outer in pairwise(parts)] or parts
        if angles is None:
            return parts
        return [_sector(ring, centre, axes, *span) for ring in parts for span in pairwise(angles)]

    def _statement(self, text: str, properties: dict[str, str]) -> None:
        text, joined = text.removesuffix("||").replace("−", "-"), text.endswith("||")
        kind, *words = re.findall(r"[^\s,()]+", re.sub(r"\s*=\s*", "=", text.lstrip("+-").lower())) or [""]
        if kind in (*FRAMES, *_PIXELS, "wcs") and not words:
            self.system = kind
            return
        if kind in _AREAS and words[:1] != ["point"]:
            if re.search("[&!|]", text):
                raise ValueError("shapes cannot be combined with &, | or !: exclude one with a minus sign")
            included = not text.startswith("-") and properties.get("include") != "0"
            parts = self._parts(kind, words)
            if included and self.composite is not None:
                self.regions[self.composite].parts[0] |= reduce(or_, parts)
            elif included and (joined or self.composite_label):
                self.composite, label = len(self.regions), self.composite_label or properties.get("text", "")
                self.regions.append(Region(label, True, [reduce(or_, parts)]))
            else:
                self.regions.append(Region(properties.get("text", ""), included, parts))
        elif kind not in _WITHOUT_AREA and words[:1] != ["point"]:
            raise ValueError(f"{kind!r} is not a shape or a frame that can be measured")
        if not joined:
            self.composite, self.composite_label = None, ""

    def read(self, line: str) -> None:
        # DS9 hides composites, and marks that have no area, from other programs behind a hash.
        if hidden := re.match(rf"#\s*(composite|{'|'.join(_WITHOUT_AREA)})\s*\(", line):
            if hidden[1] == "composite":
                self.composite, self.composite_label = None, _properties(line).get("text", "")
            elif "||" not in line:
                self.composite, self.composite_label = None, ""
        elif not line.startswith("#"):
            for text, properties in _STATEMENT.findall(line):
                if text.strip():
                    self._statement(text.strip(), _properties(properties))


def _properties(text: str) -> dict[str, str]:
    return {
        key.lower(): value[1:-1] if re.fullmatch(_TEXT, value) else value
        for key, value in _PROPERTY.findall(text)
    }
