"""The visibilities of components, summed directly. It is exact anywhere on the sky, but slow for many."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pfb_airi.core import LIGHT_SPEED, Array, Geometry, Visibilities
from pfb_airi.sky import Components

CHUNK_SAMPLES = 2**15  # which stay in the processor's cache


def over_rows[T](function: Callable[[slice], T], samples: Visibilities, threads: int) -> list[T]:
    """Its results for short runs of the rows, in order. They do not depend on the number of threads."""
    step = max(1, CHUNK_SAMPLES // len(samples.frequency))
    chunks = [slice(start, start + step) for start in range(0, len(samples.uvw), step)]
    if min(threads, len(chunks)) <= 1:
        return [function(rows) for rows in chunks]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, chunks))


def direction(position: Array, geometry: Geometry) -> Array:
    """l, m and n - 1 of a place that is given as x and y in pixels."""
    east = (geometry.width // 2 - position[0]) * geometry.cell
    north = (position[1] - geometry.height // 2) * geometry.cell
    square = min(east**2 + north**2, 1)
    return np.array([east, north, -square / (1 + np.sqrt(1 - square))])


def pixel_frequencies(uvw: Array, frequency: Array, geometry: Geometry) -> tuple[Array, Array]:
    """The samples' spatial frequencies along x and y, in cycles per pixel, as `drawing.spectra` has them."""
    per_metre = (frequency * (geometry.cell / LIGHT_SPEED)).astype(np.float32)
    return np.outer(uvw[:, 0].astype(np.float32), per_metre), np.outer(
        -uvw[:, 1].astype(np.float32), per_metre
    )


def response(position: Array, covariance: Array, uvw: Array, frequency: Array, geometry: Geometry) -> Array:
    """The visibilities [row, channel] of one component of unit flux."""
    turns = np.outer(uvw @ direction(position, geometry), frequency / LIGHT_SPEED)
    turns -= np.rint(turns)  # single precision then holds the phase
    phase = turns.astype(np.float32)
    phase *= np.float32(2 * np.pi)
    result = np.empty(phase.shape, np.complex64)
    result.real, result.imag = np.cos(phase), np.sin(phase)
    if covariance.any():
        u, v = pixel_frequencies(uvw, frequency, geometry)
        xx, xy, yy = (-2 * np.pi**2 * covariance).tolist()
        result *= np.exp(xx * u**2 + 2 * xy * u * v + yy * v**2)
    return result


def predict(
    components: Components, samples: Visibilities, basis: Array, geometry: Geometry, threads: int = 1
) -> Array:
    """[row, channel]. `basis` is the spectrum of each column of the fluxes, as [1 or row, channel, term]."""
    total = np.zeros(samples.weight.shape, np.complex64)

    def add(rows: slice) -> None:
        spectrum = (basis[rows] if len(basis) > 1 else basis) @ components.flux.T
        for index, shape in enumerate(zip(components.position, components.covariance, strict=True)):
            values = response(*shape, samples.uvw[rows], samples.frequency, geometry)
            total[rows] += values * spectrum[..., index].astype(np.float32)

    over_rows(add, samples, threads)
    return total
