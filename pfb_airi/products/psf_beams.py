"""The restoring beams of a grid store."""

from functools import partial

import numpy as np

from pfb_airi.core import Beam
from pfb_airi.io import images
from pfb_airi.io.stores import GridStore
from pfb_airi.products.beams import enclosing, fit_beam

# A channel whose beam is this much wider than those of three quarters of the channels is nearly flagged.
OUTLYING = 1.2


def psf_beams(store: GridStore) -> dict[int, Beam]:
    """The beam of each band and, under `MFS`, of their combination. A band without data takes the latter."""
    beams = {
        band: fit_beam(psf, store.geometry.cell)
        for band, psf in images.with_mfs(store, partial(store.image, name="psf"))
        if band == images.MFS or store.bands[band].samples
    }
    combined = beams[images.MFS if images.MFS in beams else 0]
    return dict.fromkeys([*range(len(store.bands)), images.MFS], combined) | beams


def common_beam(store: GridStore, beams: dict[int, Beam]) -> Beam:
    """One that encloses the bands' beams, but for a few that are far wider than their frequency explains."""
    used = [(beams[index], band.frequency) for index, band in enumerate(store.bands) if band.samples]
    widths = np.array([(beam.major * frequency, beam.minor * frequency) for beam, frequency in used])
    usual = (widths <= OUTLYING * np.percentile(widths, 75, axis=0, method="higher")).all(axis=1)
    return enclosing([used[index][0] for index in np.flatnonzero(usual)])
