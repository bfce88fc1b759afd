"""The restoring beams of a grid store."""

from functools import partial

from pfb_airi.core import Beam
from pfb_airi.io import images
from pfb_airi.io.stores import GridStore
from pfb_airi.products.beams import fit_beam


def psf_beams(store: GridStore) -> dict[int, Beam]:
    """The beam of each band and, under `MFS`, of their combination. A band without data takes the latter."""
    beams = {
        band: fit_beam(psf, store.geometry.cell)
        for band, psf in images.with_mfs(store, partial(store.image, name="psf"))
        if band == images.MFS or store.bands[band].samples
    }
    combined = beams[images.MFS if images.MFS in beams else 0]
    return dict.fromkeys([*range(len(store.bands)), images.MFS], combined) | beams
