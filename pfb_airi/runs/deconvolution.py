"""Running the solver on one band or several, with checkpoints."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from pfb_airi.cluster import Cluster
from pfb_airi.errors import DivergenceError, InterruptError
from pfb_airi.interfaces import Fit, Saved
from pfb_airi.progress import progress
from pfb_airi.runs.job import Job
from pfb_airi.runs.resuming import Checkpoint
from pfb_airi.runs.setup import Run, choose_hardware, working
from pfb_airi.runs.solution import Solution, fitted_model, solver_figures
from pfb_airi.runs.verdict import judge
from pfb_airi.signals import deferred_termination

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 300.0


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
def solved(
    job: Job, bands: Sequence[int], cluster: Cluster, checkpoint: Checkpoint, saved: Saved | None
) -> Iterator[Run]:
    """A finished run, whose visibilities stay in memory until the block ends."""
    title = f"band {bands[0]}" if len(bands) == 1 else "the joined bands"
    try:
        with working(job, cluster.threads):
            with torch.no_grad():
                run = Run.of(job, bands, cluster, choose_hardware(job), saved)
                if saved:
                    log.info("%s: resumes at iteration %d", title, run.solver.state.iteration)
                _iterate(run, checkpoint, title)
            yield run
    except DivergenceError as error:
        checkpoint.path.unlink(missing_ok=True)
        raise DivergenceError(f"{title}: {error}") from error


def figures_of(job: Job, run: Run, fit: Fit, started: float) -> dict[str, Any]:
    verdict = judge(fit, run.baselines, run.solver.state.stopping.converged, job.mask(), job.options.selfcal)
    return solver_figures(run, verdict, time.perf_counter() - started)


def solve_band(job: Job, gridding: Cluster | None, index: int, threads: int) -> Solution:
    """This runs here or on a worker. `gridding` is a cluster whose workers share the band's visibilities."""
    started, checkpoint = time.perf_counter(), job.checkpoint(index)
    saved = checkpoint.load(job.device)
    if saved and "solution" in saved:
        log.info("band %d was finished by an earlier run", index)
        return Solution.restored(saved["solution"], job.store.geometry)
    with solved(job, [index], gridding or Cluster(threads, threads), checkpoint, saved) as run:
        fit = run.result()
        residual = fit.residual[0].cpu().numpy() * np.float32(run.data.residual_unit)
        model, figures = fitted_model(run, fit), figures_of(job, run, fit, started)
        weights = run.data.measurement.weights
        solution = Solution.of(job.store, index, model, residual, figures, run.calibration, weights)
    checkpoint.save({"solution": solution.saved()})
    return solution
