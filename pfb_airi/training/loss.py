"""What training minimises."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from pfb_airi.priors import frame


def _log_power(error: Tensor, floor: float | Tensor) -> Tensor:
    return torch.log(error.square().mean((1, 2, 3), keepdim=True) + floor**2)


def image_loss(image: Tensor, truth: Tensor, level: Tensor, dirty_error: Tensor, fine_tuning: bool) -> Tensor:
    """The loss of each image of a batch, [B, 1, 1, 1]; images are in units of the final noise level.

    Terms are logarithms, so a decibel counts alike in every problem: the linear error (bright
    structure), the error after a logarithmic stretch (faint structure), the error that the data can
    see, and errors of block averages (the flux of faint sources and haloes, and no pedestal).
    """
    loss = _log_power(image - truth, 0.1 * level)
    loss = loss + 1.5 * _log_power(torch.log1p(image / level) - torch.log1p(truth / level), 0.03)
    # Fine-tuning weighs the fit to the data more, which takes the bias out of compact sources' fluxes.
    weight, floor = (0.9, 0.02) if fine_tuning else (0.3, 0.05)
    loss = loss + weight * _log_power(dirty_error, floor * level)
    knee = level
    for _ in range(2):
        image, truth, knee = F.avg_pool2d(image, 6, 4, 1), F.avg_pool2d(truth, 6, 4, 1), knee / 2
        error = torch.sqrt(image / knee + 1) - torch.sqrt(truth / knee + 1)
        loss = loss + torch.log(torch.sqrt(error**2 + 1e-5).mean((1, 2, 3), keepdim=True) + 0.005)
    return loss


def variance_gradients(logits: list[Tensor], truth: Tensor) -> Iterator[Tensor]:
    """Gradients towards Wiener gains, whose odds are the inverse variance of the true coefficient.

    They are those of a Student likelihood. Dense and quiet, they speed up the start of training.
    """
    for part in logits:
        coefficients = frame.analyse(truth)
        truth = coefficients[:, :1].contiguous()
        ratio = (frame.CHANNELS / 4 * coefficients.square() + 0.3) * part.detach().clamp(max=30).exp()
        yield 5 * ratio / (4 + ratio) - 1


def jacobian_norms(
    denoiser: Callable[[Tensor], Tensor], images: Tensor, steps: int, generator: torch.Generator
) -> Tensor:
    """The norm of the Jacobian of 2 D - I at each image, by power iteration. It can be differentiated.

    D is firmly non-expansive where it is at most 1.
    """
    images = images.detach().requires_grad_()
    reflected = 2 * denoiser(images) - images
    vector = torch.randn(images.shape, generator=generator).to(images.device)
    for step in range(steps):
        vector = (
            vector / vector.square().sum((1, 2, 3), keepdim=True).sqrt().clamp(min=1e-30)
        ).requires_grad_()
        (pulled,) = torch.autograd.grad(reflected, images, vector, create_graph=True)
        if step < steps - 1:
            (vector,) = torch.autograd.grad(pulled, vector, pulled.detach(), retain_graph=True)
    return pulled.square().sum((1, 2, 3)).sqrt()
