"""Deconvolving one band of a grid store, with checkpoints. This runs here or on a worker."""

import hashlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pfb_airi.cluster import Cluster
from pfb_airi.core import PUBLISHED_STEP, Array, Geometry, Prior
from pfb_airi.data import measurement
from pfb_airi.data.approximations import Plan
from pfb_airi.data.measurement import Measurement
from pfb_airi.errors import DivergenceError, InputError, InterruptError
from pfb_airi.io import checkpoints, images
from pfb_airi.io.fits import Plane
from pfb_airi.io.stores import GridStore
from pfb_airi.operators import devices
from pfb_airi.options.imaging import AiriOptions, UsaraOptions
from pfb_airi.priors.learned import Coverage, LearnedPrior
from pfb_airi.priors.runner import Hardware
from pfb_airi.priors.sara import SaraPrior
from pfb_airi.priors.shelf import Member
from pfb_airi.progress import progress
from pfb_airi.signals import deferred_termination
from pfb_airi.solver import iteration
from pfb_airi.solver.forward_backward import Solver
from pfb_airi.solver.state import Problem, Settings, State
from pfb_airi.version import VERSION

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 300.0
PRIOR = "prior."  # starts the names of its tensors in a checkpoint
PIXELS_PER_THREAD = 2**15  # with fewer, threads only wait for each other
_INERT = (
    "prefix",
    "overwrite",
    "grid",
    "threads",
    "workers",
    "scheduler",
    "device",
    "facet_size",
    "mask",
    "initial_model",
    "denoiser",
)


@dataclass(frozen=True)
class Job:
    """`members` is the shelf for AIRI, and empty for uSARA."""

    store: GridStore
    options: UsaraOptions
    members: list[Member]
    cluster: Cluster | None = None  # to share one band's gridding


def checkpoint_path(prefix: Path, band: int) -> Path:
    return images.after(prefix, f"{band:04d}-checkpoint.safetensors")


@dataclass(frozen=True)
class Solution:
    model: Array
    residual: Array
    summary: dict[str, Any]


def read_mask(path: Path | None, geometry: Geometry) -> Array | None:
    if path is None:
        return None
    (plane := Plane.open(path)).require_grid(geometry)
    if not (mask := plane.read() > 0).any():
        raise InputError(f"the mask {path} has no positive pixel")
    return mask


def read_start(source: Path | None, geometry: Geometry, bands: int, band: int) -> Array | None:
    if source is None:
        return None
    planes = [Plane.open(source)] if source.is_file() else images.find_bands(source, "model")
    if len(planes) not in (1, bands):
        raise InputError(f"the starting model {source} has {len(planes)} bands, not 1 or {bands}")
    (plane := planes[band % len(planes)]).require_grid(geometry)
    if plane.per_beam or not np.isfinite(start := plane.read()).all():
        raise InputError(f"the starting model {plane.path} must be finite and in Jy/pixel")
    return start


def _prior(job: Job, index: int, dirty: Array, chosen: list[torch.device]) -> Prior:
    options, store, band = job.options, job.store, job.store.bands[index]
    if not isinstance(options, AiriOptions):
        return SaraPrior(chosen[0], band.gradient_noise, options.plain)
    low = options.precision == "bfloat16" or (
        options.precision == "auto" and all(map(devices.has_bfloat16, chosen))
    )
    coverage = Coverage(
        store.image(index, "signal_density"),
        store.image(index, "noise_density"),
        band.shortest_baseline * store.geometry.cell,
        iteration.stretch_for(band.operator_norm) ** 2,
    )
    peak, hardware = float(dirty.max()) / band.noise_level, Hardware(chosen, low, options.facet_size)
    return LearnedPrior(job.members, peak, coverage, hardware, options.plain)


def run_key(job: Job, *inputs: Array | None) -> str:
    """Changes with anything that changes the result."""
    settings = {name: value for name, value in vars(job.options).items() if name not in _INERT}
    members = [(member.noise_level, member.checksum) for member in job.members]
    digest = hashlib.sha256(repr([VERSION, job.store.fingerprint, settings, members]).encode())
    for image in inputs:
        digest.update(b"none" if image is None else np.ascontiguousarray(image).data)
    return digest.hexdigest()


def _iterate(solver: Solver, save: Callable[[], None], title: str) -> None:
    saved = time.monotonic()
    with deferred_termination() as stop, progress(title, None, "iterations") as report:
        while not solver.finished:
            solver.step()
            state = solver.state
            report(state.iteration, f"change {state.change:.1e}, residual {state.residual:.3g} x thermal")
            if stop.is_set() or time.monotonic() - saved > CHECKPOINT_SECONDS:
                save()
                saved = time.monotonic()
            if stop.is_set():
                raise InterruptError(
                    f"stopped at iteration {state.iteration} of {title}; run the same command to resume"
                )


@torch.no_grad()
def solve_band(job: Job, index: int, threads: int) -> Solution:
    started, options, store = time.perf_counter(), job.options, job.store
    devices.prepare_torch(min(threads, max(1, store.geometry.pixels // PIXELS_PER_THREAD)))
    chosen, band, dirty = (
        devices.choose_devices(options.device),
        store.bands[index],
        store.image(index, "dirty"),
    )
    mask, start = (
        read_mask(options.mask, store.geometry),
        read_start(options.initial_model, store.geometry, len(store.bands), index),
    )
    operator = Measurement(store.path, index, store.geometry, job.cluster or Cluster(threads, threads))
    exact_seconds, exact_products = 0.0, 0

    def hessian(image: Array) -> Array:
        nonlocal exact_seconds, exact_products
        before = time.perf_counter()
        product = operator.apply(image, band.accuracy)
        exact_seconds, exact_products = (
            exact_seconds + time.perf_counter() - before,
            exact_products + bool(image.any()),
        )
        return product

    path, key, title = checkpoint_path(options.prefix, index), run_key(job, mask, start), f"band {index}"
    saved = checkpoints.load(path, key, str(chosen[0]))
    if saved and "summary" in saved[1]:
        log.info("%s was finished by an earlier run", title)
        return Solution(
            saved[0]["model"].cpu().numpy(), saved[0]["residual"].cpu().numpy(), saved[1]["summary"]
        )
    schedule = iteration.PLAIN if options.plain else iteration.AIRI if job.members else iteration.USARA
    schedule = schedule.for_norm(band.operator_norm)
    tolerance = schedule.tolerance if options.tolerance is None else options.tolerance
    step = PUBLISHED_STEP if options.plain else 1.0
    settings = Settings(
        schedule, tolerance, options.max_iterations, step, options.noise_level, options.regularisation
    )
    prior, state, plan = _prior(job, index, dirty, chosen), None, None
    if saved:
        tensors, values = saved
        own = {name: tensors.pop(name) for name in list(tensors) if name.startswith(PRIOR)}
        prior.restore({name.removeprefix(PRIOR): value for name, value in own.items()})
        plan = Plan(**values.pop("plan"))
        values.update(tensors)
        state = State(**values)
        log.info("%s resumes at iteration %d", title, state.iteration)
    try:
        plan = plan or Plan.choose(store.geometry, band, hessian, options.plain)
        stand_ins = plan.approximations(store, index, operator, chosen[0])
        problem = Problem(
            dirty, replace(band, operator_norm=plan.operator_norm), hessian, stand_ins, mask, start
        )
        solver = Solver(problem, prior, settings, chosen[0], state)

        def save() -> None:
            tensors, values = solver.state.parts()
            tensors |= {PRIOR + name: value for name, value in prior.state().items()}
            checkpoints.save(path, key, tensors, values | {"plan": vars(plan)})

        _iterate(solver, save, title)
    except DivergenceError as error:
        path.unlink(missing_ok=True)
        raise DivergenceError(f"{title}: {error}") from error
    finally:
        measurement.release()
    (model, residual), state = solver.images(), solver.state
    summary = {
        "band": index,
        "frequency": band.frequency,
        "converged": state.converged,
        "iterations": state.iteration,
        "noise_level": solver.sigma * band.noise_level,
        "thermal_noise_level": band.noise_level,
        "thermal_rms": band.image_noise,
        "residual_rms": float(residual.std(dtype=float)),
        "flux": float(model.sum(dtype=float)),
        **prior.summary(),
        "operator": "psf" if solver.approximate else "exact",
        "exact_products": exact_products,
        "gridding_seconds": exact_seconds,
        "seconds": time.perf_counter() - started,
        "history": state.history,
    }
    checkpoints.save(
        path,
        key,
        {"model": torch.from_numpy(model), "residual": torch.from_numpy(residual)},
        {"summary": summary},
    )
    return Solution(model, residual, summary)
