"""The wavelets, the frame, the denoisers that are made of them, and facets."""

import numpy as np
import pytest
import pywt
import torch
from denoising import WHITE, denoise, noisy_sky
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

from pfb_airi.errors import InputError
from pfb_airi.interfaces import NoiseLevel
from pfb_airi.operators import devices
from pfb_airi.operators.convolution import tapered_convolution
from pfb_airi.priors import frame, shelf
from pfb_airi.priors.conditions import CONDITIONS, conditions
from pfb_airi.priors.constraints import Masked, Positive
from pfb_airi.priors.learned import Coverage, LearnedPrior
from pfb_airi.priors.mirrors import ORIENTATIONS, mirror, mirrored
from pfb_airi.priors.runner import Hardware
from pfb_airi.priors.sara import SaraPrior
from pfb_airi.priors.shrinkage import Shrinkage
from pfb_airi.priors.wavelets import Wavelets
from pfb_airi.simulation.skies import procedural_sky

CPU, META = torch.device("cpu"), torch.device("meta")


def shrunk(shrinkage, image):
    return Positive().shrink(shrinkage.filtered(image), shrinkage.threshold)


@pytest.mark.filterwarnings("ignore:Level value")
@given(height=st.integers(17, 70), width=st.integers(17, 70))
def test_wavelets_are_those_of_pywavelets(height, width):
    image, wavelets = torch.randn(height, width, generator=torch.Generator().manual_seed(0)), Wavelets(CPU)
    ours = wavelets.analyse(image)
    for index in range(8):
        smooth, *levels = pywt.wavedec2(image.numpy(), f"db{index + 1}", "zero", 4)
        pairs = [(ours[-2][0, index], smooth)]
        for low, high, details in zip(ours[::2], ours[1::2], levels[::-1], strict=True):
            pairs += zip((high[0, index], low[0, 8 + index], high[0, 8 + index]), details, strict=True)
        for found, expected in pairs:
            np.testing.assert_allclose(
                found,
                np.pad(expected, [(0, a - b) for a, b in zip(found.shape, expected.shape, strict=True)]),
                atol=1e-4,
            )
    np.testing.assert_allclose(wavelets.synthesise(ours, image.shape), 8 * image, atol=1e-4)


@pytest.fixture(scope="module")
def sara_matrix():
    """Psi' for images of 20 x 20 pixels, from PyWavelets."""
    pixels = np.eye(400).reshape(400, 20, 20)
    parts = [pixels]
    for order in range(1, 9):
        smooth, *levels = pywt.wavedec2(pixels, f"db{order}", "zero", 4)
        parts += [smooth, *(detail for level in levels for detail in level)]
    return sparse.csr_array(np.hstack([part.reshape(400, -1) for part in parts]).T / 3)


@pytest.mark.filterwarnings("ignore:Level value")
@pytest.mark.parametrize(
    ("published", "reweighted", "masked"), [(True, False, False), (False, True, False), (False, False, True)]
)
def test_sara_is_the_proximal_operator(sara_matrix, published, reweighted, masked):
    """The reference solves the dual problem with SciPy's bounded quasi-Newton method."""
    sky, image = (part[6:26, 6:26].contiguous() / 10 for part in noisy_sky(32, 32))
    mask = torch.ones(20, 20)
    mask[:, int(sky.argmax()) % 20 :] = not masked  # its edge cuts through the brightest source
    model, rho = sky * reweighted, 1 / 3
    bounds = rho**2 / (rho + np.abs(sara_matrix @ model.numpy().ravel())) / (1 if published else 1.98)

    def primal(dual):
        return (image.numpy().ravel() - sara_matrix.T @ dual).clip(0) * mask.numpy().ravel()

    def misfit(dual):
        return (x := primal(dual)) @ x / 2, -sara_matrix @ x

    options = {"maxiter": 150, "ftol": 0, "gtol": 0}
    dual = optimize.minimize(
        misfit, 0 * bounds, jac=True, bounds=optimize.Bounds(-bounds, bounds), options=options
    ).x
    proximal = SaraPrior(CPU, published=published).denoiser(
        model, image, NoiseLevel(), Masked(Positive(), mask)
    )
    found = [proximal(image) for _ in range(20 if published else 400)][-1].numpy().ravel()
    assert np.linalg.norm(found - primal(dual)) < 0.01 * np.linalg.norm(primal(0 * dual) - primal(dual))


@pytest.mark.parametrize(("mean", "spread"), [(0, 30), (-30, 0), (30, 0), (10, 10)])
def test_any_shrinkage_is_non_expansive(mean, spread):
    """The eigenvalues of the whole matrix, for gains at their extremes."""
    generator = torch.Generator().manual_seed(0)
    shapes = [(1, frame.CHANNELS, 16 >> j, 8 >> j) for j in range(4)] + [(1, 8, 16, 8)]
    shrinkage = Shrinkage.from_logits(
        [mean + spread * torch.randn(shape, generator=generator) for shape in shapes], 1.0
    )
    pixels = torch.eye(512).view(512, 1, 32, 16)
    smooth, filtered = (
        linear(pixels).view(512, 512).double() for linear in (shrinkage.smooth, shrinkage.filtered)
    )
    values = torch.linalg.eigvalsh(smooth)
    assert values[0] > -1e-5 and values[-1] < 1 + 1e-5 and torch.linalg.matrix_norm(filtered, 2) < 1 + 1e-5


def test_the_frame_is_tight_in_strips_too(monkeypatch):
    monkeypatch.setattr(frame, "STRIP_PIXELS", 1)
    image = torch.nn.functional.pad(torch.randn(1, 1, 32, 48), (48,) * 4)
    gains = [torch.ones(1, frame.CHANNELS, 64 >> j, 72 >> j) for j in range(4)]
    np.testing.assert_allclose(frame.shrink(image, gains), image, atol=1e-5)


def test_channel_means_predict_the_variance_of_coloured_noise():
    y, x = np.meshgrid(*[np.fft.fftfreq(256)] * 2, indexing="ij")
    spectrum = 0.01 + np.exp(-((x / 0.2) ** 2) - ((x + y) / 0.05) ** 2)
    white = np.random.default_rng(0).standard_normal((40, 1, 256, 256))
    coloured = np.fft.ifft2(np.fft.fft2(white) * spectrum**0.5).real
    images = [torch.from_numpy(part.astype(np.float32)) for part in (coloured, white)]
    for expected in frame.channel_means(spectrum):
        found = [
            frame.analyse(torch.nn.functional.pad(part, (1,) * 4, "circular"), (0, 0)) for part in images
        ]
        np.testing.assert_allclose(found[0].var((0, 2, 3)) / found[1].var((0, 2, 3)), expected, rtol=0.08)
        images = [part[:, :1] for part in found]
    assert np.abs(conditions(*WHITE, 3.0)).max() < 1e-3


@pytest.mark.parametrize("where", [(CPU,), (CPU, CPU, CPU)])
def test_facets_give_the_whole_image(where):
    image, members = noisy_sky(290, 333)[1], shelf.open_shelf("universal")
    np.testing.assert_allclose(
        denoise(members, image, where, facet_size=96), denoise(members, image), atol=2e-3
    )


def test_shipped_logits_stay_bounded_on_very_bright_sources():
    """One runaway logit would outweigh many rounds of the solver's running mean."""
    sky, image = noisy_sky(96, 96)
    stepped = (30 * sky + image)[None, None]
    logits = shelf.open_shelf("universal")[0].load()(
        stepped, stepped / 10, torch.zeros(1, CONDITIONS), torch.ones(1)
    )
    assert all(part.min() > -40 and part.max() < 10 for part in logits)


@pytest.mark.parametrize("algorithm", ["airi", "usara"])
def test_the_inner_loop_stays_on_its_device(algorithm):
    """Meta tensors hold no values, so any copy to the host or mix of devices raises."""
    image = torch.empty(70, 90, device=META)
    prior = (
        SaraPrior(META)
        if algorithm == "usara"
        else LearnedPrior(
            shelf.open_shelf("universal"),
            1e3,
            Coverage(*WHITE, shortest_baseline=0.01),
            Hardware([META], facet_size=48),
        )
    )
    denoiser = prior.denoiser(image, image, NoiseLevel(continuation=2), Positive())
    convolve = tapered_convolution({(0, 0): image}, 30, lambda *shape: {(0, 0): image.new_empty(shape)})
    result = denoiser(image - convolve(image[None])[0])
    assert (result.device, result.shape) == (META, image.shape)


@pytest.mark.parametrize("turn", range(ORIENTATIONS))
def test_a_mirrored_network_denoises_the_mirror_image(turn):
    network, rng = shelf.open_shelf("universal")[0].load().requires_grad_(False), np.random.default_rng(turn)
    sky = procedural_sky(rng, 64, 300, 1)[:48]
    image = torch.from_numpy(sky + rng.standard_normal(sky.shape, np.float32))[None, None]
    v, u = np.fft.fftfreq(256)[:, None], np.fft.fftfreq(256)
    spectrum = torch.from_numpy(np.exp(-(((u + 0.5 * v) / 0.1) ** 2) - (v / 0.05) ** 2))[None, None]

    def denoise(network, image, spectrum):
        described = torch.from_numpy(conditions(spectrum[0, 0].numpy(), spectrum[0, 0].numpy(), 1))[None]
        return shrunk(Shrinkage.from_logits(network(image, image / 9, described, torch.ones(1)), 1.0), image)

    turned = torch.fft.fft2(mirror(torch.fft.ifft2(spectrum), turn)).abs()
    result = denoise(mirrored(network, turn), mirror(image, turn).contiguous(), turned)
    torch.testing.assert_close(result, mirror(denoise(network, image, spectrum), turn), atol=0.01, rtol=0)


def test_precision_follows_the_instruction_set(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert not devices.has_bfloat16(CPU)
    with pytest.raises(InputError, match="CUDA devices"):
        devices.choose_devices("cuda:99")
