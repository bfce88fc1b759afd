"""A model's pixels and components as one pointing sees them: all of them, or those in its primary beam."""

from dataclasses import dataclass, replace

import numpy as np

from pfb_airi.core import Array, Geometry, Visibilities
from pfb_airi.data.mosaic import FAINTEST, Mosaic, Pointings, View
from pfb_airi.io.fits import Plane, read_cube, read_section
from pfb_airi.operators import direct_sum
from pfb_airi.operators.gridder import Gridder
from pfb_airi.operators.primary_beam import PrimaryBeam
from pfb_airi.sky import Components

ACCURACY = 1e-5
NARROW = 1.001  # over a smaller ratio of frequencies than this, the beam is held constant


class _OnePointing(Mosaic):
    """It looks at the sky itself, and not at the sky times a sensitivity."""

    @property
    def sensitivity(self) -> Array:
        return np.broadcast_to(np.float32(1), self.geometry.shape)


@dataclass(frozen=True, eq=False)
class SeenSky:
    gridder: Gridder  # of the whole image
    beam: PrimaryBeam | None
    view: View | None  # the beam on a cut-out round the pointing

    @staticmethod
    def of(grid: Plane, beam: PrimaryBeam | None, frequency: Array, threads: int) -> SeenSky:
        gridder, low, high = Gridder(grid.geometry, ACCURACY, threads, grid.offset), *frequency[[0, -1]]
        if beam is None:
            return SeenSky(gridder, None, None)
        alone = _OnePointing(grid.geometry, Pointings((beam,), (0,)), np.ones(1), low, max(high, low + 1))
        # One node more than imaging takes makes the beam's interpolation several times better than there.
        return SeenSky(gridder, beam, alone.view(0, terms=1 + int(high > NARROW * low)))

    @property
    def geometry(self) -> Geometry:
        return self.gridder.geometry

    def read(self, image: Plane, is_companion: bool = False) -> Array:
        """[plane, y, x] of a model image, or of a file of ours with a plane for each spectral term."""
        if self.view is None:
            return read_cube(image.path) if is_companion else image.read()[None]
        cutout = self.view.cutout
        if not is_companion and not image.is_stored_plainly:
            return cutout.of(image.read())[None]
        cuts = {0: cutout.columns, 1: cutout.rows}
        cuts |= {2: slice(image.channel, image.channel + 1)} if image.cube else {}
        return read_section(image.path, cuts).reshape(-1, *cutout.shape)

    def seen(self, mask: Array) -> Array:
        """The part of a whole image that `read` gives."""
        return mask if self.view is None else self.view.cutout.of(mask)

    def of_pixels(self, pixels: Array, samples: Visibilities) -> Array:
        """The visibilities of one plane that `read` gave."""
        if self.view is None:
            return self.gridder.predict(pixels, samples)
        gridder, total = self.view.cutout.gridder(self.gridder), np.zeros(samples.weight.shape, np.complex64)
        for power, shares in zip(self.view.response, self.view.shares(samples.frequency).T, strict=True):
            total += gridder.predict(pixels * power, samples) * shares.astype(np.float32)
        return total

    def of_components(self, components: Components, samples: Visibilities, spectra: Array) -> Array:
        """`spectra` are [channel, column of the components' fluxes]."""
        if self.beam is not None:
            offsets = self.beam.offsets(self.geometry, *components.position.T)
            near = np.flatnonzero(offsets < self.beam.radius(samples.frequency[0], FAINTEST))
            powers = np.array([self.beam.power(offsets[near], frequency) for frequency in samples.frequency])
            spectra = spectra @ components.flux[near].T * powers
            components = replace(components[near], flux=np.eye(len(near)))
        return direct_sum.predict(components, samples, spectra[None], self.geometry, self.gridder.threads)
