"""Choosing torch's devices and precision."""

import os

import torch

from pfb_airi.errors import InputError


def choose_devices(text: str) -> list[torch.device]:
    """The devices that --device names. The first holds the image, and all share the denoiser's facets."""
    if text == "auto":
        return [torch.device("cuda" if torch.cuda.is_available() else "cpu")]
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
