"""The accelerated iteration and its schedule, shared by the solver and by training."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Schedule:
    """The noise level starts high, so that bright structure settles first, and falls round by round."""

    round: int  # iterations between two adaptations of the prior
    momentum: float
    first_boost: float  # the first noise level, as a share of the first gradient step's peak
    boost_decay: float  # per round
    tolerance: float


AIRI = Schedule(round=8, momentum=0.9, first_boost=0.1, boost_decay=0.55, tolerance=3e-4)
USARA = Schedule(round=16, momentum=0.95, first_boost=0.3, boost_decay=0.7, tolerance=1e-4)
PLAIN = Schedule(round=1, momentum=0.0, first_boost=0.0, boost_decay=1.0, tolerance=1e-5)


def advance(current: Tensor, previous: Tensor, momentum: float, step: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """x <- step(x + momentum (x - previous x)); returns the new pair."""
    return step(previous.lerp(current, 1 + momentum)), current
