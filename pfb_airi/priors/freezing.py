"""How a compact network's changing choices become one fixed denoiser.

The network chooses from an image that is a round old, and left alone the two can chase each other
round a bright source. So the solver uses a running mean of the network's logits. Once the fit has
stopped improving, new logits get less and less weight, and then the denoiser is frozen: the network is
no longer run, and the solver goes on with one fixed, non-expansive map.
"""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from pfb_airi.interfaces import Saved

DAMPING = 0.5  # the weight of new logits in the running mean while the fit still improves
# Their weights in the rounds that do not improve the fit. After the last, the denoiser is frozen.
FINAL_WEIGHTS = (DAMPING, DAMPING, DAMPING, DAMPING, 0.256, 4 / 27)
IMPROVEMENT = 0.95  # a round improves the fit if it cuts the residual's norm to less than this share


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
        if self.stalled_rounds <= len(FINAL_WEIGHTS):
            self.frozen_model = None
            return FINAL_WEIGHTS[max(self.stalled_rounds - 1, 0)]
        if self.frozen_model is None:
            self.frozen_model = model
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
