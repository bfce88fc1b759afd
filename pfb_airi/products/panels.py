"""The report's pictures of significance, of polarisation and of spectral lines, each with its title."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pfb_airi.core import Array
from pfb_airi.io import images
from pfb_airi.io.finding import has_cubes
from pfb_airi.io.fits import Plane
from pfb_airi.io.names import ANGLE, POLARISED
from pfb_airi.operators.doppler import velocity_at
from pfb_airi.operators.noise import robust_rms
from pfb_airi.products import beams, plots
from pfb_airi.products.plots import ColourScale

Panels = Iterator[tuple[str, str]]
Scales = dict[str, ColourScale]  # by title: runs share the first one's
SIGNIFICANT = 3.0  # standard errors
MOMENT_TITLES = ("Integrated line (moment 0)", "Mean velocity (moment 1)", "Velocity dispersion (moment 2)")


def _peak(image: Array) -> float:
    return float(np.fmax.reduce(np.abs(image), axis=None, initial=1e-12))


def signed_scale(image: Array, noise: float) -> ColourScale:
    reach = max(_peak(image), 5 * noise)
    return ColourScale(-reach, reach, max(3 * noise, 1e-6 * reach), "RdBu_r")


def _positive_scale(image: Array, noise: float) -> ColourScale:
    return ColourScale(0, _peak(image), max(3 * noise, 1e-6 * _peak(image)))


def significance(prefix: Path) -> Panels:
    model, error = (images.find_combined(prefix, kind) for kind in ("model", "error"))
    if not (model and error and model.stokes == "I") or model.header.get("RUNID") != error.header["RUNID"]:
        return
    ratio = beams.restore(model.read(), error.beam, math.sqrt(model.pixel_area)) / error.read().clip(1e-30)
    shown = np.where(np.abs(ratio) >= SIGNIFICANT, np.abs(ratio), np.nan)
    scale = ColourScale(SIGNIFICANT, 10, colours="viridis")
    title = f"Significant features: the model where it exceeds {SIGNIFICANT:g} errors"
    yield title, plots.sky_panel(shown, model, scale, "model / error")


def polarisation(prefix: Path, letters: str, scales: Scales) -> Panels:
    noise = 0.0
    for letter in letters[1:]:
        if plane := images.find_combined(prefix, "image", letter):
            title, image = f"Stokes {letter}, restored", plane.read()
            noise = noise or robust_rms(image)
            scale = scales.setdefault(title, signed_scale(image, robust_rms(image)))
            yield title, plots.sky_panel(image, plane, scale, "Jy/beam")
    polarised, angle = (images.find_combined(prefix, "image", tag=tag) for tag in (POLARISED, ANGLE))
    if not (polarised and angle):
        return
    title, (intensity, _) = "Polarised intensity", (vectors := (polarised.read(), angle.read()))
    scale = scales.setdefault(title, _positive_scale(intensity, noise))
    yield title, plots.sky_panel(intensity, polarised, scale, "Jy/beam")
    title, image = "Electric vectors over the polarised intensity", intensity
    if "I" in letters and (total := images.find_combined(prefix, "image")):
        title, image = "Electric vectors over Stokes I", total.read()
        scale = scales.setdefault(title, _positive_scale(image, robust_rms(image)))
    # Stray peaks of the noise would otherwise widen the view to the whole image.
    cutout = plots.around(intensity > max(6 * noise, 0.01 * _peak(intensity)))
    yield title, plots.sky_panel(image, polarised, scale, "Jy/beam", cutout, vectors)


def _moment_scale(order: int, image: Array) -> ColourScale:
    values = image[np.isfinite(image)]
    if order == 0:
        return ColourScale(float(values.min()), float(values.max()))
    low, high = np.percentile(values, [2, 98]) if values.size else (0, 1)
    return ColourScale(low, high, colours="RdBu_r") if order == 1 else ColourScale(0, high, colours="viridis")


def _spectrum(channels: list[Plane], where: Array) -> str:
    def flux(plane: Plane) -> float:
        total = float(np.nansum(plane.read()[where], dtype=float))
        return math.nan if plane.empty else total / plane.beam.area(math.sqrt(plane.pixel_area))

    frequency, values = np.array([(plane.frequency, flux(plane)) for plane in channels]).T
    header = channels[0].header
    if not (rest := header.get("RESTFRQ")):
        return plots.spectrum(frequency / 1e6, values, "Frequency (MHz)")
    label = f"Radio velocity (km/s, {header.get('SPECSYS')})"
    return plots.spectrum(velocity_at(frequency, rest, "radio") / 1e3, values, label)


def line(prefix: Path, stokes: str, scales: Scales) -> Panels:
    if not (combined := images.find_combined(prefix, "image", stokes)):
        return
    if not has_cubes(prefix):
        return
    channels = images.find_bands(prefix, "image-pb", False, stokes) or images.find_bands(
        prefix, "image", False, stokes
    )
    if len(channels) < 2 or not channels[0].cube:
        return
    image = np.abs(combined.read())
    title, where = "Spectrum of the bright pixels", image >= min(5 * robust_rms(image, 0), _peak(image))
    for order, (kind, name) in enumerate(zip(images.MOMENTS, MOMENT_TITLES, strict=True)):
        if not (plane := images.find_combined(prefix, kind)):
            continue
        image = plane.read()
        if order == 0 and image.any():
            title, where = "Spectrum of the pixels with a line", image != 0
        scale = scales.setdefault(name, _moment_scale(order, image))
        yield name, plots.sky_panel(image, plane, scale, plane.header["BUNIT"], plots.around(where))
    yield title, _spectrum(channels, where)
