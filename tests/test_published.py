"""`--plain` with a shelf of DnCNNs is the published AIRI, and nothing else."""

import numpy as np
import pytest
import torch
from conftest import observe, read
from denoising import CPU, WHITE, noisy_sky
from test_denoiser_files import export_onnx, small_dncnn

import pfb_airi
from pfb_airi.data.term import VisibilityTerm
from pfb_airi.interfaces import NoiseLevel
from pfb_airi.priors.constraints import Positive
from pfb_airi.priors.learned import Coverage, LearnedPrior
from pfb_airi.priors.runner import Hardware
from pfb_airi.priors.shelf import open_shelf


@pytest.fixture
def shelf(tmp_path):
    network = small_dncnn()
    network.layers[-1].weight.data /= 10
    for name in "ab":
        export_onnx(network, tmp_path / f"{name}.onnx")
    (path := tmp_path / "shelf.csv").write_text("1e-4,a.onnx\n1e-2,b.onnx\n")
    return path


def published_prior(shelf, peak=300.0):
    return LearnedPrior(open_shelf(str(shelf)), peak, Coverage(*WHITE), Hardware([CPU]), published=True)


def denoised(prior, image, model=None):
    return prior.denoiser(image if model is None else model, image, NoiseLevel(), Positive())(image)


def test_each_iteration_draws_one_of_the_eight_orientations_and_a_resumed_run_draws_the_same(shelf):
    image, prior = noisy_sky(20, 31)[1], published_prior(shelf)
    network, expected = prior.members[0].load(), []
    for flips in ([], [0]):
        for turns in range(4):
            result = network(image.flip(flips).rot90(turns)[None, None])[0, 0]
            expected.append(result.rot90(-turns).flip(flips))
    errors = np.array(
        [(torch.stack(expected) - denoised(prior, image)).abs().amax((1, 2)).tolist() for _ in range(60)]
    )
    assert errors.min(axis=1).max() < 1e-3 and len(set(errors.argmin(axis=1))) == 8
    (resumed := published_prior(shelf)).restore(prior.state())
    assert all(torch.equal(denoised(resumed, image), denoised(prior, image)) for _ in range(5))


def test_the_models_peak_chooses_the_network_once_it_is_steady(shelf):
    image, prior, names = torch.ones(8, 8), published_prior(shelf, 5000.0), []
    for peak in (0, 20, 40, 42):
        denoised(prior, image, peak * image)
        names.append(prior.summary()["denoiser"])
    assert names == ["a.onnx"] * 3 + ["b.onnx"]


def test_the_noise_level_is_fixed_and_an_iteration_takes_one_gradient(imager, shelf, monkeypatch):
    window, calls, residual = observe(noise=0.01, channels=1), [], VisibilityTerm.residual
    window["DATA"] *= np.random.default_rng(0).normal(1, 0.3, 16).repeat(66)[:, None, None]
    monkeypatch.setattr(VisibilityTerm, "residual", lambda *given: calls.append(0) or residual(*given))
    grid, prefix = imager.grid(window).with_suffix(".grid"), imager.name()
    (band,) = pfb_airi.airi(
        grid=grid, prefix=prefix, denoiser=shelf, plain=True, max_iterations=260, tolerance=0, threads=1
    )["bands"]
    assert len(calls) == 260 + 1  # the last is for the residual image
    assert band["noise_level"] == band["thermal_noise_level"] and read(prefix, "model").min() >= 0
