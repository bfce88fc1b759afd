"""Where training skies come from: the procedural generator, or a folder of FITS images."""

from functools import partial
from pathlib import Path

import numpy as np

from pfb_airi.core import Array
from pfb_airi.defaults import SKY_KINDS
from pfb_airi.errors import InputError
from pfb_airi.io.fits import read_cube
from pfb_airi.simulation.skies import (
    add_halo,
    exponentiate,
    extended_emission,
    log_uniform,
    procedural_sky,
    turbulence,
)
from pfb_airi.training.problems import SkyMaker

KIND_SHARES = (0.16, 0.22, 0.28, 0.07, 0.27)  # of `SKY_KINDS`
EXTENDED_ONLY, FAINT_FIELD = 0.5, 0.2  # shares of the skies


def _faint_field(rng: np.random.Generator, size: int) -> Array:
    """Emission near or under the noise level that covers much of the image."""
    outline = turbulence(rng, size, rng.uniform(4, 7), size * log_uniform(rng, 0.5, 3)) + rng.uniform(
        -0.5, 1.2
    )
    texture = turbulence(rng, size, rng.uniform(2, 4.5), log_uniform(rng, 10, 200))
    field = (outline / log_uniform(rng, 0.1, 2)).clip(0, 1) * np.exp(log_uniform(rng, 0.1, 1) * texture)
    return field * log_uniform(rng, 0.03, 3)


def procedural(rng: np.random.Generator, size: int, peak: float, faint_share: float = FAINT_FIELD) -> Array:
    """A sky in units of the noise level. Some have no compact sources, as when the solver has fitted them."""
    kind = str(rng.choice(SKY_KINDS, p=KIND_SHARES))
    if rng.random() < EXTENDED_ONLY:
        sky = extended_emission(rng, size, peak, 1.0, kind)
        sky *= peak / max(sky.max(), 1e-30)
        add_halo(rng, sky, peak, 1.0, kind)
    else:
        sky = procedural_sky(rng, size, peak, 1.0, kind)
    if rng.random() < faint_share:
        sky = sky + _faint_field(rng, size).clip(max=peak) * (1 - sky / peak)
    return sky.astype(np.float32)


def _patch(images: list[Array], rng: np.random.Generator, size: int, peak: float) -> Array:
    image = np.rot90(images[rng.integers(len(images))], int(rng.integers(4)))[:: rng.choice([1, -1])]
    y, x = (rng.integers(max(1, side - size + 1)) for side in image.shape)
    patch = image[y : y + size, x : x + size]
    patch = np.pad(patch, [((size - side) // 2, (size - side + 1) // 2) for side in patch.shape])
    return (patch * (peak / max(patch.max(), 1e-3))).astype(np.float32)


def fits_files(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.name.lower().endswith((".fits", ".fit", ".fts", ".fits.gz")) and not path.name.startswith(".")
    )


def from_folder(folder: Path, exponentiation: float) -> SkyMaker:
    """Random crops, flips and turns of the folder's images, each first brought to a peak of 1."""
    images = []
    for path in fits_files(folder):
        image = np.nan_to_num(read_cube(path)[0], posinf=0).clip(0)
        if not image.any():
            raise InputError(f"{path} has no positive pixel")
        image /= image.max()
        images.append(exponentiate(image, exponentiation) if exponentiation > 1 else image)
    if not images:
        raise InputError(f"{folder} holds no FITS images")
    return partial(_patch, images)
