"""`uncertainty`: the error of a model, and how much it depends on which denoiser made it."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pfb_airi.cluster import Cluster
from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io import images
from pfb_airi.io.atomic import Stage, write_json
from pfb_airi.io.fits import BEAM_UNIT, MODEL_UNIT, beam_cards, write_plane
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.noise import robust_rms
from pfb_airi.options.declare import narrow, recorded
from pfb_airi.options.imaging import AiriOptions
from pfb_airi.options.science import UncertaintyOptions
from pfb_airi.priors.shelf import Member, open_shelf, shipped
from pfb_airi.products.beams import convolve_with_psf
from pfb_airi.products.errors import error_map, hidden_emission, write_samples
from pfb_airi.products.model_image import whole_image
from pfb_airi.products.psf_beams import psf_beams
from pfb_airi.runs.bootstrap import ErrorSamples, error_samples
from pfb_airi.runs.deconvolution import solve_band
from pfb_airi.runs.job import Job
from pfb_airi.runs.solution import Solution
from pfb_airi.runs.solving import SUMMARY_VERSION, connected, over_bands

log = logging.getLogger(__name__)
KINDS = ("uncertainty", "mean", "std")
ERROR_KINDS = ("error", "samples")
FEWEST_SAMPLES = 4


class _Runs:
    """Solves one band with one denoiser after another, each only once."""

    def __init__(self, job: Job, gridding: Cluster | None, band: int, threads: int) -> None:
        self.job, self.band = job, band
        self.solve_job = partial(solve_band, gridding=gridding, index=band, threads=threads)
        self.done: dict[tuple[str, ...], Solution] = {}
        self.checkpoints: list[Path] = []

    def solve(self, members: list[Member], noise_level: float | None = None) -> Solution:
        key = (str(noise_level), *(member.checksum for member in members))
        if key not in self.done:
            options = self.job.options
            options = replace(options, prefix=images.after(options.prefix, f"uncertainty{len(self.done)}"))
            if noise_level:
                options = replace(options, noise_level=noise_level / options.regularisation)
            job = replace(self.job, options=options, shelf=members)
            self.done[key] = self.solve_job(job)
            self.checkpoints.append(job.checkpoint_path(self.band))
        return self.done[key]


def _percent(inside: Array) -> float | None:
    return 100 * float(inside.mean()) if inside.size else None


def _band(
    ensemble: list[Member], job: Job, gridding: Cluster | None, band: int, threads: int
) -> tuple[Array, dict[str, Any], list[Path]]:
    """The three maps of one band, its figures, and the checkpoints that it left."""
    runs, shelf = _Runs(job, gridding, band, threads), job.shelf
    # The first run only finds the noise level and the shelf's choice of network. It revises both as it goes,
    # which would also change its model, so it is not compared.
    # Each of the later runs has that noise level from the start, and a single network.
    found = runs.solve(shelf).summary
    noise_level = found["final_noise_level"]
    chosen = next(member for member in shelf if member.checksum == found["denoiser_sha256"])
    # The paper compares a shelf's choice with its first, universal network. Ours stand in if there is none.
    rival = next(member for member in (*shelf, *shipped()) if member.checksum != chosen.checksum)
    first, second = (runs.solve([member], noise_level) for member in (chosen, rival))
    members = [runs.solve([member], noise_level) for member in ensemble] or [first, second]
    frequency = job.store.bands[band].frequency
    one, other, *models = (whole_image(solution.model, frequency) for solution in (first, second, *members))
    difference = np.abs(other - one) / np.float32(noise_level)
    emission = np.maximum(one, other) > noise_level
    figures = {
        "band": runs.band,
        "noise_level": noise_level,
        "shelf": first.summary["denoiser"],
        "compared_with": second.summary["denoiser"],
        "ensemble": [member.summary["denoiser"] for member in members],
        "converged": all(solution.summary["converged"] for solution in runs.done.values()),
        "percent_within_noise": _percent(difference < 1),
        "percent_within_noise_in_emission": _percent(difference[emission] < 1),
    }
    return (
        np.stack([difference, np.mean(models, axis=0), np.std(models, axis=0, ddof=1)]),
        figures,
        runs.checkpoints,
    )


def _warn_of_other_run(job: Job) -> None:
    model = images.find_combined(job.options.prefix, "model")
    if model and model.header.get("RUNID") != job.run_id:
        log.warning(
            "%s was made with other options, so `flux` will not use these errors for it: give the same",
            model.path.name,
        )


def _write_errors(stage: Stage, job: Job, samples: ErrorSamples) -> None:
    store, prefix, beams = job.store, job.options.prefix, psf_beams(job.store)

    def of_band(band: int) -> Array:
        if not store.bands[band].samples:
            return np.zeros((2, samples.count, *store.geometry.shape), np.float32)
        found, psf, rng = samples.of(band), store.image(band, "psf"), np.random.default_rng(band)
        for error, residual in zip(*found, strict=True):
            hidden = hidden_emission(rng, error.shape, robust_rms(residual), beams[band], store.geometry.cell)
            error -= hidden
            residual += convolve_with_psf(hidden, psf)
        return found

    for band, (errors, residuals) in images.with_mfs(store, of_band):
        beam, cell, header = beams[band], store.geometry.cell, images.band_header(store, band)
        header.update(RUNID=job.run_id, NSAMPLES=samples.count, **beam_cards(beam))
        error, file = (stage(images.image_path(prefix, kind, band, len(store.bands))) for kind in ERROR_KINDS)
        write_plane(error, error_map(errors, robust_rms(residuals[0]), beam, cell), header, BUNIT=BEAM_UNIT)
        write_samples(file, errors, residuals / np.float32(beam.area(cell)), header)


def run(options: UncertaintyOptions) -> dict[str, Any]:
    store, shelf = GridStore.open(options.grid), open_shelf(options.denoiser)
    ensemble = [Member.from_file(path) for path in options.ensemble]
    if ensemble and len({member.checksum for member in ensemble}) < max(2, len(ensemble)):
        raise InputError("--ensemble needs two or more networks, all different")
    if 0 < options.samples < FEWEST_SAMPLES:
        raise InputError(f"--samples {options.samples}: an error needs at least {FEWEST_SAMPLES}")
    count = options.samples if store.has_data else 0  # a store of version 1 has no visibilities
    if count < options.samples:
        log.warning("%s is from release 0.3, and gives no errors: run `grid` again", store.path.name)
    kinds = (*KINDS, *ERROR_KINDS) if count else KINDS
    images.check_writable(options.prefix, kinds, len(store.bands), "uncertainty.json")
    bands: list[dict[str, Any]] = []
    checkpoints: list[Path] = []

    def maps(band: int) -> Array:
        if not store.bands[band].samples:
            return np.zeros((len(KINDS), *store.geometry.shape), np.float32)
        planes, figures, left = next(results)
        checkpoints.extend(left)
        bands.append(figures)
        log.info(
            "band %d: %.2f%% of pixels agree within the noise level, and %s of those with emission",
            band,
            figures["percent_within_noise"],
            "none" if (share := figures["percent_within_noise_in_emission"]) is None else f"{share:.2f}%",
        )
        return planes

    (whole := Job(store, narrow(options, AiriOptions), shelf)).check()
    _warn_of_other_run(whole)
    job = replace(
        whole, options=replace(whole.options, join_bands="false", line_free=None, subtract_continuum=False)
    )
    run_id = replace(job, shelf=shelf + ensemble).run_id
    with (
        images.replacing(options.prefix, kinds) as stage,
        connected(job) as cluster,
    ):
        results = over_bands(job, cluster, partial(_band, ensemble))
        for band, planes in images.with_mfs(store, maps):
            for kind, plane in zip(KINDS, planes, strict=True):
                cards = (
                    {"BUNIT": "", "BTYPE": "difference of two denoisers / noise level"}
                    if kind == "uncertainty"
                    else {"BUNIT": MODEL_UNIT}
                )
                write_plane(
                    stage(images.image_path(options.prefix, kind, band, len(store.bands))),
                    plane,
                    images.band_header(store, band),
                    RUNID=run_id,
                    **cards,
                )
        if count:
            with error_samples(whole, cluster, count) as samples:
                _write_errors(stage, whole, samples)
        percent = float(np.mean([band["percent_within_noise"] for band in bands]))
        result = {
            "format_version": SUMMARY_VERSION,
            "percent_within_noise": percent,
            "bands": bands,
            "options": recorded(options),
        }
        write_json(stage(images.after(options.prefix, "uncertainty.json")), result)
    for path in checkpoints:
        path.unlink(missing_ok=True)
    return result
