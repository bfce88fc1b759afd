"""Restoring to a chosen beam, and the fluxes and errors that are measured afterwards."""

import numpy as np
import pytest
from astropy.io import fits
from conftest import CELL, Imager, cosines, header, observe, read
from scipy import ndimage

import pfb_airi
from pfb_airi.errors import InputError

SIDE = 384


@pytest.fixture(scope="module")
def empty_run(tmp_path_factory):
    imager = Imager(tmp_path_factory.mktemp("empty"))
    return imager.image(observe(sources=[]), size=SIDE, algorithm="usara", max_iterations=1)


def beam_image(cards):
    """The beam in a header, with its peak of 1 in the middle of 41 x 41 pixels."""
    north, west = np.mgrid[-20:21, -20:21] * np.degrees(CELL)
    cos, sin = np.cos(np.radians(cards["BPA"])), np.sin(np.radians(cards["BPA"]))
    along, across = north * cos - west * sin, north * sin + west * cos
    return np.exp(-4 * np.log(2) * ((along / cards["BMAJ"]) ** 2 + (across / cards["BMIN"]) ** 2))


def restore_residual(run, prefix, residual, **options):
    for kind, pixels in (("model", 0 * residual), ("residual", residual)):
        fits.writeto(f"{prefix}-{kind}.fits", pixels[None, None].astype("f4"), header(run, kind))
    pfb_airi.restore(grid=f"{run}.grid", prefix=prefix, threads=1, **options)


def measure(prefix, text, **options):
    (regions := prefix.with_name("regions")).write_text(text)
    rows = pfb_airi.flux(prefix=prefix, regions=regions, **options)["rows"]
    return np.array([[row["flux"], row["error"]] for row in rows]).T


@pytest.mark.parametrize(
    ("options", "wider"),
    [
        ({"beam": "70arcsec,50arcsec,30deg"}, True),
        ({"beam": "10arcsec"}, False),
        ({"circular_beam": True}, False),
    ],
)
def test_a_source_in_the_residual_keeps_its_flux_at_any_beam(empty_run, tmp_path, options, wider):
    residual, middle = np.zeros((SIDE, SIDE)), np.s_[80:121, 80:121]
    residual[middle] = beam_image(header(empty_run, "residual"))
    restore_residual(empty_run, prefix := tmp_path / "a", residual, **options)
    assert measure(prefix, "circle(101,101,20)", source="image")[0] == pytest.approx(1, abs=0.002)
    if wider:
        np.testing.assert_allclose(
            read(prefix, "image")[middle], beam_image(header(prefix, "image")), atol=0.002
        )


@pytest.mark.parametrize("options", [{}, {"beam": "72arcsec"}, {"beam": "10arcsec"}, {"circular_beam": True}])
def test_the_error_of_a_flux_is_its_scatter_in_noise(empty_run, tmp_path, options):
    # Noise that is correlated as the beam is has been smoothed by a beam of half the area.
    white = np.random.default_rng(0).standard_normal((SIDE, SIDE))
    kernel = beam_image(header(empty_run, "residual")) ** 2
    restore_residual(
        empty_run, prefix := tmp_path / "a", ndimage.convolve(white, kernel[10:-10, 10:-10]), **options
    )
    places = range(30, SIDE - 20, 27)
    boxes = "".join(f"box({x},{y},45,45)\n" for x in places for y in places)
    flux, error = measure(prefix, boxes, source="image")
    assert np.sqrt(np.mean((flux / error) ** 2)) == pytest.approx(1, abs=0.2)


def test_the_default_flux_includes_what_is_too_faint_for_the_model(imager):
    y, x = np.mgrid[-6:7, -6:7].reshape(2, -1)
    halo = np.exp(-(x**2 + y**2) / 2 / 1.2**2)
    sources = [*zip(20 + x, 42 + y, 0.02 * halo / halo.sum(), strict=True), (46, 18, 1.0)]
    # The data have no noise, but the solver is told of a noise level that hides the halo.
    data = observe(cosines(sources), noise=1e-4, antennas=30, channels=1, extent=700)
    prefix = imager.image(data, weight="natural", algorithm="usara", noise_level=1e-3, max_iterations=300)
    regions = "circle(21,43,5)\ncircle(47,19,8)"
    assert measure(prefix, regions, source="model")[0, 0] < 0.01
    faint, bright = measure(prefix, regions)[0]
    assert faint == pytest.approx(0.02, rel=0.2) and bright == pytest.approx(1, rel=0.01)
    prefix.with_name(f"{prefix.name}-residual.fits").unlink()
    with pytest.raises(InputError, match="no residual"):
        measure(prefix, regions)
