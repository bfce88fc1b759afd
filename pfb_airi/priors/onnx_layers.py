"""The layers of an ONNX DnCNN as torch functions, so that it can run on a GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _function(kind: str, settings: dict[str, Any]) -> Callable[..., Tensor] | None:
    pads = settings.get("pads", [0] * 4)
    if kind == "Conv" and pads[:2] == pads[2:] and settings.get("auto_pad", b"NOTSET") == b"NOTSET":
        spacing = {"dilation": settings.get("dilations", 1), "groups": settings.get("group", 1)}
        return partial(F.conv2d, padding=pads[:2], **spacing)
    if kind == "LeakyRelu":
        return partial(F.leaky_relu, negative_slope=settings.get("alpha", 0.01))
    return {"Relu": torch.relu, "Add": torch.add, "Sub": torch.sub}.get(kind)  # type: ignore[return-value]


def in_torch(graph: Any, source: str, device: torch.device) -> Callable[[Tensor], Tensor] | None:
    """The graph as a function of its input `source`; None if it has a layer that a DnCNN does not."""
    from onnx import helper, numpy_helper

    layers = []
    for node in graph.node:
        settings = {item.name: helper.get_attribute_value(item) for item in node.attribute}
        if not (function := _function(node.op_type, settings)):
            return None
        layers.append((function, [name for name in node.input if name], node.output[0]))
    weights = {
        item.name: torch.tensor(numpy_helper.to_array(item), device=device) for item in graph.initializer
    }
    last_use = {name: index for index, (_, inputs, _) in enumerate(layers) for name in inputs}
    result = graph.output[0].name

    def run(image: Tensor) -> Tensor:
        values = weights | {source: image}
        for index, (function, inputs, output) in enumerate(layers):
            values[output] = function(*(values[name] for name in inputs))
            for name in {name for name in inputs if last_use[name] == index} - {result}:
                del values[name]  # each holds dozens of images
        return values[result]

    return run
