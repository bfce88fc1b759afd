"""The training loop: Adam, a running mean of the weights, and a state that a checkpoint can hold."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR
from torch.optim.swa_utils import AveragedModel

from pfb_airi.errors import DivergenceError
from pfb_airi.operators.devices import has_bfloat16
from pfb_airi.priors.compact import CompactNetwork
from pfb_airi.priors.shelf import Trainable
from pfb_airi.training.loss import jacobian_norms
from pfb_airi.training.pool import Pool
from pfb_airi.training.problems import SIZES, SkyMaker, random_sampling, white_sampling

# How often a step takes its problems from each of `SIZES`.
SIZE_SHARES, FINE_TUNING_SHARES = (0.33, 0.42, 0.25), (0.2, 0.4, 0.4)
SAMPLINGS = 1000  # the most simulated observations that problems are drawn from
NORM_GROUPS = 3  # observations are grouped by L, since that sets the length of a round
# The weight of `variance_gradients` falls from the first value to the last as training goes on.
FIRST_VARIANCE_WEIGHT, LAST_VARIANCE_WEIGHT = 0.15, 0.04
WARM_UP = 100  # steps over which the learning rate rises
AVERAGING = 30  # the saved weights are a running mean over about the last 1 / AVERAGING of the steps
WHITE_NOISE_BATCH, WHITE_NOISE_SIZE = 8, 48  # the number and side of the images that a DnCNN learns from
JACOBIAN_MARGIN = 0.05  # the penalty starts this far under 1, so that the norm ends up under it


@dataclass(frozen=True)
class Recipe:
    noise_level: float
    steps: int
    learning_rate: float
    jacobian_weight: float
    seed: int
    fine_tuning: bool

    def rate_factor(self, step: int) -> float:
        """The learning rate rises quickly to its largest value, and then falls steadily to zero."""
        return min(1, (step + 1) / min(WARM_UP, self.steps / 5)) * (1 - step / self.steps)


def _mean_of_recent_steps(mean: Tensor, weight: Tensor, count: Tensor | int) -> Tensor:
    return mean.lerp(weight, min(1, AVERAGING / (int(count) + 1)))


class Trainer:
    def __init__(
        self, network: Trainable, recipe: Recipe, skies: SkyMaker, device: torch.device, done: int = 0
    ) -> None:
        self.network, self.recipe, self.skies, self.device, self.done = (
            network.to(device),
            recipe,
            skies,
            device,
            done,
        )
        self.average = AveragedModel(network, avg_fn=_mean_of_recent_steps).requires_grad_(False)
        self.average.n_averaged.fill_(done)
        decay = 0.1 if isinstance(network, CompactNetwork) else 0.01
        self.optimiser = torch.optim.AdamW(
            network.parameters(), recipe.learning_rate, (0.9, 0.99), weight_decay=decay, foreach=True
        )
        self.scheduler = LambdaLR(self.optimiser, lambda step: recipe.rate_factor(done + step))
        # The seed includes the step, so that a resumed run does not repeat the problems that it has seen.
        self.rng = np.random.default_rng([recipe.seed, done])
        self.generator = torch.Generator().manual_seed(int(self.rng.integers(2**31)))
        self.pools: list[list[Pool]] = []
        if isinstance(network, CompactNetwork):
            count = min(SAMPLINGS, 4 + recipe.steps // 4)
            samplings = [random_sampling(self.rng) for _ in range(count)] + [white_sampling()] * (
                1 + count // 30
            )
            samplings.sort(key=lambda sampling: sampling.operator_norm)
            edges = np.linspace(0, len(samplings), NORM_GROUPS + 1).astype(int)
            self.pools = [
                [
                    Pool(
                        self.rng,
                        size,
                        skies,
                        samplings[start:stop],
                        1 / recipe.noise_level,
                        recipe.fine_tuning,
                        device,
                    )
                    for start, stop in pairwise(edges)
                ]
                for size in SIZES
            ]

    def _in_solver(self, network: CompactNetwork) -> tuple[float, Tensor]:
        share = 1 if self.recipe.fine_tuning else self.done / self.recipe.steps
        variance_weight = FIRST_VARIANCE_WEIGHT + share * (LAST_VARIANCE_WEIGHT - FIRST_VARIANCE_WEIGHT)
        shares = FINE_TUNING_SHARES if self.recipe.fine_tuning else SIZE_SHARES
        pool = self.pools[self.rng.choice(len(SIZES), p=shares)][self.rng.integers(NORM_GROUPS)]
        loss, seen = pool.step(network, has_bfloat16(self.device), variance_weight)
        return loss, seen * self.recipe.noise_level

    def _on_white_noise(self) -> tuple[float, Tensor]:
        """The published loss: the l1 error of denoising images of peak 1 at most."""
        level = self.recipe.noise_level
        skies = [
            self.skies(self.rng, WHITE_NOISE_SIZE, level ** -self.rng.uniform(0.3, 1))
            for _ in range(WHITE_NOISE_BATCH)
        ]
        truth = torch.from_numpy(np.stack(skies)[:, None] * np.float32(level))
        noisy = (truth + level * torch.randn(truth.shape, generator=self.generator)).to(self.device)
        loss = (self.network.denoise(noisy, level) - truth.to(self.device)).abs().mean() / level
        loss.backward()
        return float(loss.detach()), noisy

    def step(self) -> float:
        recipe, network = self.recipe, self.network
        loss, seen = (
            self._in_solver(network) if isinstance(network, CompactNetwork) else self._on_white_noise()
        )
        if recipe.jacobian_weight:
            denoiser = partial(network.denoise, noise_level=recipe.noise_level)
            norms = jacobian_norms(denoiser, seen[:2, :, :64, :64], 5, self.generator)
            (recipe.jacobian_weight * norms.square().clamp(min=1 - JACOBIAN_MARGIN).mean()).backward()
        if not torch.isfinite(torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)):
            raise DivergenceError(f"training diverged at step {self.done}: lower --learning-rate")
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.scheduler.step()
        self.average.update_parameters(network)
        self.done += 1
        return loss

    def state(self) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for (name, weight), mean in zip(
            self.network.named_parameters(), self.average.parameters(), strict=True
        ):
            parts = {"weight": weight, "mean": mean, **self.optimiser.state[weight]}
            state |= {f"{name}/{part}": value for part, value in parts.items()}
        return state

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor]) -> None:
        for (name, weight), mean in zip(
            self.network.named_parameters(), self.average.parameters(), strict=True
        ):
            weight.copy_(state[f"{name}/weight"])
            mean.copy_(state[f"{name}/mean"])
            moments = {
                part: torch.empty_like(weight).copy_(state[f"{name}/{part}"])
                for part in ("exp_avg", "exp_avg_sq")
            }
            self.optimiser.state[weight] = moments | {"step": state[f"{name}/step"].cpu()}
