"""Putting a solver together from a job's store and options, or from its checkpoint."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from pfb_airi.algorithms import Setting
from pfb_airi.calibration.gain_solver import GainSolver
from pfb_airi.calibration.intervals import choose_intervals
from pfb_airi.calibration.selfcal import SelfCalibration
from pfb_airi.calibration.weighing import Weighing
from pfb_airi.cluster import Cluster
from pfb_airi.core import Array, Band
from pfb_airi.data.approximations import Approximations, choose_psfs
from pfb_airi.data.coverage import Channels, joint_band, joint_image
from pfb_airi.data.measurement import Measurement, release
from pfb_airi.data.reweighting import Reweighting
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.fitting.artefacts import Artefacts
from pfb_airi.fitting.both_signs import BothSigns
from pfb_airi.fitting.compact import CompactSources
from pfb_airi.fitting.direct import DirectFit
from pfb_airi.fitting.least_squares import Baselines
from pfb_airi.fitting.outliers import Outliers
from pfb_airi.fitting.outside import OutsideSources, search_grid
from pfb_airi.fitting.spectral_terms import MoreTerms
from pfb_airi.interfaces import ComponentFitter, Constraint, Fit, Refiner, Saved
from pfb_airi.operators import devices, norm
from pfb_airi.operators.gains import Calibration
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.options.imaging import AiriOptions
from pfb_airi.priors.constraints import Masked, Positive, Signed
from pfb_airi.priors.learned import Coverage
from pfb_airi.priors.runner import Hardware
from pfb_airi.priors.smooth_spectrum import SmoothSpectrum
from pfb_airi.products.starting_model import read_starting_model
from pfb_airi.runs.job import Job
from pfb_airi.runs.memory import planes_within_budget
from pfb_airi.sky import Components, Sky
from pfb_airi.solver.forward_backward import Method, Solver
from pfb_airi.solver.noise_model import NoiseModel
from pfb_airi.solver.state import State
from pfb_airi.solver.stopping import Stopping

NARROW = 0.003  # the rms of ln(frequency) under which joined bands start with a flat spectrum
MOSTLY_NEGATIVE = 1.5, 7.0  # the depth of such a dirty image, over its peak and over its noise
MOST_TERMS = 6  # of the spectrum of a very bright component
# Term k of the spectrum takes gradient steps that are TERM_STEP / k times as long as the image's. One
# baseline measures all the terms at once, so with full steps for each they would overshoot together.
TERM_STEP = 0.35
# Gains are solved for each time the noise level falls by this factor, before the sky can absorb their errors.
CALIBRATING_FALL = 3.0
PIXELS_PER_THREAD = 2**15  # with fewer, threads only wait for each other


def choose_hardware(job: Job) -> Hardware:
    options, chosen = job.options, devices.choose_devices(job.options.device)
    if not isinstance(options, AiriOptions):
        return Hardware(chosen)
    native = options.precision == "auto" and all(map(devices.has_bfloat16, chosen))
    return Hardware(chosen, native or options.precision == "bfloat16", options.facet_size)


@contextmanager
def working(job: Job, threads: int) -> Iterator[None]:
    """Set torch's threads, and afterwards free the visibilities that this thread holds."""
    devices.prepare_torch(min(threads, max(1, job.store.geometry.pixels // PIXELS_PER_THREAD)))
    try:
        yield
    finally:
        release()


def _exact_norm(operator: Measurement, band: Band) -> float:
    """The published step of 1.98 / L leaves no room for the few percent by which `grid`'s L may be low."""
    return max(
        band.operator_norm,
        norm.largest_eigenvalue(operator.image_of, operator.store.geometry.shape, 100, 1e-5),
    )


def data_term(
    job: Job, operator: Measurement, device: torch.device, terms: int | None, saved: Saved | None = None
) -> VisibilityTerm:
    """`terms` is the number that the spectrum has; None if the solver is to add them as the data need."""
    band, channels = joint_band([job.store.bands[index] for index in operator.bands]), Channels.of(operator)
    basis = SpectralBasis.orthonormal(channels.frequency, channels.weight, terms or MOST_TERMS)
    # A gradient step on a plane whose spectrum is scaled by s is a step of s squared on the term.
    basis = basis.scaled(np.sqrt([1, *(TERM_STEP / term for term in range(1, len(basis)))]))
    artefacts = Components(**saved["artefacts"]) if saved else Components.none(len(basis))
    if saved:
        band, psfs, planes = (
            replace(band, operator_norm=saved["operator_norm"]),
            saved["psfs"],
            saved["planes"],
        )
        operator = replace(operator, weights=Reweighting.restored(saved["weights"]))
    else:
        planes = min(len(basis), terms or 1 + (len(operator.bands) > 1 and basis.spread > NARROW))
        if job.algorithm.published:
            band = replace(band, operator_norm=_exact_norm(operator, band))
        psfs = [] if job.algorithm.published else choose_psfs(job.store.geometry, band, job.options.memory)
    approximations = Approximations.of(operator, band, psfs)
    data = VisibilityTerm(operator, band, basis, channels, approximations, device, planes, artefacts)
    if saved:
        calibration = saved["calibration"] and Calibration.restored(saved["calibration"], data.geometry)
        data = replace(data, calibration=calibration, error_level=saved["error_level"])
    return data


def _gain_refiners(job: Job, data: VisibilityTerm, beam: float) -> list[Refiner]:
    options, bands, refiners = job.options, data.measurement.bands, list[Refiner]()
    if options.selfcal != "none":
        intervals = choose_intervals(job.store, bands, options.solution_interval)
        solver = GainSolver(intervals, options.selfcal == "complex", not options.solution_interval)
        refiners.append(SelfCalibration(solver, beam))
    if options.weigh_errors:
        solved = options.selfcal == "complex"
        refiners.append(
            Weighing(None if solved else GainSolver(choose_intervals(job.store, bands, coarse=True)))
        )
    return refiners


def _refiners(job: Job, data: VisibilityTerm, compact: CompactSources, signed: bool) -> list[Refiner]:
    if job.algorithm.published or not job.store.has_data:
        return []
    fit_points = job.options.fit_points and not signed
    refiners: list[Refiner] = [Artefacts(compact.psf, compact.baselines.width)] if fit_points else []
    if job.options.drop_outliers:
        refiners.append(Outliers())
    if job.store.has_baselines:
        refiners += _gain_refiners(job, data, compact.baselines.width)
    if fit_points and not data.measurement.mosaic:  # the direct fit knows nothing of primary beams
        refiners.append(direct := DirectFit(compact.baselines))
        if wide := search_grid(data, compact.baselines):
            refiners.append(OutsideSources(direct, wide, max(compact.sidelobes, 1e-5)))
    if not job.spectral_terms:
        affordable = planes_within_budget(job.algorithm, data.geometry, data.band.samples, job.options)
        refiners.append(MoreTerms(compact.baselines.width, affordable))
    return refiners


def _is_signed(job: Job, dirty: Array, noise: float) -> bool:
    if job.options.positivity != "auto" or job.algorithm.published:
        return job.options.positivity == "false"
    return float(-dirty.min()) > max(MOSTLY_NEGATIVE[0] * float(dirty.max()), MOSTLY_NEGATIVE[1] * noise)


def _method(
    job: Job, data: VisibilityTerm, hardware: Hardware, dirty: Array, signed: bool
) -> tuple[Method, CompactSources]:
    """One without refiners, and what it knows of compact sources."""
    store, bands, band, mask = job.store, data.measurement.bands, data.band, job.mask()
    signal, noise = (joint_image(store, bands, f"{kind}_density") for kind in ("signal", "noise"))
    shortest = band.shortest_baseline * store.geometry.cell
    compact = CompactSources(Baselines.of(signal, noise), joint_image(store, bands, "psf"), mask)
    coverage = Coverage(signal, noise, shortest, compact.sidelobes)
    peak = float((np.abs(dirty) if signed else dirty).max()) / band.noise_level
    prior = job.algorithm.prior(Setting(coverage, data.noise, peak, hardware, job.shelf))
    constraint: Constraint = Signed() if signed else Positive()
    fitter: ComponentFitter = BothSigns(compact, compact.baselines.beam[0]) if signed else compact
    method = Method(
        job.algorithm.schedule.for_norm(band.operator_norm),
        SmoothSpectrum(prior, data.basis),
        [constraint if mask is None else Masked(constraint, data.tensor(mask))],
        fitter=fitter if job.options.fit_points and not job.algorithm.published else None,
    )
    return method, compact


@dataclass(frozen=True)
class Run:
    """A solver, and what its results are made from."""

    solver: Solver
    hardware: Hardware
    baselines: Baselines

    @staticmethod
    def of(job: Job, bands: Sequence[int], cluster: Cluster, hardware: Hardware, saved: Saved | None) -> Run:
        store, dirty = job.store, joint_image(job.store, bands, "dirty")
        signed = _is_signed(job, dirty, joint_band([store.bands[band] for band in bands]).image_noise)
        terms = 1 if signed else job.spectral_terms
        data = data_term(job, Measurement.of(store, bands, cluster), hardware.devices[0], terms, saved)
        method, compact = _method(job, data, hardware, dirty, signed)
        method = replace(method, refiners=_refiners(job, data, compact, signed))
        del dirty
        if job.options.selfcal != "none":
            method = replace(method, refining_fall=CALIBRATING_FALL)
        if saved:
            method.prior.restore(saved["prior"])
            solver = Solver(data, method, State.restored(saved["solver"]))
        else:
            solver = _new_solver(job, data, method, _starting_sky(job, data, method))
        return Run(solver, hardware, compact.baselines)

    @staticmethod
    def on_image(job: Job, data: VisibilityTerm, signed: bool) -> Run:
        """For a data term with a dirty image of its own, whose weights and gains stay as they are."""
        assert data.dirty is not None
        hardware, sky = (
            choose_hardware(job),
            Sky(data.tensor(np.zeros_like(data.dirty)[None]), Components.none()),
        )
        method, compact = _method(job, data, hardware, data.dirty, signed)
        return Run(_new_solver(job, data, method, sky), hardware, compact.baselines)

    @property
    def data(self) -> VisibilityTerm:
        assert isinstance(self.solver.data, VisibilityTerm)
        return self.solver.data

    @property
    def calibration(self) -> Calibration | None:
        """None without self-calibration. If that found nothing to correct, the gains are 1."""
        for refiner in self.solver.method.refiners:
            if isinstance(refiner, SelfCalibration):
                return self.data.calibration or refiner.solver.unit_gains(self.data)
        return None

    def result(self) -> Fit:
        """Of a finished run, with the weights of the images that are written."""
        state, data = self.solver.state, replace(self.data, measurement=self.data.measurement.for_display())
        same = data.measurement is self.data.measurement
        residual = state.residual if same else data.residual(state.checked_sky)
        return Fit(state.checked_sky, data, residual, state.noise.level)

    def saved(self) -> Saved:
        data = self.data
        return {
            "operator_norm": data.band.operator_norm,
            "psfs": data.approximations.psfs,
            "planes": data.planes,
            "weights": data.measurement.weights.saved(),
            "artefacts": vars(data.artefacts),
            "calibration": data.calibration and data.calibration.saved(),
            "error_level": data.error_level,
            "solver": self.solver.state.saved(),
            "prior": self.solver.method.prior.state(),
        }


def _starting_sky(job: Job, data: VisibilityTerm, method: Method) -> Sky[torch.Tensor]:
    planes = np.zeros((data.planes, *data.geometry.shape), np.float32)
    if not (source := job.options.initial_model):
        return Sky(data.tensor(planes), Components.none(len(data.basis)))
    given, components = read_starting_model(source, job.store, data.measurement.bands, data.basis)
    planes = np.pad(given, [(0, max(0, data.planes - len(given))), (0, 0), (0, 0)])
    sky = Sky(data.tensor(planes / data.band.noise_level), components.scaled(1 / data.band.noise_level))
    if method.fitter:
        return replace(sky, components=sky.components[components.flux[:, 0] > 0])
    drawn = replace(data, planes=len(planes)).draw(sky.components)
    return Sky(sky.planes if drawn is None else sky.planes + drawn, Components.none(len(data.basis)))


def _new_solver(job: Job, data: VisibilityTerm, method: Method, sky: Sky[torch.Tensor]) -> Solver:
    options, unit = job.options, data.band.noise_level
    fixed = bool(options.noise_level) or job.algorithm.published
    noise = NoiseModel((options.noise_level or unit) / unit, options.regularisation, fixed=fixed)
    tolerance = method.schedule.tolerance if options.tolerance is None else options.tolerance
    stopping = Stopping(tolerance, options.max_iterations)
    return Solver.starting(replace(data, planes=len(sky.planes)), method, sky, noise, stopping)
