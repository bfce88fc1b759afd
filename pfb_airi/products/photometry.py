"""Flux densities in regions, band by band, and their integral over a spectral line."""

import logging
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pfb_airi.core import ARCSEC, LIGHT_SPEED, Array
from pfb_airi.errors import InputError
from pfb_airi.io.finding import beside
from pfb_airi.io.fits import NOISE_AREA, SHORTEST_BASELINE, Plane
from pfb_airi.io.names import MFS
from pfb_airi.io.region_files import Aperture, apertures
from pfb_airi.operators.doppler import velocity_at
from pfb_airi.operators.noise import robust_rms
from pfb_airi.products import beams
from pfb_airi.products.errors import standard_error
from pfb_airi.products.power_law import fit_power_law
from pfb_airi.products.primary_beam import primary_beam
from pfb_airi.products.run_images import Measured
from pfb_airi.products.solved_images import CONTINUUM_CARD

log = logging.getLogger(__name__)
Row = dict[str, Any]
LARGEST_SCALE = 0.6  # in fringes of the shortest baseline: the usual limit on what an array can measure


def _residual_flux(model: Plane) -> Array:
    """The residual in Jy/pixel, on the model's pixels. It holds what is too faint to enter the model."""
    if (residual := beside(model, "residual")) is None or not residual.per_beam:
        raise InputError(
            f"{model.path} has no residual in Jy/beam beside it, which holds its faint flux: "
            "choose --source image, or --source model"
        )
    (residual := residual.as_stored()).require_grid(model)
    return residual.read() / np.float32(residual.beam.area(math.sqrt(model.pixel_area)))


def _continuum(plane: Plane) -> Array | None:
    """The part of an image that is not the line, in the image's unit; None if it holds no known continuum."""
    if plane.header.get(CONTINUUM_CARD) is not False:
        return None
    if (continuum := beside(plane, "continuum")) is None:
        raise InputError(f"{plane.path} holds a line and a continuum, but the continuum's image is missing")
    pixels = continuum.as_stored().read()
    return beams.restore(pixels, plane.beam, math.sqrt(plane.pixel_area)) if plane.per_beam else pixels


def _rest_frequency(plane: Plane) -> float:
    """0 unless the image is a channel of a spectral line whose rest frequency is known."""
    if not (plane.frequency and (plane.cube or CONTINUUM_CARD in plane.header)):
        return 0.0
    return float(plane.header.get("RESTFRQ") or plane.header.get("RESTFREQ") or 0)


def _channel_width(plane: Plane) -> float:
    """In hertz, flagged parts and all."""
    return abs(plane.header.get("BANDHIGH", 0) - plane.header.get("BANDLOW", 0) or plane.channel_step)


def _warn_if_too_large(rows: list[Row], plane: Plane) -> None:
    if not (shortest := plane.header.get(SHORTEST_BASELINE)):
        return
    for row in rows:
        if (width := 2 * math.sqrt(row["pixels"] * plane.pixel_area / math.pi)) > LARGEST_SCALE / shortest:
            log.warning(
                "%s is %.3g arcsec across, but the shortest baseline measures emission only up to %.3g "
                "arcsec, so smooth emission that fills it may be missing from its flux",
                row["region"],
                width / ARCSEC,
                LARGEST_SCALE / shortest / ARCSEC,
            )


def _add_spectral_indices(found: list[list[Row]]) -> None:
    """Give every row the index of the power law through its region's fluxes in the bands."""
    bands = [rows for rows in found if rows[0]["band"] != "MFS" and rows[0]["frequency"] > 0]
    if len({rows[0]["frequency"] for rows in bands}) < 2:
        return
    flux, error = (np.array([[row[name] for row in rows] for rows in bands]) for name in ("flux", "error"))
    error[error == 0] = np.nan
    alphas, errors = fit_power_law(flux, error, np.array([rows[0]["frequency"] for rows in bands]))
    for rows in found:
        for row, alpha, alpha_error in zip(rows, alphas.tolist(), errors.tolist(), strict=True):
            row |= {"alpha": alpha, "alpha_error": alpha_error}


@dataclass(frozen=True)
class Photometry:
    regions: Path
    primary_beam: str | None
    cutoff: float
    scale_error: float
    add_residual: bool  # to our own models
    _apertures: dict[Path, list[Aperture]] = field(default_factory=dict)  # of the file that is being measured

    def _of_image(self, item: Measured) -> list[Row]:
        """A row for each region. Its `error` lacks that of the flux scale; `line` is the line's own flux."""
        plane = item.plane.as_stored()
        image = item.flat_noise(item.saved.without_ringing(plane) if item.saved else plane.read())
        source = "image" if plane.per_beam else "model"
        if self.add_residual and plane.ours and not plane.per_beam:
            image, source = image + _residual_flux(plane), "model+residual"
        beam_area, correlated, rms = math.nan, math.nan, math.nan
        if item.noise and item.resolution:
            beam_area, rms = item.resolution.area(math.sqrt(plane.pixel_area)), robust_rms(item.noise.read())
            correlated = beam_area * item.noise.header.get(NOISE_AREA, 1)  # pixels that share their noise
        power = primary_beam(self.primary_beam, plane, self.cutoff)
        # An image that is already corrected does not match the continuum's, and gives no line flux.
        apart = _rest_frequency(plane) and ("PBMODEL" not in plane.header or plane.is_mosaic_sky)
        line = image - continuum if apart and (continuum := _continuum(plane)) is not None else image
        if not apart and plane.header.get(CONTINUUM_CARD) is False:
            line = np.broadcast_to(np.nan, image.shape)
        if is_new := plane.path not in self._apertures:
            self._apertures.clear()
            self._apertures[plane.path] = list(apertures(self.regions, plane))
        samples = item.samples.errors(with_residual=source != "model") if item.samples else None
        rows = []
        for aperture in self._apertures[plane.path]:
            gain = 1 / power[aperture.cutout][aperture.mask]
            values = np.array([whole[aperture.cutout][aperture.mask] for whole in (image, line)]) * gain
            if not (known := np.isfinite(values[0])).any():
                raise InputError(f"{aperture.name} has only blank or excluded pixels in {plane.path.name}")
            partial = aperture.clipped or not known.all()
            if partial and is_new:
                log.warning("%s is partly blank or off the edge of %s", aperture.name, plane.path.name)
            flux, line_flux = values[:, known].sum(axis=1, dtype=float) / (beam_area if plane.per_beam else 1)
            # In a region smaller than a beam, the noise is correlated over the region's area only.
            variance = float(np.square(gain[known]).sum()) * min(correlated, int(known.sum()))
            error = rms * math.sqrt(variance) / beam_area
            if samples is not None:
                sums = [sample[aperture.cutout][aperture.mask][known] @ gain[known] for sample in samples]
                error = float(standard_error(sums))
            rows.append(
                {
                    "region": aperture.name,
                    "band": "MFS" if item.band == MFS else str(item.band),
                    "frequency": plane.frequency or math.nan,
                    "flux": float(flux),
                    "error": error,
                    "pixels": int(known.sum()),
                    "partial": bool(partial),
                    "image": plane.path.name,
                    "part": aperture.part,
                    "source": source,
                    "error_source": "noise" if samples is None else "samples",
                    "stokes": plane.stokes,
                    "line": float(line_flux),
                }
            )
        return rows

    def of_bands(self, items: list[Measured]) -> list[list[Row]]:
        """The rows of each image, and if they are the channels of a line, those of its integral."""
        found, channels = [self._of_image(item) for item in items], []
        for item, rows in zip(items, found, strict=True):
            rest = _rest_frequency(item.plane) if item.band != MFS else 0.0
            channels += [rows] if rest else []
            for row in rows:
                line = row.pop("line")
                if rest:
                    width = LIGHT_SPEED / 1e3 * _channel_width(item.plane) / rest
                    velocity = float(velocity_at(row["frequency"], rest, "radio")) / 1e3
                    row |= {
                        "velocity": velocity,
                        "line_flux": line * width,
                        "line_error": row["error"] * width,
                    }
        if found:
            _warn_if_too_large(found[-1], items[-1].plane)
        if not (channels or any(CONTINUUM_CARD in item.plane.header for item in items)):
            _add_spectral_indices(found)
        if len(channels) > 1:
            found.append([_integral(rows) for rows in zip(*channels, strict=True)])
        for row in (row for rows in found for row in rows):
            for flux, error in (("flux", "error"), ("line_flux", "line_error")):
                if flux in row:
                    row[error] = math.hypot(row[error], self.scale_error * row[flux])
        return found


def _integral(channels: tuple[Row, ...]) -> Row:
    return channels[0] | {
        "band": "line",
        **dict.fromkeys(("frequency", "flux", "error", "velocity"), math.nan),
        "partial": any(row["partial"] for row in channels),
        "line_flux": sum(row["line_flux"] for row in channels),
        "line_error": math.hypot(*(row["line_error"] for row in channels)),
    }
