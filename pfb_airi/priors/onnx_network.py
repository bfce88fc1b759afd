"""Fully convolutional ONNX denoisers, such as the AIRI authors publish."""

from functools import cache, partial
from pathlib import Path

import torch
from torch import Tensor

from pfb_airi.errors import InputError
from pfb_airi.priors.onnx_layers import in_torch


class OnnxNetwork:
    """Runs at any image size: the size that the file was exported at is ignored.

    On a GPU, torch runs the layers of a DnCNN. Anything else goes to onnxruntime, on the CPU.
    """

    multiple = 1

    def __init__(self, path: Path) -> None:
        try:
            import onnx
            import onnxruntime
        except ImportError as error:
            raise InputError(f"{path} needs the onnx extra: pip install onnx onnxruntime") from error
        self.path = path
        try:
            model = onnx.load(path)
            weights = {item.name: item for item in model.graph.initializer}
            (self.input,) = (item for item in model.graph.input if item.name not in weights)
            for value in (self.input, *model.graph.output):
                for name, axis in zip("nchw", value.type.tensor_type.shape.dim, strict=False):
                    axis.dim_param = name
            del model.graph.value_info[:]
            self.reach = 0
            for node in (node for node in model.graph.node if node.op_type == "Conv"):
                settings = {item.name: max(item.ints, default=1) for item in node.attribute}
                side = settings.get("kernel_shape") or max(weights[node.input[1]].dims[2:])
                self.reach += side // 2 * settings.get("dilations", 1)
                if settings.get("strides", 1) > 1:
                    raise ValueError("strided convolutions are not supported")
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = torch.get_num_threads()
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
            self.session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )
            self.in_torch = cache(partial(in_torch, model.graph, self.input.name))
            self(torch.zeros(1, 1, 18, 22))
        except Exception as error:  # protobuf, onnx and onnxruntime share no narrower base
            raise InputError(f"cannot use {path} as a convolutional ONNX denoiser: {error}") from error

    def __call__(self, image: Tensor) -> Tensor:
        if image.is_cuda and (layers := self.in_torch(image.device)):
            return layers(image)
        result = self.session.run(None, {self.input.name: image.contiguous().cpu().numpy()})[0]
        return torch.from_numpy(result).to(image.device).reshape(image.shape)
