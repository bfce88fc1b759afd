"""Running the solver on one band or several, with checkpoints."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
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
from pfb_airi.solver.forward_backward import Solver

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 300.0
ROUNDS_PER_DECADE = 6  # in which the sky's change typically falls tenfold; only for the time left


def _iterations_left(solver: Solver) -> float:
    """A guess: rounds while the noise level falls, and then while the sky's change falls to the tolerance."""
    state, schedule = solver.state, solver.method.schedule
    stopping, most = state.stopping, state.stopping.max_iterations - state.iteration
    if not (stopping.tolerance and schedule.momentum and math.isfinite(stopping.change)):
        return most
    falling = math.log(state.noise.continuation, 1 / schedule.continuation_decay)
    settling = ROUNDS_PER_DECADE * math.log10(max(stopping.change / stopping.tolerance, 2))
    return min(schedule.round * (falling + settling), most)


def _iterate(run: Run, checkpoint: Checkpoint, title: str) -> None:
    saved, solver, state = time.monotonic(), run.solver, run.solver.state
    left = partial(_iterations_left, solver)
    with (
        deferred_termination() as stop,
        progress(title, None, "iterations", left, state.iteration) as report,
    ):
        while not solver.finished:
            solver.step()
            ratio = state.history[-1]["residual_rms"] / solver.data.noise if state.history else 0
            report(state.iteration, f"residual {ratio:,.1f} times the thermal noise" if ratio else "")
            if stop.is_set() or time.monotonic() - saved > CHECKPOINT_SECONDS:
                checkpoint.save(run.saved())
                saved = time.monotonic()
            if stop.is_set():
                raise InterruptError(
                    f"stopped at iteration {state.iteration} of {title}; run the same command to resume"
                )


@torch.no_grad()
def _finished(
    job: Job, bands: Sequence[int], cluster: Cluster, checkpoint: Checkpoint, saved: Saved | None, title: str
) -> Run:
    run = Run.of(job, bands, cluster, choose_hardware(job), saved)
    if saved:
        log.info("%s: resumes at iteration %d", title, run.solver.state.iteration)
        saved.clear()  # the run has all that it needs of it, and frees each image when it is done with it
    _iterate(run, checkpoint, title)
    return run


@contextmanager
def solved(
    job: Job, bands: Sequence[int], cluster: Cluster, checkpoint: Checkpoint, saved: Saved | None
) -> Iterator[Run]:
    """A finished run, whose visibilities stay in memory until the block ends. It empties `saved`."""
    title = f"band {bands[0]}" if len(bands) == 1 else "the joined bands"
    try:
        with working(job, cluster.threads):
            yield _finished(job, bands, cluster, checkpoint, saved, title)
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
