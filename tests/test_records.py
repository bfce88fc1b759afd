"""A run's summary and headers say what really made its image, and `uncertainty` compares like with like."""

import json

import pytest
from conftest import header, observe, read, with_phase_errors

import pfb_airi
from pfb_airi.cluster import connect
from pfb_airi.priors import shelf


def test_a_capped_run_records_the_noise_level_that_it_reached(imager, clean_ms):
    prefix = imager.image(clean_ms, max_iterations=8, noise_level=1e-5)
    band = imager.summary["bands"][0]
    assert band["noise_level"] == band["history"][-1]["noise_level"] > 1e-4
    assert band["final_noise_level"] == pytest.approx(1e-5)
    assert header(prefix, "model")["NOISELEV"] == pytest.approx(band["noise_level"])


@pytest.mark.parametrize(
    ("options", "operator", "psf"),
    [({"precision": "bfloat16"}, "psf", "doubled"), ({"precision": "float32", "plain": True}, "exact", None)],
)
def test_operator_and_precision_are_recorded(imager, clean_ms, options, operator, psf):
    prefix = imager.image(clean_ms, max_iterations=2, **options)
    summary = json.loads(prefix.with_name(f"{prefix.name}-summary.json").read_text())
    band, expected = summary["bands"][0], (operator, options["precision"])
    for kind in ("model", "residual", "image"):
        assert (header(prefix, kind)["OPERATOR"], header(prefix, kind)["PRECISN"]) == expected
    assert (summary["operator"], summary["precision"]) == expected and band["psf"] == psf
    shares = band["denoiser_shares"]
    assert sum(shares.values()) == pytest.approx(1) and max(shares, key=shares.get) == band["denoiser"]


def test_copies_of_one_network_leave_no_uncertainty_and_share_one_cluster(imager, monkeypatch):
    """Gain errors make the first run revise its noise level, which must not show up as a difference."""
    network, connections = shelf.open_shelf("universal")[0].load(), []
    for level in (1e-9, 2e-9):
        shelf.save_denoiser(imager.folder / f"{level}.safetensors", network, level, {})
    (path := imager.folder / "shelf.csv").write_text("1e-9,1e-09.safetensors\n2e-9,2e-09.safetensors")
    prefix = imager.grid(with_phase_errors(observe(noise=0.005)), {"bands": 2}, weight="briggs")
    monkeypatch.setattr(
        "pfb_airi.runs.solving.connect", lambda *given: connections.append(given) or connect(*given)
    )
    result = pfb_airi.uncertainty(
        grid=f"{prefix}.grid", prefix=prefix, denoiser=path, threads=1, weigh_errors=False, samples=0
    )
    assert result["bands"][0]["noise_level"] > 5 * imager.gridded["bands"][0]["noise_level"]
    assert read(prefix, "0000-mean").sum() == pytest.approx(1.4, rel=0.1)
    assert read(prefix, "0000-uncertainty").max() < 1e-3
    assert len(connections) == 1
