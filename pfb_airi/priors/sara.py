"""uSARA's prior: reweighted sparsity in the SARA dictionary."""

from typing import Any

import torch
from torch import Tensor

from pfb_airi.core import PUBLISHED_STEP
from pfb_airi.interfaces import Constraint, Denoiser, NoiseLevel, Saved
from pfb_airi.priors.planes import FixedDenoiser
from pfb_airi.priors.wavelets import BASES, Wavelets

LOWEST_THRESHOLD = 4.0  # times the dirty image's noise
REWEIGHTINGS = 6  # at the final noise level, after those of the continuation
PUBLISHED_REWEIGHTINGS, PUBLISHED_DUAL_STEPS, PUBLISHED_ROUND = 20, 20, 100


class SaraPrior:
    """An `ImagePrior`: the proximal operator of the constraint plus rho sum(weight |Psi' x|).

    Psi is the nine bases over 3, rho is a third of the noise level, and the weights are
    rho / (rho + |Psi' x|). The operator is found by forward-backward steps on its dual, which go on from
    call to call. One step is enough in the accelerated solver. The `published` form takes twenty, and
    reweights every hundred iterations.
    """

    rounds: int  # at the final noise level
    weighted_model: Tensor  # the model that the weights come from,
    weighted_level: float  # and the noise level of that time
    duals: list[Tensor]
    removed: Tensor  # Psi of the duals

    def __init__(self, device: torch.device, residual_noise: float = 0.0, published: bool = False) -> None:
        """`residual_noise` is the rms of the noise in a gradient step of 1 / L, over the noise level."""
        self.wavelets, self.published = Wavelets(device), published
        # The published threshold goes with a step of 1.98 / L. Under even weights it would let the
        # noise of the dirty image through, so it is kept above that.
        self.strength = 1.0 if published else max(1 / PUBLISHED_STEP, LOWEST_THRESHOLD * residual_noise)
        self.restore({})

    def _reweight_if_due(self, model: Tensor, noise: NoiseLevel) -> None:
        self.rounds = self.rounds + 1 if noise.continuation == 1 else 0
        every, most = (PUBLISHED_ROUND, PUBLISHED_REWEIGHTINGS) if self.published else (1, REWEIGHTINGS)
        if self.rounds == 0 or ((self.rounds - 1) % every == 0 and self.rounds <= every * most):
            self.weighted_model, self.weighted_level = model, noise.current

    def denoiser(self, model: Tensor, stepped: Tensor, noise: NoiseLevel, constraint: Constraint) -> Denoiser:
        self._reweight_if_due(model, noise)
        # Coefficients are kept unscaled, 3 times those of Psi, and so are the duals and their bounds.
        level, parts = self.weighted_level, self._analyse(self.weighted_model.clone())
        bounds = [part.abs_().add_(level).reciprocal_().mul_(self.strength * level**2) for part in parts]
        if not self.duals:
            self.duals, self.removed = [torch.zeros_like(part) for part in bounds], torch.zeros_like(model)
        return FixedDenoiser(lambda image: self._proximal(image, bounds, constraint))

    def _analyse(self, image: Tensor) -> list[Tensor]:
        return [image, *self.wavelets.analyse(image)]

    def _proximal(self, image: Tensor, bounds: list[Tensor], constraint: Constraint) -> Tensor:
        result = constraint.project(image - self.removed)
        for _ in range(PUBLISHED_DUAL_STEPS if self.published else 1):
            for dual, part, bound in zip(self.duals, self._analyse(result), bounds, strict=True):
                dual.add_(part).clamp_(torch.neg(bound, out=part), bound)
            del part
            self.removed = (self.wavelets.synthesise(self.duals[1:], image.shape) + self.duals[0]).div_(BASES)
            result = constraint.project(image - self.removed)
        return result

    @property
    def adapting(self) -> bool:
        return False

    def state(self) -> Saved:
        own = {
            name: getattr(self, name) for name in ("rounds", "removed", "weighted_model", "weighted_level")
        }
        return own | {"duals": {str(index): dual for index, dual in enumerate(self.duals)}}

    def restore(self, state: Saved) -> None:
        self.rounds = state.get("rounds", 0)
        self.weighted_model = state.get("weighted_model", torch.empty(0))
        self.weighted_level = state.get("weighted_level", 0.0)
        self.removed = state.get("removed", torch.empty(0))
        duals = [dual for _, dual in sorted(state.get("duals", {}).items())]
        self.duals = duals[:1] + [dual.contiguous(memory_format=torch.channels_last) for dual in duals[1:]]

    def summary(self) -> dict[str, Any]:
        return {}
