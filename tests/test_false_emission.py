"""Without self-calibration, errors in the data stay out of the model, and a bad image is called bad."""

import numpy as np
import pytest
from conftest import header, read
from corrupting import FIELD, GALAXY, HALO, corrupted, drifting, scaled_antenna, with_errors
from fields import BOTH, Source, assert_noise_limited, observed, visibilities


def band(imager):
    return imager.summary["bands"][0]


def total(sources):
    return sum(source.flux for source in sources)


@BOTH
def test_gain_errors_on_a_sparse_array_do_not_become_emission(imager, algorithm):
    prefix = imager.image(with_errors(GALAXY, antennas=10, times=8, channels=2), algorithm=algorithm, size=96)
    model, (y, x) = read(prefix, "model"), np.ogrid[:96, :96]
    assert model[np.hypot(x - 47, y - 47) > 14].sum() < 0.03 * total(GALAXY)
    assert 0.9 < model.sum() / total(GALAXY) < 1.05
    assert band(imager)["gain_error_level"] > 1


@pytest.mark.parametrize("algorithm", ["airi", pytest.param("usara", marks=pytest.mark.slow)])
@pytest.mark.parametrize("factor", [10, 0.1, -1])
@pytest.mark.parametrize("brightness", [1, 0.01])
def test_one_antenna_with_a_wrong_gain_is_left_out(imager, caplog, algorithm, factor, brightness):
    sources = [
        Source(item.x, item.y, item.flux * brightness, width=item.width) for item in (*FIELD, GALAXY[1])
    ]
    window = observed([], times=32)
    signal = observed([], times=32, noise=0)
    signal["DATA"] += visibilities(window, sources)[..., None]
    good = window.rows(slice(None))
    good["DATA"] += signal["DATA"]
    imager.image(good.rows((good["ANTENNA1"] != 5) & (good["ANTENNA2"] != 5)), algorithm=algorithm)
    without_it = imager.summary
    window["DATA"] += scaled_antenna(signal, 5, factor)["DATA"]
    prefix = imager.image(window, algorithm=algorithm)
    assert imager.summary["flux"] == pytest.approx(without_it["flux"], rel=0.01, abs=0.003)
    assert "antenna a5 of" in caplog.text and len(band(imager)["antenna_weights"]) == 1
    assert read(prefix, "residual").std() < 1.05 * without_it["residual_rms"]


def test_the_weights_can_be_left_as_they_are(imager):
    imager.image(scaled_antenna(observed(FIELD), 5, 10), weigh_errors=False)
    assert not band(imager)["antenna_weights"] and imager.summary["cause"] == "one antenna"


def test_a_noisy_antenna_and_a_faulty_baseline_lose_weight(imager):
    window, rng = observed(FIELD), np.random.default_rng(5)
    noisy = (window["ANTENNA1"] == 2) | (window["ANTENNA2"] == 2)
    window["DATA"][noisy] += 0.2 * (rng.standard_normal((noisy.sum(), 4, 2, 2)) @ [1, 1j])
    window["DATA"][(window["ANTENNA1"] == 4) & (window["ANTENNA2"] == 9)] += 1.5
    prefix = imager.image(window)
    assert list(band(imager)["antenna_weights"].values()) == [pytest.approx(1 / 17, rel=0.3)]
    assert band(imager)["downweighted_baselines"] == 1
    assert_noise_limited(imager, prefix)


@BOTH
@pytest.mark.parametrize("antennas", [6, 16])
def test_good_data_lose_no_weight_and_are_called_good(imager, algorithm, antennas):
    prefix = imager.image(observed([*GALAXY, *FIELD, HALO], antennas=antennas), algorithm=algorithm)
    facts = band(imager)
    assert not facts["antenna_weights"] and not facts["downweighted_baselines"]
    assert facts["gain_error_level"] == facts["lowest_scale_weight"] == 1
    assert (imager.summary["verdict"], imager.summary["cause"]) == ("good", "")
    assert header(prefix, "image")["VERDICT"] == "good"


def a_line():
    window = observed(FIELD, channels=8, step=5e7, start=7e8)
    window["DATA"][:, 7] += visibilities(window, [Source(20.3, 20.8, 3.0)])[:, 7, None]
    return window


def closure_errors():
    window = observed(FIELD)
    window["DATA"] *= (1 + 0.1 * np.random.default_rng(0).standard_normal(len(window["UVW"])))[:, None, None]
    return window


@pytest.mark.parametrize(
    ("make", "options", "cause", "advice"),
    [
        (with_errors, {}, "gains", "--selfcal complex"),
        (with_errors, {"selfcal": "complex", "solution_interval": "inf"}, "gains", "--solution-interval"),
        (
            lambda: observed([*FIELD, Source(110.0, 20.0, 1.0)]),
            {"fit_points": False},
            "source outside",
            "--size",
        ),
        (a_line, {"drop_outliers": False, "spectral_terms": 1}, "line", "--bands"),
        (closure_errors, {}, "unknown", "check the calibration"),
        (lambda: observed(GALAXY), {"max_iterations": 8}, "iteration cap", "--max-iterations"),
    ],
)
def test_a_bad_image_is_called_bad_with_its_cause(imager, caplog, make, options, cause, advice):
    prefix = imager.image(make(), **options)
    summary, factor = imager.summary, imager.summary["residual_over_thermal"]
    assert (summary["verdict"], summary["cause"]) == ("bad", cause)
    assert factor == pytest.approx(
        1.48 * np.median(np.abs(read(prefix, "residual"))) / band(imager)["thermal_rms"], rel=0.25
    )
    (warning,) = [record.message for record in caplog.records if "the image is bad" in record.message]
    assert f"{factor:.3g} times the thermal noise" in warning and advice in warning


def test_an_antenna_that_kept_its_weight_is_named(imager):
    window = observed([Source(40.4, 22.6, 30.0)], antennas=5, times=64)
    gains = np.ones((64, 5, 1), complex)
    gains[:, 3] = drifting(window, 0.03)[:, 3]
    imager.image(corrupted(window, gains))
    assert imager.summary["cause"] == "one antenna" and "antenna a3" in imager.summary["advice"]


def test_an_empty_model_of_a_clear_source_has_not_converged(imager, caplog):
    imager.image(observed([Source(40.0, 22.0, 1.0)]), noise_level=100.0)
    summary = imager.summary
    assert (summary["converged"], summary["status"], summary["verdict"]) == (False, "empty model", "bad")
    assert "its model is empty" in caplog.text


def test_an_empty_field_has_converged(imager):
    imager.image(observed([]))
    assert imager.summary["converged"] and imager.summary["verdict"] == "good"
