"""Deconvolving one band of a grid store, with checkpoints. This runs here or on a worker."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from pfb_airi.algorithms import Setting
from pfb_airi.cluster import Cluster
from pfb_airi.core import Array, Band, Geometry
from pfb_airi.data import measurement
from pfb_airi.data.approximations import Approximations, choose_psfs
from pfb_airi.data.coverage import Channels, joint_band, joint_image
from pfb_airi.data.measurement import Measurement, Prediction
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.errors import DivergenceError, InterruptError
from pfb_airi.interfaces import Constraint, Saved
from pfb_airi.operators import devices, norm
from pfb_airi.operators.gridder import Gridder
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.options.imaging import AiriOptions
from pfb_airi.priors.constraints import Masked, Positive
from pfb_airi.priors.learned import Coverage
from pfb_airi.priors.planes import SeparatePlanes
from pfb_airi.priors.runner import Hardware
from pfb_airi.products.fitted_model import FittedModel
from pfb_airi.progress import progress
from pfb_airi.runs.job import Job
from pfb_airi.runs.resuming import Checkpoint
from pfb_airi.signals import deferred_termination
from pfb_airi.sky import Components, Sky
from pfb_airi.solver.forward_backward import Method, Solver
from pfb_airi.solver.noise_model import NoiseModel
from pfb_airi.solver.schedule import conditioning
from pfb_airi.solver.state import State
from pfb_airi.solver.stopping import Stopping

log = logging.getLogger(__name__)
CHECKPOINT_SECONDS = 300.0
PIXELS_PER_THREAD = 2**15  # with fewer, threads only wait for each other


@dataclass(frozen=True)
class Solution:
    """One band's result. Bands that were imaged together share their model."""

    model: FittedModel
    residual: Array  # Jy/beam
    summary: dict[str, Any]

    def saved(self) -> Saved:
        parts = {name: vars(getattr(self.model, name)) for name in ("basis", "components", "errors")}
        return vars(self) | {"model": vars(self.model) | parts | {"geometry": None}}

    @staticmethod
    def restored(saved: Saved, geometry: Geometry) -> "Solution":
        model = saved["model"]
        model |= {name: Components(**model[name]) for name in ("components", "errors")}
        model |= {
            "geometry": geometry,
            "basis": SpectralBasis(**model["basis"]),
            "bands": tuple(model["bands"]),
        }
        return Solution(FittedModel(**model), saved["residual"], saved["summary"])


def _hardware(job: Job) -> Hardware:
    options, chosen = job.options, devices.choose_devices(job.options.device)
    if not isinstance(options, AiriOptions):
        return Hardware(chosen)
    native = options.precision == "auto" and all(map(devices.has_bfloat16, chosen))
    return Hardware(chosen, native or options.precision == "bfloat16", options.facet_size)


def _exact_norm(operator: Measurement, band: Band, basis: SpectralBasis) -> float:
    """The published step of 1.98 / L leaves no room for the few percent by which `grid`'s L may be low."""
    gridder = Gridder(operator.store.geometry, band.accuracy)

    def hessian(image: Array) -> Array:
        return operator.normal(Prediction(image[None], Components.none(), basis, gridder))[0]

    return max(band.operator_norm, norm.largest_eigenvalue(hessian, gridder.geometry.shape, 100, 1e-5))


def _data_term(job: Job, operator: Measurement, device: torch.device, saved: Saved | None) -> VisibilityTerm:
    band, channels = joint_band([job.store.bands[index] for index in operator.bands]), Channels.of(operator)
    basis, published = (
        SpectralBasis.orthonormal(channels.frequency, channels.weight, 1),
        job.algorithm.published,
    )
    if saved:
        band, psfs = replace(band, operator_norm=saved["operator_norm"]), saved["psfs"]
    elif published:
        band, psfs = replace(band, operator_norm=_exact_norm(operator, band, basis)), []
    else:
        psfs = choose_psfs(job.store.geometry, band)
    return VisibilityTerm(
        operator, band, basis, channels.highest, Approximations(operator, band, psfs), device
    )


def _method(job: Job, data: VisibilityTerm, hardware: Hardware) -> Method:
    store, bands, band = job.store, data.measurement.bands, data.band
    coverage = Coverage(
        joint_image(store, bands, "signal_density"),
        joint_image(store, bands, "noise_density"),
        band.shortest_baseline * store.geometry.cell,
        conditioning(band.operator_norm),
    )
    peak = float(joint_image(store, bands, "dirty").max()) / band.noise_level
    prior = job.algorithm.prior(Setting(coverage, data.noise, peak, hardware, job.shelf))
    constraint: Constraint = Positive()
    if (mask := job.mask()) is not None:
        constraint = Masked(constraint, data.tensor(mask))
    return Method(job.algorithm.schedule.for_norm(band.operator_norm), SeparatePlanes([prior]), [constraint])


def _new_solver(job: Job, data: VisibilityTerm, method: Method) -> Solver:
    options, unit = job.options, data.band.noise_level
    start = job.start(data.measurement.bands[0])
    planes = np.zeros((1, *data.geometry.shape), np.float32) if start is None else start[None] / unit
    noise = NoiseModel(
        (options.noise_level or unit) / unit, options.regularisation, fixed=bool(options.noise_level)
    )
    tolerance = method.schedule.tolerance if options.tolerance is None else options.tolerance
    sky = Sky(data.tensor(planes), Components.none())
    return Solver.starting(data, method, sky, noise, Stopping(tolerance, options.max_iterations))


def _iterate(solver: Solver, save: Callable[[], None], title: str) -> None:
    saved = time.monotonic()
    with deferred_termination() as stop, progress(title, None, "iterations") as report:
        while not solver.finished:
            solver.step()
            state = solver.state
            note = f"change {state.stopping.change:.1e}, residual {state.noise.measured:.3g} x thermal"
            report(state.iteration, note)
            if stop.is_set() or time.monotonic() - saved > CHECKPOINT_SECONDS:
                save()
                saved = time.monotonic()
            if stop.is_set():
                raise InterruptError(
                    f"stopped at iteration {state.iteration} of {title}; run the same command to resume"
                )


def _solution(solver: Solver, data: VisibilityTerm, hardware: Hardware, seconds: float) -> Solution:
    state, band = solver.state, data.band
    model = FittedModel(
        data.geometry,
        data.measurement.bands,
        data.basis,
        state.checked_sky.planes.cpu().numpy() * np.float32(band.noise_level),
        state.checked_sky.components.scaled(band.noise_level),
        Components.none(),
        data.highest_frequency,
        band.image_noise * state.noise.excess,
    )
    residual = state.residual[0].cpu().numpy() * np.float32(data.residual_unit)
    units = {"residual_rms": data.residual_unit, "flux": band.noise_level, "noise_level": band.noise_level}
    history = [entry | {name: entry[name] * unit for name, unit in units.items()} for entry in state.history]
    psf = data.approximations.name(state.trust.rank)
    summary = {
        "band": data.measurement.bands[0],
        "frequency": band.frequency,
        "converged": state.stopping.converged,
        "iterations": state.iteration,
        # That of the last round. A run that hit the iteration cap may not have got down to the final one.
        "noise_level": history[-1]["noise_level"],
        "final_noise_level": state.noise.level.final * band.noise_level,
        "thermal_noise_level": band.noise_level,
        "thermal_rms": band.image_noise,
        "residual_rms": float(residual.std(dtype=float)),
        "flux": float(model.planes[0].sum(dtype=float)),
        **solver.method.prior.summary(),
        "operator": "exact" if psf == "exact" else "psf",
        "psf": None if psf == "exact" else psf,
        "gridder_accuracy": band.accuracy,
        "precision": "bfloat16" if hardware.low_precision else "float32",
        "device": str(data.device),
        **vars(data.costs),
        "seconds": seconds,
        "history": history,
    }
    return Solution(model, residual, summary)


@torch.no_grad()
def solve_band(job: Job, gridding: Cluster | None, index: int, threads: int) -> Solution:
    """`gridding` is a cluster whose workers share the band's visibilities, if there is one."""
    started, title, hardware = time.perf_counter(), f"band {index}", _hardware(job)
    devices.prepare_torch(min(threads, max(1, job.store.geometry.pixels // PIXELS_PER_THREAD)))
    checkpoint = Checkpoint(job.checkpoint_path(index), job.fingerprint(index))
    saved = checkpoint.load(hardware.devices[0])
    if saved and "solution" in saved:
        log.info("%s was finished by an earlier run", title)
        return Solution.restored(saved["solution"], job.store.geometry)
    try:
        operator = Measurement.of(job.store, [index], gridding or Cluster(threads, threads))
        data = _data_term(job, operator, hardware.devices[0], saved)
        method = _method(job, data, hardware)
        if saved:
            method.prior.restore(saved["prior"])
            solver = Solver(data, method, State.restored(saved["solver"]))
            log.info("%s resumes at iteration %d", title, solver.state.iteration)
        else:
            solver = _new_solver(job, data, method)

        def save() -> None:
            choices = {"operator_norm": data.band.operator_norm, "psfs": data.approximations.psfs}
            checkpoint.save(choices | {"solver": solver.state.saved(), "prior": method.prior.state()})

        _iterate(solver, save, title)
    except DivergenceError as error:
        checkpoint.path.unlink(missing_ok=True)
        raise DivergenceError(f"{title}: {error}") from error
    finally:
        measurement.release()
    solution = _solution(solver, data, hardware, time.perf_counter() - started)
    checkpoint.save({"solution": solution.saved()})
    return solution
