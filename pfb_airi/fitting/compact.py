"""Choosing which sources inside the image are fitted as components.

A positive image cannot hold a point between pixels, and the misfit of a bright one would ring across
the field. So each compact peak of the model is taken out of the pixels as soon as it stands well above
the noise level. A component that turns out to be wide, or faint against the noise or the emission round it,
goes back into the pixels.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from torch import Tensor

from pfb_airi.core import FWHM, Array
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.fitting.least_squares import Baselines, as_covariances, as_matrices, neighbours
from pfb_airi.fitting.peaks import Peaks, local_maxima
from pfb_airi.fitting.steps import GaussNewtonSteps, pace_for_w
from pfb_airi.fitting.surroundings import added, confusion, local_confusion, local_noise, windows
from pfb_airi.interfaces import Fit
from pfb_airi.operators.drawing import Kernel, held_by_pixels, in_image
from pfb_airi.operators.noise import robust_rms
from pfb_airi.sky import Components, Sky

# These are in units of the image's noise, at the current noise level.
BRIGHT = 30.0  # a compact peak with this much flux becomes a component
FAINT = 5.0  # a component with less flux than this goes back into the pixels
MISFIT = 6.0  # a source that leaves this much in the residual is not being fitted well enough
ABOVE_ERRORS = 8.0  # a peak's flux must also be this many times the rms of the residual round it,
CONFUSED = 10.0  # and it must be, and stay, this many times the confusion from the emission round it
SIDELOBE = 0.3  # a residual under this share of the largest one may be only a sidelobe of that
# These are in widths of the beam.
COMPACT = 0.2  # a peak is compact if its standard deviation is at most this
SAME_SOURCE = 0.2  # a peak this close to a component belongs to it
CLOSEST_PAIR = 0.05  # two components that come closer than this are one
WIDE = 1.5  # a component that grows to this many times a compact peak's size goes back into the pixels
# A compact peak's largest variance is kept within these, in pixels squared. Pixels hold a point with a
# variance of up to 0.25, and a much wider component would not fit on the patch that it is drawn on.
VARIANCE_LIMITS = (0.45, 1.2)
REVISING_ROUNDS = 8  # at the final noise level. After them the choices are held, so that the run converges.


def _nearest_pixels(components: Components, shape: tuple[int, ...]) -> Array:
    return np.rint(components.position).astype(int).clip(0, np.array(shape[::-1]) - 1)


@dataclass(frozen=True, eq=False)
class CompactSources:
    """A `ComponentFitter`."""

    baselines: Baselines
    psf: Array
    mask: Array | None = None

    @cached_property
    def sidelobes(self) -> float:
        """The rms of the PSF far from its peak."""
        return robust_rms(self.psf)

    @property
    def largest_variance(self) -> float:
        return float(np.clip((COMPACT * self.baselines.width) ** 2, *VARIANCE_LIMITS))

    def begin(self, fit: Fit) -> GaussNewtonSteps | None:
        assert isinstance(data := fit.data, VisibilityTerm)
        if not in_image(fit.sky.components, data.geometry.shape).any():
            return None
        return GaussNewtonSteps(
            fit, data, self.baselines, self.psf, int(fit.notes["final_rounds"]) - REVISING_ROUNDS - 2
        )

    def revise(self, fit: Fit) -> Sky[Tensor] | None:
        assert isinstance(data := fit.data, VisibilityTerm)
        rounds = fit.notes["final_rounds"] = (
            fit.notes.get("final_rounds", 0) + 1 if fit.noise.continuation == 1 else 0
        )
        noise, sky = data.flux_noise * fit.noise.current, self._merge(fit.sky, data.flux_noise)
        if rounds > REVISING_ROUNDS:
            sky = self._release(sky, data.kernel, noise, math.inf)
        else:
            faintest: Array | float = FAINT * noise
            noise = max(noise, robust_rms(fit.residual[0].cpu().numpy()) * data.band.operator_norm)
            sky = self._split(sky, fit, data, noise)
            confused = local_confusion(sky.planes[0], sky.components.position, self.baselines.width)
            faintest = np.maximum(faintest, CONFUSED * confused)
            sky = self._adopt(
                self._release(sky, data.kernel, faintest, WIDE**2 * self.largest_variance), fit, data, noise
            )
        return None if sky is fit.sky else sky

    def _is_one_source(self, flux: Array, apart: Array | float, noise: float) -> Array:
        """Whether a companion is so faint and close that one Gaussian of the same moments fits as well."""
        beam = self.baselines.beam[0]
        return (apart < beam / 2) & (flux * (apart * FWHM / beam) ** 3 < MISFIT * noise)

    def _merge(self, sky: Sky[Tensor], noise: float) -> Sky[Tensor]:
        """Two components that the data cannot tell from one source become one."""
        components, kept, beam = sky.components, np.ones(len(sky.components), bool), self.baselines.beam[0]
        for pair in neighbours(components.position, beam / 2):
            flux, apart = components.flux[pair, 0], math.dist(*components.position[pair])
            if not (kept[pair].all() and (flux > 0).all()):
                continue
            if apart < CLOSEST_PAIR * beam or self._is_one_source(flux.prod() / flux.sum(), apart, noise):
                components = components.with_replaced(pair[:1], components[pair].blended())
                kept[pair[1]] = False
        return sky if kept.all() else Sky(sky.planes, components[kept])

    def _release(
        self, sky: Sky[Tensor], kernel: Kernel, faintest: Array | float, widest: float
    ) -> Sky[Tensor]:
        components, shape = sky.components, sky.planes.shape[1:]
        leaving = np.linalg.eigvalsh(as_matrices(components.covariance))[:, 1] > widest
        leaving |= components.flux[:, 0] < faintest
        if self.mask is not None:
            x, y = _nearest_pixels(components, shape).T
            leaving |= ~self.mask[y, x]
        if not (leaving := leaving & in_image(components, shape)).any():
            return sky
        kept = components[leaving & (components.flux[:, 0] > 0)]
        values = kept.flux.T[: len(sky.planes), :, None, None] * kernel.positive_patches(kept)
        return Sky(added(sky.planes, kernel.pixels(kept), values), components[~leaving])

    def _misfits(self, places: Array, fit: Fit, data: VisibilityTerm) -> Array:
        """The largest residual at each place, in units of flux; zero if it may be only another's sidelobe."""
        near = windows(fit.residual[0], np.rint(places).astype(int), math.ceil(self.baselines.width / 2))[0]
        misfit = np.abs(near).max(axis=(1, 2), initial=0)
        return misfit * (misfit > SIDELOBE * float(fit.residual[0].abs().max())) * data.band.operator_norm

    def _split(self, sky: Sky[Tensor], fit: Fit, data: VisibilityTerm, noise: float) -> Sky[Tensor]:
        """An elongated component that does not fit may be a close pair. Its halves keep its moments."""
        components = sky.components
        variances, axes = np.linalg.eigh(as_matrices(components.covariance))
        chosen = in_image(components, data.geometry.shape)
        chosen &= variances[:, 1] > (CLOSEST_PAIR * self.baselines.beam[0]) ** 2
        # A round and resolved source is unlikely to be a pair, and the pixels can add what it lacks.
        chosen &= ~held_by_pixels(components) | (variances[:, 1] > 1.5 * variances[:, 0])
        # One whose steps are much shortened may fit badly only because it has not yet reached its place.
        chosen &= pace_for_w(components, data.geometry) > 0.5
        # Splitting stops at a few components in a beam, since more could only imitate some other shape.
        pairs = neighbours(components.position, self.baselines.width)
        chosen &= np.bincount(pairs.ravel(), minlength=len(chosen)) < 3
        chosen[chosen] = self._misfits(components.position[chosen], fit, data) > MISFIT * noise
        if not chosen.any():
            return sky
        # The halves take most of the variance along the major axis as their separation.
        apart = 0.8 * variances[chosen, 1:] * [0, 1]
        offset, old = axes[chosen, :, 1] * np.sqrt(apart[:, 1:]), components[chosen]
        covariance, last = old.covariance - as_covariances(apart, axes[chosen]), data.geometry.shape[::-1]
        one, other = (
            Components((old.position + side * offset).clip(-1, last), covariance, old.flux / 2)
            for side in (1, -1)
        )
        return Sky(sky.planes, components.with_replaced(chosen, one) + other)

    def _adopt(self, sky: Sky[Tensor], fit: Fit, data: VisibilityTerm, noise: float) -> Sky[Tensor]:
        limit = self.largest_variance
        centres = local_maxima(sky.planes[0], noise)
        nearest = KDTree(sky.components.position).query(centres)[0]
        bright = windows(sky.planes[0], centres, 0)[0].ravel() > BRIGHT * noise / (2 * np.pi * limit + 2)
        wanted = bright | (nearest < self.baselines.beam[0] / 2)
        peaks = Peaks.at(sky.planes, centres[wanted], max(2, math.ceil(2.4 * math.sqrt(limit))))
        flux, (variances, axes) = peaks.flux, np.linalg.eigh(peaks.covariance)
        distinct = flux[:, 0] > CONFUSED * confusion(peaks.background, self.baselines.width)
        compact = (variances[:, 1] < limit) & distinct
        # Pixels fail to hold a source only where they would have to be negative, so beside it they are zero.
        pinned = (
            windows(sky.planes[0], peaks.centres, 2)[0].min(axis=(1, 2), initial=np.inf) < 1e-3 * flux[:, 0]
        )
        misfit = self._misfits(peaks.centres, fit, data)
        too_sharp = (variances[:, 0] < limit) & distinct & pinned & (misfit > MISFIT * noise)
        chosen = (flux[:, 0] > BRIGHT * noise) & (compact | too_sharp)
        # Calibration errors leave compact peaks round a bright source, among a residual that is as high.
        errors = local_noise(fit, data, peaks.centres[chosen], self.baselines.beam[1])
        chosen[chosen] = flux[chosen, 0] > ABOVE_ERRORS * errors
        # A speck under a component is flux that is missing from it.
        apart = KDTree(sky.components.position).query(peaks.centres + peaks.shift)[0].clip(max=1e6)
        same = (apart < SAME_SOURCE * self.baselines.beam[0]) | self._is_one_source(flux[:, 0], apart, noise)
        if not (chosen := chosen | (same & compact)).any():
            return sky
        # Holding a point between pixels has widened it.
        widening = (np.abs(peaks.shift) * (1 - np.abs(peaks.shift))).clip(0).mean(axis=1, keepdims=True)
        covariance = as_covariances((variances - widening).clip(0, limit), axes)
        flux = np.pad(flux, [(0, 0), (0, sky.components.flux.shape[1] - len(sky.planes))])
        found = Components(peaks.centres + peaks.shift, covariance, flux)[chosen]
        planes = added(sky.planes, peaks.indices[chosen], -peaks.excess[:, chosen])
        return Sky(planes, self._joined(sky.components, found, same[chosen]))

    def _joined(self, components: Components, found: Components, same: Array) -> Components:
        """The components and those found, of which the `same` are part of their nearest component."""
        if not len(components):
            return found
        nearest = KDTree(components.position).query(found.position)[1]
        for new, old in zip(np.flatnonzero(same)[:, None], nearest[same, None], strict=True):
            components = components.with_replaced(old, (components[old] + found[new]).blended())
        return components + found[~same]
