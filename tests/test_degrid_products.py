"""Predicting polarised models, cubes and mosaics, against direct sums and WSClean."""

from dataclasses import replace

import numpy as np
import pytest
from casacore import tables
from conftest import CELL, SIZE, C, Sky, cosines, direct_sum, needs_wsclean, observe, wsclean
from made_runs import CENTRE, make_store, write_run

import pfb_airi
from pfb_airi.core import Direction
from pfb_airi.errors import InputError
from pfb_airi.operators.doppler import doppler_factor

LINEAR, CIRCULAR = ("XX", "XY", "YX", "YY"), ("RR", "RL", "LR", "LL")
POLARISED = {"I": (40, 22, 1.0), "Q": (15, 45, -0.3), "U": (30, 12, 0.2), "V": (50, 50, -0.1)}


def image_of(*sources):
    image = np.zeros((SIZE, SIZE))
    for x, y, flux in sources:
        image[y, x] += flux
    return image


def predicted(ms, prefix, **options):
    pfb_airi.degrid(ms=ms, prefix=prefix, model_column="OURS", threads=1, **options)
    return column(ms, "OURS")


def column(ms, name):
    with tables.table(str(ms), ack=False) as table:
        return table.getcol(name)


def polarised_run(folder, letters="IQUV"):
    store = make_store(folder / "grid", start=1.015e9, step=4e7, stokes=letters)
    return write_run(folder / "sky", store, {("model", key): [image_of(POLARISED[key])] for key in letters})


@pytest.mark.parametrize(("feeds", "letters"), [(LINEAR, "IQUV"), (CIRCULAR, "IQUV"), (LINEAR, "V")])
def test_all_four_correlations_are_predicted(imager, feeds, letters):
    window = observe(correlations=feeds, times=4)
    i, q, u, v = (
        direct_sum(window["UVW"], window.frequency, cosines([source])) * (key in letters)
        for key, source in POLARISED.items()
    )
    expected = (
        [i + q, u + 1j * v, u - 1j * v, i - q] if feeds == LINEAR else [i + v, q + 1j * u, q - 1j * u, i - v]
    )
    found = predicted(imager.ms(window), polarised_run(imager.folder, letters), stokes_convention="sum")
    assert np.abs(found - np.stack(expected, axis=-1) / 2).max() < 1e-4


@needs_wsclean
@pytest.mark.parametrize("feeds", [LINEAR, CIRCULAR])
def test_wsclean_predicts_the_same_from_our_files(imager, feeds):
    ms, prefix = imager.ms(observe(correlations=feeds, times=4)), polarised_run(imager.folder)
    wsclean("-predict", "-pol", "IQUV", "-temp-dir", imager.folder, "-name", prefix, ms)
    assert np.abs(predicted(ms, prefix) - column(ms, "MODEL_DATA")).max() < 1e-4


def test_q_and_u_are_refused_if_the_feeds_angle_is_unknown(imager):
    ms = imager.ms(observe(correlations=LINEAR, times=4), sky=Sky(telescope="ASKAP"))
    with pytest.raises(InputError, match="angle of the feeds"):
        predicted(ms, polarised_run(imager.folder))


@pytest.mark.parametrize("cube", [False, True])
def test_each_row_takes_the_plane_of_its_frequency_in_the_models_frame(imager, cube):
    window, spectrum = observe(channels=12, step=2e4, times=4), np.array([0, 0, 1, -2, 0, 3, 0, 0.5])
    window["TIME"] = 5e9 + (window["TIME"] - 5e9) * 5e4  # over three months
    ms, observed = imager.ms(window), {"spectral_frame": "LSRK"}
    store = make_store(imager.folder / "grid", (3.0,) * 8, 1.00004e9, 2e4, cube=cube, observed=observed)
    planes = spectrum[:, None, None] * image_of((40, 22, 1))
    found = predicted(ms, write_run(imager.folder / "sky", store, {"model": planes}, CONTSUB=True))
    place = tuple(column(f"{ms}/ANTENNA", "POSITION").mean(axis=0))
    factor = doppler_factor(window["TIME"], CENTRE, place, "TOPOCENT", "LSRK")
    assert np.ptp(factor) * 1e9 > 2e4
    plane = np.rint((np.outer(factor, window.frequency) - 1.00004e9) / 2e4).astype(int)
    flux = np.where((plane >= 0) & (plane < 8), spectrum[plane.clip(0, 7)], 0)
    expected = flux * direct_sum(window["UVW"], window.frequency, cosines([(40, 22, 1)]))
    assert np.abs(found[..., 0] - expected).max() < 2e-4


@pytest.mark.parametrize("cube", [False, True])
def test_each_pointing_of_a_mosaic_sees_the_sky_through_its_beam(imager, cube):
    window, sources = observe(times=4, step=3e7), [(40, 22, 1.0), (6, 58, 0.4), (58, 5, 0.7)]
    window["FIELD_ID"][len(window["UVW"]) // 2 :] = 1
    pointings = [replace(CENTRE, dec=CENTRE.dec + 20 * CELL), Direction(CENTRE.ra - 30 * CELL, CENTRE.dec)]
    ms = imager.ms(window, sky=Sky([(item.ra, item.dec) for item in pointings]))
    with tables.table(f"{ms}/ANTENNA", readonly=False, ack=False) as table:
        table.putcol("DISH_DIAMETER", np.full(table.nrows(), dish := 300.0))
    store = make_store(imager.folder / "grid", (3.0,) * 2, 1.015e9, 6e7, primary_beam="gaussian", cube=cube)
    sky = np.array([image_of(*sources)] * 2)
    prefix = write_run(imager.folder / "sky", store, {"model": 0.5 * sky, "model-pb": sky})
    expected = np.zeros(window["DATA"].shape[:2], complex)
    for field, pointing in enumerate(pointings):
        rows = window["FIELD_ID"] == field
        for east, north, flux in cosines(sources):
            own = pointing.axes() @ CENTRE.axes().T @ [east, north, np.sqrt(1 - east**2 - north**2)]
            power = 0.5 ** ((2 * np.hypot(*own[:2]) * dish * window.frequency / (1.13 * C)) ** 2)
            expected[rows] += power * direct_sum(window["UVW"][rows], window.frequency, [(*own[:2], flux)])
    assert np.abs(predicted(ms, prefix, field="all")[..., 0] - expected).max() < 2e-3
