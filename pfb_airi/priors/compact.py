"""The compact denoiser: a network that chooses, place by place, how much to shrink."""

import math
from contextlib import nullcontext
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pfb_airi.operators.coverage import FEATURES
from pfb_airi.priors import frame
from pfb_airi.priors.conditions import CONDITIONS
from pfb_airi.priors.constraints import Positive
from pfb_airi.priors.frame import LEVELS
from pfb_airi.priors.shrinkage import Shrinkage

MOST_REMOVED = 20.0  # in noise levels: the most that a gain may remove from the image that it was set for
DENOISING_ROUNDS = 3
LOG_CHANNEL_NOISE = -0.7  # of a typical coefficient of unit white noise


def _signed_log(values: Tensor) -> tuple[Tensor, Tensor]:
    magnitude = values.abs().log1p()
    return magnitude.copysign(values.detach()), magnitude


def _cap(logits: Tensor, magnitude: Tensor, log_unit: Tensor | float = 0.0) -> None:
    """Without this, one wrong gain on a very bright source undoes the fit and provokes the next."""
    logits.clamp_(max=(math.log(MOST_REMOVED) - log_unit) - magnitude.detach())


class _Level(nn.Module):
    """One resolution of the U-Net: it reads that level's coefficients and writes their gains."""

    def __init__(self, width: int, finer: int, coarser: int) -> None:
        super().__init__()
        self.read = nn.Conv2d(3 * frame.CHANNELS, width, 1)
        self.from_finer = nn.Conv2d(finer, width, 2, stride=2) if finer else nn.Conv2d(4, width, 3, padding=1)
        self.encode = nn.Conv2d(width, width, 3, padding=1)
        self.from_coarser = nn.Conv2d(coarser, width, 1) if coarser else None
        self.decode = nn.Conv2d(width, width, 3, padding=1)
        self.mix = nn.Conv2d(width, width, 1)
        self.write = nn.Conv2d(width, frame.CHANNELS, 1)
        self.slope = nn.Parameter(torch.full((frame.CHANNELS, 1, 1), -0.25))
        self.context = nn.Linear(64, 2 * width)
        self.channel_context = nn.Linear(2 * frame.CHANNELS, 2 * width, bias=False)
        self.channel_context.weight.data *= 0.3
        self.channel_slope = nn.Parameter(torch.zeros(2, frame.CHANNELS, 1, 1))


class CompactNetwork(nn.Module):
    """A U-Net from an image, in units of its noise level, to the logits of a `Shrinkage`.

    It sees logarithms and sets relative gains, so one network spans any dynamic range, and low
    precision inside it does not limit the precision of the image. If `whitened`, it sees each channel
    of the frame in units of that channel's own noise, so that significance looks alike in any observation.
    """

    architecture = "compact"
    multiple = 2**LEVELS  # of the image's sides and of a facet's position
    reach = 64  # pixels beyond a facet that its logits depend on

    def __init__(self, width: int = 32, whitened: bool = True) -> None:
        super().__init__()
        self.width, self.whitened = width, whitened
        widths = [0, width, 2 * width, 2 * width, 2 * width, 0]
        self.levels = nn.ModuleList(_Level(widths[j + 1], widths[j], widths[j + 2]) for j in range(LEVELS))
        self.context = nn.Sequential(nn.Linear(FEATURES + 2, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU())
        self.pixels = nn.Conv2d(width, 8, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self,
        image: Tensor,
        step: Tensor,
        conditions: Tensor,
        continuation: Tensor,
        low_precision: bool = False,
        capped: bool = True,
    ) -> list[Tensor]:
        """Logits for each level's gains, then for the pixels' own shrinkage and threshold.

        `image` is the noisy image, [B, 1, H, W], and `step` the gradient step that led to it: for
        plain denoising, the image itself. `conditions`, [B, CONDITIONS], describe the observation,
        and `continuation`, [B], is the noise level in use over the final one.
        """
        stage = torch.stack([continuation.log10() / 2, 1 - 1 / continuation], dim=1)
        context = self.context(torch.cat([conditions[:, :FEATURES], stage], dim=1))
        by_level = conditions[:, FEATURES:].view(-1, LEVELS, 2, frame.CHANNELS, 1, 1).unbind(1)
        kind = torch.bfloat16 if low_precision else torch.float32
        precision = partial(torch.autocast, image.device.type, kind) if low_precision else nullcontext
        hidden = pixels = F.pixel_unshuffle(_signed_log(image)[0], 2).to(
            kind, memory_format=torch.channels_last
        )
        encoded = []
        for level, channels in zip(self.levels, by_level, strict=True):
            assert isinstance(level, _Level)
            coefficients = [frame.analyse(image), frame.analyse(step)]
            image, step = (part[:, :1].contiguous() for part in coefficients)
            log_unit = (channels[:, 0] + LOG_CHANNEL_NOISE) * self.whitened
            scale = (-log_unit).exp().to(kind)
            (signed, magnitude), (change, _) = (_signed_log(part.to(kind) * scale) for part in coefficients)
            biases = level.context(context) + level.channel_context(channels.flatten(1))
            early, late = biases.to(kind)[..., None, None].chunk(2, dim=1)
            with precision():
                read = level.read(torch.cat([signed, magnitude, change], dim=1))
                hidden = F.silu(read.add_(level.from_finer(hidden)).add_(early))
                hidden = hidden + F.silu(level.encode(hidden))
            encoded.append((level, hidden, magnitude, late, channels, log_unit))
        logits = []
        for level, skip, magnitude, late, channels, log_unit in reversed(encoded):
            with precision():
                if level.from_coarser is not None:
                    hidden = F.interpolate(level.from_coarser(hidden), scale_factor=2).add_(skip)
                hidden = hidden + F.silu(level.decode(hidden).add_(late))
                hidden = hidden + F.silu(level.mix(hidden))
            features = hidden.float()
            logits.append(level.write(features).addcmul_(magnitude, level.slope, value=4))
            logits[-1].add_(4 * (channels * level.channel_slope).sum(1) - log_unit)
            if capped:
                _cap(logits[-1], magnitude, log_unit)
        own = self.pixels(features).sub_(magnitude[:, :1] + (log_unit[:, :1] + 3))
        if capped:
            _cap(own[:, :4], pixels.abs().float())
        return [*reversed(logits), own]

    def denoise(self, image: Tensor, noise_level: float) -> Tensor:
        """Remove white noise from a batch of images.

        This is the solver with H = I, where a round is one application of the denoiser. Only the
        last is differentiated.
        """
        scaled, estimate = image / noise_level, torch.zeros_like(image)
        context = image.new_zeros(len(image), CONDITIONS), image.new_ones(len(image))
        for _ in range(DENOISING_ROUNDS):
            logits = self(scaled, scaled - estimate.detach() / noise_level, *context)
            shrinkage = Shrinkage.from_logits(logits, noise_level)
            estimate = Positive().shrink(shrinkage.filtered(image), shrinkage.threshold)
        return estimate
