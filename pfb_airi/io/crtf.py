"""CASA's region text format, with each shape laid on the pixels as `imstat` lays it."""

import math
import re
from typing import NamedTuple

import numpy as np
from casacore.measures import measures
from casacore.quanta import quantity

from pfb_airi.core import Array, Direction
from pfb_airi.io.region_shapes import (
    FRAMES,
    ON_EDGE,
    Canvas,
    Region,
    Shape,
    crossings,
    ellipse,
    polygon,
    rotation,
)

# What is between a shape's outer brackets, with a v for each value.
_FORMS = {
    "box": r"\[v,v\],\[v,v\]",
    "centerbox": r"\[v,v\],\[v,v\]",
    "rotbox": r"\[v,v\],\[v,v\],v",
    "poly": r"\[v,v\](,\[v,v\]){2,}",
    "circle": r"\[v,v\],v",
    "annulus": r"\[v,v\],\[v,v\]",
    "ellipse": r"\[v,v\],\[v,v\],v",
}
_WITHOUT_AREA = re.compile(r"#|$|[-+]?\s*(ann|line|vector|text|symbol)\b", re.I)
_SHAPE = re.compile(r"([-+]?)\s*([a-z]+)\s*\[((?:[^\[\]]|\[[^\[\]]*\])*)\](.*)", re.I)
_VALUE = re.compile(r"[^\[\],\s][^\[\],]*")
_SETTING = re.compile(r"""#.*|(\w+)\s*=\s*(?:"(.*?)"(?=[\s,]|$)|'(.*?)'(?=[\s,]|$)|(\[.*?\]|[^,\s]*))""")
SIGNATURE = re.compile(rf"^\s*(#CRTF|[-+]?\s*({'|'.join(_FORMS)})\s*\[)", re.I | re.M)


PRECISION = 1e-5  # CASA takes two coordinates for the same if they differ by this fraction


class _Value(NamedTuple):
    number: float  # pixels or radians
    in_pixels: bool


def _value(text: str, latitude: bool = False) -> _Value:
    text = "".join(text.replace("−", "-").split())
    if latitude and text.count(":") == 2:  # casacore would take these degrees for hours
        text = text.replace(":", ".")
    try:
        if text.endswith("pix"):
            return _Value(float(text.removesuffix("pix")), True)
        if re.match(r"[-+]?\.?\d", text) and (angle := quantity(text)).conforms(quantity("1rad")):
            return _Value(angle.get_value("rad"), False)
    except RuntimeError, ValueError:
        pass
    raise ValueError(f"{text!r} is not an angle or a number of pixels, such as 10arcsec or 5pix")


def _places(words: list[str]) -> tuple[Array, bool]:
    """[place, 2], and whether those are pixels."""
    values = [_value(word, latitude=index % 2 == 1) for index, word in enumerate(words)]
    if len({value.in_pixels for value in values}) > 1:
        raise ValueError("its positions mix pixels with sky coordinates")
    return np.reshape([value.number for value in values], (-1, 2)), values[0].in_pixels


def _lengths(words: list[str], cells: Array) -> Array:
    """In radians."""
    values = map(_value, words)
    lengths = np.array(
        [v.number * (cell if v.in_pixels else 1) for v, cell in zip(values, cells, strict=True)]
    )
    if not (lengths >= 0).all():
        raise ValueError("a size is negative")
    return lengths


def _angle(word: str) -> float:
    if (value := _value(word)).in_pixels:
        raise ValueError(f"the position angle {word.strip()!r} is not an angle")
    return value.number


def _box_corners(centre: Array, sides: Array, angle: float) -> Array:
    """On the sky. CASA goes north along the meridian first, and then east along a great circle."""
    corners = []
    for west, north in np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * sides / 2 @ rotation(angle).T:
        east, _, towards = Direction(centre[0], centre[1] + north).axes()
        x, y, z = math.cos(west) * towards - math.sin(west) * east
        corners.append((math.atan2(y, x), math.atan2(z, math.hypot(x, y))))
    return np.array(corners)


def _to_pixels(places: Array, frame: str | None, canvas: Canvas) -> Array:
    """Casacore converts between the frames that it knows, since astropy's differ by up to 0.4 arcsec."""
    own = canvas.frame
    if frame and own and frame != own and (np.abs(places[:, 1]) <= math.pi / 2).all():
        server = measures()
        moved = [
            server.measure(server.direction(frame, *map("{!r}rad".format, p)), own) for p in places.tolist()
        ]
        places, frame = np.array([[place["m0"]["value"], place["m1"]["value"]] for place in moved]), None
    return canvas.to_pixels(places, frame)


def _polygon(corners: Array) -> Shape:
    """With its outline, to CASA's precision, which is a fraction of each pixel coordinate."""
    whole = corners.round()
    snapped = np.where(np.abs(corners - whole) <= PRECISION * np.abs(whole).clip(0.01), whole, corners)
    low, high = snapped.min(axis=0), snapped.max(axis=0)
    left = np.ceil(low[0])
    corners = np.stack([corners[:, 0].astype(np.float32), snapped[:, 1]], axis=1)

    def holds(x: Array, y: Array) -> Array:
        inside = np.zeros((y.size, x.size), bool)
        for row in (y - 1e-9, y + 1e-9):  # so that both the upper and the lower edges count
            inside |= polygon(corners).holds(x, row)
            for rows, edge in crossings(corners, row):
                # CASA also takes the first column in any row where a corner juts out to the left of it.
                inside[rows] |= np.abs(x - edge.clip(left)) <= PRECISION * (x - left).clip(0.1)
        return inside & (x >= left) & (x <= high[0])

    return Shape(low, high, holds)


def _shape(kind: str, words: list[str], frame: str | None, canvas: Canvas) -> Shape:
    places, in_pixels = _places(words if kind in ("box", "poly") else words[:2])
    cell = canvas.cell
    if kind in ("centerbox", "rotbox"):
        centre, frame = (canvas.to_sky(places[0]), None) if in_pixels else (places[0], frame)
        angle = _angle(words[4]) if kind == "rotbox" else 0.0
        return _polygon(_to_pixels(_box_corners(centre, _lengths(words[2:4], cell), angle), frame, canvas))
    if kind == "box":
        (x0, y0), (x1, y1) = places
        places = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]])
    pixels = places if in_pixels else _to_pixels(places, frame, canvas)
    if kind in ("box", "poly"):
        return _polygon(pixels)
    steps = np.diag(1 / cell) if in_pixels else canvas.pixels_per_radian
    if kind == "ellipse":
        # The first semi-axis points north at a position angle of 0.
        semi_axes = _lengths(words[2:4], cell[::-1])
        angle = _angle(words[4]) + math.pi / 2
        if semi_axes[0] >= semi_axes[1]:  # otherwise CASA takes the north of the image's own frame
            angle += canvas.north_of(frame)
        return ellipse(pixels[0], steps @ rotation(angle) * semi_axes, ON_EDGE)
    radii = _lengths(words[2:], np.full(len(words) - 2, cell[0]))
    circles = [ellipse(pixels[0], steps * radius, ON_EDGE) for radius in radii]
    if kind == "annulus" and radii[0] >= radii[1]:
        raise ValueError("the inner radius of an annulus must be less than the outer")
    return circles[1] - circles[0] if kind == "annulus" else circles[0]


def _settings(text: str) -> dict[str, str]:
    return {key.lower(): "".join(value) for key, *value in _SETTING.findall(text) if key}


def _region(line: str, shared: dict[str, str], canvas: Canvas) -> Region:
    if not (found := _SHAPE.match(line)) or (kind := found[2].lower()) not in _FORMS:
        raise ValueError(f"expected one of {', '.join(_FORMS)}, with its values in square brackets")
    if not re.fullmatch(_FORMS[kind], "".join(_VALUE.sub("v", found[3]).split())):
        raise ValueError(f"its values are not those of a {kind}")
    settings = shared | _settings(found[4])
    frame = settings.get("coord", "").lower()
    frame = {"fk5": "j2000", "fk4": "b1950"}.get(frame, frame)
    if frame and frame not in FRAMES:
        raise ValueError(f"the frame {settings['coord']} is not one of J2000, ICRS, B1950 and GALACTIC")
    shape = _shape(kind, _VALUE.findall(found[3]), frame or None, canvas)
    return Region(settings.get("label", ""), found[1] != "-", [shape])


class Reader:
    """Takes a file's lines in order. Settings for spectra and for looks are ignored."""

    # CASA takes an excluded region out of those before it, but not out of those after it.
    excludes_from_later = False

    def __init__(self, canvas: Canvas) -> None:
        self.canvas, self.shared, self.regions = canvas, dict[str, str](), list[Region]()

    def read(self, line: str) -> None:
        if line.lower().startswith("global"):
            self.shared |= _settings(line)
        elif not _WITHOUT_AREA.match(line):
            self.regions.append(_region(line, self.shared, self.canvas))
