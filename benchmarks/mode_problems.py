"""A lifelike observation for each mode of imaging, with its true sky."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from lifelike_problems import pixel_scale

import pfb_airi
from pfb_airi.core import LIGHT_SPEED, Array, Direction
from pfb_airi.io import ms_create
from pfb_airi.io.ms_tables import open_table
from pfb_airi.operators import rephase
from pfb_airi.operators.gridder import Gridder
from pfb_airi.operators.primary_beam import PrimaryBeam
from pfb_airi.options.declare import build
from pfb_airi.options.making import SimulateOptions
from pfb_airi.simulation.lifelike import LifelikeSky
from pfb_airi.simulation.skies import turbulence
from pfb_airi.workers.simulate import planned_track, true_sky

NOISE = 2e-5  # Jy/beam, with natural weights and all the data of one pointing
COPIED = ("UVW", "ANTENNA1", "ANTENNA2", "TIME", "TIME_CENTROID", "INTERVAL", "EXPOSURE", "SCAN_NUMBER")


@dataclass(frozen=True)
class Mode:
    name: str
    size: int
    channels: int
    channel_width: float
    integrations: int
    ours: dict[str, Any] = field(default_factory=dict)  # options of `image`
    theirs: str = ""  # WSClean's
    faults: dict[str, Any] = field(default_factory=dict)  # more options of `simulate`


JOINED = "-channels-out 8 -join-channels -fit-spectral-pol 4"
GAINS = {"gain_error": 0.03, "phase_error": "3deg"}
MODES = {
    mode.name: mode
    for mode in (
        Mode("continuum", 1024, 16, 30e6, 240, theirs=JOINED, faults={"outside": 2, "outliers": 1e-4}),
        Mode("selfcal", 512, 4, 4e6, 240, {"selfcal": "complex"}, faults=GAINS),
        Mode("polarisation", 512, 4, 4e6, 240, {"stokes": "IQUV"}, "-pol IQUV"),
        Mode("cube", 256, 64, 5e4, 60, {"bands": "all", "cube": True}, "-channels-out 64", {"line": 0.1}),
        Mode("mosaic", 512, 4, 4e6, 60, {"primary_beam": "gaussian"}),
    )
}


def _scaled(sky: LifelikeSky, compact: Array, extended: Array) -> LifelikeSky:
    sources = replace(sky.sources, flux=sky.sources.flux * compact)
    return replace(sky, sources=sources, emission=sky.emission * extended)


class Observed:
    """Makes a mode's Measurement Sets in a folder. `skies` has the true one of each Stokes parameter."""

    def __init__(self, mode: Mode, folder: Path, seed: int, shrink: int) -> None:
        self.mode, self.size, self.rng = mode, mode.size // shrink, np.random.default_rng(seed)
        self.scale = pixel_scale(1e9 + mode.channels * mode.channel_width, 3.5)
        self.stem = folder / f"{mode.name}-{self.size}-{seed}"
        given = mode.faults | {
            "ms": f"{self.stem}.ms",
            "size": self.size,
            "scale": self.scale,
            "channels": mode.channels,
            "channel_width": f"{mode.channel_width}Hz",
            "integrations": mode.integrations // shrink,
            "peak": 0.3,
            "noise": NOISE,
            "seed": seed,
        }
        pfb_airi.simulate(overwrite=True, **given)
        options = build(SimulateOptions, given)
        self.track, self.skies, self.sets = planned_track(options), {"I": true_sky(options)}, [given["ms"]]
        with open_table(Path(given["ms"])) as table:
            self.rows = {name: table.getcol(name) for name in COPIED}
        if mode.name == "polarisation":
            self._polarise()
        if mode.name == "mosaic":
            self._point_around()

    def _visibilities(self, sky: LifelikeSky) -> Array:
        return sky.visibilities(self.rows["UVW"], self.track.frequency, Gridder(sky.gridded_geometry, 1e-6))

    def _write(self, name: str, signal: Array, uvw: Array, centre: Direction, dish: float) -> str:
        """`signal` is [row, channel, correlation]. Noise is added to it."""
        track, path, sigma = (
            self.track,
            Path(f"{self.stem}-{name}.ms"),
            NOISE * math.sqrt(2 * self.track.samples),
        )
        antennas = replace(track.antennas, diameters=[dish] * len(track.antennas.names))
        observation = replace(track.observation, centre=centre, pointing=centre)
        count, _, correlations = signal.shape
        columns = self.rows | {
            "UVW": uvw,
            "DATA": (signal + sigma * self.rng.standard_normal((*signal.shape, 2)) @ [1, 1j]).astype(
                np.complex64
            ),
            "FLAG": np.zeros(signal.shape, bool),
            "SIGMA": np.full((count, correlations), sigma),
            "WEIGHT": np.full((count, correlations), sigma**-2),
        }
        window = track.frequency, self.mode.channel_width, track.duration
        with ms_create.creating(path, antennas, observation, *window, cross_hands=correlations == 4) as table:
            table.addrows(count)
            for column, values in columns.items():
                table.putcol(column, values)
        return str(path)

    def _polarise(self) -> None:
        """Each compact source has its own fractions, and those of the extended emission are turbulent."""
        total = self.skies["I"]
        for stokes, share in (("Q", 0.08), ("U", 0.08), ("V", 0.005)):
            fractions = (
                self.rng.standard_normal(len(total.sources)),
                turbulence(self.rng, 2 * self.size, 4, 60),
            )
            self.skies[stokes] = _scaled(total, *(share * values for values in fractions))
        i, q, u, v = map(self._visibilities, self.skies.values())
        signal = np.stack([i + q, u + 1j * v, u - 1j * v, i - q], axis=-1)
        centre, dish = self.track.observation.centre, self.track.antennas.diameters[0]
        self.sets = [self._write("hands", signal, self.rows["UVW"], centre, dish)]

    def _point_around(self) -> None:
        """Seven pointings of dishes whose beam, at half power, is two fifths of the image wide."""
        sky, frequency, self.sets = self.skies["I"], float(self.track.frequency.mean()), []
        centre, width = sky.geometry.centre, 0.4 * self.size * sky.geometry.cell
        dish, fine = (
            1.13 * LIGHT_SPEED / frequency / width,
            np.ogrid[: len(sky.emission), : len(sky.emission)],
        )
        for number in range(7):
            offset = (
                0.55
                * width
                * bool(number)
                * np.array([np.cos(number * np.pi / 3), np.sin(number * np.pi / 3)])
            )
            pointing = rephase.direction_of(np.array([*offset, 1]) @ centre.axes(), centre.frame)
            beam = PrimaryBeam.choose("gaussian", "", pointing, dish)
            places = (sky.geometry, sky.sources.x, sky.sources.y), (sky.gridded_geometry, fine[1], fine[0])
            signal = self._visibilities(
                _scaled(sky, *(beam.power(beam.offsets(*own), frequency) for own in places))
            )
            uvw = self.rows["UVW"]
            if number:
                uvw, phase = rephase.rephase(uvw, self.track.frequency, rephase.rotation(centre, pointing))
                signal = signal * phase
            self.sets.append(self._write(str(number), np.stack([signal] * 2, axis=-1), uvw, pointing, dish))
