"""A GPU gives the images that the CPU does. Most of these tests are skipped where there is none."""

import numpy as np
import pytest
import torch
from conftest import read
from corrupting import FIELD, GALAXY, with_errors
from fields import BOTH, WIDE_BAND, observed

from pfb_airi.operators import devices

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
CASES = {
    "plain": (lambda: observed([*GALAXY, *FIELD]), {}),
    "wide band": (lambda: observed([*GALAXY, *FIELD], **WIDE_BAND), {"spectral_terms": 3}),
    "self-calibration": (with_errors, {"selfcal": "complex"}),
    "published": (lambda: observed(GALAXY), {"plain": True, "max_iterations": 20}),
}


def assert_same_on_both(imager, window, **options):
    """The two round differently, which changes a run's path, so they agree only to a part of the noise."""
    ms, prefixes = imager.ms(window), []
    for device in ("cpu", "cuda"):
        prefixes.append(imager.image(ms, device=device, **options))
        assert imager.summary["bands"][0]["device"] == device
    on_cpu, on_gpu = (read(prefix, "image") for prefix in prefixes)
    assert np.std(on_gpu - on_cpu) < 0.2 * read(prefixes[0], "residual").std()


@needs_gpu
@BOTH
@pytest.mark.parametrize("case", CASES)
def test_a_gpu_gives_the_cpus_image(imager, algorithm, case):
    make, options = CASES[case]
    assert_same_on_both(imager, make(), algorithm=algorithm, **options)


@needs_gpu
def test_a_gpu_gives_the_cpus_image_with_facets_and_a_tapered_psf(imager, monkeypatch):
    monkeypatch.setattr("pfb_airi.data.approximations.SMALL_IMAGE", 0)
    assert_same_on_both(imager, observed([*GALAXY, *FIELD]), size=200, facet_size=96, precision="float32")


def test_a_gpu_that_does_not_work_is_passed_over_with_a_warning(monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError("CUDA error: no kernel image is available\nand advice for debugging")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.nn.functional, "conv2d", broken)
    devices._gpu_works.cache_clear()
    assert devices.choose_devices("auto") == devices.choose_devices("auto") == [torch.device("cpu")]
    devices._gpu_works.cache_clear()
    (warning,) = caplog.messages
    assert "so the CPU is used" in warning and "\n" not in warning
