"""Denoiser files, and shelves of them."""

import json
import pickle
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from denoising import denoise, noisy_sky
from onnx import TensorProto, helper, load, numpy_helper, save

from pfb_airi.errors import InputError
from pfb_airi.priors import shelf
from pfb_airi.priors.conditions import CONDITIONS
from pfb_airi.priors.dncnn import DnCNN

RELEASED = Path(__file__).parent / "data" / "release-0.3.0"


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


@pytest.mark.parametrize("name", ["compact", "dncnn"])
@torch.no_grad()
def test_a_denoiser_of_the_first_release_is_still_the_same_function(tmp_path, name):
    image, expected = (
        torch.arange(1024.0).view(1, 1, 32, 32).sin().mul(5).exp(),
        np.load(RELEASED / "denoised.npz"),
    )
    (member,) = shelf.open_shelf(str(RELEASED / f"{name}.safetensors"))
    assert member.noise_level == {"compact": 1e-3, "dncnn": 0.01}[name]
    shelf.save_denoiser(tmp_path / "again.safetensors", member.load(), member.noise_level, {})
    for network in (member.load(), shelf.load_denoiser(tmp_path / "again.safetensors")):
        np.testing.assert_allclose(network.denoise(image, 1.0), expected[name], atol=1e-3)
        if name == "compact":
            logits = network(image, image / 3, torch.linspace(-1, 0, CONDITIONS)[None], torch.full((1,), 2.0))
            np.testing.assert_allclose(
                torch.cat([part.mean((0, 2, 3)) for part in logits]), expected["logits"], atol=1e-4
            )


def test_the_shipped_shelf():
    members = shelf.shipped()
    assert shelf.open_shelf("shelf") == shelf.open_shelf("universal") == members[:1]
    assert sum(member.path.stat().st_size for member in members) < 20e6
    sky, image = noisy_sky(96, 96)
    errors = [denoise([member], image) - sky for member in members]
    assert max(error.std() for error in errors) < 0.6  # of the noise
    # `uncertainty` compares members, so they must differ by a part of their error that a map can show.
    assert all((a - b).std() > 0.05 * a.std() for a, b in combinations(errors, 2))
    records = [json.loads(shelf.read_metadata(member.path)["training"]) for member in members]
    assert all(records[0][name] != records[1][name] for name in ("seed", "initial_sha256"))


def test_the_shelf_gives_the_largest_noise_level_that_is_not_too_large():
    members = [shelf.Member(level, Path()) for level in (1e-6, 2e-5, 4e-5, 8e-5)]
    assert [shelf.nearest_below(members, level) for level in (1e-9, 3.9e-5, 4e-5, 1e-4)] == [0, 1, 2, 3]


def test_torch_runs_an_onnx_dncnn_as_onnxruntime_does(tmp_path):
    export_onnx(small_dncnn(), path := tmp_path / "net.onnx")
    network, image = shelf.Member(1e-3, path).load(), noisy_sky(40, 30)[1][None, None]
    np.testing.assert_allclose(network.in_torch(image.device)(image), network(image), atol=1e-3)
    model = load(path)
    model.graph.node[-1].op_type = "Softplus"
    save(model, path)
    assert shelf.Member(1e-3, path).load().in_torch(image.device) is None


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
    "text",
    [
        '1e-4,a.onnx\n0.002,"b, c.onnx"',
        "level;path\n1,0E-04;a.onnx;\n0,002;b, c.onnx;",
        "1e-4\ta.onnx\n0,002\tb, c.onnx",
        '# levels; then paths\n"0,0001", a.onnx,,\n,,,\n# 1,old.onnx\n2e-3, "b, c.onnx", a note',
    ],
)
def test_shelves_as_spreadsheets_save_them(tmp_path, text):
    for name in ("a.onnx", "b, c.onnx"):
        (tmp_path / name).touch()
    (tmp_path / "shelf.csv").write_text(text)
    members = shelf.open_shelf(str(tmp_path / "shelf.csv"))
    assert [(member.noise_level, member.path.name) for member in members] == [
        (1e-4, "a.onnx"),
        (2e-3, "b, c.onnx"),
    ]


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
