"""Sources outside the image, interference and uneven weights, alone and all at once."""

import numpy as np
import pytest
from casacore import tables
from conftest import GRID, Imager, read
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
    with_spikes,
)
from test_safety import interrupted

import pfb_airi
from pfb_airi.errors import InputError

INSIDE, OUTSIDE = Source(40.37, 22.55, 1.0), [Source(140.3, 90.6, 3.0), Source(-9.4, 20.2, 0.5)]


@BOTH
def test_outside_sources_are_subtracted_listed_and_predicted(imager, caplog, algorithm):
    ms = imager.ms(window := observed([INSIDE, *OUTSIDE]))
    with caplog.at_level("INFO"):
        prefix = imager.image(ms, algorithm=algorithm)
    assert_noise_limited(imager, prefix)
    assert_measured(prefix, [INSIDE, *OUTSIDE])
    assert list(points(prefix)["outside"]) == [True, False, True]
    assert caplog.text.count("Jy outside the image") == imager.summary["bands"][0]["outside_sources"] == 2
    assert read(prefix, "model").sum() == pytest.approx(1, rel=0.02)
    pfb_airi.degrid(ms=ms, prefix=prefix, threads=1)
    with tables.table(str(ms), ack=False) as table:
        error = table.getcol("MODEL_DATA")[..., 0] - visibilities(window, [INSIDE, *OUTSIDE])
    assert np.sqrt(np.mean(np.abs(error) ** 2)) < 0.005


@BOTH
@pytest.mark.parametrize(
    "sources", [[INSIDE], [Source(30, 34, 100.0, width=5)]], ids=["point", "bright and extended"]
)
def test_clean_data_lose_nothing_and_gain_no_outside_source(imager, caplog, algorithm, sources):
    with caplog.at_level("INFO"):
        imager.image(observed(sources), algorithm=algorithm)
    (band,) = imager.summary["bands"]
    assert band["outliers"] == band["outlier_weight"] == band["outside_sources"] == 0
    assert "outlying" not in caplog.text and "outside the image" not in caplog.text
    assert band["flux"] == pytest.approx(sources[0].flux, rel=0.02)


@BOTH
def test_outliers_are_dropped_and_logged(imager, caplog, algorithm):
    window = with_spikes(observed([INSIDE]), 40)
    with caplog.at_level("INFO"):
        prefix = imager.image(window, algorithm=algorithm, weight="natural")
    assert_noise_limited(imager, prefix)
    assert_measured(prefix, [INSIDE])
    assert "dropped 40 outlying visibilities" in caplog.text
    assert imager.summary["bands"][0]["outlier_weight"] == pytest.approx(40 / window["DATA"][..., 0].size)


def test_outliers_can_be_kept(imager):
    imager.image(with_spikes(observed([INSIDE]), 40), drop_outliers=False)
    (band,) = imager.summary["bands"]
    assert band["outliers"] == 0 and band["residual_rms"] > 5 * band["thermal_rms"]


@pytest.mark.parametrize(("algorithm", "weight"), [("airi", "natural"), ("usara", "briggs")])
def test_very_uneven_true_weights_give_no_worse_a_model(imager, algorithm, weight):
    """Three antennas are far more sensitive than the others, which are as they were."""
    sources, errors = [Source(32, 32, 1.0), Source(22, 17, 0.1)], []
    truth = np.zeros((64, 64))
    truth[32, 32], truth[17, 22] = 1, 0.1
    for best in (1, 1e-3):
        window, variance = observed([], antennas=20), np.where(np.arange(20) < 3, best, 1)
        relative = np.sqrt(variance[window["ANTENNA1"]] * variance[window["ANTENNA2"]])
        window["DATA"] *= relative[:, None, None]
        window["DATA"] += visibilities(window, sources)[..., None]
        window["WEIGHT"] /= (0.05 * relative[:, None]) ** 2
        model = read(imager.image(window, algorithm=algorithm, weight=weight), "model")
        errors.append(np.abs(model - truth).max())
    assert errors[1] < max(errors[0], 0.01)
    assert imager.summary["converged"]


EVERYTHING = [Source(40.37, 22.55, 1.0, 0.8), Source(20, 44, 1.0, 1.2, 2.5), Source(110.3, 80.6, 2.0, 0.5)]


@pytest.fixture(scope="module", params=["airi", "usara"])
def whole(request, tmp_path_factory):
    """A serial run that needs points, spectral terms, an outside source and outliers, and its options."""
    imager = Imager(tmp_path_factory.mktemp("whole"))
    ms = imager.ms(with_spikes(observed(EVERYTHING, **WIDE_BAND), 30))
    options = GRID | {"ms": ms, "algorithm": request.param, "bands": 2}
    summary = pfb_airi.image(prefix=(prefix := imager.name()), **options)
    band = summary["bands"][0]
    assert (band["components"], band["outside_sources"], band["outliers"]) == (1, 1, 30)
    assert band["spectral_terms"] > 2 and band["residual_rms"] < 1.15 * band["thermal_rms"]
    return prefix, options, summary


@pytest.mark.parametrize("share", [0.15, 0.7])
def test_a_resumed_run_is_identical(imager, monkeypatch, caplog, whole, share):
    (expected, options, summary), prefix = whole, imager.name()
    steps = round(share * len(summary["bands"][0]["history"]))
    interrupted(monkeypatch, steps, pfb_airi.image, prefix=prefix, **options)
    with caplog.at_level("INFO"):
        pfb_airi.image(prefix=prefix, **options)
    assert "resumes at" in caplog.text
    for kind in ("0000-model", "0001-model", "0001-residual", "MFS-image"):
        np.testing.assert_array_equal(read(prefix, kind), read(expected, kind))
    np.testing.assert_array_equal(points(prefix).as_array(), points(expected).as_array())


@pytest.mark.parametrize("whole", ["airi"], indirect=True)
@pytest.mark.slow
def test_two_workers_give_the_serial_result(imager, whole):
    (expected, options, summary), prefix = whole, imager.name()
    band, serial = pfb_airi.image(prefix=prefix, workers=2, **options)["bands"][0], summary["bands"][0]
    for name in ("components", "outside_sources", "outliers", "spectral_terms"):
        assert band[name] == serial[name]
    for kind in ("0000-image", "0001-image"):
        np.testing.assert_allclose(read(prefix, kind), read(expected, kind), atol=1e-4)
    for source in EVERYTHING[::2]:
        found, wanted = (nearest(points(run), source)["x", "y", "flux"] for run in (prefix, expected))
        assert list(found) == pytest.approx(list(wanted), abs=1e-4)


@pytest.mark.parametrize("options", [{"join_bands": True}, {"spectral_terms": 2}])
def test_the_published_iteration_refuses_spectra(imager, clean_ms, options):
    with pytest.raises(InputError, match="--plain images each band alone.*leave out --join-bands"):
        imager.image(clean_ms, bands=2, plain=True, **options)
    assert not list(imager.folder.glob("*model*"))
