"""A round of forward-backward iterations with one denoiser. The solver and training both call it.

y = x + momentum (x - previous x)
x <- D(y + step * residual(y))
"""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from torch import Tensor

from pfb_airi.solver.schedule import Schedule

Map = Callable[[Tensor], Tensor]


def damp_small_scale_momentum(model: Tensor, previous: Tensor) -> Tensor:
    """A `previous` model that leaves no momentum on scales of a few pixels.

    No baseline measures those scales, and the network chooses its denoiser from an image that is a
    round old. With momentum, a bright compact source would swing between too sharp and too broad.
    """
    velocity = F.pad(model - previous, (2, 2, 2, 2))
    first, second = model.ndim - 2, model.ndim - 1
    for axis in (first, first, second, second):  # two passes of a 3 x 3 box
        parts = velocity.unfold(axis, 3, 1).unbind(-1)
        velocity = (parts[0] + parts[1]).add_(parts[2])
    return model.sub(velocity, alpha=1 / 81)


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
