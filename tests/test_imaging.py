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
)
from scipy import ndimage

import pfb_airi
from pfb_airi.errors import InputError
from pfb_airi.priors.dncnn import DnCNN
from pfb_airi.priors.shelf import save_denoiser
from pfb_airi.products.beams import fit_beam
from pfb_airi.simulation.scores import scores

BOTH = pytest.mark.parametrize("algorithm", ["airi", "usara"])
DISC = {"layout": "disc", "seed": 2}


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
    assert model.min() >= 0 and has_the_sources(model) and model.sum() == pytest.approx(1.4, rel=0.03)
    assert read(prefix, "image").max() == pytest.approx(1, abs=0.04)
    components = cosines([(x, y, model[y, x]) for y, x in np.argwhere(model > 0)])
    window["DATA"] -= direct_sum(window["UVW"], window.frequency, components)[..., None]
    np.testing.assert_allclose(read(prefix, "residual"), imager.dirty(window, weight="briggs"), atol=1e-4)


def test_airi_beats_usara_on_an_extended_sky(imager):
    made = pfb_airi.simulate(
        ms=imager.folder / "sky.ms", size=128, kind="galaxies", channels=1, integrations=40, seed=11
    )
    truth, results = read(imager.folder / "sky", "truth"), {}
    for algorithm in ("airi", "usara"):
        prefix = imager.image(
            imager.folder / "sky.ms", algorithm=algorithm, size=made["size"], scale=made["scale"]
        )
        results[algorithm] = scores(truth, read(prefix, "model"))
        assert results[algorithm]["snr"] > 20 and results[algorithm]["flux"] == pytest.approx(1, abs=0.02)
    assert results["airi"]["log_snr"] > results["usara"]["log_snr"]
    prefix = imager.image(imager.folder / "sky.ms", size=made["size"], scale=made["scale"], tolerance=0)
    assert imager.summary["iterations"] == 3000
    assert all(
        scores(truth, read(prefix, "model"))[key] > results["airi"][key] - 0.2 for key in ("snr", "log_snr")
    )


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
    assert imager.summary["flux"] == 0 and "has an empty model" in caplog.text


@BOTH
def test_noise_free_data(imager, algorithm):
    prefix = imager.image(observe(noise=0), algorithm=algorithm)
    assert has_the_sources(read(prefix, "model")) and read(prefix, "residual").std() < 1e-3


@pytest.mark.parametrize(
    "options", [{"channels": 1}, {"times": 1}, {"antennas": 2}, {"channels": 1, "times": 1, "antennas": 2}]
)
def test_the_least_data_still_run(imager, options):
    prefix = imager.image(observe(**options), max_iterations=200)
    assert np.isfinite(read(prefix, "image")).all() and read(prefix, "image").max() > 0.5


@pytest.mark.parametrize(("size", "cell"), [("65x47", CELL), (64, 2e-6 * ARCSEC), (64, np.radians(2.2))])
def test_odd_tiny_and_all_sky_fields(imager, size, cell):
    window = observe([(-7 * cell, 5 * cell, 1.0)], extent=1000 * min(CELL / cell, 2e6))
    prefix = imager.image(window, size=size, scale=f"{cell}rad", max_iterations=300)
    image, place = read(prefix, "image"), header(prefix, "image")
    assert np.isfinite(image).all() and peak(image) == (place["CRPIX1"] - 1 + 7, place["CRPIX2"] - 1 + 5)
    assert image.max() == pytest.approx(1, abs=0.1)


@BOTH
def test_a_bright_source_outside_the_image(imager, algorithm):
    prefix = imager.image(observe(cosines([*SOURCES, (140, 90, 3.0)])), algorithm=algorithm)
    assert imager.summary["noise_level"] > 5 * imager.summary["bands"][0]["thermal_noise_level"]
    assert (
        read(prefix, "residual").std() < read(prefix, "dirty").std()
        and peak(read(prefix, "image")) == SOURCES[0][:2]
    )


def test_a_wide_field_snapshot_is_safeguarded(imager):
    cell = np.radians(0.25)
    sources = [(14, 20, 1.0), (80, 75, 0.7), (50, 10, 0.5)]
    window = observe(cosines(sources, 96, cell), times=1, antennas=24, channels=1, extent=10.0, noise=0.01)
    model = read(imager.image(window, size=96, scale="0.25deg"), "model")
    assert imager.summary["bands"][0]["operator"] == "exact"
    assert [flux_near(model, x, y) for x, y, _ in sources] == pytest.approx([1, 0.7, 0.5], rel=0.05)


def test_gain_errors_raise_the_noise_level_unless_it_is_fixed(imager):
    window = observe(noise=0.005)
    gains = np.exp(0.1j * np.random.default_rng(0).standard_normal((16, 12)))
    times = np.repeat(np.arange(16), 66)
    window["DATA"] *= (gains[times, window["ANTENNA1"]] / gains[times, window["ANTENNA2"]])[:, None, None]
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
    model = read(imager.image(clean_ms, algorithm=algorithm, mask=path), "model")
    assert not model[32:].any() and flux_near(model, 40, 22) > 0.8
    assert has_the_sources(read(imager.image(clean_ms, algorithm=algorithm, initial_model=first), "model"))
    assert imager.summary["iterations"] < cold
    with pytest.raises(InputError, match="another pixel scale"):
        imager.image(clean_ms, mask=path, scale="7arcsec")
    with pytest.raises(InputError, match="another size"):
        imager.image(clean_ms, initial_model=f"{first}-model.fits", size=80)


@BOTH
def test_the_published_iteration_descends(imager, algorithm):
    prefix = imager.image(
        observe(noise=0.5), algorithm=algorithm, plain=True, max_iterations=150, size=48, scale="11arcsec"
    )
    assert imager.summary["bands"][0]["operator"] == "exact" and imager.summary["flux"] == pytest.approx(
        1.4, rel=0.4
    )
    # The sources lie between these coarse pixels, so no positive model fits them exactly.
    assert read(prefix, "residual").max() < 0.1
    assert imager.summary["bands"][0]["history"][-1]["relative_change"] < 0.02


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
    prefix = imager.image(clean_ms)
    band = imager.summary["bands"][0]
    assert (
        band["denoiser_noise_level"]
        <= 1.11 * band["noise_level"] / read(prefix, "model").max()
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


def injected(imager, sky, observation, **options):
    """AIRI's model of a sky, seen by a generated array with an image noise of 1e-4 Jy/beam."""
    fits.writeto(imager.folder / "sky.fits", sky)
    made = pfb_airi.simulate(
        ms=imager.folder / "a.ms", sky=imager.folder / "sky.fits", channels=1, **observation
    )
    return read(imager.image(imager.folder / "a.ms", size=len(sky), scale=made["scale"], **options), "model")


def test_sidelobes_of_a_bright_extended_source_leave_no_pedestal(imager):
    y, x = np.mgrid[:384, :384]
    sky = 0.05 * np.clip(1 - ((x - 220) / 30) ** 2 - ((y - 100) / 22) ** 2, 0, None)
    model = injected(imager, sky, {"integrations": 60, "seed": 1}, min_uv="60m")
    assert model.sum() == pytest.approx(sky.sum(), rel=0.02)


def test_faint_point_sources_keep_their_flux(imager):
    rng, sky = np.random.default_rng(0), np.zeros((256, 256))
    y, x = np.mgrid[20:240:30, 20:240:30].reshape(2, -1) + rng.integers(-4, 5, (2, 64))
    sky[y, x] = rng.uniform(5e-4, 1e-3, 64)
    fluxes = 121 * ndimage.uniform_filter(injected(imager, sky, DISC, weight="natural"), 11)[y, x]
    assert np.median(fluxes / sky[y, x]) == pytest.approx(1, abs=0.15)


def test_faint_emission_gains_no_flux_on_unmeasured_scales(imager):
    y, x = np.mgrid[:192, :192]
    sky = 3e-5 * np.clip(2 - ((x - 90) / 30) ** 2 - ((y - 100) / 22) ** 2, 0, 1)
    model = injected(imager, sky, DISC, min_uv="150m")
    assert 0.3 < model.sum() / sky.sum() < 1.1 and model[sky == 0].sum() < 0.05 * sky.sum()
