"""A spectral line from a rotating disc."""

from dataclasses import dataclass

import numpy as np

from pfb_airi.core import Array
from pfb_airi.simulation.skies import turbulence

OPTICAL_DEPTH = 0.5  # in front of the source that the line absorbs


@dataclass(frozen=True)
class Line:
    centre: float  # Hz
    width: float  # Hz: the standard deviation of the profile at any one place
    brightness: Array  # Jy/pixel at the top of each pixel's profile
    shift: Array  # Hz: the Doppler shift of each pixel

    def profile(self, frequency: Array | float) -> Array:
        return np.asarray(np.exp(-(((frequency - self.centre) / self.width) ** 2) / 2))

    def image(self, frequency: float) -> Array:
        return self.brightness * self.profile(frequency - self.shift)


def draw_line(rng: np.random.Generator, size: int, flux: float, centre: float, bandwidth: float) -> Line:
    """A clumpy, inclined disc with `flux` at the frequency `centre`. It emits in about half of the band."""
    y, x = np.indices((size, size)) - rng.uniform(0.35, 0.65, (2, 1, 1)) * size
    turned = (x + 1j * y) * np.exp(2j * np.pi * rng.random()) / (size * rng.uniform(0.08, 0.14))
    radius = np.hypot(turned.real, turned.imag / rng.uniform(0.4, 0.8))
    brightness = np.exp(0.4 * turbulence(rng, size, 3.5, size / 16) - radius**3)
    shift = bandwidth / 6 * turned.real / np.hypot(radius, 0.3)
    line = Line(centre, bandwidth / 20, brightness, shift)
    return Line(centre, line.width, brightness * flux / line.image(centre).sum(), shift)
