"""A multi-scale tight frame of directional derivatives, and linear shrinkage in it.

Each level cuts the image into windowed 4x4 patches at stride 2 and expands them in orthogonal
polynomials: channel 0 is the local mean, which feeds the next level, and the others are
derivatives of order 1 to 6 in several directions. The frame W satisfies W'W <= I, so for any
gains g in [0, 1] the map z -> z - W'(g Wz) is symmetric with eigenvalues in [0, 1].
"""

from collections.abc import Sequence
from functools import cache
from math import comb

import numpy as np
import torch
import torch.nn.functional as F
from scipy import fft
from torch import Tensor

from pfb_airi.core import Array

LEVELS = 4
DIRECTIONS = (1, 4, 6, 6, 4, 2, 1)  # filters for each order of derivative
CHANNELS = sum(DIRECTIONS)
STRIP_PIXELS = 2**17  # per thread: a strip's coefficients then stay in the processor's cache


@cache
def filters(device: torch.device) -> Tensor:
    """The analysis filters, [CHANNELS, 1, 4, 4]."""
    window = np.sqrt(np.array([1, 3, 3, 1]) / 4)  # its squares sum to 1 at stride 2
    basis, triangle = np.linalg.qr(window[:, None] * np.vander(np.arange(4) - 1.5, increasing=True))
    polynomials = (basis * np.sign(np.diag(triangle))).T * window
    parts = []
    for order, count in enumerate(DIRECTIONS):
        powers = [power for power in range(4) if 0 <= order - power < 4]
        angles = np.pi * (np.arange(count) + (0.5 if order > 3 else 0)) / count
        steering = np.stack(
            [comb(order, p) ** 0.5 * np.cos(angles) ** p * np.sin(angles) ** (order - p) for p in powers],
            axis=1,
        )
        if count == len(powers):
            steering = np.eye(count)
        left, _, right = np.linalg.svd(steering, full_matrices=False)
        separable = np.stack([np.outer(polynomials[order - p], polynomials[p]) for p in powers])
        parts.append(np.tensordot(left @ right, separable, 1))
    weights = torch.tensor(np.concatenate(parts)[:, None], dtype=torch.float32, device=device)
    return weights.to(memory_format=torch.channels_last)


def analyse(image: Tensor, padding: tuple[int, int] = (1, 1)) -> Tensor:
    """One level's coefficients: [B, 1, H, W] -> [B, CHANNELS, H/2, W/2], channels last."""
    return F.conv2d(image, filters(image.device), stride=2, padding=padding)


@cache
def _block_filters(device: torch.device) -> Tensor:
    """The adjoint as a convolution from coefficients to blocks of 2 x 8 pixels, [16, CHANNELS, 2, 6].

    Sixteen outputs fill a vector register; a transposed convolution to one channel is 5 times slower.
    """
    padded = F.pad(filters(device)[:, 0], (9, 9))
    row, column, cell_row, cell_column = torch.meshgrid(
        *(torch.arange(n, device=device) for n in (2, 8, 2, 6)), indexing="ij"
    )
    blocks = padded[:, row + 2 - 2 * cell_row, column + 12 - 2 * cell_column]
    return blocks.flatten(1, 2).transpose(0, 1).contiguous(memory_format=torch.channels_last)


def _local_mean(padded: Tensor) -> Tensor:
    """Channel 0 of unpadded `analyse`, without the cost of the others."""
    rows = torch.add(
        padded[..., :-3:2, :] + padded[..., 3::2, :], padded[..., 1:-2:2, :] + padded[..., 2:-1:2, :], alpha=3
    )
    return torch.add(rows[..., :-3:2] + rows[..., 3::2], rows[..., 1:-2:2] + rows[..., 2:-1:2], alpha=3).div_(
        32
    )


def shrink(image: Tensor, gains: Sequence[Tensor]) -> Tensor:
    """W'(g Wz): what the gains remove from an image [B, 1, H, W].

    `gains[j]` is shaped like level j's coefficients. The gain on the local mean counts at the last
    level only; elsewhere the next level decides what is removed from it.
    """
    batch, _, height, width = image.shape
    padded = F.pad(image, (1, 1, 1, 1))
    rows = height // 2
    if image.device.type == "cpu":
        rows = min(rows, max(8, STRIP_PIXELS * torch.get_num_threads() // (2 * width)))
    whole = analyse(padded, padding=(0, 0)) if rows == height // 2 else None
    coarse = None
    if len(gains) > 1:
        coarse = shrink(_local_mean(padded) if whole is None else whole[:, :1].contiguous(), gains[1:])
    removed = image.new_zeros(batch, height // 2 + 1, 2, -(-width // 8), 8)
    for start in range(0, height // 2, rows):
        pixels, cells = slice(2 * start, 2 * (start + rows) + 2), slice(start, start + rows)
        coefficients = analyse(padded[:, :, pixels], padding=(0, 0)) if whole is None else whole
        coefficients = coefficients.mul_(gains[0][:, :, cells])
        if coarse is not None:
            coefficients[:, :1] = coarse[:, :, cells]
        if width % 8:
            coefficients = F.pad(coefficients, (0, -width % 8 // 2))
        blocks = F.conv2d(coefficients, _block_filters(image.device), stride=(1, 4), padding=1)
        removed[:, start : start + rows + 1].add_(blocks.unflatten(1, (2, 8)).permute(0, 3, 1, 4, 2))
    return removed.view(batch, 1, height + 2, -1)[..., 1:-1, :width]


@cache
def _power_spectra(cells: int) -> Array:
    return np.abs(fft.fft2(filters(torch.device("cpu"))[:, 0].numpy(), (cells, cells))) ** 2


def channel_means(spectrum: Array) -> Array:
    """The mean of a square spectrum in FFT order, weighted by each channel's power: [LEVELS, CHANNELS]."""
    spectra, power, means = np.stack([spectrum, np.ones_like(spectrum)]), _power_spectra(len(spectrum)), []
    for _ in range(LEVELS):
        weighted, total = np.einsum("sij,cij->sc", spectra, power)
        means.append(weighted / total)
        half = power.shape[-1] // 2
        spectra = (spectra * power[0]).reshape(2, 2, half, 2, half).mean((1, 3))  # as a stride of 2 aliases
        power = power[:, ::2, ::2]
    return np.array(means)
