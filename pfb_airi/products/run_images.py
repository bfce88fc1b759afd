"""The images that `flux` and `spectral-index` measure, with their noise."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from pfb_airi.core import Beam
from pfb_airi.io import images
from pfb_airi.io.finding import require_same_solution
from pfb_airi.io.fits import Plane
from pfb_airi.products.saved_model import SavedModel, open_saved

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measured:
    """An image to measure, and the image in Jy/beam from which its noise is taken.

    For a restored image that is the image itself. For a model it is the residual, if there is one.
    """

    band: int
    plane: Plane
    noise: Plane | None
    resolution: Beam | None  # of the noise
    saved: SavedModel | None = None  # a model's components and spectra

    @staticmethod
    def of(plane: Plane, band: int, known: SavedModel | None = None) -> "Measured":
        if plane.per_beam:
            return Measured(band, plane, plane, plane.beam)
        saved = open_saved([plane], known)
        for kind in ("residual", "image"):
            if (noise := beside(plane, kind)) and noise.beam_if_any and noise.per_beam:
                return Measured(band, plane, noise, noise.beam, saved)
        return Measured(band, plane, None, None, saved)

    @property
    def has_residual(self) -> bool:
        """Whether the image is one of our models, and `noise` is its residual."""
        return self.plane.ours and not self.plane.per_beam and beside(self.plane, "residual") is not None


def beside(model: Plane, kind: str) -> Plane | None:
    """The image of another kind that was written with a model, if there is one."""
    path = model.path.with_name(re.sub(r"model(?=\.fits(\.\w+)?$)", kind, model.path.name))
    if path == model.path or not path.exists():
        return None
    require_same_solution(model, other := Plane.open(path))
    return other


def measured_bands(prefix: Path, source: str, with_mfs: bool = False) -> list[Measured]:
    """The bands of a run that have data."""
    kind = source
    if kind == "auto":
        models = images.find_bands(prefix, "model", required=False)
        # A CLEAN model is a set of spikes that only means something once it has been restored.
        kind = (
            "model"
            if models and (models[0].ours or not images.find_bands(prefix, "image", required=False))
            else "image"
        )
    planes = dict(enumerate(images.find_bands(prefix, kind)))
    if with_mfs and len(planes) > 1 and (combined := images.find_combined(prefix, kind)):
        planes[images.MFS] = combined
    log.info("measuring the %s images of %s", "restored" if kind == "image" else kind, prefix.name)
    found: list[Measured] = []
    for band, plane in planes.items():
        if not plane.empty:
            found.append(Measured.of(plane, band, found[-1].saved if found else None))
    return found
