"""Every linear operator against its adjoint, and the predictions of a sky against the direct sum."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from conftest import Imager, direct_sum, observe

from pfb_airi.cluster import Cluster
from pfb_airi.core import Geometry, Visibilities
from pfb_airi.data import blocks, measurement
from pfb_airi.data.approximations import Approximations
from pfb_airi.data.coverage import Channels, joint_band
from pfb_airi.data.measurement import Measurement, Prediction
from pfb_airi.io.stores import GridStore
from pfb_airi.operators import direct_sum as summing
from pfb_airi.operators.drawing import Kernel, draw_exactly, spectra
from pfb_airi.operators.gridder import Gridder
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.priors import frame
from pfb_airi.priors.wavelets import Wavelets
from pfb_airi.sky import Components

CPU, TERMS = torch.device("cpu"), 3
WIDE = Geometry(41, 36, np.radians(0.3))
# The first two are large enough for blocks of their own, and the others share one.
WINDOWS = [
    observe([], channels=6, step=5e7),
    observe([], channels=4, start=1.3e9, step=5e7, seed=1),
    *(observe([], channels=2, times=2, start=start, seed=2) for start in (1.02e9, 1.42e9)),
]


class Bands:
    """Three bands of several windows, with their operator."""

    def __init__(self, folder):
        imager = Imager(folder)
        prefix = imager.grid(
            imager.ms(*WINDOWS), {"bands": 3, "measure_noise": False}, size="64x48", scale="6arcsec"
        )
        self.store = GridStore.open(prefix.with_suffix(".grid"))
        self.geometry, self.band = self.store.geometry, joint_band(self.store.bands)
        self.operator = Measurement.of(self.store, range(3), Cluster(1, 1))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(blocks, "block_samples", lambda geometry: 2500)
            channels = Channels.of(self.operator)
        self.basis = SpectralBasis.orthonormal(channels.frequency, channels.weight, TERMS)

    def sky(self, planes, components=None):
        components = Components.none(TERMS) if components is None else components
        return Prediction(planes.astype(np.float32), components, self.basis, Gridder(self.geometry))

    def hessian(self, psf, planes):
        return Approximations(self.operator, self.band, [psf]).make(0, self.basis, planes, CPU)


@pytest.fixture(scope="module")
def bands(tmp_path_factory):
    yield Bands(tmp_path_factory.mktemp("bands"))
    measurement.release()


def points(positions, flux):
    return Components(np.array(positions, float), np.zeros((len(positions), 3)), np.array(flux, float))


def wide_samples(rng):
    """They reach 0.3 cycles per pixel of `WIDE`."""
    uvw = rng.uniform(-0.09, 0.09, (200, 3)) / WIDE.cell * [1, 1, 0.2]
    return Visibilities(uvw, np.array([0.9e9, 1e9]), rng.uniform(0.5, 2, (200, 2)).astype(np.float32))


def noise(rng, *shape):
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def flat(parts):
    return np.concatenate([np.asarray(part).ravel() for part in parts])


# Each of these returns x, A x, y and A' y for its operator A.


def gridder(rng, bands, offset=(0.0, 0.0)):
    operator, samples = Gridder(WIDE, offset=offset), wide_samples(rng)
    x, y = rng.standard_normal(WIDE.shape), rng.standard_normal((200, 2, 2)) @ [1, 1j]
    return x, operator.predict(x, samples), samples.weight * y, operator.adjoint(y, samples)


def several_bands(rng, bands):
    x, operator = rng.standard_normal((TERMS, *bands.geometry.shape)), bands.operator
    y = flat(operator.map(lambda samples, _: operator.weights.of(samples).weight * samples.data))
    return (
        x,
        flat(operator.map(bands.sky(x).of_planes)),
        y,
        operator.residual_images(bands.sky(0 * x), slice(TERMS)),
    )


def components(rng, bands):
    """On pixels, the adjoint of the direct sum is the gridder's."""
    samples, places = wide_samples(rng), rng.integers(0, 36, (9, 2))
    x, y = rng.standard_normal((9, 1)), rng.standard_normal((200, 2, 2)) @ [1, 1j]
    predicted = summing.predict(points(places, x), samples, np.ones((1, 2, 1)), WIDE)
    return x, predicted, samples.weight * y, Gridder(WIDE).adjoint(y, samples)[places[:, 1], places[:, 0]]


def drawing(rng, bands):
    x, y, drawn = rng.standard_normal((9, 1)), rng.standard_normal(WIDE.shape), np.zeros((1, *WIDE.shape))
    kernel, sources = Kernel(WIDE.shape, 0.3), points(rng.uniform(0, 35, (9, 2)), x)
    kernel.draw(sources, drawn)
    patches = kernel.patches(spectra(sources, kernel.origins(sources), *kernel.frequencies))
    return x, drawn, y, (patches * y.ravel()[kernel.pixels(sources)]).sum(axis=1)


def convolution(psf, planes, rng, bands):
    hessian, (x, y) = bands.hessian(psf, planes), noise(rng, 2, planes, *bands.geometry.shape)
    return x, hessian(x), y, hessian(y)


def wavelets(rng, bands):
    operator, x = Wavelets(CPU), noise(rng, 37, 50)
    y = [noise(rng, *part.shape) for part in operator.analyse(x)]
    # The smooth parts of the finer levels are only a way to the next level, so they are left out.
    y = [part * (seen != 0) for part, seen in zip(y, operator.analyse(x), strict=True)]
    return x, flat(operator.analyse(x)), flat(y), operator.synthesise(y, x.shape)


def frame_of_derivatives(rng, bands):
    """`shrink` is W' g W, which gives W' for coefficients of the form g W z."""

    def analyse(image):
        parts = []
        for level in range(frame.LEVELS):
            parts.append(frame.analyse(image))
            image = parts[-1][:, :1].clone()
            parts[-1][:, 0] *= level == frame.LEVELS - 1
        return parts

    x, z = noise(rng, 2, 1, 1, 48, 32)
    gains = [noise(rng, *part.shape) for part in analyse(z)]
    return x, flat(analyse(x)), flat(gains) * flat(analyse(z)), frame.shrink(z, gains)


OPERATORS = {
    "gridder": gridder,
    "gridder off the centre": partial(gridder, offset=(20.0, -7.0)),
    "bands, blocks and spectral terms": several_bands,
    "direct sum": components,
    "drawing": drawing,
    **{
        f"{psf} PSF, {planes} planes": partial(convolution, psf, planes)
        for psf in ("doubled", "tapered")
        for planes in (1, TERMS)
    },
    "wavelets": wavelets,
    "frame": frame_of_derivatives,
}


@pytest.mark.parametrize("name", OPERATORS)
def test_adjoint(bands, name):
    x, forward, y, back = (
        flat([part]).astype(complex) for part in OPERATORS[name](np.random.default_rng(0), bands)
    )
    typical = np.linalg.norm(forward) * np.linalg.norm(y) / np.sqrt(y.size)  # of either product
    assert abs(np.vdot(forward, y).real - np.vdot(x, back).real) < 1e-4 * typical


def test_the_residual_of_planes_and_components_is_the_direct_sums(bands):
    sizes = list(bands.operator.map(lambda samples, _: len(samples.block.strips)))
    assert len(sizes) > 3 and max(sizes) > 1 and len(bands.basis) == TERMS
    sources = points([(40, 22), (10.3, 30.6), (150.5, -40)], [(1, -0.3, 0.1), (0.5, 0.2, 0), (2, 0, 0.4)])
    planes = np.zeros((TERMS, *bands.geometry.shape))
    planes[:, 22, 40] = sources.flux[0]
    found = bands.operator.residual_images(bands.sky(planes, sources[1:]), slice(TERMS))

    def fringe(window, x, y):
        cell = bands.geometry.cell
        return direct_sum(window["UVW"], window.frequency, [((32 - x) * cell, (y - 24) * cell, 1)])

    places, expected = [(40, 22), (10, 31), (0, 0), (63, 47)], 0
    for window in WINDOWS:
        spectrum = bands.basis.at(window.frequency)
        left = window["DATA"].mean(axis=2)
        for place, flux in zip(sources.position, sources.flux, strict=True):
            left = left - fringe(window, *place) * (spectrum @ flux)
        expected += np.array(
            [(left * fringe(window, *place).conj()).real.sum(axis=0) @ spectrum for place in places]
        )
    expected /= sum(window["DATA"][..., 0].size for window in WINDOWS)
    np.testing.assert_allclose([found[:, y, x] for x, y in places], expected, atol=1e-4)


@pytest.mark.parametrize(("psf", "error"), [("doubled", 2e-3), ("tapered", 0.1)])
def test_the_psfs_of_spectral_terms_are_near_the_hessian(bands, psf, error):
    y, x = np.indices(bands.geometry.shape)
    for term in range(TERMS):
        planes = np.zeros((TERMS, *x.shape), np.float32)
        planes[term] = np.exp(-((x - 30) ** 2 + (y - 22) ** 2) / 8)
        exact = bands.operator.normal(bands.sky(planes)) / bands.band.operator_norm
        found = bands.hessian(psf, TERMS)(torch.from_numpy(planes)).numpy()
        assert np.abs(found - exact).max() < error * exact.max()


def in_cosines(places, fluxes):
    return [
        ((WIDE.width // 2 - x) * WIDE.cell, (y - WIDE.height // 2) * WIDE.cell, flux)
        for (x, y), flux in zip(places, fluxes, strict=True)
    ]


@pytest.mark.parametrize("threads", [1, 2])
def test_components_anywhere_on_the_sky_are_the_direct_sum(monkeypatch, threads):
    monkeypatch.setattr(summing, "CHUNK_SAMPLES", 150)
    samples, places = wide_samples(np.random.default_rng(0)), [(3.3, 30.8), (120.5, -60.2)]
    found = summing.predict(points(places, [[1], [-2]]), samples, np.ones((1, 2, 1)), WIDE, threads)
    np.testing.assert_allclose(
        found, direct_sum(samples.uvw, samples.frequency, in_cosines(places, [1, -2])), atol=1e-5
    )


def test_a_gaussian_component_is_a_cloud_of_points():
    samples, covariance = wide_samples(np.random.default_rng(0)), np.array([[0.8, 0.4], [0.4, 0.5]])
    samples = replace(samples, uvw=samples.uvw * [1, 1, 0])
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)
    offsets = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2) @ np.linalg.cholesky(covariance).T
    cloud = in_cosines(offsets + [17.3, 20.6], np.outer(weights, weights).ravel() / weights.sum() ** 2)
    expected = direct_sum(samples.uvw, samples.frequency, cloud)
    source, drawn = (
        Components(np.array([[17.3, 20.6]]), np.array([[0.8, 0.4, 0.5]]), np.ones((1, 1))),
        np.zeros((1, *WIDE.shape)),
    )
    np.testing.assert_allclose(
        summing.predict(source, samples, np.ones((1, 2, 1)), WIDE), expected, atol=1e-4
    )
    Kernel(WIDE.shape, 0.31).draw(source, drawn)
    np.testing.assert_allclose(Gridder(WIDE).predict(drawn[0], samples), expected, atol=2e-3)


@pytest.mark.parametrize("place", [(20.5, 17.5), (12.2, 25.9), (2.4, 20.3), (38.6, 33.5)])
@pytest.mark.parametrize("allowed", [1e-2, 1e-4])
def test_a_drawn_point_is_as_accurate_as_was_asked_or_is_left_out(place, allowed):
    samples, drawn = wide_samples(np.random.default_rng(0)), np.zeros((1, *WIDE.shape))
    kernels = [Kernel(WIDE.shape, 0.31, reach, looseness) for reach, looseness in ((8, 1e-2), (16, 1e-5))]
    (left,) = draw_exactly(points([place], [[1]]), drawn, kernels, np.array([allowed]), 1e-7)
    if left:
        assert not drawn.any() and place != (20.5, 17.5)
        return
    pixels = in_cosines([(x, y) for y, x in np.argwhere(drawn[0])], drawn[drawn != 0])
    wrong = direct_sum(samples.uvw, samples.frequency, [*pixels, *in_cosines([place], [-1])])
    assert np.sqrt(np.mean(np.abs(wrong) ** 2)) < allowed
