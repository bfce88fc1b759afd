"""Choices and defaults that the options, the simulator and the imager must agree on."""

from pfb_airi.core import ARCSEC

SKY_KINDS = ("points", "galaxies", "mixed", "filled", "clouds")  # of procedural sky
LAYOUTS = ("core", "spiral", "y", "disc")  # of a generated array
PIXELS_PER_FRINGE = 3.0


def default_cell(fringe: float) -> float:
    """The pixel size for the finest fringe, both in radians. In arcseconds it has two significant digits."""
    return float(f"{fringe / PIXELS_PER_FRINGE / ARCSEC:.2g}") * ARCSEC
