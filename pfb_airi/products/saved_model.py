"""Reading a model's parts back from its files: the diffuse image, its spectral terms and the components.

Those files are called the model images' companions. If a model image was edited, or its companions are
missing, only its own pixels are used.
"""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pfb_airi.core import Array
from pfb_airi.errors import InputError
from pfb_airi.io import points
from pfb_airi.io.finding import require_one_run
from pfb_airi.io.fits import Plane, read_cube
from pfb_airi.io.names import ENDING_CARD, MFS, after, image_path
from pfb_airi.io.points import PointTable
from pfb_airi.operators.drawing import in_image
from pfb_airi.products.series_model import SeriesModel, joined, with_spectra
from pfb_airi.sky import Components

log = logging.getLogger(__name__)
# Cards of a model image: the band (-1 for MFS), and how many components and diffuse terms its model has.
BAND_CARD, POINTS_CARD, TERMS_CARD = "BANDNUM", "NPOINTS", "NTERMS"
TERMS_VERSION_CARD, TERMS_VERSION = "TERMSVER", 1


def _stokes_tag(model: Plane) -> str:
    """Only Stokes I has companions. Their names say so if the run had other parameters too."""
    return "I-" if "I-model" in model.header.get(ENDING_CARD, "") else ""


@dataclass(frozen=True, eq=False)
class SavedModel:
    """The companions of a run's model images. Methods take the model image that they are to explain."""

    prefix: Path
    table: PointTable
    _opened: dict[Path, Plane] = field(default_factory=dict)  # each file's checksum is then read only once

    @property
    def joint(self) -> bool:
        """Whether one model describes all the bands."""
        return MFS in self.table.series

    def _key(self, model: Plane) -> int:
        return MFS if self.joint else int(model.header[BAND_CARD])

    def _path(self, model: Plane, kind: str) -> Path:
        band = self._key(model) if kind == "terms" else model.header[BAND_CARD]
        return image_path(self.prefix, _stokes_tag(model) + kind, band, model.header["NBANDS"])

    def paths(self, model: Plane) -> list[Path]:
        return [self._path(model, kind) for kind in ("diffuse", "terms")[: model.header[TERMS_CARD]]]

    def _open(self, model: Plane, kind: str) -> Plane:
        if (path := self._path(model, kind)) not in self._opened:
            self._opened[path] = Plane.open(path)
        require_one_run(model, plane := self._opened[path])
        if plane.header.get(TERMS_VERSION_CARD, 0) > TERMS_VERSION:
            raise InputError(f"{plane.path} has a format that needs a newer pfb-airi")
        if not plane.is_as_written:
            raise InputError(
                f"{plane.path} was changed after the run, and no longer matches {model.path.name}: "
                "move it away to use the model images alone"
            )
        return plane

    def diffuse_file(self, model: Plane) -> Plane:
        return self._open(model, "diffuse")

    def diffuse(self, model: Plane) -> Array:
        return read_cube(self.diffuse_file(model).path)[0]

    def without_ringing(self, model: Plane) -> Array:
        """The model image with all of each component's flux in the pixel that holds its centre."""
        image, components = self.diffuse(model), self.components(model)
        components = components[in_image(components, image.shape)]
        x, y = np.rint(components.position).astype(int).clip(0, np.array(image.shape[::-1]) - 1).T
        np.add.at(image, (y, x), components.flux[:, 0])
        return image

    def components(self, model: Plane) -> Components:
        """With their fluxes in this image, in one column. Those outside the image are among them."""
        table, key = self.table, self._key(model)
        if key in table.series:
            return with_spectra(table.components[key], table.series[key].at(model.header["CRVAL3"]))
        # This is the MFS image of bands that were imaged apart.
        return joined(
            [
                with_spectra(table.components[band], series.at(series.reference) * series.mfs_share)
                for band, series in table.series.items()
            ]
        )

    def series(self, model: Plane) -> points.Series:
        return self.table.series[self._key(model)]

    def terms_file(self, model: Plane) -> Plane:
        """The file whose planes are the diffuse terms of the model that this image shows."""
        return self._open(model, "terms" if model.header[TERMS_CARD] > 1 else "diffuse")

    def whole(self, model: Plane) -> SeriesModel:
        """The model that this image shows, at all its frequencies."""
        if (key := self._key(model)) not in self.table.series:
            frequency = model.header["CRVAL3"]
            flat = points.Series(MFS, frequency, frequency, frequency, 1.0, 1, 1.0)
            return SeriesModel(flat, self.diffuse(model)[np.newaxis], self.components(model))
        planes = read_cube(self.terms_file(model).path)
        return SeriesModel(self.series(model), planes, self.table.components[key])


def has_parts(model: Plane) -> bool:
    """Whether the image's model has components or a spectrum, which the image alone cannot give."""
    header = model.header
    return model.ours and not model.cube and bool(header.get(POINTS_CARD) or header.get(TERMS_CARD, 1) > 1)


def _prefix_of(model: Plane) -> Path | None:
    kind = _stokes_tag(model) + ("model-pb" if model.is_mosaic_sky else "model")
    ending = image_path(Path("_"), kind, model.header[BAND_CARD], model.header["NBANDS"]).name[1:]
    found = re.fullmatch(f"(.+){re.escape(ending)}", model.path.name)
    return model.path.with_name(found[1]) if found else None


def _companions(models: list[Plane], known: SavedModel | None) -> SavedModel | str:
    """The files that were saved with these model images, or else the reason why they cannot be used."""
    if edited := next((model for model in models if not model.is_as_written), None):
        return f"{edited.path.name} was changed after the run"
    if (prefix := _prefix_of(models[0])) is None:
        return f"{models[0].path.name} was renamed"
    if not (path := after(prefix, points.ENDING)).exists():
        return f"{path.name} is missing"
    saved = known or SavedModel(prefix, points.read_points(path))
    if other := next((model for model in models if model.header.get("RUNID") != saved.table.run_id), None):
        raise InputError(f"{path} and {other.path.name} are from different runs: move one away")
    missing = [path for model in models for path in saved.paths(model) if not path.exists()]
    return f"{missing[0].name} is missing" if missing else saved


def open_saved(models: list[Plane], known: SavedModel | None = None) -> SavedModel | None:
    """The companions of model images of one run, or None if their pixels are all that is to be used.

    `known` saves reading the table again for further images of the same prefix.
    """
    if not any(map(has_parts, models)):
        return None
    if isinstance(found := _companions(models, known), SavedModel):
        return found
    log.warning(
        "%s, so the model's pixels are used as they are, without the table of points, the fitted spectra or "
        "any sources outside the image",
        found,
    )
    return None
