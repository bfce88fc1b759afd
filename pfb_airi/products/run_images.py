"""The images that `flux` and `spectral-index` measure, with their noise."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from pfb_airi.core import Array, Beam
from pfb_airi.io import images
from pfb_airi.io.finding import beside, sensitivity_of
from pfb_airi.io.fits import MOSAIC, Plane
from pfb_airi.products.errors import SamplesFile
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
    samples: SamplesFile | None = None  # of its error

    @staticmethod
    def of(plane: Plane, band: int, known: SavedModel | None = None) -> Measured:
        if plane.per_beam:
            return Measured(band, plane, plane, plane.beam)
        saved = open_saved([plane], known)
        for kind in ("residual", "image"):
            if (noise := beside(plane, kind)) and noise.beam_if_any and noise.per_beam:
                return Measured(band, plane, noise, noise.beam, saved)
        return Measured(band, plane, None, None, saved)

    def flat_noise(self, sky: Array) -> Array:
        """An image that was made from this one, as the noise image sees it: a mosaic's sky is tapered."""
        return sky * sensitivity_of(self.plane) if self.plane.is_mosaic_sky else sky

    @property
    def has_residual(self) -> bool:
        """Whether the image is one of our models, and `noise` is its residual."""
        return self.plane.ours and not self.plane.per_beam and beside(self.plane, "residual") is not None


def _kind_to_measure(prefix: Path, source: str, stokes: str) -> str:
    models = images.find_bands(prefix, "model", False, stokes) if source != "image" else []
    # A CLEAN model is a set of spikes that only means something once it has been restored.
    if source == "auto" and not (models and (models[0].ours or not images.find_stokes(prefix, "image"))):
        return "image"
    if models and MOSAIC in models[0].header:
        return "model-pb"  # which has the table of points
    return "image" if source == "image" else "model"


def run_stokes(prefix: Path) -> str:
    """The Stokes parameters of a run's images."""
    return next(filter(None, (images.find_stokes(prefix, kind) for kind in ("model", "image", "dirty"))), "I")


def measured_bands(prefix: Path, source: str, with_mfs: bool = False, stokes: str = "I") -> list[Measured]:
    """The bands of a run that have data."""
    kind = _kind_to_measure(prefix, source, stokes)
    planes = dict(enumerate(images.find_bands(prefix, kind, stokes=stokes)))
    if with_mfs and len(planes) > 1 and (combined := images.find_combined(prefix, kind, stokes)):
        planes[images.MFS] = combined
    name = "restored" if kind == "image" else kind
    log.info("measuring the %s images of %s%s", name, prefix.name, f", Stokes {stokes}" * (stokes != "I"))
    return [
        replace(item, samples=SamplesFile.find(prefix, item.band, item.plane)) for item in measured(planes)
    ]


def measured(planes: dict[int, Plane]) -> list[Measured]:
    """Of those images, by band, that have data."""
    found: list[Measured] = []
    for band, plane in planes.items():
        if not plane.empty:
            found.append(Measured.of(plane, band, found[-1].saved if found else None))
    return found
