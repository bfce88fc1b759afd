"""What astronomers type and expect to read, having used other imagers."""

import os
import pty
import re
import subprocess

import numpy as np
import pytest
from casacore import tables
from conftest import (
    ARCSEC,
    PROGRAM,
    command,
    cosines,
    direct_sum,
    flux_near,
    header,
    observe,
    read,
    write_ms,
)
from matplotlib.figure import Figure

import pfb_airi
from pfb_airi import progress
from pfb_airi.core import Beam
from pfb_airi.errors import InputError, ResourceError
from pfb_airi.io.fits import Plane
from pfb_airi.options import parsers
from pfb_airi.products import beams, plots


def test_several_words_may_follow_an_option(tmp_path):
    sets = [write_ms(tmp_path / f"{seed}.ms", observe(seed=seed)) for seed in (1, 2)]
    words = ["--size", 64, 48, "--weight", "briggs", -0.5, "--scale", "8asec", "--taper", "5asec"]
    result = command("image", "--ms", *sets, *words, "--max-iterations", 8, "--prefix", "a b", cwd=tmp_path)
    assert result.returncode == 0 and "kept 8448 visibilities" in result.stderr
    cards = header(tmp_path / "a b", "image")
    assert [cards[key] for key in ("NAXIS1", "NAXIS2", "WEIGHTNG", "ROBUST")] == [64, 48, "briggs", -0.5]
    assert cards["UVTAPER"] == pytest.approx(5) and cards["OBSGEO-X"] == pytest.approx(5109243)
    history = "".join(cards["HISTORY"])
    assert history.startswith("pfb-airi image") and "1.ms" in history and "--device" not in history
    assert command("image", "--ms", sets[0], "--prefix", "c", "d", cwd=tmp_path).returncode == 2


# The simulated integrations are a minute apart, from 2017-04-27T08:53:20.
@pytest.mark.parametrize(
    ("selection", "kept"),
    [
        ({"intervals": "2~4,9,15~99"}, [2, 3, 4, 9, 15]),
        ({"time_range": "08:55~08:57:20"}, [2, 3, 4]),
        ({"time_range": "2017/04/27/09:07:00~2017-04-28T00:00"}, [14, 15]),
        ({"time_range": "23:00~08:54:30"}, [0, 1]),
        ({"time_range": "2017-04-27T08:55~09:30", "scans": 1}, [2, 3, 4, 5, 6, 7]),
    ],
)
def test_times_are_selected(imager, clean_ms, selection, kept):
    rows = np.isin(((window := observe())["TIME"] - 5e9) / 60, kept)
    np.testing.assert_allclose(imager.dirty(clean_ms, selection), imager.dirty(window.rows(rows)), atol=1e-5)


def test_times_without_data_are_named(imager, clean_ms):
    for selection in ({"time_range": "10:00~11:00"}, {"intervals": 16}):
        with pytest.raises(InputError, match="16 integrations from 2017-04-27T08:53:20"):
            imager.dirty(clean_ms, selection)
    for text in (
        "10:00",
        "10~11",
        "10:00~2017-04-27T11:00",
        "2017-04-28T10:00~2017-04-27T11:00",
        "9:61~10:00",
    ):
        with pytest.raises(ValueError, match="expected|must"):
            parsers.time_range(text)


def test_regions_serve_as_a_mask(imager, clean_ms):
    (path := imager.folder / "mask.reg").write_text("image\ncircle(41,23,5)\ncircle(900,900,5)\n")
    prefix = imager.image(clean_ms, mask=path, max_iterations=100)
    y, x = np.ogrid[:64, :64]
    assert not read(prefix, "diffuse")[np.hypot(x - 40, y - 22) > 5].any()
    model = read(prefix, "model")
    assert flux_near(model, 40, 22, 6) == pytest.approx(1, abs=0.1) and abs(flux_near(model, 15, 45)) < 0.02
    path.write_text("image\ncircle(900,900,5)\n")
    with pytest.raises(InputError, match="no region"):
        imager.image(clean_ms, mask=path)


@pytest.mark.parametrize("options", [{}, {"bands": 2, "cube": True}, {"fit_points": False}])
def test_degrid_subtracts_only_a_region(imager, options):
    ms = imager.ms(window := observe(noise=0.01))
    prefix, path = imager.image(ms, **options), imager.folder / "a.reg"
    path.write_text("image\npolygon(2,2,60,2,60,60,2,60)\n-circle(16,46,12)\n")
    pfb_airi.degrid(ms=ms, prefix=prefix, regions=path, residual_column="LEFT", threads=1)
    with tables.table(str(ms), ack=False) as table:
        left = table.getcol("LEFT").mean(axis=2)
    assert np.std(left - direct_sum(window["UVW"], window.frequency, cosines([(15, 45, 0.4)]))) < 0.013


def test_a_region_can_hold_a_source_outside_the_image(imager):
    outside = cosines([(85.3, 20.6, 0.7)])
    ms = imager.ms(window := observe([*outside, *cosines([(40, 22, 1)])], noise=0.01))
    prefix, path = imager.image(ms), imager.folder / "a.reg"
    path.write_text("image\ncircle(86,21,4)\n")
    pfb_airi.degrid(ms=ms, prefix=prefix, regions=path, threads=1)
    with tables.table(str(ms), ack=False) as table:
        assert (
            np.std(table.getcol("MODEL_DATA")[..., 0] - direct_sum(window["UVW"], window.frequency, outside))
            < 0.005
        )


@pytest.mark.parametrize(
    "weighting", [{"weight": "uniform"}, {"weight": "briggs"}, {"weight": "natural"}, {"taper": "2arcmin"}]
)
def test_the_default_pixels_sample_the_beam(imager, clean_ms, weighting):
    cards = header(imager.grid(clean_ms, size=None, scale=None, **weighting), "psf")
    assert 4 <= cards["BMIN"] / cards["CDELT2"] <= 5


def test_the_log_says_when_the_default_size_stops_short(imager, clean_ms, caplog):
    with caplog.at_level("INFO"):
        imager.grid(clean_ms, size=None, scale="30arcsec")
        assert "stops short" not in caplog.text
        imager.grid(clean_ms, size=None, scale="1arcsec")
    width = 1.5 * 0.295 / 25 / ARCSEC
    assert int(re.search(r"stops short .* --size (\d+)", caplog.text)[1]) == pytest.approx(width, rel=0.01)


def test_a_terminal_shows_what_an_astronomer_wants(tmp_path, clean_ms):
    ours, theirs = pty.openpty()
    words = [
        PROGRAM,
        "image",
        "--ms",
        clean_ms,
        *["--prefix", "a", "--size", "64", "--scale", "8asec", "--bands", "2"],
    ]
    with subprocess.Popen(words, stdout=theirs, stderr=theirs, cwd=tmp_path) as process:
        os.close(theirs)
        text = b""
        with pytest.raises(OSError):  # which is how a terminal ends
            while True:
                text += os.read(ours, 4096)
    os.close(ours)
    assert process.returncode == 0 and not re.search(r"\binf\b|\bL \d|[{}]", text := text.decode())
    image, residual = (read(tmp_path / "a", f"MFS-{kind}") for kind in ("image", "residual"))
    ratio = float(re.search(r"([\d,]+) times the residual's rms", text)[1].replace(",", ""))
    assert ratio == pytest.approx(image.max() / residual.std(), rel=0.1)
    assert all(
        part in text for part in ("times the thermal noise", "MFS: beam", "a-NNNN-model.fits", "a.grid")
    )


def test_the_time_left_follows_from_the_pace(monkeypatch, caplog):
    monkeypatch.setattr(progress.time, "monotonic", iter([0, 60, 60, 60]).__next__)
    with caplog.at_level("INFO"), progress.progress("work", 100, "steps", start=10) as report:
        report(20, "")
    assert "work: 20 of 100 steps, about 8 min left" in caplog.text


def test_a_job_beyond_its_memory_budget_is_refused(imager, clean_ms):
    assert [parsers.memory(text) for text in (16, "500 MB", "2G")] == [16e9, 5e8, 2**31]
    with pytest.raises(ResourceError, match="1.0 GB is allowed by --memory"):
        imager.image(clean_ms, size=4096, memory="1GB")
    assert not list(imager.folder.iterdir())


def test_the_result_does_not_depend_on_the_free_memory(imager, clean_ms, monkeypatch):
    usual = read(imager.image(clean_ms, max_iterations=40), "model")
    monkeypatch.setattr("pfb_airi.resources.BASE_BYTES", 0)
    monkeypatch.setattr("pfb_airi.resources.available_memory", lambda: 1.5e6)
    assert np.array_equal(read(imager.image(clean_ms, max_iterations=40), "model"), usual)


def test_the_report_draws_the_beam_and_names_the_frame(imager, clean_ms):
    plane, beam = (
        Plane.open(imager.grid(clean_ms).with_name("run1-psf.fits")),
        Beam(160 * ARCSEC, 40 * ARCSEC, 0.6),
    )
    assert plots.axis_labels(plane.wcs) == ("Right ascension (J2000)", "Declination (J2000)")
    patch = Figure().add_subplot().add_artist(plots.beam_patch(beam, plane, (0, 64, 0, 64)))
    outline = patch.get_patch_transform().transform([(0, 1), (1, 0), (0.6, 0.8)]) - patch.center
    exponents = np.einsum("pi,ij,pj->p", outline, np.linalg.inv(beams.covariance(beam, 8 * ARCSEC)), outline)
    np.testing.assert_allclose(np.exp(-exponents / 2), 0.5, rtol=1e-3)
