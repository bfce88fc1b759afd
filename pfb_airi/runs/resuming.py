"""The checkpoint of one solver: nested dictionaries of tensors, arrays and plain values."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pfb_airi.interfaces import Saved
from pfb_airi.io import checkpoints


def _packed(value: Any, tensors: dict[str, Tensor]) -> Any:
    """The value as JSON can hold it. Its tensors and arrays go to `tensors`, and leave their names."""
    if isinstance(value, dict):
        return {name: _packed(item, tensors) for name, item in value.items()}
    if not isinstance(value, Tensor | np.ndarray):
        return value
    name = str(len(tensors))
    tensors[name] = value if isinstance(value, Tensor) else torch.from_numpy(value.copy())
    return {"<tensor>" if isinstance(value, Tensor) else "<array>": name}


def _unpacked(value: Any, tensors: dict[str, Tensor], device: torch.device) -> Any:
    if not isinstance(value, dict):
        return value
    if "<tensor>" in value:
        return tensors[value["<tensor>"]].to(device)
    if "<array>" in value:
        return tensors[value["<array>"]].numpy()
    return {name: _unpacked(item, tensors, device) for name, item in value.items()}


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    key: str  # of the data and the settings; a checkpoint with another key is ignored

    def save(self, state: Saved) -> None:
        tensors: dict[str, Tensor] = {}
        values = _packed(state, tensors)
        checkpoints.save(self.path, self.key, tensors, values)

    def load(self, device: torch.device) -> Saved | None:
        if not (found := checkpoints.load(self.path, self.key, "cpu")):
            return None
        tensors, values = found
        return _unpacked(values, tensors, device)


def remembered[T](checkpoint: Checkpoint, kind: Callable[..., T], compute: Callable[[], T]) -> T:
    """The result of `compute`, a dataclass of this `kind`, unless an interrupted run has saved it."""
    if saved := checkpoint.load(torch.device("cpu")):
        return kind(**saved)
    checkpoint.save(vars(result := compute()))
    return result
