"""Self-calibration recovers injected gains, and leaves good data and the sky alone."""

import math
from pathlib import Path

import numpy as np
import pytest
import xarray
from casacore import tables
from conftest import GRID, command, flux_near, read
from corrupting import FIELD, GALAXY, HALO, baseline_gains, corrupted, drifting, scaled_antenna, with_errors
from fields import (
    BOTH,
    WIDE_BAND,
    Source,
    assert_noise_limited,
    nearest,
    observed,
    points,
    visibilities,
    with_spikes,
)
from hypothesis import given
from hypothesis import strategies as st

import pfb_airi
from pfb_airi.errors import InputError
from pfb_airi.operators.gains import corrected, with_gains
from pfb_airi.options.parsers import solution_interval


def saved_gains(prefix, table=0):
    """[direction, time, frequency, hand, antenna], read as the manual says."""
    with xarray.open_datatree(f"{prefix}-gains.nc") as file:
        assert file.attrs["format_version"] == 1
        group = file[f"table{table:04d}"]
        return (group["amplitude"] * np.exp(1j * group["phase"])).values


def column(ms, name):
    with tables.table(str(ms), ack=False) as table:
        return table.getcol(name)


def rms(values):
    return np.sqrt(np.mean(np.abs(values) ** 2))


def selfcal_of(imager):
    return imager.summary["bands"][0]["selfcal"]


@BOTH
def test_gains_of_each_hand_are_recovered(imager, algorithm):
    window = observed(FIELD)
    true = drifting(window, hands=2)
    ms = imager.ms(corrupted(window, true))
    before = {path: path.read_bytes() for path in ms.rglob("table.f*")}
    prefix = imager.image(ms, selfcal="complex", algorithm=algorithm)
    assert_noise_limited(imager, prefix)
    found = saved_gains(prefix)[0].mean(axis=1).swapaxes(1, 2)
    assert rms(baseline_gains(window, found) / baseline_gains(window, true) - 1) < 0.025  # of 0.1
    for source in FIELD:
        row = nearest(points(prefix), source)
        assert row["flux"] == pytest.approx(source.flux, rel=0.005, abs=0.004)
        assert math.hypot(row["x"] - source.x, row["y"] - source.y) < 0.05
    assert before == {path: path.read_bytes() for path in ms.rglob("table.f*")}


def test_phase_calibration_changes_no_amplitude(imager):
    window = observed(FIELD)
    prefix = imager.image(corrupted(window, drifting(window, 0.5, amplitudes=False)), selfcal="phase")
    assert_noise_limited(imager, prefix)
    assert np.abs(saved_gains(prefix)) == pytest.approx(1, abs=1e-6)
    assert nearest(points(prefix), FIELD[0])["flux"] == pytest.approx(FIELD[0].flux, rel=0.005)


@pytest.mark.parametrize("antennas", [6, 16])
@pytest.mark.parametrize("sources", [(*FIELD, HALO), GALAXY], ids=["points and a halo", "galaxy"])
def test_good_data_give_the_same_image(imager, antennas, sources):
    ms = imager.ms(observed(sources, antennas=antennas, times=24))
    plain, calibrated = (imager.image(ms, selfcal=selfcal) for selfcal in ("none", "complex"))
    assert (
        rms(read(calibrated, "image") - read(plain, "image"))
        < 0.3 * imager.summary["bands"][0]["thermal_rms"]
    )
    assert read(calibrated, "diffuse").sum() == pytest.approx(read(plain, "diffuse").sum(), rel=0.02)


def test_a_faint_halo_keeps_its_flux_while_gains_are_solved(imager):
    sources, observation = (*FIELD, HALO), {"times": 32, "extent": 600.0}
    clean = imager.image(observed(sources, **observation))
    calibrated = imager.image(with_errors(sources, **observation), selfcal="complex")
    before, after = (flux_near(read(prefix, "diffuse"), 22, 30, 11) for prefix in (clean, calibrated))
    assert before > 0.8 * HALO.flux and after == pytest.approx(before, rel=0.03)


def test_a_faint_field_is_left_alone(imager, caplog):
    ms = imager.ms(with_errors([Source(40.4, 22.6, 0.015)]))
    plain, calibrated = (imager.image(ms, selfcal=selfcal) for selfcal in ("none", "complex"))
    assert "too faint to self-calibrate" in caplog.text and not selfcal_of(imager)["applied"]
    assert (saved_gains(calibrated) == 1).all()
    assert read(calibrated, "image") == pytest.approx(read(plain, "image"), abs=2e-4)


def test_the_interval_grows_as_the_field_fades(imager):
    intervals = []
    for flux in (5.0, 0.12):
        imager.image(with_errors([Source(40.4, 22.6, flux)], 0.1, times=64), selfcal="complex")
        intervals.append(selfcal_of(imager)["interval_seconds"])
    assert intervals[0] < 100 and 3 * intervals[0] < intervals[1] < 1500


def test_a_given_interval_is_used(imager):
    prefix = imager.image(with_errors(), selfcal="complex", solution_interval="4min,20MHz")
    assert saved_gains(prefix).shape == (1, 4, 2, 2, 16)


@pytest.mark.parametrize("join_bands", ["true", "false"])
def test_a_bandpass_is_solved_and_the_spectrum_is_kept(imager, join_bands):
    source = Source(40.37, 22.55, 2.0, alpha=0.8)
    window = observed([source, FIELD[1]], **WIDE_BAND)
    bandpass = 0.05 * np.random.default_rng(2).standard_normal((16, 8, 2)) @ [1, 1j]
    bandpass = np.exp(bandpass - bandpass.mean(axis=0))
    options, left = {"bands": 2, "join_bands": join_bands}, {"residual_column": "LEFT"}
    pfb_airi.degrid(ms=(clean := imager.ms(window)), prefix=imager.image(clean, **options), **left)
    window["DATA"] *= (bandpass[window["ANTENNA1"]] * bandpass[window["ANTENNA2"]].conj())[..., None]
    ms = imager.ms(window)
    prefix = imager.image(ms, selfcal="complex", **options)
    assert_noise_limited(imager, prefix)
    assert nearest(points(prefix), source)["alpha"] == pytest.approx(0.8, abs=0.03)
    pfb_airi.degrid(ms=ms, prefix=prefix, apply_gains=True, **left)
    assert rms(column(ms, "LEFT")) < 1.01 * rms(column(clean, "LEFT"))


def test_interference_and_a_tenfold_antenna_do_not_mislead_it(imager):
    prefix = imager.image(with_spikes(scaled_antenna(with_errors(), 3, 10), 20), selfcal="complex")
    assert_noise_limited(imager, prefix)
    assert np.abs(saved_gains(prefix)[..., 3]).mean() == pytest.approx(10, rel=0.03)
    assert nearest(points(prefix), FIELD[0])["flux"] == pytest.approx(FIELD[0].flux, rel=0.01)


def test_sources_with_gains_of_their_own_are_peeled(imager):
    bright = (Source(45.3, 20.6, 8.0), Source(14.2, 47.6, 4.0))
    window = observed([*GALAXY[:2], FIELD[2]], antennas=20)
    for seed, source in enumerate(bright):
        window["DATA"] += visibilities(window, [source])[..., None] * baseline_gains(
            window, drifting(window, 0.03, seed=seed)
        )
    ms = imager.ms(window)
    prefix = imager.image(ms, selfcal="complex")
    assert selfcal_of(imager)["peeled_sources"] == 2
    assert_noise_limited(imager, prefix)
    pfb_airi.degrid(ms=ms, prefix=prefix, corrected_column="CORRECTED_DATA")
    assert rms(column(ms, "CORRECTED_DATA") - column(ms, "MODEL_DATA")) < 1.05 * 0.05 * np.sqrt(2)


def test_degrid_corrects_all_correlations_and_keeps_the_polarisation(imager):
    window = observed(FIELD, correlations=("XX", "XY", "YX", "YY"))
    window["DATA"] *= [1, 0, 0, 1]
    polarised = visibilities(window, FIELD[:1])[..., None] * [0.08, 0.05 + 0.01j, 0.05 - 0.01j, -0.08]
    truth = visibilities(window, FIELD)[..., None] * [1, 0, 0, 1] + polarised
    window["DATA"] += polarised
    ms = imager.ms(corrupted(window, drifting(window, hands=2)))
    prefix = imager.image(ms, selfcal="complex")
    for _ in range(2):  # the second run must not correct the corrected data again
        pfb_airi.degrid(ms=ms, prefix=prefix, corrected_column="CORRECTED_DATA", overwrite_data=True)
        error = column(ms, "CORRECTED_DATA") - truth
        assert rms(error[..., [0, 3]]) < 0.09 and rms(error[..., 1:3]) < 0.008  # the hands' noise is 0.07
        assert abs(np.vdot(polarised, error) / np.vdot(polarised, polarised)) < 0.03
    assert (column(ms, "DATA") == window["DATA"]).all()


def test_each_set_has_its_own_gains_under_any_name(imager):
    windows = [observed(FIELD, seed=seed) for seed in (0, 1)]
    windows[1]["TIME"] += 86400
    sets = [imager.ms(corrupted(window, drifting(window, seed=seed))) for seed, window in enumerate(windows)]
    prefix = imager.image(sets, selfcal="complex")
    for ms in (sets[0], sets[1].rename(imager.folder / "renamed.ms")):
        pfb_airi.degrid(ms=ms, prefix=prefix, apply_gains=True)
        assert rms(column(ms, "DATA") - column(ms, "MODEL_DATA")) < 1.03 * 0.05 * np.sqrt(2)
    windows[0]["TIME"] += 1e6
    with pytest.raises(InputError, match="not solved for the antennas and times"):
        pfb_airi.degrid(ms=(other := imager.ms(windows[0])), prefix=prefix, apply_gains=True)
    with tables.table(str(other), ack=False) as table:
        assert "MODEL_DATA" not in table.colnames()


def test_the_gains_belong_to_their_run(imager):
    ms = imager.ms(with_errors())
    prefix = imager.image(ms, selfcal="complex")
    path = Path(f"{prefix}-gains.nc")
    page = Path(pfb_airi.report(prefix=prefix)["output"]).read_text()
    assert "Gains: hand 1, phase" in page and "good, with a residual of" in page
    kept = path.read_bytes()
    pfb_airi.airi(grid=f"{prefix}.grid", prefix=prefix, max_iterations=10)
    with pytest.raises(InputError, match="gains come from a run with --selfcal"):
        pfb_airi.degrid(ms=ms, prefix=prefix, apply_gains=True)
    path.write_bytes(kept)
    with pytest.raises(InputError, match="different runs"):
        pfb_airi.degrid(ms=ms, prefix=prefix, apply_gains=True)
    path.write_text("someone else's")
    with pytest.raises(InputError, match="will not be replaced"):
        pfb_airi.airi(grid=f"{prefix}.grid", prefix=prefix, selfcal="phase")


def test_a_set_with_one_hand_and_no_table_of_antennas(imager):
    ms = imager.ms(with_errors().hands([0]))
    with tables.table(f"{ms}/ANTENNA", readonly=False, ack=False) as table:
        table.removerows(range(table.nrows()))
    prefix = imager.image(ms, selfcal="complex")
    assert_noise_limited(imager, prefix)
    assert saved_gains(prefix).shape[3:] == (1, 16)


@pytest.mark.slow
def test_workers_give_the_same_gains(imager):
    ms = imager.ms(with_errors())
    alone, shared = (
        imager.image(ms, selfcal="complex", **more) for more in ({}, {"workers": 2, "threads": 2})
    )
    assert rms(saved_gains(shared) - saved_gains(alone)) < 1e-3


def test_the_command_logs_the_gains(imager):
    words = [f"--{name}={value}" for name, value in GRID.items()]
    result = command(
        "image", "--ms", imager.ms(with_errors()), "--prefix", imager.name(), "--selfcal", "complex", *words
    )
    assert "self-calibration corrected 5" in result.stderr and '"summary.verdict": "good"' in result.stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solution_interval": "60s"}, "needs --selfcal"),
        ({"selfcal": "phase", "plain": True}, "does not self-calibrate"),
        ({"selfcal": "phase", "solution_interval": "soon"}, "60s, 5min"),
        ({"selfcal": "phase", "solution_interval": "-1s"}, "above zero"),
    ],
)
def test_bad_options_are_refused_at_once(tmp_path, clean_ms, options, message):
    with pytest.raises(InputError, match=message):
        pfb_airi.image(ms=clean_ms, prefix=tmp_path / "run", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("int", (0, math.inf)),
        ("INF, 16MHz", (math.inf, 16e6)),
        (90, (90, math.inf)),
        ("1.5 min", (90, math.inf)),
    ],
)
def test_intervals_as_users_type_them(text, expected):
    assert solution_interval(text) == expected


@given(st.integers(0, 2**31), st.integers(0, 3))
def test_correcting_undoes_the_gains(seed, sources):
    model, *parts = np.exp(np.random.default_rng(seed).standard_normal((2 + 2 * sources, 5, 2)) @ [1, 1j])
    gains, peeled = parts[: 1 + sources], parts[1 + sources :]
    assert corrected(with_gains(model, gains, peeled), gains, peeled) == pytest.approx(model)
