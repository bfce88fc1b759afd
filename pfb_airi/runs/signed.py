"""Deconvolving an image that may have either sign: Stokes Q, U or V, or a channel less its continuum."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from pfb_airi.cluster import Cluster
from pfb_airi.core import Array
from pfb_airi.data.coverage import joint_image
from pfb_airi.data.measurement import Measurement
from pfb_airi.data.reweighting import Reweighting
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.fitting.least_squares import Baselines
from pfb_airi.interfaces import Hessian
from pfb_airi.operators.detection import noise_peak, significance
from pfb_airi.operators.noise import robust_rms
from pfb_airi.products import model_image
from pfb_airi.runs.job import Job
from pfb_airi.runs.setup import Run, choose_hardware, data_term
from pfb_airi.solver.fraction import fit_fraction

# A peak under this share of one of the other sign may be only its sidelobe, or the bowl round a source.
DEEPEST_BOWL = 0.5


@dataclass(frozen=True, eq=False)
class ImageFit:
    model: Array  # Jy/pixel, with any fitted points drawn in
    residual: Array  # Jy/beam
    iterations: int = 0
    converged: bool = True

    def then(self, later: ImageFit) -> ImageFit:
        """With the fit to what this one left."""
        iterations, converged = self.iterations + later.iterations, self.converged and later.converged
        return ImageFit(self.model + later.model, later.residual, iterations, converged)


@dataclass(frozen=True)
class BandFitter:
    """Fits images that were made with the sampling and the weights of one band."""

    job: Job
    data: VisibilityTerm
    beam: float  # pixels

    @staticmethod
    def of(
        job: Job, band: int, cluster: Cluster, weights: Reweighting, noise_factor: float = 1
    ) -> BandFitter:
        """`noise_factor` is the images' noise over the band's own."""
        operator = Measurement.of(job.store, [band], cluster, weights).for_display()
        data = data_term(job, operator, choose_hardware(job).devices[0], terms=1)
        noise = {name: getattr(data.band, name) * noise_factor for name in ("noise_level", "image_noise")}
        densities = (joint_image(job.store, [band], f"{kind}_density") for kind in ("signal", "noise"))
        return BandFitter(
            job, replace(data, band=replace(data.band, **noise)), Baselines.of(*densities).width
        )

    def has_weights_of(self, other: BandFitter) -> bool:
        """Whether their bands' figures agree so closely that they must have the same samples and weights."""
        names = "samples", "weight_sum", "image_noise", "w_rms"
        own, others = ([getattr(item.data.band, name) for name in names] for item in (self, other))
        return bool(np.allclose(own, others, rtol=1e-6, atol=0))

    def nothing(self, dirty: Array) -> ImageFit:
        return ImageFit(np.zeros_like(dirty), dirty)

    def given(self, dirty: Array, model: Array) -> ImageFit:
        """A model that was made in another way, and its residual."""
        return ImageFit(model, dirty - self.data.measurement.image_of(model))

    def _signs(self, image: Array, noise: float) -> list[int]:
        """1 if the image has significant emission, and -1 if it has a significant trough."""
        found = significance(image, noise, self.beam)
        found *= 1 if (mask := self.job.mask()) is None else mask
        peaks = {1: float(found.max()), -1: float(-found.min())}
        least = max(noise_peak(found.size), DEEPEST_BOWL * max(peaks.values()))
        return [sign for sign, peak in peaks.items() if peak > least]

    def _has_more(self, fit: ImageFit) -> bool:
        """Whether anything stands out of a residual, whose rms may be that of errors in the data."""
        return bool(self._signs(fit.residual, max(self.data.band.image_noise, robust_rms(fit.residual))))

    def _deconvolved(self, dirty: Array, signed: bool) -> ImageFit:
        """With the algorithm's own prior."""
        with torch.no_grad():
            run = Run.on_image(self.job, replace(self.data, dirty=dirty), signed)
            while not run.solver.finished:
                run.solver.step()
        state, data, band = run.solver.state, run.data, self.data.band
        sky, unit = state.checked_sky, np.float32(band.noise_level)
        points = model_image.drawn(
            sky.components.scaled(band.noise_level),
            data.geometry.shape,
            data.channels.highest,
            band.image_noise,
        )
        residual = state.residual[0].cpu().numpy() * np.float32(data.residual_unit)
        model = sky.planes[0].cpu().numpy() * unit + points[0]
        return ImageFit(model, residual, state.iteration, state.stopping.converged)

    @cached_property
    def _hessian(self) -> Hessian | None:
        return self.data.approximation(0)

    def _following(self, dirty: Array, guide: Array) -> ImageFit:
        """As a smooth fraction of the guide."""
        data, options, unit = replace(self.data, dirty=dirty), self.job.options, self.data.band.noise_level
        strength = options.regularisation * (options.noise_level or unit) / unit
        fit = fit_fraction(data, self._hessian, data.tensor(guide / unit), strength)
        model, residual = (image[0].cpu().numpy() for image in (fit.image, fit.residual))
        return ImageFit(
            model * np.float32(unit), residual * np.float32(data.residual_unit), fit.iterations, fit.converged
        )

    def _free(self, dirty: Array) -> ImageFit:
        """Holding an image to one sign recovers more of it, so that is done unless it shows both."""
        signs = self._signs(dirty, self.data.band.image_noise)
        if len(signs) != 1 or self.job.algorithm.published:
            return self._deconvolved(dirty, signed=True) if signs else self.nothing(dirty)
        fit = self._deconvolved(dirty * signs[0], signed=False)
        fit = replace(fit, model=fit.model * signs[0], residual=fit.residual * signs[0])
        return fit.then(self._deconvolved(fit.residual, signed=True)) if self._has_more(fit) else fit

    def guided(self, dirty: Array, guide: Array) -> ImageFit:
        """The sum of a part that follows `guide`, a model in Jy/pixel, and of a free one if any is left."""
        if not guide.any() or self.job.algorithm.published:
            return self._free(dirty)
        first = self._following(dirty, guide)
        if not (free := self._free(first.residual)).iterations:
            return first
        # The first part has taken in sidelobes of the free one, so it is fitted again without them.
        rest = dirty - first.residual + free.residual
        return replace(free, iterations=first.iterations + free.iterations).then(self._following(rest, guide))

    def line(self, dirty: Array, continuum: Array) -> ImageFit:
        """Only absorption follows the continuum."""
        absorbed = -1 in self._signs(dirty, self.data.band.image_noise)
        return self.guided(dirty, continuum) if absorbed else self._free(dirty)

    def completed(self, fit: ImageFit, continuum: Array) -> ImageFit:
        """With whatever its residual still shows."""
        return fit.then(self.guided(fit.residual, continuum + fit.model)) if self._has_more(fit) else fit
