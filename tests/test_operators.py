"""The measurement operator and the weights, against direct sums and WSClean."""

import numpy as np
import pytest
import torch
from astropy.wcs import WCS
from conftest import (
    ARCSEC,
    CELL,
    C,
    cosines,
    direct_sum,
    header,
    needs_wsclean,
    observe,
    peak,
    read,
    wsclean,
)
from hypothesis import given
from hypothesis import strategies as st

from pfb_airi.cluster import Cluster
from pfb_airi.core import Beam, Geometry, Visibilities
from pfb_airi.data.approximations import Approximations
from pfb_airi.data.measurement import Measurement, Prediction
from pfb_airi.io import stores
from pfb_airi.operators.convolution import whole_convolution
from pfb_airi.operators.gridder import Gridder
from pfb_airi.operators.norm import largest_eigenvalue
from pfb_airi.operators.snapshot import WarpedConvolution
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.products.beams import fit_beam
from pfb_airi.sky import Components


def fourier_matrix(uvw, frequency, geometry):
    pixels = [
        ((geometry.width // 2 - x) * geometry.cell, (y - geometry.height // 2) * geometry.cell, 1)
        for y, x in np.ndindex(geometry.shape)
    ]
    return np.stack([direct_sum(uvw, frequency, [pixel]).ravel() for pixel in pixels], axis=1)


@given(
    width=st.integers(16, 25),
    height=st.integers(16, 25),
    degrees=st.sampled_from([1e-9, 1e-3, 1.0]),
    seed=st.integers(0, 99),
)
def test_gridder_is_the_direct_sum(width, height, degrees, seed):
    rng, geometry = np.random.default_rng(seed), Geometry(width, height, np.radians(degrees))
    uvw, frequency = rng.uniform(-0.1, 0.1, (30, 3)) / geometry.cell, np.array([0.9e9, 1e9])
    samples = Visibilities(uvw, frequency, rng.uniform(0.5, 2, (30, 2)).astype(np.float32))
    matrix, gridder = fourier_matrix(uvw, frequency, geometry), Gridder(geometry, 1e-7)
    image, data = rng.random(geometry.shape), rng.standard_normal((30, 2, 2)) @ [1, 1j]
    np.testing.assert_allclose(gridder.predict(image, samples).ravel(), matrix @ image.ravel(), atol=1e-4)
    np.testing.assert_allclose(
        gridder.adjoint(data, samples).ravel(),
        (matrix.conj().T @ (samples.weight * data).ravel()).real,
        atol=1e-4,
    )


def test_doubled_psf_is_the_hessian_of_a_narrow_field():
    window, geometry = observe(), Geometry(24, 20, CELL)
    samples = Visibilities(
        window["UVW"] * [1, 1, 0], window.frequency, np.ones((len(window["UVW"]), 4), np.float32) / 4000
    )
    psf = Gridder(Geometry(48, 40, CELL)).adjoint(np.ones(samples.weight.shape), samples)
    image = np.random.default_rng(0).random(geometry.shape, np.float32)
    convolution = whole_convolution({(0, 0): torch.from_numpy(psf)}, geometry.shape)
    np.testing.assert_allclose(
        convolution(torch.from_numpy(image)[None])[0], Gridder(geometry).normal(image, samples), atol=1e-3
    )


@pytest.mark.parametrize("tilt", [(1.2, 0.1), (-0.3, -0.9), (0.7, -0.7)])
def test_warped_psf_is_the_hessian_of_a_wide_field_snapshot(tilt):
    rng, geometry = np.random.default_rng(0), Geometry(91, 76, np.radians(0.15))
    uv = rng.uniform(-0.12, 0.12, (150, 2)) / geometry.cell
    uvw, frequency = np.column_stack([uv, uv @ tilt]), np.array([C])
    flat = Visibilities(uvw * [1, 1, 0], frequency, np.ones((len(uv), 1), np.float32))

    def convolution(shape):
        doubled = Geometry(2 * shape[1], 2 * shape[0], geometry.cell)
        psf = Gridder(doubled).adjoint(np.ones(flat.weight.shape), flat)
        return whole_convolution({(0, 0): torch.from_numpy(psf)}, shape)

    image, matrix = rng.standard_normal(geometry.shape, np.float32), fourier_matrix(uvw, frequency, geometry)
    exact = (matrix.conj().T @ (matrix @ image.ravel())).real.reshape(geometry.shape)
    warped = WarpedConvolution(geometry, np.array(tilt), convolution, torch.device("cpu"))
    with_warp, without = (
        np.linalg.norm(hessian(torch.from_numpy(image)[None])[0].numpy() - exact) / np.linalg.norm(exact)
        for hessian in (warped, convolution(geometry.shape))
    )
    assert with_warp < 0.03 and without > 0.2


@pytest.mark.parametrize("size", ["192", "203x150"])
def test_tapered_psf_carries_broad_emission_across_the_image(imager, size):
    """Without its coarse grid, the sidelobes of a source in one corner wrap round or stop half way."""
    store = stores.GridStore.open(imager.grid(observe(), size=size, scale="2arcsec").with_suffix(".grid"))
    geometry, band = store.geometry, store.bands[0]
    operator = Measurement.of(store, [0], Cluster(1, 1))
    basis = SpectralBasis.orthonormal(np.array([band.frequency]), np.ones(1), 1)
    tapered = Approximations(operator, band, ["tapered"]).make(0, basis, 1, torch.device("cpu"))
    y, x = np.indices(geometry.shape, np.float32)
    image = np.exp(-((y - 45) ** 2 + (x - 50) ** 2) / (2 * 14**2))[None]
    exact = (
        operator.normal(Prediction(image, Components.none(), basis, Gridder(geometry))) / band.operator_norm
    )
    assert np.linalg.norm(tapered(torch.from_numpy(image)).numpy() - exact) < 0.03 * np.linalg.norm(exact)


@pytest.mark.parametrize("weight", ["natural", "briggs", "uniform"])
def test_norm_and_noise_level_match_the_dense_operator(imager, weight):
    window = observe(channels=1, times=8)
    prefix = imager.grid(window, {"measure_noise": False}, size=32, scale="12arcsec", weight=weight)
    path = prefix.with_suffix(".grid")
    imaging = stores.read_weights(path, stores.band_rows(path, 0, 10**9)[0]).weight.ravel().astype(float)
    matrix = fourier_matrix(window["UVW"], window.frequency, Geometry(32, 32, 12 * ARCSEC))
    # Weights of 1 for each real part of two hands make the complex variance of their mean 1.
    norm, second = (
        np.linalg.eigvalsh(((matrix.conj().T * w) @ matrix).real)[-1] for w in (imaging, imaging**2)
    )
    band = imager.gridded["bands"][0]
    assert band["operator_norm"] == pytest.approx(norm, rel=0.12)
    assert band["noise_level"] == pytest.approx(np.sqrt(second / 2) / norm, rel=0.12)


@pytest.mark.parametrize("tolerance", [3e-3, 1e-5])
@pytest.mark.parametrize("power", [8, 10**5], ids=["crowded", "rank one"])
def test_the_largest_eigenvalue_is_found_from_below(tolerance, power):
    values = np.linspace(0, 1, 400, dtype=np.float32).reshape(20, 20) ** power
    found = largest_eigenvalue(lambda image: values * image, values.shape, 100, tolerance)
    assert 1 - 3 * tolerance < found < 1 + 1e-5


@pytest.mark.parametrize("options", [{"weight": "natural"}, {"weight": "uniform"}, {"taper": "60arcsec"}])
def test_thermal_noise_is_that_of_the_dirty_image(imager, options):
    dirty = imager.dirty(observe(sources=[], times=60), size=256, **options)
    assert dirty.std() == pytest.approx(imager.gridded["bands"][0]["image_noise"], rel=0.08)


@needs_wsclean
@pytest.mark.parametrize("weight", ["natural", "briggs 0", "briggs -1", "uniform"])
def test_wide_field_agrees_with_wsclean(imager, weight):
    cell = np.radians(0.1)
    ms = imager.ms(observe([((64 - 110) * cell, (20 - 48) * cell, 1.0)], extent=20.0))
    ours, theirs = imager.grid(ms, size="128x96", scale="0.1deg", weight=weight), imager.name()
    wsclean(
        "-size", 128, 96, "-scale", "0.1deg", "-weight", *weight.split(), "-make-psf", "-name", theirs, ms
    )
    for kind in ("dirty", "psf"):
        np.testing.assert_allclose(read(ours, kind), read(theirs, kind), atol=5e-5)
    assert peak(read(ours, "dirty")) == (110, 20)
    first, second = (
        WCS(header(prefix, "dirty"), fix=False).celestial.pixel_to_world(110, 20) for prefix in (ours, theirs)
    )
    assert first.separation(second).arcsec < 1e-3


@needs_wsclean
def test_taper_agrees_with_wsclean(imager, clean_ms):
    ours, theirs = imager.grid(clean_ms, taper="40arcsec", size=512), imager.name()
    wsclean(
        "-size",
        512,
        512,
        "-scale",
        "8asec",
        "-weight",
        "natural",
        "-taper-gaussian",
        "40asec",
        "-name",
        theirs,
        clean_ms,
    )
    # WSClean tapers cell by cell, and we sample by sample.
    np.testing.assert_allclose(read(ours, "dirty"), read(theirs, "dirty"), atol=0.01)


def test_uv_range_in_metres_keeps_just_those_baselines(imager):
    window = observe(cosines([(40, 22, 1.0)]))
    length = np.hypot(*window["UVW"][:, :2].T)
    expected = imager.dirty(window.rows((length >= 400) & (length <= 1500)))
    np.testing.assert_allclose(imager.dirty(window, min_uv="400m", max_uv="1.5km"), expected, atol=2e-5)
    expected = imager.dirty(window.channels([0]).rows(length * 1e9 / C <= 3000))
    np.testing.assert_allclose(imager.dirty(window.channels([0]), max_uv="3klambda"), expected, atol=2e-5)


@given(major=st.floats(3, 20), ratio=st.floats(0.3, 0.8), degrees=st.floats(-85, 85))
def test_beam_fit_recovers_a_gaussian(major, ratio, degrees):
    north, west = np.mgrid[-64:64, -64:64]
    sin, cos = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    minor = max(2, major * ratio)
    psf = 0.5 ** (4 * (((north * cos - west * sin) / major) ** 2 + ((west * cos + north * sin) / minor) ** 2))
    assert vars(fit_beam(psf, 1.0)) == pytest.approx(
        vars(Beam(major, minor, np.radians(degrees))), rel=0.02, abs=0.01
    )
