"""One image, written in every way that other programs write it, is read as the same image."""

import gzip
import subprocess
import sys

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS
from casacore import tables
from conftest import ARCSEC, C, direct_sum, header, observe, read
from hypothesis import given, settings
from hypothesis import strategies as st

import pfb_airi
from pfb_airi.core import Direction, Geometry
from pfb_airi.errors import InputError
from pfb_airi.io.fits import Plane

RA, DEC, STEP, FREQUENCY, WIDTH = np.degrees(5.3), np.degrees(-0.9), 8 / 3600, 1.4e9, 1e7
PIXELS = np.random.default_rng(0).uniform(1, 2, (20, 24)).astype(np.float32)
GEOMETRY = Geometry(24, 20, 8 * ARCSEC, Direction(5.3, -0.9))
BEAM = {"BMAJ": 40 / 3600, "BMIN": 24 / 3600, "BPA": -30.0}
KEYS = ("CTYPE", "CRPIX", "CRVAL", "CDELT", "CUNIT")


def write(path, pixels=PIXELS, order=(0, 1, 2, 3), flips=(), **cards):
    """Cards that are None are removed. `order` lists the axes that are kept, as the file is to have them."""
    height, width = pixels.shape[-2:]
    pixels = pixels.reshape((1,) * (4 - pixels.ndim) + pixels.shape).T
    axes = [
        ["RA---SIN", width // 2 + 1, RA, -STEP, "deg"],
        ["DEC--SIN", height // 2 + 1, DEC, STEP, "deg"],
        ["FREQ", 1, FREQUENCY, WIDTH, "Hz"],
        ["STOKES", 1, 1, 1, ""],
    ]
    for axis in flips:
        pixels = np.flip(pixels, axis)
        axes[axis][1], axes[axis][3] = pixels.shape[axis] + 1 - axes[axis][1], -axes[axis][3]
    pixels = pixels.reshape(pixels.shape[: len(order)]).transpose(order).T
    values = {"BUNIT": "JY/PIXEL", "RADESYS": "FK5", "EQUINOX": 2000.0}
    for number, axis in enumerate(order, 1):
        values |= {f"{key}{number}": value for key, value in zip(KEYS, axes[axis], strict=True)}
    history = cards.pop("HISTORY", [])
    result = fits.Header({key: value for key, value in (values | cards).items() if value is not None})
    for line in history:
        result.add_history(line)
    fits.writeto(path, pixels, result, overwrite=True)
    return path


def assert_same(path, scale=1):
    plane = Plane.open(path)
    np.testing.assert_allclose(plane.read(), PIXELS * scale, rtol=1e-5)
    found = plane.geometry
    assert (found.shape, found.centre.frame, plane.offset) == ((20, 24), "fk5", (0, 0))
    assert [found.cell, found.centre.ra, found.centre.dec] == pytest.approx([8 * ARCSEC, 5.3, -0.9], rel=1e-9)
    plane.require_grid(GEOMETRY)
    return plane


NO_CDELT = {"CDELT1": None, "CDELT2": None}
GRIDS = {
    "PC": {"PC1_1": 2.0, "PC2_2": -4.0, "CDELT1": -STEP / 2, "CDELT2": -STEP / 4},
    "spectral-cube": {"PC1_1": -STEP, "PC2_2": STEP, "CDELT1": 1.0, "CDELT2": 1.0, "WCSAXES": 4},
    "old CASA": {"PC01_01": 2.0, "PC02_01": 0.0, "PC02_02": 2.0, "CDELT1": -STEP / 2, "CDELT2": STEP / 2},
    "older": {"PC001001": 2.0, "PC002002": 2.0, "CDELT1": -STEP / 2, "CDELT2": STEP / 2},
    "CD": {"CD1_1": -STEP, "CD2_2": STEP, **NO_CDELT},
    "CD beside a stale CDELT": {"CD1_1": -STEP, "CD2_2": STEP, "CDELT1": 1.0, "CDELT2": 1.0},
    "AIPS": {"CROTA1": 0.0, "CROTA2": 0.0, "CUNIT1": None, "CUNIT2": None, "EPOCH": 2000.0, "EQUINOX": None},
    "CASA": {"PV2_1": 0.0, "PV2_2": 0.0, "LONPOLE": 180.0, "LATPOLE": DEC},
    "arcsec": {"CUNIT1": "arcsec", "CRVAL1": RA * 3600, "CDELT1": -8.0, "CUNIT2": "DEGREES"},
    "radians": {"CUNIT2": "rad", "CRVAL2": -0.9, "CDELT2": 8 * ARCSEC},
    "numbers as text": {"CRVAL1": repr(float(RA)), "EQUINOX": "J2000"},
    "no frame": {"RADESYS": None, "EQUINOX": None},
    "turned half round": {"pixels": PIXELS[::-1, ::-1], "CROTA2": 180.0, "CRPIX1": 12, "CRPIX2": 10},
    "turned by LONPOLE": {"pixels": PIXELS[::-1, ::-1], "LONPOLE": 0.0, "CRPIX1": 12, "CRPIX2": 10},
    "transposed by CD": {"pixels": PIXELS.T, "CD1_2": -STEP, "CD2_1": STEP, **NO_CDELT},
    "MHz": {"CUNIT3": "MHz", "CRVAL3": 1420.0, "CRPIX3": 3, "CDELT3": 10.0},
    "MHZ": {"CUNIT3": "MHZ", "CRVAL3": 1400.0, "CDELT3": 10.0},
    "FREQ-LSR": {"CTYPE3": "FREQ-LSR", "CUNIT3": "HZ"},
}


@pytest.mark.parametrize("name", GRIDS)
def test_ways_to_write_a_grid(tmp_path, name):
    plane = assert_same(write(tmp_path / "a.fits", **GRIDS[name]))
    assert [plane.frequency, plane.channel_step] == pytest.approx([FREQUENCY, WIDTH])


@settings(max_examples=40)
@given(order=st.integers(2, 4).flatmap(lambda n: st.permutations(range(n))), flips=st.sets(st.integers(0, 1)))
def test_axes_in_any_order_and_direction(tmp_path, order, flips):
    plane = assert_same(write(tmp_path / "a.fits", order=order, flips=flips))
    assert plane.frequency == (FREQUENCY if len(order) > 2 else 0)
    stored = np.squeeze(fits.getdata(plane.path))
    assert np.array_equal(plane.as_stored().read(), stored)
    y, x = np.argwhere(stored == PIXELS[10, 12])[0]
    assert plane.as_stored().wcs.pixel_to_world_values(x, y) == pytest.approx((RA, DEC), abs=1e-9)


@pytest.mark.parametrize("angle", [90.0, 270.0])
@pytest.mark.parametrize("card", ["CROTA2", "LONPOLE"])
def test_a_quarter_turn_keeps_each_pixel_at_its_place(tmp_path, card, angle):
    plane = Plane.open(write(tmp_path / "a.fits", order=(0, 1), **{card: angle}))
    (y, x), (dx, dy) = np.argwhere(plane.read() == PIXELS[3, 5])[0], plane.offset
    assert plane.geometry.shape == (24, 20)
    plain = WCS(fits.getheader(write(tmp_path / "b.fits", plane.read(), order=(0, 1))))
    assert plain.pixel_to_world_values(x + dx, y + dy) == pytest.approx(
        np.array(WCS(plane.header).pixel_to_world_values(5, 3)), abs=1e-9
    )


def test_extensions_and_compression(tmp_path):
    plain = write(tmp_path / "a.fits")
    pixels, cards = fits.getdata(plain, header=True)
    first = fits.PrimaryHDU(header=fits.Header(BEAM))
    fits.HDUList([first, fits.ImageHDU(pixels, cards)]).writeto(tmp_path / "b.fits")
    packed = fits.CompImageHDU(pixels, cards, compression_type="GZIP_2", quantize_level=0)
    fits.HDUList([first, packed]).writeto(tmp_path / "c.fits.fz")
    (tmp_path / "d.fits.gz").write_bytes(gzip.compress((tmp_path / "b.fits").read_bytes()))
    for name in ("b.fits", "c.fits.fz", "d.fits.gz"):
        assert assert_same(tmp_path / name).beam.major == pytest.approx(40 * ARCSEC)
    for name in ("a.fits", "c.fits.fz", "d.fits.gz"):
        whole = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(whole[: len(whole) - min(2700, len(whole) // 2)])
        with pytest.raises(InputError, match="cannot read"):
            Plane.open(tmp_path / name).read()


@pytest.mark.parametrize(
    ("cards", "frame"),
    [
        ({"EPOCH": 1950.0}, "fk4"),
        ({"EQUINOX": "B1950"}, "fk4"),
        ({"EQUINOX": "1950.0"}, "fk4"),
        ({"RADECSYS": "FK4"}, "fk4"),
        ({"RADESYS": "B1950"}, "fk4"),
        ({"EQUINOX": 2000, "EPOCH": 1950.0}, "fk5"),
        ({"RADECSYS": "icrs", "EQUINOX": 2000.0}, "icrs"),
    ],
)
def test_epochs(tmp_path, cards, frame):
    plane = Plane.open(write(tmp_path / "a.fits", **{"RADESYS": None, "EQUINOX": None} | cards))
    assert plane.geometry.centre.frame == plane.wcs.pixel_to_world(0, 0).frame.name == frame


REST = 1.42e9
RADIO, OPTICAL = C * (1 - FREQUENCY / REST), C * (REST / FREQUENCY - 1)


@pytest.mark.parametrize(
    "cards",
    [
        {"CTYPE3": "VRAD", "CUNIT3": "km/s", "CRVAL3": RADIO / 1e3, "CDELT3": 5.0, "RESTFRQ": REST},
        {"CTYPE3": "VOPT", "CUNIT3": "m s-1", "CRVAL3": OPTICAL, "CDELT3": 5e3, "RESTFREQ": REST},
        {"CTYPE3": "FELO-HEL", "CUNIT3": None, "CRVAL3": OPTICAL, "CDELT3": 5e3, "RESTFREQ": REST},
        {
            "CTYPE3": "VELO-LSR",
            "CUNIT3": "M/S",
            "CRVAL3": RADIO,
            "CDELT3": 5e3,
            "RESTFREQ": REST,
            "VELREF": 257,
        },
        {"CTYPE3": "WAVE", "CUNIT3": "cm", "CRVAL3": 100 * C / FREQUENCY, "CDELT3": 0.1},
        {"CTYPE3": "FREQUENCY", "CUNIT3": "GHz", "CRVAL3": 1.4, "CDELT3": 0.01, "RESTFRQ": REST},
        {"order": (0, 1), "RESTFREQ": FREQUENCY},
        {"order": (0, 1), "FREQ": FREQUENCY, "RESTFRQ": REST},
        {"order": (0, 1), "CTYPE3": "FREQ", "CRVAL3": FREQUENCY, "CRPIX3": 1},
    ],
)
def test_frequencies(tmp_path, cards):
    assert assert_same(write(tmp_path / "a.fits", **cards)).frequency == pytest.approx(FREQUENCY, rel=1e-9)


def test_velocities_without_a_rest_frequency_give_none(tmp_path):
    assert assert_same(write(tmp_path / "a.fits", CTYPE3="VRAD", CUNIT3="m/s", CRVAL3=1e5)).frequency == 0


BEAM_SR = np.pi / (4 * np.log(2)) * 40 * 24 * ARCSEC**2
JANSKYS_PER_SR_AND_K = 2 * 1.380649e-23 * (FREQUENCY / C) ** 2 * 1e26


@pytest.mark.parametrize(
    ("unit", "scale", "per_beam"),
    [
        *((unit, 1, True) for unit in ("JY/BEAM", "Jy/Beam ", "Jy beam-1", "beam-1 Jy", "Jy.beam-1")),
        *((unit, 1, False) for unit in ("Jy/pix", "Jy pix-1", "pixel-1 Jy", "Jy / pixel", "JY/PIX")),
        ("mJy/beam", 1e-3, True),
        ("MJY/BEAM", 1e-3, True),
        ("uJy/pixel", 1e-6, False),
        ("K", JANSKYS_PER_SR_AND_K * BEAM_SR, True),
        ("mK", JANSKYS_PER_SR_AND_K * (8 * ARCSEC) ** 2 / 1e3, False),
        ("MJy/sr", 1e6 * BEAM_SR, True),
        ("MJY/SR", 1e6 * (8 * ARCSEC) ** 2, False),
        ("Jy/arcsec2", 64, False),
    ],
)
def test_brightness_units(tmp_path, unit, scale, per_beam):
    plane = assert_same(write(tmp_path / "a.fits", BUNIT=unit, **BEAM if per_beam else {}), scale)
    assert plane.per_beam == per_beam


AIPS = "AIPS   CLEAN BMAJ=  1.1111E-02 BMIN=  6.6667E-03 BPA={:7.2f}"


@pytest.mark.parametrize(
    "cards",
    [
        BEAM,
        {"BMAJ": 24 / 3600, "BMIN": 40 / 3600, "BPA": 60.0},
        BEAM | {"HISTORY": [AIPS.format(10)]},
        {"HISTORY": [AIPS.format(10), AIPS.format(-210), "CONVL BMAJ=  40.0000 BMIN=  24.0000 BPA= -30.0"]},
        {"BMAJ": 0.0, "BMIN": 0.0, "HISTORY": [AIPS.format(-30)]},
    ],
)
def test_beams(tmp_path, cards):
    beam = Plane.open(write(tmp_path / "a.fits", **cards)).beam
    assert [beam.major / ARCSEC, beam.minor / ARCSEC, np.degrees(beam.angle) % 180] == pytest.approx(
        [40, 24, 150], rel=1e-4
    )


def test_stokes_i_and_its_beam_are_taken_from_several(tmp_path):
    pixels = np.stack([-PIXELS, PIXELS])[:, None]
    path = write(tmp_path / "a.fits", pixels, CRVAL4=2, CDELT4=-1, CASAMBM=True)
    columns = [
        fits.Column("BMAJ", "E", "arcsec", array=[50, 40]),
        fits.Column("BMIN", "E", "arcsec", array=[50, 24]),
        fits.Column("BPA", "E", "deg", array=[0, -30]),
        fits.Column("CHAN", "J", array=[0, 0]),
        fits.Column("POL", "J", array=[0, 1]),
    ]
    with fits.open(path, "append") as file:
        file.append(fits.BinTableHDU.from_columns(columns, name="BEAMS"))
    beam = assert_same(path).beam
    assert [beam.major / ARCSEC, beam.minor / ARCSEC, np.degrees(beam.angle)] == pytest.approx([40, 24, -30])


@pytest.mark.parametrize(
    ("cards", "cause"),
    [
        ({"CRVAL4": 2}, "Stokes Q"),
        ({"CRVAL4": -7}, "Stokes XY"),
        ({"order": (0, 1, 3, 2), "CRVAL3": 4}, "Stokes V"),
        ({"order": (0, 1), "CTYPE4": "STOKES", "CRVAL4": 3, "CRPIX4": 1}, "Stokes U"),
        ({"pixels": np.stack([PIXELS] * 3)}, "3 planes"),
        ({"CROTA2": 30.0}, "rotated by"),
        ({"CDELT1": -2 * STEP}, "not square"),
        ({"PV2_2": 0.5}, "slanted"),
        ({"CTYPE1": "RA---NCP", "CTYPE2": "DEC--NCP"}, "slanted"),
        ({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"}, "TAN"),
        ({"CTYPE1": "GLON-SIN", "CTYPE2": "GLAT-SIN"}, "GLON"),
        ({"CTYPE1": None, "CTYPE2": None}, "no sky coordinates"),
        ({"EQUINOX": 1975.0}, "1975"),
        ({"CRVAL1": "12:30:00"}, "CRVAL1"),
        ({"CUNIT1": "furlong"}, "CUNIT1"),
        (NO_CDELT, "no pixel size"),
        ({"BUNIT": "Jy/beam km/s"}, "BUNIT"),
        ({"BUNIT": None}, "BUNIT"),
        ({"BUNIT": "K", "order": (0, 1)}, "no frequency"),
        ({}, "no beam"),
    ],
)
def test_what_cannot_be_used_is_refused_by_name(tmp_path, cards, cause):
    plane = Plane.open(write(tmp_path / "a.fits", **cards))
    with pytest.raises(InputError, match=cause) as caught:
        _ = plane.read(), plane.geometry, plane.per_beam, plane.beam
    assert "\n" not in str(caught.value)


def test_a_grid_is_judged_by_where_its_pixels_are(tmp_path):
    ra, dec = WCS(fits.getheader(write(tmp_path / "a.fits", order=(0, 1)))).pixel_to_world_values(0, 0)
    corner = {"CRPIX1": 1, "CRPIX2": 1, "CRVAL1": float(ra), "CRVAL2": float(dec)}
    Plane.open(write(tmp_path / "a.fits", **corner)).require_grid(GEOMETRY)
    for cards, cause in (
        ({"CRPIX1": 12}, "centre"),
        ({"CROTA2": 5.0}, "rotation"),
        ({"RADESYS": "B1950"}, "frame"),
    ):
        with pytest.raises(InputError, match=f"another {cause}"):
            Plane.open(write(tmp_path / "a.fits", **cards)).require_grid(GEOMETRY)


def test_degrid_predicts_a_turned_model_in_other_units(imager):
    window, pixels = observe(), np.zeros((64, 64))
    ms, pixels[40, 20] = imager.ms(window), 1500
    model = write(imager.folder / "m.fits", pixels, (1, 0, 3, 2), (0,), BUNIT="mJy pix-1", CRPIX1=30)
    pfb_airi.degrid(ms=ms, prefix=model, threads=1)
    expected = direct_sum(window["UVW"], window.frequency, [(12 * 8 * ARCSEC, 11 * 8 * ARCSEC, 1.5)])
    with tables.table(str(ms), ack=False) as table:
        np.testing.assert_allclose(table.getcol("MODEL_DATA")[..., 0], expected, atol=1e-3)


def test_a_flipped_mask_masks_the_same_sky(imager):
    mask = np.zeros((64, 64), np.int16)
    mask[18:27, 36:45] = 1
    path = write(imager.folder / "mask.fits", mask, (1, 0), (0, 1), BUNIT=None)
    model = read(imager.image(observe(), mask=path, algorithm="usara", max_iterations=64), "model")
    assert model[mask > 0].sum() > 0.8 and not model[mask == 0].any()


def test_spectral_index_and_report_of_turned_images_in_kelvins(tmp_path):
    y, x = np.mgrid[:64, :48]
    source = np.exp(-4 * np.log(2) * ((x - 10) ** 2 + (y - 40) ** 2) / 16)
    source += np.random.default_rng(0).normal(0, 1e-4, source.shape)
    for band, ghz in enumerate((1.0, 2.0)):
        cards = {"CUNIT4": "GHz", "CRVAL4": ghz, "CDELT4": 0.1, "BMAJ": 4 * STEP, "BMIN": 4 * STEP}
        path = tmp_path / f"x-{band:04d}-image.fits"
        write(path, source * ghz**-2.7, (1, 0, 3, 2), (0,), BUNIT="K", OBJECT="M87", PC1_1=1.0, **cards)
    pfb_airi.spectral_index(prefix=tmp_path / "x", threads=1)
    cards = header(tmp_path / "x", "alpha")
    place = WCS(fits.getheader(write(tmp_path / "plain.fits", source))).celestial.pixel_to_world(10, 40)
    assert WCS(cards).celestial.world_to_pixel(place) == pytest.approx((10, 40), abs=1e-6)
    assert read(tmp_path / "x", "alpha")[40, 10] == pytest.approx(0.7, abs=1e-3)
    assert [cards[key] for key in ("CTYPE3", "CRVAL3", "CUNIT3", "OBJECT")] == ["FREQ", 1.5e9, "Hz", "M87"]
    path.rename(tmp_path / "y-image.fits")
    pfb_airi.report(prefix=tmp_path / "y")
    page = (tmp_path / "y-report.html").read_text()
    assert all(fact in page for fact in ("48 x 64 of 8 arcsec", "2000 MHz", "32 x 32 arcsec"))


def test_restore_reads_a_model_that_was_saved_in_another_way(imager):
    prefix = imager.image(observe(), algorithm="usara", max_iterations=32)
    image, cards = read(prefix, "image"), header(prefix, "image")
    with fits.open(f"{prefix}-model.fits", "update") as (model,):
        model.data = 1e3 * model.data[..., ::-1]
        model.header.update(BUNIT="mJy/pixel", CRPIX1=32, PC1_1=-1.0)
    pfb_airi.restore(grid=f"{prefix}.grid", prefix=prefix, threads=1)
    np.testing.assert_allclose(read(prefix, "image"), image, atol=1e-5)
    del cards["HISTORY"], (again := header(prefix, "image"))["HISTORY"]  # the commands differ
    assert again == cards


def test_imaging_does_not_import_the_readers_of_foreign_images(clean_ms, tmp_path):
    program = (
        "import sys, pfb_airi;"
        "pfb_airi.image(ms=sys.argv[1], prefix=sys.argv[2], size=64, scale='8arcsec', bands=2, threads=1,"
        " algorithm='usara', max_iterations=8);"
        "assert not {'astropy.wcs', 'radio_beam'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, clean_ms, tmp_path / "a"], check=True)


def test_simulate_takes_the_scale_and_the_unit_from_the_sky(tmp_path):
    sky = write(tmp_path / "sky.fits", flips=(0,), BUNIT="mJy/pix", CUNIT2="arcsec", CRVAL2=0.0, CDELT2=8.0)
    pfb_airi.simulate(ms=tmp_path / "a.ms", sky=sky, antenna_count=4, integrations=2, channels=1, threads=1)
    np.testing.assert_allclose(read(tmp_path / "a", "truth"), PIXELS / 1e3, rtol=1e-5)
    assert header(tmp_path / "a", "truth")["CDELT2"] == pytest.approx(STEP)
