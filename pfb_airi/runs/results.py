"""Writing the files of a solver's run, and gathering its summary."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, product
from typing import Any

import numpy as np

from pfb_airi.core import Array
from pfb_airi.io import gains, images, points, source_list
from pfb_airi.io.atomic import Stage
from pfb_airi.io.ecsv import Column
from pfb_airi.io.fits import BEAM_UNIT, MODEL_UNIT, beam_cards
from pfb_airi.io.image_writer import ImageWriter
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
from pfb_airi.products.solved_images import CONTINUUM_CARD
from pfb_airi.runs.grades import Verdict
from pfb_airi.runs.job import Job
from pfb_airi.runs.solution import Solution

# The kinds of image that a solver writes: terms only if it has several, and continuum only beside lines.
KINDS = ("model", "diffuse", "terms", "residual", "continuum")
Key = tuple[str, str]  # a kind of image, and its Stokes parameter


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


@dataclass(frozen=True, eq=False)
class _Shown:
    """A fitted model as its images show it."""

    fitted: FittedModel
    model: SeriesModel
    drawn: Array  # [power of the series, y, x]: the components that are on the image

    @staticmethod
    def of(fitted: FittedModel, store: GridStore) -> _Shown:
        facts = [store.bands[band] for band in fitted.bands]
        alone = len(facts) == sum(bool(band.samples) for band in store.bands)
        band = MFS if alone else fitted.bands[0]
        share = sum(item.mfs_weight for item in facts) / sum(item.mfs_weight for item in store.bands)
        shown = [images.band_frequency(store, band), *(item.frequency for item in facts)]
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

    def band_images(self, store: GridStore, band: int, residual: Array) -> tuple[Array, Array, Array]:
        model, diffuse = self.images(frequency := store.bands[band].frequency)
        # Keeping the spectra positive moves a little flux between bands, and their residuals must show it.
        if len(self.fitted.bands) > 1 and len(self.fitted.planes) > 1:
            lost = self.fitted.diffuse(frequency) - diffuse
            lost[np.abs(lost) < 1e-5 * diffuse] = 0  # this much is only rounding
            if lost.any():
                residual = residual + convolve_with_psf(
                    lost * store.sensitivity(band), store.image(band, "psf")
                )
        return model, diffuse, residual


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


class _Results:
    """Takes one band's solution after another. Models here are those of the sky, without any sensitivity."""

    def __init__(self, job: Job, writer: ImageWriter) -> None:
        self.job, self.store, self.writer, self.run_id = job, job.store, writer, job.run_id
        self.beams, self.listed = (
            psf_beams(job.store),
            ListedSky(job.store, images.band_frequency(job.store, MFS)),
        )
        self.bands: list[dict[str, Any]] = []
        self.tables: list[dict[str, Column]] = []
        self.series: list[Series] = []
        self.calibrations: list[Calibration] = []
        self.shown: _Shown | None = None

    def _write_terms(self, model: SeriesModel) -> None:
        series, header = model.series, images.band_header(self.store, model.series.band)
        header.update(CTYPE3="TERM", CRVAL3=0.0, CDELT3=1.0, CUNIT3="", RUNID=self.run_id, BUNIT=MODEL_UNIT)
        header[saved_model.TERMS_VERSION_CARD] = saved_model.TERMS_VERSION, "version of this file's format"
        header["REFFREQ"] = series.reference, "[Hz] plane k multiplies ln(nu / REFFREQ)^k"
        header["FITLOW"] = series.low, "[Hz] the spectra hold from here"
        header["FITHIGH"] = series.high, "[Hz] to here"
        self.writer.write_file(self.writer.names.path("terms", series.band), model.planes, header)

    def _show(self, solution: Solution) -> _Shown:
        if self.shown is None or solution.model is not self.shown.fitted:
            self.shown = shown = _Shown.of(solution.model, self.store)
            self.calibrations.extend(filter(None, [solution.calibration]))
            self.series.append(shown.model.series)
            self.tables.append(catalogue.model_columns(shown.fitted, shown.model.series))
            self.listed.add(shown.model)
            if len(shown.model.planes) > 1 and "I" in self.store.stokes:
                self._write_terms(shown.model)
        return self.shown

    def images_of(self, solution: Solution) -> dict[Key, Array]:
        self.bands.append(solution.summary)
        model, diffuse, residual = self._show(solution).band_images(
            self.store, solution.band, solution.residual
        )
        found, sensitivity = dict[Key, Array](), self.store.sensitivity(solution.band)
        if solution.line is not None:
            found["continuum", "I"], line = model, solution.line / sensitivity
            model, diffuse = (
                (line, line) if self.job.options.subtract_continuum else (model + line, diffuse + line)
            )
        found |= {("model", "I"): model, ("diffuse", "I"): diffuse, ("residual", "I"): residual}
        for stokes, fit in solution.polarised.items():
            found |= {("model", stokes): fit.model / sensitivity, ("residual", stokes): fit.residual}
        return {key: image for key, image in found.items() if key[1] in self.store.stokes}

    def _parts(self, band: int, stokes: str, has_line: bool) -> dict[str, Any]:
        """The cards that say what a model's companion files add to its pixels."""
        count, terms = 0, 1
        if stokes == "I" and not has_line and not self.writer.names.in_cube("model", band):
            if band == MFS and len(self.series) > 1:
                count = sum(len(table["x"].values) for table in self.tables)
            elif self.shown and (band == MFS or self.store.bands[band].samples):
                count, terms = len(self.shown.model.components), len(self.shown.model.planes)
        return {
            saved_model.POINTS_CARD: (count, "fitted components, inside and outside"),
            saved_model.TERMS_CARD: (terms, "spectral terms of the diffuse emission"),
        }

    def write(self, band: int, found: dict[Key, Array], sensitivity: Array) -> None:
        has_line, facts = (
            ("continuum", "I") in found,
            _overall(self.bands if band == MFS else self.bands[-1:]),
        )
        if band == MFS and self.shown and len(self.series) == 1 and ("model", "I") in found and not has_line:
            # A curved spectrum's mean over the bands is not its value at their mean frequency.
            found["model", "I"], found["diffuse", "I"] = self.shown.images(
                images.band_frequency(self.store, MFS)
            )
        common = _run_cards(self.job, self.run_id, facts) | beam_cards(self.beams[band])
        for (kind, stokes), image in found.items():
            cards = common | {"BUNIT": BEAM_UNIT if kind == "residual" else MODEL_UNIT}
            if has_line and kind in ("model", "residual") and stokes == "I":
                cards[CONTINUUM_CARD] = (
                    self.job.options.subtract_continuum,
                    "whether the continuum is left out",
                )
            if kind == "model":
                cards[saved_model.BAND_CARD] = band, "number of the band; -1: all together"
                parts = self._parts(band, stokes, has_line)
                if beam := self.store.primary_beam:
                    self.writer.write("model-pb", band, image, stokes, **cards | parts, PBMODEL=beam)
                    parts = {saved_model.POINTS_CARD: 0, saved_model.TERMS_CARD: 1}
                cards |= parts
            if kind != "diffuse" or not self.writer.names.in_cube(kind, band):
                flat = image * sensitivity if kind in ("model", "continuum") and sensitivity.ndim else image
                self.writer.write(kind, band, flat, stokes, **cards)

    def write_tables(self, stage: Stage) -> None:
        prefix, listed = self.job.options.prefix, self.listed
        points.write_points(
            stage(images.after(prefix, points.ENDING)),
            catalogue.table_columns(self.tables, self.series),
            self.series,
            self.run_id,
            prefix=prefix.name,
            reference_frequency=listed.reference,
            frame=self.store.geometry.centre.frame,
        )
        source_list.write_source_list(
            stage(images.after(prefix, source_list.ENDING)), listed.sources(), listed.reference
        )
        if self.calibrations:
            path = stage(images.after(prefix, gains.ENDING))
            gains.write_gains(path, self.store, self.calibrations, prefix, self.run_id)


def write_results(stage: Stage, job: Job, solved: Iterator[Solution]) -> dict[str, Any]:
    """`solved` gives the bands that have data, in order. Returns the figures for the summary."""
    store = job.store
    with ImageWriter(stage, job.options.prefix, store) as writer:
        results, first = _Results(job, writer), next(solved)
        keys = [("continuum", "I")] * (first.line is not None) + [("diffuse", "I")]
        keys = [
            key for key in (*keys, *product(("model", "residual"), store.stokes)) if key[1] in store.stokes
        ]
        solved = chain([first], solved)

        def band_images(index: int) -> Array:
            if not (band := store.bands[index]).samples:
                results.bands.append({"band": index, "frequency": band.frequency, "empty": True})
                return np.zeros((len(keys), *store.geometry.shape), np.float32)
            found = results.images_of(next(solved))
            return np.stack([found[key] for key in keys])

        sensitivities = images.with_mfs(store, store.sensitivity)
        for (band, stack), (_, sensitivity) in zip(
            images.with_mfs(store, band_images), sensitivities, strict=True
        ):
            results.write(band, found := dict(zip(keys, stack, strict=True)), sensitivity)
    next(solved, None)  # lets it log the last band and close its cluster
    results.write_tables(stage)
    return _overall(results.bands) | {
        "residual_rms": float(found["residual", store.stokes[0]].std(dtype=float)),
        "flux": float(found["model", store.stokes[0]].sum(dtype=float)),
        "bands": results.bands,
    }
