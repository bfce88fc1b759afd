"""The training loop: the optimisers, a running mean of the weights, and a state for checkpoints."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from pfb_airi.errors import DivergenceError
from pfb_airi.operators.devices import has_bfloat16
from pfb_airi.priors.compact import CompactNetwork
from pfb_airi.priors.shelf import Trainable
from pfb_airi.training.loss import jacobian_norms
from pfb_airi.training.muon import Muon
from pfb_airi.training.pool import Pool
from pfb_airi.training.problems import SkyMaker
from pfb_airi.training.supply import Supply, in_processes, make_groups

HIDDEN_LAYERS = ("read", "from_finer", "encode", "from_coarser", "decode", "mix")  # of a compact network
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
    batch_pixels: int  # in all the problems of one step of a compact network
    faint_cases: bool = False

    def rate_factor(self, step: int) -> float:
        """The learning rate rises quickly to its largest value, and then falls steadily to zero."""
        return min(1, (step + 1) / min(WARM_UP, self.steps / 5)) * (1 - step / self.steps)


def _optimisers(network: Trainable, rate: float) -> list[torch.optim.Optimizer]:
    """Muon for a compact network's hidden layers, and Adam for everything else."""
    endings = tuple(f".{layer}.weight" for layer in HIDDEN_LAYERS)
    hidden = [weight for name, weight in network.named_parameters() if name.endswith(endings)]
    others = [weight for name, weight in network.named_parameters() if not name.endswith(endings)]
    decay = 0.1 if isinstance(network, CompactNetwork) else 0.01
    adam = torch.optim.AdamW(others, rate, (0.9, 0.99), weight_decay=decay, foreach=True)
    return [adam, Muon(hidden, rate, decay)] if hidden else [adam]


class Trainer:
    """It has had `done` steps already. `processes` other processes make a compact network's problems."""

    def __init__(
        self,
        network: Trainable,
        recipe: Recipe,
        skies: SkyMaker,
        device: torch.device,
        done: int = 0,
        processes: int = 0,
    ) -> None:
        self.recipe, self.skies, self.device, self.done = recipe, skies, device, done
        # The seed includes the step, so that a resumed run does not repeat the problems that it has seen.
        self.rng = np.random.default_rng([recipe.seed, done])
        self.generator = torch.Generator().manual_seed(int(self.rng.integers(2**31)))
        if isinstance(network, CompactNetwork):
            groups = make_groups(self.rng, recipe.steps, recipe.batch_pixels, processes)
            supply = Supply(groups, skies, 1 / recipe.noise_level, recipe.fine_tuning, recipe.faint_cases)
            orders = supply.orders(self.rng, recipe.steps - done)
            self.deliveries = in_processes(supply.fill, orders, processes)
            self.pools = [Pool(group, recipe.fine_tuning, device, recipe.faint_cases) for group in groups]
        self.network = network.to(device)
        self.average = copy.deepcopy(network).requires_grad_(False)
        self.optimisers = _optimisers(network, recipe.learning_rate)

    def _in_solver(self, network: CompactNetwork) -> tuple[Tensor, Tensor]:
        share = 1 if self.recipe.fine_tuning else self.done / self.recipe.steps
        variance_weight = FIRST_VARIANCE_WEIGHT + share * (LAST_VARIANCE_WEIGHT - FIRST_VARIANCE_WEIGHT)
        order, new = next(self.deliveries)
        pool = self.pools[order.group]
        pool.renew(order, new)
        loss, seen = pool.step(network, has_bfloat16(self.device), variance_weight)
        return loss, seen * self.recipe.noise_level

    def _on_white_noise(self) -> tuple[Tensor, Tensor]:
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
        return loss.detach(), noisy

    def step(self) -> float:
        recipe, network = self.recipe, self.network
        loss, seen = (
            self._in_solver(network) if isinstance(network, CompactNetwork) else self._on_white_noise()
        )
        if recipe.jacobian_weight:
            denoiser = partial(network.denoise, noise_level=recipe.noise_level)
            norms = jacobian_norms(denoiser, seen[:2, :, :64, :64], 5, self.generator)
            (recipe.jacobian_weight * norms.square().clamp(min=1 - JACOBIAN_MARGIN).mean()).backward()
        weights = list(network.parameters())
        norm = torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * recipe.rate_factor(self.done)
            optimiser.step()
            optimiser.zero_grad(set_to_none=False)  # a replayed step adds to the tensors that it recorded
        blend = get_ema_multi_avg_fn(max(0, 1 - AVERAGING / (self.done + 1)))
        blend(list(self.average.parameters()), weights, None)
        if not torch.isfinite(norm):  # this waits for a GPU, so it comes last
            raise DivergenceError(f"training diverged at step {self.done}: lower --learning-rate")
        self.done += 1
        return float(loss)

    def _parts(self) -> Iterator[tuple[str, Tensor, Tensor, dict[str, Tensor]]]:
        """Each weight's name, its value, its running mean, and what its optimiser remembers of it."""
        owners = {weight: owner for owner in self.optimisers for weight in owner.param_groups[0]["params"]}
        for (name, weight), mean in zip(
            self.network.named_parameters(), self.average.parameters(), strict=True
        ):
            yield name, weight, mean, owners[weight].state[weight]

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{part}": value
            for name, weight, mean, memory in self._parts()
            for part, value in {"weight": weight, "mean": mean, **memory}.items()
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor]) -> None:
        for name, weight, mean, memory in self._parts():
            own = {key.split("/")[1]: value for key, value in state.items() if key.startswith(f"{name}/")}
            weight.copy_(own.pop("weight"))
            mean.copy_(own.pop("mean"))
            for part, value in own.items():
                memory[part] = value.cpu() if part == "step" else torch.empty_like(weight).copy_(value)
