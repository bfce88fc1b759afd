"""Unfinished work on disk: tensors and JSON in one safetensors file, tied to what it was made from."""

import json
import logging
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from pfb_airi.errors import InputError, ResourceError
from pfb_airi.io.atomic import staged

log = logging.getLogger(__name__)
FORMAT, FORMAT_VERSION = "pfb-airi checkpoint", "1"


def save(path: Path, key: str, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
    metadata = {"format": FORMAT, "format_version": FORMAT_VERSION, "key": key, "values": json.dumps(values)}
    plain, seen = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        plain[name] = tensor.clone() if storage in seen else tensor  # the format has no shared memory
        seen.add(storage)
    with staged() as stage:
        try:
            save_file(plain, stage(path), metadata)
        except SafetensorError as error:
            raise ResourceError(f"cannot write {path}; is the disk full? {error}") from error


def load(path: Path, key: str, device: str) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
    """None if there is no checkpoint of this very job."""
    if not path.exists():
        return None
    try:
        with safe_open(path, "pt", device) as file:
            metadata = file.metadata() or {}
            if metadata.get("format") == FORMAT:
                if (metadata["format_version"], metadata["key"]) != (FORMAT_VERSION, key):
                    log.info("%s is from other inputs or options, so it is not used", path.name)
                    return None
                names = file.keys()
                return {name: file.get_tensor(name).clone() for name in names}, json.loads(metadata["values"])
    except SafetensorError:
        pass
    raise InputError(f"{path} is not a checkpoint, and will not be replaced: move it away")
