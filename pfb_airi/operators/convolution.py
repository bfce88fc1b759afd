"""Convolution with the PSF: a quick stand-in for the Hessian between major cycles."""

import math
from dataclasses import dataclass

import torch
from scipy.fft import next_fast_len
from torch import Tensor

TYPICAL_BASELINE = 0.1  # cycles per pixel


@dataclass(frozen=True)
class Convolution:
    """A periodic convolution on a grid of `shape`."""

    spectrum: Tensor  # real, [v, u >= 0, 2]: once for each part of a complex number
    shape: tuple[int, int]

    def __call__(self, image: Tensor) -> Tensor:
        transform = torch.fft.rfft2(image, self.shape)
        torch.view_as_real(transform).mul_(self.spectrum)
        return torch.fft.irfft2(transform, self.shape)[: image.shape[0], : image.shape[1]]


def _window(x: Tensor, flat: float) -> Tensor:
    """1 up to `flat`, then Bohman's window down to 0 at 1."""
    x = ((x.abs() - flat) / max(1 - flat, 1e-9)).clamp(0, 1)
    return (1 - x) * torch.cos(math.pi * x) + torch.sin(math.pi * x) / math.pi


def _spectrum(psf: Tensor, shape: tuple[int, int], reach: float, flat: float) -> Tensor:
    kernel, indices, windows = psf.new_zeros(shape), [], []
    for side, period in zip(psf.shape, shape, strict=True):
        half = int(min(reach, (side - 1) // 2, period // 2 - 1))
        indices.append(torch.arange(-half, half + 1, device=psf.device))
        windows.append(_window(indices[-1] / (half + 1), flat))
    y, x = indices[0][:, None], indices[1]
    kernel[y, x] = psf[y + psf.shape[0] // 2, x + psf.shape[1] // 2] * windows[0][:, None] * windows[1]
    return torch.fft.rfft2(kernel).real


def psf_convolution(
    psf: Tensor, image_shape: tuple[int, int], reach: float, padding: float, flat: float
) -> Convolution:
    """Convolution with the PSF out to `reach` pixels, on a grid larger by the fraction `padding`.

    The PSF is tapered beyond the fraction `flat` of its reach. With no taper, a doubled PSF and a
    doubled grid, this is the Hessian itself but for the w-term.
    """
    rows, columns = (2 * next_fast_len(math.ceil(side * (1 + padding) / 2), True) for side in image_shape)
    spectrum, whole = _spectrum(psf, (rows, columns), reach, flat), max(psf.shape) / 2
    if reach < whole:  # short baselines have little w, so their sidelobes hold across the image
        v, u = torch.fft.fftfreq(rows, device=psf.device), torch.fft.rfftfreq(columns, device=psf.device)
        short = torch.exp(-((v[:, None] ** 2 + u**2) / (TYPICAL_BASELINE * reach / whole) ** 2).clamp(max=50))
        spectrum = spectrum.lerp(_spectrum(psf, (rows, columns), whole, flat), short)
    if flat < 1:  # the taper rings, and a Hessian has no negative power
        spectrum = spectrum.clamp(0, 1.2)
    return Convolution(torch.stack([spectrum, spectrum], dim=-1), (rows, columns))
