"""Where training skies come from: the procedural generator, or a folder of FITS images."""

from functools import partial
from pathlib import Path

import numpy as np

from pfb_airi.core import Array
from pfb_airi.defaults import SKY_KINDS
from pfb_airi.errors import InputError
from pfb_airi.io.fits import read_cube
from pfb_airi.simulation.skies import exponentiate, procedural_sky
from pfb_airi.training.problems import SkyMaker


def procedural(rng: np.random.Generator, size: int, peak: float) -> Array:
    return procedural_sky(rng, size, peak, 1.0, str(rng.choice(SKY_KINDS, p=[0.22, 0.22, 0.28, 0.05, 0.23])))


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
