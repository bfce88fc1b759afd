"""Training inside the solver, on a pool of problems that are part of the way to their solution.

A training step takes a few problems, lets the network choose their shrinkage, and advances them by
one round of the solver. What matters is the image x that the solver would converge to, but one round
shows little of the poorly measured structure, which converges slowly and holds most of the error.
So each problem also keeps u, the derivative of the converged image's loss with respect to x. It obeys
u = dloss/dx + J'u, where J is the Jacobian of one iteration, and is iterated beside x.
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
BATCH_PIXELS = 2**16  # in all the problems of one step
POOL_BATCHES = 12  # a pool holds this many batches
# u loses this share in each iteration. A real run stops before its slowest structure has converged,
# so that structure must not count in full.
ADJOINT_LEAK = 0.007
SATURATION = 0.5  # the weight of `saturation_gradient`
Fields = dict[str, Tensor]  # of one problem or of a batch: see `draw_problem` and `Pool._fresh`


def convolve(image: Tensor, spectrum: Tensor) -> Tensor:
    return torch.fft.irfft2(torch.fft.rfft2(image) * spectrum)


class Pool:
    """Problems of one size, with peaks of up to `dynamic_range` noise levels.

    They get the momentum and the length of round that the solver would give them, because a network
    that was trained with other values is unstable in the solver. Both depend on L, and a batch has one
    length of round, so `samplings` should have similar values of L. The network's gains are capped
    only in fine-tuning, since a capped gain has no gradient to learn from.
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
        self.problems: dict[int, Fields] = {}
        self.logits: dict[int, list[Tensor]] = {}
        self.typical_gradient = 0.0
        self.schedule = SCHEDULE.for_norm(float(np.median([item.operator_norm for item in samplings])))

    def _fresh(self) -> Fields:
        rng = self.rng
        # Most patches of a large image are far fainter than its peak, and some are empty.
        sky = self.skies(rng, self.size, self.dynamic_range ** rng.beta(1.7, 1.9)) * (rng.random() > 0.04)
        sampling = self.samplings[rng.integers(len(self.samplings))]
        fields = draw_problem(rng, sky, sampling, self.dynamic_range)
        fields["momentum"] = np.full((1, 1, 1), SCHEDULE.for_norm(sampling.operator_norm).momentum)
        fields["conditioning"] = np.full((1, 1, 1), conditioning(sampling.operator_norm))
        # A brighter source elsewhere in the large image makes the noise level start higher.
        elsewhere = 10 ** rng.uniform(0, 2) if rng.random() < 0.3 else 1
        fields["continuation"] = np.array(max(1, SCHEDULE.peak_share * fields["dirty"].max() * elsewhere))
        # The problem is replaced after so many rounds at the final noise level.
        fields["rounds_left"] = np.array(3 + rng.exponential(7 if rng.random() < 0.9 else 25))
        problem = {
            name: torch.tensor(value, dtype=torch.float32, device=self.device)
            for name, value in fields.items()
        }
        return problem | dict.fromkeys(("x", "x_before", "u", "u_before"), torch.zeros_like(problem["sky"]))

    def _advance(
        self, batch: Fields, shrinkage: Shrinkage, dirty: Tensor, level: Tensor
    ) -> tuple[Tensor, Tensor]:
        """One round of x and of u. Returns the losses, and the new images after a gradient step."""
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
        """Each problem's running mean of the logits, as the solver keeps it."""
        logits = [part.detach().clone() for part in logits]
        for row, index in enumerate(chosen):
            for part, old in zip(logits, self.logits.get(index, []), strict=False):
                part[row].lerp_(old, 1 - DAMPING)
            self.logits[index] = [part[row].clone() for part in logits]
        return logits

    def _clipped(self, gradients: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Limit each problem's gradient, since a few are huge. Also says which problems have one at all."""
        norm = (
            torch.stack([part.square().sum((1, 2, 3)) for part in gradients]).sum(0).sqrt().nan_to_num(0, 0)
        )
        middle = float(norm.median())
        self.typical_gradient = 0.98 * (self.typical_gradient or middle) + 0.02 * middle
        scale = 1 / (norm.clamp(min=self.typical_gradient + 1e-12).view(-1, 1, 1, 1) * self.batch**0.5)
        return [part.nan_to_num_(0, 0, 0) * scale for part in gradients], norm > 0

    def step(
        self, network: CompactNetwork, low_precision: bool, variance_weight: float
    ) -> tuple[float, Tensor]:
        """Advance a batch, and add its gradient to the network's.

        `variance_weight` multiplies `variance_gradients`. Returns the loss, and the network's input in
        units of the current noise level.
        """
        chosen = self.rng.choice(self.batch * POOL_BATCHES, self.batch, replace=False).tolist()
        problems = [self.problems.pop(index, {}) or self._fresh() for index in chosen]
        batch = {name: torch.stack([problem[name] for problem in problems]) for name in problems[0]}
        level = batch["continuation"].view(-1, 1, 1, 1)
        dirty = batch["dirty"] + (level - 1) * batch["sidelobes"]
        step = (dirty - convolve(batch["x"], batch["signal"])) / level
        stepped = batch["x"] / level + step
        logits = network(
            stepped, step, batch["conditions"], batch["continuation"], low_precision, self.fine_tuning
        )
        leaves = [part.requires_grad_() for part in self._damped(chosen, logits)]
        shrinkage = Shrinkage.from_logits(leaves, level, continuation=level)
        loss, noisy = self._advance(batch, shrinkage, dirty, level)

        unclipped = shrinkage.filtered(noisy) - shrinkage.threshold
        # Pixels just under the threshold get a gradient too. Otherwise the network could never learn
        # to keep emission that it now removes.
        alive = torch.where(
            batch["x"] > 0, 1.0, 0.5 * torch.exp(unclipped.detach().clamp(max=0) / (0.3 * level))
        )
        gradients = torch.autograd.grad(unclipped, leaves, batch["u"] * alive / batch["conditioning"])
        totals, usable = self._clipped(gradients)
        unit = (8 * BATCH_PIXELS) ** -0.5  # gives noise of unit variance in every logit a norm of about 1
        for total, extra in zip(totals, variance_gradients(leaves[:-1], batch["sky"] / level), strict=False):
            total.add_(extra, alpha=variance_weight * unit)
        for total, part in zip(totals, logits, strict=True):
            total.add_(saturation_gradient(part.detach()), alpha=SATURATION * unit)
        torch.autograd.backward(logits, totals)

        batch["rounds_left"] = batch["rounds_left"] - (batch["continuation"] == 1).float()
        batch["continuation"] = (batch["continuation"] * SCHEDULE.continuation_decay).clamp(min=1)
        for row, index in enumerate(chosen):
            if (
                batch["rounds_left"][row] > 0
                and usable[row]
                and batch["x"][row].max() < 1e3 * self.dynamic_range
            ):
                self.problems[index] = {name: value[row].clone() for name, value in batch.items()}
            else:
                self.logits.pop(index, None)
        return float(loss.mean()), stepped
