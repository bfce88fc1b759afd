"""What a set of bands measures together: its noise, its channels and its spatial frequencies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Band
from pfb_airi.data.blocks import Samples
from pfb_airi.data.measurement import Measurement
from pfb_airi.data.reweighting import Reweighting
from pfb_airi.io.stores import GridStore


def _shares(bands: Sequence[Band]) -> Array:
    weights = np.array([band.mfs_weight for band in bands])
    return weights / weights.sum()


def _norms(bands: Sequence[Band]) -> tuple[Array, Array]:
    """Each band's part in the norm of the joint Hessian, and in that of the joint noise's covariance."""
    signal = _shares(bands) * [band.operator_norm for band in bands]
    return signal, 2 * (signal * [band.noise_level for band in bands]) ** 2


def joint_band(bands: Sequence[Band]) -> Band:
    """The figures of bands that are imaged together. The sum of their norms bounds the joint norm."""
    if len(bands) == 1:
        return bands[0]
    shares, (signal, noise) = _shares(bands), _norms(bands)
    edges = [band.frequency + side * band.bandwidth / 2 for band in bands for side in (-1, 1)]
    return Band(
        frequency=float(shares @ [band.frequency for band in bands]),
        bandwidth=max(edges) - min(edges),
        samples=sum(band.samples for band in bands),
        operator_norm=float(signal.sum()),
        noise_level=math.sqrt(noise.sum() / 2) / float(signal.sum()),
        image_noise=sum(band.mfs_weight for band in bands) ** -0.5,
        noise_is_bound=any(band.noise_is_bound for band in bands),
        accuracy=max(min(band.accuracy for band in bands) / math.sqrt(len(bands)), 1e-7),
        shortest_baseline=min(band.shortest_baseline for band in bands),
        w_rms=math.sqrt(shares @ [band.w_rms**2 for band in bands]),
    )


def joint_image(store: GridStore, bands: Sequence[int], name: str) -> Array:
    """One of the store's images, such as `dirty` or `signal_density`, for these bands together."""
    facts = [store.bands[band] for band in bands]
    signal, noise = _norms(facts)
    weights = {"signal_density": signal, "noise_density": noise}.get(name, _shares(facts))
    total: Any = 0
    for band, weight in zip(bands, weights / weights.sum(), strict=True):
        total += store.image(band, name) * np.float32(weight)
    return total


@dataclass(frozen=True, eq=False)
class Channels:
    frequency: Array
    weight: Array  # the imaging weight of each
    highest: float  # the highest spatial frequency along either axis of the image, in cycles per pixel

    @property
    def range(self) -> tuple[float, float]:
        """The lowest and the highest frequency that has data."""
        used = self.frequency[self.weight > 0]
        return float(used.min()), float(used.max())

    @staticmethod
    def of(measurement: Measurement) -> Channels:
        geometry = measurement.store.geometry
        found = list(measurement.map(partial(_channels, measurement.weights, min(geometry.radius, 1))))
        frequency, weight = (np.concatenate([block[index] for block in found]) for index in (0, 1))
        return Channels(frequency, weight, max(block[2] for block in found) * geometry.cell)


def _channels(weights: Reweighting, radius: float, samples: Samples, _: int) -> tuple[Array, Array, float]:
    weighted = weights.of(samples)
    frequency, channel = np.unique(samples.frequency, return_inverse=True)
    sums = weighted.weight.sum(axis=0, dtype=float) if len(samples.frequency) == 1 else weighted.weight
    # Away from the centre, the w-term adds to the frequency at which a fringe crosses the pixels.
    metres = np.abs(weighted.uvw[:, :2]).max(axis=1) + radius * np.abs(weighted.uvw[:, 2])
    highest = metres[weighted.weight.any(axis=1)].max(initial=0) * weighted.frequency[-1] / LIGHT_SPEED
    return frequency, np.bincount(channel.ravel(), sums.ravel()), float(highest)
