"""A prior for an image that mostly follows a known one, as Stokes Q follows Stokes I.

The image is the sum of two parts. One is the guide times a fraction that varies smoothly over the sky: a
fractional polarisation, or the depth of an absorption line. The other is free, and has the algorithm's own
prior, so that a source which the guide does not show is not lost.
"""

# The sides of patches in pixels, and how much the fraction changes from one patch to the next, over its size.
import os
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pfb_airi.interfaces import Constraint, Denoiser, ImagePrior, NoiseLevel, Saved
from pfb_airi.priors.planes import FixedDenoiser
from pfb_airi.priors.ratio import ratio_filter

FRACTION_SCATTER = eval(os.environ.get("FS", "{16: 1.0, 4: 0.5, 1: 0.1}"))


@dataclass(frozen=True)
class Guided:
    """An `ImagePrior`. Without a `free` prior, the image has only the part that follows the guide."""

    guide: Tensor  # times the typical size of the fraction
    free: ImagePrior | None = None

    def denoiser(self, model: Tensor, stepped: Tensor, noise: NoiseLevel, constraint: Constraint) -> Denoiser:
        following = ratio_filter(self.guide, noise.current, FRACTION_SCATTER)
        if self.free is None:
            return FixedDenoiser(lambda image: constraint.project(following(image)))
        known = following(stepped.clone())
        denoise_rest = self.free.denoiser(model - known, stepped - known, noise, constraint)

        def denoise(image: Tensor) -> Tensor:
            part = following(image.clone())
            return part.add_(denoise_rest(image.sub_(part)))

        return FixedDenoiser(denoise, denoise_rest.step_size)

    @property
    def adapting(self) -> bool:
        return bool(self.free and self.free.adapting)

    def state(self) -> Saved:
        return self.free.state() if self.free else {}

    def restore(self, state: Saved) -> None:
        if self.free:
            self.free.restore(state)

    def summary(self) -> dict[str, Any]:
        return self.free.summary() if self.free else {}
