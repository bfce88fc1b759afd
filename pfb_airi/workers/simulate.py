"""`simulate`: a Measurement Set and the sky that it saw."""

import logging
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pfb_airi.core import ARCSEC, LIGHT_SPEED, Array, Geometry
from pfb_airi.data.blocks import gridding_bytes
from pfb_airi.defaults import default_cell
from pfb_airi.errors import InputError
from pfb_airi.io import images, ms_create
from pfb_airi.io.antennas import read_antennas
from pfb_airi.io.claims import current_claim
from pfb_airi.io.fits import Plane
from pfb_airi.io.names import after
from pfb_airi.operators.bands import band_edges
from pfb_airi.operators.gridder import Gridder
from pfb_airi.options.declare import flag
from pfb_airi.options.making import SimulateOptions
from pfb_airi.progress import progress
from pfb_airi.resources import available_threads, require_memory
from pfb_airi.simulation import arrays, faults, skies, truth
from pfb_airi.simulation.lifelike import FINE, LifelikeSky, lifelike_sky, with_line
from pfb_airi.simulation.observing import Sky, Track, observe
from pfb_airi.simulation.on_grid import OnGridSky
from pfb_airi.simulation.population import Population

log = logging.getLogger(__name__)
# Each part has random numbers of its own, so that the options of one leave the others as they were.
_STREAMS = ("array", "sky", "noise", "sensitivity", "interference", "line")


def _rng(options: SimulateOptions, stream: str) -> np.random.Generator:
    return np.random.default_rng(options.seed).spawn(len(_STREAMS))[_STREAMS.index(stream)]


def _is_lifelike(options: SimulateOptions) -> bool:
    return options.lifelike and options.sky is None


def _check(options: SimulateOptions) -> None:
    if abs(options.declination) > math.pi / 2:
        raise InputError("--declination must be between -90deg and 90deg")
    asked = {"points": options.points is not None, "outside": options.outside, "line": options.line}
    for name in filter(asked.get, asked):
        if not _is_lifelike(options):
            raise InputError(f"{flag(name)} needs a lifelike sky: leave out --sky and --lifelike false")


def planned_track(options: SimulateOptions) -> Track:
    if options.antennas:
        antennas = read_antennas(options.antennas)
    else:
        antennas = arrays.generate_antennas(
            _rng(options, "array"), options.layout, options.antenna_count, options.max_baseline
        )
    frequency = options.frequency + options.channel_width * np.arange(options.channels)
    return Track(antennas, options.declination, options.hours * 3600, options.integrations, frequency)


def _bands(options: SimulateOptions, track: Track) -> list[Array]:
    edges = band_edges(track.frequency, np.array([options.channel_width]), options.bands)
    return np.split(track.frequency, np.searchsorted(track.frequency, edges))


def _read_sky(path: Path, scale: float | None) -> tuple[Array, float | None]:
    plane = Plane.open(path)
    with suppress(InputError):  # a sky may have no unit
        if plane.per_beam:
            log.warning("%s is in Jy/beam; its values are taken as Jy/pixel", path)
    return np.nan_to_num(plane.read(), posinf=0, neginf=0), scale or plane.cell


def _population(options: SimulateOptions) -> Population:
    usual = 0 if options.kind == "galaxies" else min(options.size**2 // 1000, 1000)
    return Population(
        usual if options.points is None else options.points,
        options.paired_share,
        options.resolved_share,
        options.edge_share,
        options.outside,
        options.outside_distance,
    )


def true_sky(options: SimulateOptions) -> Sky:
    """The sky that `simulate` observes with these options."""
    track, rng, size = planned_track(options), _rng(options, "sky"), options.size
    fringe = LIGHT_SPEED / track.frequency[-1] / track.longest_baseline
    floor = max(options.noise / 6, options.peak * 1e-6, 1e-30)

    def geometry(height: int, width: int, cell: float | None) -> Geometry:
        return Geometry(width, height, cell or default_cell(fringe), track.observation.centre)

    if _is_lifelike(options):
        require_memory(
            150 * (FINE * size) ** 2, "making this sky", "use a smaller --size, or --lifelike false"
        )
        grid, middle = geometry(size, size, options.scale), float(track.frequency.mean())
        sky = lifelike_sky(
            rng, grid, middle, options.peak, floor, options.kind, _population(options), fringe / grid.cell
        )
        bandwidth = options.channels * options.channel_width
        return with_line(_rng(options, "line"), sky, options.line, bandwidth) if options.line else sky
    if options.sky:
        pixels, cell = _read_sky(options.sky, options.scale)
    else:
        require_memory(120 * size**2, "making this sky", "use a smaller --size")
        pixels = skies.procedural_sky(rng, size, max(options.peak, 1e-30), floor, options.kind)
        pixels, cell = pixels * (options.peak > 0), options.scale
    alpha = skies.spectral_indices(rng, pixels) if options.bands > 1 else np.zeros((1, 1), np.float32)
    return OnGridSky(geometry(pixels.shape[0], pixels.shape[1], cell), pixels, alpha, _bands(options, track))


def _faults(options: SimulateOptions, track: Track) -> faults.Faults:
    noise_rng, interference_rng = _rng(options, "noise"), _rng(options, "interference")
    shape = options.integrations, len(track.antennas.names)
    relative = faults.relative_noise(_rng(options, "sensitivity"), shape[1], options.sensitivity_ratio)
    return faults.Faults(
        gains=faults.drifting_gains(noise_rng, *shape, options.gain_error, options.phase_error),
        noise=options.noise * math.sqrt(2 * track.samples) * relative,
        spike_share=options.outliers,
        bursts=[faults.draw_burst(interference_rng, *shape, options.channels) for _ in range(options.bursts)],
        noise_rng=noise_rng,
        interference_rng=interference_rng,
    )


def run(options: SimulateOptions) -> dict[str, Any]:
    ms_create.check_replaceable(options.ms)
    prefix, claim = options.prefix or Path(str(options.ms).removesuffix(".ms")), current_claim()
    claim.hold(prefix, writing=True)
    claim.prefix = prefix
    images.check_writable(prefix, ["truth"], options.bands, *[truth.SOURCE_LIST] * _is_lifelike(options))
    _check(options)
    track = planned_track(options)
    bands, sky = _bands(options, track), true_sky(options)
    needed = 2 * gridding_bytes(sky.gridded_geometry, track.samples)
    require_memory(needed, "simulating this sky", "use a smaller one")
    accuracy = 1e-7 if options.noise < 1e-5 * sky.gridded_flux else 1e-5
    gridder = Gridder(sky.gridded_geometry, accuracy, options.threads or available_threads())
    with (
        images.replacing(prefix, ("truth",)) as stage,
        ms_create.creating(
            options.ms,
            track.antennas,
            track.observation,
            track.frequency,
            options.channel_width,
            track.duration,
        ) as table,
        progress("simulate", options.integrations, "integrations") as report,
    ):
        truth.write_images(stage, prefix, sky, track.observation, bands, options.channel_width)
        if isinstance(sky, LifelikeSky):
            truth.write_sources(stage, prefix, sky)
        for done, columns in observe(track, sky, _faults(options, track), gridder):
            start, rows = table.nrows(), len(columns["UVW"])
            table.addrows(rows)
            for name, values in columns.items():
                table.putcol(name, values, start, rows)
            report(done, "")
    if not _is_lifelike(options):
        claim.remove_stale(after(prefix, truth.SOURCE_LIST))
    size, scale = f"{sky.geometry.width}x{sky.geometry.height}", f"{sky.geometry.cell / ARCSEC:.9g}arcsec"
    log.info("wrote %d visibilities; image them with --size %s --scale %s", track.samples, size, scale)
    return {"size": size, "scale": scale, "visibilities": track.samples}
