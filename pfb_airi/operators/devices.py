"""Choosing torch's devices and precision."""

import logging
import os
from functools import cache

import torch

from pfb_airi.errors import InputError

log = logging.getLogger(__name__)


@cache
def _gpu_works() -> bool:
    """Whether the GPU that torch sees can do a convolution and an FFT.

    It may be full, reserved by another job or too old for this torch, or CUDA's libraries may be missing.
    """
    try:
        image = torch.ones(1, 1, 8, 8, device="cuda")
        torch.fft.rfft2(torch.nn.functional.conv2d(image, image[..., :3, :3])).cpu()
    except (RuntimeError, AssertionError) as error:  # a torch that was built without CUDA gives the second
        log.warning("the GPU does not work, so the CPU is used: %s", str(error).partition("\n")[0])
        return False
    return True


def choose_devices(text: str) -> list[torch.device]:
    """The devices that --device names. The first holds the image, and all share the denoiser's facets."""
    if text == "auto":
        return [torch.device("cuda" if torch.cuda.is_available() and _gpu_works() else "cpu")]
    devices = []
    for name in text.split(","):
        kind, _, index = name.strip().partition(":")
        if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
            raise InputError(f"--device {text}: expected auto, cpu or cuda[:N]")
        if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
            raise InputError(f"--device {text}: torch sees {torch.cuda.device_count()} CUDA devices")
        devices.append(torch.device(name.strip() if kind == "cuda" else kind))
    return devices


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 is native. Where it is emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Users can forbid oneDNN, which runs torch's convolutions, to use the processor's newer instructions.
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", "DEFAULT")).upper()
    allowed = cap in ("DEFAULT", "ALL") or any(name in cap for name in ("BF16", "FP16", "AMX", "AVX10"))
    return device.type == "cpu" and allowed and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def prepare_torch(threads: int) -> None:
    torch.set_num_threads(threads)
    # By default a GPU rounds convolutions to ten bits, which is too few for an image's dynamic range.
    torch.backends.cudnn.allow_tf32 = False
