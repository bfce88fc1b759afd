"""How much memory a solver takes."""

from pfb_airi.algorithms import Algorithm
from pfb_airi.core import Geometry
from pfb_airi.data.blocks import gridding_bytes
from pfb_airi.options.imaging import Solving
from pfb_airi.resources import BASE_BYTES, memory_limit, require_memory

PLANE_BYTES = 55  # for each pixel of each further spectral term
MACHINE_SHARE = 0.9  # of its memory that further spectral terms may fill, if no budget is given


def _needed_bytes(
    algorithm: Algorithm, geometry: Geometry, samples: int, planes: int, solvers: int, gridders: int
) -> float:
    solver = (algorithm.bytes_per_pixel + PLANE_BYTES * (planes - 1)) * geometry.pixels
    return solver * solvers + gridding_bytes(geometry, samples) * gridders


def check_memory(
    algorithm: Algorithm, geometry: Geometry, samples: int, bands: int, options: Solving
) -> None:
    """Joined bands have one solver, with at least two planes. Otherwise each local worker has a solver."""
    joined = bands > 1 and options.join_bands != "false" and not algorithm.published
    workers, planes = min(bands, options.workers or 1), options.spectral_terms or 1 + joined
    require_memory(
        _needed_bytes(algorithm, geometry, samples, planes, 1 if joined else workers, workers),
        f"{algorithm.name} on {geometry.width} x {geometry.height} pixels",
        "use a smaller --size or fewer --workers, or a larger machine",
        options.memory,
    )


def planes_within_budget(algorithm: Algorithm, geometry: Geometry, samples: int, options: Solving) -> int:
    """The most spectral terms that one solver has room for, whatever happens to be free."""
    budget = options.memory or MACHINE_SHARE * memory_limit()
    spare = budget - BASE_BYTES - _needed_bytes(algorithm, geometry, samples, 1, 1, 1)
    return 1 + int(spare // (PLANE_BYTES * geometry.pixels))
