"""Denoiser files, and shelves of them. Nothing here unpickles."""

import csv
import hashlib
import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save

from pfb_airi.errors import InputError
from pfb_airi.priors.compact import CompactNetwork
from pfb_airi.priors.dncnn import DnCNN
from pfb_airi.priors.onnx_network import OnnxNetwork

FORMAT, FORMAT_VERSION = "pfb-airi denoiser", 2
SHIPPED = Path(__file__).parent / "weights"
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, such as #VALUE!
Trainable = CompactNetwork | DnCNN
ARCHITECTURES: dict[str, type[Trainable]] = {"compact": CompactNetwork, "dncnn": DnCNN}


def save_denoiser(path: Path, network: Trainable, noise_level: float, training: dict[str, Any]) -> None:
    own = {"depth": len(network.layers)} if isinstance(network, DnCNN) else {"whitened": network.whitened}
    shape = {"width": network.width} | own
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "architecture": network.architecture,
        "shape": json.dumps(shape),
        "noise_level": repr(noise_level),
        "training": json.dumps(training),
    }
    path.write_bytes(
        save({name: value.cpu().contiguous() for name, value in network.state_dict().items()}, metadata)
    )


def read_metadata(path: Path) -> dict[str, str]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is not a denoiser in safetensors format: {error}") from error
    if metadata.get("format") != FORMAT:
        raise InputError(f"{path} is not a denoiser written by `pfb-airi train`")
    if int(metadata["format_version"]) < FORMAT_VERSION:
        raise InputError(f"{path} is from before the first release: train it again")
    if int(metadata["format_version"]) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {metadata['format_version']}, which needs a newer pfb-airi"
        )
    return metadata


def load_denoiser(path: Path) -> Trainable:
    metadata = read_metadata(path)
    try:
        shape = json.loads(metadata["shape"])
        with torch.random.fork_rng(devices=[]):  # initial weights would disturb the caller's generator
            network = ARCHITECTURES[metadata["architecture"]](**shape)
        network.load_state_dict(load_file(path))
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"the weights in {path} do not fit the network that it names") from error
    return network


@dataclass(frozen=True, order=True)
class Member:
    noise_level: float  # that it was trained for, in images of peak 1
    path: Path

    @staticmethod
    def from_file(path: Path) -> Member:
        return Member(float(read_metadata(path)["noise_level"]), path)

    @property
    def checksum(self) -> str:
        return hashlib.sha256(self.path.read_bytes()).hexdigest()

    def load(self) -> Trainable | OnnxNetwork:
        return OnnxNetwork(self.path) if self.path.suffix.lower() == ".onnx" else load_denoiser(self.path)


def _level_and_name(line: str) -> tuple[float, str] | None:
    """The first two cells of a line, under the first delimiter that gives a number and a name.

    `csv.Sniffer` would not do: it takes a decimal comma for the delimiter.
    """
    for delimiter in ";\t,":
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        with suppress(ValueError):
            text, name, *_ = filter(None, map(str.strip, cells))
            if 0 < (level := float(text.replace(",", "."))) < math.inf:
                return level, name
    return None


def _read_csv(path: Path) -> list[Member]:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    members: list[Member] = []
    for number, line in enumerate(lines, 1):
        text = line.lstrip(' \t,;"')
        names_network = any(suffix in line.lower() for suffix in (".onnx", ".safetensors"))
        if not text.strip() or _COMMENT.match(text) or not (members or names_network):
            continue  # blank, a comment or a heading
        if not (entry := _level_and_name(line)):
            raise InputError(f"{path}, line {number}: expected `noise level,path`, found {line.strip()!r}")
        level, name = entry
        # The authors' imager takes paths from the working folder, so that is tried second.
        places = [path.parent / Path(name).expanduser(), Path(name).absolute()]
        if not (found := next((place for place in places if place.is_file()), None)):
            raise InputError(f"{path}, line {number}: there is no file {name}")
        members.append(Member(level, found))
    if not members:
        raise InputError(f"{path} lists no .onnx or .safetensors networks as `noise level,path`")
    return members


def shipped() -> list[Member]:
    """The network that makes our images, and one that was trained independently, to compare it with."""
    return [Member.from_file(SHIPPED / f"{name}.safetensors") for name in ("airi", "independent")]


def open_shelf(choice: str) -> list[Member]:
    """The members that `--denoiser` allows, by ascending noise level."""
    if choice in ("shelf", "universal"):  # one compact network serves every dynamic range
        return shipped()[:1]
    path = Path(choice).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"--denoiser {choice}: expected shelf, universal or an existing file")
    if path.suffix.lower() == ".onnx":
        raise InputError(
            f"{choice} does not record its noise level: list it in a CSV file as `noise level,path`"
        )
    return sorted(_read_csv(path)) if path.suffix.lower() in (".csv", ".txt") else [Member.from_file(path)]


def nearest_below(members: list[Member], inverse_dynamic_range: float) -> int:
    """The member with the largest noise level that is at most the problem's over its peak, else the first."""
    return max(
        (i for i, member in enumerate(members) if member.noise_level <= inverse_dynamic_range), default=0
    )
