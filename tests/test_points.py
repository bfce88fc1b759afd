"""Compact sources anywhere are fitted beside the image, down to the thermal noise."""

import numpy as np
import pytest
from astropy.io import fits
from conftest import ARCSEC, CELL, Imager, flux_near, header, observe, read, with_phase_errors
from fields import BOTH, Source, assert_measured, assert_noise_limited, nearest, observed, points
from hypothesis import given, settings
from hypothesis import strategies as st

BRIGHT = Source(40.37, 22.55, 1.0)
FWHM = np.sqrt(8 * np.log(2)) * CELL / ARCSEC  # arcseconds for a standard deviation of one pixel


@BOTH
@settings(max_examples=4)
@given(seed=st.integers(0, 999))
def test_a_bright_point_between_pixels(tmp_path_factory, algorithm, seed):
    imager = Imager(tmp_path_factory.mktemp("point"))
    source = Source(*np.random.default_rng(seed).uniform(6, 58, 2), 10.0)
    prefix = imager.image(observed([source], seed=seed), algorithm=algorithm)
    assert_noise_limited(imager, prefix)
    assert_measured(prefix, [source], errors=3)
    (row,), thermal = points(prefix), imager.summary["bands"][0]["thermal_rms"]
    assert row["major"] == 0 and 0.5 < row["flux_error"] / thermal < 2
    diffuse = read(prefix, "diffuse")
    assert diffuse.min() >= 0 and diffuse.max() < 5 * thermal
    assert read(prefix, "model").sum() == pytest.approx(10, rel=0.005)


def test_a_dynamic_range_of_a_million(imager):
    prefix = imager.image(observed(sources := [Source(40.37, 22.55, 600.0), Source(15.5, 45.2, 0.1)]))
    assert 600 / imager.summary["bands"][0]["thermal_rms"] > 1e6
    assert_noise_limited(imager, prefix)
    assert_measured(prefix, sources)


@BOTH
@pytest.mark.parametrize("offset", [(1.6, 1.3), (-1.1, 3.4)])
def test_a_close_pair(imager, algorithm, offset):
    """The beam is about four pixels wide."""
    sources = [BRIGHT, Source(BRIGHT.x + offset[0], BRIGHT.y + offset[1], 0.6)]
    prefix = imager.image(observed(sources, noise=0.01), algorithm=algorithm)
    assert_noise_limited(imager, prefix)
    assert_measured(prefix, sources)


@BOTH
def test_a_point_on_extended_emission(imager, algorithm):
    prefix = imager.image(observed([BRIGHT, Source(38, 25, 2.0, width=4)]), algorithm=algorithm)
    assert_noise_limited(imager, prefix)
    assert_measured(prefix, [BRIGHT])
    assert read(prefix, "diffuse").sum() == pytest.approx(2, rel=0.03)


@BOTH
@pytest.mark.parametrize("place", [(0.4, 30.3), (62.6, 62.7)])
def test_a_point_at_the_edge_or_in_a_corner(imager, algorithm, place):
    prefix = imager.image(observed(sources := [Source(*place, 1.0)]), algorithm=algorithm)
    assert_noise_limited(imager, prefix)
    assert_measured(prefix, sources)
    assert list(points(prefix)["outside"]) == [False]


@BOTH
@pytest.mark.parametrize("width", [0.4, 0.8])
def test_a_slightly_resolved_source_stays_resolved(imager, algorithm, width):
    source = Source(40.37, 22.55, 1.0, width=width)
    prefix = imager.image(observed([source]), algorithm=algorithm)
    assert_noise_limited(imager, prefix)
    (y, x), near = np.mgrid[:64, :64], np.s_[18:28, 36:46]
    diffuse, table = read(prefix, "diffuse")[near], points(prefix)
    # The source may be held by pixels or by components, so the second moment of both is taken.
    moment = (diffuse * ((x - source.x) ** 2 + (y - source.y) ** 2)[near]).sum()
    for row in table:
        own = (row["major"] ** 2 + row["minor"] ** 2) / FWHM**2
        moment += row["flux"] * (own + (row["x"] - source.x) ** 2 + (row["y"] - source.y) ** 2)
    assert diffuse.sum() + table["flux"].sum() == pytest.approx(1, rel=0.01)
    assert np.sqrt(moment / 2) == pytest.approx(width, rel=0.1)


@BOTH
@pytest.mark.parametrize(("times", "radians"), [(1, 0), (16, 0.05), (1, 0.05)])
def test_a_point_stays_a_point_on_a_snapshot_and_under_gain_errors(imager, algorithm, times, radians):
    window = with_phase_errors(observed([BRIGHT], times=times, antennas=24), radians)
    row = nearest(points(imager.image(window, algorithm=algorithm)), BRIGHT)
    assert (row["x"], row["y"]) == pytest.approx((BRIGHT.x, BRIGHT.y), abs=0.1)
    assert row["flux"] == pytest.approx(1, rel=0.03) and row["major"] < 0.25 * FWHM


@BOTH
def test_a_point_near_the_horizon_of_an_all_sky_image(imager, algorithm):
    window = observe([(0.7, 0.62, 1.0), (0.1, 0.13, 1.0)], antennas=16, extent=1.0)
    imager.image(window, scale="2.2deg", algorithm=algorithm, max_iterations=500)
    (band,) = imager.summary["bands"]
    assert band["flux"] == pytest.approx(2, rel=0.03) and band["residual_rms"] < 1.15 * band["thermal_rms"]


@pytest.mark.parametrize("seed", [1, 3, 5])
def test_artefacts_are_not_fitted_where_the_psf_is_wrong(imager, seed):
    """Near the horizon the pixels hold a point only roughly, and fitting what is left must not diverge."""
    east, north = np.random.default_rng(seed).uniform(0.55, 0.69, 2)
    window = observe([(east, north, 1.0), (0.1, 0.13, 1.0)], antennas=16, extent=1.0)
    imager.image(window, scale="2.2deg", max_iterations=500)
    assert imager.summary["flux"] == pytest.approx(2, rel=0.03)


def test_hundreds_of_points(imager):
    rng, lattice = np.random.default_rng(0), np.mgrid[8:188:12, 8:188:12].reshape(2, -1).T
    sources = [Source(*place + rng.uniform(-4, 4, 2), 10 ** rng.uniform(-1, 0)) for place in lattice]
    prefix = imager.image(observed(sources, 192, antennas=30, channels=2), size=192)
    assert_noise_limited(imager, prefix)
    assert_measured(prefix, sources, errors=5)
    assert len(sources) == 225 <= len(points(prefix)) < 235


@BOTH
def test_a_mask_keeps_points_out(imager, algorithm):
    """The source outside the mask stays in the residual, and its sidelobes count as noise."""
    ms = imager.ms(observed([BRIGHT, Source(15.5, 45.2, 0.2)]))
    mask = np.zeros((1, 1, 64, 64), np.int16)
    mask[..., :32, :] = 1
    fits.writeto(path := imager.folder / "mask.fits", mask, header(imager.grid(ms), "dirty"))
    prefix = imager.image(ms, algorithm=algorithm, mask=path)
    assert_measured(prefix, [BRIGHT])
    assert (points(prefix)["y"] < 32).all() and not read(prefix, "diffuse")[32:].any()
    assert abs(flux_near(read(prefix, "model"), 15, 45)) < 1e-3
    assert read(prefix, "residual")[45, 15] > 0.15
