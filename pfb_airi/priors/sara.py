"""uSARA's prior: positivity and reweighted sparsity in the SARA dictionary."""
import os
import math
from typing import Any

import torch
from torch import Tensor

from pfb_airi.core import PUBLISHED_STEP
from pfb_airi.priors.wavelets import BASES, Wavelets


class SaraPrior:
    """A `Prior`: the proximal operator of positivity plus sum(weight |Psi' x|).

    Psi is the nine bases over 3, the threshold and the floor rho are sigma / 3, and the weights are
    rho / (rho + |Psi' x|). The operator is found by forward-backward steps on its dual, which goes
    on from call to call: few steps are enough, since the image changes little between calls.
    """

    def __init__(self, device: torch.device, step: float = 1.0, dual_steps: int = 1) -> None:
        self.wavelets, self.step, self.dual_steps = Wavelets(device), step, dual_steps
        self.bounds: list[Tensor] = []
        self.duals: list[Tensor] = []
        self.removed: Tensor | None = None  # Psi of the duals

    def adapt(self, guide: Tensor, model: Tensor, level: float, boost: float) -> None:
        # Coefficients are kept unscaled, 3 times those of Psi, and so are the duals and their bounds.
        sigma = level * boost
        threshold = sigma * self.step / PUBLISHED_STEP
        self.bounds = []
        for part in [model.clone(), *self.wavelets.analyse(model)]:
            self.bounds.append(part.abs_().add_(sigma).reciprocal_().mul_(sigma * threshold))
        if self.removed is None:
            self.duals, self.removed = [torch.zeros_like(part) for part in self.bounds], torch.zeros_like(model)

    def __call__(self, image: Tensor) -> Tensor:
        assert self.removed is not None, "adapt comes first"
        result = (image - self.removed).relu_()
        for _ in range(self.dual_steps):
            parts = [result, *self.wavelets.analyse(result)]
            for dual, part, bound in zip(self.duals, parts, self.bounds, strict=True):
                torch.minimum(dual.add_(part, alpha=float(os.environ.get("DS",1))), bound, out=dual)
                torch.maximum(dual, torch.neg(bound, out=part), out=dual)
            self.removed = (self.wavelets.synthesise(self.duals[1:], image.shape) + self.duals[0]).div_(BASES)
            result = (image - self.removed).relu_()
        return result

    def state(self) -> dict[str, Tensor]:
        return {} if self.removed is None else {"removed": self.removed} | {str(i): dual for i, dual in enumerate(self.duals)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.removed = None
        if state:
            self.removed = state["removed"]
            self.duals = [state["0"]] + [state[str(i)].contiguous(memory_format=torch.channels_last) for i in range(1, len(state) - 1)]

    def summary(self) -> dict[str, Any]:
        return {}
