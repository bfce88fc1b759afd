"""Which problems each training step takes, and making the new ones ahead of time in other processes.

Nothing here depends on how the training goes, so the problems are the same for any number of processes.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from pfb_airi.algorithms import AIRI
from pfb_airi.core import Array
from pfb_airi.solver.schedule import Schedule, conditioning
from pfb_airi.training.problems import (
    SIZES,
    Sampling,
    SkyMaker,
    draw_problem,
    random_sampling,
    white_sampling,
)

# How often a step takes its problems from each of `SIZES`.
SIZE_SHARES, FINE_TUNING_SHARES = (0.3, 0.42, 0.28), (0.15, 0.4, 0.45)
SAMPLINGS = 1200  # the most simulated observations that problems are drawn from
NORM_GROUPS = 3  # observations are grouped by L, since that sets the length of a round
POOL_BATCHES, POOL_SPARES = 3, 9  # a pool holds this many batches, and this many more problems
AHEAD = 8  # the results that each process may have waiting


@dataclass(frozen=True)
class _Calls(Dataset):
    function: Callable[[Any], Any]

    def __getitem__(self, item: Any) -> Any:
        return self.function(item)


def _unchanged[Result](result: Result) -> Result:
    return result


def _leave_signals_to_parent(_: int) -> None:
    os.setpgrp()  # Ctrl-C goes to a whole process group, and the parent must first save a checkpoint


def in_processes[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], count: int
) -> Iterator[Result]:
    """`map`, worked out a little ahead by `count` other processes; with none, in this one."""
    if not count:
        return map(function, items)
    return iter(
        DataLoader(
            _Calls(function),
            batch_size=None,
            sampler=items,
            num_workers=count,
            collate_fn=_unchanged,
            worker_init_fn=_leave_signals_to_parent,
            prefetch_factor=AHEAD,
        )
    )


@dataclass(frozen=True)
class Group:
    """Problems of one size and of similar L, which can share a batch.

    They get the momentum and the length of round that the solver would give them, because a network
    that was trained with other values is unstable in the solver. Both depend on L.
    """

    size: int
    batch: int
    samplings: list[Sampling]

    @property
    def places(self) -> int:
        return POOL_BATCHES * self.batch + POOL_SPARES

    @property
    def schedule(self) -> Schedule:
        return AIRI.schedule.for_norm(float(np.median([item.operator_norm for item in self.samplings])))


def make_groups(rng: np.random.Generator, steps: int, batch_pixels: int, processes: int) -> list[Group]:
    count = min(SAMPLINGS, 4 + steps // 4)
    samplings = [*in_processes(random_sampling, rng.spawn(count), processes)]
    samplings += [white_sampling()] * (1 + count // 30)
    order = np.argsort([sampling.operator_norm for sampling in samplings], kind="stable")
    return [
        Group(size, max(1, batch_pixels // size**2), [samplings[index] for index in part])
        for size, part in product(SIZES, np.array_split(order, NORM_GROUPS))
    ]


@dataclass(frozen=True)
class Order:
    """What one step works on."""

    group: int
    places: Array  # in that group's pool
    renewed: Array  # those of the places that first get a new problem
    peaks: Array  # of the new skies, in noise levels
    elsewhere: Array  # for each, how much higher a source elsewhere in a large image starts the noise level
    seed: int


@dataclass(frozen=True)
class Supply:
    """Problems with peaks of up to `dynamic_range` noise levels."""

    groups: list[Group]
    skies: SkyMaker
    dynamic_range: float
    fine_tuning: bool
    rare_peaks: bool = False

    def orders(self, rng: np.random.Generator, steps: int) -> Iterator[Order]:
        shares = np.repeat(FINE_TUNING_SHARES if self.fine_tuning else SIZE_SHARES, NORM_GROUPS) / NORM_GROUPS
        rounds_left, schedule = [np.zeros(group.places) for group in self.groups], AIRI.schedule
        for index in rng.choice(len(self.groups), steps, p=shares).tolist():
            left = rounds_left[index]
            places = rng.choice(len(left), self.groups[index].batch, replace=False)
            count = len(renewed := places[left[places] <= 0])
            # Most patches of a large image are far fainter than its peak.
            peaks = self.dynamic_range ** rng.beta(1.7, 2, count)
            elsewhere = np.where(rng.random(count) < 0.4, 10 ** rng.uniform(0, 2, count), 1)
            # A problem lasts while the noise level falls, and then for some rounds at the final one.
            falling = np.log(schedule.peak_share * peaks * elsewhere) / -math.log(schedule.continuation_decay)
            left[renewed] = falling.clip(0) + 3 + rng.exponential(np.where(rng.random(count) < 0.9, 6, 25))
            left[places] -= 1
            yield Order(index, places, renewed, peaks, elsewhere, int(rng.integers(2**63)))

    def _problem(
        self, rng: np.random.Generator, group: Group, peak: float, elsewhere: float
    ) -> dict[str, Any]:
        sky = self.skies(rng, group.size, peak) * (rng.random() > 0.04)  # some are empty
        sampling = group.samplings[rng.integers(len(group.samplings))]
        fields = draw_problem(rng, sky, sampling, self.fine_tuning, self.rare_peaks)
        numbers = {
            "momentum": AIRI.schedule.for_norm(sampling.operator_norm).momentum,
            "conditioning": conditioning(sampling.operator_norm),
            "first_level": AIRI.schedule.peak_share * fields["dirty"].max() * elsewhere,
        }
        return fields | {name: np.full((1, 1, 1), value) for name, value in numbers.items()}

    def fill(self, order: Order) -> tuple[Order, dict[str, Array]]:
        """An order, and the fields of its new problems."""
        rng, group = np.random.default_rng(order.seed), self.groups[order.group]
        new = [self._problem(rng, group, *pair) for pair in zip(order.peaks, order.elsewhere, strict=True)]
        names = new[0] if new else ()
        return order, {name: np.array([problem[name] for problem in new], np.float32) for name in names}
