"""Muon, an optimiser for the hidden layers of a network (Keller Jordan and others, 2024).

It steps along the running mean of a layer's gradient, with that matrix's singular values all brought near 1,
so that the layer learns its weak directions as fast as its strong ones. `torch.optim.Muon` takes no
convolution kernels, and works on one matrix at a time, which is slow for many small ones on a GPU.
"""

from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

MOMENTUM = 0.95
# Repeating s <- a s + b s^3 + c s^5 takes any singular value s between about 0.002 and 1 to near 1.
POLYNOMIAL, REPEATS = (3.4445, -4.775, 2.0315), 5
STEP_RMS = 0.2  # over the learning rate. It is about Adam's, so that the two can share a rate.


def orthogonalised(matrices: list[Tensor]) -> list[Tensor]:
    """Matrices with the same singular vectors, and singular values near 1."""
    rows, columns = (max(matrix.shape[axis] for matrix in matrices) for axis in (0, 1))
    stack = torch.stack([F.pad(m, (0, columns - m.shape[1], 0, rows - m.shape[0])) for m in matrices])
    stack, (a, b, c) = F.normalize(stack, dim=(1, 2), eps=1e-30), POLYNOMIAL  # type: ignore[arg-type]
    for _ in range(REPEATS):
        gram = stack @ stack.mT
        stack = torch.baddbmm(stack, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), stack, beta=a)
    return [result[: m.shape[0], : m.shape[1]] for result, m in zip(stack, matrices, strict=True)]


class Muon(torch.optim.Optimizer):
    def __init__(self, weights: Iterable[Tensor], rate: float, decay: float) -> None:
        super().__init__(weights, {"lr": rate, "weight_decay": decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        directions = []
        for weight in group["params"]:
            state = self.state[weight]
            if not state:
                state["velocity"] = torch.zeros_like(weight)
            state["velocity"].lerp_(weight.grad, 1 - MOMENTUM)
            directions.append(weight.grad.lerp(state["velocity"], MOMENTUM).flatten(1))
        for weight, step in zip(group["params"], orthogonalised(directions), strict=True):
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(step.view(weight.shape), alpha=group["lr"] * STEP_RMS * max(step.shape) ** 0.5)
