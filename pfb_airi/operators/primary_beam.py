"""Models of the primary beam: the power of its main lobe, against the angle from the pointing."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from pfb_airi.core import FWHM, LIGHT_SPEED, Array, Direction, Geometry
from pfb_airi.errors import InputError

log = logging.getLogger(__name__)
VLA_DIPOLES_BELOW = 0.7e9  # Hz, between P band and L band
NEGLIGIBLE = 1e-4  # a power at which a beam is taken to end
ALMA_COMPACT_BELOW = 9.5  # metres, between ALMA's two sizes of dish
# Miriad's fits to ATCA's beam, by the frequency in hertz up to which each is used. The inverse of the power
# is a polynomial with these coefficients in (arcminutes times gigahertz) squared.
ATCA_POLYNOMIALS = {
    2e9: (1, 8.99e-4, 2.15e-6, -2.23e-9, 1.56e-12),
    3.5e9: (1, 1.02e-3, 9.48e-7, -3.68e-10, 4.88e-13),
    7e9: (1, 1.08e-3, 1.31e-6, -1.17e-9, 1.07e-12),
    13e9: (1, 1.04e-3, 8.36e-7, -4.68e-10, 5.50e-13),
    60e9: (1, 9.832e-4, 1.081e-6, -4.676e-10, 6.650e-13),
    math.inf: (1, 1.271e-3, -3.040e-7, 1.410e-9),
}
ATCA_LOWEST = 0.03  # those fits do not describe fainter parts of the beam


def _gaussian(offset: Array, frequency: float, dish: float, width: float = 1.13) -> Array:
    return np.exp(-((FWHM * offset / (width * LIGHT_SPEED / frequency / dish)) ** 2) / 2)


def _askap(offset: Array, frequency: float, dish: float) -> Array:
    return _gaussian(offset, frequency, 12, 1.09)


def _meerkat(offset: Array, frequency: float, dish: float) -> Array:
    x = 1.189 * offset / (math.radians(57.5 / 60) * 1.5e9 / frequency)
    # This is cos(pi x) / (1 - 4 x^2), written so that it is finite at x = 1/2.
    return np.where(x < 1.5, (np.pi / 4 * (np.sinc(x + 0.5) + np.sinc(x - 0.5))) ** 2, 0)


def _airy(x: Array, blocked: float = 0.0) -> Array:
    """Of an aperture whose middle is blocked out to this fraction of its diameter, as far as the null."""
    from scipy.special import j1

    x = np.maximum(x, 1e-6)
    voltage = 2 * (j1(x) - blocked * j1(blocked * x)) / (x * (1 - blocked**2))
    return np.where((x < 3.8317) & (voltage > 0), voltage**2, 0)


def _vla(offset: Array, frequency: float, dish: float) -> Array:
    arcmin = 50 if frequency < VLA_DIPOLES_BELOW else 42
    return _airy(2 * 1.61634 * offset / (math.radians(arcmin / 60) * 1e9 / frequency))


def _alma(offset: Array, frequency: float, dish: float) -> Array:
    # The feeds light the dishes' edges faintly, so they act as smaller ones. These are CASA's sizes.
    effective = 6.25 if 0 < dish < ALMA_COMPACT_BELOW else 10.7
    return _airy(math.pi * effective * frequency / LIGHT_SPEED * offset, 0.75 / effective)


def _atca(offset: Array, frequency: float, dish: float) -> Array:
    coefficients = next(values for highest, values in ATCA_POLYNOMIALS.items() if frequency < highest)
    square = np.minimum(np.degrees(offset) * 60 * frequency / 1e9, 100) ** 2
    power = 1 / np.polynomial.polynomial.polyval(square, coefficients)
    return np.where(power >= ATCA_LOWEST, power, 0)


MODELS: dict[str, Callable[[Array, float, float], Array]] = {
    "alma": _alma,
    "askap": _askap,
    "atca": _atca,
    "gaussian": _gaussian,
    "meerkat": _meerkat,
    "none": lambda offset, frequency, dish: np.ones_like(offset, float),
    "vla": _vla,
}
CHOICES = ("auto", *MODELS)
_OTHER_NAMES = {"evla": "vla", "jvla": "vla", "aca": "alma"}


@cache  # so that a mosaic warns once, and not for each pointing
def _model_of(telescope: str) -> str:
    name = telescope.strip().lower()
    if (name := _OTHER_NAMES.get(name, name)) in MODELS.keys() - {"none"}:
        return name
    log.warning(
        "there is no model of the primary beam of telescope %r, so a Gaussian of 1.13 wavelengths over the "
        "dish's diameter is used: see --primary-beam",
        telescope,
    )
    return "gaussian"


@dataclass(frozen=True)
class PrimaryBeam:
    """The beam of one pointing."""

    model: str
    pointing: Direction
    dish: float  # metres

    @staticmethod
    def choose(choice: str, telescope: str, pointing: Direction, dish: float) -> PrimaryBeam:
        """`choice` is one of `MODELS`, or auto for the telescope's own, else the Gaussian."""
        name = _model_of(telescope) if choice.lower() == "auto" else choice.lower()
        if name not in MODELS:
            raise InputError(f"--primary-beam {choice}: expected {', '.join(CHOICES)}")
        if name == "gaussian" and not dish > 0:
            raise InputError(
                "a Gaussian primary beam needs the dishes' diameter, which is not recorded (DISH_DIAMETER in "
                "a Measurement Set, DISHDIAM in an image): choose another --primary-beam"
            )
        return PrimaryBeam(name, pointing, dish)

    def power(self, offset: Array, frequency: float) -> Array:
        """At these angles from the pointing: 1 on it, and 0 outside the main lobe."""
        return MODELS[self.model](offset, frequency, self.dish)

    def radius(self, frequency: float, power: float = NEGLIGIBLE) -> float:
        """The angle at which it has fallen to this power."""
        offsets = np.geomspace(1e-7, math.pi / 2, 2000)
        return float(offsets[np.flatnonzero(self.power(offsets, frequency) >= power)[-1]])

    def offsets(self, geometry: Geometry, x: Array, y: Array) -> Array:
        """The angles from the pointing to places on a grid in its frame, given in pixels."""
        east, north = (geometry.width // 2 - x) * geometry.cell, (y - geometry.height // 2) * geometry.cell
        towards = np.sqrt((1 - east**2 - north**2).clip(0))
        own = geometry.centre.axes() @ self.pointing.axes()[2]
        chord = np.sqrt((east - own[0]) ** 2 + (north - own[1]) ** 2 + (towards - own[2]) ** 2)
        return 2 * np.arcsin(chord / 2)
