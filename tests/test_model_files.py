"""The files of a model with fitted components and spectra, and the commands that read them."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from astropy.coordinates import FK5, SkyCoord
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from conftest import ARCSEC, CELL, C, Imager, Sky, header, needs_wsclean, observe, read, wsclean
from fitted_runs import HandSky, write_run
from test_degrid import column

import pfb_airi
from pfb_airi.errors import InputError
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.spectrum import SpectralBasis
from pfb_airi.products.starting_model import read_starting_model

SKY = HandSky()
TAGS = ("0000-", "0001-", "0002-", "MFS-")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Six channels from 1 to 1.5 GHz, gridded in one, two and three bands."""
    imager = Imager(tmp_path_factory.mktemp("wide"))
    ms = imager.ms(window := observe(channels=6, step=1e8, extent=700, times=8))
    grids = {bands: Path(f"{imager.grid(ms, {'bands': bands})}.grid") for bands in (1, 2, 3)}
    assert np.abs(window["UVW"][:, :2]).max() * 1.5e9 / C * CELL < 0.36
    return SimpleNamespace(ms=ms, window=window, grids=grids)


def restored_sky(sky, cards):
    """The sky at the header's frequency and beam, summed source by source."""
    angle, frequency = np.radians(cards["BPA"]), cards["CRVAL3"]
    axes = np.array([[-np.sin(angle), np.cos(angle)], [np.cos(angle), np.sin(angle)]])
    beam = axes.T @ np.diag(np.radians([cards["BMAJ"], cards["BMIN"]]) ** 2 / CELL**2 / 8 / np.log(2)) @ axes
    sources = [(*point[:5], flux) for point, flux in zip(sky.points, sky.flux(frequency), strict=True)]
    sources += [(x, y, 0, 0, 0, sky.diffuse(frequency)[y, x]) for y, x in np.argwhere(sky.planes[0])]
    pixels, image = np.stack(np.mgrid[:64, :64][::-1], axis=-1), 0
    for x, y, xx, xy, yy, flux in sources:
        total, offset = beam + [[xx, xy], [xy, yy]], pixels - [x, y]
        peak = flux * np.sqrt(np.linalg.det(beam) / np.linalg.det(total))
        image += peak * np.exp(-(offset @ np.linalg.inv(total) * offset).sum(-1) / 2)
    return image


@pytest.mark.parametrize(
    ("bands", "joint", "terms"), [(1, True, 3), (3, True, 3), (3, False, 1), (3, False, 3)]
)
def test_model_images_predict_the_sky_at_their_frequencies(data, tmp_path, bands, joint, terms):
    figures = write_run(data.grids[bands], prefix := tmp_path / "a", joint=joint, terms=terms)
    uvw = data.window["UVW"][::7]
    for tag in TAGS[: 3 + joint] if bands > 1 else [""]:
        model, frequency = read(prefix, f"{tag}model"), header(prefix, f"{tag}model")["CRVAL3"]
        pixels = HandSky(np.zeros((0, 8)), model[None]).visibilities(uvw, [1.5e9])
        wanted = SKY.visibilities(uvw, [1.5e9], at=[frequency], inside=True)
        np.testing.assert_allclose(pixels, wanted, atol=3e-4)
        np.testing.assert_allclose(read(prefix, f"{tag}diffuse"), SKY.diffuse(frequency), atol=1e-8)
    assert figures["flux"] == pytest.approx(read(prefix, "MFS-model" if bands > 1 else "model").sum())


@pytest.mark.parametrize("joint", [True, False])
@pytest.mark.parametrize("beam", [None, "12arcsec,9arcsec,20deg"])
def test_restored_points_are_exact(data, tmp_path, joint, beam):
    sky = HandSky(np.vstack([SKY.points, [-1.6, 10.2, 0, 0, 0, 0.5, 0, 0]]))
    write_run(data.grids[3], prefix := tmp_path / "a", sky, joint)
    pfb_airi.restore(grid=data.grids[3], prefix=prefix, beam=beam, threads=1)
    for tag in TAGS:
        cards, wanted = header(prefix, f"{tag}image"), 0
        for band in TAGS[:3] if tag == "MFS-" and not joint else [tag]:
            other = header(prefix, f"{band}image")
            wanted += (
                restored_sky(sky, dict(cards) | {"CRVAL3": other["CRVAL3"]}) * other["IMGWT"] / cards["IMGWT"]
            )
        np.testing.assert_allclose(read(prefix, f"{tag}image"), wanted, atol=2e-6)


def test_the_table_of_points(data, tmp_path):
    write_run(data.grids[3], prefix := tmp_path / "a")
    table, cards = Table.read(f"{prefix}-points.ecsv"), header(prefix, "MFS-model")
    frequency, points = table.meta["reference_frequency"], SKY.points[[0, 1, 3, 2]]
    assert frequency == pytest.approx(cards["CRVAL3"]) and table.meta["run_id"] == cards["RUNID"]
    assert table.meta["prefix"] == "a" and list(table["outside"]) == [False, False, True, False]
    np.testing.assert_array_equal([table["x"], table["y"]], points.T[:2])
    world = WCS(cards, fix=False).celestial.wcs_pix2world(points[:, :2], 0)
    np.testing.assert_allclose([table["ra"], table["dec"]], world.T, atol=1e-10, rtol=0)
    np.testing.assert_allclose(table["ra_error"].quantity.to_value("arcsec"), 0.08, rtol=1e-3)
    np.testing.assert_allclose(table["dec_error"].quantity.to_value("arcsec"), 0.16, rtol=1e-3)
    low, flux, high = HandSky(points).flux(frequency * np.exp([-1e-4, 0, 1e-4]))
    np.testing.assert_allclose(table["flux"], flux, rtol=1e-10)
    np.testing.assert_allclose(table["alpha"], np.log(low / high) / 2e-4, rtol=1e-5)
    spectrum = table["flux"] + table["flux_term_1"] * 0.1 + table["flux_term_2"] * 0.01
    np.testing.assert_allclose(spectrum, HandSky(points).flux(frequency * np.exp(0.1)), rtol=1e-10)
    variances, axes = np.linalg.eigh([[1.1, 0.4], [0.4, 0.6]])
    widths = np.sqrt(8 * np.log(2) * variances) * CELL / ARCSEC
    shape = [*widths, np.degrees(np.arctan(-axes[0, 1] / axes[1, 1]))]
    np.testing.assert_allclose(list(table["minor", "major", "angle"][1]), shape, rtol=1e-5)
    # The errors are compared with the scatter of fluxes that are drawn with the fit's own errors.
    model = SKY.fitted(GridStore.open(data.grids[3]), range(3), 3, 1e-4, 0.36)
    draws = model.components.flux[0] + model.errors.flux[0] * np.random.default_rng(0).normal(size=(9999, 3))
    low, flux, high = model.basis.at(frequency * np.exp([-1e-4, 0, 1e-4])) @ draws.T
    assert table["flux_error"][0] == pytest.approx(flux.std(), rel=0.03)
    assert table["alpha_error"][0] == pytest.approx(np.log(low / high).std() / 2e-4, rel=0.03)


def test_bands_imaged_apart_list_their_own_points(data, tmp_path):
    write_run(data.grids[3], prefix := tmp_path / "a", joint=False, terms=1)
    table = Table.read(f"{prefix}-points.ecsv")
    assert list(table["band"][:3]) == [0, 1, 2] and np.isnan(table["alpha"]).all() and len(table) == 12
    np.testing.assert_allclose(table["flux"][:3], SKY.flux(table["frequency"][:3])[:, 0])


@pytest.mark.parametrize(
    ("made", "joint", "name", "bands", "error"),
    [
        (1, True, "a", [0, 1, 2], 1e-6),
        (2, True, "a", [0, 1, 2], 1e-6),
        (3, True, "a", [1], 1e-6),
        (3, True, "a-MFS-model.fits", [0, 1, 2], 1e-6),
        (3, False, "a", [0, 1, 2], 1e-6),
        (2, False, "a", [0, 1, 2], 0.02),
        (3, False, "a-MFS-model.fits", [1], 0.03),
    ],
)
def test_a_starting_model_has_the_components_and_spectra(data, tmp_path, made, joint, name, bands, error):
    write_run(data.grids[made], tmp_path / "a", joint=joint, terms=3 if joint else 1)
    store = GridStore.open(data.grids[3])
    frequency = data.window.frequency.reshape(3, 2)[bands].ravel()
    basis = SpectralBasis.orthonormal(frequency, np.ones(len(frequency)), len(bands) + 1)
    planes, components = read_starting_model(tmp_path / name, store, bands, basis)
    assert components.flux.shape == (4, len(basis)) and (len(planes) > 1 or not joint)
    order = [np.abs(components.position - point[:2]).sum(1).argmin() for point in SKY.points]
    np.testing.assert_allclose(components.position[order], SKY.points[:, :2])
    np.testing.assert_allclose(components.covariance[order], SKY.points[:, 2:5])
    error = max(error, 1e-3 * (len(bands) == 1))  # two terms cannot follow a curve exactly
    for nu in (store.bands[band].frequency for band in bands):
        np.testing.assert_allclose(components.flux[order] @ basis.at(nu), SKY.flux(nu), rtol=2 * error)
        pixels = np.tensordot(basis.at(nu)[: len(planes)], planes, 1)
        np.testing.assert_allclose(pixels, SKY.diffuse(nu), rtol=2 * error)


def test_an_edited_or_lone_model_is_restored_as_it_is(data, tmp_path, caplog):
    write_run(grid := data.grids[1], prefix := tmp_path / "a")
    for kind in ("model", "residual"):
        shutil.copy(f"{prefix}-{kind}.fits", tmp_path / f"b-{kind}.fits")
    pfb_airi.restore(grid=grid, prefix=tmp_path / "b", threads=1)
    assert "b-points.ecsv is missing" in caplog.text
    wanted = restored_sky(SKY, header(tmp_path / "b", "image"))
    np.testing.assert_allclose(read(tmp_path / "b", "image"), wanted, atol=0.02)
    with fits.open(f"{prefix}-model.fits", "update") as file:
        file[0].data *= 2
    pfb_airi.restore(grid=grid, prefix=prefix, threads=1)
    assert "a-model.fits was changed" in caplog.text
    np.testing.assert_allclose(read(prefix, "image"), 2 * read(tmp_path / "b", "image"), atol=1e-6)


@pytest.mark.parametrize("ending", ["residual.fits", "diffuse.fits", "points.ecsv", "model.fits"])
def test_files_of_two_runs_are_refused(data, tmp_path, ending):
    write_run(grid := data.grids[1], prefix := tmp_path / "a")
    write_run(grid, tmp_path / "b", run_id="b" * 16)
    shutil.copy(tmp_path / f"b-{ending}", f"{prefix}-{ending}")
    with pytest.raises(InputError, match="different runs"):
        pfb_airi.restore(grid=grid, prefix=prefix)


def test_edited_companions_are_refused(data, tmp_path):
    write_run(grid := data.grids[1], prefix := tmp_path / "a")
    with fits.open(f"{prefix}-diffuse.fits", "update") as file:
        file[0].data[..., 40, 30] = 0
    with pytest.raises(InputError, match="diffuse.fits was changed"):
        pfb_airi.restore(grid=grid, prefix=prefix)
    Table.read(path := f"{prefix}-points.ecsv")[1:].write(path, overwrite=True)
    with pytest.raises(InputError, match="points.ecsv: it was changed"):
        pfb_airi.restore(grid=grid, prefix=prefix)


def test_a_new_run_clears_the_old_ones_parts(data, tmp_path):
    write_run(data.grids[3], prefix := tmp_path / "a")
    write_run(data.grids[1], prefix, HandSky(np.zeros((0, 8))), terms=1)
    endings = ["diffuse.fits", "model.fits", "points.ecsv", "residual.fits", "sources.txt"]
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"a-{ending}" for ending in endings]
    assert not len(Table.read(f"{prefix}-points.ecsv"))


def test_a_faint_pixels_spectrum_is_kept_positive(data, tmp_path):
    sky = HandSky(np.zeros((0, 8)), np.stack([SKY.planes[0], -9 * SKY.planes[0]]))
    write_run(grid := data.grids[3], prefix := tmp_path / "a", sky)
    for tag in TAGS:
        assert (diffuse := read(prefix, f"{tag}diffuse")).min() >= 0
        np.testing.assert_array_equal(diffuse, read(prefix, f"{tag}model"))
    # What the last band's model gained is missing from its residual, so the two still explain the data.
    gained = read(prefix, "0002-diffuse") - sky.diffuse(header(prefix, "0002-model")["CRVAL3"])
    psf = read(grid.with_suffix(""), "0002-psf")
    assert gained.max() > 0.001
    assert read(prefix, "0002-residual")[40, 30] == pytest.approx(
        -(gained[8:, :62] * psf[:56, 2:]).sum(), rel=1e-3
    )


def predicted(data, tmp_path, ms=None, **options):
    ms = shutil.copytree(ms or data.ms, tmp_path / "copy.ms", dirs_exist_ok=True)
    pfb_airi.degrid(ms=ms, **{"prefix": tmp_path / "a", "threads": 1} | options)
    return column(ms, "MODEL_DATA")[..., 0]


@pytest.mark.parametrize(("bands", "joint", "workers"), [(1, True, None), (3, True, 2), (3, False, None)])
def test_degrid_follows_the_fitted_spectra_and_has_the_outside_source(data, tmp_path, bands, joint, workers):
    write_run(data.grids[bands], tmp_path / "a", joint=joint)
    wanted = SKY.visibilities(data.window["UVW"], data.window.frequency)
    np.testing.assert_allclose(predicted(data, tmp_path, workers=workers), wanted, atol=5e-5)


def test_degrid_interpolates_flat_bands_with_their_components(data, tmp_path):
    write_run(data.grids[2], tmp_path / "a", joint=False, terms=1)
    uvw, frequency = data.window["UVW"], data.window.frequency
    low, high = (header(tmp_path / "a", f"{tag}model")["CRVAL3"] for tag in TAGS[:2])
    first, second = (SKY.visibilities(uvw, frequency, at=[nu] * 6) for nu in (low, high))
    wanted = first + (second - first) * (frequency - low) / (high - low)
    np.testing.assert_allclose(predicted(data, tmp_path), wanted, atol=5e-5)


def test_many_components_on_longer_baselines_and_beyond_the_imaged_channels(data, imager):
    rng, points = np.random.default_rng(0), np.zeros((150, 8))
    points[:, :2], points[:, 5] = rng.uniform(-3, 67, (150, 2)), rng.uniform(0, 0.02, 150)
    points[::4, 2:5], points[:, 6] = [0.8, -0.3, 0.5], -points[:, 5]
    write_run(data.grids[3], imager.folder / "a", sky := HandSky(points))
    window = observe(channels=4, start=0.5e9, step=0.7e9, extent=700, times=4)
    wanted = sky.visibilities(window["UVW"], window.frequency, at=window.frequency.clip(0.95e9, 1.55e9))
    np.testing.assert_allclose(predicted(data, imager.folder, imager.ms(window)), wanted, atol=5e-5)


@needs_wsclean
def test_wsclean_predicts_the_model_images_as_steps_do(data, tmp_path):
    write_run(data.grids[3], prefix := tmp_path / "a")
    ours, uvw, frequency = (
        predicted(data, tmp_path, spectrum="steps"),
        data.window["UVW"],
        data.window.frequency,
    )
    wsclean("-predict", "-name", prefix, "-channels-out", 3, tmp_path / "copy.ms")
    held = np.repeat([header(prefix, f"{tag}model")["CRVAL3"] for tag in TAGS[:3]], 2)
    whole, inside = (SKY.visibilities(uvw, frequency, held, inside) for inside in (False, True))
    theirs = column(tmp_path / "copy.ms", "MODEL_DATA")[..., 0]
    np.testing.assert_allclose(theirs, inside, atol=3e-4)
    np.testing.assert_allclose(ours, theirs + whole - inside, atol=5e-5)


def test_degrid_does_not_ignore_an_edit(data, tmp_path, caplog):
    write_run(data.grids[2], prefix := tmp_path / "a")
    for tag, warning in (
        ("MFS-", "the bands' models are predicted"),
        ("0001-", "0001-model.fits was changed"),
    ):
        with fits.open(f"{prefix}-{tag}model.fits", "update") as file:
            file[0].data[:] = 0
        model = predicted(data, tmp_path, spectrum="steps")
        assert warning in caplog.text
    assert model[:, :3].all() and not model[:, 3:].any()
    predicted(data, tmp_path, prefix=f"{prefix}-0000-model.fits")
    assert "give the prefix" in caplog.text


@pytest.mark.parametrize("joint", [True, False])
def test_flux_counts_a_component_whole_or_not_at_all(data, tmp_path, joint):
    write_run(data.grids[3], prefix := tmp_path / "a", joint=joint)
    (regions := tmp_path / "a.reg").write_text(
        "image\ncircle(41.3,23.6,1)\ncircle(45,23.6,2.5)\ncircle(16.5,46.2,2)"
    )
    rows = pfb_airi.flux(prefix=prefix, regions=regions)["rows"]
    point, beside, wide = np.reshape([row["flux"] for row in rows], (3, 4))
    wanted = SKY.flux([row["frequency"] for row in rows[:4]])
    if not joint:
        wanted[3] = np.average(wanted[:3], 0, [header(prefix, f"{tag}model")["IMGWT"] for tag in TAGS[:3]])
    np.testing.assert_allclose([point, wide], wanted.T[:2], rtol=1e-6)
    assert not beside.any()


def test_the_report_lists_the_brightest_points(data, tmp_path):
    faint = [(x, 55, 0, 0, 0, 0.001, 0, 0) for x in range(10, 40)]
    write_run(data.grids[1], prefix := tmp_path / "a", HandSky(np.vstack([SKY.points, faint])))
    page = Path(pfb_airi.report(prefix=prefix)["output"]).read_text(encoding="utf-8")
    assert page.index("40.30, 22.60") < page.index("90.20, -14.50 (outside") and page.count(", 55.00") == 11


def listed_sources(path):
    """Each source's place, polynomial and shape, parsed as WSClean's manual describes the format."""
    lines = Path(path).read_text().splitlines()
    rows = [
        re.fullmatch(r"(\w+),(\w+),(.*?),(.*?),(.*?),\[(.*)\],false,(.*?),(.*)", line).groups()
        for line in lines[1:]
    ]
    assert len({row[0] for row in rows}) == len(rows) and f"ReferenceFrequency='{rows[0][6]}'" in lines[0]
    places = SkyCoord(
        [f"{row[2]} {row[3].replace('.', ':', 2)}" for row in rows], unit=("h", "deg"), frame="fk5"
    )
    terms = np.array([[row[4], *filter(None, row[5].split(","))] for row in rows], float)
    return places, lambda nu: terms @ (nu / float(rows[0][6]) - 1) ** np.arange(terms.shape[1])


@pytest.mark.parametrize(
    ("frame", "dec", "joint"), [("J2000", -1e-4, True), ("B1950", 1.2, True), ("J2000", -0.9, False)]
)
def test_the_source_list_holds_the_whole_sky_in_j2000(data, imager, frame, dec, joint):
    grid = imager.grid(imager.ms(data.window, sky=Sky([(1e-4, dec)], frame)), {"bands": 3})
    write_run(Path(f"{grid}.grid"), prefix := imager.folder / "a", joint=joint)
    places, flux_at = listed_sources(f"{prefix}-sources.txt")
    y, x = np.nonzero(SKY.planes[0])
    wcs = WCS(header(prefix, "MFS-model"), fix=False).celestial
    wanted = wcs.pixel_to_world(np.r_[SKY.points[:, 0], x], np.r_[SKY.points[:, 1], y])
    distances = places[:, None].separation(wanted.transform_to(FK5(equinox="J2000"))).arcsec
    assert distances.min(axis=1).max() < (1e-5 if frame == "J2000" else 0.01)
    for nu in (
        data.window.frequency if joint else [header(prefix, f"{tag}model")["CRVAL3"] for tag in TAGS[:3]]
    ):
        flux = np.bincount(distances.argmin(axis=1), flux_at(nu))
        np.testing.assert_allclose(flux, np.r_[SKY.flux(nu), SKY.diffuse(nu)[y, x]], rtol=3e-5)


@needs_wsclean
def test_wsclean_restores_the_source_list(data, tmp_path):
    # WSClean 3.1 draws a point on its nearest pixel, turns a Gaussian by far less than its angle, and
    # takes each source's mean over the band. These sources and the comparison allow for that.
    sky = HandSky(np.array([[40, 22, 0, 0, 0, 1, -0.7, 0.3], [15, 45, 1, 0, 4, 2, 0.2, 0]]))
    write_run(data.grids[1], prefix := tmp_path / "a", sky)
    files = f"{prefix}-residual.fits", f"{prefix}-sources.txt", tmp_path / "ws-image.fits"
    wsclean("-beam-size", 32, "-restore-list", *files)
    beam = {"BMAJ": 32 / 3600, "BMIN": 32 / 3600, "BPA": 0}
    wanted = np.mean([restored_sky(sky, beam | {"CRVAL3": nu}) for nu in data.window.frequency], axis=0)
    np.testing.assert_allclose(read(tmp_path / "ws", "image"), wanted, atol=5e-3)


def test_readers_do_not_import_torch(data, tmp_path):
    write_run(data.grids[1], prefix := tmp_path / "a")
    program = (
        "import sys, pfb_airi; pfb_airi.restore(grid=sys.argv[1], prefix=sys.argv[2]);"
        "assert 'astropy.wcs' not in sys.modules; pfb_airi.degrid(ms=sys.argv[3], prefix=sys.argv[2]);"
        "assert 'torch' not in sys.modules"
    )
    ms = shutil.copytree(data.ms, tmp_path / "copy.ms")
    subprocess.run([sys.executable, "-c", program, data.grids[1], prefix, ms], check=True)
