"""How well simulated skies are recovered. They lie on the pixel grid, which makes these scores high."""

import numpy as np
import pytest
from astropy.io import fits
from conftest import read
from scipy import ndimage

import pfb_airi
from pfb_airi.priors import freezing
from pfb_airi.simulation.scores import scores
from pfb_airi.simulation.skies import procedural_sky

DISC = {"layout": "disc", "seed": 2}


def observed(imager, sky, **observation):
    """Observes a sky with a generated array and an image noise of 1e-4 Jy/beam. Returns what images it."""
    fits.writeto(path := imager.folder / "sky.fits", sky)
    made = pfb_airi.simulate(
        ms=(ms := imager.folder / "a.ms"), sky=path, channels=1, lifelike=False, **observation
    )
    return lambda **options: read(imager.image(ms, size=len(sky), scale=made["scale"], **options), "model")


def made_up(kind, seed, size=128):
    return procedural_sky(np.random.default_rng(seed), size, 0.1, 1e-5, kind)


@pytest.mark.parametrize(
    ("kind", "layout", "weight", "floors"),
    [
        ("galaxies", "core", "briggs", {"airi": (36.7, 31.5), "usara": (35.8, 27.9)}),
        ("mixed", "y", "natural", {"airi": (37.3, 28.5), "usara": (34.4, 24.6)}),
        ("clouds", "disc", "uniform", {"airi": (38.4, 22.4), "usara": (35.5, 19.3)}),
    ],
)
def test_quality_floors(imager, kind, layout, weight, floors):
    """The floors are for SNR and logSNR, and lie about 1 dB under what release 0.3.0 reached.

    AIRI's SNR on the clouds moves by 3 dB with the slightest change, so that floor is under its lowest.
    The scores compare pixels, so no points are fitted: those would ring.
    """
    model_of, results = observed(imager, sky := made_up(kind, 11), layout=layout, integrations=40), {}
    for algorithm, (linear, faint) in floors.items():
        results[algorithm] = found = scores(
            sky, model_of(algorithm=algorithm, weight=weight, fit_points=False)
        )
        assert imager.summary["converged"] and found["snr"] > linear and found["log_snr"] > faint
        assert found["flux"] == pytest.approx(1, abs=0.02)
    assert results["airi"]["log_snr"] > results["usara"]["log_snr"]


def assert_as_good(sky, model, reference, within):
    found, expected = scores(sky, model), scores(sky, reference)
    assert expected["snr"] > 20 and not np.array_equal(model, reference)
    assert all(found[name] > expected[name] - within for name in ("snr", "log_snr"))


@pytest.mark.slow
def test_freezing_the_denoiser_costs_nothing_and_the_model_then_stays(imager, monkeypatch):
    model_of = observed(imager, sky := made_up("galaxies", 11), integrations=40)
    usual = model_of()
    assert_as_good(sky, model_of(tolerance=0), usual, 0.2)
    assert imager.summary["iterations"] == 3000
    monkeypatch.setattr(freezing, "FREEZING_ROUNDS", 36)
    monkeypatch.setattr(freezing, "weight_of_new_logits", lambda rounds: 1 / max(2, rounds - 29))
    assert_as_good(sky, usual, model_of(), 0.5)


def test_bfloat16_is_as_good_as_float32(imager):
    model_of = observed(imager, sky := made_up("galaxies", 11, 64), integrations=20)
    assert_as_good(sky, model_of(precision="bfloat16"), model_of(precision="float32"), 0.2)


def test_the_tapered_psf_of_large_images(imager, monkeypatch):
    model_of, models = observed(imager, sky := made_up("galaxies", 11, 256), integrations=40), []
    for psf in ("doubled", "tapered"):
        models.append(model_of())
        assert imager.summary["bands"][0]["psf"] == psf and imager.summary["converged"]
        monkeypatch.setattr("pfb_airi.data.approximations.SMALL_IMAGE", 0)
    whole, tapered = (scores(sky, model) for model in models)
    # The floor on logSNR is set as those above are. The whole PSF reaches half a decibel more.
    assert tapered["snr"] > whole["snr"] - 0.3 and tapered["log_snr"] > 24.2


def test_sidelobes_of_a_bright_extended_source_leave_no_pedestal(imager):
    y, x = np.mgrid[:384, :384]
    sky = 0.05 * np.clip(1 - ((x - 220) / 30) ** 2 - ((y - 100) / 22) ** 2, 0, None)
    model = observed(imager, sky, integrations=60, seed=1)(min_uv="60m")
    assert model.sum() == pytest.approx(sky.sum(), rel=0.02)


def test_faint_point_sources_keep_their_flux(imager):
    rng, sky = np.random.default_rng(0), np.zeros((256, 256))
    y, x = np.mgrid[20:240:30, 20:240:30].reshape(2, -1) + rng.integers(-4, 5, (2, 64))
    sky[y, x] = rng.uniform(5e-4, 1e-3, 64)
    fluxes = 121 * ndimage.uniform_filter(observed(imager, sky, **DISC)(weight="natural"), 11)[y, x]
    assert np.median(fluxes / sky[y, x]) == pytest.approx(1, abs=0.15)


def test_faint_emission_gains_no_flux_on_unmeasured_scales(imager):
    y, x = np.mgrid[:192, :192]
    sky = 3e-5 * np.clip(2 - ((x - 90) / 30) ** 2 - ((y - 100) / 22) ** 2, 0, 1)
    model = observed(imager, sky, **DISC)(min_uv="150m")
    assert 0.3 < model.sum() / sky.sum() < 1.1 and model[sky == 0].sum() < 0.05 * sky.sum()
