"""Where tasks run: in this process, or on dask.distributed workers.

Tasks name their input by path and keep nothing that a worker's death could lose, so the scheduler
just runs them again.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from pfb_airi.errors import InputError, ResourceError
from pfb_airi.resources import available_threads

T = TypeVar("T")
CONNECT_SECONDS = 15
WORKER_SECONDS = 3600  # a batch queue may take this long to start the first worker


@dataclass(frozen=True)
class Cluster:
    """`threads` is for this process and `task_threads` for each task, where 0 leaves it to the worker."""

    threads: int
    task_threads: int
    client: Any = None

    @property
    def size(self) -> int:
        return max(1, len(self.client.nthreads())) if self.client else 1

    def divide(self, bands: int) -> tuple["Cluster", "Cluster | None"]:
        """Where bands run, and where each one's gridding does (None: with the band).

        Workers take whole bands if there are several, and otherwise shares of the visibilities.
        """
        if self.client and bands == 1:
            return Cluster(self.threads, self.threads), self
        return self, None

    def map(self, task: Callable[..., T], items: Iterable[Any]) -> Iterator[T]:
        """`task(item, threads)` for each item, in order, with few results waiting at once."""
        if self.client is None:
            yield from (task(item, self.threads) for item in items)
            return
        from distributed import KilledWorker

        workers = sorted(self.client.nthreads())
        pending: deque[Any] = deque()
        try:
            for index, item in enumerate(items):
                # The same item prefers the same worker, which still holds its visibilities.
                home = (
                    {"workers": workers[index % len(workers)], "allow_other_workers": True} if workers else {}
                )
                pending.append(self.client.submit(_run, task, item, self.task_threads, pure=False, **home))
                if len(pending) >= 2 * max(1, len(workers)):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        except KilledWorker as error:
            raise ResourceError("a task killed several workers in turn: give them more memory") from error


def _run(task: Callable[..., T], item: Any, threads: int) -> T:
    from distributed import get_worker

    return task(item, threads or max(1, available_threads() // get_worker().state.nthreads))


@contextmanager
def connect(
    threads: int | None, workers: int | None = None, scheduler: str | None = None
) -> Iterator[Cluster]:
    own = min(threads or available_threads(), available_threads())
    if workers and scheduler:
        raise InputError("give --workers or --scheduler, not both")
    if not workers and not scheduler:
        yield Cluster(own, own)
        return
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if workers:
            local = LocalCluster(
                n_workers=workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
            )
            scheduler = stack.enter_context(local).scheduler_address
        try:
            client = stack.enter_context(Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False))
            client.wait_for_workers(workers or 1, timeout=WORKER_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot use the dask scheduler at {scheduler}: {error}") from error
        yield Cluster(own, max(1, own // workers) if workers else threads or 0, client)
