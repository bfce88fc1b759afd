"""Training inside the solver, on a pool of problems that are part of the way to their solution.

A step takes a few problems, lets the network choose their shrinkage, and advances them by one
round. Back-propagating through that round alone would miss the slow modes, which hold most of the
error. So each problem also carries its adjoint u = dloss/dx + J'u, which is advanced beside it and
tends to the gradient at the fixed point.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pfb_airi.algorithms import AIRI
from pfb_airi.priors.compact import CompactNetwork
from pfb_airi.priors.constraints import Positive
from pfb_airi.priors.freezing import DAMPING
from pfb_airi.priors.shrinkage import Shrinkage
from pfb_airi.solver.minor_cycle import damp_small_scale_momentum, run_round
from pfb_airi.solver.schedule import conditioning
from pfb_airi.training.loss import image_loss, refinement_loss, saturation_gradient, variance_gradients
from pfb_airi.training.problems import Sampling, SkyMaker, draw_problem

SCHEDULE = AIRI.schedule
BATCH_PIXELS = 2**16
POOL_BATCHES = 12
ADJOINT_LEAK = 0.007  # per iteration: a run is finite, so the slowest modes must not count in full
SATURATION = 0.5  # the weight of `saturation_gradient`
Problem = dict[str, Tensor]


def convolve(image: Tensor, spectrum: Tensor) -> Tensor:
    return torch.fft.irfft2(torch.fft.rfft2(image) * spectrum)


class Pool:
    """Problems of one size, with peaks of up to `dynamic_range` noise levels.

    They advance as in the solver, whose momentum and rounds depend on the operator's norm; a network
    that learnt with others is unstable there. A batch shares its rounds, so `samplings` should have
    similar norms. A new network's gains are not capped, so that all of them learn.
    """

    def __init__(
        self,
        rng: np.random.Generator,
        size: int,
        skies: SkyMaker,
        samplings: list[Sampling],
        dynamic_range: float,
        fine_tuning: bool,
        device: torch.device,
    ) -> None:
        self.rng, self.size, self.skies, self.samplings = rng, size, skies, samplings
        self.dynamic_range, self.fine_tuning, self.device = dynamic_range, fine_tuning, device
        self.batch = max(1, BATCH_PIXELS // size**2)
        self.problems: dict[int, Problem] = {}
        self.logits: dict[int, list[Tensor]] = {}
        self.typical_gradient = 0.0
        self.schedule = SCHEDULE.for_norm(float(np.median([item.operator_norm for item in samplings])))

    def _fresh(self) -> Problem:
        rng = self.rng
        # Most patches of a large image are far fainter than its peak, and some are empty.
        sky = self.skies(rng, self.size, self.dynamic_range ** rng.beta(1.7, 1.9)) * (rng.random() > 0.04)
        sampling = self.samplings[rng.integers(len(self.samplings))]
        fields = draw_problem(rng, sky, sampling, self.dynamic_range)
        fields["momentum"] = np.full((1, 1, 1), SCHEDULE.for_norm(sampling.operator_norm).momentum)
        fields["conditioning"] = np.full((1, 1, 1), conditioning(sampling.operator_norm))
        elsewhere = 10 ** rng.uniform(0, 2) if rng.random() < 0.3 else 1
        fields["continuation"] = np.array(max(1, SCHEDULE.peak_share * fields["dirty"].max() * elsewhere))
        fields["life"] = np.array(
            3 + rng.exponential(7 if rng.random() < 0.9 else 25)
        )  # rounds at the final noise level
        problem = {
            name: torch.tensor(value, dtype=torch.float32, device=self.device)
            for name, value in fields.items()
        }
        return problem | dict.fromkeys(("x", "x_before", "u", "u_before"), torch.zeros_like(problem["sky"]))

    def _advance(
        self, batch: Problem, shrinkage: Shrinkage, dirty: Tensor, level: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One round of the images and of their adjoints. Returns the losses and the last denoiser input."""
        x, x_before, u, u_before = (batch[name] for name in ("x", "x_before", "u", "u_before"))
        signal, momenta, positive = batch["signal"], [batch["momentum"]] * self.schedule.round, Positive()
        with torch.no_grad():
            x, x_before = run_round(
                x,
                damp_small_scale_momentum(x, x_before),
                lambda image: dirty - convolve(image, signal),
                lambda image: positive.shrink(shrinkage.filtered(image), shrinkage.threshold),
                momenta,
                self.schedule,
            )
        result = x.clone().requires_grad_()
        dirty_error = convolve(result - batch["sky"], batch["signal"]) / batch["noise_rms"]
        loss = image_loss(result, batch["sky"], level, dirty_error)
        if self.fine_tuning:
            point_noise = batch["noise_rms"] / batch["signal"].mean((1, 2, 3), keepdim=True)
            loss = loss + refinement_loss(result / level, batch["sky"] / level, point_noise)
        (source,) = torch.autograd.grad(loss.sum(), result)
        with torch.no_grad():
            passed = shrinkage.keep * (x > 0) * (1 - ADJOINT_LEAK / batch["conditioning"])
            for momentum in momenta:
                back = shrinkage.smooth(passed * u_before.lerp(u, 1 + momentum))
                u, u_before = convolve(back, 1 - signal).add_(source), u
        batch |= {"x": x, "x_before": x_before, "u": u, "u_before": u_before}
        return loss.detach(), convolve(x, 1 - signal).add_(dirty)

    def _damped(self, chosen: list[int], logits: list[Tensor]) -> list[Tensor]:
        logits = [part.detach().clone() for part in logits]
        for row, index in enumerate(chosen):
            for part, old in zip(logits, self.logits.get(index, []), strict=False):
                part[row].lerp_(old, 1 - DAMPING)
            self.logits[index] = [part[row].clone() for part in logits]
        return logits

    def _clipped(self, gradients: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Gradients have long tails, so each problem's is clipped. Also says which are usable."""
        norm = (
            torch.stack([part.square().sum((1, 2, 3)) for part in gradients]).sum(0).sqrt().nan_to_num(0, 0)
        )
        middle = float(norm.median())
        self.typical_gradient = 0.98 * (self.typical_gradient or middle) + 0.02 * middle
        scale = 1 / (norm.clamp(min=self.typical_gradient + 1e-12).view(-1, 1, 1, 1) * self.batch**0.5)
        return [part.nan_to_num_(0, 0, 0) * scale for part in gradients], norm > 0

    def step(self, network: CompactNetwork, low_precision: bool, guidance: float) -> tuple[float, Tensor]:
        """Advance a batch, and add its gradient to the network's; `guidance` weighs `variance_gradients`.

        Returns the loss, and what the network saw, in units of the noise level in use.
        """
        chosen = self.rng.choice(self.batch * POOL_BATCHES, self.batch, replace=False).tolist()
        problems = [self.problems.pop(index, {}) or self._fresh() for index in chosen]
        batch = {name: torch.stack([problem[name] for problem in problems]) for name in problems[0]}
        level = batch["continuation"].view(-1, 1, 1, 1)
        dirty = batch["dirty"] + (level - 1) * batch["clutter"]
        step = (dirty - convolve(batch["x"], batch["signal"])) / level
        stepped = batch["x"] / level + step
        logits = network(
            stepped, step, batch["conditions"], batch["continuation"], low_precision, self.fine_tuning
        )
        leaves = [part.requires_grad_() for part in self._damped(chosen, logits)]
        shrinkage = Shrinkage.from_logits(leaves, level, continuation=level)
        loss, noisy = self._advance(batch, shrinkage, dirty, level)

        unclipped = shrinkage.filtered(noisy) - shrinkage.threshold
        # A pixel just below zero still learns, or emission that was once missed would stay missed.
        alive = torch.where(
            batch["x"] > 0, 1.0, 0.5 * torch.exp(unclipped.detach().clamp(max=0) / (0.3 * level))
        )
        gradients = torch.autograd.grad(unclipped, leaves, batch["u"] * alive / batch["conditioning"])
        pulls, usable = self._clipped(gradients)
        unit = (8 * BATCH_PIXELS) ** -0.5  # gives noise of unit variance in every logit a norm of about 1
        for pull, extra in zip(pulls, variance_gradients(leaves[:-1], batch["sky"] / level), strict=False):
            pull.add_(extra, alpha=guidance * unit)
        for pull, part in zip(pulls, logits, strict=True):
            pull.add_(saturation_gradient(part.detach()), alpha=SATURATION * unit)
        torch.autograd.backward(logits, pulls)

        batch["life"] = batch["life"] - (batch["continuation"] == 1).float()
        batch["continuation"] = (batch["continuation"] * SCHEDULE.continuation_decay).clamp(min=1)
        for row, index in enumerate(chosen):
            if batch["life"][row] > 0 and usable[row] and batch["x"][row].max() < 1e3 * self.dynamic_range:
                self.problems[index] = {name: value[row].clone() for name, value in batch.items()}
            else:
                self.logits.pop(index, None)
        return float(loss.mean()), stepped
