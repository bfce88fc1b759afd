"""Spectral indices and their errors, from fitted models."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from conftest import CELL, C, Imager, cosines, direct_sum, header, observe, read
from fitted_runs import REFERENCE, HandSky, blob, write_run

import pfb_airi
from pfb_airi.errors import InputError


@pytest.fixture(scope="module")
def grids(tmp_path_factory):
    imager = Imager(tmp_path_factory.mktemp("indices"))
    ms = imager.ms(observe(channels=8, start=1.06e9, step=4e7, extent=700, times=8))
    return {bands: Path(f"{imager.grid(ms, {'bands': bands})}.grid") for bands in (1, 4)}


def power_laws(point, diffuse):
    """To second order in ln(frequency)."""
    series = [np.array([1, -alpha, alpha**2 / 2]) for alpha in (point, diffuse)]
    return HandSky(np.array([[48.4, 14.3, 0, 0, 0, *series[0]]]), series[1][:, None, None] * blob())


@pytest.mark.parametrize(("bands", "options"), [(1, {}), (4, {"beam": "9arcsec"}), (4, {"use_bands": "1~3"})])
def test_points_and_diffuse_emission_have_their_own_indices(grids, tmp_path, bands, options):
    write_run(grids[bands], prefix := tmp_path / "a", power_laws(-0.4, 1.1))
    pfb_airi.spectral_index(prefix=prefix, threads=1, **options)
    alpha = read(prefix, "alpha")
    assert [alpha[14, 48], alpha[40, 30]] == pytest.approx([-0.4, 1.1], abs=0.01)
    assert np.isnan(alpha[14, 25])  # the model image rings here


def test_one_band_is_corrected_for_the_primary_beam_across_its_width(grids, tmp_path):
    write_run(grids[1], prefix := tmp_path / "a", power_laws(-0.4, 1.1))
    cards = header(prefix, "model")
    cards.update(CRVAL3=1e9, CDELT3=1e7)
    power = 0.5 * (np.linspace(1e9, 1.4e9, 41) / REFERENCE) ** -2.0
    fits.writeto(beam := tmp_path / "beam.fits", power[None, :, None, None] * np.ones((64, 64)), cards)
    pfb_airi.spectral_index(prefix=prefix, primary_beam=beam, threads=1)
    alpha = read(prefix, "alpha")
    assert [alpha[14, 48], alpha[40, 30]] == pytest.approx([-2.4, -0.9], abs=0.01)


def test_emission_whose_spectrum_was_held_flat_is_blank(grids, tmp_path):
    write_run(grids[1], prefix := tmp_path / "a", HandSky(power_laws(-0.4, 0).points, blob()[None]))
    pfb_airi.spectral_index(prefix=prefix, threads=1, max_error=9)
    assert read(prefix, "alpha")[14, 48] == pytest.approx(-0.4, abs=0.01) and np.isnan(
        read(prefix, "alpha")[40, 30]
    )


def test_one_flat_band_has_no_index(grids, tmp_path):
    write_run(grids[1], prefix := tmp_path / "a", terms=1)
    with pytest.raises(InputError, match="several spectral terms"):
        pfb_airi.spectral_index(prefix=prefix)


@pytest.mark.parametrize("bands", [1, 4])
def test_errors_are_honest_for_faint_and_bright_compact_and_extended_sources(imager, bands):
    rng, size = np.random.default_rng(3), 160
    window = observe([], channels=8, step=6e7, antennas=24, times=12, extent=600)
    noise, frequency = 0.05 / np.sqrt(window["DATA"].size), window.frequency
    x, y = np.mgrid[15:150:26, 15:150:26].reshape(2, -1) + rng.uniform(-0.4, 0.4, (2, 36))
    width, strength, alpha = np.tile([0, 3], 18), np.repeat([40, 300], 18), rng.uniform(-0.5, 2.5, 36)
    square = ((window["UVW"].T[:2, :, None] * frequency / C * CELL) ** 2).sum(axis=0)
    for index, flux in enumerate(strength * noise * (1 + width**2 / 3)):
        point = direct_sum(window["UVW"], frequency, cosines([(x[index], y[index], flux)], size))
        shape = np.exp(-2 * np.pi**2 * width[index] ** 2 * square) * (frequency / 1.2e9) ** -alpha[index]
        window["DATA"] += (point * shape)[..., None].astype(np.complex64)
    prefix = imager.image(window, size=size, bands=bands, join_bands="true")
    pfb_airi.spectral_index(prefix=prefix, threads=1, max_error=2)
    found, error = (
        read(prefix, kind)[y.round().astype(int), x.round().astype(int)] for kind in ("alpha", "alpha-error")
    )
    assert np.median(error[strength == 300]) < 0.1
    for chosen in ((width == wide) & (strength == level) for wide in (0, 3) for level in (40, 300)):
        assert 0.3 < np.sqrt(np.mean(((found - alpha) / error)[chosen] ** 2)) < 1.7
