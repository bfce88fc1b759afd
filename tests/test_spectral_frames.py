"""Lines land where astropy says they should, with the noise that the stored weights state."""

import logging

import astropy.units as u
import numpy as np
import pytest
from astropy.coordinates import LSRK, EarthLocation, SkyCoord
from astropy.time import Time
from astropy.utils import iers
from casacore import tables
from conftest import C, Sky, add_row, cosines, direct_sum, observe
from test_reading import edit

import pfb_airi
from pfb_airi.core import Direction
from pfb_airi.errors import InputError
from pfb_airi.io import stores
from pfb_airi.operators.doppler import doppler_factor

HI, STEP, HALF_YEAR = 1420.405752e6, 2e4, 182.6 * 86400
CENTRE, SITE = (5.3, -0.4), (5109243.0, 2006797.0, -3239112.0)
SOURCE = cosines([(60, 5, 1.0)])


def astropy_factor(time, frame="LSRK"):
    """From the telescope's frame."""
    target, site = SkyCoord(*CENTRE, unit="rad"), EarthLocation.from_geocentric(*SITE, unit="m")
    with iers.conf.set_temp("auto_download", False):
        speed = target.radial_velocity_correction(obstime=Time(time / 86400, format="mjd"), location=site)
    if frame == "LSRK":
        no_motion = dict.fromkeys(("pm_ra_cosdec", "pm_dec"), 0 * u.mas / u.yr)
        still = SkyCoord(*CENTRE * u.rad, 1 * u.kpc, radial_velocity=0 * u.km / u.s, **no_motion)
        speed += still.transform_to(LSRK()).radial_velocity
    return 1 / (1 + speed.to_value("m/s") / C)


def narrow(later=0.0, **details):
    window = observe(
        **{"sources": [], "channels": 32, "antennas": 6, "start": 1.414e9, "step": STEP} | details
    )
    window["TIME"] += later
    return window


def with_line(window, centre, frame="LSRK"):
    """Add a Gaussian line of 1 Jy and a sigma of two channels, whose centre is given in a frame."""
    factor = astropy_factor(window["TIME"][:1], frame)
    profile = np.exp(-0.5 * ((window.frequency * factor - centre) / (2 * STEP)) ** 2)
    window["DATA"] += (profile * direct_sum(window["UVW"], window.frequency, SOURCE))[..., None]
    return window


def written(imager, *windows, frame=5):
    with edit(ms := imager.ms(*windows, sky=Sky([CENTRE])), "SPECTRAL_WINDOW") as table:
        table.putcol("MEAS_FREQ_REF", [frame] * len(windows))
    return ms


def init(imager, *sets, **options):
    pfb_airi.init(ms=list(sets), vis=(path := imager.name()), **{"bands": "all"} | options)
    return stores.VisStore.open(path)


def parts(store, band):
    """UVW, frequencies, data and weights."""
    for rows in stores.band_rows(store.path, band, 10**9):
        own = stores.read_weights(store.path, rows)
        yield rows, own.uvw, own.frequency, stores.read_data(store.path, rows), own.weight


def spectrum(store, set_index):
    """Frequencies, and the source's flux in one set: complex, so that wrong fringes show."""
    found = [
        (frequency[0], np.average(data / direct_sum(uvw, frequency, SOURCE), weights=weight))
        for band in range(len(store.bands))
        for rows, uvw, frequency, data, weight in parts(store, band)
        if rows.set_index == set_index and weight.any()
    ]
    return map(np.array, zip(*found, strict=True))


@pytest.mark.parametrize("frame", ["BARYCENT", "LSRK"])
def test_the_doppler_factor_agrees_with_astropy(frame):
    time = 5e9 + 6.1e6 * np.arange(5)
    factor = doppler_factor(time, Direction(*CENTRE), SITE, "TOPOCENT", frame)
    # Astropy adds the gravitational and transverse shifts, 4.7 m/s, which CASA leaves out as we do.
    np.testing.assert_allclose(factor, astropy_factor(time, frame), rtol=8 / C)
    np.testing.assert_allclose(factor * doppler_factor(time, Direction(*CENTRE), SITE, frame, "TOPOCENT"), 1)


@pytest.mark.parametrize(("option", "frame"), [("auto", "LSRK"), ("barycentric", "BARYCENT")])
def test_epochs_half_a_year_apart_put_a_line_in_one_channel(imager, option, frame):
    line = 1.4143e9
    epochs = [
        with_line(narrow(later, noise=1e-4, extent=1e5, times=4), line, frame) for later in (0, HALF_YEAR)
    ]
    store = init(imager, *(written(imager, epoch) for epoch in epochs), spectral_frame=option)
    assert {own.observation.spectral_frame for own in (store, *store.sets)} == {frame}
    np.testing.assert_allclose(np.diff([band.frequency for band in store.bands]), STEP, rtol=2e-4)
    assert len(store.bands) > 40  # the Earth's orbit moved the window by many channels
    for index in (0, 1):
        frequency, flux = spectrum(store, index)
        assert np.average(frequency, weights=flux.real) == pytest.approx(line, abs=0.01 * STEP)
        assert flux.real.sum() == pytest.approx(2 * np.sqrt(2 * np.pi), rel=0.003)
        assert abs(flux.sum().imag) < 0.003


def test_one_track_and_wide_bands_are_left_as_they_are(imager):
    first, second = (written(imager, narrow(later, channels=4)) for later in (0, HALF_YEAR))
    wide = [written(imager, narrow(later, channels=4, step=1e7)) for later in (0, HALF_YEAR)]
    for sets, options, step in (
        ([first], {}, STEP),
        ([first, second], {"spectral_frame": "native"}, STEP),
        ([first, second], {"bands": 1}, STEP),
        (wide, {}, 1e7),
    ):
        store = init(imager, *sets, **options)
        _, uvw, frequency, data, _ = next(parts(store, 0))
        window = narrow(channels=4, step=step)
        assert store.observation.spectral_frame == "TOPOCENT" and frequency[0] == 1.414e9
        np.testing.assert_array_equal(uvw, window["UVW"])
        np.testing.assert_array_equal(data[:, 0], window["DATA"][:, 0].mean(axis=1))


@pytest.mark.parametrize(("bands", "ratio"), [("all", 1), (4, 1), ("all", 4)])
def test_resampled_weights_give_the_noise_of_each_band(imager, bands, ratio):
    """The second set's channels are half a step out, which smooths the most, and may be narrower."""
    grid = narrow(channels=8, times=201)  # it has the most rows, so the other is moved to its channels
    other = narrow(channels=8 * ratio + 1, times=200, start=1.414e9 - STEP / 2, step=STEP / ratio, seed=1)
    other["WEIGHT"] *= 37
    sets = written(imager, grid, frame=1), written(imager, other, frame=1)
    store = init(imager, *sets, bands=bands)
    for band in (1, 2):
        *_, (_, _, _, data, weight) = parts(store, band)
        power = np.abs((data * weight).sum(axis=1)) ** 2 / weight.sum(axis=1)
        assert power.mean() == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("keep", ["all", "parallel", "none"])
def test_flags_and_nans_do_not_spread(imager, keep):
    grid = narrow(channels=8, times=8)
    other = narrow(
        channels=8, times=4, start=1.414e9 + 0.3 * STEP, noise=0, correlations=("XX", "XY", "YX", "YY")
    )
    other["DATA"][:] = [3, 1j, -1j, 1]
    other["DATA"][:, 2, 0], other["DATA"][:, 5, 1], other["FLAG"][:, 5, 1] = np.nan, 1e9, True
    sets = written(imager, grid, frame=1), written(imager, other, frame=1)
    store = init(imager, *sets, keep_correlations=keep, measure_noise=False)
    assert len(store.bands) == 8
    for band in range(8):
        *_, (rows, _, _, data, weight) = parts(store, band)
        assert (weight > 0).all() == weight.any() == (band != 2)
        np.testing.assert_allclose(data, 2 * (band != 2), atol=1e-6)
        if keep == "all":
            expected = np.array([3 * (band != 2), 1j * (band != 5), -1j, band != 2])
            assert np.abs(stores.read_correlations(store.path, rows).data - expected).max() < 1e-6


@pytest.mark.parametrize(
    ("definition", "convention"), [("radio", u.doppler_radio), ("optical", u.doppler_optical)]
)
@pytest.mark.parametrize("frame", [1, 5])
def test_channels_are_chosen_by_velocity(imager, definition, convention, frame):
    ms = written(imager, narrow(times=2), frame=frame)
    ends = [1.4142e9, 1.4143e9] * u.Hz
    high, low = (f"{speed}km/s" for speed in ends.to_value("km/s", convention(HI * u.Hz)))
    chosen = {"min_velocity": low, "max_velocity": high, "velocity_definition": definition}
    store = init(imager, ms, rest_frequency=f"{HI}Hz", **chosen)
    assert (store.observation.spectral_frame, store.observation.rest_frequency) == ("LSRK", HI)
    assert 1.4142e9 - 1 < store.bands[0].frequency < 1.4142e9 + STEP + 1
    assert 1.4143e9 - STEP - 1 < store.bands[-1].frequency < 1.4143e9 + 1


def test_the_rest_frequency_comes_from_the_source_table(imager):
    ms = written(imager, narrow(channels=8, times=2), frame=1)
    with pytest.raises(InputError, match="give --rest-frequency"):
        init(imager, ms, min_velocity="-10km/s")
    with (
        tables.default_ms_subtable("SOURCE", f"{ms}/SOURCE", tables.complete_ms_desc("SOURCE")),
        edit(ms) as main,
    ):
        main.putkeyword("SOURCE", f"Table: {ms}/SOURCE")
    for source, rest in ((1, 1e9), (0, 1.414e9)):
        add_row(ms, "SOURCE", SOURCE_ID=source, SPECTRAL_WINDOW_ID=-1, REST_FREQUENCY=np.array([rest]))
    store = init(imager, ms, min_velocity="-10km/s")  # a channel is 4.24 km/s
    assert (len(store.bands), store.sets[0].observation.rest_frequency) == (3, 1.414e9)
    for options, cause in (
        ({"min_velocity": "100km/s"}, "data span -29.68.* to 0 km/s"),
        ({"min_velocity": "1km/s", "max_velocity": "-9km/s"}, "above --max-velocity"),
        ({"max_velocity": "100"}, "with a unit"),
        ({"bands": "every"}, "a whole number, or all"),
    ):
        with pytest.raises(InputError, match=cause):
            init(imager, ms, **options)


def test_a_real_set_is_chosen_by_velocity_without_resampling(imager, real_ms):
    ms = real_ms("vla-ngc5921-hi")
    store = init(imager, ms, min_velocity="1450km/s", max_velocity="1500km/s")
    with tables.table(f"{ms}/SPECTRAL_WINDOW", ack=False) as table:
        frequency = table.getcell("CHAN_FREQ", 0)
    expected = frequency[np.abs(C * (1 - frequency / HI) - 1475e3) < 25e3]
    np.testing.assert_allclose([band.frequency for band in store.bands], expected, rtol=1e-14)


@pytest.mark.parametrize("correlations", [("XX", "YY"), ("I",)])
def test_many_narrow_bands_share_one_noise_scale(imager, caplog, monkeypatch, correlations):
    monkeypatch.setattr("pfb_airi.io.ms_read.CHUNK_VALUES", 30000)
    monkeypatch.setattr("pfb_airi.io.channel_spool._READ_SAMPLES", 300)
    window = narrow(channels=70, times=40, correlations=correlations)
    window["DATA"][:, 5] *= 3
    window["DATA"][:, 20:40] += 100 * direct_sum(window["UVW"], window.frequency[20:40], SOURCE)[..., None]
    window["FLAG"][:, 60:] = True
    with caplog.at_level(logging.INFO):
        store = init(imager, written(imager, window))
    assert len(caplog.records) < 6 and "bands 60~69 have no unflagged data" in caplog.text
    *_, data, weight = (
        np.hstack(own) for own in zip(*(next(parts(store, band))[2:] for band in range(60)), strict=True)
    )
    np.testing.assert_allclose(data, window["DATA"][:, :60].mean(axis=2), rtol=1e-6)
    noise = (weight[0] * 2 / len(correlations)) ** -0.5
    assert noise[0] == pytest.approx(0.05, rel=0.02) and np.ptp(np.delete(noise, 5)) == 0
    if len(correlations) == 2:  # with Stokes I alone, a noisy channel cannot be told from a line
        assert noise[5] == pytest.approx(0.15, rel=0.1)
