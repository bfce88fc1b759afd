"""What a plane of the sky may be, whatever the prior. Each is a `Constraint`."""

from dataclasses import dataclass

from torch import Tensor

from pfb_airi.interfaces import Constraint


class Positive:
    """No pixel is negative, as in Stokes I."""

    signed = False

    def project(self, image: Tensor) -> Tensor:
        return image.relu_()

    def shrink(self, image: Tensor, threshold: Tensor) -> Tensor:
        return image.sub_(threshold).relu_()


class Signed:
    """Pixels have either sign, as in Stokes Q, U and V, or in absorption."""

    signed = True

    def project(self, image: Tensor) -> Tensor:
        return image

    def shrink(self, image: Tensor, threshold: Tensor) -> Tensor:
        return image.abs().sub_(threshold).relu_().copysign_(image)


@dataclass(frozen=True)
class Masked:
    """Another constraint, and zero outside a mask."""

    inner: Constraint
    mask: Tensor  # [y, x]: 1 inside and 0 outside

    @property
    def signed(self) -> bool:
        return self.inner.signed

    def project(self, image: Tensor) -> Tensor:
        return self.inner.project(image).mul_(self.mask)

    def shrink(self, image: Tensor, threshold: Tensor) -> Tensor:
        return self.inner.shrink(image, threshold).mul_(self.mask)
