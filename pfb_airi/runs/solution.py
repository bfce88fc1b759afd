"""What a finished solver found, in physical units."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pfb_airi.core import Array, Geometry
from pfb_airi.data.reweighting import Reweighting
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.fitting.least_squares import NormalEquations
from pfb_airi.fitting.surroundings import local_noise, local_uncertainty
from pfb_airi.interfaces import Fit, Saved
from pfb_airi.io.stores import GridStore, band_group
from pfb_airi.operators.drawing import Kernel, in_image
from pfb_airi.operators.gains import Calibration
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.products.fitted_model import FittedModel
from pfb_airi.runs.grades import EMPTY_CAUSES, Verdict
from pfb_airi.runs.setup import Run
from pfb_airi.runs.signed import ImageFit
from pfb_airi.runs.verdict import judge_line
from pfb_airi.sky import Components


def guide_image(model: FittedModel, store: GridStore, band: int) -> Array:
    """The sky in a band, of which polarisation and absorption are fractions; a mosaic's is flat-noise.

    Points are drawn with a short kernel, whose ringing stays close to them.
    """
    frequency, shape = store.bands[band].frequency, store.geometry.shape
    image, points = (
        model.diffuse(frequency),
        model.components_at(frequency)[: len(model.components) - model.artefacts],
    )
    Kernel(shape, model.highest_frequency, looseness=1e-3).draw(points[in_image(points, shape)], image[None])
    return image * store.sensitivity(band)


def _image_figures(fit: ImageFit) -> dict[str, Any]:
    return {
        "flux": float(fit.model.sum(dtype=float)),
        "residual_rms": float(fit.residual.std(dtype=float)),
        "iterations": fit.iterations,
        "converged": fit.converged,
    }


@dataclass(frozen=True)
class Solution:
    """One band's result. Bands that were imaged together share their model, which is the continuum."""

    model: FittedModel
    residual: Array  # Jy/beam
    summary: dict[str, Any]
    calibration: Calibration | None
    weights: Reweighting  # of this band
    line: Array | None = None  # Jy/pixel, beside the continuum, if the bands have lines
    polarised: dict[str, ImageFit] = field(default_factory=dict)  # Stokes Q, U or V

    @staticmethod
    def of(
        store: GridStore,
        index: int,
        model: FittedModel,
        residual: Array,
        figures: dict[str, Any],
        calibration: Calibration | None,
        weights: Reweighting,
    ) -> Solution:
        """`figures` are those of the solver, which `solver_figures` gives."""
        band = store.bands[index]
        components = model.components_at(band.frequency)
        points = components.flux[in_image(components, store.geometry.shape)].sum()
        own: dict[str, Any] = {
            "band": index,
            "frequency": band.frequency,
            "thermal_rms": band.image_noise,
            "residual_rms": float(residual.std(dtype=float)),
            "flux": float(model.diffuse(band.frequency).sum(dtype=float) + points),
        }
        # Bands that were imaged together have one history, which the first of them keeps.
        summary: dict[str, Any] = own | figures | ({} if index == model.bands[0] else {"history": []})
        return Solution(model, residual, summary, calibration, weights.for_bands({band_group(index): 1.0}))

    @property
    def band(self) -> int:
        return self.summary["band"]

    def guide(self, store: GridStore) -> Array:
        """Its `guide_image`, with the line."""
        return guide_image(self.model, store, self.band) + (0 if self.line is None else self.line)

    def _summary_with(self, fits: Iterable[ImageFit]) -> dict[str, Any]:
        if all(fit.converged for fit in fits):
            return self.summary
        return self.summary | {"converged": False, "status": "iteration cap"}

    def with_line(self, fit: ImageFit, alone: bool) -> Solution:
        """`alone` says that the outputs leave the continuum out."""
        summary, line = self._summary_with([fit]), _image_figures(fit)
        flux = line["flux"] + (0 if alone else summary["flux"])
        verdict = judge_line(fit.residual, summary)
        own = {"flux": flux, "residual_rms": line["residual_rms"], "line": line}
        return replace(self, residual=fit.residual, summary=summary | own | vars(verdict), line=fit.model)

    def with_polarisation(self, fits: dict[str, ImageFit]) -> Solution:
        figures = {"stokes": {stokes: _image_figures(fit) for stokes, fit in fits.items()}}
        return replace(self, summary=self._summary_with(fits.values()) | figures, polarised=fits)

    def saved(self) -> Saved:
        parts = {name: vars(getattr(self.model, name)) for name in ("basis", "components", "errors")}
        model = vars(self.model) | parts | {"geometry": None}
        calibration = self.calibration and self.calibration.saved()
        return vars(self) | {"model": model, "calibration": calibration, "weights": self.weights.saved()}

    @staticmethod
    def restored(saved: Saved, geometry: Geometry) -> Solution:
        model = saved["model"]
        model |= {name: Components(**model[name]) for name in ("components", "errors")}
        model |= {
            "geometry": geometry,
            "basis": SpectralBasis(**model["basis"]),
            "bands": tuple(model["bands"]),
        }
        calibration = saved["calibration"] and Calibration.restored(saved["calibration"], geometry)
        return Solution(
            FittedModel(**model),
            saved["residual"],
            saved["summary"],
            calibration,
            Reweighting.restored(saved["weights"]),
        )


def fitted_model(run: Run, fit: Fit) -> FittedModel:
    """That of a mosaic is the sky itself, without the sensitivity."""
    state, data = run.solver.state, run.data
    sky, unit = fit.sky, data.band.noise_level
    errors = components = sky.components
    if len(components):
        baselines = run.baselines
        noise = local_noise(fit, data, components.position, baselines.beam[1])
        noise = local_uncertainty(fit, noise, components, baselines.width)
        errors = NormalEquations(components, run.baselines, data.basis.scales).errors(noise)
    planes, components = (
        sky.planes.cpu().numpy() * np.float32(unit),
        (components + data.artefacts).scaled(unit),
    )
    errors = (errors + Components(*map(np.zeros_like, vars(data.artefacts).values()))).scaled(unit)
    if mosaic := data.measurement.mosaic:
        gains = 1 / mosaic.sensitivity_at(components)[:, None]
        planes, components, errors = (
            planes / mosaic.sensitivity,
            components.scaled(gains),
            errors.scaled(gains),
        )
    return FittedModel(
        data.geometry,
        data.measurement.bands,
        data.basis,
        planes,
        components,
        errors,
        data.channels.highest,
        data.band.image_noise * state.noise.excess,
        data.channels.range,
        len(data.artefacts),
        run.solver.method.constraints[0].signed,
    )


def _selfcal_figures(run: Run) -> dict[str, Any] | None:
    if not (calibration := run.calibration):
        return None
    notes, tables = run.solver.state.notes, calibration.tables.values()
    gains = np.concatenate([np.moveaxis(table.values[0], 3, 1)[table.solved].ravel() for table in tables])
    applied, precision = run.data.calibration is not None, notes.get("gain_precision", 0)
    return {
        "applied": applied,
        "gain_signal_to_noise": math.sqrt(precision),
        "interval_seconds": notes.get("gain_time") if applied else None,
        "interval_hertz": notes.get("gain_frequency") if applied else None,
        "amplitude_rms": float(np.sqrt(np.mean((np.abs(gains) - 1) ** 2))),
        "phase_rms": float(np.sqrt(np.mean(np.angle(gains) ** 2))),
        "peeled_sources": len(calibration.peeled.sources),
    }


def _weight_figures(data: VisibilityTerm) -> dict[str, Any]:
    weights, antennas, baselines = data.measurement.weights, dict[str, float](), 0
    for index, factors in weights.baselines.items():
        source, own = data.measurement.store.sets[index], factors.diagonal()
        antennas |= {f"{source.antennas[i]} of {source.name}": float(own[i]) for i in np.flatnonzero(own < 1)}
        baselines += int(np.count_nonzero(factors < np.minimum.outer(own, own))) // 2
    return {
        "outliers": sum(map(len, weights.dropped.values())),
        "outlier_weight": sum(weights.shares[name] * lost for name, lost in weights.lost.items()),
        "antenna_weights": antennas,
        "downweighted_baselines": baselines,
        "gain_error_level": data.error_level,
        "lowest_scale_weight": 1.0 if weights.rings is None else float(weights.rings.min()),
    }


def solver_figures(run: Run, verdict: Verdict, seconds: float) -> dict[str, Any]:
    state, data, band = run.solver.state, run.data, run.data.band
    units = {"residual_rms": data.residual_unit, "flux": band.noise_level, "noise_level": band.noise_level}
    history = [entry | {name: entry[name] * unit for name, unit in units.items()} for entry in state.history]
    psf, empty = data.approximations.name(state.trust.rank), verdict.cause in EMPTY_CAUSES
    inside = in_image(state.checked_sky.components, data.geometry.shape)
    return {
        "converged": state.stopping.converged and not empty,
        "status": "empty model" if empty else "converged" if state.stopping.converged else "iteration cap",
        **vars(verdict),
        "iterations": state.iteration,
        # That of the last round. A run that hit the iteration cap may not have got down to the final one.
        "noise_level": history[-1]["noise_level"],
        "final_noise_level": state.noise.level.final * band.noise_level,
        "thermal_noise_level": band.noise_level,
        "joined": len(data.measurement.bands) > 1,
        "spectral_terms": data.planes,
        "components": int(inside.sum()),
        "outside_sources": int((~inside).sum()),
        "artefact_components": len(data.artefacts),
        **_weight_figures(data),
        "selfcal": _selfcal_figures(run),
        **run.solver.method.prior.summary(),
        "operator": "exact" if psf == "exact" else "psf",
        "psf": None if psf == "exact" else psf,
        "gridder_accuracy": band.accuracy,
        "precision": "bfloat16" if run.hardware.low_precision else "float32",
        "device": str(data.device),
        **vars(data.costs),
        "seconds": seconds,
        "history": history,
    }
