"""Small periodic imaging problems, in units of the noise level, for training inside the solver."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft

from pfb_airi.core import FWHM, Array
from pfb_airi.defaults import LAYOUTS
from pfb_airi.fitting.least_squares import Baselines
from pfb_airi.operators import coverage
from pfb_airi.operators.noise import robust_rms
from pfb_airi.operators.weighting import briggs_factor
from pfb_airi.priors.conditions import conditions
from pfb_airi.priors.pedestal import pedestal_heights
from pfb_airi.simulation import arrays
from pfb_airi.simulation.skies import log_uniform
from pfb_airi.training.sources import drawn, sources_in_pixels

SIZES = (64, 128, 256)
# Shares of the problems. Most of those whose noise level was raised have the errors that raised it.
WITH_SOURCES, RAISED, MISCALIBRATED, RAISED_MISCALIBRATED = 0.6, 0.2, 0.15, 0.7
# Of the fine-tuning problems: those with large errors that the noise level does not allow for yet. The solver
# finds such errors in the residual, so the network must leave them there, and not take them for a faint sky.
UNANNOUNCED, UNANNOUNCED_ERRORS = 0.2, (1.5, 8)
RARE_PEAKS = 3.8, 4.6  # times the noise: about the highest in images of 512² to 3000² pixels
SkyMaker = Callable[[np.random.Generator, int, float], Array]  # (generator, size, peak) -> sky


@dataclass(frozen=True)
class Sampling:
    """An observation: for each of `SIZES`, the spectra (u >= 0) of H / L and of a gradient step's noise."""

    signal: dict[int, Array]
    noise: dict[int, Array]
    conditions: Array
    baselines: Baselines
    pedestal: tuple[float, float]  # see `pedestal_heights`
    raised: bool = False  # whether the noise level is above the thermal one

    @property
    def operator_norm(self) -> float:
        """L, for a PSF of peak 1."""
        return 1 / float(self.signal[max(SIZES)].mean())


def white_sampling() -> Sampling:
    """Plain denoising: every spatial frequency is measured alike."""
    flat = {size: np.ones((size, size // 2 + 1), np.float32) for size in SIZES}
    white = np.ones((coverage.CELLS, coverage.CELLS), np.float32)
    return Sampling(
        flat, flat, conditions(white, white, 1), Baselines.of(white, white), pedestal_heights(0, 1)
    )


def random_sampling(rng: np.random.Generator) -> Sampling:
    """A random array, track, bandwidth, cell and weighting."""
    layout = str(rng.choice(LAYOUTS, p=[0.45, 0.2, 0.2, 0.15]))
    antennas = int(rng.integers(20, 65) if rng.random() < 0.85 else rng.integers(7, 20))
    latitude = rng.uniform(0.3, 0.9)
    positions = arrays.equatorial(arrays.generate_layout(rng, layout, antennas, 1.0), latitude)
    hours = log_uniform(rng, 0.1, 2) if rng.random() < 0.3 else rng.uniform(2, 11)
    angles = (np.linspace(-0.5, 0.5, int(4 + 14 * hours)) * hours + rng.normal(0, 0.7)) * np.pi / 12
    uv = arrays.track(positions, angles, np.clip(latitude + rng.normal(0, 0.4), 0, 1.5))[..., :2]
    uv = uv.reshape(-1, 2) * (1 + log_uniform(rng, 0.003, 0.3) * rng.random((uv[..., 0].size, 1)))
    length = np.hypot(*uv.T)
    shortest = log_uniform(rng, 0.01, 0.1) if rng.random() < 0.3 else log_uniform(rng, 0.001, 0.01)
    u, v = (uv[length > shortest * length.max()] / length.max() / log_uniform(rng, 2, 7)).T

    # A problem is a patch of a larger image, and that image's uv cells set the weights and L.
    cells = int(log_uniform(rng, 256, 1500))
    column, row = (np.rint(axis * np.sign(v) * cells).astype(int) for axis in (u, v))
    _, cell, counts = np.unique(row * 2 * cells + column, return_inverse=True, return_counts=True)
    weighting = rng.choice(["natural", "briggs", "uniform"], p=[0.25, 0.65, 0.1])
    factor = briggs_factor(counts.astype(float), str(weighting), rng.uniform(-1, 1))
    spectra = []
    for power in (1, 2):
        weight = factor[cell] ** power
        planes = {size: coverage.uv_density(u, v, weight, size) for size in SIZES}
        norm = max((counts * factor**power).max() * cells**2 / 2, *(plane.max() for plane in planes.values()))
        spectra.append({size: plane / norm for size, plane in planes.items()})
    # Sparse samples fill only a part of each uv cell, so the L above is too large. Part of that is undone.
    gain = min(plane[coverage.CELLS].max() ** -1 for plane in spectra) ** rng.uniform(0, 0.8)
    gain = min(gain, *(1 / plane.max() for plane in spectra[0].values()))
    signal, noise = (
        {size: (gain * plane[:, : size // 2 + 1]).astype(np.float32) for size, plane in planes.items()}
        for planes in spectra
    )
    # Some problems have a raised noise level, as the solver gives to data with calibration errors.
    level = log_uniform(rng, 1, 5) if rng.random() < RAISED else 1
    noise = {size: coverage.noise_with_errors(signal[size], noise[size], level**-2.0) for size in SIZES}
    response, thermal = (gain * planes[coverage.CELLS] for planes in spectra)
    pedestal = pedestal_heights(float(np.hypot(u, v).min()), level)
    return Sampling(
        signal,
        noise,
        conditions(response, thermal, level),
        Baselines.of(response, thermal),
        pedestal,
        level > 1,
    )


def _coloured_noise(rng: np.random.Generator, spectrum: Array) -> Array:
    white = rng.standard_normal((len(spectrum),) * 2, np.float32)
    return fft.irfft2(fft.rfft2(white) * np.sqrt(spectrum))


def with_rare_peaks(rng: np.random.Generator, noise: Array, spectrum: Array) -> Array:
    """Noise of this `spectrum`, as it is where it happens to reach `RARE_PEAKS` at a few places.

    A whole image has such peaks, but few of our small problems would. A network that had seldom seen
    them would take them for sources.
    """
    covariance = fft.irfft2(spectrum)
    for y, x in rng.integers(len(noise), size=(rng.poisson(noise.size / min(SIZES) ** 2), 2)):
        excess = rng.uniform(*RARE_PEAKS) * covariance[0, 0] ** 0.5 - noise[y, x]
        noise = noise + excess * np.roll(covariance, (y, x), (0, 1)) / covariance[0, 0]
    return noise


def _calibration_errors(rng: np.random.Generator, visibilities: Array, clustered: bool) -> Array:
    """An image of gain errors, with an rms of 1. Slowly varying gains leave them `clustered` at sources."""
    if clustered:
        offsets = fft.fftfreq(size := len(visibilities)) * size
        envelope = (1 + np.hypot(offsets, offsets[:, None]) / log_uniform(rng, 2, 100)) ** -2
        errors = fft.irfft2(visibilities * fft.rfft2(envelope * rng.standard_normal((size, size))))
    else:
        errors = _coloured_noise(rng, np.abs(visibilities) ** 2)
    return errors / max(errors.std(), 1e-30)


def draw_problem(
    rng: np.random.Generator,
    sky: Array,
    sampling: Sampling,
    fine_tuning: bool = False,
    rare_peaks: bool = False,
) -> dict[str, Array]:
    """The fields of one problem.

    It may have calibration errors, and compact sources between the pixels besides the `sky`.
    `sidelobes` imitates those of sources that the solver has not yet subtracted, early in a run.
    """
    signal, noise = sampling.signal[len(sky)], sampling.noise[len(sky)]
    miscalibrated = rng.random() < (RAISED_MISCALIBRATED if sampling.raised else MISCALIBRATED)
    unannounced = fine_tuning and not sampling.raised and rng.random() < UNANNOUNCED
    if (miscalibrated or unannounced or rng.random() < len(sky) / max(SIZES)) and sky.min() < 0.1:
        signal, noise = signal.copy(), noise.copy()
        signal[0, 0] = noise[0, 0] = 0  # as in a whole image, no baseline measures the mean
    measured, noise_rms = fft.rfft2(sky) * signal, noise.mean() ** 0.5
    flux_noise = noise_rms / signal.mean()
    if rng.random() < WITH_SOURCES:
        image, visibilities = drawn(sources_in_pixels(rng, sky, sampling.baselines, flux_noise), len(sky))
        sky, measured = sky + image, measured + visibilities * signal
    dirty = fft.irfft2(measured)
    scale = rng.uniform(0.9, 1.1) if rng.random() < 0.9 else rng.random()  # noise levels are estimates
    thermal = _coloured_noise(rng, noise)
    if rare_peaks:
        thermal = with_rare_peaks(rng, thermal, noise)
    dirty += scale * thermal
    if unannounced:
        errors = _calibration_errors(rng, signal if rng.random() < 0.5 or sky.max() < 10 else measured, False)
        dirty += errors * (log_uniform(rng, *UNANNOUNCED_ERRORS) * noise_rms)
    elif miscalibrated:
        elsewhere = rng.random() < 0.25 or sky.max() < 10  # their cause is a bright source outside this sky
        clustered = not elsewhere and rng.random() < 0.7
        errors = _calibration_errors(rng, signal if elsewhere else measured, clustered)
        dirty += errors * (log_uniform(rng, 0.2, 2) * noise_rms)
    return {
        "sky": sky[None],
        "dirty": dirty[None],
        "sidelobes": _coloured_noise(rng, signal**2)[None] * rng.uniform(0, 0.6),
        "psf_rms": np.full((1, 1, 1), robust_rms(fft.irfft2(signal)) / signal.mean()),
        "signal": signal[None],
        "conditions": sampling.conditions,
        "noise_rms": np.full((1, 1, 1), noise_rms),
        "flux_noise": np.full((1, 1, 1), flux_noise),
        "beam": np.full((1, 1, 1), sampling.baselines.width / FWHM),
        "pedestal": np.reshape(sampling.pedestal, (2, 1, 1)),
    }
