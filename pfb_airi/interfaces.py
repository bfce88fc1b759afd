"""What the solver asks of the data, the prior and the constraint.

The solver has no physical units. Its sky is in units of the thermal noise level, and residuals are
divided by L, the largest eigenvalue of the Hessian H, so that adding a residual to the sky is a
gradient step of 1 / L.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor

from pfb_airi.sky import Components, Sky

Saved = dict[str, Any]  # tensors, arrays, values that JSON can hold, and further such dictionaries
Hessian = Callable[[Tensor], Tensor]  # H / L, from planes to planes


@dataclass(frozen=True)
class NoiseLevel:
    """The noise level that a prior works at, as three factors on the thermal one."""

    excess: float = 1.0  # for errors in the data, such as those of calibration
    regularisation: float = 1.0  # the user's wish for a smoother or a sharper image
    continuation: float = 1.0  # starts high, so that bright structure is fitted first, and falls to 1

    @property
    def final(self) -> float:
        return self.excess * self.regularisation

    @property
    def current(self) -> float:
        return self.final * self.continuation


class DataTerm(Protocol):
    """The misfit between a sky and the data."""

    @property
    def noise(self) -> float:
        """The rms of the thermal noise in a residual."""

    @property
    def noise_is_bound(self) -> bool:
        """Whether `noise` is only an upper bound, because the sky may have raised its estimate."""

    @property
    def error_level(self) -> float:
        """The factor on the thermal noise that errors are known to need, whatever the residual shows."""

    @property
    def hessian_key(self) -> object:
        """Changes whenever the approximations of the Hessian do."""

    def residual(self, sky: Sky[Tensor]) -> Tensor:
        """The exact residual image of each plane, A' W (y - A sky) / L."""

    def approximation(self, rank: int) -> Hessian | None:
        """A quick approximation of the Hessian. A higher `rank` is more accurate; None means no more."""

    def draw(self, components: Components) -> Tensor | None:
        """The components as pixels that give nearly the same visibilities; None if none is in the image."""


class Constraint(Protocol):
    """The set of images that a plane must lie in."""

    @property
    def signed(self) -> bool:
        """Whether pixels may be negative."""

    def project(self, image: Tensor) -> Tensor:
        """The nearest allowed image. The argument may be overwritten."""

    def shrink(self, image: Tensor, threshold: Tensor) -> Tensor:
        """Move each pixel towards zero by its threshold, and then `project`."""


class Denoiser(Protocol):
    """The backward step, which stays the same for a round of iterations. It may overwrite its argument."""

    @property
    def step_size(self) -> float | None:
        """The gradient step, times L, at which it has the right strength; None if it suits any."""

    def __call__(self, image: Tensor, /) -> Tensor: ...


class _Adaptive(Protocol):
    @property
    def adapting(self) -> bool:
        """Whether the denoiser is still being revised. A run cannot converge while it is."""

    def state(self) -> Saved:
        """What a checkpoint must hold for the next round to come out the same."""

    def restore(self, state: Saved) -> None:
        """Go on from a `state`. An empty one forgets the rounds so far."""

    def summary(self) -> dict[str, Any]:
        """What the outputs should record."""


class ImagePrior(_Adaptive, Protocol):
    """What is expected of one image, [y, x]."""

    def denoiser(self, model: Tensor, stepped: Tensor, noise: NoiseLevel, constraint: Constraint) -> Denoiser:
        """The denoiser for the next round. `stepped` is `model` after one gradient step."""


class Prior(_Adaptive, Protocol):
    """What is expected of all the planes, [plane, y, x]."""

    def denoiser(
        self, model: Tensor, stepped: Tensor, noise: NoiseLevel, constraints: Sequence[Constraint]
    ) -> Denoiser:
        """As for an `ImagePrior`. The constraints are those of the first planes, and any others are free."""


@dataclass(frozen=True)
class Fit:
    """A sky, the data that it is fitted to, and how well it fits."""

    sky: Sky[Tensor]
    data: DataTerm
    residual: Tensor
    noise: NoiseLevel
    # Values that a refiner or a fitter must remember between calls. Checkpoints keep them.
    notes: dict[str, float] = field(default_factory=dict)


class ComponentSteps(Protocol):
    """The components' changes during one round of iterations."""

    def added_to(self, planes: Tensor) -> Tensor:
        """New planes, with the changes so far drawn on them."""

    def step(self, residual: Tensor) -> None: ...

    def result(self) -> Components: ...


class ComponentFitter(Protocol):
    """Fits components in every iteration.

    A component and the pixels under it compete for the same flux, so fitting it only at major cycles would
    converge too slowly.
    """

    def revise(self, fit: Fit) -> Sky[Tensor] | None:
        """The sky with sources moved between its pixels and its components, if any are to be."""

    def begin(self, fit: Fit) -> ComponentSteps | None:
        """Start a round of steps for the components; None if there are none to fit."""


class Refiner(Protocol):
    """Improves something besides the pixels at a major cycle: components, weights or antenna gains."""

    def refine(self, fit: Fit) -> tuple[Sky[Tensor], DataTerm] | None:
        """The better sky and data term, or None if nothing has changed enough to matter."""
