"""Skies like real ones, with sources between pixels and spectra, and how a run is compared with them."""

from dataclasses import dataclass

import numpy as np
import pytest
from astropy.table import Table
from conftest import CELL, SIZE, C, cosines, direct_sum, observe, read

BOTH = pytest.mark.parametrize("algorithm", ["airi", "usara"])
REFERENCE = 1e9
WIDE_BAND = {"start": 7e8, "step": 8e7, "channels": 8, "extent": 800.0}


@dataclass(frozen=True)
class Source:
    x: float
    y: float
    flux: float  # Jy at `REFERENCE`
    alpha: float = 0.0
    width: float = 0.0  # standard deviation in pixels

    def at(self, frequency):
        return self.flux * (frequency / REFERENCE) ** -self.alpha


def visibilities(window, sources, size=SIZE):
    """[row, channel]."""
    uvw, frequency = window["UVW"], window.frequency
    cycles = np.outer(np.hypot(*uvw[:, :2].T), frequency) / C * CELL
    parts = (
        direct_sum(uvw, frequency, cosines([(source.x, source.y, 1)], size))
        * source.at(frequency)
        * np.exp(-2 * (np.pi * source.width * cycles) ** 2)
        for source in sources
    )
    return sum(parts, np.zeros(cycles.shape))


def observed(sources, size=SIZE, **observation):
    window = observe([], **{"antennas": 16} | observation)
    window["DATA"] += visibilities(window, sources, size)[..., None]
    return window


def points(prefix):
    return Table.read(f"{prefix}-points.ecsv")


def nearest(table, source):
    assert len(table), "no source was fitted"
    return table[np.argmin(np.hypot(table["x"] - source.x, table["y"] - source.y))]


def assert_measured(prefix, sources, errors=4):
    """Each source is in the table, with its place and flux within that many of their stated errors."""
    table = points(prefix)
    for source in sources:
        row, flux = nearest(table, source), source.at(table.meta["reference_frequency"])
        for name, value in (("x", source.x), ("y", source.y), ("flux", flux)):
            assert row[name] == pytest.approx(value, abs=errors * row[f"{name}_error"]), (name, source)
        assert max(row["x_error"], row["y_error"], row["flux_error"] / flux) < 0.05


def assert_noise_limited(imager, prefix):
    """Every band's residual is like noise: within 15% in rms, and with no peak of six times that."""
    assert imager.summary["converged"]
    for band in (bands := imager.summary["bands"]):
        residual = read(prefix, f"{band['band']:04d}-residual" if len(bands) > 1 else "residual")
        assert residual.std() / band["thermal_rms"] < 1.15
        assert np.abs(residual).max() / band["thermal_rms"] < 6


def with_spikes(window, count, height=20.0):
    """Interference in single samples, which are not flagged."""
    rng, (rows, channels, _) = np.random.default_rng(3), window["DATA"].shape
    row, channel = np.divmod(rng.choice(rows * channels, count, replace=False), channels)
    window["DATA"][row, channel] += height * np.exp(2j * np.pi * rng.random((count, 1)))
    return window
