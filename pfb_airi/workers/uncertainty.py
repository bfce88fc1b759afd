"""`uncertainty`: how much the model depends on which denoiser made it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io import images
from pfb_airi.io.atomic import write_json
from pfb_airi.io.fits import MODEL_UNIT, write_plane
from pfb_airi.io.stores import GridStore
from pfb_airi.options.declare import narrow, recorded
from pfb_airi.options.imaging import AiriOptions
from pfb_airi.options.science import UncertaintyOptions
from pfb_airi.priors.shelf import Member, open_shelf
from pfb_airi.runs.deconvolution import Solution, checkpoint_path
from pfb_airi.runs.solving import SUMMARY_VERSION, solutions

log = logging.getLogger(__name__)
KINDS = ("uncertainty", "mean", "std")
ENSEMBLE = 3  # shipped denoisers, if none is given


class _Runs:
    """Solves one band with one denoiser after another, each only once."""

    def __init__(self, store: GridStore, options: AiriOptions, band: int) -> None:
        only = [item if index == band else replace(item, samples=0) for index, item in enumerate(store.bands)]
        self.store, self.options, self.band = replace(store, bands=only), options, band
        self.done: dict[str, Solution] = {}
        self.checkpoints: list[Path] = []

    def solve(self, members: list[Member], noise_level: float | None = None) -> Solution:
        if len(members) == 1 and members[0].checksum in self.done:
            return self.done[members[0].checksum]
        options = replace(
            self.options, prefix=images.after(self.options.prefix, f"uncertainty{len(self.done)}")
        )
        if noise_level:  # so that only the denoiser differs
            options = replace(options, noise_level=noise_level / options.regularisation)
        solution = list(solutions(self.store, options, members))[self.band]
        self.checkpoints.append(checkpoint_path(options.prefix, self.band))
        return self.done.setdefault(solution.summary["denoiser_sha256"], solution)


def _percent(inside: Array) -> float | None:
    return 100 * float(inside.mean()) if inside.size else None


def _band(runs: _Runs, shelf: list[Member], ensemble: list[Member]) -> tuple[Array, dict[str, Any]]:
    """The three maps of one band, and its figures."""
    first = runs.solve(shelf)
    sigma = first.summary["noise_level"]
    others = [member for member in shelf if member.checksum != first.summary["denoiser_sha256"]]
    note = None
    if others[0] != shelf[0]:
        same, other = shelf[0].path.name, others[0].path.name
        note = f"the shelf and universal strategies both chose {same}, so it is compared with {other}"
        log.warning("band %d: %s", runs.band, note)
    second = runs.solve(others[:1], sigma)
    if not ensemble:  # those trained for the dynamic ranges nearest to this one
        chosen = first.summary["denoiser_noise_level"]
        nearest = sorted(
            others[1:],
            key=lambda member: (member.noise_level > chosen, abs(np.log(member.noise_level / chosen))),
        )
        members = [first, second, *(runs.solve([member], sigma) for member in nearest[: ENSEMBLE - 2])]
    else:
        members = [runs.solve([member], sigma) for member in ensemble]
    models = np.stack([member.model for member in members])
    difference = np.abs(second.model - first.model) / np.float32(sigma)
    emission = np.maximum(first.model, second.model) > sigma
    figures = {
        "band": runs.band,
        "noise_level": sigma,
        "shelf": first.summary["denoiser"],
        "compared_with": second.summary["denoiser"],
        "note": note,
        "ensemble": [member.summary["denoiser"] for member in members],
        "converged": all(solution.summary["converged"] for solution in runs.done.values()),
        "percent_within_noise": _percent(difference < 1),
        "percent_within_noise_in_emission": _percent(difference[emission] < 1),
    }
    return np.stack([difference, models.mean(axis=0), models.std(axis=0, ddof=1)]), figures


def run(options: UncertaintyOptions) -> dict[str, Any]:
    store, shelf = GridStore.open(options.grid), open_shelf(options.denoiser)
    ensemble = [Member.from_file(path) for path in options.ensemble]
    if len({member.checksum for member in shelf}) < 2:
        raise InputError(
            "--denoiser must be a shelf of two or more different networks, so that there is something to "
            "compare"
        )
    if ensemble and len({member.checksum for member in ensemble}) < max(2, len(ensemble)):
        raise InputError("--ensemble needs two or more networks, all different")
    images.check_writable(options.prefix, KINDS, len(store.bands), "uncertainty.json")
    bands: list[dict[str, Any]] = []
    checkpoints: list[Path] = []

    def maps(band: int) -> Array:
        if not store.bands[band].samples:
            return np.zeros((len(KINDS), *store.geometry.shape), np.float32)
        planes, figures = _band(runs := _Runs(store, narrow(options, AiriOptions), band), shelf, ensemble)
        checkpoints.extend(runs.checkpoints)
        bands.append(figures)
        log.info(
            "band %d: %.2f%% of pixels agree within the noise level, and %s of those with emission",
            band,
            figures["percent_within_noise"],
            "none" if (share := figures["percent_within_noise_in_emission"]) is None else f"{share:.2f}%",
        )
        return planes

    with images.replacing(options.prefix, KINDS) as stage:
        for band, planes in images.with_mfs(store, maps):
            for kind, plane in zip(KINDS, planes, strict=True):
                cards = (
                    {"BUNIT": "", "BTYPE": "|universal - shelf| / sigma"}
                    if kind == "uncertainty"
                    else {"BUNIT": MODEL_UNIT}
                )
                write_plane(
                    stage(images.image_path(options.prefix, kind, band, len(store.bands))),
                    plane,
                    images.band_header(store, band),
                    **cards,
                )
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
