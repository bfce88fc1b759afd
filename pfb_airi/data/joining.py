"""Whether several Measurement Sets can make one image, and what then holds for them together."""

import logging
from dataclasses import replace

from pfb_airi.core import LIGHT_SPEED, Direction
from pfb_airi.errors import InputError
from pfb_airi.io.ms_fields import coincide, require_one_field
from pfb_airi.io.ms_layout import Layout
from pfb_airi.io.stores import Observation, SourceSet
from pfb_airi.operators.rephase import in_frame

log = logging.getLogger(__name__)


def _convention(layout: Layout, wanted: str | None) -> str:
    used, recorded = wanted or layout.observation.stokes_convention, layout.recorded_convention
    said = f"{layout.path.name}: Stokes convention I = {'XX + YY' if used == 'sum' else '(XX + YY) / 2'}"
    if recorded == used:
        log.info("%s, as the set records", said)
    elif recorded:
        log.warning("%s, as --stokes-convention asks, though the set records %s", said, recorded)
    elif used == "sum":
        log.info("%s", said)
    elif layout.observation.telescope.upper() == "ASKAP":
        log.info("%s; data as ASKAPsoft left them need --stokes-convention sum", said)
    return used


def _require_one_spectral_frame(layouts: list[Layout]) -> None:
    frames = {
        window.spectral_frame: f"window {window.spw} of {layout.path}"
        for layout in layouts
        for window in layout.windows
    }
    if len(frames) > 1:
        listing = ", ".join(f"{label} is in {frame}" for frame, label in frames.items())
        raise InputError(
            f"the spectral frames differ ({listing}): bring them to one with CASA's mstransform, or image "
            "them apart"
        )


def _count_pointings(layouts: list[Layout]) -> int:
    pointings: list[Direction] = []
    for layout in layouts:
        own = layout.observation
        shortest = LIGHT_SPEED / max(window.frequency[-1] for window in layout.windows)
        if not any(coincide(own.pointing, other, own.dish, shortest) for other in pointings):
            pointings.append(own.pointing)
        if not coincide(own.pointing, own.centre, own.dish, shortest):
            log.info("%s: the phase centre was shifted from the pointing, %s", layout.path.name, own.pointing)
    if len(pointings) > 1:
        log.warning("joining %d pointings without their primary beams; this is not a mosaic", len(pointings))
    return len(pointings)


def join(
    layouts: list[Layout], centre: Direction | None, convention: str | None
) -> tuple[Observation, list[SourceSet]]:
    """The observation that the images will describe, and each set's own. None takes the default."""
    _require_one_spectral_frame(layouts)
    what, centre = "--centre" if centre else str(layouts[0].path), centre or layouts[0].observation.centre
    sets = []
    for layout in layouts:
        require_one_field(layout.observation, centre, layout.longest_wavelength, what)
        own = replace(
            layout.observation,
            centre=in_frame(layout.observation.centre, centre.frame),
            pointing=in_frame(layout.observation.pointing, centre.frame),
            stokes_convention=_convention(layout, convention),
        )
        sets.append(SourceSet(layout.path.name, own, layout.antennas))
    # Sets can differ only if the sums are on record, so the mean is then the convention of the others.
    all_sums = all(source.observation.stokes_convention == "sum" for source in sets)
    observation = replace(
        sets[0].observation,
        centre=centre,
        pointings=_count_pointings(layouts),
        start=min(source.observation.start for source in sets),
        stokes_convention="sum" if all_sums else "mean",
    )
    return observation, sets
