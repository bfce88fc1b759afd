"""Running the same work on a GPU again and again, without Python's cost for each small operation."""

from collections.abc import Callable

import torch


class Replay[Result]:
    """Calls a function. On a GPU the second call is recorded as a CUDA graph, which later calls replay.

    The function must therefore take its inputs from tensors that stay in place, and must never bring a
    value to the CPU. Each call overwrites the result of the last.
    """

    def __init__(self, device: torch.device) -> None:
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self.ran = False
        self.recorded: tuple[torch.cuda.CUDAGraph, Result] | None = None

    def __call__(self, function: Callable[[], Result]) -> Result:
        if self.stream is None:
            return function()
        if not self.ran:  # the libraries make their plans in this call, which a recording does not allow
            self.ran = True
            return function()
        with torch.cuda.device(self.stream.device):
            if self.recorded is None:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph, stream=self.stream):
                    self.recorded = graph, function()
            self.recorded[0].replay()
        return self.recorded[1]
