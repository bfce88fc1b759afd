"""One smooth spectrum for all the data, unless it would hide a spectral line."""

import numpy as np
import pytest
from conftest import flux_near, read
from fields import (
    BOTH,
    WIDE_BAND,
    Source,
    assert_measured,
    assert_noise_limited,
    nearest,
    observed,
    points,
    visibilities,
)

POINTS = [Source(40.37, 22.55, 1.0, alpha=0.8), Source(15.5, 45.2, 0.4, alpha=-0.5)]
CLOUD = Source(45, 46, 1.0, alpha=1.2, width=2.5)


def cloud_flux(prefix, band):
    return flux_near(read(prefix, f"{band:04d}-model"), 45, 46, reach=9)


@BOTH
@pytest.mark.parametrize("bands", [1, 4])
def test_a_wide_band(imager, algorithm, bands):
    prefix = imager.image(observed([*POINTS, CLOUD], **WIDE_BAND), algorithm=algorithm, bands=bands)
    assert_noise_limited(imager, prefix)
    assert_measured(prefix, POINTS)
    table, facts = points(prefix), imager.summary["bands"]
    assert facts[0]["spectral_terms"] > 2 and facts[0]["joined"] == (bands > 1)
    for source in POINTS:
        row = nearest(table, source)
        assert row["alpha"] == pytest.approx(source.alpha, abs=4 * row["alpha_error"])
        assert row["alpha_error"] < 0.03
    for band in facts if bands > 1 else ():
        assert cloud_flux(prefix, band["band"]) == pytest.approx(CLOUD.at(band["frequency"]), rel=0.03)


@pytest.mark.parametrize("terms", [1, 2, 4])
def test_the_number_of_terms_can_be_fixed(imager, terms):
    prefix = imager.image(observed(POINTS, **WIDE_BAND), spectral_terms=terms, bands=4)
    band, row = imager.summary["bands"][0], nearest(points(prefix), POINTS[0])
    assert band["spectral_terms"] == terms and np.isnan(row["alpha"]) == (terms == 1)
    assert (band["residual_rms"] < 1.1 * band["thermal_rms"]) == (terms == 4)


@BOTH
def test_a_flat_narrow_band_keeps_one_term(imager, algorithm):
    imager.image(observed([Source(40.37, 22.55, 1.0), Source(20, 40, 1.0, width=2.5)]), algorithm=algorithm)
    assert imager.summary["bands"][0]["spectral_terms"] == 1


def test_what_a_short_run_has_left_is_not_taken_for_lines(imager, caplog):
    imager.image(observed([*POINTS, CLOUD], **WIDE_BAND), bands=4, max_iterations=8)
    assert all(band["joined"] for band in imager.summary["bands"])
    assert "not searched for lines" in caplog.text and not imager.summary["converged"]


def test_bands_that_are_not_joined_know_nothing_of_each_other(imager):
    window = observed(POINTS, **WIDE_BAND)
    first = imager.image(window, bands=2, join_bands=False)
    assert_noise_limited(imager, first)
    assert not any(band["joined"] for band in imager.summary["bands"])
    for band in (0, 1):
        row = nearest((table := points(first))[table["band"] == band], POINTS[0])
        assert row["flux"] == pytest.approx(POINTS[0].at(row["frequency"]), rel=0.01)
    window["DATA"][:, 4:] += visibilities(window, [CLOUD])[:, 4:, None]
    second = imager.image(window, bands=2, join_bands=False)
    np.testing.assert_allclose(read(second, "0000-model"), read(first, "0000-model"), atol=1e-3)
    assert cloud_flux(second, 1) > 0.7


@pytest.mark.parametrize(
    ("algorithm", "line"),
    [("airi", Source(20, 40, 0.05)), ("airi", Source(40, 22, -0.2)), ("usara", Source(20, 40, 0.05))],
    ids=["emission", "absorption", "emission with uSARA"],
)
def test_a_line_survives_the_defaults(imager, caplog, algorithm, line):
    window = observed([Source(40, 22, 1.0)], channels=5, step=1e5)
    window["DATA"][:, 2] += visibilities(window, [line])[:, 2, None]
    with caplog.at_level("INFO"):
        prefix = imager.image(window, algorithm=algorithm, bands=5)
    spectrum = [read(prefix, f"{band:04d}-image")[line.y, line.x] for band in range(5)]
    expected = (line.flux < 0) + line.flux * (np.arange(5) == 2)
    np.testing.assert_allclose(spectrum, expected, atol=5 * imager.summary["bands"][0]["thermal_rms"])
    model = flux_near(read(prefix, "0002-model"), line.x, line.y)
    assert model == pytest.approx(expected[2], abs=0.01) and "spectral line" in caplog.text


@BOTH
def test_a_continuum_stays_joined(imager, algorithm):
    imager.image(observed([*POINTS, CLOUD], channels=6), algorithm=algorithm, bands=6)
    assert all(band["joined"] for band in imager.summary["bands"])


@BOTH
def test_a_starting_model_brings_its_points_and_spectra(imager, algorithm):
    ms, options = imager.ms(observed([*POINTS, CLOUD], **WIDE_BAND)), {"algorithm": algorithm, "bands": 2}
    first = imager.image(ms, **options)
    prefix = imager.image(ms, initial_model=first, max_iterations=3, **options)
    assert_measured(prefix, POINTS)
    assert nearest(points(prefix), POINTS[1])["alpha"] == pytest.approx(-0.5, abs=0.05)
    for band in imager.summary["bands"]:
        assert band["residual_rms"] < 1.15 * band["thermal_rms"]
        assert cloud_flux(prefix, band["band"]) == pytest.approx(CLOUD.at(band["frequency"]), rel=0.03)


@pytest.mark.parametrize("budget", ["2GB", None])
def test_spectral_terms_stay_within_the_memory_budget(imager, caplog, monkeypatch, budget):
    """Without a budget, a third term would just fit the machine, but leave nothing for the system."""
    monkeypatch.setattr("pfb_airi.runs.memory.memory_limit", lambda: 2.5e9)
    monkeypatch.setattr("pfb_airi.runs.memory.PLANE_BYTES", 1e9 / 64**2)
    imager.image(observed([CLOUD], **WIDE_BAND), memory=budget, max_iterations=100)
    assert imager.summary["bands"][0]["spectral_terms"] == 2
    assert caplog.text.count("the data need more than 2 spectral term(s)") == 1


@pytest.mark.parametrize("kept", [0, 2**27])
def test_large_images_make_the_bands_residuals_in_several_passes(imager, monkeypatch, kept):
    ms = imager.ms(observed([*POINTS, CLOUD], **WIDE_BAND))
    options = {"bands": 3, "join_bands": "true", "max_iterations": 16}
    together = imager.image(ms, **options)
    monkeypatch.setattr("pfb_airi.data.measurement.BAND_PIXELS", 1)
    monkeypatch.setattr("pfb_airi.data.measurement.MOST_KEPT_SAMPLES", kept)
    apart = imager.image(ms, **options)
    for band in range(3):
        found, wanted = (read(prefix, f"{band:04d}-residual") for prefix in (apart, together))
        np.testing.assert_allclose(found, wanted, atol=0.02 * wanted.std())
