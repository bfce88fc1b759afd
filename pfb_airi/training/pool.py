"""Training inside the solver, on a pool of problems that are part of the way to their solution.

A training step takes a few problems, lets the network choose their shrinkage, and advances them by
one round of the solver. What matters is the image x that the solver would converge to, but one round
shows little of the poorly measured structure, which converges slowly and holds most of the error.
So each problem also keeps u, the derivative of the converged image's loss with respect to x. It obeys
u = dloss/dx + J'u, where J is the Jacobian of one iteration, and is iterated beside x.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from pfb_airi.core import Array
from pfb_airi.priors.compact import CompactNetwork
from pfb_airi.priors.constraints import Positive
from pfb_airi.priors.debiasing import revised_debias
from pfb_airi.priors.freezing import FREEZING_ROUNDS, IMPROVEMENT, weight_of_new_logits
from pfb_airi.priors.pedestal import haze_threshold, pedestal_threshold
from pfb_airi.priors.shrinkage import Shrinkage
from pfb_airi.solver.minor_cycle import Pair, run_round
from pfb_airi.training.loss import image_loss, refinement_loss, saturation_gradient, variance_gradients
from pfb_airi.training.replay import Replay
from pfb_airi.training.supply import Group, Order

# u loses this share in each iteration. A real run stops before its slowest structure has converged,
# so that structure must not count in full.
ADJOINT_LEAK = 0.007
SATURATION = 0.5  # the weight of `saturation_gradient`
DIVERGED = 1e3  # a problem starts again if its image grows to this many times the true peak
# What is zero in a new problem: images, and then numbers. `best_fit` is one over the smallest misfit.
IMAGES, NUMBERS = ("x", "x_before", "u", "u_before", "debias"), ("stalled_rounds", "best_fit")
Fields = dict[str, Tensor]  # each has a row for each problem: see `Supply.fill`, `IMAGES` and `NUMBERS`


def convolve(image: Tensor, spectrum: Tensor) -> Tensor:
    return torch.fft.irfft2(torch.fft.rfft2(image) * spectrum)


def _at_beam(image: Tensor, beam: Tensor) -> Tensor:
    """From flux in a pixel to flux in a Gaussian beam, whose standard deviation is `beam` pixels."""
    frequency = torch.fft.fftfreq(size := image.shape[-1], device=image.device).square()
    area = 2 * torch.pi * beam.square()
    return convolve(
        image, area * torch.exp(-torch.pi * area * (frequency[:, None] + frequency[: size // 2 + 1]))
    )


class Pool:
    """The problems of one group, and how far each has come.

    The network's gains are capped only in fine-tuning, since a capped gain has no gradient to learn from.
    The solver's debiasing and its penalty on a pedestal wait for fine-tuning too, and its threshold against
    haze waits for the `faint_cases`. Faint pixels are then judged as they were just before that
    threshold, or the network would learn to undo it.
    """

    def __init__(
        self, group: Group, fine_tuning: bool, device: torch.device, faint_cases: bool = False
    ) -> None:
        self.group, self.schedule, self.fine_tuning, self.device = group, group.schedule, fine_tuning, device
        self.faint_cases, zeros = faint_cases, partial(torch.zeros, device=device)
        self.given: Fields = {}
        self.progress = {name: zeros(group.places, 1, group.size, group.size) for name in IMAGES}
        self.progress |= {name: zeros(group.places, 1, 1, 1) for name in NUMBERS}
        self.rounds = zeros(group.places, 1, 1, 1)  # that each problem has had
        self.logits: list[Tensor] = []  # each problem's running mean, with the channels last
        self.typical_gradient = zeros(())
        self.chosen, self.variance_weight = zeros(group.batch, dtype=torch.int64), zeros(())
        self.replay = Replay[tuple[Tensor, Tensor]](device)

    def renew(self, order: Order, new: dict[str, Array]) -> None:
        """Take in an order's new problems, and choose its batch."""
        self.chosen.copy_(torch.from_numpy(order.places), non_blocking=True)
        places = torch.from_numpy(order.renewed).to(self.device, non_blocking=True)
        self.rounds.index_fill_(0, places, 0)
        for name, values in new.items():
            if name not in self.given:
                self.given[name] = torch.zeros(self.group.places, *values.shape[1:], device=self.device)
            self.given[name].index_copy_(
                0, places, torch.from_numpy(values).to(self.device, non_blocking=True)
            )

    def _batch(self) -> Fields:
        rounds = self.rounds[self.chosen]
        batch = {name: values[self.chosen] for name, values in self.given.items()}
        batch |= {name: values[self.chosen].where(rounds > 0, 0) for name, values in self.progress.items()}
        fall = (rounds * math.log(self.schedule.continuation_decay)).exp()
        return batch | {"rounds": rounds, "level": (batch["first_level"] * fall).clamp(min=1)}

    def _advance(self, batch: Fields, shrinkage: Shrinkage, dirty: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One round of x and of u.

        Returns the losses, the images that they are of, and the new x after a gradient step.
        """
        images, u, u_before = Pair(batch["x"], batch["x_before"]), batch["u"], batch["u_before"]
        signal, momenta, positive = batch["signal"], [batch["momentum"]] * self.schedule.round, Positive()
        with torch.no_grad():
            threshold = shrinkage.threshold
            if self.faint_cases:
                haze = haze_threshold(shrinkage.keep, batch["psf_rms"], batch["level"])
                threshold = threshold + haze * batch["level"]
            run_round(
                images,
                lambda image: dirty - convolve(image, signal),
                lambda image: positive.shrink(shrinkage.filtered(image), threshold),
                momenta,
                self.schedule,
            )
            x, x_before, unmeasured = images.planes, images.previous, 1 - signal
            noisy = convolve(x, unmeasured).add_(dirty)
            judged = x
            if self.faint_cases:
                filtered = shrinkage.filtered(noisy)
                taken = (filtered - shrinkage.threshold).relu_() - (filtered - threshold).relu_()
                judged = x + taken.relu_() * (x < batch["level"])
        result, sky, level = judged.clone().requires_grad_(), batch["sky"], batch["level"]
        dirty_error = convolve(result - sky, signal) / batch["noise_rms"]
        beam_error = _at_beam(result - sky, batch["beam"]) / batch["flux_noise"]
        loss = image_loss(result, sky, level, dirty_error, beam_error)
        if self.fine_tuning:
            loss = loss + refinement_loss(result / level, sky / level, batch["flux_noise"])
        (source,) = torch.autograd.grad(loss.sum(), result)
        with torch.no_grad():
            passed = shrinkage.keep * (judged > 0) * (1 - ADJOINT_LEAK / batch["conditioning"])
            ahead = 1 + batch["momentum"]
            for _ in momenta:
                back = shrinkage.smooth(passed * u_before.lerp(u, ahead))
                u, u_before = convolve(back, unmeasured).add_(source), u
        batch |= {"x": x, "x_before": x_before, "u": u, "u_before": u_before}
        return loss.detach(), judged, noisy

    def _weight(self, batch: Fields, step: Tensor) -> Tensor:
        """Of each problem's new logits, as `Freezing` sets it."""
        fit, final = 1 / torch.linalg.vector_norm(step, dim=(1, 2, 3), keepdim=True), batch["level"] == 1
        batch["stalled_rounds"] += final & (IMPROVEMENT * fit <= batch["best_fit"])
        batch["best_fit"] = fit.maximum(batch["best_fit"]) * final
        return torch.as_tensor(weight_of_new_logits(batch["stalled_rounds"].clamp(max=FREEZING_ROUNDS)))

    def _averaged(self, logits: list[Tensor], rounds: Tensor, weight: Tensor) -> list[Tensor]:
        """Each problem's running mean of the logits, as the solver keeps it."""
        parts, means = [part.detach().movedim(1, -1) for part in logits], []
        self.logits = self.logits or [part.new_zeros(self.group.places, *part.shape[1:]) for part in parts]
        for part, kept in zip(parts, self.logits, strict=True):
            kept[self.chosen] = mean = kept[self.chosen].lerp_(part, weight).where(rounds > 0, part)
            means.append(mean.movedim(-1, 1))
        return means

    def _clipped(self, gradients: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Limit each problem's gradient, since a few are huge. Also says which problems have one at all."""
        norms = [torch.linalg.vector_norm(part, dim=(1, 2, 3), keepdim=True) for part in gradients]
        norm = torch.linalg.vector_norm(torch.stack(norms), dim=0).nan_to_num(0, 0)
        middle, typical = norm.flatten().sort().values[(len(norm) - 1) // 2], self.typical_gradient
        typical.copy_(typical.lerp(middle, 0.02).where(typical > 0, middle))
        scale = (norm > 0) / (norm.maximum(typical + 1e-12) * len(norm) ** 0.5)
        return [part.nan_to_num_(0, 0, 0).mul_(scale) for part in gradients], norm > 0

    def _step(self, network: CompactNetwork, low_precision: bool) -> tuple[Tensor, Tensor]:
        batch = self._batch()
        level = batch["level"]
        dirty = batch["dirty"] + (level - 1) * batch["sidelobes"]
        model, step = batch["x"] / level, (dirty - convolve(batch["x"], batch["signal"])) / level
        stepped = model + step
        logits = network(stepped, step, batch["conditions"], level.flatten(), low_precision, self.fine_tuning)
        weight = self._weight(batch, step)
        leaves = [part.requires_grad_() for part in self._averaged(logits, batch["rounds"], weight)]
        shrinkage = Shrinkage.from_logits(leaves, level)
        if self.fine_tuning:
            debias = revised_debias(batch["debias"], model, stepped, 1.0, batch["noise_rms"], weight)
            batch["debias"] = debias = debias * (level == 1)
            extra = pedestal_threshold(model, *batch["pedestal"].split(1, dim=1)) - debias * shrinkage.keep
            shrinkage = replace(shrinkage, threshold=shrinkage.threshold + extra * level)
        loss, judged, noisy = self._advance(batch, shrinkage, dirty)

        unclipped = shrinkage.filtered(noisy) - shrinkage.threshold
        # Pixels just under the threshold get a gradient too. Otherwise the network could never learn
        # to keep emission that it now removes.
        alive = torch.where(judged > 0, 1.0, 0.5 * torch.exp(unclipped.detach().clamp(max=0) / (0.3 * level)))
        gradients = torch.autograd.grad(unclipped, leaves, batch["u"] * alive / batch["conditioning"])
        totals, usable = self._clipped(gradients)
        unit = (8 * model.numel()) ** -0.5  # gives noise of unit variance in every logit a norm of about 1
        for total, steadying in zip(
            totals, variance_gradients(leaves[:-1], batch["sky"] / level), strict=False
        ):
            total.addcmul_(steadying, self.variance_weight, value=unit)
        for total, part in zip(totals, logits, strict=True):
            total.add_(saturation_gradient(part.detach()), alpha=SATURATION * unit)
        torch.autograd.backward(logits, totals)

        found, true = (batch[name].amax((1, 2, 3), keepdim=True) for name in ("x", "sky"))
        usable &= found < DIVERGED * (true + level * batch["flux_noise"])
        self.rounds[self.chosen] = (batch["rounds"] + 1) * usable
        for name, values in self.progress.items():
            values[self.chosen] = batch[name]
        return loss.nanmean(), stepped

    def step(
        self, network: CompactNetwork, low_precision: bool, variance_weight: float
    ) -> tuple[Tensor, Tensor]:
        """Advance the chosen batch, and add its gradient to the network's.

        `variance_weight` multiplies `variance_gradients`. Returns the loss, and the network's input in
        units of the current noise level.
        """
        self.variance_weight.fill_(variance_weight)
        return self.replay(partial(self._step, network, low_precision))
