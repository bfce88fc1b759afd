"""Choices and defaults that the options, the simulator and the imager must agree on."""

from collections.abc import Sequence
from typing import Any

from pfb_airi.core import ARCSEC

SKY_KINDS = ("points", "galaxies", "mixed", "filled", "clouds")  # of procedural sky
LAYOUTS = ("core", "spiral", "y", "disc")  # of a generated array
PIXELS_PER_FRINGE = 3.0
MOST_SPECTRAL_TERMS = 8  # that a user may ask for


def briggs_parameter(weight: Sequence[Any], robust: float) -> float:
    """`weight` is a scheme and the parameter that was given with it, if any. That overrides `--robust`."""
    return robust if weight[1] is None else weight[1]


def rounded_cell(cell: float) -> float:
    """In radians. In arcseconds it has two significant digits."""
    return float(f"{cell / ARCSEC:.2g}") * ARCSEC


def default_cell(fringe: float) -> float:
    """A pixel size for the finest fringe, both in radians, where the beam is not known."""
    return rounded_cell(fringe / PIXELS_PER_FRINGE)
