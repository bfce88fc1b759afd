"""uSARA's prior: positivity and reweighted sparsity in the SARA dictionary."""

from typing import Any

import torch
from torch import Tensor

from pfb_airi.core import PUBLISHED_STEP
from pfb_airi.priors.wavelets import BASES, Wavelets

LOWEST_THRESHOLD = 4.0  # times the dirty image's noise
REWEIGHTINGS = 6  # at the final noise level, after those of the continuation
PUBLISHED_REWEIGHTINGS, PUBLISHED_DUAL_STEPS, PUBLISHED_ROUND = 20, 20, 100


class SaraPrior:
    """A `Prior`: the proximal operator of positivity plus (sigma / 3) sum(weight |Psi' x|).

    Psi is the nine bases over 3, and the weights are rho / (rho + |Psi' x|) with rho = sigma / 3.
    The operator is found by forward-backward steps on its dual, which goes on from call to call.
    One step is enough in the accelerated solver; `plain` takes the published twenty, and reweights
    every hundred iterations.
    """

    def __init__(self, device: torch.device, gradient_noise: float = 0.0, plain: bool = False) -> None:
        """`gradient_noise` is the rms of the noise in a step of 1 / L, over sigma."""
        self.wavelets, self.plain = Wavelets(device), plain
        # The published threshold goes with a step of 1.98 / L. Under even weights it would let the
        # noise of the dirty image through, so it is kept above that.
        self.strength = 1.0 if plain else max(1 / PUBLISHED_STEP, LOWEST_THRESHOLD * gradient_noise)
        self.rounds = 0  # at the final noise level
        self.reweighted = torch.empty(0)  # the model that the weights are from, then sigma
        self.bounds: list[Tensor] = []
        self.duals: list[Tensor] = []
        self.removed = torch.empty(0)  # Psi of the duals

    def adapt(self, guide: Tensor, model: Tensor, level: float, boost: float) -> None:
        self.rounds = self.rounds + 1 if boost == 1 else 0
        every, most = (PUBLISHED_ROUND, PUBLISHED_REWEIGHTINGS) if self.plain else (1, REWEIGHTINGS)
        if self.rounds == 0 or ((self.rounds - 1) % every == 0 and self.rounds <= every * most):
            self.bounds = []  # frees the old ones first
            self.reweighted = torch.cat([model.flatten(), model.new_full((1,), level * boost)])
        if not self.bounds:
            # Coefficients are kept unscaled, 3 times those of Psi, and so are the duals and their bounds.
            image, sigma = self.reweighted[:-1].view_as(model), self.reweighted[-1]
            parts = [image.clone(), *self.wavelets.analyse(image)]
            self.bounds = [
                part.abs_().add_(sigma).reciprocal_().mul_(self.strength * sigma**2) for part in parts
            ]
        if not self.duals:
            self.duals, self.removed = (
                [torch.zeros_like(part) for part in self.bounds],
                torch.zeros_like(model),
            )

    def __call__(self, image: Tensor) -> Tensor:
        result = (image - self.removed).relu_()
        for _ in range(PUBLISHED_DUAL_STEPS if self.plain else 1):
            parts = [result, *self.wavelets.analyse(result)]
            for dual, part, bound in zip(self.duals, parts, self.bounds, strict=True):
                dual.add_(part).clamp_(torch.neg(bound, out=part), bound)
            del parts, part
            self.removed = (self.wavelets.synthesise(self.duals[1:], image.shape) + self.duals[0]).div_(BASES)
            result = (image - self.removed).relu_()
        return result

    @property
    def provisional(self) -> bool:
        return False

    def release(self) -> None:
        self.bounds = []

    def state(self) -> dict[str, Tensor]:
        own = {"rounds": torch.tensor(self.rounds), "removed": self.removed, "reweighted": self.reweighted}
        return own | {f"dual{index}": dual for index, dual in enumerate(self.duals)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.rounds, self.bounds = int(state.get("rounds", 0)), []
        self.removed, self.reweighted = (
            state.get(name, torch.empty(0)) for name in ("removed", "reweighted")
        )
        duals = [state[name] for index in range(len(state)) if (name := f"dual{index}") in state]
        self.duals = duals[:1] + [dual.contiguous(memory_format=torch.channels_last) for dual in duals[1:]]

    def summary(self) -> dict[str, Any]:
        return {}
