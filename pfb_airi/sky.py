"""The sky that is solved for: planes of pixels, and compact components that are fitted beside them."""

from dataclasses import dataclass, replace

import numpy as np

from pfb_airi.core import Array


@dataclass(frozen=True, eq=False)
class Components:
    """Point sources, or small Gaussians, at any place: between pixels, or beyond the image's edge."""

    position: Array  # [component, 2]: x and y, in pixels counted from 0
    covariance: Array  # [component, 3]: xx, xy and yy, in pixels squared; zeros for a point
    flux: Array  # [component, plane]

    @staticmethod
    def none(planes: int = 1) -> Components:
        return Components(np.zeros((0, 2)), np.zeros((0, 3)), np.zeros((0, planes)))

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, chosen: Array | slice | list[int]) -> Components:
        return Components(self.position[chosen], self.covariance[chosen], self.flux[chosen])

    def __add__(self, others: Components) -> Components:
        return Components(*map(np.concatenate, zip(vars(self).values(), vars(others).values(), strict=True)))

    def with_replaced(self, chosen: Array | list[int], others: Components) -> Components:
        result = Components(*(values.copy() for values in vars(self).values()))
        for name, values in vars(others).items():
            getattr(result, name)[chosen] = values
        return result

    def blended(self) -> Components:
        """One component with the flux, centroid and second moments of them all."""
        share = self.flux[:, 0] / self.flux[:, 0].sum()
        position = share @ self.position
        offsets = self.position - position
        covariance = share @ (self.covariance + offsets[:, [0, 0, 1]] * offsets[:, [0, 1, 1]])
        return Components(position[None], covariance[None], self.flux.sum(axis=0, keepdims=True))

    def scaled(self, factor: float | Array) -> Components:
        return replace(self, flux=self.flux * factor)


@dataclass(frozen=True, eq=False)
class Sky[Pixels]:
    """Planes of pixels, and components.

    `Pixels` is a torch tensor in the solver, and a numpy array elsewhere.
    The data term decides what a plane means: a term of the spectrum, a band or a Stokes parameter.
    """

    planes: Pixels  # [plane, y, x]
    components: Components
