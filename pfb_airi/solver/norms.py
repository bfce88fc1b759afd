"""The size of a stack of images."""

import math

import torch
from torch import Tensor


def rms(images: Tensor) -> float:
    return float(torch.linalg.vector_norm(images)) / math.sqrt(images.numel())
