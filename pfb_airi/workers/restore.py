"""`restore`: the model at the resolution of a Gaussian beam, plus the residual."""

import logging
import math
import time
from typing import Any

import numpy as np

from pfb_airi.core import ARCSEC, Beam
from pfb_airi.errors import InputError
from pfb_airi.io import images
from pfb_airi.io.fits import BEAM_UNIT, Plane, beam_cards, write_plane
from pfb_airi.io.stores import GridStore
from pfb_airi.options.imaging import RestoreOptions
from pfb_airi.products import beams
from pfb_airi.products.primary_beam import primary_beam
from pfb_airi.products.psf_beams import psf_beams
from pfb_airi.resources import available_threads

log = logging.getLogger(__name__)


def _open(options: RestoreOptions, store: GridStore, kind: str, band: int) -> Plane:
    path = images.image_path(options.prefix, kind, band, len(store.bands))
    if not path.exists():
        raise InputError(f"{path} is missing: run airi or usara with this prefix first")
    plane = Plane.open(path)
    plane.require_grid(store.geometry)
    if plane.header.get("GRIDID", store.fingerprint) != store.fingerprint:
        raise InputError(
            f"{path} was made from other data or settings than {store.path}: run the solver again"
        )
    return plane


def run(options: RestoreOptions) -> dict[str, Any]:
    started, store = time.perf_counter(), GridStore.open(options.grid)
    count, cell, threads = len(store.bands), store.geometry.cell, options.threads or available_threads()
    fitted, used = psf_beams(store), {}
    with images.replacing(options.prefix, ("image", "image-pb")) as stage:
        for band in [*range(count), images.MFS][: count + (count > 1)]:
            model, residual = (_open(options, store, kind, band) for kind in ("model", "residual"))
            beam = options.beam or fitted[band]
            if options.circular_beam:
                beam = Beam(*[math.sqrt(beam.major * beam.minor)] * 2)
            # The residual is in Jy per PSF; scaling it keeps faint emission's flux right at another beam.
            scale = np.float32(beam.area(cell) / fitted[band].area(cell))
            image = beams.restore(model.read(), beam, cell, threads) + scale * residual.read()
            used[band] = beam
            cards = {"BUNIT": BEAM_UNIT, **beam_cards(beam)}
            write_plane(
                stage(images.image_path(options.prefix, "image", band, count)), image, model.header, **cards
            )
            if options.primary_beam:
                image /= primary_beam(options.primary_beam, model, options.beam_cutoff)
                path = stage(images.image_path(options.prefix, "image-pb", band, count))
                write_plane(path, image, model.header, **cards, PBMODEL=options.primary_beam)
            name = "MFS" if band == images.MFS else f"band {band}"
            log.info(
                "%s: beam %.4g x %.4g arcsec at %.1f deg",
                name,
                beam.major / ARCSEC,
                beam.minor / ARCSEC,
                math.degrees(beam.angle),
            )
    return {"beams": [beam_cards(beam) for beam in used.values()], "seconds": time.perf_counter() - started}
