"""Stokes Q, U and V, which are deconvolved after Stokes I, with its weights and gains and with it as a guide.

Each band is solved alone, since Faraday rotation turns Q into U faster than any smooth spectrum follows.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pfb_airi.cluster import Cluster
from pfb_airi.core import Array
from pfb_airi.data.polarised import to_sensitivity_of_i
from pfb_airi.data.reweighting import Reweighting
from pfb_airi.operators.gains import Calibration
from pfb_airi.runs.job import Job
from pfb_airi.runs.resuming import remembered
from pfb_airi.runs.setup import working
from pfb_airi.runs.signed import BandFitter, ImageFit
from pfb_airi.runs.solution import Solution


@dataclass(frozen=True, eq=False)
class _Intensity:
    """What a band's other parameters take from its Stokes I."""

    band: int
    model: Array
    weights: Reweighting
    calibration: Calibration | None


def _solve(job: Job, gridding: Cluster | None, intensity: _Intensity, threads: int) -> dict[str, ImageFit]:
    whole, cluster = replace(job, store=job.store.whole), gridding or Cluster(threads, threads)
    gains, fitters = intensity.calibration and intensity.calibration.of_field(), list[BandFitter]()

    def solve(stokes: str) -> ImageFit:
        band, guide = job.store.band_of(intensity.band, stokes), intensity.model
        if not whole.store.bands[band].samples:
            return ImageFit(np.zeros_like(guide), np.zeros_like(guide))
        fitter = BandFitter.of(whole, band, cluster, intensity.weights.moved_to(band))
        operator, factor = fitter.data.measurement, to_sensitivity_of_i(job.store, intensity.band, stokes)
        if gains or operator.weights.dropped or operator.weights.changes_psf:
            dirty = operator.residual_images(operator.empty_sky(gains), slice(1))[0]
        else:
            dirty = whole.store.image(band, "dirty")
        # The parameters usually have the same weights, and so can share their PSFs.
        if not (fitters and fitters[0].has_weights_of(fitter)):
            fitters[:] = [fitter]
        fit = fitters[0].guided(dirty, guide / factor)
        return replace(fit, model=fit.model * factor, residual=fit.residual * factor)

    with working(job, threads):
        return {
            stokes: remembered(job.checkpoint(intensity.band, stokes), ImageFit, partial(solve, stokes))
            for stokes in job.store.stokes.removeprefix("I")
        }


def with_polarisation(job: Job, cluster: Cluster, solved: Iterator[Solution]) -> Iterator[Solution]:
    waiting = deque[Solution]()

    def intensities() -> Iterator[_Intensity]:
        for solution in solved:
            waiting.append(solution)
            yield _Intensity(solution.band, solution.guide(job.store), solution.weights, solution.calibration)

    outer, inner = cluster.divide(count := len(job.bands_with_data))
    for fits in outer.map_images(
        partial(_solve, job, inner), intensities(), count, job.store.geometry.pixels
    ):
        yield waiting.popleft().with_polarisation(fits)
