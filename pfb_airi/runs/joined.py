"""Deconvolving all the bands together: a continuum with a smooth spectrum, and any lines on top of it."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pfb_airi.cluster import Cluster
from pfb_airi.core import FWHM, Array
from pfb_airi.data.coverage import joint_image
from pfb_airi.data.measurement import Measurement, release
from pfb_airi.data.reweighting import Reweighting
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.errors import InputError
from pfb_airi.fitting.outliers import with_outliers_dropped
from pfb_airi.io.names import MFS
from pfb_airi.io.spool import spooling
from pfb_airi.operators.channel_smoothing import Smoothing
from pfb_airi.operators.gains import Calibration
from pfb_airi.products.fitted_model import FittedModel
from pfb_airi.products.series_model import frequency_range
from pfb_airi.runs.deconvolution import figures_of, solved
from pfb_airi.runs.job import Job
from pfb_airi.runs.line_finding import LineFinder, Lines, Residuals
from pfb_airi.runs.lines import solve_lines
from pfb_airi.runs.solution import Solution, fitted_model

log = logging.getLogger(__name__)

FEWEST_LINE_FREE = 2  # bands, which give the continuum a slope
SEARCHED_WITH = 16  # the most bands that the continuum is fitted to before the lines are known


@dataclass(frozen=True, eq=False)
class _Continuum:
    model: FittedModel
    figures: dict[str, Any]
    calibration: Calibration | None
    weights: Reweighting  # of all the bands
    brightness: Array  # Jy/beam
    beam: float  # pixels
    excess: float  # the noise and the errors in the data, over the thermal noise
    cut_short: bool  # whether the iteration cap came before the final noise level


def _fit_continuum(
    job: Job, cluster: Cluster, bands: Sequence[int], residuals: Residuals, stage: str = ""
) -> _Continuum:
    """Fit it to `bands`, and put what it leaves of all the bands in `residuals`."""
    started, store, everything = time.perf_counter(), job.store, list(bands) == list(residuals.bands)
    checkpoint = job.checkpoint(MFS, stage)
    with solved(job, bands, cluster, checkpoint, checkpoint.load(job.device)) as run:
        checkpoint.save(run.saved())
        state, fit = run.solver.state, run.result()
        assert isinstance(data := fit.data, VisibilityTerm)
        model, figures = fitted_model(run, fit), figures_of(job, run, fit, started)
        sky, operator = data.prediction(state.checked_sky), data.measurement
        brightness = joint_image(store, bands, "dirty") - fit.residual[0].cpu().numpy() * data.residual_unit
        excess, cut_short = state.noise.excess * state.noise.continuation, not state.noise.is_final
        calibration, beam = run.calibration, run.baselines.width
        del run, state, fit, data  # which makes room for the bands' residuals
        if not everything:
            operator = Measurement.of(store, residuals.bands, cluster, operator.weights)
            operator = (
                with_outliers_dropped(operator, sky) if job.options.drop_outliers else operator
            ).for_display()
            model = replace(
                model,
                bands=tuple(residuals.bands),
                channel_range=frequency_range([store.bands[b] for b in residuals.bands]),
            )
        for band, residual in operator.band_residuals(sky):
            residuals.images[band] = residual
        return _Continuum(model, figures, calibration, operator.weights, brightness, beam, excess, cut_short)


def _without_continuum(job: Job, cluster: Cluster, first: _Continuum, residuals: Residuals) -> _Continuum:
    """Keep only the weights and the gains of a fit, since it holds the mean of the lines."""
    operator = Measurement.of(job.store, residuals.bands, cluster, first.weights)
    for band, dirty in operator.band_residuals(operator.empty_sky(first.calibration)):
        residuals.images[band] = dirty
    release()
    counts = dict.fromkeys(("components", "outside_sources", "artefact_components"), 0)
    return replace(first, model=first.model.emptied(), figures=first.figures | counts | {"spectral_terms": 1})


def _find_continuum(job: Job, cluster: Cluster, residuals: Residuals) -> tuple[_Continuum, Lines] | None:
    """None if the bands are better imaged apart."""
    options, bands = job.options, list(residuals.bands)
    if options.join_bands == "true" and not job.wants_lines:
        return _fit_continuum(job, cluster, bands, residuals), Lines([], Smoothing(0))
    # A few of a cube's many channels give a continuum that is good enough to find the lines with.
    first = job.line_free_bands or bands[:: math.ceil(len(bands) / SEARCHED_WITH)]
    fit = _fit_continuum(job, cluster, first, residuals)
    if fit.cut_short and not (job.wants_lines or job.store.cube):
        # What such a fit has left differs from band to band, and would pass for lines.
        log.warning("the joined bands stopped far from the noise, so they were not searched for lines")
        return fit, Lines([], Smoothing(0))
    lines = LineFinder(residuals, fit.brightness, fit.beam, fit.excess).find()
    if options.line_free:
        return fit, lines
    if lines.bands:
        log.info(
            "%d of %d bands differ from a smooth spectrum, as a spectral line does",
            len(lines.bands),
            len(bands),
        )
    free = sorted(set(bands) - set(lines.bands))
    if free == first:
        return fit, lines
    if len(free) >= FEWEST_LINE_FREE:
        log.info("the continuum is fitted to %d line-free bands; --line-free would name them", len(free))
        return _fit_continuum(job, cluster, free, residuals, "continuum"), lines
    if options.subtract_continuum:
        raise InputError(
            "--subtract-continuum found a line in nearly every band: read more channels, or name the bands "
            "without one in --line-free"
        )
    if lines.smoothing.width or job.store.cube:
        log.info("too few are left to fit a continuum to, so it is a part of each band's line")
        return _without_continuum(job, cluster, fit, residuals), lines
    log.info("so each band is imaged alone; --join-bands false goes straight to that")
    return None


def solve_jointly(job: Job, cluster: Cluster) -> Iterator[Solution]:
    """The solution of each band with data; or nothing, if the bands are better imaged apart."""
    store, bands = job.store, job.bands_with_data
    with spooling(job.options.prefix.parent, store.geometry.shape) as images:
        if not (found := _find_continuum(job, cluster, residuals := Residuals(store, bands, images))):
            return
        fit, lines = found
        solutions = (
            Solution.of(store, band, fit.model, images[band], fit.figures, fit.calibration, fit.weights)
            for band in bands
        )
        if not (lines.bands or job.wants_lines):
            yield from solutions
            return
        if width := lines.smoothing.width:
            log.info("the lines are smooth over about %.2g bands", FWHM * width)
        fits = solve_lines(job, cluster, residuals, lines.smoothing, fit.model, fit.weights)
        for solution, line in zip(solutions, fits, strict=True):
            yield solution.with_line(line, job.options.subtract_continuum)
