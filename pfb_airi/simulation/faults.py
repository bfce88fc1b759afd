"""What an array adds to the sky's signal: gain errors, thermal noise and interference."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from pfb_airi.core import Array
from pfb_airi.simulation.skies import log_uniform

SPIKE_SIZES, BURST_SIZES = (10, 300), (5, 100)  # in units of a sample's noise


def drifting_gains(
    rng: np.random.Generator, integrations: int, antennas: int, amplitude_error: float, phase_error: float
) -> Array:
    """[integration, antenna], drifting over a thirtieth of the track."""
    drift = rng.standard_normal((2, integrations, antennas))
    drift = ndimage.gaussian_filter1d(drift, max(integrations / 30, 0.1), axis=1)
    amplitude, phase = drift / drift.std()
    return ((1 + amplitude_error * amplitude) * np.exp(1j * phase_error * phase)).astype(np.complex64)


def relative_noise(rng: np.random.Generator, antennas: int, ratio: float) -> Array:
    """Each baseline's noise, when the worst antenna has `ratio` times that of the best.

    The mean weight is 1, so a naturally weighted image is as deep as with equal antennas.
    """
    first, second = np.triu_indices(antennas, 1)
    noise = rng.permutation(np.geomspace(1, ratio, antennas))
    variance = noise[first] * noise[second]
    return np.sqrt(variance * np.mean(1 / variance))


@dataclass(frozen=True)
class Burst:
    integrations: range
    baselines: Array
    channels: slice
    size: float  # in units of a sample's noise


def draw_burst(rng: np.random.Generator, integrations: int, antennas: int, channels: int) -> Burst:
    """Interference in up to a quarter of the channels, at one antenna or among a third of them."""
    first, second = np.triu_indices(antennas, 1)
    hit = rng.permutation(antennas)[: max(2, antennas // 3)]
    if rng.random() < 0.5:
        baselines = (first == hit[0]) | (second == hit[0])
    else:
        baselines = np.isin(first, hit) & np.isin(second, hit)
    start, length = rng.integers(integrations), rng.integers(1, 2 + integrations // 20)
    lowest, width = rng.integers(channels), rng.integers(1, max(2, 1 + channels // 4))
    return Burst(
        range(start, start + length),
        np.flatnonzero(baselines),
        slice(lowest, lowest + width),
        log_uniform(rng, *BURST_SIZES),
    )


@dataclass(frozen=True)
class Faults:
    gains: Array  # [integration, antenna]
    noise: Array  # [baseline]: Jy in the real part of one hand
    spike_share: float
    bursts: list[Burst]
    noise_rng: np.random.Generator
    # Interference has a generator of its own, so that the noise is the same with it and without.
    interference_rng: np.random.Generator

    @property
    def sigma(self) -> Array:
        """The noise that the weights state: the true one, or 1 Jy if there is none."""
        return np.where(self.noise > 0, self.noise, 1.0)

    def _interference(self, times: range, shape: tuple[int, ...]) -> Array:
        rng, size = self.interference_rng, np.zeros(shape)
        spikes = rng.random(shape) < self.spike_share
        low, high = np.log(SPIKE_SIZES)
        size[spikes] = np.exp(rng.uniform(low, high, spikes.sum()))
        for burst in self.bursts:
            for time in burst.integrations:
                if time in times:
                    size[time - times.start, burst.baselines, burst.channels] += burst.size
        return size * self.sigma[:, None] * np.exp(2j * np.pi * rng.random(shape))

    def observe(self, signal: Array, times: range) -> Array:
        """The data [row, channel, hand] of these integrations, from the sky's `signal` [row, channel]."""
        first, second = np.triu_indices(self.gains.shape[1], 1)
        gains = self.gains[times]
        signal = signal.astype(np.complex64).reshape(len(times), len(first), -1)
        signal *= (gains[:, first] * gains[:, second].conj())[..., None]
        if self.spike_share or self.bursts:
            signal += self._interference(times, signal.shape)
        data = self.noise_rng.standard_normal((*signal.shape, 4), np.float32).view(np.complex64)
        data *= self.noise.astype(np.float32)[:, None, None]
        data += signal[..., None]
        return data.reshape(-1, *data.shape[2:])
