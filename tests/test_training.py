"""`train`."""

import json
import os
import signal

import numpy as np
import pytest
import torch
from astropy.io import fits

import pfb_airi
from pfb_airi.errors import InterruptError
from pfb_airi.priors.shelf import load_denoiser, read_metadata
from pfb_airi.simulation.skies import procedural_sky
from pfb_airi.training import problems
from pfb_airi.training.loop import Trainer
from pfb_airi.training.loss import jacobian_norms

DNCNN = {
    "architecture": "dncnn",
    "width": 8,
    "depth": 4,
    "noise_level": 0.01,
    "learning_rate": 3e-3,
    "threads": 1,
}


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
