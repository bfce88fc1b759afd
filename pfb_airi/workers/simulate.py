"""`simulate`: a Measurement Set and the sky that it saw."""

import logging
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from pfb_airi.core import ARCSEC, LIGHT_SPEED, Array, Direction, Geometry, Visibilities
from pfb_airi.data.blocks import block_samples, gridding_bytes
from pfb_airi.errors import InputError
from pfb_airi.io import images, ms_create
from pfb_airi.io.antennas import DEFAULT_DIAMETER, read_antennas
from pfb_airi.io.claims import current_claim
from pfb_airi.io.fits import MODEL_UNIT, Plane, make_header, write_plane
from pfb_airi.io.ms_create import Antennas
from pfb_airi.io.stores import Observation
from pfb_airi.operators.bands import band_edges
from pfb_airi.operators.gridder import Gridder
from pfb_airi.options.making import SimulateOptions
from pfb_airi.progress import progress
from pfb_airi.resources import available_threads, require_memory
from pfb_airi.simulation import arrays, skies

log = logging.getLogger(__name__)
LATITUDE, EARTH_RADIUS = math.radians(-30), 6.372e6  # the site of a generated array
TRANSIT = 5097513600.0  # MJD seconds
SIDEREAL_RATE = 7.2921159e-5  # radians a second
TRANSIT_ANGLE = math.tau * (
    0.7790572732640 + 1.00273781191135448 * (TRANSIT / 86400 - 51544.5)
)  # of the Earth


def _antennas(options: SimulateOptions, rng: np.random.Generator) -> Antennas:
    if options.antennas:
        return read_antennas(options.antennas)
    count = options.antenna_count
    offsets = arrays.generate_layout(rng, options.layout, count, options.max_baseline)
    site = EARTH_RADIUS * np.array([math.cos(LATITUDE), 0, math.sin(LATITUDE)])
    return Antennas(
        site + arrays.equatorial(offsets, LATITUDE),
        [DEFAULT_DIAMETER] * count,
        [f"A{i:03d}" for i in range(count)],
    )


def _sky(options: SimulateOptions, rng: np.random.Generator) -> tuple[Array, float | None]:
    """The sky in the first band, and the cell that its file gives."""
    if options.sky is None:
        require_memory(120 * options.size**2, "making this sky", "use a smaller --size")
        floor = max(options.noise / 6, options.peak * 1e-6, 1e-30)
        return skies.procedural_sky(rng, options.size, max(options.peak, 1e-30), floor, options.kind) * (
            options.peak > 0
        ), None
    plane = Plane.open(options.sky)
    with suppress(InputError):  # a sky may have no unit
        if plane.per_beam:
            log.warning("%s is in Jy/beam; its values are taken as Jy/pixel", options.sky)
    return np.nan_to_num(plane.read(), posinf=0, neginf=0), options.scale or plane.cell


def _gains(options: SimulateOptions, rng: np.random.Generator, antennas: int) -> Array:
    """[integration, antenna], drifting over a thirtieth of the track."""
    drift = rng.standard_normal((2, options.integrations, antennas))
    drift = ndimage.gaussian_filter1d(drift, max(options.integrations / 30, 0.1), axis=1)
    amplitude, phase = drift / drift.std()
    return ((1 + options.gain_error * amplitude) * np.exp(1j * options.phase_error * phase)).astype(
        np.complex64
    )


def run(options: SimulateOptions) -> dict[str, Any]:
    ms_create.check_replaceable(options.ms)
    prefix, claim = options.prefix or Path(str(options.ms).removesuffix(".ms")), current_claim()
    claim.hold(prefix, writing=True)
    claim.prefix = prefix
    images.check_writable(prefix, ["truth"], options.bands)
    if abs(options.declination) > math.pi / 2:
        raise InputError("--declination must be between -90deg and 90deg")
    array_rng, sky_rng, rng = np.random.default_rng(options.seed).spawn(3)
    antennas = _antennas(options, array_rng)
    first, second = np.triu_indices(len(antennas.names), 1)
    frequency = options.frequency + options.channel_width * np.arange(options.channels)
    edges = band_edges(frequency, np.array([options.channel_width]), options.bands)
    bands = np.split(np.arange(options.channels), np.searchsorted(frequency, edges))
    longest = np.linalg.norm(antennas.positions[first] - antennas.positions[second], axis=1).max()
    sky, cell = _sky(options, sky_rng)
    cell = (
        options.scale or cell or float(f"{LIGHT_SPEED / frequency[-1] / longest / 3 / ARCSEC:.2g}") * ARCSEC
    )
    longitude = math.atan2(*antennas.positions.mean(axis=0)[1::-1])
    centre = Direction((TRANSIT_ANGLE + longitude) % math.tau, options.declination)
    geometry = Geometry(sky.shape[1], sky.shape[0], cell, centre)
    samples = options.integrations * len(first) * options.channels
    require_memory(2 * gridding_bytes(geometry, samples), "simulating this sky", "use a smaller one")
    interval = options.hours * 3600 / options.integrations
    seconds = (np.arange(options.integrations) - (options.integrations - 1) / 2) * interval
    observation = Observation(
        centre, centre, "SIMULATED", "simulated sky", TRANSIT + seconds[0] - interval / 2
    )
    alpha = skies.spectral_indices(sky_rng, sky) if options.bands > 1 else np.zeros((1, 1), np.float32)
    planes = [
        sky * np.float32(frequency[band].mean() / frequency[bands[0]].mean()) ** -alpha for band in bands
    ]
    gains, sigma = _gains(options, rng, len(antennas.names)), options.noise * math.sqrt(2 * samples)
    gridder = Gridder(
        geometry, 1e-7 if options.noise < 1e-5 * sky.sum() else 1e-5, options.threads or available_threads()
    )
    step = max(1, block_samples(geometry) // (2 * len(first) * options.channels))
    with (
        images.replacing(prefix, ("truth",)) as stage,
        ms_create.creating(
            options.ms, antennas, observation, frequency, options.channel_width, options.hours * 3600
        ) as table,
        progress("simulate", options.integrations, "integrations") as report,
    ):
        for index, (band, plane) in enumerate(zip(bands, planes, strict=True)):
            header = make_header(
                geometry, observation, frequency[band].mean(), len(band) * options.channel_width
            )
            write_plane(
                stage(images.image_path(prefix, "truth", index, len(bands))), plane, header, BUNIT=MODEL_UNIT
            )
        for start in range(0, options.integrations, step):
            times = slice(start, start + step)
            uvw = arrays.track(
                antennas.positions, SIDEREAL_RATE * seconds[times] - longitude, centre.dec
            ).reshape(-1, 3)
            rows = len(uvw)
            signal = np.hstack(
                [
                    gridder.predict(
                        plane, Visibilities(uvw, frequency[band], np.ones((rows, len(band)), bool))
                    )
                    for band, plane in zip(bands, planes, strict=True)
                ],
                dtype=np.complex64,
            )
            signal *= (gains[times][:, first] * gains[times][:, second].conj()).reshape(-1, 1)
            data = rng.standard_normal((*signal.shape, 4), np.float32).view(np.complex64)
            data *= sigma
            data += signal[..., None]
            time = np.repeat(TRANSIT + seconds[times], len(first))
            columns = {
                "DATA": data,
                "FLAG": np.zeros(data.shape, bool),
                "UVW": uvw,
                "ANTENNA1": np.resize(first, rows),
                "ANTENNA2": np.resize(second, rows),
                "SCAN_NUMBER": np.ones(rows, np.int32),
                "STATE_ID": np.full(rows, -1),
                "SIGMA": np.full((rows, 2), sigma or 1.0),
                "WEIGHT": np.full((rows, 2), (sigma or 1.0) ** -2),
                **dict.fromkeys(("TIME", "TIME_CENTROID"), time),
                **dict.fromkeys(("INTERVAL", "EXPOSURE"), np.full(rows, interval)),
            }
            table.addrows(rows)
            for name, values in columns.items():
                table.putcol(name, values, start * len(first), rows)
            report(min(start + step, options.integrations), "")
    scale = f"{cell / ARCSEC:.9g}arcsec"
    log.info(
        "wrote %d visibilities; image them with --size %dx%d --scale %s",
        samples,
        geometry.width,
        geometry.height,
        scale,
    )
    return {"size": f"{geometry.width}x{geometry.height}", "scale": scale, "visibilities": samples}
