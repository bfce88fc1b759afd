"""The SARA dictionary: the Dirac basis and Daubechies 1 to 8, over 4 levels with zero padding.

The eight wavelets are channels of depthwise convolutions, so the processor's vector units work on
all of them at once. Shorter filters are padded with zeros to 16 taps: their coefficients are those
of PyWavelets' `wavedec2(mode="zero")`, followed by zeros.
"""

import numpy as np
import pywt
import torch
import torch.nn.functional as F
from torch import Tensor

WAVELETS = 8
BASES = WAVELETS + 1
LEVELS = 4
TAPS = 2 * WAVELETS


class Wavelets:
    """Each basis is orthonormal, so synthesis after analysis multiplies an image by `WAVELETS`."""

    def __init__(self, device: torch.device) -> None:
        banks = np.zeros((2, WAVELETS, TAPS), np.float32)
        for index in range(WAVELETS):
            wavelet = pywt.Wavelet(f"db{index + 1}")
            banks[:, index, : wavelet.dec_len] = wavelet.dec_lo, wavelet.dec_hi
        taps = torch.tensor(banks[..., ::-1].copy(), device=device)
        last = torch.channels_last
        # Along x, channels are each wavelet's low pass, then each one's high pass.
        self.along_x = taps.reshape(TAPS, 1, 1, TAPS).to(memory_format=last)
        self.along_y = [bank.repeat(2, 1).reshape(TAPS, 1, TAPS, 1).to(memory_format=last) for bank in taps]
        # The last step of synthesis, as a convolution to runs of 16 pixels that also sums the wavelets.
        pixel, column = torch.meshgrid(
            *(torch.arange(n, device=device) for n in (16, TAPS - 1)), indexing="ij"
        )
        runs = F.pad(taps.reshape(TAPS, TAPS), (TAPS, TAPS))[:, pixel + 2 * TAPS - 2 - 2 * column]
        self.to_pixels = runs.transpose(0, 1)[:, :, None].contiguous(memory_format=last)
        # A level's low-pass image is split in the next, so it is not a coefficient.
        self.details = torch.tensor([0.0] * WAVELETS + [1.0] * WAVELETS, device=device).view(1, -1, 1, 1)

    def analyse(self, image: Tensor) -> list[Tensor]:
        """For each level, its low and its high pass along y, each [1, 16, rows, columns]."""
        coefficients, source = [], image[None, None]
        for level in range(LEVELS):
            if any(odd := [side % 2 for side in source.shape[-2:]]):
                source = F.pad(source, (0, odd[1], 0, odd[0]))
            groups = source.shape[1]
            rows = F.conv2d(source, self.along_x, stride=(1, 2), padding=(0, TAPS - 2), groups=groups)
            low, high = (
                F.conv2d(rows, bank, stride=(2, 1), padding=(TAPS - 2, 0), groups=TAPS)
                for bank in self.along_y
            )
            if level < LEVELS - 1:
                source = torch.cat([low[:, :WAVELETS]] * 2, dim=1)
                low.mul_(self.details)
            coefficients += [low, high]
        return coefficients

    def synthesise(self, coefficients: list[Tensor], shape: tuple[int, ...]) -> Tensor:
        """The adjoint of `analyse`, for coefficients that are zero where it leaves zeros."""
        rows = self._merge_rows(*coefficients[-2:])
        for level in reversed(range(LEVELS - 1)):
            low, high = coefficients[2 * level : 2 * level + 2]
            smooth = F.conv_transpose2d(rows, self.along_x, stride=(1, 2), padding=(0, TAPS - 2), groups=TAPS)
            smooth = smooth[..., : low.shape[-2], : low.shape[-1]]
            low[:, :WAVELETS] = smooth[:, :WAVELETS] + smooth[:, WAVELETS:]  # borrowed, to spare a copy
            rows = self._merge_rows(low, high)
            low.mul_(self.details)
        runs = F.conv2d(rows, self.to_pixels, stride=(1, 8), padding=(0, 8))
        return runs[0].permute(1, 2, 0).flatten(1)[: shape[0], 16 : 16 + shape[1]]

    def _merge_rows(self, low: Tensor, high: Tensor) -> Tensor:
        first, second = (
            F.conv_transpose2d(part, bank, stride=(2, 1), padding=(TAPS - 2, 0), groups=TAPS)
            for part, bank in zip((low, high), self.along_y, strict=True)
        )
        return first.add_(second)
