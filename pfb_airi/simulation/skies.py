"""Procedural radio skies: lobes, jets, shells, clouds, haloes and compact sources. No real image is used."""

import numpy as np
from scipy import fft, ndimage

from pfb_airi.core import Array

TILE = 384  # pixels: a large sky is many sources, each made on a tile of its own


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def turbulence(rng: np.random.Generator, size: int, slope: float, outer: float) -> Array:
    """A unit-variance field with power k^-slope on scales below `outer` pixels."""
    radius = np.hypot(fft.fftfreq(size)[:, None], fft.rfftfreq(size)).astype(np.float32)
    noise = fft.rfft2(rng.standard_normal((size, size), np.float32))
    field = fft.irfft2(noise * (1 + (radius * outer) ** 2) ** (-slope / 4), (size, size))
    return (field - field.mean()) / field.std()


def _texture(rng: np.random.Generator, size: int, scale: float) -> Array:
    """Log-normal brightness, stretched by a flow and sometimes ridged into filaments."""
    field = turbulence(rng, size, rng.uniform(2.6, 5), scale * log_uniform(rng, 0.7, 4))
    if rng.random() < 0.6:
        ridges = turbulence(rng, size, rng.uniform(4, 7), scale * log_uniform(rng, 0.7, 3))
        field = field + rng.uniform(0.3, 2) * (np.exp(-((ridges / rng.uniform(0.15, 0.6)) ** 2)) - 0.3)
    if rng.random() < 0.6:
        flow = [scale * rng.uniform(0.05, 0.3) * turbulence(rng, size, 7, 3 * scale) for _ in range(2)]
        field = ndimage.map_coordinates(field, np.indices(field.shape) + flow, order=1, mode="grid-wrap")
    return np.exp(log_uniform(rng, 0.1, 1.3) * field)


def _radius(rng: np.random.Generator, size: int, scale: float, centre: Array, warp: float) -> Array:
    """Distance from the centre of a warped ellipse, in units of its size."""
    y, x = np.indices((size, size), np.float32) - centre[:, None, None].astype(np.float32)
    if warp:
        y, x = (axis + warp * scale * turbulence(rng, size, rng.uniform(4, 7), 3 * scale) for axis in (y, x))
    angle, ratio = rng.uniform(0, np.pi), log_uniform(rng, 0.35, 1)
    sin, cos = float(np.sin(angle)), float(np.cos(angle))
    return np.hypot(x * cos + y * sin, (y * cos - x * sin) / ratio) / scale


def _filament(rng: np.random.Generator, size: int, length: float, start: Array) -> Array:
    count = int(3 * length) + 8
    bends, knots = ndimage.gaussian_filter1d(rng.standard_normal((2, count)), log_uniform(rng, 4, 20))
    heading = rng.uniform(0, 2 * np.pi) + np.cumsum(bends) * log_uniform(rng, 0.01, 0.3)
    path = start[:, None] + np.cumsum([np.sin(heading), np.cos(heading)], axis=1) / 3
    brightness = np.exp((knots - knots.mean()) / knots.std() * rng.uniform(0.1, 1)) * np.hanning(count) ** 0.5
    image = np.histogram2d(path[0], path[1], bins=size, range=[(0, size)] * 2, weights=brightness)[0]
    return ndimage.gaussian_filter(image, log_uniform(rng, 0.7, 3), mode="constant")


def _add_compact(rng: np.random.Generator, image: Array, centre: Array, flux: float, width: float) -> None:
    """Add a small Gaussian; at widths under a third of a pixel it is a single pixel."""
    reach = int(5 * width) + 2
    low = np.clip(centre.astype(int) - reach, 0, len(image))
    high = np.clip(centre.astype(int) + reach + 1, 0, len(image))
    if (high <= low).any():
        return
    if width < 1 / 3 or rng.random() < 0.3:
        centre = np.floor(centre)
    y, x = np.mgrid[low[0] : high[0], low[1] : high[1]] - centre[:, None, None]
    angle, ratio = rng.uniform(0, np.pi), 1.0 if width < 1.2 else rng.uniform(0.45, 1)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    blob = np.exp(-(along**2 + (across / ratio) ** 2) / (2 * width**2))
    image[low[0] : high[0], low[1] : high[1]] += flux * blob / max(blob.sum(), 1e-30)


def _extended_source(rng: np.random.Generator, size: int, scale: float, centre: Array) -> Array:
    """One source of peak 1: a textured envelope with filaments and hot spots in it."""
    radius = _radius(rng, size, scale, centre, rng.uniform(0.02, 0.3))
    shape = rng.choice(["lobe", "disc", "shell"], p=[0.5, 0.35, 0.15])
    if shape == "lobe":
        edge = log_uniform(rng, 0.7, 1 + scale / 4) / scale
        body = (edge * np.logaddexp(0, (1 - radius**2) / (2 * edge))) ** rng.uniform(0.5, 2)
    elif shape == "disc":
        body = np.exp(-2 * (radius**2 + 1 / scale**2) ** (rng.uniform(0.7, 2.5) / 2))
    else:
        thickness = max(log_uniform(rng, 0.05, 0.3), 1 / scale)
        body = np.exp(-(((radius - 0.8) / thickness) ** 2) / 2) + rng.uniform(0, 0.4) * np.exp(-(radius**8))
    image = body * _texture(rng, size, scale)
    top = image.max()
    for _ in range(rng.poisson(1.2)):
        jet = _filament(rng, size, scale * rng.uniform(0.5, 3), centre + rng.normal(0, scale / 3, 2))
        image += jet * (top * log_uniform(rng, 0.03, 2) / max(jet.max(), 1e-30))
    for _ in range(rng.poisson(1.5)):
        place, extent = centre + rng.normal(0, scale / 2, 2), log_uniform(rng, 1, 2 + scale / 6)
        spot = np.exp(-((_radius(rng, size, extent, place, 0) ** 2 + 0.3) ** (rng.uniform(0.6, 2) / 2)))
        image += spot * top * log_uniform(rng, 0.1, 8) * (_texture(rng, size, 6) if rng.random() < 0.4 else 1)
    if rng.random() < 0.3:
        _add_compact(rng, image, centre, image.max() * log_uniform(rng, 0.2, 5), log_uniform(rng, 0.2, 1.5))
    image = ndimage.gaussian_filter(image, rng.uniform(0.2, 1.1))
    image /= max(image.max(), 1e-30)
    return np.maximum(image - log_uniform(rng, 1e-6, 1e-2), 0)


def _cloud(rng: np.random.Generator, size: int, scale: float, centre: Array) -> Array:
    """One source of peak 1 whose logarithm is turbulent, so that it has structure at every brightness."""
    radius = _radius(rng, size, scale * rng.uniform(1, 1.8), centre, rng.uniform(0.02, 0.3))
    edge = log_uniform(rng, 0.02, 0.5)
    body = np.clip((1 - radius) / edge + 0.5, 0, 1) * (1 - rng.uniform(0, 0.9) * radius.clip(max=1))
    field = np.log(_texture(rng, size, scale) + 1e-6)
    field = field / field.std() + rng.uniform(0, 0.8) * turbulence(rng, size, rng.uniform(2.4, 3.6), scale)
    height = (body * (1 + log_uniform(rng, 0.08, 0.5) * field)).clip(0)
    image = exponentiate(height / max(height.max(), 1e-30), log_uniform(rng, 10, 1e4))
    image = ndimage.gaussian_filter(image, rng.uniform(0.3, 1.2))
    return image / max(image.max(), 1e-30)


def extended_emission(rng: np.random.Generator, size: int, peak: float, floor: float, kind: str) -> Array:
    """The galaxies, clouds or background of a kind of sky. The brightest source reaches `peak`."""
    image = np.zeros((size, size))
    tile = min(size, TILE)
    if kind != "points":
        for index in range(1 + rng.poisson(min(size / 80, 3) + (size / 400) ** 2)):
            scale = log_uniform(rng, tile / 24 + 2, tile / (3 if size <= 128 else 4.5))
            margin = 0.1 if size <= 128 else 0.3
            source = (_cloud if kind == "clouds" else _extended_source)(
                rng, tile, scale, rng.uniform(margin, 1 - margin, 2) * tile
            )
            if size > tile:
                taper = np.minimum(1, 4 * np.hanning(tile))
                source *= np.outer(taper, taper)
            y, x = rng.integers(0, size - tile + 1, 2)
            height = log_uniform(rng, min(max(floor, peak / 1e3), peak), peak) if index else peak
            image[y : y + tile, x : x + tile] += source * height
    if kind == "filled":
        background = _texture(rng, size, size / 4)
        image += background / background.max() * peak * log_uniform(rng, 0.01, 1)
    return image


def add_halo(rng: np.random.Generator, image: Array, peak: float, floor: float, kind: str) -> None:
    """Give some skies a large, smooth source that is about as faint as `floor`."""
    size = len(image)
    if kind != "points" and rng.random() < 0.4:
        tile = min(size, TILE)
        scale = log_uniform(rng, tile / 12, tile / 3)
        radius = _radius(rng, size, scale, rng.uniform(0.25, 0.75, 2) * size, rng.uniform(0, 0.15))
        halo = np.exp(-(radius ** rng.uniform(1.3, 2.5))) * min(floor * log_uniform(rng, 0.1, 3), peak)
        image += halo * (1 - image / peak)


def procedural_sky(
    rng: np.random.Generator, size: int, peak: float, floor: float, kind: str = "mixed"
) -> Array:
    """A square sky whose brightest pixel is `peak`, with structure down to about `floor`.

    `kind` is one of `SKY_KINDS`: compact sources alone, extended ones alone, both, both on top of
    emission that fills the image, or compact sources among turbulent clouds.
    """
    image = extended_emission(rng, size, peak, floor, kind)
    if kind != "galaxies":
        # Sources of one field tend to share a width: that of the pixels, or of what smeared them.
        shared = log_uniform(rng, 0.2, 1.6) if rng.random() < 0.6 else None
        slope, faintest = rng.uniform(0.4, 1), min(floor * log_uniform(rng, 3, 60), peak)
        for index in range(1 + rng.poisson(size**2 * log_uniform(rng, 5e-5, 2e-3))):
            width = shared if shared and rng.random() < 0.85 else log_uniform(rng, 0.2, 3)
            limit = peak * max(1, 2 * np.pi * width**2)
            flux = min(faintest * (1 - rng.random()) ** (-1 / slope), limit * rng.uniform(0.3, 1))
            if index == 0 and (kind == "points" or rng.random() < 0.3):
                flux = limit
            _add_compact(rng, image, rng.uniform(0.02, 0.98, 2) * size, flux, width)
    image *= peak / max(image.max(), 1e-30)
    add_halo(rng, image, peak, floor, kind)
    return image.astype(np.float32)


def exponentiate(image: Array, dynamic_range: float) -> Array:
    """Stretch an image of peak 1 by x = (a^u - 1) / a, with `dynamic_range` as a."""
    return (dynamic_range**image - 1) / dynamic_range


def spectral_indices(rng: np.random.Generator, sky: Array) -> Array:
    """Alpha in S ~ nu^-alpha: 0.8 on average, varying smoothly, and steeper where the sky is faint."""
    field = turbulence(rng, max(sky.shape), 5, 200)[: sky.shape[0], : sky.shape[1]]
    faintness = np.log10(1e-4 + ndimage.gaussian_filter(sky.clip(0), 3) / max(sky.max(), 1e-30)) / -4
    return (0.5 + 0.6 * faintness + 0.2 * field).astype(np.float32)
