"""Telling an earlier result of a prefix from other people's files and from those of other prefixes."""

import json
import re
from pathlib import Path

from safetensors import SafetensorError, safe_open

from pfb_airi.errors import InputError
from pfb_airi.io import ecsv, gains, source_list
from pfb_airi.io.fits import Plane
from pfb_airi.io.names import ENDING_CARD, NAME_CARD, TAGS, recorded_name

_BAND_NAME = re.compile(r"(?P<prefix>.+)-(?P<band>\d{4,}|MFS)-(?P<kind>([IQUVP]-)?[a-z]+(-[a-z]+)?\.fits)")
_SIGNATURES = {  # how the text files that we write begin
    ".csv": re.compile(r"\Aband,region,frequency_hz,flux_jy,"),
    ".ecsv": re.compile(r"(?m)^band region frequency flux "),
    ".txt": re.compile(rf"\AFormat = Name, Type, .*\n({source_list.NAME}|\Z)"),
    ".html": re.compile(r": imaging report</title>"),
    ".htm": re.compile(r": imaging report</title>"),
}


def is_band_image(plane: Plane) -> bool:
    """Whether an image of ours is a band or the MFS image of a run with several.

    The name cannot tell: obs-1400-image.fits may be band 1400 of obs, or the only band of obs-1400.
    """
    if not (name := _BAND_NAME.fullmatch(plane.path.name)):
        return False
    if "NBANDS" not in plane.header:  # as in the true skies of release 0.3.0
        return plane.path.with_name(f"{name['prefix']}-0000-{name['kind']}").exists()
    return bool(plane.header["NBANDS"] > (1 if name["band"] == "MFS" else max(1, int(name["band"]))))


def is_of_other_prefix(plane: Plane, prefix: Path) -> bool:
    """Whether we wrote it for a prefix such as run-Q or run-cube where this one is run, or the reverse."""
    name = plane.path.name
    if not plane.ours or plane.header.get(NAME_CARD) not in (None, recorded_name(plane.path)):
        return False
    if ENDING_CARD in plane.header:
        return bool(name != f"{prefix.name}-{plane.header[ENDING_CARD]}")
    tags = re.match(f"{re.escape(prefix.name)}-{TAGS}", name)
    return bool(tags and (tags["stokes"] or tags["band"] == "cube"))


def _is_our_image(path: Path, prefix: Path | None) -> bool:
    plane, name = Plane.open(path), recorded_name(path)
    # A copy, or a mask that was made from one of our images, has our header under another name.
    if not plane.ours or plane.header.get(NAME_CARD, name) != name or prefix is None:
        return False
    if is_of_other_prefix(plane, prefix):
        return False
    parts = _BAND_NAME.fullmatch(path.name)
    if parts is None or ENDING_CARD in plane.header:
        return True
    named_as_band = parts["prefix"] == prefix.name
    if parts["kind"].startswith("alpha"):  # it has the header of a band, but is never one
        return not named_as_band
    return named_as_band == is_band_image(plane)


def _is_our_record(path: Path, prefix: Path | None) -> bool:
    record = json.loads(path.read_bytes())
    if prefix is None:
        return set(record) == {"training", "validation"}
    return "format_version" in record and Path(record["options"]["prefix"]).name == prefix.name


def _is_our_table(path: Path, prefix: Path | None) -> bool:
    with path.open(encoding="utf-8", errors="replace") as lines:
        meta = ecsv.parse_meta(lines)
    ours = str(meta.get("format")).startswith("pfb-airi") and "format_version" in meta
    return ours and prefix is not None and meta.get("prefix") == prefix.name


def is_earlier_result(path: Path, prefix: Path | None) -> bool:
    """Whether we wrote this file, and, if its name follows from a prefix, wrote it for this one."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".fits":
            return _is_our_image(path, prefix)
        if suffix == ".json":
            return _is_our_record(path, prefix)
        if suffix == ".nc":
            return prefix is not None and gains.prefix_of(path) == prefix.name
        if suffix == ".ecsv" and _is_our_table(path, prefix):
            return True
        if suffix in (".safetensors", ".checkpoint"):
            with safe_open(path, "np") as file:
                return (file.metadata() or {}).get("format", "").startswith("pfb-airi")
        with path.open(encoding="utf-8", errors="replace") as text:
            return suffix in _SIGNATURES and bool(_SIGNATURES[suffix].search(text.read(2**13)))
    except InputError, SafetensorError, KeyError, TypeError, ValueError:
        return False
