"""Stokes Q, U and V, which are deconvolved after Stokes I, with its weights and gains and with it as a guide.

Each band is solved alone, since Faraday rotation turns Q into U faster than any smooth spectrum follows.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from pfb_airi.cluster import Cluster
from pfb_airi.core import Array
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
    with working(job, threads):
        fitter = BandFitter.of(job, intensity.band, gridding or Cluster(threads, threads), intensity.weights)

        def solve(stokes: str) -> ImageFit:
            dirty = fitter.data.measurement.dirty(fitter.data.band.accuracy, stokes, intensity.calibration)
            return fitter.signed(dirty, intensity.model)

        return {
            stokes: remembered(job.checkpoint(intensity.band, stokes), ImageFit, partial(solve, stokes))
            for stokes in job.store.stokes.removeprefix("I")
        }


def with_polarisation(job: Job, cluster: Cluster, solved: Iterator[Solution]) -> Iterator[Solution]:
    waiting = deque[Solution]()

    def intensities() -> Iterator[_Intensity]:
        for solution in solved:
            waiting.append(solution)
            yield _Intensity(solution.band, solution.image(job.store), solution.weights, solution.calibration)

    outer, inner = cluster.divide(count := len(job.bands_with_data))
    for fits in outer.map_images(
        partial(_solve, job, inner), intensities(), count, job.store.geometry.pixels
    ):
        yield waiting.popleft().with_polarisation(fits)
