"""How a compact network's choices become one fixed denoiser.

The network's choice lags the image, and left alone the two can chase each other round a bright
source. So the solver uses a running mean of the logits. Once the fit stops improving its weights
fall, and their sum is finite: the denoiser tends to one non-expansive map, and is then held.
"""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

DAMPING = 0.5  # the largest weight of new logits against those in use
QUICK_ROUNDS, SETTLING_ROUNDS = 2, 4  # after which the weights fall as 1/n and 1/n^3
SMALLEST_WEIGHT = 0.1  # below it the denoiser has settled, and the network is no longer run
IMPROVEMENT = 0.95  # a round that cuts the misfit by more than this factor is not counted


@dataclass
class Settling:
    logits: list[Tensor] = field(default_factory=list)
    rounds: int = 0  # at the final noise level, that did not improve on `misfit`
    misfit: float = math.inf
    settled_on: Tensor | None = None  # the model when the logits were last changed
    refund: Tensor | None = None  # see `revised_refund`
    added: int = 0  # sets of logits

    def next_weight(self, guide: Tensor, model: Tensor, boost: float) -> float:
        """Begin a round. Returns the weight of its logits, which is 0 once the denoiser has settled."""
        if boost > 1:
            self.rounds, self.misfit = 0, math.inf
        else:
            misfit = float(torch.linalg.vector_norm(guide - model))
            self.rounds += misfit >= IMPROVEMENT * self.misfit
            self.misfit = min(misfit, self.misfit)
        count = max(self.rounds, 1)
        weight = min(DAMPING, QUICK_ROUNDS / count) * min(1, SETTLING_ROUNDS / count) ** 2
        if weight >= SMALLEST_WEIGHT or not self.logits:
            self.settled_on = None
            return weight
        if self.settled_on is None:
            self.settled_on = model
        return 0.0

    def add(self, logits: list[Tensor], weight: float) -> None:
        self.logits = [
            old.lerp_(new, weight) for old, new in zip(self.logits, logits, strict=False)
        ] or logits
        self.added += 1

    def state(self) -> dict[str, Tensor]:
        state = {"counts": torch.tensor([self.rounds, self.misfit, self.added], dtype=torch.float64)}
        state |= {f"logits{index}": part for index, part in enumerate(self.logits)}
        images = {"settled": self.settled_on, "refund": self.refund}
        return state | {name: image for name, image in images.items() if image is not None}

    @staticmethod
    def from_state(state: dict[str, Tensor]) -> "Settling":
        rounds, misfit, added = state["counts"].tolist()
        parts = (state[name] for name in sorted(state) if name.startswith("logits"))
        logits = [part.contiguous(memory_format=torch.channels_last) for part in parts]
        return Settling(logits, int(rounds), misfit, state.get("settled"), state.get("refund"), int(added))
