"""A solver's model in physical units, at any frequency."""

from dataclasses import dataclass, replace

import numpy as np

from pfb_airi.core import Array, Geometry
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.sky import Components


@dataclass(frozen=True, eq=False)
class FittedModel:
    """The sky is the sum over k of (plane k, and column k of the components' fluxes) times spectrum k.

    There may be fewer planes than spectra. Components may lie outside the image.
    """

    geometry: Geometry
    bands: tuple[int, ...]  # the store's bands that it was fitted to
    basis: SpectralBasis
    planes: Array  # [term, y, x], Jy/pixel: all that is not a component
    components: Components  # fluxes in Jy
    # The standard error of each of the components' values; zero for one that was held at zero. Those
    # of the terms of a flux are independent.
    errors: Components
    highest_frequency: float  # the highest spatial frequency in the data, in cycles per pixel
    noise: float  # Jy/beam: the rms of the noise and errors in the data of all its bands together
    channel_range: tuple[float, float] | None = None  # the lowest and highest frequency that had data
    artefacts: int = 0  # so many of the last components fit calibration errors, and are not sources
    signed: bool = False  # whether its pixels may be negative. It then has a flat spectrum.

    def emptied(self) -> FittedModel:
        nothing = Components.none(len(self.basis))
        return replace(
            self, planes=np.zeros_like(self.planes[:1]), components=nothing, errors=nothing, artefacts=0
        )

    def diffuse(self, frequency: float) -> Array:
        """The planes' sum, [y, x]. A faint pixel's polynomial can dip below zero at the edge of the band."""
        spectra = self.basis.at(frequency)[: len(self.planes)].astype(np.float32)
        return np.tensordot(spectra, self.planes, 1)

    def components_at(self, frequency: float) -> Components:
        """With one column of fluxes."""
        return replace(self.components, flux=self.components.flux @ self.basis.at(frequency)[:, None])
