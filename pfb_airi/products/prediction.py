"""What a sky model predicts for given baselines and channels. Nothing here writes to a Measurement Set."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pfb_airi.core import ARCSEC, Array, Geometry, Visibilities
from pfb_airi.data.blocks import block_samples, gridding_bytes
from pfb_airi.errors import InputError
from pfb_airi.io import images, ms_layout
from pfb_airi.io.fits import Plane
from pfb_airi.io.ms_layout import Layout, Window
from pfb_airi.io.stores import MOST_CHANNELS
from pfb_airi.operators import rephase
from pfb_airi.operators.bands import Spectrum, band_limits
from pfb_airi.operators.gridder import Gridder
from pfb_airi.resources import require_memory

ACCURACY = 1e-5
LIMIT_CARDS = ("BANDLOW", "BANDHIGH")  # hertz: the edges of a band's channels, flagged or not
# Our inverse variance; WSClean's sum of the data's weights, and of the imaging weights.
_WEIGHT_CARDS = ("IMGWT", "WSCVWSUM", "WSCIMGWG")


@dataclass(frozen=True)
class SkyModel:
    """Images in Jy/pixel on one grid."""

    bands: list[Plane]  # by ascending frequency, with those that had no data

    @staticmethod
    def open(prefix: Path) -> "SkyModel":
        found = [Plane.open(prefix)] if prefix.is_file() else images.find_bands(prefix, "model")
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
        return model

    @property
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

    planes: list[Plane]
    frequency: Array  # ascending
    shares: Array  # [band, channel]: the factor on each plane
    rotation: Array | None

    def __call__(self, uvw: Array, threads: int) -> Array:
        """Visibilities [row, channel] at the set's phase centre; zero where UVW is not usable."""
        valid = np.abs(uvw).max(axis=1) < ms_layout.LONGEST_BASELINE
        uvw, phase = np.where(valid[:, None], uvw, 0), None
        if self.rotation is not None:
            uvw, phase = rephase.rephase(uvw, self.frequency, self.rotation)
        model = np.zeros((len(uvw), len(self.frequency)), np.complex64)
        for plane, shares in zip(self.planes, self.shares, strict=True):
            if not (used := np.flatnonzero(shares)).size:
                continue
            gridder, image = Gridder(plane.geometry, ACCURACY, threads, plane.offset), plane.read()
            for start in range(used[0], used[-1] + 1, MOST_CHANNELS):
                channels = slice(start, min(start + MOST_CHANNELS, used[-1] + 1))
                mask = np.broadcast_to(valid[:, None], model[:, channels].shape)
                predicted = gridder.predict(image, Visibilities(uvw, self.frequency[channels], mask))
                predicted *= shares[channels].astype(np.float32)
                model[:, channels] += predicted
        return model if phase is None else model * phase.conj()
