"""What the log says about a solution."""

import logging
import math

import numpy as np

from pfb_airi.core import ARCSEC, Direction
from pfb_airi.operators.direct_sum import direction
from pfb_airi.operators.drawing import in_image
from pfb_airi.runs.solution import Solution

log = logging.getLogger(__name__)
MOST_LISTED = 10  # sources outside the image; the table of points has them all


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


def _log_solver(solution: Solution) -> None:
    facts = solution.summary
    title = f"{len(solution.model.bands)} joined bands" if facts["joined"] else f"band {facts['band']}"
    log.log(
        logging.INFO if facts["converged"] else logging.WARNING,
        "%s %s after %d iterations, with %d fitted source(s) and %d spectral term(s), at a noise level of "
        "%.3g Jy/pixel",
        title,
        "converged" if facts["converged"] else "has not converged: it hit the iteration cap",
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
    if facts["outliers"]:
        share = 100 * facts["outlier_weight"]
        log.info(
            "%s: dropped %d outlying visibilities, %.3g%% of the weight", title, facts["outliers"], share
        )


def logged(solution: Solution) -> Solution:
    facts = solution.summary
    if facts["band"] == solution.model.bands[0]:
        _log_solver(solution)
    log.info(
        "band %d: flux %.5g Jy, residual rms %.3g Jy/beam",
        facts["band"],
        facts["flux"],
        facts["residual_rms"],
    )
    if not facts["flux"] and facts["residual_rms"] > 2 * facts["thermal_rms"]:
        log.warning(
            "band %d has an empty model: nothing stands out from errors of %.3g times the thermal "
            "noise. Check the calibration, widen the image, or give --noise-level",
            facts["band"],
            facts["residual_rms"] / facts["thermal_rms"],
        )
    return solution
