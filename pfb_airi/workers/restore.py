"""`restore`: the model at the resolution of a Gaussian beam, plus the residual."""

import logging
import math
import time
from typing import Any

from astropy.io.fits import Header

from pfb_airi.core import ARCSEC, Array, Beam
from pfb_airi.errors import InputError
from pfb_airi.io import images
from pfb_airi.io.finding import require_same_solution
from pfb_airi.io.fits import BEAM_UNIT, MODEL_UNIT, NOISE_AREA, Plane, beam_cards, read_cube, write_plane
from pfb_airi.io.stores import GridStore
from pfb_airi.options.imaging import RestoreOptions
from pfb_airi.products import beams
from pfb_airi.products.primary_beam import beam_power, blank_below, check_choice, check_pointings
from pfb_airi.products.psf_beams import psf_beams
from pfb_airi.products.saved_model import SavedModel, open_saved
from pfb_airi.resources import available_threads

log = logging.getLogger(__name__)


def _read(options: RestoreOptions, store: GridStore, kind: str, band: int) -> tuple[Plane, Array, Header]:
    """The model or the residual of a band, its pixels, and a header for images that are made from it."""
    path = images.image_path(options.prefix, kind, band, len(store.bands))
    if not path.exists():
        raise InputError(f"{path} is missing: run airi or usara with this prefix first")
    plane, header = Plane.open(path), images.band_header(store, band)
    unit = MODEL_UNIT if kind == "model" else BEAM_UNIT
    # A file that still has the header we wrote is read directly, since astropy.wcs is slow to import.
    if not (unchanged := plane.is_written_as(header, store.geometry.shape, unit)):
        plane.require_grid(store.geometry)
        if plane.per_beam != (unit == BEAM_UNIT):
            raise InputError(f"{path} has BUNIT {plane.header['BUNIT']!r}, but a {kind} is in {unit}")
    if plane.header.get("GRIDID", store.fingerprint) != store.fingerprint:
        raise InputError(
            f"{path} was made from other data or settings than {store.path}: run the solver again"
        )
    header.extend(plane.notes(), unique=True)
    return plane, read_cube(path)[0] if unchanged else plane.read(), header


def run(options: RestoreOptions) -> dict[str, Any]:
    started, store = time.perf_counter(), GridStore.open(options.grid)
    count, cell, threads = len(store.bands), store.geometry.cell, options.threads or available_threads()
    check_choice(options.primary_beam)
    check_pointings(options.primary_beam, store.observation)
    fitted, used = psf_beams(store), {}
    known: SavedModel | None = None
    with images.replacing(options.prefix, ("image", "image-pb")) as stage:
        for band in [*range(count), images.MFS][: count + (count > 1)]:
            model, pixels, header = _read(options, store, "model", band)
            other, residual, _ = _read(options, store, "residual", band)
            require_same_solution(model, other)
            beam = options.beam or fitted[band]
            if options.circular_beam:
                beam = Beam(*[math.sqrt(beam.major * beam.minor)] * 2)
            cards: dict[str, Any] = {"BUNIT": BEAM_UNIT, **beam_cards(beam)}
            if beam != fitted[band]:
                residual = beams.smooth(residual, fitted[band], beam, cell, threads)
                cards[NOISE_AREA] = beams.noise_area(fitted[band], beam), "[beams] of correlated noise"
            if saved := open_saved([model], known):
                known, pixels = saved, saved.diffuse(model)
                residual += beams.restore_components(saved.components(model), beam, cell, pixels.shape)
            image, used[band] = beams.restore(pixels, beam, cell, threads) + residual, beam
            write_plane(
                stage(images.image_path(options.prefix, "image", band, count)), image, header, **cards
            )
            if options.primary_beam:
                pointing, frequency = store.observation.pointing, header["CRVAL3"]
                power = beam_power(options.primary_beam, store.geometry, pointing, frequency)
                image /= blank_below(power, options.beam_cutoff, options.primary_beam)
                path = stage(images.image_path(options.prefix, "image-pb", band, count))
                write_plane(path, image, header, **cards, PBMODEL=options.primary_beam)
            name = "MFS" if band == images.MFS else f"band {band}"
            log.info(
                "%s: beam %.4g x %.4g arcsec at %.1f deg",
                name,
                beam.major / ARCSEC,
                beam.minor / ARCSEC,
                math.degrees(beam.angle),
            )
    return {"beams": [beam_cards(beam) for beam in used.values()], "seconds": time.perf_counter() - started}
