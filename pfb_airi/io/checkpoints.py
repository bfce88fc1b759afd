"""Checkpoints: unfinished work in a safetensors file, from which the same command can resume."""

import json
import logging
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from pfb_airi.errors import InputError, ResourceError
from pfb_airi.io.atomic import staged
from pfb_airi.remote import current_task

log = logging.getLogger(__name__)
FORMAT, FORMAT_VERSION = "pfb-airi checkpoint", "1"


def _require_live_run() -> None:
    """A dask worker must not write once its run has ended, because another run may now own the prefix."""
    if task := current_task.get():
        task.prepare_to_write()


def save(path: Path, key: str, tensors: dict[str, Tensor], values: dict[str, Any]) -> None:
    """Write a checkpoint. `key` identifies the inputs and options, and `values` must suit JSON."""
    metadata = {"format": FORMAT, "format_version": FORMAT_VERSION, "key": key, "values": json.dumps(values)}
    plain, seen = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        # safetensors refuses two tensors that share their memory.
        plain[name] = tensor.clone() if storage in seen else tensor
        seen.add(storage)
    _require_live_run()
    with staged() as stage:
        try:
            save_file(plain, stage(path), metadata)
        except SafetensorError as error:
            raise ResourceError(f"cannot write {path}; is the disk full? {error}") from error
        _require_live_run()  # writing takes time, and the file gets its real name only now


def load(path: Path, key: str, device: str) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
    """The tensors and values that were saved under `key`, or None if there is no such checkpoint."""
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
