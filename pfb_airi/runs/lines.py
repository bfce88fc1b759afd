"""Deconvolving the lines of a cube: what is left in each band when the continuum is taken out.

A line that spans several channels is first deconvolved in a cube that is smoothed to about its width, where
it stands higher above the noise, and at fewer frequencies. Each channel then takes its model from those,
and adds what its own residual still shows. Only a few channels are in memory at once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pfb_airi.cluster import Cluster
from pfb_airi.core import Array
from pfb_airi.data.reweighting import Reweighting
from pfb_airi.io.spool import Spool, spooling
from pfb_airi.io.stores import band_group
from pfb_airi.operators.channel_smoothing import Smoothing
from pfb_airi.products.fitted_model import FittedModel
from pfb_airi.progress import progress
from pfb_airi.runs.job import Job
from pfb_airi.runs.line_finding import Residuals
from pfb_airi.runs.resuming import remembered
from pfb_airi.runs.setup import working
from pfb_airi.runs.signed import BandFitter, ImageFit
from pfb_airi.runs.solution import guide_image


@dataclass(frozen=True, eq=False)
class _Channel:
    band: int
    dirty: Array  # without the continuum
    continuum: Array
    weights: Reweighting
    noise_factor: float = 1.0
    model: Array | None = None  # from the smoothed cube


def _solve(job: Job, stage: str, channel: _Channel, threads: int) -> ImageFit:
    def solve() -> ImageFit:
        cluster = Cluster(threads, threads)
        with working(job, threads):
            fitter = BandFitter.of(job, channel.band, cluster, channel.weights, channel.noise_factor)
            if channel.model is None:
                fit = fitter.line(channel.dirty, channel.continuum)
            else:
                fit = fitter.given(channel.dirty, channel.model)
            return fitter.completed(fit, channel.continuum)

    return remembered(job.checkpoint(channel.band, stage), ImageFit, solve)


def _between(knots: list[int], models: Spool, band: int) -> Array:
    """The cubic through the models of the four nearest knots."""
    first = min(max(int(np.searchsorted(knots, band)) - 2, 0), max(len(knots) - 4, 0))
    near = knots[first : first + 4]
    shares = [np.prod([(band - other) / (knot - other) for other in near if other != knot]) for knot in near]
    return np.asarray(sum(np.float32(share) * models[knot] for knot, share in zip(near, shares, strict=True)))


def solve_lines(
    job: Job,
    cluster: Cluster,
    residuals: Residuals,
    smoothing: Smoothing,
    continuum: FittedModel,
    weights: Reweighting,
) -> Iterator[ImageFit]:
    """The line's model in each band, and the band's final residual."""

    def channel(band: int, dirty: Array, noise_factor: float = 1, model: Array | None = None) -> _Channel:
        own = weights.for_bands({band_group(band): 1.0})
        return _Channel(band, dirty, guide_image(continuum, job.store, band), own, noise_factor, model)

    def solved(stage: str, channels: Iterator[_Channel], count: int) -> Iterator[ImageFit]:
        return cluster.map_images(partial(_solve, job, stage), channels, count, job.store.geometry.pixels)

    knots, converged = residuals.knots(smoothing) if smoothing.width else [], {}
    with (
        spooling(job.options.prefix.parent, job.store.geometry.shape) as models,
        progress("lines", len(knots) + len(residuals.bands), "images") as report,
    ):
        smoothed = (channel(band, *residuals.smoothed(band, smoothing)) for band in knots)
        for band, fit in zip(knots, solved("smooth", smoothed, len(knots)), strict=True):
            models[band], converged[band] = fit.model, (fit.iterations, fit.converged)
            report(len(converged), "")
        channels = (
            channel(band, residuals.images[band], model=_between(knots, models, band) if knots else None)
            for band in residuals.bands
        )
        fits = solved("line", channels, len(residuals.bands))
        for count, (band, fit) in enumerate(zip(residuals.bands, fits, strict=True), len(knots) + 1):
            report(count, "")
            iterations, settled = converged.get(band, (0, True))
            yield ImageFit(fit.model, fit.residual, fit.iterations + iterations, fit.converged and settled)
