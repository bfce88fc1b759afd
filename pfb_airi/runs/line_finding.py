"""Finding the bands with emission or absorption that a smooth spectrum has not followed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import ndimage

from pfb_airi.core import Array
from pfb_airi.io.spool import Spool
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.channel_smoothing import Smoothing, choose_smoothing, parabola_shares
from pfb_airi.operators.detection import significance

DETECTED = 6.5  # times the rms of the band's residual
# Errors in the bandpass leave up to these shares of a source's brightness in a band: on the source,
# and in its sidelobes within `NEARBY` beams.
ON_SOURCE, NEAR_SOURCE, NEARBY = 0.05, 0.01, 8
FAINT_LINE = Smoothing(2.8)  # brings out a wide line that no single band shows
WINGS = 3  # bands
MEDIAN_OF = 15  # bands, evenly spaced, whose median stands for the residual without a line
SPECTRA = 1024  # with lines, and as many without, from which the smoothing is chosen


@dataclass(frozen=True, eq=False)
class Residuals:
    """The residual image of each band with data, in Jy/beam. They wait on disk."""

    store: GridStore
    bands: Sequence[int]
    images: Spool

    @property
    def weights(self) -> Array:
        return np.array([self.store.bands[band].mfs_weight for band in self.bands])

    def knots(self, smoothing: Smoothing) -> list[int]:
        """The bands at which a smoothed cube is sampled: no band is more than half a stride from one."""
        knots, bands = [self.bands[0]], self.bands
        for band, following in zip(bands[1:], [*bands[2:], math.inf], strict=True):
            if following - knots[-1] > smoothing.stride:
                knots.append(band)
        return knots

    def smoothed(self, band: int, smoothing: Smoothing) -> tuple[Array, float]:
        """The smoothed cube at a band, and its noise over that band's own."""
        if not smoothing.width:
            return self.images[band], 1.0
        weights = self.weights
        near, shares = parabola_shares(np.array(self.bands), weights, band, smoothing.width)
        image = sum(
            np.float32(share) * self.images[self.bands[i]] for i, share in zip(near, shares, strict=True)
        )
        noise = math.sqrt(shares**2 @ (1 / weights[near])) * smoothing.noise_factor
        return np.asarray(image), noise / self.store.bands[band].image_noise


@dataclass(frozen=True)
class Lines:
    bands: list[int]  # that have a line, or lie in its wings
    smoothing: Smoothing


class LineFinder:
    """`brightness` is the continuum in Jy/beam, `beam` is in pixels, and `excess` is that of `NoiseLevel`."""

    def __init__(self, residuals: Residuals, brightness: Array, beam: float, excess: float) -> None:
        self.residuals, self.beam, self.excess, brightness = residuals, beam, excess, np.abs(brightness)
        on, near = (ndimage.maximum_filter(brightness, 2 * round(beams * beam) + 1) for beams in (1, NEARBY))
        self.allowed = ON_SOURCE * on + NEAR_SOURCE * near
        some = residuals.bands[:: math.ceil(len(residuals.bands) / MEDIAN_OF)]
        self.common = np.median([residuals.images[band] for band in some], axis=0, overwrite_input=True)

    def _significance(self, band: int, smoothing: Smoothing) -> Array:
        image, factor = self.residuals.smoothed(band, smoothing)
        noise = self.residuals.store.bands[band].image_noise * factor * self.excess
        return np.abs(significance(image - self.common, noise, self.beam, self.allowed))

    def _smoothing(self, strongest: Array) -> Smoothing:
        """`strongest` is each pixel's largest significance in any band."""
        residuals, rng = self.residuals, np.random.default_rng(0)
        blank = strongest <= np.median(strongest[self.common != 0]) if self.common.any() else strongest >= 0
        pixels = [rng.choice(np.flatnonzero(chosen), SPECTRA) for chosen in (strongest > DETECTED, blank)]
        lines, noise = np.stack([residuals.images[band].ravel()[pixels] for band in residuals.bands], axis=1)
        lines, noise = (spectra - np.median(spectra, axis=0) for spectra in (lines, noise))
        # A line is marked where it stands out among its neighbours, so that the choice does not pick noise.
        local = ndimage.uniform_filter1d(lines, 5, axis=0)
        found = ndimage.binary_dilation(np.abs(local) > 1.5 * noise.std(), np.ones((3, 1), bool))
        return choose_smoothing(lines, found, noise, np.array(residuals.bands), residuals.weights)

    def _detected(self, smoothing: Smoothing, strongest: Array) -> list[int]:
        """The bands at which the smoothed cube has a line. `strongest` is raised to its significance."""
        found = []
        for band in self.residuals.knots(smoothing):
            np.maximum(strongest, own := self._significance(band, smoothing), out=strongest)
            found += [band] * bool(own.max() > DETECTED)
        return found

    def find(self) -> Lines:
        bands, strongest = self.residuals.bands, np.zeros_like(self.common)
        found = self._detected(Smoothing(0), strongest)
        # A wide line may be too faint to be seen in any one band.
        faint = self._detected(FAINT_LINE, strongest) if len(bands) >= 8 * FAINT_LINE.width else []
        if not (found or faint):
            return Lines([], Smoothing(0))
        smoothing = self._smoothing(strongest)
        found += self._detected(smoothing, strongest) if smoothing.width else []
        # A line that spans several bands has wings, which must be kept out of the continuum too.
        found = sorted({*found, *faint})
        wide = [band for pair in pairwise(found) for band in pair if pair[1] - pair[0] <= smoothing.stride]
        distance = np.abs(np.subtract.outer(bands, wide)).min(axis=1, initial=len(self.residuals.store.bands))
        wings = min(max(2 * smoothing.width, min(len(wide) // 6, WINGS)), distance.max() / 2)
        return Lines(sorted({*found, *np.array(bands)[distance <= wings].tolist()}), smoothing)
