"""Cubes of injected lines: emission, absorption, and the continuum under them."""

from itertools import count

import numpy as np
import pytest
from conftest import GRID, C, header, read
from fields import BOTH, Source, observed, visibilities
from hypothesis import given
from hypothesis import strategies as st
from made_runs import gaussian

import pfb_airi
from pfb_airi.errors import InputError, InterruptError
from pfb_airi.operators.channel_smoothing import choose_smoothing, parabola_shares
from pfb_airi.runs.signed import BandFitter

CHANNELS, STEP = 14, 1e4
QUASAR, CLOUD = Source(42.4, 20.3, 0.5), Source(22.0, 40.0, 1.0, width=2.0)
EMISSION = np.interp(np.arange(CHANNELS), [6, 8, 10], [0, 0.3, 0])
ABSORPTION = -0.3 * (np.arange(CHANNELS) == 7)
CUBE = {"bands": "all", "cube": True, "rest_frequency": "1GHz", "spectral_frame": "native"}


def with_lines(continuum=(QUASAR,), emission=EMISSION, absorption=ABSORPTION):
    window = observed(continuum, channels=len(emission), step=STEP, antennas=12, times=12)
    for source, spectrum in ((CLOUD, emission), (QUASAR, absorption / QUASAR.flux)):
        window["DATA"] += (visibilities(window, [source]) * spectrum)[..., None]
    return window


def spectrum_at(cube, source, reach):
    x, y = round(source.x), round(source.y)
    return cube[:, y - reach : y + reach + 1, x - reach : x + reach + 1].sum(axis=(1, 2))


def assert_lines(prefix, continuum):
    model = read(prefix, "cube-model")
    assert spectrum_at(model, CLOUD, 8) == pytest.approx(EMISSION, abs=0.015)
    assert spectrum_at(model, CLOUD, 8).sum() == pytest.approx(EMISSION.sum(), rel=0.05)
    assert spectrum_at(model, QUASAR, 7) == pytest.approx(continuum + ABSORPTION, abs=0.015)


@BOTH
def test_emission_and_absorption_are_modelled_beside_the_continuum(imager, algorithm):
    prefix = imager.image(with_lines(), algorithm=algorithm, **CUBE)
    assert_lines(prefix, QUASAR.flux)
    assert imager.summary["converged"]
    thermal = imager.summary["bands"][0]["thermal_rms"]
    assert read(prefix, "cube-residual").std(axis=(1, 2)).max() < 1.2 * thermal
    assert header(prefix, "cube-image")["RESTFRQ"] == 1e9
    assert read(prefix, "moment1")[40, 22] == pytest.approx(-C / 1e3 * 8 * STEP / 1e9, abs=1)


def test_a_faint_wide_line_gains_from_its_neighbours(imager, caplog):
    emission = 0.045 * np.exp(-(((np.arange(30) - 15) / 4) ** 2) / 2)
    ms = imager.ms(with_lines((), emission, 0 * emission))
    truth = emission[:, None, None] * gaussian(2.355 * CLOUD.width, 22, 40) / (2 * np.pi * CLOUD.width**2)
    with caplog.at_level("INFO"):
        prefix = imager.image(ms, **CUBE)
    alone = imager.image(ms, join_bands=False, channels="13~17", **CUBE)
    errors = [
        np.linalg.norm(model - truth[13:18])
        for model in (read(prefix, "cube-model")[13:18], read(alone, "cube-model"))
    ]
    assert "the lines are smooth over" in caplog.text and errors[0] < 0.7 * errors[1]


@pytest.mark.slow
def test_the_continuum_of_the_line_free_bands_is_subtracted_on_workers(imager):
    options = {"line_free": "0~3,12~13", "subtract_continuum": True, "workers": 2}
    prefix = imager.image(with_lines(), **CUBE | options)
    assert_lines(prefix, 0)
    assert spectrum_at(read(prefix, "cube-continuum"), QUASAR, 7) == pytest.approx(QUASAR.flux, rel=0.01)


@pytest.mark.slow
def test_data_without_their_continuum_are_modelled_and_a_stopped_run_resumes(imager, monkeypatch):
    ms, prefix = imager.ms(with_lines(continuum=())), imager.name()
    whole = imager.image(ms, weight="natural", **CUBE)
    assert_lines(whole, 0)
    original, calls = BandFitter.line, count()

    def stopping(*arguments):
        if next(calls) == 9:
            raise InterruptError("stopped")
        return original(*arguments)

    with monkeypatch.context() as patch, pytest.raises(InterruptError):
        patch.setattr(BandFitter, "line", stopping)
        pfb_airi.image(ms=ms, prefix=prefix, **GRID | CUBE)
    assert list(imager.folder.glob("*-line-checkpoint*"))
    pfb_airi.image(ms=ms, prefix=prefix, **GRID | CUBE)
    assert np.array_equal(read(prefix, "cube-model"), read(whole, "cube-model"))
    assert not list(imager.folder.glob("*checkpoint*"))


def test_a_cube_with_a_line_in_every_channel_needs_no_continuum(imager):
    ramp = np.linspace(-0.6, 0.6, 6)
    ms = imager.ms(with_lines((), ramp, 0 * ramp))
    model = read(imager.image(ms, **CUBE), "cube-model")
    assert spectrum_at(model, CLOUD, 8) == pytest.approx(ramp, abs=0.05)


@BOTH
def test_a_negative_sky_is_modelled_in_one_band(imager, algorithm):
    prefix = imager.image(observed([Source(42.4, 20.3, -0.5)]), algorithm=algorithm)
    assert spectrum_at(read(prefix, "model")[None], QUASAR, 7) == pytest.approx(-0.5, rel=0.02)
    assert imager.summary["converged"] and imager.summary["verdict"] == "good"
    assert imager.summary["bands"][0]["components"] == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"subtract_continuum": True}, "give --bands"),
        ({"bands": 4, "line_free": "2~4"}, "names band 4, but the bands are 0~3"),
        ({"bands": 4, "subtract_continuum": True, "stokes": "IQ"}, "Stokes I only"),
        ({"bands": 5, "cube": True}, "evenly spaced"),
    ],
)
def test_impossible_cubes_are_refused(imager, options, message):
    with pytest.raises(InputError, match=message):
        imager.image(observed([QUASAR], times=4, channels=8), **options)
    assert not list(imager.folder.glob("*.fits"))


@given(st.integers(0, 2**32 - 1), st.floats(1, 5))
def test_smoothing_keeps_a_parabola_beside_gaps_and_ends(seed, width):
    rng = np.random.default_rng(seed)
    places, parabola = np.delete(np.arange(30), [7, 19]), np.polynomial.Polynomial(rng.normal(size=3))
    for at in (0, 7, 8, 29):
        near, shares = parabola_shares(places, rng.uniform(0.1, 1, 28), at, width)
        assert shares @ parabola(places[near]) == pytest.approx(parabola(at), abs=1e-6)


def test_wider_lines_are_smoothed_more_and_unresolved_ones_not_at_all():
    rng, channels, widths = np.random.default_rng(0), np.arange(80), []
    for width in (0.3, 2, 8):
        lines = 8 * np.exp(-(((channels[:, None] - rng.integers(30, 50, 500)) / width) ** 2) / 2)
        noise, blank = rng.standard_normal((2, *lines.shape))
        widths.append(choose_smoothing(lines + noise, lines > 1, blank, channels, np.ones(80)).width)
    assert 0 == widths[0] < widths[1] < widths[2] / 2
