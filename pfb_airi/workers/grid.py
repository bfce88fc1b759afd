"""`grid`: imaging weights, the dirty image, the PSF, the operator norm and the noise level."""

import hashlib
import logging
import math
import time
from functools import partial
from typing import Any

from pfb_airi.cluster import Cluster, connect
from pfb_airi.core import ARCSEC, LIGHT_SPEED, Array, Geometry
from pfb_airi.data import measurement
from pfb_airi.data.blocks import gridding_bytes
from pfb_airi.data.measurement import Measurement
from pfb_airi.data.weights import weigh_band
from pfb_airi.defaults import default_cell
from pfb_airi.errors import InputError
from pfb_airi.io import images, stores
from pfb_airi.io.fits import BEAM_UNIT, beam_cards
from pfb_airi.io.spool import spooling
from pfb_airi.io.stores import GridStore, VisStore
from pfb_airi.operators.weighting import Weighting
from pfb_airi.options.declare import recorded
from pfb_airi.options.imaging import Gridding, GridOptions
from pfb_airi.products.psf_beams import psf_beams
from pfb_airi.progress import progress
from pfb_airi.resources import require_memory

log = logging.getLogger(__name__)
LARGEST_AUTOMATIC_SIZE = 4096


def choose_geometry(vis: VisStore, options: Gridding) -> Geometry:
    top = max(band.frequency + band.bandwidth / 2 for band in vis.bands)
    longest = vis.longest_baseline
    if options.max_uv:
        longest = min(longest, options.max_uv[0] * (1 if options.max_uv[1] else top / LIGHT_SPEED))
    if not (options.scale or longest):
        raise InputError("no baseline has a length on the sky, so there is nothing to image")
    cell = options.scale or default_cell(1 / longest)
    size = options.size
    if size is None:
        wavelength, dish = LIGHT_SPEED / vis.bands[0].frequency, vis.observation.dish
        field = min(1.5 * wavelength / dish, 1) if dish > 0 else 1
        # A few samples cannot map a whole primary beam, as in VLBI.
        side = min(
            field / cell, 4 * math.sqrt(sum(band.samples for band in vis.bands)), LARGEST_AUTOMATIC_SIZE
        )
        size = (max(128, 64 * math.ceil(side / 64)),) * 2
    if options.size is None or options.scale is None:
        log.info(
            "chose --size %dx%d --scale %.6garcsec from the uv coverage and the dish", *size, cell / ARCSEC
        )
    return Geometry(*size, cell, vis.observation.centre)


def _make_images(store: GridStore, cluster: Cluster | None, index: int, threads: int) -> tuple[Array, Array]:
    operator = Measurement.of(store, [index], cluster or Cluster(threads, threads))
    try:
        return operator.dirty(min(store.bands[index].accuracy, 1e-5)), operator.psf(1e-5, store.geometry)
    finally:
        measurement.release()


def run(options: GridOptions) -> dict[str, Any]:
    started = time.perf_counter()
    vis = VisStore.open(options.vis)
    stores.check_replaceable(options.grid, stores.GRID)
    images.check_writable(options.prefix, ("dirty", "psf"), len(vis.bands))
    geometry = choose_geometry(vis, options)
    needed = gridding_bytes(geometry, max(band.samples for band in vis.bands)) * (options.workers or 1)
    require_memory(
        needed,
        f"gridding {geometry.width} x {geometry.height} pixels",
        "use a smaller --size or fewer --workers",
    )
    scheme, robust = options.weight
    robust = options.robust if robust is None else robust
    weighting = Weighting(geometry, scheme, robust, options.taper, options.min_uv, options.max_uv)
    fingerprint = hashlib.sha256(repr([vis.fingerprint, weighting]).encode()).hexdigest()[:16]
    with (
        connect(options.threads, options.workers, options.scheduler) as cluster,
        images.replacing(options.prefix, ("dirty", "psf")) as stage,
        progress("grid", len(vis.bands), "bands") as report,
    ):
        path = stage(options.grid)
        with stores.writing(path, "w") as file:
            bands = [
                weigh_band(vis, index, weighting, file, cluster.threads) for index in range(len(vis.bands))
            ]
        store = GridStore(path, fingerprint, vis.observation, bands, geometry)
        usable = [index for index, band in enumerate(bands) if band.samples]
        if not usable:
            raise InputError(
                "no visibility is left: the uv range or the taper excludes them all, or the pixels are too "
                "coarse (the longest baseline needs --scale under "
                f"{0.5 / max(vis.longest_baseline, 1) / ARCSEC:.3g}arcsec)"
            )
        outer, inner = cluster.divide(len(usable))
        # Workers read the weights from the store meanwhile, so images wait in a file of their own.
        with spooling(path.parent, geometry.shape) as waiting:
            made = outer.map(partial(_make_images, store, inner), usable)
            for index, (dirty, psf) in zip(usable, made, strict=True):
                band = bands[index]
                waiting[index, "dirty"], waiting[index, "psf"] = dirty, psf
                log.info(
                    "band %d: %.6g MHz, dirty peak %.5g Jy/beam, thermal rms %.3g Jy/beam, L %.4g, noise "
                    "level %.3g Jy/pixel",
                    index,
                    band.frequency / 1e6,
                    dirty.max(),
                    band.image_noise,
                    band.operator_norm,
                    band.noise_level,
                )
                report(index + 1, "")
            with stores.writing(path, "r+") as file:
                for index in usable:
                    for name in ("dirty", "psf"):
                        stores.write_image(file, index, name, waiting[index, name])
                stores.describe(
                    file, stores.GRID, fingerprint, store.description() | {"options": recorded(options)}
                )
        beams = psf_beams(store)
        for kind in ("dirty", "psf"):
            image_of = partial(store.image, name=kind)
            images.write_bands(
                stage,
                options.prefix,
                kind,
                store,
                image_of,
                lambda i: {"BUNIT": BEAM_UNIT} | beam_cards(beams[i]),
            )
    return store.description() | {"seconds": time.perf_counter() - started}
