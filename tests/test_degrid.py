"""Prediction into Measurement Sets, against direct sums and WSClean."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from astropy.io import fits
from casacore import tables
from conftest import SOURCES, Sky, command, cosines, direct_sum, header, needs_wsclean, observe, wsclean
from hypothesis import given
from hypothesis import strategies as st

import pfb_airi
from pfb_airi.errors import InputError
from pfb_airi.operators.bands import Spectrum


def column(ms, name, window=0):
    with tables.table(str(ms), ack=False) as table, table.query(f"DATA_DESC_ID == {window}") as rows:
        return rows.getcol(name)


def write_model(prefix, scale=1.0, tag=""):
    """`SOURCES` on the grid of the dirty image of the same name."""
    image = np.zeros((1, 1, 64, 64), np.float32)
    for x, y, flux in SOURCES:
        image[..., y, x] = flux * scale
    cards = header(prefix, f"{tag}dirty")
    cards["BUNIT"] = "JY/PIXEL"
    fits.writeto(f"{prefix}-{tag}model.fits", image, cards)
    return prefix


def sky_model(imager, name="sky.fits", scale=1.0, dec=-0.9, **cards):
    """`SOURCES` in a file as any program might write it."""
    image = np.zeros((1, 1, 64, 64), np.float32)
    for x, y, flux in SOURCES:
        image[..., y, x] = flux * scale
    axes = [
        ("RA---SIN", 33, np.degrees(5.3), -8 / 3600),
        ("DEC--SIN", 33, np.degrees(dec), 8 / 3600),
        ("FREQ", 1, 1e9, 1e7),
        ("STOKES", 1, 1, 1),
    ]
    written = {"BUNIT": "JY/PIXEL", "RADESYS": "FK5", "EQUINOX": 2000.0}
    for number, axis in enumerate(axes, 1):
        written |= {
            f"{key}{number}": v for key, v in zip(("CTYPE", "CRPIX", "CRVAL", "CDELT"), axis, strict=True)
        }
    fits.writeto(imager.folder / name, image, fits.Header(written | cards), overwrite=True)
    return imager.folder / name


def expected(window):
    return direct_sum(window["UVW"], window.frequency, cosines(SOURCES))


@pytest.mark.parametrize("workers", [None, 2])
def test_model_and_residual(imager, workers):
    window = observe(correlations=("XX", "XY", "YX", "YY")).channels(slice(None, None, -1))
    prefix = write_model(imager.grid(ms := imager.ms(window)))
    pfb_airi.degrid(ms=ms, prefix=prefix, residual_column="LEFT", workers=workers)
    model = expected(window)[..., None] * [1, 0, 0, 1]
    np.testing.assert_allclose(column(ms, "MODEL_DATA"), model, atol=5e-5)
    np.testing.assert_allclose(column(ms, "LEFT"), window["DATA"] - model, atol=5e-5)
    assert column(ms, "LEFT").dtype == np.complex64 and np.array_equal(column(ms, "DATA"), window["DATA"])


@pytest.mark.parametrize("existing", [False, True])
def test_only_the_selection_is_written(imager, existing):
    narrow, wide = observe(channels=2), observe(channels=5, start=1.1e9)
    for window in (narrow, wide) if existing else ():
        window["MODEL_DATA"] = np.full_like(window["DATA"], 7)
    prefix = write_model(imager.grid(ms := imager.ms(narrow, wide)))
    pfb_airi.degrid(ms=ms, prefix=prefix, spws=0, channels="1,3", scans=2)
    wanted = np.full(wide["DATA"].shape, 7 * existing, complex)
    chosen = np.ix_(wide["SCAN_NUMBER"] == 2, [1, 3])
    wanted[chosen] = expected(wide)[chosen][..., None]
    np.testing.assert_allclose(column(ms, "MODEL_DATA", 1), wanted, atol=5e-5)
    assert np.array_equal(column(ms, "MODEL_DATA", 0), np.full(narrow["DATA"].shape, 7 * existing))


def test_bands_are_interpolated(imager):
    prefix = imager.grid(ms := imager.ms(window := observe(channels=6)), {"bands": 2})
    write_model(write_model(prefix, 1.0, "0000-"), 0.7, "0001-")
    for spectrum, shape in (("smooth", [1.1, 1, 0.9, 0.8, 0.7, 0.6]), ("steps", [1, 1, 1, 0.7, 0.7, 0.7])):
        pfb_airi.degrid(ms=ms, prefix=prefix, spectrum=spectrum)
        np.testing.assert_allclose(column(ms, "MODEL_DATA")[..., 0], expected(window) * shape, atol=5e-5)


# A wrong centre or Stokes convention would leave an rms of about a third of a jansky.
def test_imaging_conventions_are_undone(imager):
    ms = imager.ms(observe(cosines([(34, 30, 0.5)]), noise=0.01), sky=Sky([(5.3, -0.9)], "B1950"))
    centre = "B1950 303.69deg -51.55deg"
    prefix = imager.image(ms, stokes_convention="sum", centre=centre)
    assert imager.summary["flux"] == pytest.approx(1, rel=0.02)
    pfb_airi.degrid(ms=ms, prefix=prefix, residual_column="LEFT")
    assert column(ms, "LEFT").real.std() < 0.013  # the source, of 0.5 Jy, now falls between pixels


@needs_wsclean
@pytest.mark.parametrize("options", [(), ("-channels-out", 2)])
def test_agrees_with_wsclean(imager, clean_ms, options):
    ms, prefix = shutil.copytree(clean_ms, imager.folder / "copy.ms"), imager.name()
    wsclean("-size", 64, 48, "-scale", "8asec", "-niter", 50, "-name", prefix, *options, ms)
    wsclean("-predict", "-name", prefix, *options, ms)
    pfb_airi.degrid(ms=ms, prefix=prefix, model_column="OURS", spectrum="steps")
    assert np.abs(column(ms, "OURS")).max() > 1
    np.testing.assert_allclose(column(ms, "OURS"), column(ms, "MODEL_DATA"), atol=1e-4)


def test_data_are_overwritten_only_on_request(imager):
    prefix = write_model(imager.grid(ms := imager.ms(window := observe())))
    for options in (
        {"model_column": "DATA"},
        {"residual_column": "DATA"},
        {"model_column": "FLAG", "overwrite_data": True},
    ):
        with pytest.raises(InputError):
            pfb_airi.degrid(ms=ms, prefix=prefix, **options)
    assert np.array_equal(column(ms, "DATA"), window["DATA"])
    pfb_airi.degrid(ms=ms, prefix=prefix, residual_column="DATA", overwrite_data=True)
    assert column(ms, "DATA").real.std() == pytest.approx(0.05, rel=0.05)


def test_read_only_and_locked_sets_are_refused(imager):
    prefix = write_model(imager.grid(ms := imager.ms(observe())))
    holder = f"import casacore.tables as t; held = t.table('{ms}', ack=False); held.getcol('TIME'); print(flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        result = command("degrid", "--ms", ms, "--prefix", prefix)
        other.communicate(b"\n")
    assert result.returncode == 2 and "locked" in result.stderr
    (ms / "table.dat").chmod(0o444)
    with pytest.raises(InputError, match="read-only"):
        pfb_airi.degrid(ms=ms, prefix=prefix)


def spectrum_written(ms, window, index=0):
    """The model over the sky in each channel."""
    sky = expected(window)
    return (column(ms, "MODEL_DATA", index)[..., 0] * sky.conj()).sum(0).real / (np.abs(sky) ** 2).sum(0)


@pytest.mark.parametrize("card", ["IMGWT", "WSCVWSUM", "WSCIMGWG"])
@pytest.mark.parametrize("thin", [(0,), (1,), (1, 2), (0, 4)])
def test_thin_bands_do_not_spoil_their_neighbours(imager, card, thin):
    ms = imager.ms(window := observe(channels=15))
    truth = 1 - 0.02 * np.arange(15)
    for band in range(5):
        cards = {
            "CRVAL3": window.frequency[3 * band + 1],
            "CDELT3": 3e7,
            card: 2.0 if band in thin else 100.0,
        }
        sky_model(imager, f"a-{band:04d}-model.fits", 0 if band in thin else truth[3 * band + 1], **cards)
    pfb_airi.degrid(ms=ms, prefix=imager.folder / "a")
    good = ~np.isin(np.arange(15) // 3, thin)
    np.testing.assert_allclose(spectrum_written(ms, window)[good], truth[good], atol=5e-5)


@pytest.mark.parametrize("channels", [None, "2~9"])
def test_steps_give_each_channel_its_own_band(imager, channels):
    window = observe(channels=14)
    window["FLAG"][:, [0, 1, 2, 7, 8]] = True
    window["FLAG"][5:, 9:12] = True
    prefix = imager.grid(ms := imager.ms(window), {"bands": 3})
    for band in range(3):
        write_model(prefix, band + 1, f"{band:04d}-")
    pfb_airi.degrid(ms=ms, prefix=prefix, spectrum="steps", channels=channels)
    chosen = slice(2, 10) if channels else slice(None)
    np.testing.assert_allclose(
        spectrum_written(ms, window)[chosen], np.repeat([1, 2, 3], [4, 5, 5])[chosen], atol=1e-4
    )


def test_recorded_band_limits_are_used(imager):
    ms = imager.ms(window := observe(channels=6))
    sky_model(imager, "a-0000-model.fits", 1, CRVAL3=1e9, BANDLOW=0.995e9, BANDHIGH=1.045e9)
    sky_model(imager, "a-0001-model.fits", 2, CRVAL3=1.05e9, BANDLOW=1.045e9, BANDHIGH=1.055e9)
    pfb_airi.degrid(ms=ms, prefix=imager.folder / "a", spectrum="steps")
    np.testing.assert_allclose(spectrum_written(ms, window), [1, 1, 1, 1, 1, 2], atol=1e-4)


@needs_wsclean
@pytest.mark.parametrize("order", [1, -1])
def test_steps_follow_wsclean_on_uneven_flagged_bands(imager, order):
    window = observe(channels=11)
    window["FLAG"][:, [0, 1, 6]] = True
    ms, prefix = imager.ms(window.channels(slice(None, None, order))), imager.name()
    wsclean("-size", 64, 64, "-scale", "8asec", "-niter", 20, "-name", prefix, "-channels-out", 3, ms)
    wsclean("-predict", "-name", prefix, "-channels-out", 3, ms)
    pfb_airi.degrid(ms=ms, prefix=prefix, model_column="OURS", spectrum="steps")
    np.testing.assert_allclose(column(ms, "OURS"), column(ms, "MODEL_DATA"), atol=1e-4)


@given(st.lists(st.tuples(st.integers(1, 6), st.floats(1e-3, 1)), min_size=1, max_size=6), st.booleans())
def test_a_flat_spectrum_stays_flat(bands, smooth):
    widths, weights = np.array(bands).T
    tops = np.cumsum(widths)
    spectrum = Spectrum(tops - widths / 2, widths, np.stack([tops - widths, tops], axis=1), weights)
    shares = spectrum.shares(np.arange(tops[-1]) + 0.5, smooth)
    np.testing.assert_allclose(shares.sum(axis=0), 1)
    assert smooth or np.array_equal(
        shares.argmax(axis=0), np.repeat(np.arange(len(bands)), widths.astype(int))
    )


def test_a_window_of_70000_channels(imager):
    ms = imager.ms(window := observe(channels=70000, step=1e3, antennas=3, times=2))
    pfb_airi.degrid(ms=ms, prefix=sky_model(imager))
    np.testing.assert_allclose(column(ms, "MODEL_DATA")[..., 1], expected(window), atol=5e-5)


@pytest.mark.parametrize("hand", ["RR", "YY", "I"])
def test_a_single_hand(imager, hand):
    ms = imager.ms(window := observe(correlations=(hand,)))
    pfb_airi.degrid(ms=ms, prefix=sky_model(imager))
    np.testing.assert_allclose(column(ms, "MODEL_DATA")[..., 0], expected(window), atol=5e-5)


@pytest.mark.parametrize(
    ("cards", "option", "factor"), [({}, None, 0.5), ({"STOKESI": "mean"}, None, 1), ({}, "mean", 1)]
)
def test_the_recorded_convention_is_the_last_resort(imager, cards, option, factor):
    ms = imager.ms(window := observe())
    with tables.table(str(ms), readonly=False, ack=False) as table:
        table.putkeyword("pyuvdata_polconv", "sum")
    pfb_airi.degrid(ms=ms, prefix=sky_model(imager, **cards), stokes_convention=option)
    np.testing.assert_allclose(spectrum_written(ms, window), factor, atol=1e-4)


def test_a_facet_is_predicted_and_another_field_is_refused(imager):
    ms = imager.ms(window := observe())
    with pytest.raises(InputError, match="one field"):
        pfb_airi.degrid(ms=ms, prefix=sky_model(imager, dec=-0.3))
    pfb_airi.degrid(ms=ms, prefix=sky_model(imager, dec=-0.89))
    east, north, flux = np.array(cosines(SOURCES)).T
    turned = north * np.cos(0.01) + np.sqrt(1 - east**2 - north**2) * np.sin(0.01)
    sky = direct_sum(window["UVW"], window.frequency, zip(east, turned, flux, strict=True))
    np.testing.assert_allclose(column(ms, "MODEL_DATA")[..., 0], sky, atol=5e-5)
