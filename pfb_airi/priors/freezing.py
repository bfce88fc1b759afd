"""How a compact network's changing choices become one fixed denoiser.

The network chooses from an image that is a round old, and left alone the two can chase each other
round a bright source. So the solver uses a running mean of the network's logits. Once the fit has
stopped improving, it takes their plain mean over a few rounds, and then the denoiser is frozen: the network
is no longer run, and the solver goes on with one fixed, non-expansive map.
"""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pfb_airi.interfaces import Saved

FREEZING_ROUNDS = 6  # rounds that do not improve the fit, after which the denoiser is frozen
IMPROVEMENT = 0.95  # a round improves the fit if it cuts the residual's norm to less than this share


def weight_of_new_logits[Count: (int, Tensor)](stalled_rounds: Count) -> float | Tensor:
    """A half while the fit improves, and then 1/3, 1/4 and so on, which gives a plain mean."""
    return 1 / (1 + stalled_rounds + (stalled_rounds == 0))


@dataclass
class Freezing:
    logits: list[Tensor] = field(default_factory=list)
    stalled_rounds: int = 0  # at the final noise level
    best_misfit: float = math.inf
    frozen_model: Tensor | None = None  # the model at the moment of freezing
    debias: Tensor | None = None  # see `debiasing`
    choices: int = 0  # how often the network has been run

    def next_weight(self, model: Tensor, stepped: Tensor, final_level: bool) -> float:
        """Begin a round. Returns the weight of its logits, which is 0 once the denoiser is frozen."""
        if final_level:
            misfit = float(torch.linalg.vector_norm(stepped - model))
            self.stalled_rounds += misfit >= IMPROVEMENT * self.best_misfit
            self.best_misfit = min(misfit, self.best_misfit)
        else:
            self.stalled_rounds, self.best_misfit = 0, math.inf
        if self.stalled_rounds <= FREEZING_ROUNDS:
            self.frozen_model = None
            return float(weight_of_new_logits(self.stalled_rounds))
        if self.frozen_model is None:
            self.frozen_model = model.clone()  # a view would keep the other planes in memory
        return 0.0

    def add(self, logits: list[Tensor], weight: float) -> None:
        pairs = zip(self.logits, logits, strict=False)
        self.logits = [old.lerp_(new, weight) for old, new in pairs] or logits
        self.choices += 1

    def state(self) -> Saved:
        return vars(self) | {"logits": {str(index): part for index, part in enumerate(self.logits)}}

    @staticmethod
    def restored(state: Saved) -> Freezing:
        parts = (part for _, part in sorted(state["logits"].items()))
        logits = [part.contiguous(memory_format=torch.channels_last) for part in parts]
        return replace(Freezing(**state), logits=logits)
