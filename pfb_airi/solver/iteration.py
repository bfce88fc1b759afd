"""The accelerated iteration and its schedule, shared by the solver and by training."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch.nn.functional as F
from torch import Tensor

EVEN_NORM, LONGEST_STRETCH, LONGEST_ROUND = 50.0, 5.0, 2.5


def stretch_for(operator_norm: float) -> float:
    """How many times slower than usual the weakest useful measurements converge, with momentum.

    The PSF's peak of 1 is the mean of H's spectrum, so L measures how uneven the weights are.
    """
    return min(max(math.sqrt(operator_norm / EVEN_NORM), 1), LONGEST_STRETCH)


@dataclass(frozen=True)
class Schedule:
    """The noise level starts high, so that bright structure settles first, and falls round by round."""

    round: int  # iterations between two adaptations of the prior
    momentum: float
    first_boost: float  # the first noise level, as a share of the first gradient step's peak
    boost_decay: float  # per round
    tolerance: float
    bias: float  # the rms, over the noise level, that the prior's own pull can leave in a gradient
    # Tseng's form, x <- momentum x + D(z - momentum x). For a norm's proximal operator it has the same
    # fixed points, and it stays stable when that operator is only one step of its dual.
    averaged: bool = False
    sidelobes: float = 0.0  # the first noise level is at least this share of the first gradient's rms
    calmed: bool = False  # see `calm`

    def for_norm(self, operator_norm: float) -> "Schedule":
        """Longer rounds and more momentum for an ill-conditioned problem."""
        if not self.momentum:
            return self
        stretch = stretch_for(operator_norm)
        momentum = 1 - (1 - self.momentum) / stretch
        return replace(
            self,
            round=round(self.round * min(stretch, LONGEST_ROUND)),
            momentum=momentum,
            tolerance=self.tolerance / min(stretch, LONGEST_ROUND),
        )


AIRI = Schedule(
    round=8,
    momentum=0.9,
    first_boost=0.1,
    boost_decay=0.55,
    tolerance=3e-4,
    bias=0.02,
    sidelobes=0.5,
    calmed=True,
)
USARA = Schedule(
    round=32, momentum=0.9, first_boost=0.3, boost_decay=0.5, tolerance=1e-4, bias=0.12, averaged=True
)
PLAIN = Schedule(round=1, momentum=0.0, first_boost=0.0, boost_decay=1.0, tolerance=1e-5, bias=0.12)


def advance(
    current: Tensor, previous: Tensor, momentum: float | Tensor, step: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """x <- step(x + momentum (x - previous x)); returns the new pair."""
    return step(previous.lerp(current, 1 + momentum)), current


def calm(current: Tensor, previous: Tensor) -> Tensor:
    """A `previous` that leaves no momentum on scales of a few pixels.

    No data hold those scales, and a network's choice lags the image, so with momentum a bright compact
    source swings between too sharp and too broad. Larger scales keep theirs, and converge as quickly.
    """
    velocity = F.pad(current - previous, (2, 2, 2, 2))
    for axis in (0, 0, 1, 1):
        parts = velocity.unfold(axis, 3, 1).unbind(-1)
        velocity = (parts[0] + parts[1]).add_(parts[2])
    return current.sub(velocity, alpha=1 / 81)
