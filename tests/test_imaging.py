"""Whole runs, against injected skies."""

import json

import numpy as np
import pytest
import torch
from astropy.io import fits
from conftest import (
    ARCSEC,
    CELL,
    GRID,
    SOURCES,
    Sky,
    command,
    cosines,
    direct_sum,
    flux_near,
    header,
    observe,
    peak,
    read,
    with_phase_errors,
)

import pfb_airi
from pfb_airi.errors import InputError
from pfb_airi.priors.dncnn import DnCNN
from pfb_airi.priors.shelf import save_denoiser, shipped
from pfb_airi.products.beams import fit_beam

BOTH = pytest.mark.parametrize("algorithm", ["airi", "usara"])


def has_the_sources(model, tolerance=0.03):
    return all(flux_near(model, x, y) == pytest.approx(flux, rel=tolerance) for x, y, flux in SOURCES)


@BOTH
def test_point_sources_and_the_exact_residual(imager, algorithm):
    prefix = imager.image(window := observe(), algorithm=algorithm)
    model, summary = (
        read(prefix, "model"),
        json.loads(prefix.with_name(f"{prefix.name}-summary.json").read_text()),
    )
    assert summary["converged"] and header(prefix, "image")["CONVERGD"]
    assert (
        read(prefix, "diffuse").min() >= 0
        and has_the_sources(model)
        and model.sum() == pytest.approx(1.4, rel=0.03)
    )
    assert read(prefix, "image").max() == pytest.approx(1, abs=0.04)
    components = cosines([(x, y, model[y, x]) for y, x in np.argwhere(model)])
    window["DATA"] -= direct_sum(window["UVW"], window.frequency, components)[..., None]
    np.testing.assert_allclose(read(prefix, "residual"), imager.dirty(window, weight="briggs"), atol=1e-4)


@BOTH
@pytest.mark.parametrize(
    ("column", "factor"), [("WEIGHT", 1e-6), ("WEIGHT", 1e6), ("DATA", 1e-3), ("DATA", 1e3)]
)
def test_the_model_follows_the_scale_of_the_data_only(imager, clean_ms, algorithm, column, factor):
    options = {"algorithm": algorithm, "max_iterations": 150, "tolerance": 0, "precision": "float32"}
    expected, window = read(imager.image(clean_ms, **options), "model"), observe()
    window[column] *= factor
    np.testing.assert_allclose(
        read(imager.image(window, **options), "model") / (factor if column == "DATA" else 1),
        expected,
        atol=2e-3,
    )


@BOTH
@pytest.mark.parametrize("weight", ["natural", "briggs"])
def test_pure_noise_gives_an_empty_model(imager, algorithm, weight):
    prefix = imager.image(observe(sources=[]), algorithm=algorithm, weight=weight, size=128)
    added = read(prefix, "image") - read(prefix, "residual")
    assert imager.summary["converged"] and added.std() < 0.05 * read(prefix, "dirty").std()


def test_errors_that_hide_everything_are_reported(imager, caplog):
    window = observe(sources=[])
    window["DATA"] += np.random.default_rng(1).standard_normal((len(window["DATA"]), 1, 1)) * 3
    imager.image(window)
    assert (
        imager.summary["flux"] == 0
        and not imager.summary["converged"]
        and "its model is empty" in caplog.text
    )


@BOTH
def test_noise_free_data(imager, algorithm):
    prefix = imager.image(observe(noise=0), algorithm=algorithm)
    assert has_the_sources(read(prefix, "model")) and read(prefix, "residual").std() < 1e-3


@pytest.mark.parametrize("options", [{"channels": 1}, {"times": 1}])
def test_one_channel_or_one_time_is_enough(imager, options):
    assert has_the_sources(read(imager.image(observe(**options), max_iterations=200), "model"))


@pytest.mark.parametrize("options", [{}, {"channels": 1, "times": 1}])
def test_one_baseline_is_fitted_or_reported(imager, caplog, options):
    """It cannot tell where the sources are. AIRI may take all of it for errors, but must say so."""
    ms = imager.ms(observe(antennas=2, **options))
    for algorithm in ("usara", "airi"):
        prefix = imager.image(ms, algorithm=algorithm, max_iterations=500)
        fitted = read(prefix, "residual").std() < 0.2 * read(prefix, "dirty").std()
        assert np.isfinite(read(prefix, "image")).all()
        assert fitted or (algorithm == "airi" and "its model is empty" in caplog.text)


@pytest.mark.parametrize(("size", "cell"), [("65x47", CELL), (64, 2e-6 * ARCSEC), (64, np.radians(2.2))])
def test_odd_tiny_and_all_sky_fields(imager, size, cell):
    window = observe([(-7 * cell, 5 * cell, 1.0)], extent=1000 * min(CELL / cell, 2e6))
    prefix = imager.image(window, size=size, scale=f"{cell}rad", max_iterations=300)
    image, place = read(prefix, "image"), header(prefix, "image")
    assert np.isfinite(image).all() and peak(image) == (place["CRPIX1"] - 1 + 7, place["CRPIX2"] - 1 + 5)
    assert image.max() == pytest.approx(1, abs=0.1)
    assert flux_near(read(prefix, "model"), *peak(image)) == pytest.approx(1, abs=0.05)
    assert np.abs(read(prefix, "residual")).max() < 0.05


@BOTH
def test_a_bright_source_outside_the_image(imager, algorithm):
    """Whatever of its sidelobes is left in the residual must count as noise."""
    prefix = imager.image(observe(cosines([*SOURCES, (140, 90, 3.0)])), algorithm=algorithm)
    band, residual = imager.summary["bands"][0], read(prefix, "residual").std()
    assert band["noise_level"] / band["thermal_noise_level"] > 0.5 * residual / band["thermal_rms"]
    assert residual < read(prefix, "dirty").std() and peak(read(prefix, "image")) == SOURCES[0][:2]
    assert has_the_sources(read(prefix, "model"))


def test_a_wide_field_snapshot_is_safeguarded(imager):
    sources = [(14, 20, 1.0), (80, 75, 0.7), (50, 10, 0.5)]
    window = observe(
        cosines(sources, 96, np.radians(0.25)), times=1, antennas=24, channels=1, extent=10.0, noise=0.01
    )
    model = read(imager.image(window, size=96, scale="0.25deg"), "model")
    assert imager.summary["bands"][0]["operator"] == "exact"
    assert [flux_near(model, x, y) for x, y, _ in sources] == pytest.approx([1, 0.7, 0.5], rel=0.05)


def test_a_wide_field_snapshot_of_a_flat_array_needs_few_major_cycles(imager):
    sources, size, cell = [(24, 30, 1.0), (130, 125, 0.7), (80, 20, 0.5)], 160, np.radians(0.08)
    window = observe([], times=1, antennas=24, channels=1, extent=25.0, noise=0.01)
    window["UVW"][:, 2] = window["UVW"][:, :2] @ [1.3, -0.6]
    window["DATA"][:] += direct_sum(window["UVW"], window.frequency, cosines(sources, size, cell))[..., None]
    model, band = read(imager.image(window, size=size, scale="0.08deg"), "model"), imager.summary["bands"][0]
    assert band["psf"] == "warped" and band["exact_products"] < band["iterations"] / 5
    assert [flux_near(model, x, y) for x, y, _ in sources] == pytest.approx([1, 0.7, 0.5], rel=0.05)


@BOTH
def test_a_major_cycle_that_is_undone_at_the_cap_leaves_no_empty_model(imager, algorithm):
    sources = cosines([(14, 20, 1.0), (70, 65, 0.7), (50, 20, 0.5)], 96, np.radians(0.5))
    window = observe(sources, times=1, antennas=10, channels=1, extent=5.0, noise=0.01)
    prefix = imager.image(
        window, size=96, scale="0.5deg", algorithm=algorithm, max_iterations=8, fit_points=False
    )
    assert imager.summary["iterations"] == 8 and imager.summary["operator"] == "exact"
    assert read(prefix, "residual").std() < 0.9 * read(prefix, "dirty").std()


def test_regularisation_is_not_taken_for_errors_in_the_data(imager):
    """A factor of 3 must do what data that declare 3 times their noise would."""
    window, options = (
        observe(),
        {"measure_noise": False, "precision": "float32", "max_iterations": 80, "fit_points": False},
    )
    window["WEIGHT"] /= 0.05**2
    found = read(imager.image(window, regularisation=3, **options), "model")
    window["WEIGHT"] /= 9
    np.testing.assert_allclose(found, read(imager.image(window, **options), "model"), atol=1e-4)


def test_gain_errors_raise_the_noise_level_unless_it_is_fixed(imager):
    window = with_phase_errors(observe(noise=0.005))
    assert has_the_sources(read(imager.image(window), "model"), 0.1)
    assert imager.summary["noise_level"] > 5 * imager.summary["bands"][0]["thermal_noise_level"]
    imager.image(window, noise_level=1e-4, regularisation=2)
    assert imager.summary["noise_level"] == pytest.approx(2e-4)


def test_a_flagged_band_and_uneven_weights(imager):
    window = observe(step=2e8)
    window["FLAG"][:, 1] = True
    window["DATA"][:, 2:] = observe(step=2e8, noise=0.7)["DATA"][:, 2:]
    prefix = imager.image(window, bands=4, weight="natural")
    assert has_the_sources(read(prefix, "MFS-model")) and not read(prefix, "0001-image").any()
    assert flux_near(read(prefix, "0003-model"), 40, 22) == pytest.approx(1, rel=0.1)
    np.testing.assert_allclose(read(prefix, "MFS-psf"), read(prefix, "0000-psf"), atol=0.02)
    assert np.radians(header(prefix, "MFS-image")["BMAJ"]) == pytest.approx(
        fit_beam(read(prefix, "MFS-psf"), CELL).major
    )
    assert header(prefix, "MFS-image")["CRVAL3"] == pytest.approx(1.005e9, rel=0.005)


def test_beams(imager):
    window, sin, cos = observe(cosines([(32, 32, 1.0)]), antennas=30, times=4, channels=1), 0.5, 0.75**0.5
    along, across = np.random.default_rng(0).standard_normal((2, len(window["UVW"]))) * [[200], [600]]
    window["UVW"][:, :2] = np.stack([along * sin + across * cos, along * cos - across * sin], axis=1)
    prefix = imager.image(window, weight="natural")
    fitted = header(prefix, "image")
    assert fitted["BPA"] == pytest.approx(30, abs=2) and fitted["BMAJ"] / fitted["BMIN"] == pytest.approx(
        3, rel=0.1
    )
    pfb_airi.restore(grid=f"{prefix}.grid", prefix=prefix, circular_beam=True)
    assert header(prefix, "image")["BMAJ"] == header(prefix, "image")["BMIN"]
    pfb_airi.restore(grid=f"{prefix}.grid", prefix=prefix, beam="96arcsec,48arcsec,90deg")
    image = read(prefix, "image")
    assert [image[32, 32], image[32, 38], image[35, 32]] == pytest.approx([1, 0.5, 0.5], abs=0.05)


@BOTH
def test_mask_and_starting_model(imager, clean_ms, algorithm):
    first, path = imager.image(clean_ms, algorithm=algorithm), imager.folder / "mask.fits"
    cold, mask = imager.summary["iterations"], np.zeros((1, 1, 64, 64), np.int16)
    mask[..., :32, :] = 1
    fits.writeto(path, mask, header(first, "model"))
    model = read(masked := imager.image(clean_ms, algorithm=algorithm, mask=path), "model")
    assert not read(masked, "diffuse")[32:].any() and abs(flux_near(model, 15, 45)) < 0.01
    assert flux_near(model, 40, 22) > 0.8
    assert has_the_sources(read(imager.image(clean_ms, algorithm=algorithm, initial_model=first), "model"))
    assert imager.summary["iterations"] < cold
    with pytest.raises(InputError, match="another pixel scale"):
        imager.image(clean_ms, mask=path, scale="7arcsec")
    with pytest.raises(InputError, match="another size"):
        imager.image(clean_ms, initial_model=f"{first}-model.fits", size=80)


@BOTH
def test_the_published_iteration_descends(imager, algorithm):
    window, misfits = observe(noise=0.25, channels=1), []
    grid, prefix = imager.grid(window).with_suffix(".grid"), imager.name()
    for count in (4, 16, 100):
        summary = getattr(pfb_airi, algorithm)(
            grid=grid, prefix=prefix, plain=True, max_iterations=count, threads=1
        )
        pixels = cosines([(x, y, flux) for (y, x), flux in np.ndenumerate(read(prefix, "model")) if flux])
        left = window["DATA"] - direct_sum(window["UVW"], window.frequency, pixels)[..., None]
        misfits.append(np.mean(np.abs(left) ** 2) / (2 * 0.25**2))
    # These are reduced chi-squares. The prior holds back a little of the signal, so they stay above 1.
    signal = sum(flux**2 for *_, flux in SOURCES) / (2 * 0.25**2)
    assert misfits[0] > misfits[1] > misfits[2] and misfits[2] < 1 + 0.05 * signal
    assert summary["bands"][0]["operator"] == "exact" and summary["flux"] == pytest.approx(1.4, rel=0.2)
    assert summary["bands"][0]["history"][-1]["relative_change"] < 0.02


def test_a_dncnn_has_the_published_strength_in_either_solver(imager):
    """This one multiplies by 0.9. At its fixed point, 1.98 residual / L = model / 9 wherever there is flux."""
    network, path = DnCNN(2, 2).requires_grad_(False), imager.folder / "ridge.safetensors"
    for layer, taps in zip(network.layers, ([1, -1], [-0.1 / 1.01, 0.1 / 1.01]), strict=True):
        layer.weight.zero_().view(2, 9)[:, 4] = torch.tensor(taps)
    save_denoiser(path, network, 1e-4, {})
    blob = [(32 + x, 32 + y, 0.01) for x in range(-4, 5) for y in range(-4, 5)]
    grid, prefix = imager.grid(observe(cosines(blob), channels=1)).with_suffix(".grid"), imager.name()
    for plain in (True, False):
        pfb_airi.airi(grid=grid, prefix=prefix, denoiser=path, plain=plain, noise_level=1e-4, threads=1)
        step = 1.98 * read(prefix, "residual")[32, 32] / imager.gridded["bands"][0]["operator_norm"]
        assert step == pytest.approx(read(prefix, "model")[32, 32] / 9, rel=0.1)


def test_size_and_scale_are_chosen_and_reported(tmp_path, clean_ms):
    result = command("image", "--ms", clean_ms, "--prefix", tmp_path / "auto", "--max-iterations", 30)
    assert (
        result.returncode == 0
        and "chose --size" in result.stderr
        and "hit the iteration cap" in result.stderr
    )
    found = header(tmp_path / "auto", "image")
    assert 2 < found["BMIN"] / found["CDELT2"] < 6 and found["CONVERGD"] is False
    assert json.loads((tmp_path / "auto-summary.json").read_text())["status"] == "iteration cap"


def test_divergence_has_its_own_exit_code(imager, clean_ms):
    prefix, network = imager.grid(clean_ms), DnCNN(2, 2)
    for layer in network.layers:
        torch.nn.init.constant_(layer.weight, 0.2)
    save_denoiser(imager.folder / "wild.safetensors", network, 1e-4, {})
    result = command(
        "airi",
        "--grid",
        f"{prefix}.grid",
        "--prefix",
        prefix,
        "--denoiser",
        imager.folder / "wild.safetensors",
    )
    assert result.returncode == 3 and "diverged" in result.stderr
    assert not list(imager.folder.glob("*model*"))


def test_the_shelf_choice_follows_the_peak(imager, clean_ms):
    disc = [(32 + x, 32 + y, 0.3) for x in range(-6, 7) for y in range(-6, 7) if x**2 + y**2 < 40]
    rows = [f"1e-{power},{shipped()[0].path}" for power in range(1, 8)]
    (shelf := imager.folder / "shelf.csv").write_text("\n".join(rows))
    prefix = imager.image(observe(cosines(disc)), denoiser=shelf)
    band = imager.summary["bands"][0]
    assert (
        band["denoiser_noise_level"]
        <= 1.11 * band["noise_level"] / read(prefix, "diffuse").max()
        < 10 * band["denoiser_noise_level"]
    )
    imager.image(clean_ms, denoiser="universal")
    assert imager.summary["bands"][0]["denoiser_noise_level"] == 1e-6


def test_headers_hold_any_name(imager):
    prefix = imager.image(
        imager.ms(observe(), sky=Sky(name="η Car's\n/ " + "x" * 90)), max_iterations=10, **GRID
    )
    with fits.open(f"{prefix}-image.fits") as units:
        units.verify("exception")
        assert units[0].header["OBJECT"].startswith("\\u03b7 Car's\\n/ x") and units[0].data.shape == (
            1,
            1,
            64,
            64,
        )
