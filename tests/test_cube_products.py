"""Restoring and measuring polarised runs, cubes and mosaics of known skies."""

from dataclasses import replace

import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from conftest import ARCSEC, SIZE, C, header, read
from made_runs import CENTRE, REST, gaussian, make_store, write_run
from radio_beam import Beams

import pfb_airi
from pfb_airi.core import Beam
from pfb_airi.errors import InputError
from pfb_airi.io import images, stores
from pfb_airi.operators.primary_beam import PrimaryBeam
from pfb_airi.products.beams import can_smooth, enclosing

CHANNELS, NOISE = 21, 1e-3
VELOCITY = C / 1e3 * (1 - (1e9 + 1e5 * np.arange(CHANNELS)) / REST)
PROFILE = np.exp(-(((VELOCITY - 30) / 60) ** 2) / 2)


def point(x, y):
    image = np.zeros((SIZE, SIZE))
    image[y, x] = 1
    return image


def noise(bands, seed=0):
    return NOISE * np.random.default_rng(seed).standard_normal((bands, SIZE, SIZE))


def fluxes(folder, circles, **options):
    (regions := folder / "a.reg").write_text("".join(f"circle({x + 1},{y + 1},9)\n" for x, y in circles))
    return pfb_airi.flux(regions=regions, **options)["rows"]


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    """A line on a continuum source, and another source that is absorbed."""
    folder = tmp_path_factory.mktemp("line")
    widths = (3.0, 9.0, 0.0, *np.linspace(3, 3.4, CHANNELS - 3))
    store = make_store(folder / "grid", widths, cube=True, observed={"rest_frequency": REST})
    continuum = np.tile(0.3 * point(20, 40) + point(45, 18), (CHANNELS, 1, 1))
    sky = continuum + PROFILE[:, None, None] * (point(20, 40) - 0.5 * point(45, 18))
    kinds = {"model": sky, "continuum": continuum, "residual": noise(CHANNELS)}
    write_run(folder / "run", store, kinds, widths, CONTSUB=False)
    pfb_airi.restore(grid=store.path, prefix=folder / "run")
    return folder / "run"


def test_a_cube_has_one_beam_that_passes_over_a_nearly_flagged_channel(line):
    cards = header(line, "cube-image")
    assert cards["BMAJ"] * 3600 == pytest.approx(3.4 * 8, rel=1e-3) and "CASAMBM" not in cards
    assert read(line, "cube-image")[3:, 40, 20] == pytest.approx(0.3 + PROFILE[3:], abs=4 * NOISE)


def test_the_enclosing_beam_is_about_as_small_as_radio_beams():
    rng = np.random.default_rng(1)
    sizes = np.array([rng.uniform(9, 10, 12), rng.uniform(5, 6, 12), rng.uniform(10, 40, 12)])
    beams = [Beam(major * ARCSEC, minor * ARCSEC, np.radians(angle)) for major, minor, angle in sizes.T]
    ours = enclosing(beams)
    theirs = Beams(sizes[0] * units.arcsec, sizes[1] * units.arcsec, sizes[2] * units.deg).common_beam()
    assert all(can_smooth(beam, ours) for beam in beams)
    assert ours.area(1.0) == pytest.approx(theirs.sr.value, rel=0.05)


def test_moments_and_line_fluxes_leave_the_continuum_out(line, tmp_path):
    integral = 60 * np.sqrt(2 * np.pi)
    for (x, y), flux in (((20, 40), integral), ((45, 18), -integral / 2)):
        found = [read(line, f"moment{order}")[y, x] for order in range(3)]
        assert found == pytest.approx([flux, 30, 60], rel=0.02)
    assert np.isnan(read(line, "moment1")[5, 5]) and read(line, "moment0")[5, 5] == 0
    for options in ({"prefix": line}, {"image": f"{line}-cube-image.fits"}):
        rows = fluxes(tmp_path, [(20, 40), (45, 18)], output=tmp_path / "flux.csv", **options)
        totals = [row["line_flux"] for row in rows if row["band"] == "line"]
        assert totals == pytest.approx([integral, -integral / 2], rel=0.01)
        channel = next(row for row in rows if row["band"] == "9")
        assert [channel["flux"], channel["velocity"]] == pytest.approx(
            [0.3 + PROFILE[9], VELOCITY[9]], rel=0.01
        )


def test_a_cube_that_was_cut_is_read_by_its_own_axis(line, tmp_path):
    with fits.open(f"{line}-cube-model.fits") as file:
        file[0].data, file[0].header["CRPIX3"] = file[0].data[:, 8:12], -7
        del file["BEAMS"]
        file.writeto(tmp_path / "cut-cube-model.fits")
    planes = images.find_bands(tmp_path / "cut", "model")
    assert [plane.frequency for plane in planes] == pytest.approx(1e9 + 1e5 * np.arange(8, 12), abs=1)
    assert planes[1].read()[40, 20] == pytest.approx(0.3 + PROFILE[9])


def test_the_report_shows_the_line(line):
    pfb_airi.report(prefix=line)
    page = images.after(line, "report.html").read_text()
    assert "Mean velocity" in page and "Spectrum of the pixels with a line" in page


@pytest.mark.parametrize("cube", [False, True])
def test_polarised_runs_are_restored_and_measured_with_their_signs(tmp_path, cube):
    store = make_store(tmp_path / "grid", (3.0, 3.0), step=2e8, stokes="IQUV", cube=cube)
    angle, spectrum = np.radians(-60), np.array([1, 1.2**-0.7])[:, None, None]
    sky = {"I": 1, "Q": 0.2 * np.cos(2 * angle), "U": 0.2 * np.sin(2 * angle), "V": -0.05}
    kinds = {("model", letter): flux * spectrum * point(20, 40) for letter, flux in sky.items()}
    kinds |= {("residual", letter): noise(2, seed) for seed, letter in enumerate(sky)}
    prefix = write_run(tmp_path / "run", store, kinds)
    pfb_airi.restore(grid=store.path, prefix=prefix, primary_beam="auto")
    assert read(prefix, "MFS-P-image")[40, 20] == pytest.approx(0.2 * spectrum.mean(), abs=4 * NOISE)
    angles = read(prefix, "cube-angle-image")[1] if cube else read(prefix, "0001-angle-image")
    assert angles[40, 20] == pytest.approx(-60, abs=1) and np.isfinite(angles[:30]).mean() < 0.003
    assert read(prefix, "MFS-V-model-pb")[40, 20] == pytest.approx(-0.05 * spectrum.mean(), rel=0.02)
    rows = fluxes(tmp_path, [(20, 40)], prefix=prefix)
    assert {row["stokes"]: row["flux"] for row in rows if row["band"] == "0"} == pytest.approx(sky, abs=0.006)
    assert (
        rows[0]["alpha"] == pytest.approx(0.7, abs=3 * rows[0]["alpha_error"])
        and rows[0]["alpha_error"] < 0.1
    )
    pfb_airi.spectral_index(prefix=prefix)
    assert read(prefix, "alpha")[40, 20] == pytest.approx(0.7, abs=0.02)
    if cube:
        pfb_airi.report(prefix=prefix)
        assert "Electric vectors over Stokes I" in images.after(prefix, "report.html").read_text()


def test_a_region_that_the_shortest_baseline_cannot_measure_gets_a_warning(tmp_path, caplog):
    store = make_store(tmp_path / "grid")
    for fringe, warned in ((40, False), (25, True)):  # in pixels; the region is 18 across
        own = replace(store, bands=[replace(store.bands[0], shortest_baseline=1 / (fringe * 8 * ARCSEC))])
        prefix = write_run(tmp_path / "run", own, {"model": [point(20, 40)], "residual": noise(1)})
        fluxes(tmp_path, [(20, 40)], prefix=prefix)
        assert ("the shortest baseline measures emission only up to 120 arcsec" in caplog.text) == warned


def test_a_mosaic_is_corrected_by_its_sensitivity(tmp_path):
    store = make_store(tmp_path / "grid", (3.0, 3.0), step=2e8, primary_beam="vla", observed={"pointings": 2})
    sensitivity = np.array([gaussian(40), gaussian(33)])
    with stores.writing(store.path, "r+") as file:
        for band, image in enumerate(sensitivity):
            stores.write_image(file, band, "sensitivity", image)
    sky = np.array([1, 1.2**-0.7])[:, None, None] * point(20, 40)
    prefix = write_run(
        tmp_path / "run", store, {"model": sky * sensitivity, "model-pb": sky, "residual": noise(2)}
    )
    pfb_airi.restore(grid=store.path, prefix=prefix)
    corrected = read(prefix, "0000-image-pb")
    assert corrected[40, 20] == pytest.approx(1, abs=0.01) and np.isnan(corrected[0, 0])
    assert read(prefix, "0000-model-pb") == pytest.approx(sky[0])
    for source in ("auto", "image"):
        true, flat = (
            fluxes(tmp_path, [(20, 40)], prefix=prefix, source=source, primary_beam=choice)[0]
            for choice in (None, "none")
        )
        assert [true["flux"], flat["flux"]] == pytest.approx([1, sensitivity[0, 40, 20]], abs=0.015)
        assert true["error"] / flat["error"] == pytest.approx(1 / sensitivity[0, 40, 20], rel=0.15)
    pfb_airi.spectral_index(prefix=prefix)
    assert read(prefix, "alpha")[40, 20] == pytest.approx(0.7, abs=0.03)
    with pytest.raises(InputError, match="FITS primary beam describes one pointing"):
        pfb_airi.restore(grid=store.path, prefix=prefix, primary_beam=f"{prefix}-0000-image.fits")


@pytest.mark.parametrize(
    ("telescope", "dish", "frequency", "arcsec"),
    [("ALMA", 12, 1e11, 58.2), ("ALMA", 7, 1e11, 99.8), ("ATCA", 22, 1.384e9, 2077), ("EVLA", 25, 6e9, 420)],
)
def test_beams_are_chosen_by_the_telescope_and_have_their_known_widths(telescope, dish, frequency, arcsec):
    beam = PrimaryBeam.choose("auto", telescope, CENTRE, dish)
    assert 2 * beam.radius(frequency, 0.5) / ARCSEC == pytest.approx(arcsec, rel=0.03)
    assert beam.power(np.array([0, 5 * arcsec * ARCSEC]), frequency) == pytest.approx([1, 0])


def test_an_unknown_telescope_gets_a_gaussian_if_its_dish_is_known(caplog):
    beam = PrimaryBeam.choose("auto", "new array", CENTRE, 10.0)
    assert (
        beam.power(np.array(1.13 * 0.3 / 10 / 2), C / 0.3) == pytest.approx(0.5) and "Gaussian" in caplog.text
    )
    with pytest.raises(InputError, match="diameter"):
        PrimaryBeam.choose("gaussian", "", CENTRE, 0.0)
