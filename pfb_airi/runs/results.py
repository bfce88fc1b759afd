"""Writing the files of a solver's run, and gathering its summary."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pfb_airi.core import Array
from pfb_airi.io import gains, images, points, source_list
from pfb_airi.io.atomic import Stage
from pfb_airi.io.ecsv import Column
from pfb_airi.io.fits import BEAM_UNIT, MODEL_UNIT, beam_cards, write_plane
from pfb_airi.io.names import MFS
from pfb_airi.io.points import Series
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.gains import Calibration
from pfb_airi.options.imaging import Solving
from pfb_airi.products import catalogue, model_image, saved_model
from pfb_airi.products.beams import convolve_with_psf
from pfb_airi.products.fitted_model import FittedModel
from pfb_airi.products.listed_sky import ListedSky
from pfb_airi.products.psf_beams import psf_beams
from pfb_airi.products.series_model import SeriesModel, combine, frequency_range, never_negative, terms_in_use
from pfb_airi.runs.grades import Verdict
from pfb_airi.runs.job import Job
from pfb_airi.runs.solution import Solution

KINDS = (
    "model",
    "diffuse",
    "terms",
    "residual",
)  # of image that a solver writes; terms only if it has several


def other_files(options: Solving) -> list[str]:
    """The endings of the files that a solver writes besides its images."""
    return ["summary.json", points.ENDING, source_list.ENDING, *[gains.ENDING] * (options.selfcal != "none")]


def _overall(bands: list[dict[str, Any]]) -> dict[str, Any]:
    solved = [band for band in bands if not band.get("empty")]
    status = next((band["status"] for band in solved if not band["converged"]), "converged")
    verdicts = [Verdict(*(band[key] for key in Verdict.__annotations__)) for band in solved]
    worst = max(verdicts, key=Verdict.severity, default=Verdict("good", 0.0))
    names = {
        key: ", ".join(dict.fromkeys(band[key] for band in solved))
        for key in ("denoiser", "denoiser_sha256", "operator", "precision")
        if solved and key in solved[0]
    }
    return names | {
        "converged": status == "converged",
        "status": status,
        **vars(worst),
        "iterations": max((band["iterations"] for band in solved), default=0),
        "noise_level": float(np.mean([band["noise_level"] for band in solved] or [0])),
    }


def _frequency(store: GridStore, band: int) -> float:
    return float(images.band_header(store, band)["CRVAL3"])


@dataclass(frozen=True, eq=False)
class _Shown:
    """A fitted model as its images show it."""

    fitted: FittedModel
    model: SeriesModel
    drawn: Array  # [power of the series, y, x]: the components that are on the image

    @staticmethod
    def of(fitted: FittedModel, store: GridStore) -> "_Shown":
        facts = [store.bands[band] for band in fitted.bands]
        alone = len(facts) == sum(bool(band.samples) for band in store.bands)
        band = MFS if alone else fitted.bands[0]
        share = sum(item.mfs_weight for item in facts) / sum(item.mfs_weight for item in store.bands)
        shown = [_frequency(store, band), *(item.frequency for item in facts)]
        low, high = fitted.channel_range or frequency_range(facts)
        limits = float(min(low, *shown)), float(max(high, *shown))
        series = Series(
            int(band), shown[0], *limits, float(fitted.basis.spread), terms_in_use(fitted), float(share)
        )
        model = SeriesModel.of(never_negative(fitted, shown), series)
        shape = store.geometry.shape
        return _Shown(
            fitted, model, model_image.drawn(model.components, shape, fitted.highest_frequency, fitted.noise)
        )

    def images(self, frequency: float) -> tuple[Array, Array]:
        """The whole model and its diffuse part."""
        diffuse = self.model.diffuse(frequency)
        return diffuse + combine(self.model.series.at(frequency), self.drawn), diffuse

    def band_images(self, store: GridStore, band: int, residual: Array) -> Array:
        model, diffuse = self.images(frequency := store.bands[band].frequency)
        # Keeping the spectra positive moves a little flux between bands, and their residuals must show it.
        if len(self.fitted.bands) > 1 and len(self.fitted.planes) > 1:
            lost = self.fitted.diffuse(frequency) - diffuse
            lost[np.abs(lost) < 1e-5 * diffuse] = 0  # this much is only rounding
            if lost.any():
                residual = residual + convolve_with_psf(lost, store.image(band, "psf"))
        return np.stack([model, diffuse, residual])


def _run_cards(job: Job, run_id: str, facts: dict[str, Any]) -> dict[str, Any]:
    denoiser = (
        {"DENOISER": facts["denoiser"], "DENOISUM": facts["denoiser_sha256"]} if "denoiser" in facts else {}
    )
    return {
        "ALGORITH": job.algorithm.name,
        "RUNID": (run_id, "fingerprint of the data and all settings"),
        "CONVERGD": (facts["converged"], "false: stopped early, or the model is empty"),
        "VERDICT": (facts["verdict"], "good, fair or bad: see the summary"),
        "NITER": facts["iterations"],
        "NOISELEV": (facts["noise_level"], "[Jy/pixel]"),
        **denoiser,
        "OPERATOR": (facts.get("operator", ""), "used between major cycles"),
        "PRECISN": (facts.get("precision", ""), "of the arithmetic in the denoiser"),
    }


def _write_terms(stage: Stage, job: Job, run_id: str, model: SeriesModel) -> None:
    store, series = job.store, model.series
    header = images.band_header(store, series.band)
    header.update(CTYPE3="TERM", CRVAL3=0.0, CDELT3=1.0, CUNIT3="", RUNID=run_id, BUNIT=MODEL_UNIT)
    header[saved_model.TERMS_VERSION_CARD] = saved_model.TERMS_VERSION, "version of this file's format"
    header["REFFREQ"] = series.reference, "[Hz] plane k multiplies ln(nu / REFFREQ)^k"
    header["FITLOW"] = series.low, "[Hz] the spectra hold from here"
    header["FITHIGH"] = series.high, "[Hz] to here"
    path = images.image_path(job.options.prefix, "terms", series.band, len(store.bands))
    write_plane(stage(path), model.planes, header)


def write_results(stage: Stage, job: Job, solved: Iterator[Solution]) -> dict[str, Any]:
    """`solved` gives the bands that have data, in order. Returns the figures for the summary."""
    store, prefix, run_id = job.store, job.options.prefix, job.fingerprint(0)[:16]
    beams, bands, listed = psf_beams(store), list[dict[str, Any]](), ListedSky(store, _frequency(store, MFS))
    tables, series = list[dict[str, Column]](), list[Series]()
    shown: _Shown | None = None
    calibrations: list[Calibration] = []

    def band_images(index: int) -> Array:
        nonlocal shown
        if not (band := store.bands[index]).samples:
            bands.append({"band": index, "frequency": band.frequency, "empty": True})
            return np.zeros((3, *store.geometry.shape), np.float32)
        bands.append((solution := next(solved)).summary)
        if shown is None or index not in shown.fitted.bands:
            shown = _Shown.of(solution.model, store)
            calibrations.extend(filter(None, [solution.calibration]))
            series.append(shown.model.series)
            tables.append(catalogue.model_columns(shown.fitted, series[-1]))
            listed.add(shown.model)
            if len(shown.model.planes) > 1:
                _write_terms(stage, job, run_id, shown.model)
        return shown.band_images(store, index, solution.residual)

    for band, (model, diffuse, residual) in images.with_mfs(store, band_images):
        facts, header = _overall(bands if band == MFS else bands[-1:]), images.band_header(store, band)
        count, terms = 0, 1
        if band == MFS and len(series) > 1:
            count = sum(len(table["x"].values) for table in tables)
        elif shown and header["IMGWT"]:
            count, terms = len(shown.model.components), len(shown.model.planes)
            if (
                band == MFS
            ):  # a curved spectrum's mean over the bands is not its value at their mean frequency
                model, diffuse = shown.images(header["CRVAL3"])
        cards = _run_cards(job, run_id, facts) | beam_cards(beams[band])
        parts = {
            saved_model.BAND_CARD: (band, "number of the band; -1: all together"),
            saved_model.POINTS_CARD: (count, "fitted components, inside and outside"),
            saved_model.TERMS_CARD: (terms, "spectral terms of the diffuse emission"),
        }
        for kind, image, more in (
            ("model", model, {"BUNIT": MODEL_UNIT} | parts),
            ("diffuse", diffuse, {"BUNIT": MODEL_UNIT}),
            ("residual", residual, {"BUNIT": BEAM_UNIT}),
        ):
            write_plane(
                stage(images.image_path(prefix, kind, band, len(store.bands))), image, header, **cards | more
            )
    next(solved, None)  # lets it log the last band and close its cluster
    points.write_points(
        stage(images.after(prefix, points.ENDING)),
        catalogue.table_columns(tables, series),
        series,
        run_id,
        prefix=prefix.name,
        reference_frequency=listed.reference,
        frame=store.geometry.centre.frame,
    )
    source_list.write_source_list(
        stage(images.after(prefix, source_list.ENDING)), listed.sources(), listed.reference
    )
    if calibrations:
        gains.write_gains(stage(images.after(prefix, gains.ENDING)), store, calibrations, prefix, run_id)
    return facts | {
        "residual_rms": float(residual.std(dtype=float)),
        "flux": float(model.sum(dtype=float)),
        "bands": bands,
    }
