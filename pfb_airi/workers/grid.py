"""`grid`: imaging weights, the dirty image, the PSF, the operator norm and the noise level."""

import hashlib
import logging
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from pfb_airi.cluster import Cluster, connect
from pfb_airi.core import ARCSEC, Array, Band, Geometry
from pfb_airi.data import measurement
from pfb_airi.data.blocks import gridding_bytes
from pfb_airi.data.measurement import Measurement
from pfb_airi.data.mosaic import Pointings
from pfb_airi.data.polarised import check_stokes, to_sensitivity_of_i
from pfb_airi.data.weights import BandWriter
from pfb_airi.defaults import briggs_parameter
from pfb_airi.errors import InputError
from pfb_airi.io import images, stores
from pfb_airi.io.atomic import Stage
from pfb_airi.io.fits import BEAM_UNIT, beam_cards
from pfb_airi.io.image_writer import ImageWriter, check_cube
from pfb_airi.io.spool import spooling
from pfb_airi.io.stores import GridStore, VisStore
from pfb_airi.operators.weighting import Weighting
from pfb_airi.options.declare import recorded
from pfb_airi.options.imaging import Gridding, GridOptions
from pfb_airi.products.default_grid import default_geometry, longest_baseline
from pfb_airi.products.primary_beam import check_pointings
from pfb_airi.products.psf_beams import psf_beams
from pfb_airi.progress import MOST_LOGGED, progress
from pfb_airi.resources import require_memory

log = logging.getLogger(__name__)
KINDS = ("dirty", "psf", "sensitivity")  # of image; the last is for mosaics


def mosaic_beam(vis: VisStore, options: Gridding) -> str | None:
    """The primary beam that the operator applies to each pointing; None unless the data are a mosaic."""
    if vis.observation.pointings == 1:
        return None
    check_pointings(options.primary_beam, vis.observation)
    choice = (options.primary_beam or "auto").lower()
    return choice if choice != "none" and vis.sets else None


def _pointings(vis: VisStore, beam: str | None) -> Pointings | None:
    return Pointings.of(vis.sets, beam, vis.bands[0].frequency) if beam else None


def _weighting(options: Gridding, geometry: Geometry) -> Weighting:
    scheme, robust = options.weight[0], briggs_parameter(options.weight, options.robust)
    return Weighting(geometry, scheme, robust, options.taper, options.min_uv, options.max_uv)


def choose_geometry(vis: VisStore, options: Gridding) -> Geometry:
    pointings = _pointings(vis, mosaic_beam(vis, options))
    longest = longest_baseline(vis, options.max_uv, options.taper)
    return default_geometry(
        vis, partial(_weighting, options), longest, pointings, options.size, options.scale
    )


def _make_images(store: GridStore, cluster: Cluster | None, index: int, threads: int) -> dict[str, Array]:
    operator = Measurement.of(store, [index], cluster or Cluster(threads, threads))
    try:
        made = {"sensitivity": operator.mosaic.sensitivity} if operator.mosaic else {}
        return made | {"dirty": operator.dirty(), "psf": operator.psf(1e-5, store.geometry)}
    finally:
        measurement.release()


def _add_images(given: GridStore, cluster: Cluster, description: dict[str, Any]) -> None:
    """Make the bands' images, and finish the store."""
    store, names = given.whole, KINDS[: 2 + bool(given.primary_beam)]
    usable = [index for index, band in enumerate(store.bands) if band.samples]
    logged = usable[: len(given.bands) if len(given.bands) <= MOST_LOGGED else 1]
    outer, inner = cluster.divide(len(usable))
    # Workers read the weights from the store meanwhile, so images wait in a file of their own.
    with (
        spooling(store.path.parent, store.geometry.shape) as waiting,
        progress("grid", len(store.bands), "bands") as report,
    ):
        results = outer.map_images(
            partial(_make_images, store, inner), usable, len(usable), store.geometry.pixels
        )
        for index, made in zip(usable, results, strict=True):
            for name, image in made.items():
                waiting[index, name] = image
            band = store.bands[index]
            log.log(
                logging.INFO if index in logged and index < len(given.bands) else logging.DEBUG,
                "band %d: %.6g MHz, dirty peak %.5g Jy/beam, which is %.0f times the thermal noise of %.3g "
                "Jy/beam",
                index,
                band.frequency / 1e6,
                made["dirty"].max(),
                made["dirty"].max() / band.image_noise,
                band.image_noise,
            )
            report(index + 1, "")
        with stores.writing(store.path, "r+") as file:
            for index, name in product(usable, names):
                stores.write_image(file, index, name, waiting[index, name])
            stores.describe(file, stores.GRID, store.fingerprint, description)


def _dirty(store: GridStore, stokes: str, band: int) -> Array:
    return store.whole.image(store.band_of(band, stokes), "dirty") * to_sensitivity_of_i(store, band, stokes)


def _write_images(stage: Stage, prefix: Path, store: GridStore) -> None:
    beams = psf_beams(store)
    with ImageWriter(stage, prefix, store) as writer:
        sources = [("dirty", stokes, partial(_dirty, store, stokes)) for stokes in store.stokes]
        for kind, stokes, image_of in [*sources, ("psf", None, partial(store.image, name="psf"))]:
            for band, image in images.with_mfs(store, image_of):
                writer.write(kind, band, image, stokes, BUNIT=BEAM_UNIT, **beam_cards(beams[band]))
        for band, image in (
            images.with_mfs(store, partial(store.image, name="sensitivity")) if store.primary_beam else ()
        ):
            writer.write("sensitivity", band, image, None, BUNIT="", BTYPE="Sensitivity")


def _write_weights(writer: BandWriter, stokes: str) -> tuple[list[Band], list[Band]]:
    """The bands of Stokes I, and those of the other parameters."""
    count, written = len(writer.vis.bands), list[Band]()
    for letter in "I" + stokes.removeprefix("I"):
        written += (own := [writer.write(index, letter, len(written) + index) for index in range(count)])
        if letter == "I" and not any(band.samples for band in own):
            raise InputError(
                "no visibility is left: the uv range or the taper excludes them all, or the pixels are too "
                "coarse (the longest baseline needs --scale under "
                f"{0.5 / max(writer.vis.longest_baseline, 1) / ARCSEC:.3g}arcsec)"
            )
        if not any(band.samples for band in own):
            raise InputError(f"--stokes {stokes}: the correlations that give Stokes {letter} are all flagged")
        if lacking := [index for index in range(count) if written[index].samples and not own[index].samples]:
            log.warning(
                "bands %s have no unflagged Stokes %s, so their images of it are zero", lacking, letter
            )
    if writer.aliased:
        log.warning("dropped %d visibilities on baselines too long for the pixels", writer.aliased)
    return written[:count], written[count:]


def run(options: GridOptions) -> dict[str, Any]:
    started = time.perf_counter()
    vis = VisStore.open(options.vis)
    stores.check_replaceable(options.grid, stores.GRID)
    images.check_writable(options.prefix, KINDS, len(vis.bands), stokes=options.stokes, cube=options.cube)
    check_stokes(vis, options.stokes)
    if options.cube:
        check_cube(vis.bands)
    geometry, beam = choose_geometry(vis, options), mosaic_beam(vis, options)
    if pointings := _pointings(vis, beam):
        models = ", ".join(dict.fromkeys(item.model for item in pointings.beams))
        log.info("a mosaic of %d pointings, with the primary beam %s", len(pointings.beams), models)
    elif vis.observation.pointings > 1:
        log.warning("joining %d pointings without their primary beams", vis.observation.pointings)
    needed = gridding_bytes(geometry, max(band.samples for band in vis.bands)) * (options.workers or 1)
    require_memory(
        needed,
        f"gridding {geometry.width} x {geometry.height} pixels",
        "use a smaller --size or fewer --workers",
        options.memory,
    )
    weighting = _weighting(options, geometry)
    settings = [vis.fingerprint, weighting, options.stokes, options.cube, beam]
    fingerprint = hashlib.sha256(repr(settings).encode()).hexdigest()[:16]
    with (
        connect(options.threads, options.workers, options.scheduler) as cluster,
        images.replacing(options.prefix, KINDS) as stage,
    ):
        path = stage(options.grid)
        with stores.writing(path, "w") as file:
            writer = BandWriter(vis, file, weighting, pointings, cluster.threads)
            bands, polarised = _write_weights(writer, options.stokes)
        products = options.stokes, options.cube, beam, polarised
        store = GridStore(path, fingerprint, vis.observation, bands, geometry, *products, recorded(options))
        _add_images(store, cluster, store.description() | {"options": store.options})
        _write_images(stage, options.prefix, store)
    return store.description() | {"seconds": time.perf_counter() - started}
