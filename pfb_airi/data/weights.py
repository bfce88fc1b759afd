"""Writing one band's data and imaging weights to a grid store, and finding all that follows from them."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Band, Visibilities
from pfb_airi.io import stores
from pfb_airi.io.store_parts import GridPart
from pfb_airi.io.stores import Rows, VisStore
from pfb_airi.operators import coverage
from pfb_airi.operators.norm import NormMeter
from pfb_airi.operators.weighting import Weighting

log = logging.getLogger(__name__)
CHUNK_SAMPLES = 2**20


@dataclass
class _Sums:
    """Over the samples, with their imaging weights."""

    samples: int = 0
    weight: float = 0.0
    variance: float = 0.0  # of the dirty image
    power: float = 0.0  # of the data
    w_square: float = 0.0
    shortest: float = math.inf

    def add(self, samples: Visibilities, noise_weight: Array, data: Array) -> None:
        weight, per_metre = samples.weight, samples.frequency / LIGHT_SPEED
        by_row = weight.sum(axis=1)
        self.samples += int(np.count_nonzero(weight))
        self.weight += float(by_row.sum(dtype=float))
        self.variance += float(noise_weight.sum(dtype=float)) / 2
        self.power += float((weight * np.abs(data) ** 2).sum(dtype=float))
        self.w_square += float((by_row * samples.uvw[:, 2] ** 2).sum() * per_metre[-1] ** 2)
        length = np.hypot(*samples.uvw[by_row > 0, :2].T).min(initial=np.inf)
        self.shortest = min(self.shortest, float(length * per_metre[0]))


def _natural_density(vis: VisStore, index: int, runs: list[Rows], weighting: Weighting) -> Array:
    density, aliased = np.zeros(weighting.cell_count), 0
    for run in runs:
        cells, weight, outside = weighting.locate(stores.read_weights(vis.path, run))
        np.add.at(density, cells.ravel(), weight.ravel().astype(float))
        aliased += outside
    if aliased:
        log.warning("band %d: dropped %d visibilities on baselines too long for the pixels", index, aliased)
    return density


def _write(
    vis: VisStore, runs: list[Rows], weighting: Weighting, factors: Array, meters: list[NormMeter], file: Any
) -> _Sums:
    sums = _Sums()
    for run in runs:
        samples = stores.read_weights(vis.path, run)
        cells, natural, _ = weighting.locate(samples)
        factor = factors[cells]
        if weighting.taper:
            factor *= weighting.tapered(
                np.outer(np.hypot(*samples.uvw[:, :2].T), samples.frequency / LIGHT_SPEED)
            )
        samples = replace(samples, weight=natural * factor)
        if run.start == 0:
            part = GridPart(file, vis, run)
        data = stores.read_data(vis.path, run)
        part.write(run, data, samples.weight, natural)
        noise_weight = samples.weight * factor
        for meter, weight in zip(meters, (samples.weight, noise_weight), strict=False):
            meter.add(samples, cells, weight)
        sums.add(samples, noise_weight, data)
    return sums


def weigh_band(vis: VisStore, index: int, weighting: Weighting, file: Any, threads: int) -> Band:
    """The stored weights sum to 1."""
    band, runs = vis.bands[index], stores.band_rows(vis.path, index, CHUNK_SAMPLES)
    density = _natural_density(vis, index, runs, weighting)
    if not (filled := np.flatnonzero(density)).size:
        return replace(band, samples=0)
    factors, (u, v) = weighting.factors(density), weighting.cell_frequencies(filled)
    factor = factors[filled] * weighting.tapered(np.hypot(u, v) / weighting.geometry.cell)
    if (total := float((density[filled] * factor).sum())) < 1e-20 * density.sum():
        return replace(band, samples=0)
    # The spectra of H and of the noise in a gradient step, cell by cell. Natural weights make them alike.
    spectra = [density[filled] * (factor / total) ** power for power in (1, 2)]
    meters = []
    for values in spectra[: 1 if weighting.scheme == "natural" and not weighting.taper else 2]:
        density[filled] = values / values.max()
        meters.append(NormMeter(weighting, density.astype(np.float32)))
    del density

    sums = _write(vis, runs, weighting, factors / np.float32(total), meters, file)
    if weighting.taper:  # it was summed at the cells' middles, so the weights' sum is a little off
        for name in {run.part for run in runs}:
            file[name]["weight"].attrs["scale_factor"] = 1 / sums.weight
    signal_norm = meters[0].norm(threads)
    noise_norm = meters[1].norm(threads) if meters[1:] else signal_norm / total
    for name, values in (("signal", spectra[0] / signal_norm), ("noise", spectra[1] / noise_norm)):
        stores.write_image(file, index, f"{name}_density", coverage.uv_density(u, v, values), ("v", "u"))
    image_noise = math.sqrt(sums.variance) / sums.weight
    accuracy = image_noise / math.sqrt(sums.power) / (100 if band.noise_is_bound else 1)
    return replace(
        band,
        samples=sums.samples,
        weight_sum=total * sums.weight,
        operator_norm=signal_norm / sums.weight,
        noise_level=math.sqrt(noise_norm / 2) / signal_norm,
        image_noise=image_noise,
        accuracy=float(np.clip(accuracy, 1e-7, 1e-4)),
        shortest_baseline=sums.shortest,
        w_rms=math.sqrt(sums.w_square),
    )
