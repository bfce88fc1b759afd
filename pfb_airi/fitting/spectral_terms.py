"""Giving the image as many spectral terms as the data need."""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from pfb_airi.data.term import VisibilityTerm
from pfb_airi.fitting.direct import likely_term
from pfb_airi.interfaces import DataTerm, Fit
from pfb_airi.operators.noise import robust_rms
from pfb_airi.sky import Sky

log = logging.getLogger(__name__)
MOST_PLANES = 4
DETECTED = 5.0  # times the rms of the next term's residual


@dataclass(frozen=True)
class MoreTerms:
    """A `Refiner`. It adds a plane when the residual of the next term shows the sources."""

    beam: float  # pixels
    affordable: int  # the most planes that there is memory for

    def refine(self, fit: Fit) -> tuple[Sky[Tensor], DataTerm] | None:
        assert isinstance(data := fit.data, VisibilityTerm)
        if (term := data.planes) >= min(len(data.basis), MOST_PLANES) or fit.notes.get("short_of_memory"):
            return None
        components, model = fit.sky.components, fit.sky.planes[0]
        if (
            drawn := data.draw(components[np.flatnonzero(~components.flux[:, term:].any(axis=1))])
        ) is not None:
            model = model + drawn[0]
        side = 2 * math.ceil(self.beam / 2) + 1
        largest = ndimage.uniform_filter(model.cpu().numpy(), side) * (side**2 * likely_term(data, term))
        noise = data.flux_noise * fit.noise.excess
        # What the first plane has not fitted yet also leaks into the next term's residual.
        leak = 0.5 * float(fit.residual[0].abs().max()) * data.band.operator_norm
        if largest.max() < max(DETECTED * noise, leak):
            return None
        residual = data.measurement.quick_residuals(data.prediction(fit.sky), slice(term, term + 1))[0]
        residual /= np.float32(data.band.noise_level * data.basis.scales[term])
        # Errors in calibration leave peaks too, but not only on sources that are bright enough to cause them.
        if np.minimum(np.abs(residual), largest).max() < max(
            DETECTED * max(robust_rms(residual), noise), leak
        ):
            return None
        if term >= self.affordable:
            fit.notes["short_of_memory"] = 1
            log.warning(
                "the data need more than %d spectral term(s), but memory is short: see --memory", term
            )
            return None
        planes = torch.cat([fit.sky.planes, torch.zeros_like(model)[None]])
        return Sky(planes, components), replace(data, planes=term + 1)
