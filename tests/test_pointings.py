"""Mosaics and ASKAP's beams: each pointing keeps its own place, rows and feed angle."""

import logging

import numpy as np
import pytest
from astropy.coordinates import SkyCoord
from casacore import tables
from conftest import Sky, add_row, direct_sum, observe
from test_reading import edit, joined, seen_from

import pfb_airi
from pfb_airi.errors import InputError
from pfb_airi.io import ms_read, stores
from pfb_airi.operators.stokes import responses

BEAM = 0.012  # wavelength over dish diameter, in radians
LINEAR = ("XX", "XY", "YX", "YY")


def init(imager, ms, **options):
    pfb_airi.init(ms=ms, vis=(path := imager.name()), **options)
    return stores.VisStore.open(path)


def coordinate(ra, dec):
    return SkyCoord(ra, dec, unit="rad", frame="fk5")


def mosaic(imager, directions, source=None, loud=()):
    """Few rows for each field, in the order of time, so that the fields alternate."""
    fields = []
    for index, direction in enumerate(directions):
        sources = [seen_from(coordinate(*direction), source)] if source else []
        field = observe(sources, 0.25 if index in loud else 0.05, antennas=6, times=4, seed=index)
        field["FIELD_ID"][:] = index
        fields.append(field)
    whole = joined(*fields)
    return imager.ms(whole.rows(np.argsort(whole["TIME"], kind="stable")), sky=Sky(directions))


def test_a_long_mosaic_is_rotated_to_its_middle(imager):
    directions = [(5.3, -0.9 + 2 * BEAM * step) for step in (3, 0, 1, 2, 4, 5)]
    source, middle = coordinate(5.301, -0.85), coordinate(5.3, -0.9 + 5 * BEAM)
    store = init(imager, mosaic(imager, directions, source), field="all")
    centre = store.observation.centre
    assert store.observation.pointings == 6
    assert coordinate(centre.ra, centre.dec).separation(middle).arcsec < 1e-6
    assert [(own.observation.pointing.ra, own.observation.pointing.dec) for own in store.sets] == directions
    for index, rows in enumerate(stores.band_rows(store.path, 0, 10**6)):
        own = stores.read_weights(store.path, rows)
        expected = direct_sum(own.uvw, own.frequency, [seen_from(middle, source)])
        assert (rows.set_index, rows.samples) == (index, 240)
        assert np.mean(stores.read_data(store.path, rows) / expected) == pytest.approx(1, abs=0.015)


def test_a_distant_calibrator_is_refused_by_name(imager):
    ms = mosaic(imager, [(1.0, 0.2), (5.3, -0.9), (5.3, -0.89)])
    with pytest.raises(
        InputError, match=r"^field 0 \(target0\) of \S+ is [\d.]+ deg from the other data: over"
    ):
        init(imager, ms, field="all")
    for field in ([1, 2], ["target1", "target2"], "1~2"):
        assert init(imager, ms, field=field).observation.pointings == 2


def test_small_fields_share_one_query_and_one_noise_scale(imager, caplog, monkeypatch):
    queries, query = [], ms_read.xds_from_table
    monkeypatch.setattr(ms_read, "xds_from_table", lambda *a, **k: queries.append(a) or query(*a, **k))
    with caplog.at_level(logging.INFO):
        store = init(
            imager, mosaic(imager, [(5.3, -0.9 + 0.005 * i) for i in range(16)], loud=[0]), field="all"
        )
    loud, *others = (
        stores.read_weights(store.path, rows).weight[0, 0] ** -0.5
        for rows in stores.band_rows(store.path, 0, 10**6)
    )
    assert len(set(others)) == len(queries) == 1 and len(caplog.records) < 6
    assert (loud, others[0]) == (pytest.approx(0.25, rel=0.15), pytest.approx(0.05, rel=0.04))


def test_the_position_is_that_of_the_real_antennas(imager):
    ms = imager.ms(observe(antennas=4))
    for unused, expected in (([3], (5109243.0, 2006847.0, -3239112.0)), ([0, 1, 2], None)):
        with edit(ms, "ANTENNA") as table:
            table.putcell("POSITION", unused, np.zeros(3))
        store = init(imager, ms)
        assert store.observation.position == store.sets[0].observation.position == expected


def askap(imager, window, angles, offsets=((0.0, 0.0),)):
    ms = imager.ms(window, sky=Sky(telescope="ASKAP"))
    for beam, offset in enumerate(offsets):
        for antenna, angle in enumerate(angles):
            cells = {
                "BEAM_OFFSET": np.array([offset, offset]),
                "RECEPTOR_ANGLE": angle + np.array([0, np.pi / 2]),
            }
            add_row(ms, "FEED", FEED_ID=beam, ANTENNA_ID=antenna, INTERVAL=1e30, **cells)
    return ms


def test_each_askap_beam_is_a_pointing(imager):
    (window := observe(antennas=6))["FEED1"] = (np.arange(240) % 3 == 0).astype(np.int32)
    store = init(imager, askap(imager, window, [0.3], [(0.0, 0.01), (0.0, -0.01)]))
    assert [own.observation.pointing.dec for own in store.sets] == pytest.approx([-0.89, -0.91])
    assert (store.observation.pointings, store.observation.centre.dec) == (2, pytest.approx(-0.9))
    for rows in stores.band_rows(store.path, 0, 10**6):
        _, first, _ = stores.read_baselines(store.path, rows)
        np.testing.assert_array_equal(first, window["ANTENNA1"][window["FEED1"] == rows.set_index])


def as_fixms_leaves_it(data, receptor_angle):
    """The sky's correlations, by the Stokes parameters that FixMS documents for ASKAP."""
    twice = 2 * (np.pi / 4 - receptor_angle)
    xx, xy, yx, yy = np.moveaxis(data, -1, 0)
    i, v = xx + yy, 1j * (yx - xy)
    q = np.sin(twice) * (xx - yy) + np.cos(twice) * (xy + yx)
    u = np.sin(twice) * (xy + yx) - np.cos(twice) * (xx - yy)
    return np.stack([i + q, u + 1j * v, u - 1j * v, i - q], axis=-1)


def test_askap_feed_angles_hold_for_the_column_that_is_read(imager):
    def angle(ms, column=None):
        store = init(imager, ms, column=column)
        assert store.observation.feed_angle == store.sets[0].observation.feed_angle
        return store.observation.feed_angle

    def marked(ms):
        with edit(ms, "FEED") as table:
            table.addcols(tables.makecoldesc("INSTRUMENT_RECEPTOR_ANGLE", table.getcoldesc("RECEPTOR_ANGLE")))
            table.putcol("INSTRUMENT_RECEPTOR_ANGLE", table.getcol("RECEPTOR_ANGLE"))
            table.putcell("RECEPTOR_ANGLE", 0, np.array([1, 3]) * np.pi / 4)
        return ms

    window = observe(antennas=4, times=2, correlations=LINEAR)
    raw, fixed = window["DATA"], as_fixms_leaves_it(window["DATA"], 0.3).astype(np.complex64)
    found = angle(askap(imager, window, [0.3]))
    stokes = fixed @ np.linalg.inv(responses(LINEAR)).T
    np.testing.assert_allclose(stokes @ responses(LINEAR, found).T / 2, raw, atol=1e-6)
    assert angle(askap(imager, window, [0.3, 0.5])) is None  # the antennas differ
    assert angle(marked(askap(imager, window, [0.3]))) is None  # it may have been split from either column
    window["CORRECTED_DATA"] = fixed
    assert angle(ms := askap(imager, window, [0.3])) == 0  # an early FixMS, which left no mark
    assert (angle(marked(ms)), angle(ms, "DATA")) == (0, found)
    window["CORRECTED_DATA"] = 1.1 * raw
    assert angle(askap(imager, window, [0.3])) is None
    window["INSTRUMENT_DATA"], window["DATA"] = raw, fixed  # as flint leaves it
    assert (angle(ms := marked(askap(imager, window, [0.3])), "DATA"), angle(ms, "INSTRUMENT_DATA")) == (
        0,
        found,
    )
