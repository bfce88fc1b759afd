"""Writing the images of a solver's run, and gathering its summary."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pfb_airi.io import images
from pfb_airi.io.atomic import Stage
from pfb_airi.io.fits import BEAM_UNIT, MODEL_UNIT, beam_cards, write_plane
from pfb_airi.products.psf_beams import psf_beams
from pfb_airi.runs.deconvolution import Solution
from pfb_airi.runs.job import Job

KINDS = ("model", "residual")  # of image that a solver writes for each band
FILES = ("summary.json",)  # that it writes besides, after the prefix


def _overall(bands: list[dict[str, Any]]) -> dict[str, Any]:
    solved = [band for band in bands if not band.get("empty")]
    converged = all(band["converged"] for band in solved)
    names = {
        key: ", ".join(dict.fromkeys(band[key] for band in solved))
        for key in ("denoiser", "denoiser_sha256", "operator", "precision")
        if solved and key in solved[0]
    }
    return names | {
        "converged": converged,
        "status": "converged" if converged else "iteration cap",
        "iterations": max((band["iterations"] for band in solved), default=0),
        "noise_level": float(np.mean([band["noise_level"] for band in solved] or [0])),
    }


def write_results(stage: Stage, job: Job, solved: Iterator[Solution]) -> dict[str, Any]:
    """`solved` gives the bands that have data, in order. Returns the figures for the summary."""
    store, options, algorithm, run_id = job.store, job.options, job.algorithm.name, job.fingerprint(0)[:16]
    beams, bands = psf_beams(store), list[dict[str, Any]]()

    def both(index: int) -> np.ndarray:
        if not (band := store.bands[index]).samples:
            bands.append({"band": index, "frequency": band.frequency, "empty": True})
            return np.zeros((2, *store.geometry.shape), np.float32)
        bands.append((solution := next(solved)).summary)
        return np.stack([solution.model.diffuse(band.frequency), solution.residual])

    for band, (model, residual) in images.with_mfs(store, both):
        facts = _overall(bands if band == images.MFS else bands[-1:])
        cards = {
            "ALGORITH": algorithm,
            "RUNID": (run_id, "fingerprint of the data and all settings"),
            "CONVERGD": (facts["converged"], "false: stopped at the iteration cap"),
            "NITER": facts["iterations"],
            "NOISELEV": (facts["noise_level"], "[Jy/pixel]"),
            **(
                {"DENOISER": facts["denoiser"], "DENOISUM": facts["denoiser_sha256"]}
                if "denoiser" in facts
                else {}
            ),
            "OPERATOR": (facts.get("operator", ""), "used between major cycles"),
            "PRECISN": (facts.get("precision", ""), "of the arithmetic in the denoiser"),
            **beam_cards(beams[band]),
        }
        for kind, image, unit in (("model", model, MODEL_UNIT), ("residual", residual, BEAM_UNIT)):
            path = stage(images.image_path(options.prefix, kind, band, len(store.bands)))
            write_plane(path, image, images.band_header(store, band), BUNIT=unit, **cards)
    next(solved, None)  # lets it log the last band and close its cluster
    return facts | {
        "residual_rms": float(residual.std(dtype=float)),
        "flux": float(model.sum(dtype=float)),
        "bands": bands,
    }
