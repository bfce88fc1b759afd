"""What a sky model predicts for given baselines and channels. Nothing here writes to a Measurement Set."""

import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pfb_airi.core import ARCSEC, Array, Geometry
from pfb_airi.data.blocks import block_samples, gridding_bytes
from pfb_airi.errors import InputError
from pfb_airi.io import images, ms_layout, points
from pfb_airi.io.finding import require_same_solution
from pfb_airi.io.fits import CHECKSUM, MOSAIC, Plane
from pfb_airi.io.ms_layout import Layout, Window
from pfb_airi.io.region_files import RegionSelection
from pfb_airi.operators import rephase
from pfb_airi.operators.bands import Spectrum, band_limits
from pfb_airi.operators.doppler import doppler_factor
from pfb_airi.operators.drawing import in_image
from pfb_airi.operators.primary_beam import PrimaryBeam
from pfb_airi.operators.stokes import STOKES
from pfb_airi.products.layers import Block, ChannelLayer, Layer
from pfb_airi.products.saved_model import TERMS_CARD, SavedModel, has_parts, open_saved
from pfb_airi.products.solved_images import CONTINUUM_CARD
from pfb_airi.resources import require_memory
from pfb_airi.sky import Components

log = logging.getLogger(__name__)
LIMIT_CARDS = ("BANDLOW", "BANDHIGH")  # hertz: the edges of a band's channels, flagged or not
# Cards that give a band's weight: ours, then WSClean's sums of the data weights and the imaging weights.
_WEIGHT_CARDS = ("IMGWT", "WSCVWSUM", "WSCIMGWG")


def _warn_of_edited_mfs(first: Plane) -> None:
    before, tag, rest = first.path.name.rpartition("-cube-" if first.cube else "-0000-")
    if tag and (path := first.path.with_name(f"{before}-MFS-{rest}")).exists():
        plane = Plane.open(path)
        if CHECKSUM in plane.header and not plane.is_as_written:
            log.warning(
                "%s was changed after the run, but the bands' models are predicted: edit those, or give this "
                "file as --prefix",
                path.name,
            )


def _find_models(prefix: Path, stokes: str) -> list[Plane]:
    found = (
        Plane.open(prefix, stokes).channels
        if prefix.is_file()
        else images.find_bands(prefix, "model", True, stokes)
    )
    if MOSAIC not in found[0].header or found[0].is_mosaic_sky:
        return found
    if prefix.is_file():
        raise InputError(
            f"{prefix} is a mosaic's sky times its sensitivity: give the prefix, or its model-pb"
        )
    return images.find_bands(prefix, "model-pb", True, stokes)


def _continuum_table(prefix: Path, first: Plane) -> points.PointTable | None:
    """The table of points of a model that is plain pixels because it has a line or is a cube."""
    header, path = first.header, images.after(prefix, points.ENDING)
    if first.stokes != "I" or header.get(CONTINUUM_CARD) or not (first.ours and path.exists()):
        return None
    table = points.read_points(path)
    return table if table.run_id == header.get("RUNID") and images.MFS in table.series else None


def open_models(prefix: Path, regions: Path | None = None) -> dict[str, SkyModel]:
    """The model of each Stokes parameter that a prefix or a file has."""
    held = Plane.open(prefix).polarisations if prefix.is_file() else images.find_stokes(prefix, "model")
    letters = [letter for letter in STOKES if letter in held] or ["I"]  # which is then refused by name
    models = {letter: replace(SkyModel.open(prefix, letter), regions=regions) for letter in letters}
    first, *others = (model.planes[0] for model in models.values())
    for other in others:
        require_same_solution(first, other)
        other.require_grid(first)
    return models


@dataclass(frozen=True)
class SkyModel:
    """Images of one Stokes parameter in Jy/pixel, and the components and spectra saved with them."""

    bands: list[Plane]  # by ascending frequency, with those that had no data
    saved: SavedModel | None = None
    table: points.PointTable | None = None  # of a line's continuum, for the sources outside the image
    regions: Path | None = None  # of the part that is predicted

    @staticmethod
    def open(prefix: Path, stokes: str) -> SkyModel:
        found = _find_models(prefix, stokes)
        model = SkyModel(sorted(found, key=lambda plane: plane.frequency))
        planes = model.planes
        if not planes or len({plane.frequency for plane in planes}) < len(planes):
            raise InputError(
                f"the models of {prefix} need data in some band, and a frequency of their own each"
            )
        geometry = model.geometry
        require_memory(
            gridding_bytes(geometry, block_samples(geometry)), "predicting this model", "use a smaller model"
        )
        for plane in planes:
            if plane.per_beam:
                raise InputError(f"{plane.path} is in Jy/beam: predict needs a model in Jy/pixel")
            plane.require_grid(planes[0])
            if not np.isfinite(plane.read()).all():
                raise InputError(f"{plane.path} has pixels that are not finite")
        if prefix.is_file():
            if has_parts(planes[0]):
                log.warning(
                    "%s alone lacks the fitted spectra and any sources outside the image: give the prefix",
                    prefix.name,
                )
            return model
        _warn_of_edited_mfs(found[0])
        if model.is_line:
            return SkyModel(model.bands, table=_continuum_table(prefix, planes[0]))
        return SkyModel(model.bands, open_saved(planes))

    @property
    def is_line(self) -> bool:
        """Whether its spectrum may change abruptly from one band to the next."""
        return bool(self.planes[0].cube or CONTINUUM_CARD in self.planes[0].header)

    @cached_property
    def planes(self) -> list[Plane]:
        """The bands that had data."""
        return [plane for plane in self.bands if not plane.empty]

    @property
    def geometry(self) -> Geometry:
        return self.planes[0].geometry

    @property
    def stokes_convention(self) -> str | None:
        return self.planes[0].header.get("STOKESI")

    def _limits(self, centres: Array, widths: Array, guesses: Iterable[list[Window]]) -> Array:
        if all(card in plane.header for plane in self.bands for card in LIMIT_CARDS):
            return np.array([[plane.header[card] for card in LIMIT_CARDS] for plane in self.bands], float)
        spans = centres[:, None] + widths[:, None] * [-0.5, 0.5]
        slack = 1e-3 * widths.min()
        if not self.bands[0].ours or (np.abs(spans[1:, 0] - spans[:-1, 1]) <= slack).all():
            return spans
        # Our frequency axis describes only the unflagged data. The bands are found again as `init`
        # made them, from the first of these choices of channels that agrees with every header.
        for windows in guesses:
            frequency = np.concatenate([window.frequency for window in windows])
            try:
                limits = band_limits(frequency, np.concatenate([w.width for w in windows]), len(centres))
            except InputError:
                continue
            low, high = limits.T
            if ((low <= centres) & (centres <= high) & (widths <= high - low + slack)).all():
                return limits
        return spans

    def spectrum(self, guesses: Iterable[list[Window]]) -> Spectrum:
        """Where `planes` lie in frequency. `guesses` are the channels that they may have been imaged from."""
        centres, widths = np.array([(plane.frequency, abs(plane.channel_step)) for plane in self.bands]).T
        limits, used = self._limits(centres, widths, guesses), [not plane.empty for plane in self.bands]
        weights = np.ones(len(self.planes))
        for card in _WEIGHT_CARDS:
            values = [plane.header.get(card) for plane in self.planes]
            if all(isinstance(value, int | float) and value > 0 for value in values):
                weights = np.array(values, float)
                break
        return Spectrum(centres[used], widths[used], limits[used], weights)

    def _band_layer(self, plane: Plane, shares: Array, smooth: bool) -> Layer:
        """One band's model at its own frequency, of which each channel takes its share."""
        if self.saved is None:
            return Layer(plane, plane, Components.none(), shares[:, None])
        components = self.saved.components(plane)
        if smooth or self.regions:  # a region would cut off some of a drawn component's ringing
            return Layer(plane, self.saved.diffuse_file(plane), components, shares[:, None])
        return Layer(plane, plane, components[~in_image(components, plane.shape)], shares[:, None])

    def _line_layers(self, spectrum: Spectrum, frequency: Array) -> list[Layer | ChannelLayer]:
        first, (low, high) = self.planes[0], spectrum.limits.T
        # Beyond its channels, the nearest plane stands in for the continuum, if it holds that.
        ends = (low[0], high[-1]) if first.header.get(CONTINUUM_CARD) else (0, np.inf)
        edges = np.concatenate([ends[:1], (high[:-1] + low[1:]) / 2, ends[1:]])
        layers: list[Layer | ChannelLayer] = [ChannelLayer(self.planes, np.stack([edges[:-1], edges[1:]], 1))]
        if self.table:
            components = self.table.components[images.MFS]
            if len(outside := components[~in_image(components, first.shape)]):
                layers.append(Layer(first, None, outside, self.table.series[images.MFS].at(frequency)))
        return layers

    @cached_property
    def _region(self) -> RegionSelection | None:
        return RegionSelection(self.regions, self.planes[0]) if self.regions else None

    def layers(self, spectrum: Spectrum, frequency: Array, smooth: bool) -> list[Layer | ChannelLayer]:
        """The parts whose sum is the model in these channels."""
        layers = self._whole_layers(spectrum, frequency, smooth)
        if not (region := self._region):
            return layers
        layers = [layer.within(region) for layer in layers]
        if not (region.pixels.any() or any(isinstance(one, Layer) and len(one.components) for one in layers)):
            raise InputError(f"no region of {self.regions} holds any of the model's pixels or sources")
        return layers

    def _whole_layers(self, spectrum: Spectrum, frequency: Array, smooth: bool) -> list[Layer | ChannelLayer]:
        if self.is_line:
            return self._line_layers(spectrum, frequency)
        saved, shares, layers = self.saved, spectrum.shares(frequency, smooth), list[Layer | ChannelLayer]()
        if saved and smooth:
            # A band whose image has a spectrum takes its own channels whole. A joint model takes them all.
            owners = spectrum.owners(frequency) * (not saved.joint)
            for band in np.unique(owners):
                series = saved.series(plane := self.planes[band])
                if saved.joint or plane.header[TERMS_CARD] > 1:
                    shares[:, own := owners == band] = 0
                    spectra = series.at(frequency) * own[:, None]
                    layers.append(
                        Layer(plane, saved.terms_file(plane), saved.table.components[series.band], spectra)
                    )
        bands = zip(self.planes, shares, strict=True)
        return layers + [self._band_layer(plane, share, smooth) for plane, share in bands if share.any()]

    def beam(self, layout: Layout) -> PrimaryBeam | None:
        """That of a set's pointing, if the model is a mosaic's."""
        if not (first := self.planes[0]).is_mosaic_sky:
            return None
        own = layout.observation
        pointing = rephase.in_frame(own.pointing, self.geometry.centre.frame)
        return PrimaryBeam.choose(first.header["PBMODEL"], own.telescope, pointing, own.dish)

    def doppler(self, layout: Layout, window: Window, time: Array) -> Array:
        """For each row: the frequency in the model's spectral frame over that in the set's."""
        frame, own = self.planes[0].header.get("SPECSYS"), layout.observation
        if not (self.is_line and frame):  # a continuum barely changes over so small a shift
            return np.ones(len(time))
        return doppler_factor(time, own.centre, own.position, window.spectral_frame, frame)

    def rotation(self, layout: Layout) -> Array | None:
        """From the set's phase centre to the model's; None if they are the same."""
        centre, first = self.geometry.centre, self.planes[0]
        reach = self.geometry.radius + math.hypot(*first.offset) * self.geometry.cell
        ms_layout.require_one_field(
            layout.observation, centre, layout.longest_wavelength, "the model", math.asin(min(reach, 1))
        )
        if str(first.header.get("ORIGIN")).startswith("WSClean"):
            # WSClean images in the UVW's own frame, and only labels the result with FIELD in J2000.
            label = rephase.in_frame(layout.nominal_centre, centre.frame)
            if np.linalg.norm(label.axes()[2] - centre.axes()[2]) < (
                1e-9 if label is layout.nominal_centre else ARCSEC
            ):
                return None
        return rephase.rotation(layout.observation.centre, centre)


@dataclass(frozen=True)
class Prediction:
    """A model in the channels of one window. It is small, and is sent to workers."""

    layers: list[list[Layer | ChannelLayer]]  # for each Stokes parameter
    frequency: Array  # ascending
    factor: float  # turns Stokes I into one parallel hand
    rotation: Array | None
    beam: PrimaryBeam | None

    def __call__(self, rows: tuple[Array, Array], threads: int) -> Array:
        """Visibilities [Stokes, row, channel] at the set's phase centre; zero where UVW is not usable.

        `rows` are their UVW and their Doppler factors.
        """
        uvw, doppler = rows
        valid = np.abs(uvw).max(axis=1) < ms_layout.LONGEST_BASELINE
        uvw, phase = np.where(valid[:, None], uvw, 0), None
        if self.rotation is not None:
            uvw, phase = rephase.rephase(uvw, self.frequency, self.rotation)
        block = Block(uvw, self.frequency, valid, doppler, self.beam, threads)
        model = np.zeros((len(self.layers), len(uvw), len(self.frequency)), np.complex64)
        for total, layers in zip(model, self.layers, strict=True):
            for layer in layers:
                layer.add_to(total, block)
        model *= np.float32(self.factor)
        return model if phase is None else model * phase.conj()
