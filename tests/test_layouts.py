"""Fields, pointings, frames and tables that are made of other tables."""

import subprocess
import sys

import numpy as np
import pytest
import xarray
from astropy.coordinates import SkyCoord
from casacore import tables
from conftest import ARCSEC, GRID, PROGRAM, Sky, cosines, header, observe, peak
from test_reading import edit, joined, same, seen_from

import pfb_airi
from pfb_airi.errors import InputError
from pfb_airi.io.stores import VisStore

CENTRE = (5.3, -0.9)


def observation(imager, data, **reading):
    pfb_airi.init(ms=data, vis=(path := imager.name()), **reading)
    return VisStore.open(path).observation


def point(ms, field=0, **columns):
    with edit(ms, "FIELD") as table:
        for name, direction in columns.items():
            table.putcell(name, field, np.array(direction, float).reshape(-1, 2))
    return ms


def concatenate(imager, *sets):
    with tables.table([str(ms) for ms in sets], ack=False) as table:
        table.rename(str(path := imager.name()))
    return path


def select(imager, ms, condition):
    with tables.table(str(ms), ack=False) as table:
        table.query(condition, name=str(path := imager.name())).close()
    return path


@pytest.mark.parametrize(
    ("reference", "delay", "expected"),
    [
        ((5.3, -0.897), (5.3, -0.897), (5.3, -0.897)),
        ((5.3, -0.897), (5.3, -0.898), (5.3, -0.897)),
        (CENTRE, (5.3, -0.898), (5.3, -0.898)),
        ((0, 0), (5.3, -0.898), (5.3, -0.898)),
        ((0, 0), (np.nan, np.nan), CENTRE),
    ],
)
def test_the_pointing_survives_a_shift_of_the_phase_centre(imager, reference, delay, expected):
    found = observation(imager, point(imager.ms(observe()), REFERENCE_DIR=reference, DELAY_DIR=delay))
    assert (found.pointing.ra, found.pointing.dec) == pytest.approx(expected, abs=1e-12)
    assert (found.centre.ra, found.centre.dec) == CENTRE


def test_pointings_are_counted(imager):
    plain = imager.ms(observe())
    shifted = point(imager.ms(observe()), PHASE_DIR=(5.3, -0.899))
    jittered = imager.ms(observe(), sky=Sky([(5.3, -0.9 + ARCSEC)], "ICRS"))
    other = point(imager.ms(observe()), REFERENCE_DIR=(5.3, -0.897))
    assert observation(imager, [plain, shifted, jittered]).pointings == 1
    assert observation(imager, [plain, other, shifted]).pointings == 2


def test_one_target_under_several_ids(imager, clean_dirty):
    (window := observe())["FIELD_ID"][400:] = 2
    (calibrator := observe(sources=[]))["FIELD_ID"][:] = 1
    sky = Sky([CENTRE, (1.0, 0.2), (5.3 - 2 * np.pi, -0.9)])
    alone, mixed = imager.ms(window, sky=sky), imager.ms(joined(calibrator, window), sky=sky)
    with edit(mixed, "FIELD") as table:
        table.putcol("NAME", ["M 87", "3C286", "M 87"])
    for ms, field in ((alone, None), (alone, "all"), (alone, "0~2"), (mixed, "M 87"), (mixed, [0, 2])):
        same(imager.dirty(ms, {"field": field}), clean_dirty)
    with pytest.raises(InputError, match="not one target"):
        imager.dirty(mixed)
    for field in ("all", "0~2", "M 87,3C286"):
        with pytest.raises(InputError, match="too far apart"):
            imager.dirty(mixed, {"field": field})
    with pytest.raises(InputError, match="no data for field 0,5"):
        imager.dirty(mixed, {"field": "0,5"})


def test_fields_of_one_target_are_rotated_to_one_centre(imager):
    centres = [CENTRE, (5.3, -0.9 + 16 * ARCSEC)]
    source = SkyCoord(5.3, -0.9 + 80 * ARCSEC, unit="rad", frame="fk5")
    first, second = (observe([seen_from(SkyCoord(*c, unit="rad", frame="fk5"), source)]) for c in centres)
    second["FIELD_ID"][:] = 1
    dirty = imager.dirty(imager.ms(joined(first, second), sky=Sky(centres)))
    assert dirty[42, 32] == pytest.approx(1, abs=0.005)


def test_the_pointings_of_a_mosaic_are_not_one_target(imager):
    (window := observe())["FIELD_ID"][400:] = 1
    with edit(ms := imager.ms(window, sky=Sky([CENTRE, (5.3, -0.895)])), "FIELD") as table:
        table.putcol("NAME", ["mosaic", "mosaic"])
    with pytest.raises(InputError, match="not one target.*--field all for a mosaic"):
        imager.dirty(ms)
    assert observation(imager, ms, field="mosaic").pointings == 2


def test_selections_and_concatenations(imager, clean_ms, clean_dirty):
    window = observe()
    halves = [imager.ms(window.rows(rows)) for rows in (slice(600), slice(600, None))]
    same(imager.dirty(alike := concatenate(imager, *halves)), clean_dirty)
    expected = imager.dirty(window.rows(window["SCAN_NUMBER"] == 2))
    for ms in (clean_ms, alike):
        same(imager.dirty(select(imager, ms, "SCAN_NUMBER == 2")), expected)


@pytest.mark.parametrize("cut", [1, 2])
def test_concatenated_sets_keep_their_own_frequencies(imager, clean_dirty, cut):
    window = observe()
    ms = concatenate(imager, *(imager.ms(window.channels(part)) for part in (slice(cut), slice(cut, None))))
    same(imager.dirty(ms), clean_dirty)
    with pytest.raises(InputError, match="selection from sets with different subtables"):
        imager.dirty(select(imager, ms, "SCAN_NUMBER == 2"))


def test_concatenated_sets_keep_their_own_fields(imager, clean_ms, clean_dirty):
    other = imager.ms(observe(sources=[]), sky=Sky([(1.0, 0.2)], name="other"))
    ms = concatenate(imager, other, clean_ms)
    same(imager.dirty(ms, {"field": "target0"}), clean_dirty)
    with pytest.raises(InputError, match="too far apart"):
        imager.dirty(ms)


def test_more_channels_than_the_gridder_takes(imager):
    window = observe(cosines([(34, 30, 1.0)]), channels=66000, antennas=4, times=2, step=1e3)
    dirty = imager.dirty(window)
    assert imager.gridded["bands"][0]["samples"] == 66000 * 12
    assert peak(dirty) == (34, 30) and dirty.max() == pytest.approx(1, abs=1e-3)


def test_moving_targets_are_refused(imager, clean_dirty):
    polynomial = point(imager.ms(observe()), PHASE_DIR=[CENTRE, (1e-9, 0)])
    planet, offset, unused = imager.ms(observe(), sky=Sky(frame="MARS")), *map(imager.ms, [observe()] * 2)
    for ms in (offset, unused):
        with edit(ms, "FIELD") as table:
            table.addcols(tables.makescacoldesc("EPHEMERIS_ID", 0))
    (offset / "FIELD" / "EPHEM0_Mars_59026.tab").mkdir()
    for ms in (polynomial, planet, offset):
        with pytest.raises(InputError, match="moving targets"):
            imager.dirty(ms)
    same(imager.dirty(point(unused, PHASE_DIR=[CENTRE, (0, 0)])), clean_dirty)


def test_phases_that_chgcentre_shifted_back_are_refused(imager):
    with edit(ms := imager.ms(observe()), "FIELD") as table:
        table.putkeyword("WSCLEAN_DL", 0.01)
    with pytest.raises(InputError, match="shiftback"):
        imager.dirty(ms)


def test_different_spectral_frames_are_brought_to_lsrk(imager, clean_ms):
    with edit(ms := imager.ms(observe(), observe(start=1.1e9)), "SPECTRAL_WINDOW") as table:
        table.putcell("MEAS_FREQ_REF", 1, 1)
    assert header(imager.grid(ms, {"spws": 1}), "dirty")["SPECSYS"] == "LSRK"
    for data, reading in ((ms, {}), ([ms, clean_ms], {"spws": "0,1", "max_frequency": "1.05GHz"})):
        assert observation(imager, data, **reading).spectral_frame == "LSRK"
        with pytest.raises(InputError, match="spectral frames differ.*LSRK"):
            imager.dirty(data, reading | {"spectral_frame": "native"})


def test_directions_too_far_apart_are_refused(imager, clean_ms):
    far = imager.ms(observe(), sky=Sky([(5.3, -0.85)]))
    for data, reading in (([clean_ms, far], {}), (clean_ms, {"centre": "5.3rad,-0.85rad"})):
        with pytest.raises(InputError, match="2.86 deg .* too far apart to be one field"):
            imager.dirty(data, reading)
    assert observation(imager, clean_ms, centre="5.3rad,-0.88rad").centre.dec == pytest.approx(-0.88)


def test_init_says_when_it_waits_for_a_lock(imager):
    ms = imager.ms(observe())
    hold = "import sys, casacore.tables as t; ms = t.table(sys.argv[1], readonly=False, lockoptions='permanent'); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-u", "-c", hold, ms], **pipes) as holder:
        assert "open" in holder.stdout.readline()
        words = ["timeout", "60", PROGRAM, "init", "--ms", ms, "--vis", imager.name()]
        with subprocess.Popen(words, stderr=subprocess.STDOUT, **pipes) as reader:
            assert "waiting" in reader.stdout.readline()
            holder.communicate("\n")
            assert "kept 4224" in reader.communicate()[0]


def test_stores_left_open_by_xarray_can_be_read_and_replaced(imager, clean_ms):
    prefix = imager.grid(clean_ms)
    vis, grid = f"{prefix}.vis", f"{prefix}.grid"
    with xarray.open_datatree(vis) as opened, xarray.open_datatree(grid):
        assert opened["band0000/part0000"].real.values.any()
        pfb_airi.usara(grid=grid, prefix=prefix, max_iterations=2, threads=1)
        pfb_airi.grid(vis=vis, grid=grid, prefix=prefix, **GRID)
        assert pfb_airi.init(ms=clean_ms, vis=vis, channels="0")["visibilities"] == 1056
        assert pfb_airi.grid(vis=vis, grid=grid, prefix=prefix, **GRID)["bands"][0]["samples"] == 1056
