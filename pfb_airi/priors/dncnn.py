"""The network of the AIRI papers."""

import torch
from torch import Tensor, nn


class DnCNN(nn.Module):
    """3x3 convolutions with a skip from input to output, for images of peak 1 and one noise level."""

    architecture = "dncnn"
    multiple = 1

    def __init__(self, width: int = 64, depth: int = 20) -> None:
        super().__init__()
        self.width, self.reach = width, depth
        channels = [1, *[width] * (depth - 1), 1]
        # With no biases D(0) = 0, and D(s x) = s D(x) for s > 0.
        self.layers = nn.ModuleList(
            nn.Conv2d(a, b, 3, padding=1, bias=False) for a, b in zip(channels, channels[1:], strict=False)
        )
        for layer in self.layers:
            assert isinstance(layer, nn.Conv2d)
            nn.init.kaiming_normal_(layer.weight)
            if layer.out_channels == 1:
                layer.weight.data *= 1e-3  # start near the identity

    def forward(self, image: Tensor) -> Tensor:
        hidden = image
        for layer in self.layers[:-1]:
            hidden = nn.functional.leaky_relu(layer(hidden))
        return torch.relu(image + self.layers[-1](hidden))

    def denoise(self, image: Tensor, noise_level: float) -> Tensor:
        return self(image)
