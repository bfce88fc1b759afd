"""What the log says about a solution."""

import logging
import math
from typing import Any

import numpy as np

from pfb_airi.core import ARCSEC, Direction
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.direct_sum import direction
from pfb_airi.operators.drawing import in_image
from pfb_airi.progress import MOST_LOGGED
from pfb_airi.runs.grades import describe
from pfb_airi.runs.solution import Solution

log = logging.getLogger(__name__)
MOST_LISTED = 10  # sources outside the image; the table of points has them all
FAINT = (
    100  # the signal to noise of an antenna's gain, from all the data, under which a field is called faint
)
STATUSES = {
    "converged": "converged",
    "iteration cap": "has not converged: it hit the iteration cap",
    "empty model": "has not converged: its model is empty",
}


def _log_outside_sources(solution: Solution, title: str) -> None:
    model, geometry = solution.model, solution.model.geometry
    components = model.components_at(model.basis.reference)
    outside = components[~in_image(components, geometry.shape)]
    for index in np.argsort(-outside.flux[:, 0])[:MOST_LISTED]:
        east, north, depth = direction(outside.position[index], geometry)
        x, y, z = np.array([east, north, 1 + depth]) @ geometry.centre.axes()
        log.info(
            "%s: subtracted a source of %.3g Jy outside the image, %.3g arcmin from its centre, at %s",
            title,
            outside.flux[index, 0],
            math.acos(1 + depth) / ARCSEC / 60,
            Direction(math.atan2(y, x), math.asin(z), geometry.centre.frame),
        )
    if len(outside) > MOST_LISTED:
        log.info(
            "%s: and %d fainter ones, which are in the table of points", title, len(outside) - MOST_LISTED
        )


def _log_selfcal(facts: dict[str, Any], title: str) -> None:
    if facts["applied"]:
        log.info(
            "%s: self-calibration corrected %.2g%% rms in amplitude and %.2g deg in phase%s",
            title,
            100 * facts["amplitude_rms"],
            math.degrees(facts["phase_rms"]),
            f", over {facts['interval_seconds']:.4g} s and {facts['interval_hertz'] / 1e6:.4g} MHz"
            if facts["interval_seconds"] is not None
            else "",
        )
        if facts["peeled_sources"]:
            log.info("%s: %d bright source(s) have gains of their own", title, facts["peeled_sources"])
    elif facts["gain_signal_to_noise"] < FAINT:
        log.warning(
            "%s: the field is too faint to self-calibrate on, so the data were left alone; all of them give "
            "an antenna's gain a signal to noise of %.2g",
            title,
            facts["gain_signal_to_noise"],
        )
    else:
        log.info("%s: self-calibration found no gain errors that matter, so the data were left alone", title)


def _log_weights(facts: dict[str, Any], title: str) -> None:
    if facts["outliers"]:
        share = 100 * facts["outlier_weight"]
        log.info(
            "%s: dropped %d outlying visibilities, %.3g%% of the weight", title, facts["outliers"], share
        )
    for antenna, factor in facts["antenna_weights"].items():
        fate = f"has {factor:.2g} of its weight" if factor else "was left out"
        log.warning("%s: antenna %s fits far worse than the others, and %s", title, antenna, fate)
    if count := facts["downweighted_baselines"]:
        log.info(
            "%s: %d baseline(s) fit far worse than others of their length, and lost weight", title, count
        )
    if facts["gain_error_level"] > 1 or facts["lowest_scale_weight"] < 1:
        log.info(
            "%s: the data have gain errors, so the model leaves out faint emission that they could imitate%s",
            title,
            "" if facts["selfcal"] else "; --selfcal complex may recover it",
        )


def _log_solver(solution: Solution) -> None:
    facts = solution.summary
    title = f"{len(solution.model.bands)} joined bands" if facts["joined"] else f"band {facts['band']}"
    log.log(
        logging.INFO if facts["converged"] else logging.WARNING,
        "%s %s after %d iterations, with %d fitted source(s) and %d spectral term(s), at a noise level of "
        "%.3g Jy/pixel",
        title,
        STATUSES[facts["status"]],
        facts["iterations"],
        facts["components"],
        facts["spectral_terms"],
        facts["noise_level"],
    )
    _log_outside_sources(solution, title)
    if facts["artefact_components"]:
        log.info(
            "%s: calibration errors distort the brightest sources; %d components, marked as artefacts in "
            "the table of points, fit that pattern",
            title,
            facts["artefact_components"],
        )
    _log_weights(facts, title)
    if facts["selfcal"]:
        _log_selfcal(facts["selfcal"], title)
    level = logging.WARNING if facts["verdict"] == "bad" else logging.INFO
    log.log(level, "%s: the image is %s", title, describe(facts))


def logged(store: GridStore, solution: Solution) -> Solution:
    facts = solution.summary
    if facts["band"] == solution.model.bands[0]:
        _log_solver(solution)
    for stokes, own in {"I": facts, **facts.get("stokes", {})}.items():
        log.log(
            logging.INFO if len(store.bands) <= MOST_LOGGED else logging.DEBUG,
            "band %d%s: flux %.5g Jy, residual rms %.3g Jy/beam",
            facts["band"],
            f", Stokes {stokes}" * (store.stokes != "I"),
            own["flux"],
            own["residual_rms"],
        )
    return solution
