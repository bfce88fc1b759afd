"""The training loop: Adam, a running mean of the weights, and a state that a checkpoint can hold."""

import copy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pfb_airi.errors import DivergenceError
from pfb_airi.operators.devices import has_bfloat16
from pfb_airi.priors.compact import CompactNetwork
from pfb_airi.priors.shelf import Trainable
from pfb_airi.training.loss import jacobian_norms
from pfb_airi.training.pool import Pool
from pfb_airi.training.problems import SIZES, SkyMaker, random_sampling, white_sampling

SIZE_SHARES, FINE_TUNING_SHARES = (0.33, 0.42, 0.25), (0.2, 0.4, 0.4)
SAMPLINGS = 1000
NORM_GROUPS = 3  # of samplings, each with pools of its own
FIRST_GUIDANCE, LAST_GUIDANCE = 0.15, 0.04
WARM_UP = 100
PLAIN_BATCH, PLAIN_SIZE = 8, 48
JACOBIAN_MARGIN = 0.05  # the penalty starts this far under 1, so that the norm ends up under it


@dataclass(frozen=True)
class Recipe:
    noise_level: float
    steps: int
    learning_rate: float
    jacobian_weight: float
    seed: int
    fine_tuning: bool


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
        self.average = copy.deepcopy(network).requires_grad_(False)
        decay = 0.1 if isinstance(network, CompactNetwork) else 0.01
        self.optimiser = torch.optim.AdamW(
            network.parameters(), betas=(0.9, 0.99), weight_decay=decay, foreach=True
        )
        # A resumed run draws new problems, rather than those it has seen.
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
        guidance = FIRST_GUIDANCE + share * (LAST_GUIDANCE - FIRST_GUIDANCE)
        shares = FINE_TUNING_SHARES if self.recipe.fine_tuning else SIZE_SHARES
        pool = self.pools[self.rng.choice(len(SIZES), p=shares)][self.rng.integers(NORM_GROUPS)]
        loss, seen = pool.step(network, has_bfloat16(self.device), guidance)
        return loss, seen * self.recipe.noise_level

    def _on_white_noise(self) -> tuple[float, Tensor]:
        """The published loss: the l1 error of denoising images of peak 1 at most."""
        sigma = self.recipe.noise_level
        skies = [
            self.skies(self.rng, PLAIN_SIZE, sigma ** -self.rng.uniform(0.3, 1)) for _ in range(PLAIN_BATCH)
        ]
        truth = torch.from_numpy(np.stack(skies)[:, None] * np.float32(sigma))
        noisy = (truth + sigma * torch.randn(truth.shape, generator=self.generator)).to(self.device)
        loss = (self.network.denoise(noisy, sigma) - truth.to(self.device)).abs().mean() / sigma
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
        rate = (
            recipe.learning_rate
            * min(1, (self.done + 1) / min(WARM_UP, recipe.steps / 5))
            * (1 - self.done / recipe.steps)
        )
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.done += 1
        with torch.no_grad():
            for mean, weight in zip(self.average.parameters(), network.parameters(), strict=True):
                mean.lerp_(weight, min(1, 30 / self.done))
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
