"""Stokes Q, U and V of injected skies, whose correlations are written out here from the IAU's definitions."""

import numpy as np
import pytest
from conftest import C, flux_near, header, needs_wsclean, observe, read, wsclean
from corrupting import corrupted, drifting
from fields import BOTH, Source, visibilities, with_spikes

from pfb_airi.errors import InputError

LINEAR, CIRCULAR = ("XX", "XY", "YX", "YY"), ("RR", "RL", "LR", "LL")
CORE, LOBE = (40.4, 22.3), (20.0, 42.0)
SKY = {
    "I": [Source(*CORE, 1.0), Source(*LOBE, 2.0, width=2.5)],
    "Q": [Source(*CORE, -0.1), Source(*LOBE, 0.3, width=2.5)],
    "U": [Source(*CORE, 0.05), Source(*LOBE, -0.2, width=2.5)],
    "V": [Source(*CORE, -0.02), Source(50.5, 50.3, -0.15)],  # the second is in no other parameter
}


def polarised(feeds=LINEAR, sky=SKY, rotation_measure=0.0, **observation):
    window = observe([], correlations=feeds, **{"antennas": 16} | observation)
    i, q, u, v = (visibilities(window, sky.get(letter, [])) for letter in "IQUV")
    twice = 2 * rotation_measure * (C / window.frequency) ** 2
    q, u = q * np.cos(twice) - u * np.sin(twice), q * np.sin(twice) + u * np.cos(twice)
    parts = (
        [i + q, u + 1j * v, u - 1j * v, i - q] if feeds == LINEAR else [i + v, q + 1j * u, q - 1j * u, i - v]
    )
    window["DATA"] += np.stack(parts, axis=-1)
    return window


def assert_recovered(imager, prefix):
    thermal = imager.summary["bands"][0]["thermal_rms"]
    assert imager.summary["converged"]
    for letter in "QUV":
        model, residual = read(prefix, f"{letter}-model"), read(prefix, f"{letter}-residual")
        assert residual.std() < 1.2 * thermal and np.abs(residual).max() < 5 * thermal
        for source in SKY[letter]:
            found = flux_near(model, round(source.x), round(source.y), 8)
            assert found == pytest.approx(source.flux, rel=0.03, abs=4 * thermal), (letter, source)


@pytest.mark.parametrize(("algorithm", "feeds"), [("airi", LINEAR), ("usara", CIRCULAR)])
def test_each_parameter_has_its_sign_and_a_source_in_v_alone_is_kept(imager, algorithm, feeds):
    prefix = imager.image(polarised(feeds), algorithm=algorithm, stokes="IQUV")
    assert_recovered(imager, prefix)
    assert [header(prefix, f"{letter}-image")["CRVAL4"] for letter in "IQUV"] == [1, 2, 3, 4]
    assert read(prefix, "angle-image")[42, 20] == pytest.approx(np.degrees(np.arctan2(-0.2, 0.3)) / 2, abs=2)
    assert np.abs(read(prefix, "Q-model")[2:12, 2:12]).sum() < 1e-3  # nothing is there in Stokes I


def test_gains_and_outliers_that_stokes_i_found_are_taken_out(imager):
    window = polarised()
    window = with_spikes(corrupted(window, drifting(window, 0.1)), 10, height=50)
    assert_recovered(imager, imager.image(window, stokes="IQUV", selfcal="complex"))


def test_faraday_rotation_does_not_depolarise_the_bands(imager):
    sky, measure = {"I": SKY["I"][:1], "Q": [Source(*CORE, 0.2)]}, 150.0
    window = polarised(sky=sky, rotation_measure=measure, channels=6, step=3e7)
    prefix = imager.image(window, stokes="QU", bands="all", cube=True)
    q, u = (read(prefix, f"cube-{letter}-model")[:, 14:31, 32:49].sum(axis=(1, 2)) for letter in "QU")
    expected = 0.2 * np.exp(2j * measure * (C / window.frequency) ** 2)
    assert np.abs(expected.mean()) < 0.1 and np.abs(q + 1j * u - expected).max() < 0.01
    assert not list(imager.folder.glob("*-I-*"))


@needs_wsclean
@pytest.mark.parametrize("feeds", [LINEAR, CIRCULAR])
def test_dirty_images_with_flagged_and_uneven_cross_hands_are_wscleans(imager, feeds):
    window, rng = polarised(feeds, times=6), np.random.default_rng(0)
    window["WEIGHT"][:, 1:3] = rng.uniform(0.1, 3, (len(window["UVW"]), 1))
    window["FLAG"][:, :, 1] = rng.random(window["FLAG"].shape[:2]) < 0.3
    ours, theirs = imager.grid(ms := imager.ms(window), stokes="IQUV"), imager.name()
    wsclean("-pol", "IQUV", "-size", 64, 64, "-scale", "8asec", "-weight", "natural", "-name", theirs, ms)
    for kind in (f"{letter}-dirty" for letter in "IQUV"):
        np.testing.assert_allclose(read(ours, kind), read(theirs, kind), atol=1e-4)


@pytest.mark.parametrize(("name", "scale", "q", "u"), [
    ("vla-3c273", "0.7arcsec", (128, 128, -0.88221), (127, 129, 0.47216)),
    ("vlba-3c345-pol", "0.04mas", (129, 128, -0.24291), (129, 128, 0.065634)),
])  # fmt: skip
def test_real_sets_have_wscleans_peaks(imager, real_ms, name, scale, q, u):
    prefix = imager.grid(real_ms(name), stokes="QU", size=256, scale=scale)
    for letter, (x, y, peak) in {"Q": q, "U": u}.items():
        assert read(prefix, f"{letter}-dirty")[y, x] == pytest.approx(peak, rel=3e-3)


@BOTH
def test_one_parameter_has_plain_names_and_needs_only_its_correlations(imager, algorithm):
    prefix = imager.image(polarised(CIRCULAR).hands([0, 3]), stokes="V", algorithm=algorithm)
    assert header(prefix, "image")["CRVAL4"] == 4
    assert flux_near(read(prefix, "model"), 50, 50, 8) == pytest.approx(-0.15, rel=0.03)


def test_missing_correlations_are_refused_by_name(imager):
    window = polarised(times=4)
    with pytest.raises(InputError, match=r"run2\.ms gives only XX, YY, and Stokes U needs XY and YX"):
        imager.image(window.hands([0, 3]), stokes="IQUV")
    with pytest.raises(InputError, match="--keep-correlations all"):
        imager.image(window, stokes="V", keep_correlations="parallel")
    window["FLAG"][..., 1] = True
    with pytest.raises(InputError, match="Stokes V are all flagged"):
        imager.image(window, stokes="IV")
    assert not list(imager.folder.glob("*.fits"))
