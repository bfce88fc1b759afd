"""Prediction into Measurement Sets, against direct sums and WSClean."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from astropy.io import fits
from casacore import tables
from conftest import SOURCES, Sky, command, cosines, direct_sum, header, needs_wsclean, observe, wsclean

import pfb_airi
from pfb_airi.errors import InputError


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
    assert imager.summary["flux"] == pytest.approx(1, rel=0.1)
    pfb_airi.degrid(ms=ms, prefix=prefix, residual_column="LEFT")
    assert column(ms, "LEFT").real.std() < 0.03  # the source, of 0.5 Jy, now falls between pixels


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
