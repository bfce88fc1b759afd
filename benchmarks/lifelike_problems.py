"""The problems of the validation suite, and making them."""

import json
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import pfb_airi
from pfb_airi.core import ARCSEC, LIGHT_SPEED
from pfb_airi.io.fits import read_cube
from pfb_airi.io.names import band_numbers, image_path
from pfb_airi.options.declare import build
from pfb_airi.options.making import SimulateOptions
from pfb_airi.simulation.lifelike import LifelikeSky
from pfb_airi.workers.simulate import true_sky

BASELINE, MIDDLE_FREQUENCY = 6000.0, 1.2e9  # metres and hertz


def pixel_scale(frequency: float, pixels_per_fringe: float) -> str:
    return f"{LIGHT_SPEED / frequency / BASELINE / pixels_per_fringe / ARCSEC:.3f}arcsec"


@dataclass(frozen=True)
class Problem:
    name: str
    kind: str
    size: int
    layout: str
    antennas: int
    hours: float
    weight: str
    pixels_per_fringe: float  # on the longest baseline, in the highest channel
    dynamic_range: float  # the brightest source over the naturally weighted noise
    bandwidth: float  # over the middle frequency
    bands: int = 1
    more: dict[str, Any] = field(default_factory=dict)  # options of `simulate`

    @property
    def label(self) -> str:
        return (
            f"{self.kind} {self.size}², {self.layout} {self.hours:g} h, {self.weight}, "
            f"{self.pixels_per_fringe:g} px, {self.dynamic_range:.0e}, {self.bandwidth:.0%}"
            + f" in {self.bands}"
            * (self.bands > 1)
        )

    def observation(self, seed: int) -> dict[str, Any]:
        """The options of `simulate`."""
        rng = np.random.default_rng([seed, *self.name.encode()])
        channels = 16 if self.bandwidth > 0.25 else max(self.bands, 4 if self.bandwidth > 0.03 else 2)
        width = self.bandwidth * MIDDLE_FREQUENCY / channels
        reach = width * (channels - 1) / 2
        return {
            "seed": int(rng.integers(2**31)),
            "kind": self.kind,
            "size": self.size,
            "scale": pixel_scale(MIDDLE_FREQUENCY + reach, self.pixels_per_fringe),
            "layout": self.layout,
            "antenna_count": self.antennas,
            "max_baseline": BASELINE,
            "declination": f"{rng.uniform(-75, -15):.0f}deg",
            "hours": self.hours,
            "integrations": int(6 + self.hours * (4 if channels > 8 else 8) * self.size / 256),
            "frequency": f"{MIDDLE_FREQUENCY - reach:.0f}Hz",
            "channel_width": f"{width:.0f}Hz",
            "channels": channels,
            "bands": self.bands,
            "peak": 1.0,
            "noise": 1 / self.dynamic_range,
        } | self.more


GAINS = {"gain_error": 0.003, "phase_error": "0.2deg"}
EVERYDAY = GAINS | {"outside": 2, "outliers": 2e-4, "bursts": 2, "sensitivity_ratio": 2}
# fmt: off
PROBLEMS = {problem.name: problem for problem in (
    Problem("plain",         "mixed",    256, "core",   40, 8,   "briggs 0",    4,   1e4, 0.02),
    Problem("faint",         "mixed",    192, "disc",   30, 6,   "natural",     3,   1e2, 0.05),
    Problem("deep",          "mixed",    256, "spiral", 40, 10,  "briggs 0",    4.5, 1e6, 0.01),
    Problem("coarse",        "mixed",    192, "disc",   36, 8,   "uniform",     2.2, 1e4, 0.02),
    Problem("fine",          "mixed",    256, "y",      27, 6,   "briggs 0.5",  6,   3e4, 0.05),
    Problem("galaxies",      "galaxies", 256, "core",   48, 4,   "briggs 0",    3,   1e3, 0.1),
    Problem("clouds",        "clouds",   256, "core",   44, 6,   "natural",     2.6, 1e4, 0.03),
    Problem("filled",        "filled",   192, "spiral", 36, 8,   "briggs -0.5", 3.5, 3e3, 0.02),
    Problem("snapshot",      "mixed",    256, "spiral", 36, 0.1, "briggs 0",    3.5, 3e3, 0.2),
    Problem("short",         "points",   192, "y",      27, 0.3, "natural",     4,   1e4, 0.01),
    Problem("crowded",       "points",   384, "disc",   44, 8,   "briggs -0.5", 3,   1e4, 0.05, 1,
            {"points": 1500}),
    Problem("pairs",         "points",   192, "core",   40, 6,   "briggs -0.5", 4,   3e4, 0.02, 1,
            {"points": 60, "paired_share": 0.5}),
    Problem("resolved",      "points",   192, "spiral", 36, 8,   "briggs 0",    3.3, 1e4, 0.02, 1,
            {"points": 60, "resolved_share": 0.7}),
    Problem("edges",         "mixed",    192, "y",      27, 8,   "briggs 0",    3,   3e4, 0.03, 1,
            {"points": 40, "edge_share": 0.4}),
    Problem("outside-near",  "mixed",    192, "disc",   36, 6,   "briggs 0",    3,   1e4, 0.05, 1,
            {"outside": 3, "outside_distance": 0.12}),
    Problem("outside-far",   "mixed",    256, "core",   36, 8,   "briggs -0.5", 3.5, 1e4, 0.1,  1,
            {"outside": 4, "outside_distance": 1.5}),
    Problem("spikes",        "mixed",    192, "core",   36, 4,   "briggs 0.5",  3,   3e3, 0.05, 1,
            {"outliers": 0.002}),
    Problem("bursts",        "clouds",   192, "y",      27, 6,   "briggs 0",    4,   1e3, 0.1,  1,
            {"bursts": 12}),
    Problem("uneven",        "mixed",    192, "spiral", 30, 6,   "natural",     3,   1e4, 0.02, 1,
            {"sensitivity_ratio": 100}),
    Problem("gains",         "mixed",    256, "disc",   30, 4,   "briggs 0",    3.5, 3e4, 0.05, 1, GAINS),
    Problem("wide",          "mixed",    256, "core",   36, 6,   "briggs 0",    3,   3e4, 0.6),
    Problem("wide-bands",    "mixed",    192, "spiral", 32, 8,   "briggs -0.5", 2.6, 1e5, 0.7,  8),
    Problem("faint-bands",   "clouds",   192, "y",      27, 1.5, "briggs 0.5",  3,   3e2, 0.35, 8),
    Problem("line",          "mixed",    192, "disc",   30, 6,   "briggs 0.5",  3,   1e3, 0.01, 12,
            {"line": 1.0}),
    Problem("everyday",      "mixed",    640, "core",   44, 6,   "briggs -0.5", 3,   3e4, 0.3,  1, EVERYDAY),
)}
# fmt: on


@dataclass(frozen=True)
class Made:
    """A problem in a folder."""

    problem: Problem
    stem: Path
    observation: dict[str, Any]
    noise: dict[int, float]  # the thermal rms of each band's image and of the MFS image, in Jy/beam

    @property
    def sky(self) -> LifelikeSky:
        return true_sky(build(SimulateOptions, {"ms": f"{self.stem}.ms"} | self.observation))


def _thermal_noise(
    problem: Problem, observation: dict[str, Any], folder: Path, threads: int | None
) -> list[float]:
    """The rms of images of the same noise, without the sky or the interference."""
    empty = observation | {"peak": 0, "line": 0, "outliers": 0, "bursts": 0, "kind": "points"}
    stem = folder / "noise"
    pfb_airi.simulate(ms=f"{stem}.ms", threads=threads, **empty)
    pfb_airi.init(ms=f"{stem}.ms", vis=f"{stem}.vis", bands=problem.bands, threads=threads)
    gridding = {"size": problem.size, "scale": observation["scale"], "weight": problem.weight}
    pfb_airi.grid(vis=f"{stem}.vis", grid=f"{stem}.grid", prefix=stem, threads=threads, **gridding)
    paths = [image_path(stem, "dirty", band, problem.bands) for band in band_numbers(problem.bands)]
    noise = [float(np.sqrt(np.mean(read_cube(path).astype(float) ** 2))) for path in paths]
    shutil.rmtree(folder)
    return noise


def make(problem: Problem, folder: Path, seed: int, threads: int | None) -> Made:
    """Simulate a problem, unless the folder already holds it with these options and this sky."""
    stem, observation = folder / f"seed{seed}" / problem.name, problem.observation(seed)
    flux = Made(problem, stem, observation, {}).sky.image(MIDDLE_FREQUENCY).sum()
    identity = {"observation": observation, "weight": problem.weight, "flux": f"{flux:.5g}"}
    kept = Path(f"{stem}.json")
    if not kept.exists() or json.loads(kept.read_text())["identity"] != identity:
        pfb_airi.simulate(ms=f"{stem}.ms", threads=threads, overwrite=True, **observation)
        noise = _thermal_noise(problem, observation, Path(f"{stem}-scratch"), threads)
        kept.write_text(json.dumps({"identity": identity, "noise": noise}, indent=1))
    noise = json.loads(kept.read_text())["noise"]
    return Made(problem, stem, observation, dict(zip(band_numbers(problem.bands), noise, strict=True)))
