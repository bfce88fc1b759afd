"""The wavelets, the frame, facets, and denoiser files."""

import json
import pickle

import numpy as np
import pytest
import pywt
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper, save

from pfb_airi.errors import InputError
from pfb_airi.interfaces import NoiseLevel
from pfb_airi.operators import devices
from pfb_airi.operators.convolution import tapered_convolution
from pfb_airi.priors import frame, shelf
from pfb_airi.priors.conditions import CONDITIONS, conditions
from pfb_airi.priors.constraints import Positive
from pfb_airi.priors.dncnn import DnCNN
from pfb_airi.priors.learned import Coverage, LearnedPrior
from pfb_airi.priors.mirrors import ORIENTATIONS, mirror, mirrored
from pfb_airi.priors.runner import Hardware
from pfb_airi.priors.sara import SaraPrior
from pfb_airi.priors.shrinkage import Shrinkage
from pfb_airi.priors.wavelets import Wavelets
from pfb_airi.simulation.skies import procedural_sky
from pfb_airi.solver.minor_cycle import damp_small_scale_momentum

CPU, META = torch.device("cpu"), torch.device("meta")
WHITE = np.ones((256, 256)), np.ones((256, 256))


def noisy_sky(height, width):
    rng = np.random.default_rng(4)
    sky = procedural_sky(rng, max(height, width), 300.0, 1.0)[:height, :width]
    return torch.from_numpy(sky), torch.from_numpy(sky + rng.standard_normal(sky.shape, np.float32))


def denoise(members, image, where=(CPU,), **options):
    prior = LearnedPrior(members, 300.0, Coverage(*WHITE), Hardware(where, **options))
    return prior.denoiser(torch.zeros_like(image), image, NoiseLevel(), Positive())(image)


def shrunk(shrinkage, image):
    return Positive().shrink(shrinkage.filtered(image), shrinkage.threshold)


def small_dncnn():
    torch.manual_seed(0)
    network = DnCNN(6, 4)
    network.layers[-1].weight.data *= 50
    return network


def export_onnx(network, path):
    """At a fixed size, as the published files are."""
    nodes, weights, source = [], [], "input"
    for index, layer in enumerate(network.layers):
        weights.append(numpy_helper.from_array(layer.weight.detach().numpy(), f"w{index}"))
        nodes.append(helper.make_node("Conv", [source, f"w{index}"], [f"c{index}"], pads=[1] * 4))
        if index < len(network.layers) - 1:
            nodes.append(helper.make_node("LeakyRelu", [f"c{index}"], [source := f"a{index}"]))
    nodes += [
        helper.make_node("Add", ["input", f"c{index}"], ["sum"]),
        helper.make_node("Relu", ["sum"], ["output"]),
    ]
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1, 512, 512])]
        for name in ("input", "output")
    ]
    save(
        helper.make_model(
            helper.make_graph(nodes, "dncnn", *ends, weights),
            ir_version=8,
            opset_imports=[helper.make_opsetid("", 13)],
        ),
        path,
    )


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


@pytest.mark.filterwarnings("ignore:Level value")
def test_sara_is_the_proximal_operator():
    def objective(x):
        norms = [
            np.abs(pywt.coeffs_to_array(pywt.wavedec2(x, f"db{n}", "zero", 4))[0]).sum() for n in range(1, 9)
        ]
        return np.sum((x - image.numpy()) ** 2) / 2 + (np.abs(x).sum() + sum(norms)) / 9

    image, prior = noisy_sky(32, 32)[1] / 10, SaraPrior(CPU, published=True)
    proximal = prior.denoiser(torch.zeros_like(image), image, NoiseLevel(), Positive())
    result = [proximal(image) for _ in range(30)][-1].numpy().astype(float)
    rng = np.random.default_rng(0)
    rivals = [
        result * 0.99,
        result * 1.01,
        *((result + 0.01 * rng.standard_normal(result.shape)).clip(0) for _ in range(5)),
    ]
    assert result.min() >= 0 and objective(result) < min(map(objective, rivals))


@given(seed=st.integers(0, 99))
def test_any_shrinkage_is_non_expansive(seed):
    generator = torch.Generator().manual_seed(seed)
    shapes = [(1, frame.CHANNELS, 24 >> j, 16 >> j) for j in range(4)] + [(1, 8, 24, 16)]
    shrinkage = Shrinkage.from_logits([5 * torch.randn(shape, generator=generator) for shape in shapes], 1.0)
    a, b = 10 * torch.randn(2, 1, 1, 48, 32, generator=generator)
    assert (shrunk(shrinkage, a) - shrunk(shrinkage, b)).norm() <= (a - b).norm()
    assert float((a * shrinkage.smooth(b)).sum()) == pytest.approx(
        float((b * shrinkage.smooth(a)).sum()), abs=0.05
    )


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


def test_the_shipped_shelf():
    members = shelf.open_shelf("shelf")
    assert {2e-5, 4e-5, 8e-5} <= {member.noise_level for member in members}
    assert members[0].noise_level <= 1e-6 and shelf.open_shelf("universal") == members[:1]
    assert sum(member.path.stat().st_size for member in members) < 20e6
    weights = [next(member.load().parameters()).detach() for member in members]
    assert all(not torch.equal(a, b) for i, a in enumerate(weights) for b in weights[:i])
    assert len(
        {json.loads(shelf.read_metadata(member.path)["training"])["seed"] for member in members}
    ) == len(members)
    chosen = [
        members[shelf.nearest_below(members, level)].noise_level for level in (1e-9, 3.9e-5, 4e-5, 1e-4)
    ]
    assert chosen == [members[0].noise_level, 2e-5, 4e-5, 8e-5]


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


def test_onnx_shelf_at_any_size(tmp_path):
    network, image = small_dncnn(), noisy_sky(70, 45)[1]
    export_onnx(network, tmp_path / "net one.onnx")
    shelf.save_denoiser(tmp_path / "net.safetensors", network, 1e-3, {})
    (tmp_path / "shelf.csv").write_text(
        "\ufeffnoise level,path\r\n\r\n1e-3, net one.onnx \r\n", encoding="utf-8"
    )
    with torch.no_grad():
        expected = 1e3 * network(image[None, None] / 1e3)[0, 0]
    for name in ("shelf.csv", "net.safetensors"):
        np.testing.assert_allclose(
            denoise(shelf.open_shelf(str(tmp_path / name)), image, facet_size=32), expected, atol=1e-3
        )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1e-4,gone.onnx", "line 1: there is no file"),
        ("net.onnx,1e-4", "line 1: expected"),
        ("#REF!,net.onnx", "line 1: expected"),
        ("", "lists no"),
    ],
)
def test_bad_shelves(tmp_path, text, cause):
    (tmp_path / "shelf.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        shelf.open_shelf(str(tmp_path / "shelf.csv"))


def test_a_pickle_is_never_loaded(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    (tmp_path / "net.pt").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="safetensors"):
        shelf.open_shelf(str(tmp_path / "net.pt"))
    assert not (tmp_path / "sprung").exists()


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
    result = denoiser(damp_small_scale_momentum(image, image) - convolve(image[None])[0])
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
