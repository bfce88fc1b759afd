"""The imaging algorithms. All share one solver, and each is declared here and nowhere else."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pfb_airi.core import PUBLISHED_STEP
from pfb_airi.interfaces import ImagePrior
from pfb_airi.priors.learned import Coverage, LearnedPrior
from pfb_airi.priors.runner import Hardware
from pfb_airi.priors.sara import SaraPrior
from pfb_airi.priors.shelf import Member
from pfb_airi.solver.schedule import Schedule


@dataclass(frozen=True)
class Setting:
    """What a prior may need to know about the problem, in the solver's units."""

    coverage: Coverage
    noise: float  # the rms of the thermal noise in a residual
    peak: float  # of the dirty image
    hardware: Hardware
    shelf: list[Member]


@dataclass(frozen=True)
class Algorithm:
    name: str
    schedule: Schedule
    make_prior: Callable[[Setting, bool], ImagePrior]  # its second argument is `published`
    bytes_per_pixel: int  # of a solver with one plane, besides what gridding takes
    uses_shelf: bool = False
    published: bool = False  # as in the papers: the exact operator at every iteration, and no additions

    def prior(self, setting: Setting) -> ImagePrior:
        return self.make_prior(setting, self.published)


AIRI = Algorithm(
    "airi",
    Schedule(
        round=8,
        tolerance=1e-3,
        momentum=0.9,
        peak_share=0.1,
        sidelobe_share=0.5,
        continuation_decay=0.55,
        prior_bias=0.02,
    ),
    lambda setting, published: LearnedPrior(
        setting.shelf, setting.peak, setting.coverage, setting.hardware, published
    ),
    bytes_per_pixel=45,
    uses_shelf=True,
)
USARA = Algorithm(
    "usara",
    Schedule(
        round=32,
        tolerance=1e-4,
        momentum=0.9,
        averaged=True,
        peak_share=0.3,
        continuation_decay=0.5,
        prior_bias=0.04,
    ),
    lambda setting, published: SaraPrior(setting.hardware.devices[0], setting.noise, published),
    bytes_per_pixel=260,
)
PUBLISHED_SCHEDULE = Schedule(round=1, tolerance=1e-5, step_size=PUBLISHED_STEP)


def choose_algorithm(name: str, published: bool) -> Algorithm:
    algorithm = {algorithm.name: algorithm for algorithm in (AIRI, USARA)}[name]
    return replace(algorithm, schedule=PUBLISHED_SCHEDULE, published=True) if published else algorithm
