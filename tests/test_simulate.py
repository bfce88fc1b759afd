"""`simulate`, its skies and its antenna files."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from astropy.wcs import WCS
from casacore import tables
from conftest import ARCSEC, C, direct_sum, read

import pfb_airi
from pfb_airi.core import Beam
from pfb_airi.defaults import SKY_KINDS
from pfb_airi.errors import InputError
from pfb_airi.io.antennas import read_antennas
from pfb_airi.options.declare import build
from pfb_airi.options.making import SimulateOptions
from pfb_airi.simulation.fidelity import model_errors, points_within_errors, true_image
from pfb_airi.simulation.skies import exponentiate, procedural_sky
from pfb_airi.workers.simulate import true_sky

ANTENNAS = "5109243.2 2006797.8 -3239112.7 13.5 A\n5109556.5 2006813.1 -3238682.1 13.5 B\n5108943.9 2007472.4 -3239127.3 13.5 C\n"


def test_simulation_is_the_direct_sum_of_its_sky(tmp_path):
    sky = np.zeros((40, 50))
    sky[9, 33] = 2
    fits.writeto(tmp_path / "sky.fits", sky)
    (tmp_path / "array.txt").write_text(ANTENNAS)
    for _ in range(2):  # it may replace its own set
        pfb_airi.simulate(
            ms=tmp_path / "a.ms",
            sky=tmp_path / "sky.fits",
            antennas=tmp_path / "array.txt",
            scale="10asec",
            noise=0,
            channels=2,
        )
    with tables.table(str(tmp_path / "a.ms"), ack=False) as table:
        uvw, data = table.getcol("UVW"), table.getcol("DATA")
    assert np.linalg.norm(uvw[0]) == pytest.approx(np.linalg.norm([313.3, 15.3, 430.6]))
    np.testing.assert_allclose(
        data[..., 1], direct_sum(uvw, [1e9, 1.004e9], [(-80 * ARCSEC, -110 * ARCSEC, 2)]), atol=1e-4
    )
    assert np.array_equal(read(tmp_path / "a", "truth"), sky)


def test_simulated_noise_is_what_was_asked_for(imager):
    made = pfb_airi.simulate(ms=imager.folder / "a.ms", peak=0, noise=0.01, layout="disc", integrations=20)
    assert imager.dirty(
        imager.folder / "a.ms", size=made["size"], scale=made["scale"]
    ).std() == pytest.approx(0.01, rel=0.05)


def test_antenna_files_as_people_save_them(tmp_path):
    (tmp_path / "a.txt").write_text(ANTENNAS)
    (tmp_path / "b.csv").write_bytes(
        ("\ufeffX,Y,Z,dish,name\r\n\r\n" + ANTENNAS.replace(" ", ",").replace("\n", "\r\n")).encode()
    )
    assert np.array_equal(
        read_antennas(tmp_path / "a.txt").positions, read_antennas(tmp_path / "b.csv").positions
    )
    (tmp_path / "c.txt").write_text(ANTENNAS.replace(".", ","))
    with pytest.raises(InputError, match="line 1"):
        read_antennas(tmp_path / "c.txt")


@pytest.mark.parametrize("kind", SKY_KINDS)
def test_procedural_skies_are_seeded_and_positive(kind):
    first, again, other = (
        procedural_sky(np.random.default_rng(seed), 80, 2.0, 1e-3, kind) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert first.min() >= 0 and first.max() == pytest.approx(2)


def test_exponentiation():
    assert exponentiate(np.array([0, 0.5, 1]), 100) == pytest.approx([0, 0.09, 0.99])


SMALL = {"size": 64, "scale": "3arcsec", "antenna_count": 8, "integrations": 6, "threads": 1}
WIDE = {"frequency": "1GHz", "channel_width": "200MHz", "channels": 3}
FREQUENCIES, CELL, FWHM = np.array([1e9, 1.2e9, 1.4e9]), 3 * ARCSEC, np.sqrt(8 * np.log(2))


def simulated(stem, **options):
    pfb_airi.simulate(ms=f"{stem}.ms", **SMALL | options)
    with tables.table(f"{stem}.ms", ack=False) as table:
        return {name: table.getcol(name) for name in ("UVW", "DATA", "WEIGHT", "FLAG")}


def sky_of(**options):
    return true_sky(build(SimulateOptions, {"ms": "a.ms"} | SMALL | options))


def listed_flux(table, frequency):
    ratio = frequency / table.meta["reference_frequency"]
    return np.asarray(table["flux"] * ratio ** (-table["alpha"] + table["curvature"] * np.log(ratio)))


def test_visibilities_are_those_of_the_listed_sources(tmp_path):
    wanted = {"kind": "points", "points": 12, "resolved_share": 0.3, "outside": 2, "outside_distance": 10}
    rows = simulated(tmp_path / "a", noise=0, peak=1, **wanted, **WIDE)
    table = Table.read(tmp_path / "a-truth.ecsv")
    assert (table["inside"].sum(), len(table), (table["major"] > 0).sum()) == (12, 14, 4)
    # Each Gaussian is integrated as a cloud of points.
    nodes, weights = np.polynomial.hermite_e.hermegauss(24)
    along, across = (axis.ravel() for axis in np.meshgrid(nodes, nodes))
    weights = np.outer(weights, weights).ravel() / weights.sum() ** 2
    for channel, frequency in enumerate(FREQUENCIES):
        cloud = []
        for source, flux in zip(table, listed_flux(table, frequency), strict=True):
            sin, cos = np.sin(np.radians(source["angle"])), np.cos(np.radians(source["angle"]))
            long, short = along * source["major"] * ARCSEC / FWHM, across * source["minor"] * ARCSEC / FWHM
            east = (32 - source["x"]) * CELL + long * sin + short * cos
            north = (source["y"] - 32) * CELL + long * cos - short * sin
            cloud += zip(east, north, flux * weights, strict=True)
        expected = direct_sum(rows["UVW"], [frequency], cloud)[:, 0]
        np.testing.assert_allclose(rows["DATA"][:, channel, 0], expected, atol=1e-6, rtol=0)


def test_the_list_of_sources_agrees_with_the_image_on_coordinates(tmp_path):
    simulated(tmp_path / "a", points=20, outside=2, outside_distance=20)
    table, header = Table.read(tmp_path / "a-truth.ecsv"), fits.getheader(tmp_path / "a-truth.fits")
    x, y = WCS(header, fix=False).celestial.wcs_world2pix(table["ra"], table["dec"], 0)
    np.testing.assert_allclose([x, y], [table["x"], table["y"]], atol=1e-6)
    assert (table.meta["prefix"], table.meta["format_version"], header["NBANDS"]) == ("a", 1, 1)
    assert table.meta["format"].startswith("pfb-airi")


@pytest.mark.parametrize("size", [64, 65])
def test_true_images_predict_the_data_of_each_band(tmp_path, size):
    # The short array does not notice that the images leave out the finest detail.
    options = {"size": size, "kind": "galaxies", "line": 3, "max_baseline": 1500, "bands": 3, "noise": 0}
    rows, (y, x) = simulated(tmp_path / "a", **options, **WIDE), np.indices((size, size)).reshape(2, -1)
    for band, frequency in enumerate(FREQUENCIES):
        truth = read(tmp_path / "a", f"{band:04d}-truth")
        pixels = zip((size // 2 - x) * CELL, (y - size // 2) * CELL, truth.ravel(), strict=True)
        expected = direct_sum(rows["UVW"], [frequency], pixels)[:, 0]
        np.testing.assert_allclose(rows["DATA"][:, band, 0], expected, atol=1e-3 * truth.sum(), rtol=0)


def test_a_true_image_holds_the_flux_and_place_of_a_point_between_pixels(tmp_path):
    simulated(tmp_path / "a", kind="points", points=1, edge_share=0, peak=2, size=65)
    (source,), truth = Table.read(tmp_path / "a-truth.ecsv"), read(tmp_path / "a", "truth")
    down, across = (np.arange(65) - source[axis] for axis in "yx")
    periodic_sinc = np.outer(np.sinc(down) / np.sinc(down / 65), np.sinc(across) / np.sinc(across / 65))
    np.testing.assert_allclose(truth, 2 * periodic_sinc, atol=1e-6)


def test_a_field_has_the_hard_cases_that_were_asked_for():
    sources = sky_of(size=256, points=200, paired_share=0.25, edge_share=0.2, outside=5).sources
    places = np.stack([sources.x, sources.y], axis=1)
    beyond = (np.abs(places - 127.5) - 127.5).max(axis=1)
    nearest = np.sort(np.linalg.norm(places[:, None] - places, axis=2))[:, 1]
    fringe = C / 1.012e9 / 6000 / CELL
    assert (beyond <= 0).sum() == 200 and np.sort(beyond)[[-5, -1]] == pytest.approx([12.8, 128])
    assert (np.abs(beyond) <= 1.5 * fringe).sum() >= 40 and (nearest <= 2.5 * fringe).sum() >= 100
    assert sources.flux.max() == 0.1 and np.median(sources.flux) < 0.01


def test_a_line_has_its_flux_and_absorbs_the_brightest_source(tmp_path):
    options = {"channels": 9, "channel_width": "0.1MHz", "noise": 0, "points": 1, "kind": "points"}
    # On so short a baseline, a visibility is the total flux.
    plain, line = (
        simulated(tmp_path / str(flux), line=flux, max_baseline=0.01, **options)["DATA"][0, :, 0].real
        for flux in (0, 2)
    )
    assert (line - plain)[[0, 4, 8]] == pytest.approx([0, 2 + 0.1 * (np.exp(-0.5) - 1), 0], abs=1e-4)


def test_unequal_antennas_have_true_weights_and_the_same_depth(tmp_path):
    rows = simulated(tmp_path / "a", peak=0, noise=0.01, sensitivity_ratio=30, integrations=50, channels=16)
    weight = rows["WEIGHT"][:, None]
    scatter = (rows["DATA"].real * np.sqrt(weight)).reshape(50, 28, -1).std(axis=(0, 2))
    assert scatter == pytest.approx(1, rel=0.07)
    assert weight.max() / weight.min() > 300
    assert (16 * weight.sum()) ** -0.5 == pytest.approx(0.01, rel=1e-4)


@pytest.mark.parametrize(
    ("fault", "low", "high"), [({"outliers": 0.01}, 0.008, 0.012), ({"bursts": 3}, 1e-4, 0.01)]
)
def test_interference_is_unflagged_and_changes_nothing_else(tmp_path, fault, low, high):
    options = {"integrations": 60, "channels": 16, "kind": "points"}
    clean, hit = simulated(tmp_path / "a", **options), simulated(tmp_path / "b", **options, **fault)
    added = np.abs(hit["DATA"] - clean["DATA"]) * np.sqrt(clean["WEIGHT"][:, None])
    assert low < np.mean(added > 0) < high and added[added > 0].min() > 4.99
    assert not hit["FLAG"].any() and np.array_equal(hit["WEIGHT"], clean["WEIGHT"])


def test_a_sky_on_the_pixels_is_the_procedural_one(tmp_path):
    simulated(tmp_path / "a", lifelike=False, seed=3, noise=6e-4)
    expected = procedural_sky(np.random.default_rng(3).spawn(2)[1], 64, 0.1, 6e-4 / 6)
    assert np.array_equal(read(tmp_path / "a", "truth"), expected)
    assert not (tmp_path / "a-truth.ecsv").exists()


def test_the_list_of_sources_is_replaced_and_removed_only_if_it_is_ours(tmp_path):
    for points in (3, 5):
        simulated(tmp_path / "a", points=points)
    assert len(Table.read(listed := tmp_path / "a-truth.ecsv")) == 5
    simulated(tmp_path / "a", lifelike=False)
    assert not listed.exists()
    listed.write_text("someone's notes")
    with pytest.raises(InputError, match="not an earlier result"):
        simulated(tmp_path / "a")


@pytest.mark.parametrize("option", ["points", "outside", "line"])
def test_options_that_need_a_lifelike_sky(tmp_path, option):
    with pytest.raises(InputError, match=f"--{option} needs a lifelike sky"):
        simulated(tmp_path / "a", lifelike=False, **{option: 1})


def test_outside_sources_must_be_above_the_horizon(tmp_path):
    with pytest.raises(InputError, match="horizon"):
        simulated(tmp_path / "a", scale="0.5deg", outside=2, outside_distance=3)


def test_the_true_sky_at_a_beam_is_a_sum_of_gaussians():
    sky, beam = (
        sky_of(kind="points", points=9, resolved_share=0, edge_share=0.5),
        Beam(4 * CELL, 2.5 * CELL, 0.6),
    )
    y, x = np.indices((64, 64))[..., None]
    east, north = sky.sources.x - x, y - sky.sources.y
    along, across = east * np.sin(0.6) + north * np.cos(0.6), east * np.cos(0.6) - north * np.sin(0.6)
    expected = np.exp(-(FWHM**2) / 2 * ((along / 4) ** 2 + (across / 2.5) ** 2)) @ sky.sources.flux
    np.testing.assert_allclose(true_image(sky, sky.reference_frequency, beam), expected, atol=1e-9)


def test_a_false_source_in_a_model_is_scored_as_its_image_at_the_beam():
    sky, model = sky_of(kind="points", points=1, peak=1e-12), np.zeros((64, 64))
    model[20, 30] = 1
    whole, half, flux = model_errors(sky, model, sky.reference_frequency, Beam(8 * CELL, 8 * CELL), 0.5)
    # The square of a Gaussian with a peak of 1 sums to pi sigma^2.
    assert [whole, half] == pytest.approx(np.sqrt(np.pi) * np.array([8, 4]) / FWHM / 64, rel=1e-6)
    assert flux == pytest.approx(1e12)


def test_fitted_points_are_judged_by_their_stated_errors():
    sky = sky_of(kind="points", points=3, resolved_share=0, paired_share=0)
    true, error = sky.sources, np.full(3, 1e-3)
    fitted = Table({"x": true.x + error * [2, 4, 0], "y": true.y, "flux": true.flux + error * [-2, 0, 4]})
    fitted.update(dict.fromkeys(("x_error", "y_error", "flux_error"), error))
    assert list(points_within_errors(sky, fitted[::-1], sky.reference_frequency, 0)) == [True, False, False]
    assert list(points_within_errors(sky, fitted[:0], sky.reference_frequency, 0.099)) == [False]


def test_a_set_that_was_replaced_is_read_anew(tmp_path):
    ms, vis, peaks = tmp_path / "a.ms", tmp_path / "a.vis", []
    for peak in (0.1, 1.0):
        pfb_airi.simulate(ms=ms, size=64, peak=peak, integrations=5, lifelike=False)
        pfb_airi.init(ms=ms, vis=vis)
        pfb_airi.grid(vis=vis, grid=tmp_path / "a.grid", prefix=tmp_path / "a", size=64)
        peaks.append(fits.getdata(tmp_path / "a-dirty.fits").max())
    assert peaks[1] > 5 * peaks[0]
