"""What `airi` and `usara` share: every band is solved, then the images and the summary are written."""

import logging
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from pfb_airi.cluster import connect
from pfb_airi.core import Geometry
from pfb_airi.data.measurement import gridding_bytes
from pfb_airi.io import images
from pfb_airi.io.atomic import Stage, write_json
from pfb_airi.io.fits import BEAM_UNIT, MODEL_UNIT, beam_cards, write_plane
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.devices import choose_devices
from pfb_airi.options.declare import recorded
from pfb_airi.options.imaging import Solving, UsaraOptions
from pfb_airi.priors.shelf import Member
from pfb_airi.products.psf_beams import psf_beams
from pfb_airi.resources import require_memory
from pfb_airi.runs.deconvolution import (
    Job,
    Solution,
    checkpoint_path,
    read_mask,
    read_start,
    run_key,
    solve_band,
)
from pfb_airi.version import VERSION

log = logging.getLogger(__name__)
SUMMARY_VERSION = 1
BYTES_PER_PIXEL = {"airi": 120, "usara": 260}
# What was made from an earlier model of the same prefix no longer describes it.
DERIVED = ("image", "image-pb", "alpha", "alpha-error", "uncertainty", "mean", "std")


def check_memory(algorithm: str, geometry: Geometry, samples: int, bands: int, options: Solving) -> None:
    at_once = min(bands, options.workers or 1)
    needed = at_once * (BYTES_PER_PIXEL[algorithm] * geometry.pixels + gridding_bytes(geometry, samples))
    job = f"{algorithm} on {geometry.width} x {geometry.height} pixels"
    require_memory(needed, job, "use a smaller --size or fewer --workers, or a larger machine")


def solutions(store: GridStore, options: UsaraOptions, members: list[Member]) -> Iterator[Solution]:
    """Each band's solution, in order. Bands without data get zeros."""
    usable = [index for index, band in enumerate(store.bands) if band.samples]
    if not options.scheduler or len(usable) == 1:
        check_memory(
            "airi" if members else "usara",
            store.geometry,
            max(band.samples for band in store.bands),
            len(usable),
            options,
        )
        choose_devices(options.device)
    read_mask(options.mask, store.geometry)
    read_start(options.initial_model, store.geometry, len(store.bands), 0)
    with connect(options.threads, options.workers, options.scheduler) as cluster:
        outer, inner = cluster.divide(len(usable))
        solved = outer.map(partial(solve_band, Job(store, options, members, inner)), usable)
        for index, band in enumerate(store.bands):
            if not band.samples:
                blank = np.zeros(store.geometry.shape, np.float32)
                yield Solution(blank, blank, {"band": index, "frequency": band.frequency, "empty": True})
                continue
            yield (solution := next(solved))
            facts = solution.summary
            log.log(
                logging.INFO if facts["converged"] else logging.WARNING,
                "band %d %s after %d iterations: flux %.5g Jy, residual rms %.3g Jy/beam, noise level "
                "%.3g Jy/pixel",
                index,
                "converged" if facts["converged"] else "has not converged: it hit the iteration cap",
                facts["iterations"],
                facts["flux"],
                facts["residual_rms"],
                facts["noise_level"],
            )
            if not facts["flux"] and facts["residual_rms"] > 2 * facts["thermal_rms"]:
                log.warning(
                    "band %d has an empty model: nothing stands out from errors of %.3g times the thermal "
                    "noise. Check the calibration, widen the image, or give --noise-level",
                    index,
                    facts["residual_rms"] / facts["thermal_rms"],
                )


def _overall(bands: list[dict[str, Any]]) -> dict[str, Any]:
    solved = [band for band in bands if not band.get("empty")]
    converged = all(band["converged"] for band in solved)
    names = {
        key: ", ".join(dict.fromkeys(band[key] for band in solved))
        for key in ("denoiser", "denoiser_sha256")
        if solved and key in solved[0]
    }
    return names | {
        "converged": converged,
        "status": "converged" if converged else "iteration cap",
        "iterations": max((band["iterations"] for band in solved), default=0),
        "noise_level": float(np.mean([band["noise_level"] for band in solved] or [0])),
    }


def _write_images(
    stage: Stage, store: GridStore, options: UsaraOptions, members: list[Member], algorithm: str
) -> dict[str, Any]:
    beams, solved, bands = psf_beams(store), solutions(store, options, members), []

    inputs = [read_mask(options.mask, store.geometry)]
    inputs += [read_start(options.initial_model, store.geometry, len(store.bands), 0)]
    run_id = run_key(Job(store, options, members), *inputs)[:16]

    def both(_: int) -> np.ndarray:
        bands.append((solution := next(solved)).summary)
        return np.stack([solution.model, solution.residual])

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


def solve(options: UsaraOptions, members: list[Member]) -> dict[str, Any]:
    started, store, algorithm = (
        time.perf_counter(),
        GridStore.open(options.grid),
        "airi" if members else "usara",
    )
    images.check_writable(options.prefix, ("model", "residual"), len(store.bands), "summary.json")
    with images.replacing(options.prefix, ("model", "residual", *DERIVED)) as stage:
        path = stage(images.after(options.prefix, "summary.json"))
        summary = {"format_version": SUMMARY_VERSION, "version": VERSION, "algorithm": algorithm}
        summary |= _write_images(stage, store, options, members, algorithm)
        summary |= {"timings": {algorithm: time.perf_counter() - started}, "options": recorded(options)}
        write_json(path, summary)
    for index, band in enumerate(store.bands):
        if band.samples:
            checkpoint_path(options.prefix, index).unlink(missing_ok=True)
    return summary
