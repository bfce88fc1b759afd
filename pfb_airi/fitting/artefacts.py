"""Fitting the pattern that calibration errors leave round a source that outshines them a thousandfold.

An antenna's gain error that lasts through the observation distorts the source's image within a beam or
two, with both signs. A positive sky cannot fit that, so its sidelobes would cross the image. The pattern
is fitted on a small lattice of pixels and subtracted from the data. It is kept apart from the sky, and
only once the residual has shown that errors, and not the noise, set the floor.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from pfb_airi.core import Array
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.interfaces import DataTerm, Fit
from pfb_airi.operators.noise import robust_rms
from pfb_airi.sky import Components, Sky

DOMINANT = 1000.0  # times the rms of the residual: the flux of a source whose artefacts are fitted
ERRORS_SET_THE_FLOOR = 1.4  # from this factor on the thermal noise
MOST_SOURCES = 4
RADIUS = 1.5  # of the lattice, in widths of the beam
STANDS_OUT = 6.0  # times the rms of the residual: the peak on the lattice from which it is fitted
RIDGE = 0.01  # of the PSF's peak: it keeps patterns that the baselines hardly see out of the fit


@dataclass(frozen=True, eq=False)
class Artefacts:
    """A `Refiner`. `beam` is in pixels."""

    psf: Array
    beam: float

    def _lattice(self, centre: Array, data: VisibilityTerm) -> Array:
        """The x and y of pixels round a place, just close enough together for the longest baseline."""
        spacing, radius = max(1, int(0.5 / data.channels.highest)), RADIUS * self.beam
        steps = spacing * np.arange(-int(radius / spacing), int(radius / spacing) + 1)
        offsets = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
        places = np.rint(centre).astype(int) + offsets[np.hypot(*offsets.T) <= radius]
        return places[((places >= 0) & (places < data.geometry.shape[::-1])).all(axis=1)]

    def _chosen(self, fit: Fit, data: VisibilityTerm, residual: Array) -> Components:
        """The lattices so far, and an empty one round each further source that needs it."""
        found, sources, rms = data.artefacts, fit.sky.components, robust_rms(residual)
        brightest = np.argsort(-sources.flux[:, 0], kind="stable")[:MOST_SOURCES]
        for index in brightest[sources.flux[brightest, 0] > DOMINANT * rms]:
            places = self._lattice(sources.position[index], data)
            apart = np.hypot(*(found.position - sources.position[index]).T).min(initial=math.inf)
            peak = np.abs(residual[places[:, 1], places[:, 0]]).max(initial=0)
            if apart > RADIUS * self.beam + 1 and peak > STANDS_OUT * rms:
                blank = np.zeros((len(places), 3)), np.zeros((len(places), len(data.basis)))
                found += Components(places.astype(float), *blank)
        return found

    def refine(self, fit: Fit) -> tuple[Sky[Tensor], DataTerm] | None:
        assert isinstance(data := fit.data, VisibilityTerm)
        if fit.noise.excess < ERRORS_SET_THE_FLOOR and not len(data.artefacts):
            return None
        residual = fit.residual[0].cpu().numpy() * data.band.operator_norm
        if fit.noise.continuation > 1 or not len(old := self._chosen(fit, data, residual)):
            return None
        (x, y), (height, width) = old.position.astype(int).T, self.psf.shape
        rows, columns = y[:, None] - y + height // 2, x[:, None] - x + width // 2
        within = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        response = self.psf[rows.clip(0, height - 1), columns.clip(0, width - 1)] * within
        gradient = residual[y, x] - RIDGE * old.flux[:, 0]
        step = np.linalg.solve((response + response.T) / 2 + RIDGE * np.eye(len(x)), gradient)
        if math.sqrt(abs(step @ gradient)) < 3 * data.flux_noise * fit.noise.excess:
            return None
        flux = old.flux.copy()
        flux[:, 0] += step
        refined = replace(data, artefacts=replace(old, flux=flux))
        # Far out in a wide field the PSF is not the one at the centre, and the step can make the fit worse.
        left = refined.residual(fit.sky)[0].cpu().numpy()[y, x] * data.band.operator_norm - RIDGE * flux[:, 0]
        return (fit.sky, refined) if step @ (gradient + left) > 0 else None
