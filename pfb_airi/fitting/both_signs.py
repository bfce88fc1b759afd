"""Fitting components in a sky of both signs, with a fitter that knows only emission.

It is run on the sky and on its negative. Each time it sees only the components that are positive there.
"""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from pfb_airi.fitting.least_squares import neighbours
from pfb_airi.interfaces import ComponentFitter, ComponentSteps, Fit
from pfb_airi.sky import Components, Sky

SIGNS = (1, -1)


def _of_sign(components: Components, sign: int) -> Components:
    """Those that have this sign, made positive."""
    return components[(components.flux[:, 0] >= 0) == (sign > 0)].scaled(sign)


def _seen(fit: Fit, sky: Sky[Tensor], sign: int) -> Fit:
    """The fit times the sign. What the fitter notes of the negative is not kept, or it would count twice."""
    own = Sky(sky.planes * sign, _of_sign(sky.components, sign))
    return replace(
        fit, sky=own, residual=fit.residual * sign, notes=fit.notes if sign > 0 else dict(fit.notes)
    )


@dataclass(frozen=True)
class _Steps:
    before: Components
    steps: dict[int, ComponentSteps]  # of each sign that has any

    def added_to(self, planes: Tensor) -> Tensor:
        for sign, steps in self.steps.items():
            planes = steps.added_to(planes * sign) * sign
        return planes

    def step(self, residual: Tensor) -> None:
        for sign, steps in self.steps.items():
            steps.step(residual * sign)

    def result(self) -> Components:
        positive, negative = (
            self.steps[sign].result() if sign in self.steps else _of_sign(self.before, sign) for sign in SIGNS
        )
        return positive + negative.scaled(-1)


@dataclass(frozen=True)
class BothSigns:
    """A `ComponentFitter`."""

    fitter: ComponentFitter
    beam: float  # pixels

    def _without_opposites(self, sky: Sky[Tensor]) -> Sky[Tensor]:
        """A component takes in a fainter one of the other sign within half a beam.

        Such a pair imitates one source between pixels, and its fluxes would drift apart without end.
        """
        components, kept = sky.components, np.ones(len(sky.components), bool)
        flux = components.flux.copy()
        for pair in neighbours(components.position, self.beam / 2):
            if kept[pair].all() and flux[pair, 0].prod() < 0:
                fainter, brighter = pair[np.argsort(np.abs(flux[pair, 0]))]
                flux[brighter] += flux[fainter]
                kept[fainter] = False
        return sky if kept.all() else Sky(sky.planes, replace(components, flux=flux)[kept])

    def revise(self, fit: Fit) -> Sky[Tensor] | None:
        sky = fit.sky
        for sign in reversed(SIGNS):
            if own := self.fitter.revise(_seen(fit, sky, sign)):
                others = _of_sign(sky.components, -sign).scaled(-sign)
                sky = Sky(own.planes * sign, own.components.scaled(sign) + others)
        sky = self._without_opposites(sky)
        return None if sky is fit.sky else sky

    def begin(self, fit: Fit) -> ComponentSteps | None:
        begun = {sign: self.fitter.begin(_seen(fit, fit.sky, sign)) for sign in SIGNS}
        steps = {sign: own for sign, own in begun.items() if own}
        return _Steps(fit.sky.components, steps) if steps else None
