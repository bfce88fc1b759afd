"""Spectral indices, fluxes, primary beams, uncertainty and reports, on injected skies."""

import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from conftest import (
    ARCSEC,
    CELL,
    SOURCES,
    Imager,
    Sky,
    cosines,
    header,
    needs_wsclean,
    observe,
    read,
    wsclean,
)

import pfb_airi
from pfb_airi.core import Direction, Geometry
from pfb_airi.errors import InputError
from pfb_airi.io.fits import Plane
from pfb_airi.io.stores import Observation
from pfb_airi.priors.shelf import shipped
from pfb_airi.products.panels import signed_scale
from pfb_airi.products.primary_beam import beam_power, check_pointings, primary_beam

ALPHAS, FREQUENCIES = (0.7, 1.5), 0.85e9 + 1e8 * np.arange(4)
FLUXES = [flux * (FREQUENCIES / 1e9) ** -alpha for (_, _, flux), alpha in zip(SOURCES, ALPHAS, strict=True)]


@pytest.fixture(scope="module")
def imaged(tmp_path_factory):
    imager, window = (
        Imager(tmp_path_factory.mktemp("science")),
        observe(sources=[], start=0.85e9, step=1e8, noise=0.03),
    )
    for (x, y, _), spectrum in zip(SOURCES, FLUXES, strict=True):
        window["DATA"] += (
            observe(cosines([(x, y, 1)]), noise=0, start=0.85e9, step=1e8)["DATA"] * spectrum[:, None]
        )
    imager.set = imager.ms(window, sky=Sky(name="<script>alert(1)</script>"))
    imager.prefix = imager.image(imager.set, bands=4)
    return imager


@pytest.fixture
def run(imaged, tmp_path):
    """A copy of the images for each test, since the commands write beside them."""
    folder = tmp_path / "run"
    shutil.copytree(imaged.folder, folder, ignore=shutil.ignore_patterns("*.ms"))
    return SimpleNamespace(prefix=folder / imaged.prefix.name, set=imaged.set)


def indices(prefix):
    return [read(prefix, "alpha")[y, x] for x, y, _ in SOURCES]


def sky_position(prefix, x, y):
    return WCS(header(prefix, "MFS-image"), fix=False).celestial.pixel_to_world(x, y)


@pytest.mark.parametrize("source", ["model", "image"])
def test_spectral_index(run, source):
    pfb_airi.spectral_index(prefix=run.prefix, beam="60arcsec", source=source)
    assert indices(run.prefix) == pytest.approx(ALPHAS, abs=0.05)
    assert np.isnan(read(run.prefix, "alpha")[5, 5]) and 0 < read(run.prefix, "alpha-error")[22, 40] < 0.03
    assert header(run.prefix, "alpha")["ALPHADEF"] == "S ~ nu^-alpha"
    pfb_airi.spectral_index(prefix=run.prefix, source=source, sign="plus", use_bands="0,3")
    assert indices(run.prefix) == pytest.approx(-np.array(ALPHAS), abs=0.07)


def test_spectral_index_refusals(run):
    for options, cause in (
        ({"use_bands": 1}, "two or more"),
        ({"use_bands": "0~9"}, "bands 0 to 3"),
        ({"source": "image", "beam": "5arcsec"}, "narrower"),
    ):
        with pytest.raises(InputError, match=cause):
            pfb_airi.spectral_index(prefix=run.prefix, **options)


@needs_wsclean
def test_wsclean_images_are_measured_and_reported(run, tmp_path):
    wsclean(
        "-size",
        64,
        64,
        "-scale",
        "8asec",
        "-niter",
        500,
        "-mgain",
        0.8,
        "-channels-out",
        4,
        "-no-update-model-required",
        "-name",
        tmp_path / "ws",
        run.set,
    )
    pfb_airi.spectral_index(prefix=tmp_path / "ws")
    assert indices(tmp_path / "ws") == pytest.approx(ALPHAS, abs=0.05)
    pfb_airi.report(prefix=[run.prefix, tmp_path / "ws"], output=tmp_path / "both.html")
    assert "Spectral index: ws" in (tmp_path / "both.html").read_text()


REGIONS = {
    "ds9": '# Region file format: DS9 version 4.1\nglobal color=green dashlist=8 3 width=1 font="helvetica 10 normal roman" select=1\nfk5\ncircle({ra},{dec},70.0") # text={{core}}\npoint({ra},{dec}) # point=x\n',
    "ds9 on Windows": '\ufeff# Region file format: DS9\r\nicrs\r\nbox({hms},{dms},140",140",20) # text={{core}}\r\n',
    "ds9 pixels": "physical\npolygon(31,13,51,13,51,33,31,33) # text={{core}}\n",
    "carta": '#CRTFv0 CASA Region Text Format version 0\nellipse [[{ra}deg, {dec}deg], [80.0arcsec, 70.0arcsec], 0.0deg] coord=J2000, corr=[I], linewidth=2, linestyle=-, symsize=1, symthick=1, color=2EE6D6, font="Helvetica", fontsize=10, fontstyle=bold, usetex=false, label="core", labelcolor=green, labelpos=top\n',
    "casa": "#CRTFv0\nglobal coord=J2000\ncenterbox [[{hms}, {dots}], [140arcsec, 140arcsec]] range=[1GHz, 1.1GHz], restfreq=1.4GHz, label='core'\n",
    "casa pixels": "#CRTFv0\nbox [[30pix, 12pix], [50pix, 32pix]] label='core'\n",
}


@pytest.mark.parametrize("kind", REGIONS)
@pytest.mark.parametrize("source", ["model", "image"])
def test_flux(run, tmp_path, kind, source):
    place = sky_position(run.prefix, 40, 22)
    hms, dms = place.to_string("hmsdms", sep=":", precision=3).split()
    text = REGIONS[kind].format(
        ra=place.ra.deg, dec=place.dec.deg, hms=hms, dms=dms, dots=dms.replace(":", ".")
    )
    (tmp_path / "regions").write_bytes(text.encode())
    pfb_airi.flux(
        prefix=run.prefix, regions=tmp_path / "regions", source=source, output=tmp_path / "flux.ecsv"
    )
    table = Table.read(tmp_path / "flux.ecsv")
    assert list(table["band"]) == ["0", "1", "2", "3", "MFS"] and set(table["region"]) == {"core"}
    assert (
        list(table["flux"][:4]) == pytest.approx(FLUXES[0], rel=0.03)
        and (table["error"] > 0).all()
        and (table["error"] < 0.02).all()
    )


def test_flux_exclusions_names_and_refusals(run, tmp_path):
    regions, options = (
        tmp_path / "a.reg",
        {"image": f"{run.prefix}-0001-model.fits", "output": tmp_path / "flux.csv"},
    )
    regions.write_text("image\nbox(32,32,60,60,0) # text={=SUM(A1)}\n-circle(41,23,8)\n")
    assert pfb_airi.flux(regions=regions, **options)["rows"][0]["flux"] == pytest.approx(
        FLUXES[1][1], rel=0.03
    )
    assert Table.read(tmp_path / "flux.csv")["region"][0] == "'=SUM(A1)"
    for text, cause in (
        ('fk5\ncircle(300,-50,30")', "off the image"),
        ('fk5\ncircle(120,50,30")', "off the image"),
        ("# hello", "0 regions"),
        ("image\ncircle(9,9,3)\npie(9,9,0,360)", "line 3.*'pie'"),
    ):
        regions.write_text(text)
        with pytest.raises(InputError, match=cause):
            pfb_airi.flux(regions=regions, **options)


@pytest.mark.parametrize(("model", "arcmin"), [("askap", 93.61), ("meerkat", 86.25), ("vla", 42.0)])
def test_analytic_beams_have_their_widths_at_one_gigahertz(run, model, arcmin):
    cards = header(run.prefix, "MFS-image")
    cards.update(CRVAL3=1e9, CDELT1=-arcmin / 60 / 20, CDELT2=arcmin / 60 / 20)
    power = primary_beam(model, Plane(run.prefix, cards), 0.1)
    assert [power[32, 32], power[32, 42], power[22, 32]] == pytest.approx(
        [1, 0.5, 0.5], abs=0.002
    ) and np.isnan(power[0, 0])


def test_the_vla_beam_at_p_band_is_centred_on_the_pointing():
    cell, centre = np.radians(50 / 0.35 / 60 / 20), Direction(1.0, 1.2)
    pointing = Direction(1.0, 1.2 + np.arcsin(5 * cell))
    power = beam_power("vla", Geometry(48, 64, cell, centre), Observation(centre, pointing), 0.35e9)
    assert [power[37, 24], power[27, 24], power[47, 24], power[37, 34]] == pytest.approx(
        [1, 0.5, 0.5, 0.5], abs=0.002
    )


@pytest.mark.parametrize("keys", [("OBSRA", "OBSDEC"), ("PCRA", "PCDEC")])
def test_the_pointing_comes_from_the_header(run, keys):
    cards = header(run.prefix, "MFS-image")
    cards.update(CRVAL3=1e3, CUNIT3="MHz", CDELT1=-0.035, CDELT2=0.035, OBSRA=0.0, OBSDEC=0.0)
    assert primary_beam("vla", Plane(run.prefix, cards), 0.1)[32, 32] == pytest.approx(1)
    cards.update(
        dict(
            zip(keys, map(float, WCS(cards, fix=False).celestial.pixel_to_world_values(20, 40)), strict=True)
        )
    )
    power = primary_beam("vla", Plane(run.prefix, cards), 0.1)
    assert [power[40, 20], power[40, 30]] == pytest.approx([1, 0.5], abs=0.002)


def test_several_pointings_are_not_corrected_with_one_beam(imager):
    sets = [imager.ms(observe(), sky=Sky([(5.3, -0.9 + shift)])) for shift in (0, 1e-3)]
    prefix = imager.image(sets, bands=2, algorithm="usara", max_iterations=8, primary_beam="none")
    (regions := imager.folder / "a.reg").write_text("circle(41,23,5)")
    for command, options in (
        (pfb_airi.restore, {"grid": f"{prefix}.grid"}),
        (pfb_airi.flux, {"regions": regions}),
        (pfb_airi.spectral_index, {}),
    ):
        with pytest.raises(InputError, match="2 different pointings"):
            command(prefix=prefix, primary_beam="vla", **options)
    check_pointings(None, Observation(Direction(0, 0), Direction(0, 0), pointings=2))


@pytest.mark.parametrize("turned", [False, True])
def test_a_fits_beam_corrects_images_fluxes_and_indices(run, tmp_path, turned):
    cards = header(run.prefix, "0000-image")
    cards.update(CRPIX1=21, CRPIX2=21, CDELT1=-2 * 8 / 3600, CDELT2=2 * 8 / 3600, CDELT3=1e8)
    north, west = np.mgrid[-20:20, -20:20] * 2 * CELL

    def power(radius, frequency):
        return np.exp(-((radius * frequency / 1e9 / (200 * ARCSEC)) ** 2))

    cube = power(np.hypot(north, west), FREQUENCIES[:, None, None])[None]
    if turned:  # descending megahertz, with Stokes Q before I
        cube = np.concatenate([0 * cube, cube[:, ::-1]])
        cards.update(CUNIT3="MHz", CRVAL3=FREQUENCIES[-1] / 1e6, CDELT3=-100.0, CRVAL4=2.0, CDELT4=-1.0)
    fits.writeto(beam := tmp_path / "beam.fits", cube, cards)
    at_source = power(np.hypot(8, 10) * CELL, FREQUENCIES)
    pfb_airi.restore(grid=f"{run.prefix}.grid", prefix=run.prefix, primary_beam=beam)
    corrected = read(run.prefix, "0003-image-pb")
    assert corrected[22, 40] == pytest.approx(FLUXES[0][3] / at_source[3], rel=0.03) and np.isnan(
        corrected[0, 0]
    )
    (regions := tmp_path / "a.reg").write_text("image\ncircle(41,23,5)")
    rows = pfb_airi.flux(prefix=run.prefix, regions=regions, primary_beam=beam)["rows"]
    assert [row["flux"] for row in rows[:4]] == pytest.approx(FLUXES[0] / at_source, rel=0.03)
    pfb_airi.spectral_index(prefix=run.prefix, primary_beam=beam)
    assert indices(run.prefix)[0] == pytest.approx(
        -np.polyfit(np.log(FREQUENCIES), np.log(FLUXES[0] / at_source), 1)[0], abs=0.05
    )


# The denoisers never see a point source, which is fitted beside the image.
DISC = cosines([(30 + x, 30 + y, 0.1) for x in range(-4, 5) for y in range(-4, 5) if x * x + y * y < 17])


def test_uncertainty_is_the_difference_of_two_runs(imager):
    prefix = imager.image(observe(DISC, noise=0.5))
    sigma, options = imager.summary["noise_level"], {"grid": f"{prefix}.grid", "prefix": prefix, "threads": 1}
    before, models = read(prefix, "model"), []
    for member in shipped():
        pfb_airi.airi(
            **options | {"prefix": imager.folder / "other"}, denoiser=member.path, noise_level=sigma
        )
        models.append(read(imager.folder / "other", "model"))
    result = pfb_airi.uncertainty(**options, samples=0)
    np.testing.assert_allclose(
        read(prefix, "uncertainty"), difference := np.abs(models[0] - models[1]) / sigma, atol=1e-3
    )
    np.testing.assert_allclose(read(prefix, "std"), np.std(models, axis=0, ddof=1), atol=1e-6)
    assert result["percent_within_noise"] == pytest.approx(100 * np.mean(difference < 1))
    emission = np.maximum(*models) > sigma
    assert result["bands"][0]["percent_within_noise_in_emission"] == pytest.approx(
        100 * np.mean(difference[emission] < 1)
    )
    assert np.array_equal(read(prefix, "model"), before) and not list(imager.folder.glob("*checkpoint*"))


def test_uncertainty_compares_any_network_with_another(imager):
    prefix, paths = imager.grid(observe(DISC, noise=0.5)), [member.path for member in shipped()]
    (band,) = pfb_airi.uncertainty(
        grid=f"{prefix}.grid", prefix=prefix, denoiser=paths[1], ensemble=paths, max_iterations=40, samples=0
    )["bands"]
    assert [band["compared_with"], band["shelf"]] == band["ensemble"] == [path.name for path in paths]
    assert read(prefix, "uncertainty").any()


def test_report_is_self_contained_and_escapes_names(run):
    page = open(pfb_airi.report(prefix=run.prefix)["output"], encoding="utf-8").read()  # noqa: PTH123, SIM115
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert set(re.findall(r'(?:src|href)="(.{5})', page)) == {"data:"}
    assert all(
        title in page
        for title in (
            "Dirty",
            "Most extended source",
            "Convergence",
            "Residual histogram",
            "uv coverage",
            "Timings",
        )
    )


@pytest.mark.parametrize("seed", range(20))
def test_colour_bar_labels_keep_apart(seed):
    rng = np.random.default_rng(seed)
    peak = 10 ** rng.uniform(-6, 3)
    scale = signed_scale(np.array([peak]), peak / 10 ** rng.uniform(0.7, 7))
    ticks = np.array(scale.ticks())
    assert len(ticks) >= 5 and np.abs(ticks).max() <= peak
    assert np.diff(scale.norm()(ticks)).min() > 0.04
