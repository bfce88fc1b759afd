"""A round of forward-backward iterations with one denoiser. The solver and training both call it.

y = x + momentum (x - previous x)
x <- D(y + step * residual(y))
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from pfb_airi.solver.schedule import Schedule

Map = Callable[[Tensor], Tensor]


def run_round(
    model: Tensor,
    previous: Tensor,
    residual: Map,
    denoise: Map,
    momenta: Iterable[float | Tensor],
    schedule: Schedule,
    denoiser_step: float | None = None,
    first_residual: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """One iteration for each momentum. Returns the last model and the one before it.

    `residual` must return a new tensor. A denoiser that is calibrated for a longer `denoiser_step`
    than the schedule's gets that step, and the iteration then moves only part of the way. That has the
    fixed points of the long step and the stability of the short one. `first_residual` is that of the first
    iteration, if it is known already.
    """
    step = denoiser_step or schedule.step_size
    for momentum in momenta:
        ahead = previous.lerp(model, 1 + momentum)
        stepped, first_residual = residual(ahead) if first_residual is None else first_residual, None
        stepped = torch.add(ahead, stepped, alpha=step, out=stepped)
        if schedule.averaged:
            kept = momentum * model
            result = denoise(stepped.sub_(kept)).add_(kept)
        else:
            result = denoise(stepped)
        if step != schedule.step_size:
            result = ahead.lerp_(result, schedule.step_size / step)
        model, previous = result, model
    return model, previous
