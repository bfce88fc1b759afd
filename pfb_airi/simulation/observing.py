"""A track across the meridian, and the rows of a Measurement Set that it gives."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pfb_airi.core import DAY, Array, Direction
from pfb_airi.data.blocks import block_samples
from pfb_airi.io.ms_create import Antennas
from pfb_airi.io.stores import Observation
from pfb_airi.operators.gridder import Gridder
from pfb_airi.simulation import arrays
from pfb_airi.simulation.faults import Faults
from pfb_airi.simulation.lifelike import LifelikeSky
from pfb_airi.simulation.on_grid import OnGridSky

Sky = LifelikeSky | OnGridSky
TRANSIT = 5097513600.0  # MJD seconds
SIDEREAL_RATE = 7.2921159e-5  # radians a second
EARTH_ANGLE = math.tau * (0.7790572732640 + 1.00273781191135448 * (TRANSIT / DAY - 51544.5))  # at transit


@dataclass(frozen=True)
class Track:
    antennas: Antennas
    declination: float
    duration: float  # seconds
    integrations: int
    frequency: Array  # [channel]

    @property
    def pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(len(self.antennas.names), 1)

    @property
    def samples(self) -> int:
        return self.integrations * len(self.pairs[0]) * len(self.frequency)

    @property
    def longest_baseline(self) -> float:
        """In metres."""
        first, second = (self.antennas.positions[antenna] for antenna in self.pairs)
        return float(np.linalg.norm(first - second, axis=1).max())

    @property
    def longitude(self) -> float:
        return math.atan2(*self.antennas.positions.mean(axis=0)[1::-1])

    @property
    def observation(self) -> Observation:
        centre = Direction((EARTH_ANGLE + self.longitude) % math.tau, self.declination)
        return Observation(centre, centre, "SIMULATED", "simulated sky", TRANSIT - self.duration / 2)


def observe(
    track: Track, sky: Sky, faults: Faults, gridder: Gridder
) -> Iterator[tuple[int, dict[str, Array]]]:
    """The main table's columns, a block of rows at a time, each with the number of integrations done."""
    first, second = track.pairs
    interval = track.duration / track.integrations
    step = max(1, block_samples(gridder.geometry) // (2 * len(first) * len(track.frequency)))
    for start in range(0, track.integrations, step):
        times = range(start, min(start + step, track.integrations))
        seconds = (np.array(times) - (track.integrations - 1) / 2) * interval
        hour_angles = SIDEREAL_RATE * seconds - track.longitude
        uvw = arrays.track(track.antennas.positions, hour_angles, track.declination).reshape(-1, 3)
        data, rows = faults.observe(sky.visibilities(uvw, track.frequency, gridder), times), len(uvw)
        sigma = np.tile(faults.sigma[:, None], (len(times), 2))
        columns = {
            "DATA": data,
            "FLAG": np.zeros(data.shape, bool),
            "UVW": uvw,
            "ANTENNA1": np.resize(first, rows),
            "ANTENNA2": np.resize(second, rows),
            "SCAN_NUMBER": np.ones(rows, np.int32),
            "STATE_ID": np.full(rows, -1),
            "SIGMA": sigma,
            "WEIGHT": sigma**-2,
            **dict.fromkeys(("TIME", "TIME_CENTROID"), np.repeat(TRANSIT + seconds, len(first))),
            **dict.fromkeys(("INTERVAL", "EXPOSURE"), np.full(rows, interval)),
        }
        yield times.stop, columns
