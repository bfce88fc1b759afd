"""`simulate` and `train`."""

import json
import os
import signal

import numpy as np
import pytest
import torch
from astropy.io import fits
from casacore import tables
from conftest import ARCSEC, direct_sum, read

import pfb_airi
from pfb_airi.errors import InputError, InterruptError
from pfb_airi.io.antennas import read_antennas
from pfb_airi.priors.shelf import load_denoiser, read_metadata
from pfb_airi.simulation.skies import KINDS, exponentiate, procedural_sky
from pfb_airi.training import problems
from pfb_airi.training.loop import Trainer
from pfb_airi.training.loss import jacobian_norms

ANTENNAS = "5109243.2 2006797.8 -3239112.7 13.5 A\n5109556.5 2006813.1 -3238682.1 13.5 B\n5108943.9 2007472.4 -3239127.3 13.5 C\n"
DNCNN = {
    "architecture": "dncnn",
    "width": 8,
    "depth": 4,
    "noise_level": 0.01,
    "learning_rate": 3e-3,
    "threads": 1,
}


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


@pytest.mark.parametrize("kind", KINDS)
def test_procedural_skies_are_seeded_and_positive(kind):
    first, again, other = (
        procedural_sky(np.random.default_rng(seed), 80, 2.0, 1e-3, kind) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert first.min() >= 0 and first.max() == pytest.approx(2)


def test_exponentiation():
    assert exponentiate(np.array([0, 0.5, 1]), 100) == pytest.approx([0, 0.09, 0.99])


def test_jacobian_norm_of_a_known_map():
    gains = torch.linspace(0.2, 1.4, 4).view(1, 1, 2, 2)
    assert jacobian_norms(
        lambda x: gains * x, torch.ones(1, 1, 2, 2), 20, torch.Generator()
    ).item() == pytest.approx(1.8, rel=1e-3)


def test_a_dncnn_learns_from_a_folder_and_the_penalty_restrains_it(tmp_path):
    for seed in range(3):
        fits.writeto(
            tmp_path / f"sky{seed}.fits", procedural_sky(np.random.default_rng(seed), 70, 1.0, 0.01) ** 0.3
        )
    free, held = (
        pfb_airi.train(
            output=tmp_path / f"net{weight}.safetensors",
            images=tmp_path,
            steps=200,
            jacobian_weight=weight,
            **DNCNN,
        )["validation"]
        for weight in (0, 1)
    )
    assert free["denoising_error"] < 0.65 and held["largest_jacobian_norm"] < free["largest_jacobian_norm"]
    assert json.loads((tmp_path / "net1.json").read_text())["validation"]["solver"]["iterations"] > 0


@pytest.mark.parametrize("seed", range(5))
def test_a_training_source_between_pixels_is_at_its_images_centroid(seed):
    image, visibilities = problems._point_between_pixels(
        np.random.default_rng(seed), np.ones((64, 33)), 1, 1e3
    )
    y, x = (np.indices(image.shape) * image).sum((1, 2)) / image.sum()
    turns = np.fft.fftfreq(64)[:, None] * y + np.arange(33) / 64 * x
    assert np.abs(np.angle(visibilities * np.exp(2j * np.pi * turns))).max() < 1e-3


def test_compact_training_learns_and_resumes(tmp_path, monkeypatch, caplog):
    options, step = {"width": 8, "noise_level": 1e-3, "threads": 1, "seed": 3}, Trainer.step
    untrained = pfb_airi.train(output=tmp_path / "raw.safetensors", steps=1, jacobian_weight=0.1, **options)[
        "validation"
    ]

    def stopping(trainer):
        if trainer.done == 30:
            os.kill(os.getpid(), signal.SIGTERM)
        return step(trainer)

    with monkeypatch.context() as patch, pytest.raises(InterruptError):
        patch.setattr(Trainer, "step", stopping)
        pfb_airi.train(output=tmp_path / "net.safetensors", steps=80, **options)
    with caplog.at_level("INFO"):
        trained = pfb_airi.train(output=tmp_path / "net.safetensors", steps=80, **options)["validation"]
    assert (
        "resuming at step 31" in caplog.text and trained["solver"]["log_snr"] > untrained["solver"]["log_snr"]
    )
    assert load_denoiser(tmp_path / "net.safetensors").width == 8
    assert json.loads(read_metadata(tmp_path / "net.safetensors")["training"])["seed"] == 3
