"""What a run is given, and where it stands."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from pfb_airi.core import Array, Band, Hessian
from pfb_airi.solver.iteration import Schedule

Approximation = Callable[[Tensor], Tensor]  # of H / L


@dataclass(frozen=True)
class Problem:
    dirty: Array  # Jy/beam
    band: Band
    hessian: Hessian
    approximations: Sequence[Callable[[], Approximation]] = ()  # ever better, and made only if needed
    mask: Array | None = None
    start: Array | None = None  # Jy/pixel


@dataclass(frozen=True)
class Settings:
    schedule: Schedule
    tolerance: float
    max_iterations: int
    step: float = 1.0  # over L
    noise_level: float | None = None  # Jy/pixel, if it is not to be revised
    regularisation: float = 1.0


@dataclass
class State:
    """All that decides how a run goes on, besides its prior's own state."""

    model: Tensor
    previous: Tensor
    anchor: Tensor
    gradient: Tensor  # exact, at the anchor
    level: float  # the noise level over the thermal one
    boost: float  # of the noise level, during continuation
    iteration: int = 0
    anchored_at: int = 0
    restarted_at: int = 0  # when momentum last started from nothing
    levelled_at: int = 0  # when the noise level last changed
    approximation: int = 0  # index; past the last one, the Hessian is exact
    accelerated: bool = True
    mismatch: list[float] = field(default_factory=list)  # |(H - G) d| / |G d| for the last cycle's step d
    error: float = 0.0  # that the cycle found in the approximate gradient, over the noise in it
    change: float = 1.0
    residual: float = math.inf  # robust rms over the thermal noise
    revisions: int = 0
    level_checked: bool = False
    converged: bool = False
    history: list[dict[str, float]] = field(default_factory=list)  # one entry for each round

    def parts(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The images, and the rest, which JSON can hold."""
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return tensors, {name: value for name, value in vars(self).items() if name not in tensors}
