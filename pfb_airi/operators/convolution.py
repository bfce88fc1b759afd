"""Convolution with the PSF: a quick approximation of the Hessian between major cycles.

The sky has a plane for each spectral term. As in multi-term CLEAN, there is a PSF for each pair of planes
(k, l) with k <= l, which is the response of either plane to a point in the other.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from scipy.fft import next_fast_len
from torch import Tensor

Pairs = Mapping[tuple[int, int], Tensor]
TYPICAL_BASELINE = 0.1  # cycles per pixel
PADDING, LEAST_PADDING = 0.02, 32  # as a share of the image, and in pixels
FLAT = 0.3  # the share of its reach over which a PSF is not tapered
COARSE, LARGE_SCALE = 8, 1 / 28  # pixels in a coarse cell, and the cycles per pixel that such cells can hold


@dataclass(frozen=True)
class LargeScales:
    """The short baselines' part of the Hessian, on a coarse grid that is cheap to double.

    Their sidelobes cross the whole image. If they were tapered, or wrapped round its edges, they would
    leave broad errors that the model takes for faint emission.
    """

    corner: tuple[Tensor, slice]  # the low frequencies of the fine grid's transform
    window: Tensor  # applied on the way to the coarse grid and on the way back
    margins: list[int]  # cells of the padding that lie before the image
    convolve: Convolution

    def __call__(self, transforms: Sequence[Tensor]) -> Tensor:
        corners = torch.stack([transform[self.corner] for transform in transforms])
        coarse = torch.fft.irfft2(corners * self.window).roll(self.margins, (1, 2))
        result = self.convolve(coarse).roll([-cells for cells in self.margins], (1, 2))
        return torch.fft.rfft2(result) * self.window


class Convolution:
    """A periodic convolution on a grid of `shape`, with real `spectra` [v, u >= 0].

    The two axes are transformed in turn, so that rows which are only padding are left out. The transforms
    are then held column by column, and so are the spectra.
    """

    def __init__(self, spectra: Pairs, shape: tuple[int, int], large: LargeScales | None = None) -> None:
        self.spectra, self.shape, self.large = spectra, shape, large

    def _transform(self, plane: Tensor) -> Tensor:
        return torch.fft.fft(torch.fft.rfft(plane, self.shape[1]).T, self.shape[0]).T

    def _response(
        self, transforms: list[Tensor], plane: int, broad: Tensor | None, size: torch.Size
    ) -> Tensor:
        total = transforms[0] * self.spectra[0, plane]
        for other in range(1, len(transforms)):
            total.addcmul_(transforms[other], self.spectra[min(plane, other), max(plane, other)])
        if self.large and broad is not None:
            total[self.large.corner] += broad[plane]
        total = torch.fft.ifft(total.T).T[: size[0]]
        return torch.fft.irfft(total, self.shape[1])[:, : size[1]]

    def __call__(self, planes: Tensor) -> Tensor:
        transforms, size = [self._transform(plane) for plane in planes], planes.shape[1:]
        broad = self.large(transforms) if self.large else None
        if len(planes) == 1:
            return self._response(transforms, 0, broad, size)[None]
        result = planes.new_empty(planes.shape)
        for plane in range(len(planes)):
            result[plane] = self._response(transforms, plane, broad, size)
        return result


@dataclass(frozen=True)
class PointingConvolution:
    """One pointing of a mosaic: its beam, its PSFs, and its beam again."""

    pixels: tuple[slice, slice]  # the rows and columns that it sees
    mixing: Tensor  # [plane that is seen, plane of the sky, y, x]
    convolve: Convolution

    def add_to(self, total: Tensor, planes: Tensor) -> None:
        seen = (self.mixing * planes[:, *self.pixels]).sum(dim=1)
        for factors, image in zip(self.mixing, self.convolve(seen), strict=True):
            total[:, *self.pixels].addcmul_(factors, image)


@dataclass(frozen=True)
class MosaicConvolution:
    pointings: Sequence[PointingConvolution]

    def __call__(self, planes: Tensor) -> Tensor:
        total = torch.zeros_like(planes)
        for pointing in self.pointings:
            pointing.add_to(total, planes)
        return total


def _window(x: Tensor, flat: float) -> Tensor:
    """1 up to `flat`, then Bohman's window down to 0 at 1."""
    x = ((x.abs() - flat) / max(1 - flat, 1e-9)).clamp(0, 1)
    return (1 - x) * torch.cos(math.pi * x) + torch.sin(math.pi * x) / math.pi


def psf_spectrum(psf: Tensor, shape: tuple[int, int], reach: float, flat: float) -> Tensor:
    """The transform of a PSF that is tapered to `reach` pixels, on a periodic grid of `shape`.

    It is held column by column, as a `Convolution` needs it.
    """
    kernel, indices, windows = psf.new_zeros(shape), [], []
    for side, period in zip(psf.shape, shape, strict=True):
        half = int(min(reach, (side - 1) // 2, period // 2 - 1))
        indices.append(torch.arange(-half, half + 1, device=psf.device))
        windows.append(_window(indices[-1] / (half + 1), flat))
    y, x = indices[0][:, None], indices[1]
    kernel[y, x] = psf[y + psf.shape[0] // 2, x + psf.shape[1] // 2] * windows[0][:, None] * windows[1]
    return torch.fft.rfft2(kernel).real.T.contiguous().T


def whole_convolution(psfs: Pairs, image_shape: tuple[int, ...]) -> Convolution:
    """Convolution with PSFs of twice the image's size. This is the Hessian itself but for the w-term."""
    rows, columns = (2 * next_fast_len(side, True) for side in image_shape)
    spectra = {pair: psf_spectrum(psf, (rows, columns), math.inf, 1.0) for pair, psf in psfs.items()}
    return Convolution(spectra, (rows, columns))


def _without_ringing(spectra: Pairs) -> Pairs:
    """Clip the ringing that tapering a PSF puts into its transform.

    A true Hessian has no negative power, and no correlation above 1 between planes.
    """
    powers = {first: values.clamp(0, 1.2) for (first, second), values in spectra.items() if first == second}
    bounds = {(first, second): (powers[first] * powers[second]).sqrt() for first, second in spectra}
    return {
        pair: powers[pair[0]] if pair[0] == pair[1] else values.clamp(-bounds[pair], bounds[pair])
        for pair, values in spectra.items()
    }


def tapered_convolution(psfs: Pairs, reach: float, coarse_psfs: Callable[[int, int], Pairs]) -> Convolution:
    """Convolution with PSFs tapered to `reach` pixels, on a grid little larger than they and the image are.

    `coarse_psfs(rows, columns)` gives those of the short baselines, in cells of `COARSE` pixels.
    """
    psf = psfs[0, 0]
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
    spectra = _without_ringing(
        {pair: psf_spectrum(psfs[pair], (rows, columns), reach, FLAT) for pair in psfs}
    )
    shape = rows // COARSE, columns // COARSE
    kept = torch.fft.fftfreq(shape[0], 1 / shape[0], device=psf.device).round().long()
    coarse = coarse_psfs(2 * shape[0], 2 * shape[1])
    large = LargeScales(
        (kept, slice(shape[1] // 2 + 1)),
        share[kept, : shape[1] // 2 + 1].sqrt(),
        [(count - side // COARSE) // 2 for count, side in zip(shape, psf.shape, strict=True)],
        whole_convolution({pair: values * COARSE**2 for pair, values in coarse.items()}, shape),
    )
    for values in spectra.values():
        values.mul_(1 - share)
    return Convolution(spectra, (rows, columns), large)
