"""A prior for planes that have nothing in common, such as separate bands or Stokes parameters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pfb_airi.interfaces import Constraint, Denoiser, ImagePrior, NoiseLevel, Saved


@dataclass(frozen=True)
class FixedDenoiser:
    """A function as a `Denoiser`."""

    function: Callable[[Tensor], Tensor]
    step_size: float | None = None

    def __call__(self, image: Tensor) -> Tensor:
        return self.function(image)


@dataclass(frozen=True)
class SeparatePlanes:
    """A `Prior` that gives each plane a prior of its own."""

    priors: Sequence[ImagePrior]

    def denoiser(
        self, model: Tensor, stepped: Tensor, noise: NoiseLevel, constraints: Sequence[Constraint]
    ) -> Denoiser:
        denoisers = [
            prior.denoiser(model[index], stepped[index], noise, constraint)
            for index, (prior, constraint) in enumerate(zip(self.priors, constraints, strict=True))
        ]

        def denoise(planes: Tensor) -> Tensor:
            results = [denoiser(plane) for denoiser, plane in zip(denoisers, planes, strict=True)]
            return torch.stack(results) if results[1:] else results[0][None]

        return FixedDenoiser(denoise, denoisers[0].step_size)

    @property
    def adapting(self) -> bool:
        return any(prior.adapting for prior in self.priors)

    def state(self) -> Saved:
        return {str(index): prior.state() for index, prior in enumerate(self.priors)}

    def restore(self, state: Saved) -> None:
        for index, prior in enumerate(self.priors):
            prior.restore(state.get(str(index), {}))

    def summary(self) -> dict[str, Any]:
        return self.priors[0].summary()
