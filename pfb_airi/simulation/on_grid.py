"""A sky that lies on an imager's pixels and is constant within each band, as in the AIRI papers."""

from dataclasses import dataclass

import numpy as np

from pfb_airi.core import Array, Geometry, Visibilities
from pfb_airi.operators.gridder import Gridder


@dataclass(frozen=True)
class OnGridSky:
    geometry: Geometry
    pixels: Array  # Jy/pixel in the first band
    alpha: Array  # in S ~ nu^-alpha
    bands: list[Array]  # the frequencies of each band's channels

    @property
    def gridded_flux(self) -> float:
        return float(self.pixels.sum())

    @property
    def gridded_geometry(self) -> Geometry:
        return self.geometry

    def image(self, frequency: float) -> Array:
        return self.pixels * np.float32(frequency / self.bands[0].mean()) ** -self.alpha

    def visibilities(self, uvw: Array, frequency: Array, gridder: Gridder) -> Array:
        parts = []
        for band in self.bands:
            own = frequency[np.isin(frequency, band)]
            samples = Visibilities(uvw, own, np.ones((len(uvw), len(own)), bool))
            parts.append(gridder.predict(self.image(band.mean()), samples))
        return np.hstack(parts)
