"""DS9 and CRTF region files, as masks on an image."""

import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from regions import Regions, SkyRegion

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io.fits import Plane

_MARKERS = ("Point", "Line", "Text")  # which have no area
_DS9_SHAPE = re.compile(r"(?:^|;)\s*[-+]?(circle|ellipse|box|polygon|annulus|e?panda|bpanda)[\s(]", re.M)
_CRTF_SHAPE = re.compile(r"^\s*[-+]?\s*(circle|ellipse|box|centerbox|rotbox|poly|annulus)\s*\[", re.M)


@dataclass(frozen=True)
class Aperture:
    name: str
    window: tuple[slice, slice]
    mask: Array  # within the window
    clipped: bool  # by the image's edge


def _tidy_crtf(text: str) -> str:
    """CASA and CARTA write keys for spectra and looks that `regions` refuses; only three matter here."""
    lines = ["#CRTFv0"]
    for line in text.splitlines():
        line = line.strip()
        kept = [
            found[0] for found in re.finditer(r"""\bcoord\s*=\s*\w+|\blabel\s*=\s*("[^"]*"|'[^']*')""", line)
        ]
        if shape := _CRTF_SHAPE.match(line):
            end = re.search(r"\]\s*,?\s*(?:\w+\s*=|#|$)", line)
            sign = "-" if line.startswith("-") else ""
            lines.append(
                sign
                + shape[1]
                + line[shape.end() - 1 : end.start() + 1 if end else None]
                + " "
                + ", ".join(kept)
            )
        elif line.startswith("global") and kept:
            lines.append("global " + ", ".join(kept))
    return "\n".join(lines)


def read_regions(path: Path) -> list[Any]:
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    text = "\n".join(line.strip() for line in text.splitlines())
    crtf = bool(_CRTF_SHAPE.search(text))
    # DS9 calls pixel coordinates physical when an image has no others.
    text = _tidy_crtf(text) if crtf else re.sub(r"(?m)^physical\b", "image", text)
    with warnings.catch_warnings(record=True, action="always") as complaints:
        try:
            found = Regions.parse(text, format="crtf" if crtf else "ds9")
        except Exception as error:  # its parsers raise many kinds
            raise InputError(
                f"cannot read {path} as a {'CRTF' if crtf else 'DS9'} region file: {error}"
            ) from error
    areas = [region for region in found if not type(region).__name__.startswith(_MARKERS)]
    written = len((_CRTF_SHAPE if crtf else _DS9_SHAPE).findall(re.sub(r"#.*", "", text.lower())))
    if len(areas) < written or not areas:
        reason = f": {complaints[0].message}" if complaints else ""
        raise InputError(
            f"{path} has {written} regions with an area, of which {len(areas)} could be read{reason}"
        )
    if not any(region.meta.get("include", True) for region in areas):
        raise InputError(f"{path} has only excluded regions")
    return areas


def apertures(regions: list[Any], image: Plane) -> list[Aperture]:
    """The pixels whose centres are in each included region, and in no excluded one."""
    wcs = image.wcs
    shape = image.header["NAXIS2"], image.header["NAXIS1"]
    included, excluded = [], np.zeros(shape, bool)
    for number, region in enumerate(regions, 1):
        name = str(region.meta.get("text") or region.meta.get("label") or f"region {number}")
        wanted, region = region.meta.get("include", True), region.copy()
        region.meta["include"] = True
        try:
            pixels = region.to_pixel(wcs) if isinstance(region, SkyRegion) else region
            box = pixels.bounding_box
            window, inner = box.get_overlap_slices(shape)
        except (ValueError, OverflowError):  # it is on the far side of the sky
            window = None
        if window is not None and np.prod(box.shape, dtype=float) > 25 * excluded.size:
            raise InputError(f"{name} is many times larger than {image.path.name}: check its units")
        mask = None if window is None else pixels.to_mask("center").data[inner] > 0
        if not wanted:
            if mask is not None:
                excluded[window] |= mask
        elif mask is None or not mask.any():
            raise InputError(f"{name} is off the image {image.path.name}, or covers no pixel's centre")
        else:
            included.append(Aperture(name, window, mask, mask.shape != box.shape))
    return [
        Aperture(item.name, item.window, item.mask & ~excluded[item.window], item.clipped)
        for item in included
    ]
