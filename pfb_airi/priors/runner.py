"""Running a shelf's network on a whole image, on the devices at hand."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pfb_airi.core import Array
from pfb_airi.priors.compact import CompactNetwork
from pfb_airi.priors.facets import over_facets
from pfb_airi.priors.mirrors import ORIENTATIONS, mirror, mirrored, unmirror
from pfb_airi.priors.shelf import Member

COMPACT_FACET, DNCNN_FACET = 1408, 512  # a few hundred MB of activations in each case


@dataclass(frozen=True)
class Hardware:
    devices: Sequence[torch.device]
    low_precision: bool = False
    facet_size: int | None = None


class Runner:
    """One member, with a copy of its network on each device."""

    def __init__(self, member: Member, hardware: Hardware) -> None:
        self.member, self.hardware = member, hardware
        self.networks: dict[torch.device, Any] = {}
        for device in hardware.devices:
            network = member.load()
            if isinstance(network, nn.Module):
                network.to(device).requires_grad_(False)
            self.networks[torch.empty(0, device=device).device] = network
        self.mirrored_networks: dict[int, dict[torch.device, CompactNetwork]] = {}  # by orientation
        self.compact = isinstance(network, CompactNetwork)
        self.reach, self.multiple = network.reach, network.multiple

    def padded(self, image: Tensor) -> Tensor:
        """[y, x] -> [1, 1, H, W], with sides that the network takes."""
        rows, columns = (-side % self.multiple for side in image.shape)
        return (F.pad(image, (0, columns, 0, rows)) if rows or columns else image)[None, None]

    def _facets(self, function: Callable[..., list[Tensor]], *images: Tensor) -> list[Tensor]:
        devices = self.hardware.devices
        share = math.ceil(max(images[0].shape) / math.ceil(math.sqrt(len(devices)))) + self.multiple
        size = self.hardware.facet_size or min(COMPACT_FACET if self.compact else DNCNN_FACET, share)
        return over_facets(function, images, size, self.reach, self.multiple, devices)

    def denoise(self, noise_level: float, image: Tensor, turn: int = 0) -> Tensor:
        """s D(x / s), for a network that was trained at one noise level. It sees orientation `turn`."""
        scale, image = noise_level / self.member.noise_level, mirror(image, turn).contiguous()
        (result,) = self._facets(lambda facet: [self.networks[facet.device](facet / scale) * scale], image)
        return unmirror(result, turn).contiguous()

    def logits(
        self,
        stepped: Tensor,
        model: Tensor,
        noise_level: float,
        conditions: Array,
        continuation: float,
        turn: int = 0,
    ) -> list[Tensor]:
        """A compact network's choice for a model, [y, x], and the gradient step from it.

        The network takes another orientation at each `turn`. There are ten logits for each pixel, so they
        are kept in half precision, which holds a gain to within a percent.
        """
        turn %= ORIENTATIONS
        if turn not in self.mirrored_networks:
            self.mirrored_networks[turn] = {
                device: mirrored(network, turn) for device, network in self.networks.items()
            }
        networks = self.mirrored_networks[turn]

        def choose(image: Tensor, before: Tensor) -> list[Tensor]:
            context = torch.from_numpy(conditions)[None].to(image.device), image.new_full((1,), continuation)
            step = (image - before).div_(noise_level)
            logits = networks[image.device](image / noise_level, step, *context, self.hardware.low_precision)
            return [part.half() for part in logits]

        return self._facets(choose, self.padded(stepped), self.padded(model))
