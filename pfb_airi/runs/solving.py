"""What `airi` and `usara` share: every band is solved, then the images and the summary are written."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from pfb_airi.cluster import Cluster, connect
from pfb_airi.io import gains, images
from pfb_airi.io.atomic import write_json
from pfb_airi.io.claims import current_claim
from pfb_airi.io.stores import GridStore
from pfb_airi.operators.devices import choose_devices
from pfb_airi.options.declare import recorded
from pfb_airi.options.imaging import UsaraOptions
from pfb_airi.priors.shelf import Member
from pfb_airi.runs.deconvolution import solve_band
from pfb_airi.runs.job import Job
from pfb_airi.runs.joined import solve_jointly
from pfb_airi.runs.memory import check_memory
from pfb_airi.runs.messages import logged
from pfb_airi.runs.polarisation import with_polarisation
from pfb_airi.runs.results import KINDS, other_files, write_results
from pfb_airi.runs.solution import Solution
from pfb_airi.version import VERSION

log = logging.getLogger(__name__)
SUMMARY_VERSION = 1


@contextmanager
def connected(job: Job) -> Iterator[Cluster]:
    """The job's cluster, once it is known that the job can run."""
    store, options, count = job.store, job.options, len(job.bands_with_data)
    if not options.scheduler or count == 1 or job.joins_bands:
        samples = (sum if job.joins_bands else max)([band.samples for band in store.bands])
        check_memory(job.algorithm, store.geometry, samples, count, options)
        choose_devices(options.device)
    job.check()
    if not store.has_data and not job.algorithm.published:
        log.warning(
            "%s is from release 0.3, and holds no visibilities: run `grid` again to fit spectra, sources "
            "outside the image and outliers",
            store.path.name,
        )
    with connect(options.threads, options.workers, options.scheduler) as cluster:
        yield cluster


def over_bands[T](
    job: Job, cluster: Cluster, task: Callable[[Job, Cluster | None, int, int], T]
) -> Iterator[T]:
    """`task(job, gridding cluster, band, threads)` for each band with data, in order."""
    outer, inner = cluster.divide(len(job.bands_with_data))
    return outer.map(partial(task, job, inner), job.bands_with_data)


def intensities(job: Job, cluster: Cluster) -> Iterator[Solution]:
    """Stokes I of each band that has data, in order."""
    joined = False
    for solution in solve_jointly(job, cluster) if job.joins_bands else ():
        joined = True
        yield solution
    if not joined:
        yield from over_bands(job, cluster, solve_band)


def solutions(job: Job) -> Generator[Solution]:
    """The solution of each band that has data, in order."""
    with connected(job) as cluster:
        solved = intensities(job, cluster)
        if job.store.stokes != "I":
            solved = with_polarisation(job, cluster, solved)
        yield from map(partial(logged, job.store), solved)


def solve(options: UsaraOptions, members: list[Member]) -> dict[str, Any]:
    started, job = time.perf_counter(), Job(GridStore.open(options.grid), options, members)
    store, algorithm = job.store, job.algorithm.name
    kinds, layout = (*KINDS, *["model-pb"] * bool(store.primary_beam)), images.names_of(options.prefix, store)
    images.check_writable(
        options.prefix, kinds, layout.bands, *other_files(options), stokes=layout.stokes, cube=layout.cube
    )
    with (
        images.replacing(options.prefix, (*KINDS, *images.DERIVED)) as stage,
        closing(solutions(job)) as solved,
    ):
        path = stage(images.after(options.prefix, "summary.json"))
        summary = {"format_version": SUMMARY_VERSION, "version": VERSION, "algorithm": algorithm}
        summary |= write_results(stage, job, solved)
        summary |= {"timings": {algorithm: time.perf_counter() - started}, "options": recorded(options)}
        write_json(path, summary)
    if options.selfcal == "none":
        current_claim().remove_stale(images.after(options.prefix, gains.ENDING))
    job.remove_checkpoints()
    return summary
