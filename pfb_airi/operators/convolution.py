"""Convolution with the PSF: a quick stand-in for the Hessian between major cycles."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy.fft import next_fast_len
from torch import Tensor

TYPICAL_BASELINE = 0.1  # cycles per pixel
PADDING, LEAST_PADDING = 0.02, 32  # as a share of the image, and in pixels
FLAT = 0.3  # the share of its reach over which a PSF is not tapered
COARSE, LARGE_SCALE = 8, 1 / 28  # pixels in a coarse cell, and the cycles per pixel that such cells can hold


@dataclass(frozen=True)
class LargeScales:
    """The short baselines' part of the Hessian, on a coarse grid that is cheap to double.

    Their sidelobes cross the whole image. Tapered or wrapped round its edges, they would leave broad
    errors that the model takes for faint emission.
    """

    corner: tuple[Tensor, slice]  # of the fine grid's transform
    window: Tensor  # applied on the way down and on the way up
    margins: list[int]  # cells of the padding that lie before the image
    convolve: "Convolution"

    def __call__(self, transform: Tensor) -> Tensor:
        coarse = torch.fft.irfft2(transform[self.corner] * self.window).roll(self.margins, (0, 1))
        result = self.convolve(coarse).roll([-cells for cells in self.margins], (0, 1))
        return torch.fft.rfft2(result) * self.window


@dataclass(frozen=True)
class Convolution:
    """A periodic convolution on a grid of `shape`."""

    spectrum: Tensor  # real, [v, u >= 0, 2]: once for each part of a complex number
    shape: tuple[int, int]
    large: LargeScales | None = None

    def __call__(self, image: Tensor) -> Tensor:
        transform = torch.fft.rfft2(image, self.shape)
        broad = self.large(transform) if self.large else 0
        torch.view_as_real(transform).mul_(self.spectrum)
        if self.large:
            transform[self.large.corner] += broad
        return torch.fft.irfft2(transform, self.shape)[: image.shape[0], : image.shape[1]]


def _twice(spectrum: Tensor) -> Tensor:
    return torch.stack([spectrum, spectrum], dim=-1)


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


def whole_convolution(psf: Tensor, image_shape: tuple[int, ...]) -> Convolution:
    """Convolution with a PSF of twice the image's size. This is the Hessian itself but for the w-term."""
    rows, columns = (2 * next_fast_len(side, True) for side in image_shape)
    return Convolution(_twice(_spectrum(psf, (rows, columns), math.inf, 1.0)), (rows, columns))


def tapered_convolution(psf: Tensor, reach: float, coarse_psf: Callable[[int, int], Tensor]) -> Convolution:
    """Convolution with the PSF tapered to `reach` pixels, on a grid little larger than it and the image.

    `coarse_psf(rows, columns)` gives that of the short baselines, in cells of `COARSE` pixels.
    """
    padding = [max(LEAST_PADDING, PADDING * side) for side in psf.shape]
    cells = [
        next_fast_len(math.ceil((side + more) / (2 * COARSE)), True)
        for side, more in zip(psf.shape, padding, strict=True)
    ]
    rows, columns = (2 * COARSE * count for count in cells)
    v, u = torch.fft.fftfreq(rows, device=psf.device), torch.fft.rfftfreq(columns, device=psf.device)
    # Short baselines have little w, so their sidelobes hold across the image.
    edge = min(LARGE_SCALE, TYPICAL_BASELINE * reach / (max(psf.shape) / 2))
    share = torch.exp(-((v[:, None] ** 2 + u**2) / edge**2).square().clamp(max=50))
    # The taper rings, and a Hessian has no negative power.
    spectrum = _spectrum(psf, (rows, columns), reach, FLAT).clamp(0, 1.2) * (1 - share)
    shape = rows // COARSE, columns // COARSE
    kept = torch.fft.fftfreq(shape[0], 1 / shape[0], device=psf.device).round().long()
    large = LargeScales(
        (kept, slice(shape[1] // 2 + 1)),
        share[kept, : shape[1] // 2 + 1].sqrt(),
        [(count - side // COARSE) // 2 for count, side in zip(shape, psf.shape, strict=True)],
        whole_convolution(coarse_psf(2 * shape[0], 2 * shape[1]) * COARSE**2, shape),
    )
    return Convolution(_twice(spectrum), (rows, columns), large)
