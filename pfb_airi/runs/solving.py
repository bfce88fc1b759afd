"""What `airi` and `usara` share: every band is solved, then the images and the summary are written."""

import logging
import time
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from pfb_airi.algorithms import Algorithm
from pfb_airi.cluster import Cluster, connect
from pfb_airi.core import Geometry
from pfb_airi.data.blocks import gridding_bytes
from pfb_airi.io import images
from pfb_airi.io.atomic import write_json
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.devices import choose_devices
from pfb_airi.options.declare import recorded
from pfb_airi.options.imaging import Solving, UsaraOptions
from pfb_airi.priors.shelf import Member
from pfb_airi.resources import require_memory
from pfb_airi.runs.deconvolution import Solution, solve_band
from pfb_airi.runs.job import Job
from pfb_airi.runs.results import FILES, KINDS, write_results
from pfb_airi.version import VERSION

log = logging.getLogger(__name__)
SUMMARY_VERSION = 1
T = TypeVar("T")
# What was made from an earlier model of the same prefix no longer describes it.
DERIVED = ("image", "image-pb", "alpha", "alpha-error", "uncertainty", "mean", "std")


def check_memory(
    algorithm: Algorithm, geometry: Geometry, samples: int, bands: int, options: Solving
) -> None:
    at_once = min(bands, options.workers or 1)
    needed = at_once * (algorithm.bytes_per_pixel * geometry.pixels + gridding_bytes(geometry, samples))
    job = f"{algorithm.name} on {geometry.width} x {geometry.height} pixels"
    require_memory(needed, job, "use a smaller --size or fewer --workers, or a larger machine")


def over_bands(job: Job, task: Callable[[Job, Cluster | None, int, int], T]) -> Generator[T, None, None]:
    """`task(job, gridding cluster, band, threads)` for each band with data, in order."""
    store, options, usable = job.store, job.options, job.bands_with_data
    if not options.scheduler or len(usable) == 1:
        samples = max(band.samples for band in store.bands)
        check_memory(job.algorithm, store.geometry, samples, len(usable), options)
        choose_devices(options.device)
    job.fingerprint(0)  # reads the mask and the starting model, so that bad ones are refused now
    with connect(options.threads, options.workers, options.scheduler) as cluster:
        outer, inner = cluster.divide(len(usable))
        yield from outer.map(partial(task, job, inner), usable)


def _log_band(facts: dict[str, Any]) -> None:
    log.log(
        logging.INFO if facts["converged"] else logging.WARNING,
        "band %d %s after %d iterations: flux %.5g Jy, residual rms %.3g Jy/beam, noise level %.3g Jy/pixel",
        facts["band"],
        "converged" if facts["converged"] else "has not converged: it hit the iteration cap",
        facts["iterations"],
        facts["flux"],
        facts["residual_rms"],
        facts["noise_level"],
    )
    if not facts["flux"] and facts["residual_rms"] > 2 * facts["thermal_rms"]:
        log.warning(
            "band %d has an empty model: nothing stands out from errors of %.3g times the thermal "
            "noise. Check the calibration, widen the image, or give --noise-level",
            facts["band"],
            facts["residual_rms"] / facts["thermal_rms"],
        )


def solutions(job: Job) -> Generator[Solution, None, None]:
    """The solution of each band that has data, in order."""
    with closing(over_bands(job, solve_band)) as solved:
        for solution in solved:
            _log_band(solution.summary)
            yield solution


def solve(options: UsaraOptions, members: list[Member]) -> dict[str, Any]:
    started, job = time.perf_counter(), Job(GridStore.open(options.grid), options, members)
    store, algorithm = job.store, job.algorithm.name
    images.check_writable(options.prefix, KINDS, len(store.bands), *FILES)
    with (
        images.replacing(options.prefix, (*KINDS, *DERIVED)) as stage,
        closing(solutions(job)) as solved,
    ):
        path = stage(images.after(options.prefix, "summary.json"))
        summary = {"format_version": SUMMARY_VERSION, "version": VERSION, "algorithm": algorithm}
        summary |= write_results(stage, job, solved)
        summary |= {"timings": {algorithm: time.perf_counter() - started}, "options": recorded(options)}
        write_json(path, summary)
    for index in job.bands_with_data:
        job.checkpoint_path(index).unlink(missing_ok=True)
    return summary
