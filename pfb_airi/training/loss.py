"""What training minimises."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from pfb_airi.priors import frame

BEAM_WEIGHT = 1.0
USEFUL_LOGITS = -15.0, 4.0  # beyond these, a gain is as good as 0 or 1


def _mean(images: Tensor) -> Tensor:
    return images.mean((1, 2, 3), keepdim=True)


def _log_power(error: Tensor, floor: float | Tensor) -> Tensor:
    return torch.log(_mean(error.square()) + floor**2)


def _local_loss(error: Tensor, truth: Tensor) -> Tensor:
    """The mean logarithm of the error in small windows, where there is emission."""
    power, brightness = (F.avg_pool2d(part, 12, 8, 2) for part in (error.square(), truth))
    weight = torch.log1p(brightness).clamp(max=3) + 0.05
    return _mean(weight * torch.log(power + 0.1)) / (_mean(weight) + 0.1)


def image_loss(
    image: Tensor, truth: Tensor, level: Tensor, dirty_error: Tensor, beam_error: Tensor
) -> Tensor:
    """The loss of each image of a batch, [B, 1, 1, 1]; images are in units of the final noise level.

    Each term is the logarithm of an error, so that a gain of 1 dB counts alike in every problem. In order:

    - the error of the pixels, which bright structure dominates;
    - the same in small windows, so that each source counts;
    - the error of the logarithm of the image, for faint structure;
    - the error convolved with the PSF, over the image's rms noise, for the bias of compact sources;
    - the error at the restoring beam, in the same unit, which is what a restored image shows;
    - the errors of two smoothed images, for the flux of haloes and against a pedestal.
    """
    # Errors under 3% earn nothing more. A network could reach those only by learning the peculiarities
    # of the simulated skies, which real ones do not share.
    loss = _log_power(image - truth, 0.1 * level + 0.03 * _mean(truth.square()).sqrt())
    loss = loss + 2 * _local_loss((image - truth) / level, truth / level)
    loss = loss + 1.5 * _log_power(torch.log1p(image / level) - torch.log1p(truth / level), 0.03)
    loss = loss + 0.8 * _log_power(dirty_error, 0.2 * level)
    loss = loss + BEAM_WEIGHT * _log_power(beam_error, 0.15 * level)
    knee = level
    for _ in range(2):
        image, truth, knee = F.avg_pool2d(image, 6, 4, 1), F.avg_pool2d(truth, 6, 4, 1), knee / 2
        error = torch.sqrt(image / knee + 1) - torch.sqrt(truth / knee + 1)
        loss = loss + torch.log(_mean(torch.sqrt(error**2 + 1e-5)) + 0.005)
    return loss


def _aperture(image: Tensor, side: int) -> Tensor:
    rows = F.avg_pool2d(image, (side, 1), 1, (side // 2, 0), divisor_override=1)
    return F.avg_pool2d(rows, (1, side), 1, (0, side // 2), divisor_override=1)


def _photometry_loss(image: Tensor, truth: Tensor) -> Tensor:
    """The relative error in faint compact sources' fluxes; images are in units of a flux's error.

    A least-squares estimate of such a source is too faint, because most peaks of that height are noise
    on a fainter source (Eddington bias). This term asks for the right flux where a source really is.
    """
    flux = _aperture(truth, 7)
    compact = flux > 0.75 * _aperture(truth, 15)
    weight = compact * torch.sigmoid(2 * (flux - 5)) / (1 + (flux / 20) ** 2)
    error = (_aperture(image, 7) - flux).abs() / flux.clamp(min=1)
    return _mean(weight * error) / (_mean(weight) + 0.005)


def refinement_loss(image: Tensor, truth: Tensor, point_noise: Tensor) -> Tensor:
    """What fine-tuning adds to `image_loss`. Images and `point_noise`, a flux's error, are in noise levels.

    The terms are for the fluxes of faint sources, for false emission at a twentieth of the noise level,
    and for the small errors of bright point sources that `image_loss` ignores.
    """
    loss = 10 * _photometry_loss(image / point_noise, truth / point_noise)
    loss = loss + 3 * _log_power(torch.log1p(20 * image) - torch.log1p(20 * truth), 0.1)
    return loss + 0.5 * _log_power(image - truth, 0.1)


def variance_gradients(logits: list[Tensor], truth: Tensor) -> Iterator[Tensor]:
    """Gradients that move each gain towards that of a Wiener filter for the true sky.

    For such a filter, exp(logit) is the inverse variance of the true coefficient. These are the gradients
    of that coefficient's likelihood under Student's t distribution. Every logit gets one, and they vary
    little between steps, so they steady the training.
    """
    for part in logits:
        coefficients = frame.analyse(truth)
        truth = coefficients[:, :1].contiguous()
        ratio = (frame.CHANNELS / 4 * coefficients.square() + 0.3) * part.detach().clamp(max=30).exp()
        yield 5 * ratio / (4 + ratio) - 1


def saturation_gradient(logits: Tensor) -> Tensor:
    """Moves logits back into `USEFUL_LOGITS`. Outside it the loss is flat, so they would grow for ever."""
    return (logits - logits.clamp(*USEFUL_LOGITS)).clamp_(-3, 3)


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
