"""A compact network in each of the eight orientations of a square.

Their errors differ, so using them in turn makes those partly cancel in the running mean of the logits.
Mirroring the weights gives what mirroring the image would, and costs nothing.
"""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor

from pfb_airi.priors import frame
from pfb_airi.priors.compact import CompactNetwork

ORIENTATIONS = 8
_FLIPS = [(), (2, 3), (2,), (3,), (2,), (3,), (), (2, 3)]  # any four in a row are well mixed


def mirror(images: Tensor, turn: int) -> Tensor:
    """Orientation `turn` of images or kernels, [.., .., y, x]."""
    return (images.mT if turn & 2 else images).flip(_FLIPS[turn])


def unmirror(images: Tensor, turn: int) -> Tensor:
    """The inverse of `mirror`."""
    flipped = images.flip(_FLIPS[turn])
    return flipped.mT if turn & 2 else flipped


def _exchange(kernels: Tensor, turn: int) -> Tensor:
    """The signed permutation that takes a set of kernels to their mirror images."""
    kernels = F.normalize(kernels.flatten(1)).view(kernels.shape)
    overlap = torch.einsum("aixy,bixy->ab", mirror(kernels, turn), kernels)
    return overlap.round() * (overlap.abs() > 0.999)


@torch.no_grad()
def mirrored(network: CompactNetwork, turn: int) -> CompactNetwork:
    """A network that takes `mirror(image)` to the mirror image of what `network` chooses for `image`."""
    network = copy.deepcopy(network)
    weights, cpu = dict(network.named_parameters()), torch.device("cpu")
    signed, pixels = _exchange(frame.filters(cpu), turn), _exchange(torch.eye(4).view(4, 1, 2, 2), turn)
    unsigned = signed.abs()

    def reorder(name: str, axis: int, *blocks: Tensor) -> None:
        weight = weights[name].movedim(axis, -1)
        weight.copy_(weight @ torch.block_diag(*blocks).to(weight.device))

    for name, weight in weights.items():
        if name.endswith("weight") and weight.ndim == 4:
            weight.copy_(mirror(weight, turn))
    reorder("levels.0.from_finer.weight", 1, pixels)
    for name in ("pixels.weight", "pixels.bias"):
        reorder(name, 0, pixels, pixels)
    for level in range(frame.LEVELS):
        reorder(f"levels.{level}.read.weight", 1, signed, unsigned, signed)
        reorder(f"levels.{level}.channel_context.weight", 1, unsigned, unsigned)
        for name, axis in (("write.weight", 0), ("write.bias", 0), ("slope", 0), ("channel_slope", 1)):
            reorder(f"levels.{level}.{name}", axis, unsigned)
    return network
