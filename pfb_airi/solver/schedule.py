"""How the iteration proceeds: its step, its momentum, and how the noise level falls."""

import math
from dataclasses import dataclass, replace

# The PSF's peak of 1 is the mean of the Hessian's spectrum, so L measures how uneven the weights are.
WELL_CONDITIONED_NORM = 50.0  # the L up to which a schedule is used as it stands
MOST_SLOWDOWN = 5.0  # of the momentum's decay
MOST_LENGTHENING = 2.5  # of a round


def conditioning(operator_norm: float) -> float:
    """How many times more iterations than usual the weakest useful measurements need, with momentum."""
    return min(max(math.sqrt(operator_norm / WELL_CONDITIONED_NORM), 1), MOST_SLOWDOWN)


@dataclass(frozen=True)
class Schedule:
    """Iterations come in rounds. The prior chooses a denoiser for each round, at that round's noise level."""

    round: int  # iterations
    tolerance: float  # the run may stop once the sky changes by less than this share in an iteration
    step_size: float = 1.0  # times 1 / L
    momentum: float = 0.0
    # Tseng's form, x <- momentum x + D(z - momentum x). For a norm's proximal operator it has the same
    # fixed points, and it stays stable when that operator is only one step of its dual.
    averaged: bool = False
    # The first noise level is the larger of these shares of the first residual's peak and of its rms.
    peak_share: float = 0.0
    sidelobe_share: float = 0.0
    continuation_decay: float = 1.0  # the factor on the noise level from one round to the next
    prior_bias: float = 0.0  # the rms that the prior's own pull leaves in a residual, over the noise level

    def for_norm(self, operator_norm: float) -> Schedule:
        """Longer rounds, more momentum and a tighter tolerance for an ill-conditioned problem."""
        if not self.momentum:
            return self
        slowdown = conditioning(operator_norm)
        lengthening = min(slowdown, MOST_LENGTHENING)
        return replace(
            self,
            round=round(self.round * lengthening),
            momentum=1 - (1 - self.momentum) / slowdown,
            tolerance=self.tolerance / lengthening,
        )

    def momentum_after(self, iterations: int) -> float:
        """Momentum builds up from nothing, as in Nesterov's method, until it reaches its limit."""
        return min(self.momentum, iterations / (iterations + 2))
