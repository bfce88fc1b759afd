"""`grid`: imaging weights, the dirty image, the PSF, the operator norm and the noise level."""

import hashlib
import logging
import math
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pfb_airi.cluster import Cluster, connect
from pfb_airi.core import ARCSEC, LIGHT_SPEED, Array, Band, Beam, Geometry
from pfb_airi.errors import InputError
from pfb_airi.io import images, stores
from pfb_airi.io.fits import BEAM_UNIT, beam_cards
from pfb_airi.io.stores import GridStore, VisStore
from pfb_airi.operators import coverage
from pfb_airi.operators.norm import NormMeter
from pfb_airi.operators.weighting import Weighting
from pfb_airi.options.declare import recorded
from pfb_airi.options.imaging import Gridding, GridOptions
from pfb_airi.products.beams import fit_beam
from pfb_airi.progress import progress
from pfb_airi.resources import require_memory
from pfb_airi.workers import measurement
from pfb_airi.workers.measurement import Measurement

log = logging.getLogger(__name__)
WEIGHTING_SAMPLES = 2**20  # handled at once
PIXELS_PER_FRINGE = 3.0
LARGEST_AUTOMATIC_SIZE = 4096


def choose_geometry(vis: VisStore, options: Gridding) -> Geometry:
    top = max(band.frequency + band.bandwidth / 2 for band in vis.bands)
    longest = vis.longest_baseline
    if options.max_uv:
        longest = min(longest, options.max_uv[0] * (1 if options.max_uv[1] else top / LIGHT_SPEED))
    if not (options.scale or longest):
        raise InputError("no baseline has a length on the sky, so there is nothing to image")
    cell = options.scale or float(f"{1 / (PIXELS_PER_FRINGE * longest) / ARCSEC:.2g}") * ARCSEC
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


def _weigh(vis: VisStore, index: int, weighting: Weighting, file: Any, threads: int) -> Band:
    """Write the band's imaging weights, which sum to 1, and find all that follows from them."""
    band, cell = vis.bands[index], weighting.geometry.cell
    runs = stores.band_rows(vis.path, index, WEIGHTING_SAMPLES)
    density, aliased = np.zeros(weighting.cell_count), 0
    for run in runs:
        cells, weight, outside = weighting.locate(stores.read_weights(vis.path, run))
        np.add.at(density, cells.ravel(), weight.ravel().astype(float))
        aliased += outside
    if aliased:
        log.warning("band %d: dropped %d visibilities on baselines too long for the pixels", index, aliased)
    filled = np.flatnonzero(density)
    factors = weighting.factors(density) if filled.size else density
    u, v = weighting.cell_frequencies(filled)
    factor = factors[filled] * weighting.tapered(np.hypot(u, v) / cell)
    # These are the spectra of H and of the noise in a gradient step, cell by cell.
    signal, noise = density[filled] * factor, density[filled] * factor**2
    if (total := signal.sum()) < 1e-20 * density.sum() or not filled.size:
        return replace(band, samples=0)
    meters = []
    for values in (signal, noise):
        density[filled] = values / values.max()
        meters.append(NormMeter(weighting, density.astype(np.float32)))
    signal, noise = signal / total, noise / total**2

    weight_sum = variance = power = w_square = 0.0
    count, part, shortest = 0, None, math.inf
    for run in runs:
        samples = stores.read_weights(vis.path, run)
        cells, natural, _ = weighting.locate(samples)
        per_metre = samples.frequency / LIGHT_SPEED
        factor = factors[cells] / np.float32(total)
        if weighting.taper:
            factor *= weighting.tapered(np.outer(np.hypot(*samples.uvw[:, :2].T), per_metre))
        weight = natural * factor
        if run.start == 0:
            rows = max(other.stop for other in runs if other.part == run.part)
            part = stores.create_part(file, run.part, rows, samples.frequency, with_data=False)
        row_weight = weight @ np.ones(run.channels, np.float32)
        stores.write_rows(
            part, run.start, replace(samples, uvw=samples.uvw * (row_weight > 0)[:, None], weight=weight)
        )
        meters[0].add(samples, cells, weight)
        meters[1].add(samples, cells, squared := weight * factor)
        count += int(np.count_nonzero(weight))
        weight_sum += float(row_weight.sum(dtype=float))
        variance += float(squared.sum(dtype=float)) / 2
        power += float((weight * np.abs(stores.read_data(vis.path, run)) ** 2).sum(dtype=float))
        w_square += float(row_weight @ samples.uvw[:, 2] ** 2) * per_metre[-1] ** 2
        shortest = min(
            shortest, float(np.hypot(*samples.uvw[row_weight > 0, :2].T).min(initial=np.inf) * per_metre[0])
        )
    if weighting.taper:  # the taper was summed at the cells' middles, so the weights are off a little
        for name in {run.part for run in runs}:
            file[name]["weight"].attrs["scale_factor"] = 1 / weight_sum

    signal_norm = meters[0].norm(threads)
    natural = weighting.scheme == "natural" and not weighting.taper
    noise_norm = signal_norm * variance * 2 / weight_sum if natural else meters[1].norm(threads)
    for name, values in (("signal_density", signal / signal_norm), ("noise_density", noise / noise_norm)):
        stores.write_image(file, index, name, coverage.uv_density(u, v, values), ("v", "u"))
    image_noise = math.sqrt(variance) / weight_sum
    return replace(
        band,
        samples=count,
        weight_sum=float(total * weight_sum),
        operator_norm=signal_norm / weight_sum,
        noise_level=math.sqrt(noise_norm / 2) / signal_norm,
        image_noise=image_noise,
        accuracy=float(
            np.clip(image_noise / math.sqrt(power) / (100 if band.noise_is_bound else 1), 1e-7, 1e-4)
        ),
        w_rms=math.sqrt(w_square),
        shortest_baseline=shortest,
    )


def _make_images(
    store: GridStore, vis: Path, cluster: Cluster | None, index: int, threads: int
) -> tuple[Array, Array]:
    operator = Measurement(store.path, index, store.geometry, cluster or Cluster(threads, threads))
    try:
        return operator.dirty(vis, min(store.bands[index].accuracy, 1e-5)), operator.psf(1e-5)
    finally:
        measurement.release()


def run(options: GridOptions) -> dict[str, Any]:
    started = time.perf_counter()
    vis = VisStore.open(options.vis)
    stores.check_replaceable(options.grid, stores.GRID)
    geometry = choose_geometry(vis, options)
    needed = measurement.gridding_bytes(geometry, max(band.samples for band in vis.bands)) * (
        options.workers or 1
    )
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
            bands = [_weigh(vis, index, weighting, file, cluster.threads) for index in range(len(vis.bands))]
        store = GridStore(path, fingerprint, vis.observation, bands, geometry)
        usable = [index for index, band in enumerate(bands) if band.samples]
        if not usable:
            raise InputError(
                "no visibility is left: the uv range or the taper excludes them all, or the pixels are too "
                f"coarse (the longest baseline needs --scale under {0.5 / max(vis.longest_baseline, 1) / ARCSEC:.3g}arcsec)"
            )
        outer, inner = cluster.divide(len(usable))
        # Workers read the weights from the store meanwhile, so images wait in a file of their own.
        with tempfile.TemporaryFile(dir=path.parent) as waiting:
            made = outer.map(partial(_make_images, store, vis.path, inner), usable)
            for index, (dirty, psf) in zip(usable, made, strict=True):
                band = bands[index]
                waiting.write(dirty.data)
                waiting.write(psf.data)
                log.info(
                    "band %d: %.6g MHz, dirty peak %.5g Jy/beam, thermal rms %.3g Jy/beam, L %.4g, noise level %.3g Jy/pixel",
                    index,
                    band.frequency / 1e6,
                    dirty.max(),
                    band.image_noise,
                    band.operator_norm,
                    band.noise_level,
                )
                report(index + 1, "")
            waiting.seek(0)
            with stores.writing(path, "r+") as file:
                for index in usable:
                    for name in ("dirty", "psf"):
                        plane = np.frombuffer(waiting.read(4 * geometry.pixels), np.float32)
                        stores.write_image(file, index, name, plane.reshape(geometry.shape))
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


def psf_beams(store: GridStore) -> dict[int, Beam]:
    """The beam of each band and, under `MFS`, of their combination. A band without data takes the latter."""
    beams = {
        band: fit_beam(psf, store.geometry.cell)
        for band, psf in images.with_mfs(store, partial(store.image, name="psf"))
        if band == images.MFS or store.bands[band].samples
    }
    combined = beams[images.MFS if images.MFS in beams else 0]
    return dict.fromkeys([*range(len(store.bands)), images.MFS], combined) | beams
