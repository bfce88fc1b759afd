"""Runs whose files are written directly from known skies, with no solver."""

from dataclasses import replace

import numpy as np
from conftest import ARCSEC, CELL, SIZE

from pfb_airi.core import Band, Direction, Geometry
from pfb_airi.io import images, stores
from pfb_airi.io.claims import Claim, claiming
from pfb_airi.io.fits import BEAM_UNIT, MODEL_UNIT
from pfb_airi.io.image_writer import ImageWriter
from pfb_airi.io.stores import GridStore, Observation

CENTRE = Direction(5.3, -0.9)
REST = 1.001e9


def gaussian(width, x=SIZE // 2, y=SIZE // 2, size=SIZE):
    """Of peak 1, with a full width in pixels."""
    rows, columns = np.mgrid[:size, :size]
    return np.exp(-4 * np.log(2) * ((columns - x) ** 2 + (rows - y) ** 2) / width**2)


def make_store(path, widths=(3.0,), start=1e9, step=1e5, noise=1e-3, observed=None, **products):
    """A grid store with a Gaussian PSF of each of these widths in pixels; 0 makes a band without data."""
    observation = replace(Observation(CENTRE, CENTRE, "VLA", start=5e9, dish=25.0), **observed or {})
    bands = [
        Band(f, step, 100 * bool(width), image_noise=noise, lowest=f - step / 2, highest=f + step / 2)
        for f, width in zip((start + step * np.arange(len(widths))).tolist(), widths, strict=True)
    ]
    store = GridStore(path, "made", observation, bands, Geometry(SIZE, SIZE, CELL, CENTRE), **products)
    with stores.writing(path, "w") as file:
        for band in np.flatnonzero(widths).tolist():
            stores.write_image(file, band, "psf", gaussian(widths[band]))
        stores.describe(file, stores.GRID, store.fingerprint, store.description())
    return store


def write_run(prefix, store, kinds, widths=None, **cards):
    """`kinds` gives [band, y, x] for each kind, or for each pair of a kind and a Stokes parameter."""
    keys = {key: (key, "I") if isinstance(key, str) else key for key in kinds}
    cleared = {kind for kind, _ in keys.values()} | set(images.DERIVED)
    with (
        claiming(Claim(prefix)),
        images.replacing(prefix, cleared) as stage,
        ImageWriter(stage, prefix, store) as writer,
    ):
        for key, (kind, stokes) in keys.items():
            unit = {"residual": BEAM_UNIT, "sensitivity": ""}.get(kind, MODEL_UNIT)
            for band, image in images.with_mfs(store, np.array(kinds[key], np.float32).__getitem__):
                degrees = (widths[band] or 3.0 if widths and band >= 0 else 3.0) * CELL / ARCSEC / 3600
                own = {"BMAJ": degrees, "BMIN": degrees, "BPA": 0.0, "BANDNUM": (band, "its number")}
                if kind == "model-pb":
                    own["PBMODEL"] = store.primary_beam
                writer.write(kind, band, image, stokes, BUNIT=unit, RUNID="run", **own | cards)
    return prefix
