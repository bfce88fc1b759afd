"""Deconvolving one band, or all the bands together, with checkpoints."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from pfb_airi.cluster import Cluster
from pfb_airi.data import measurement
from pfb_airi.data.coverage import joint_image
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.errors import DivergenceError, InterruptError
from pfb_airi.interfaces import Fit, Saved
from pfb_airi.io.names import MFS
from pfb_airi.io.spool import spooling
from pfb_airi.operators import devices
from pfb_airi.progress import progress
from pfb_airi.runs.job import Job
from pfb_airi.runs.lines import LineFinder
from pfb_airi.runs.resuming import Checkpoint
from pfb_airi.runs.setup import Run, choose_hardware
from pfb_airi.runs.solution import Solution, fitted_model, solver_figures
from pfb_airi.runs.verdict import judge
from pfb_airi.signals import deferred_termination

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 300.0
PIXELS_PER_THREAD = 2**15  # with fewer, threads only wait for each other


def _iterate(run: Run, checkpoint: Checkpoint, title: str) -> None:
    saved, solver = time.monotonic(), run.solver
    with deferred_termination() as stop, progress(title, None, "iterations") as report:
        while not solver.finished:
            solver.step()
            state = solver.state
            note = f"change {state.stopping.change:.1e}, residual {state.noise.measured:.3g} x thermal"
            report(state.iteration, note)
            if stop.is_set() or time.monotonic() - saved > CHECKPOINT_SECONDS:
                checkpoint.save(run.saved())
                saved = time.monotonic()
            if stop.is_set():
                raise InterruptError(
                    f"stopped at iteration {state.iteration} of {title}; run the same command to resume"
                )


@contextmanager
def _solved(
    job: Job, bands: Sequence[int], cluster: Cluster, checkpoint: Checkpoint, saved: Saved | None
) -> Iterator[Run]:
    """A finished run, whose visibilities stay in memory until the block ends."""
    title = f"band {bands[0]}" if len(bands) == 1 else "the joined bands"
    devices.prepare_torch(min(cluster.threads, max(1, job.store.geometry.pixels // PIXELS_PER_THREAD)))
    try:
        with torch.no_grad():
            run = Run.of(job, bands, cluster, choose_hardware(job), saved)
            if saved:
                log.info("%s: resumes at iteration %d", title, run.solver.state.iteration)
            _iterate(run, checkpoint, title)
        yield run
    except DivergenceError as error:
        checkpoint.path.unlink(missing_ok=True)
        raise DivergenceError(f"{title}: {error}") from error
    finally:
        measurement.release()


def _figures(job: Job, run: Run, fit: Fit, started: float) -> dict[str, Any]:
    verdict = judge(fit, run.baselines, run.solver.state.stopping.converged, job.mask())
    return solver_figures(run, verdict, time.perf_counter() - started)


def solve_band(job: Job, gridding: Cluster | None, index: int, threads: int) -> Solution:
    """This runs here or on a worker. `gridding` is a cluster whose workers share the band's visibilities."""
    started, checkpoint = time.perf_counter(), Checkpoint(job.checkpoint_path(index), job.fingerprint(index))
    saved = checkpoint.load(choose_hardware(job).devices[0])
    if saved and "solution" in saved:
        log.info("band %d was finished by an earlier run", index)
        return Solution.restored(saved["solution"], job.store.geometry)
    with _solved(job, [index], gridding or Cluster(threads, threads), checkpoint, saved) as run:
        fit = run.result()
        residual = fit.residual[0].cpu().numpy() * np.float32(run.data.residual_unit)
        figures = _figures(job, run, fit, started)
        solution = Solution.of(job.store, index, fitted_model(run, fit), residual, figures, run.calibration)
    checkpoint.save({"solution": solution.saved()})
    return solution


def solve_jointly(job: Job, cluster: Cluster) -> Iterator[Solution]:
    """The solution of each band with data; or nothing, if a line calls for imaging them apart."""
    started, store, bands = time.perf_counter(), job.store, job.bands_with_data
    checkpoint = Checkpoint(job.checkpoint_path(MFS), job.fingerprint(MFS))
    saved = checkpoint.load(choose_hardware(job).devices[0])
    if saved and "has_line" in saved:
        return
    with spooling(job.options.prefix.parent, store.geometry.shape) as residuals:
        with _solved(job, bands, cluster, checkpoint, saved) as run:
            checkpoint.save(run.saved())
            state, fit = run.solver.state, run.result()
            assert isinstance(data := fit.data, VisibilityTerm)
            combined = fit.residual[0].cpu().numpy() * np.float32(data.residual_unit)
            beam = run.baselines.width
            finder = LineFinder(joint_image(store, bands, "dirty") - combined, combined, beam)
            for index, residual in data.measurement.band_residuals(data.prediction(state.checked_sky)):
                if job.options.join_bands == "auto" and finder.has_line(
                    residual, store.bands[index].image_noise * state.noise.excess * state.noise.continuation
                ):
                    log.info(
                        "band %d differs from a smooth spectrum, as a spectral line does, so each band is "
                        "imaged alone; --join-bands false goes straight to that",
                        index,
                    )
                    checkpoint.save({"has_line": True})
                    return
                residuals[index] = residual
            model, figures, gains = fitted_model(run, fit), _figures(job, run, fit, started), run.calibration
        del run, state, fit, data, finder
        yield from (Solution.of(store, index, model, residuals[index], figures, gains) for index in bands)
