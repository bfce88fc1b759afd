"""A round of forward-backward iterations with one denoiser. The solver and training both call it.

y = x + momentum (x - previous x)
x <- D(y + step * residual(y))
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from pfb_airi.solver.schedule import Schedule

Map = Callable[[Tensor], Tensor]


class Iterates(Protocol):
    """The last two models. A round replaces them as it goes, so that older ones take no memory."""

    planes: Tensor
    previous: Tensor


@dataclass
class Pair:
    """`Iterates` and nothing else."""

    planes: Tensor
    previous: Tensor


def run_round(
    iterates: Iterates,
    residual: Map,
    denoise: Map,
    momenta: Iterable[float | Tensor],
    schedule: Schedule,
    denoiser_step: float | None = None,
    first_residual: Tensor | None = None,
) -> None:
    """One iteration for each momentum.

    `residual` must return a new tensor. A denoiser that is calibrated for a longer `denoiser_step`
    than the schedule's gets that step, and the iteration then moves only part of the way. That has the
    fixed points of the long step and the stability of the short one. `first_residual` is that of the first
    iteration, if it is known already.
    """
    step = denoiser_step or schedule.step_size

    def iterate(momentum: float | Tensor, known: Tensor | None) -> None:
        ahead = iterates.previous.lerp(iterates.planes, 1 + momentum)
        iterates.previous = iterates.planes
        stepped = residual(ahead) if known is None else known
        stepped = torch.add(ahead, stepped, alpha=step, out=stepped)
        if schedule.averaged:
            kept = momentum * iterates.planes
            result = denoise(stepped.sub_(kept)).add_(kept)
        else:
            result = denoise(stepped)
        partly = step != schedule.step_size
        iterates.planes = ahead.lerp_(result, schedule.step_size / step) if partly else result

    for momentum in momenta:
        iterate(momentum, first_residual)
        first_residual = None
