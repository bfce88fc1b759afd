"""Models of the primary beam: the power of its main lobe, against the angle from the pointing."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pfb_airi.core import FWHM, LIGHT_SPEED, Array, Direction, Geometry
from pfb_airi.errors import InputError

VLA_DIPOLES_BELOW = 0.7e9  # Hz, between P band and L band
NEGLIGIBLE = 1e-4  # a power at which a beam is taken to end


def _gaussian(offset: Array, frequency: float, dish: float, width: float = 1.13) -> Array:
    return np.exp(-((FWHM * offset / (width * LIGHT_SPEED / frequency / dish)) ** 2) / 2)


def _askap(offset: Array, frequency: float, dish: float) -> Array:
    return _gaussian(offset, frequency, 12, 1.09)


def _meerkat(offset: Array, frequency: float, dish: float) -> Array:
    x = 1.189 * offset / (math.radians(57.5 / 60) * 1.5e9 / frequency)
    # This is cos(pi x) / (1 - 4 x^2), written so that it is finite at x = 1/2.
    return np.where(x < 1.5, (np.pi / 4 * (np.sinc(x + 0.5) + np.sinc(x - 0.5))) ** 2, 0)


def _vla(offset: Array, frequency: float, dish: float) -> Array:
    from scipy.special import j1

    arcmin = 50 if frequency < VLA_DIPOLES_BELOW else 42
    x = np.maximum(2 * 1.61634 * offset / (math.radians(arcmin / 60) * 1e9 / frequency), 1e-6)
    return np.where(x < 3.8317, (2 * j1(x) / x) ** 2, 0)


MODELS: dict[str, Callable[[Array, float, float], Array]] = {
    "askap": _askap,
    "gaussian": _gaussian,
    "meerkat": _meerkat,
    "vla": _vla,
}


@dataclass(frozen=True)
class PrimaryBeam:
    """The beam of one pointing."""

    model: str
    pointing: Direction
    dish: float  # metres

    @staticmethod
    def choose(choice: str, telescope: str, pointing: Direction, dish: float) -> "PrimaryBeam":
        """`choice` is one of `MODELS`, or auto for the telescope's own, else the Gaussian."""
        name = choice.lower()
        if name == "auto":
            name = telescope.lower() if telescope.lower() in MODELS else "gaussian"
        if name not in MODELS:
            raise InputError(f"--primary-beam {choice}: expected auto, {', '.join(MODELS)}")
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
