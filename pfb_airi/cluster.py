"""Where tasks run: in this process, or on dask.distributed workers.

A task is given the paths of its inputs and keeps nothing in memory that cannot be made again. If its
worker dies, the scheduler can therefore simply run it on another.
"""

import logging
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any

from pfb_airi import remote, signals
from pfb_airi.errors import InputError, ResourceError
from pfb_airi.resources import available_threads

log = logging.getLogger(__name__)
SMALL_IMAGE = 2**19  # pixels
CONNECT_SECONDS = 15
WORKER_SECONDS = 3600  # a batch queue may take this long to start a worker
POLL_SECONDS = 0.25  # how often a waiting run looks for new workers, a signal or a lost scheduler


class _SchedulerLost(ResourceError):
    def __init__(self) -> None:
        super().__init__(
            "the connection to the dask scheduler was lost: start the scheduler again, then run the same "
            "command to resume"
        )


@dataclass
class _Submitted:
    item: Any
    worker: str  # the one that it was offered to
    future: Any = None


@dataclass(frozen=True)
class Cluster:
    """The place where a run's tasks go. With no dask `client`, they run in this process.

    `threads` is the number for this process. `task_threads` is the number for each task on a worker,
    where 0 means all the cores of that worker.
    """

    threads: int
    task_threads: int
    client: Any = None
    # The workers know this run by its name, since other runs may share them.
    _name: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False, repr=False)
    # Dask cancels a task once its future is dropped. These are kept so that tasks can save after an error.
    _futures: set[Any] = field(default_factory=set, compare=False, repr=False)

    @property
    def size(self) -> int:
        """The number of workers at this moment, and at least 1."""
        return max(1, len(self._workers())) if self.client else 1

    def divide(self, bands: int) -> tuple[Cluster, Cluster | None]:
        """The cluster that runs the bands, and the one that grids for a band (None: the band does it).

        With several bands, each worker takes whole bands. With one, each takes a share of its visibilities.
        """
        if self.client and bands == 1:
            return Cluster(self.threads, self.threads), self
        return self, None

    def map[T](self, task: Callable[..., T], items: Iterable[Any]) -> Iterator[T]:
        """Yield `task(item, threads)` for each item, in order."""
        upcoming = enumerate(items)
        if self.client is not None:
            pending: deque[_Submitted] = deque()
            try:
                yield from self._map_on_workers(task, upcoming, pending)
            except _SchedulerLost:
                if not signals.is_stopping():
                    raise
                # SIGTERM has stopped the whole cluster, but the solver in this process can save only
                # once its step is complete. The rest of that step is therefore done here.
                yield from (task(submitted.item, self.threads) for submitted in pending)
        yield from (task(item, self.threads) for _, item in upcoming)

    def map_images[T](
        self, task: Callable[..., T], items: Iterable[Any], count: int, pixels: int
    ) -> Iterator[T]:
        """As `map`, for `count` tasks on images of so many pixels.

        One small image cannot keep several threads busy, so in this process each thread takes a task.
        """
        if self.client or self.threads == 1 or count < 2 * self.threads or pixels > SMALL_IMAGE:
            yield from self.map(task, items)
            return
        pending: deque[Future[T]] = deque()
        pool = ThreadPoolExecutor(self.threads)
        try:
            for item in items:
                pending.append(pool.submit(copy_context().run, task, item, 1))
                if len(pending) > 2 * self.threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _map_on_workers[T](
        self, task: Callable[..., T], upcoming: Iterator[tuple[int, Any]], pending: deque[_Submitted]
    ) -> Iterator[T]:
        from distributed import KilledWorker

        finished = threading.Event()

        def submit(entry: _Submitted) -> None:
            self._futures.discard(entry.future)
            arguments = (task, entry.item, self.task_threads, self._name)
            with self._watching_scheduler():
                entry.future = self.client.submit(
                    _run, *arguments, pure=False, workers=entry.worker, allow_other_workers=True
                )
                entry.future.add_done_callback(lambda _: finished.set())
            self._futures.add(entry.future)

        workers, checked, exhausted = self._await_workers(), time.monotonic(), False
        while pending or not exhausted:
            finished.clear()
            if time.monotonic() - checked > POLL_SECONDS:
                workers, checked = self._await_workers(), time.monotonic()
                for entry in self._stranded(pending, workers):
                    entry.worker = min(workers)
                    submit(entry)
            # Tasks are handed out only as workers fall idle, which leaves some for those that join late.
            # Results wait in memory for their turn, so only a few tasks may run ahead of the oldest.
            idle = workers - Counter(entry.worker for entry in pending if not entry.future.done())
            if idle and not exhausted and len(pending) < 2 * workers.total():
                if following := next(upcoming, None):
                    index, item = following
                    # An item goes to the same worker as last time, which may still hold its visibilities.
                    usual = sorted(workers)[index % len(workers)]
                    pending.append(_Submitted(item, usual if usual in idle else min(idle)))
                    submit(pending[-1])
                exhausted = following is None
            elif pending and pending[0].future.done():
                try:
                    with self._watching_scheduler():
                        result = pending[0].future.result()
                except KilledWorker as error:
                    raise ResourceError("a task killed several workers: give them more memory") from error
                self._futures.discard(pending.popleft().future)
                yield result
            else:
                _pause(finished)

    def _stranded(self, pending: Iterable[_Submitted], workers: Counter[str]) -> list[_Submitted]:
        """The tasks whose worker has gone, and which the scheduler has not moved to another.

        It moves them if another worker is there at the time, but not to one that joins afterwards.
        """
        orphans = [entry for entry in pending if entry.worker not in workers and not entry.future.done()]
        if not orphans:
            return []
        with self._watching_scheduler():
            places = {key: worker for worker, keys in self.client.processing().items() for key in keys}
        for entry in orphans:
            entry.worker = places.get(entry.future.key, entry.worker)
        return [entry for entry in orphans if entry.future.key not in places and not entry.future.done()]

    def _is_connected(self) -> bool:
        stream = self.client.scheduler_comm
        return self.client.status == "running" and stream is not None and not stream.closed()

    @contextmanager
    def _watching_scheduler(self) -> Iterator[None]:
        """Dask reports a lost scheduler with many kinds of error, and this turns them all into one."""
        from distributed.comm import CommClosedError

        if not self._is_connected():
            raise _SchedulerLost
        try:
            yield
        except Exception as error:
            if isinstance(error, CancelledError | CommClosedError) or not self._is_connected():
                raise _SchedulerLost from error
            raise

    def _workers(self) -> Counter[str]:
        """How many tasks each worker can run at once, by the worker's address."""
        with self._watching_scheduler():
            return Counter(self.client.nthreads())

    def _await_workers(self, count: int = 1) -> Counter[str]:
        started, announced = time.monotonic(), False
        while len(workers := self._workers()) < count:
            waited = time.monotonic() - started
            if waited > WORKER_SECONDS:
                raise ResourceError(f"the dask scheduler has had no worker for {WORKER_SECONDS} seconds")
            if waited > 2 and not announced:
                log.info("waiting for a dask worker to join")
                announced = True
            if signals.is_stopping():  # there is no time to wait, so the cluster is as good as lost
                raise _SchedulerLost
            _pause(threading.Event())
        return workers

    def _stop_tasks(self) -> None:
        """Ask the tasks that are still running to save their work, and wait until none can write."""
        if not self._futures:
            return
        with signals.deferred_termination():
            with suppress(_SchedulerLost), self._watching_scheduler():
                while any(self.client.run(remote.stop_run, self._name, on_error="ignore").values()):
                    time.sleep(POLL_SECONDS)
            if not self._is_connected():
                time.sleep(remote.GRACE_SECONDS)
        self._futures.clear()


def _pause(until: threading.Event) -> None:
    """Wait for a moment. A signal ends the run, unless a solver in this process must first save."""
    with signals.deferred_termination():
        until.wait(POLL_SECONDS)


def _run[T](task: Callable[..., T], item: Any, threads: int, run: str) -> T:
    from distributed import get_worker

    threads = threads or max(1, available_threads() // get_worker().state.nthreads)
    return remote.run_task(run, lambda: task(item, threads))


def _close(client: Any) -> None:
    with suppress(OSError):  # without a scheduler to answer, this times out
        client.close(timeout=2)


@contextmanager
def connect(
    threads: int | None, workers: int | None = None, scheduler: str | None = None
) -> Iterator[Cluster]:
    """The cluster that the options of these names ask for. On leaving, its tasks are saved and stopped."""
    own = min(threads or available_threads(), available_threads())
    if workers and scheduler:
        raise InputError("give --workers or --scheduler, not both")
    if not workers and not scheduler:
        yield Cluster(own, own)
        return
    from distributed import Client, LocalCluster
    from distributed.utils import silence_logging_cmgr

    with ExitStack() as stack:
        # Dask logs a traceback for each failure, and we report the same failures in one line.
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))
        if workers:
            with signals.deferred_termination():  # a cluster that is half started cannot be closed
                local = LocalCluster(
                    n_workers=workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    memory_limit=0,
                    preload=[remote.__name__],
                    silence_logs=logging.CRITICAL,
                )
                scheduler = stack.enter_context(local).scheduler_address
        try:
            client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot use the dask scheduler at {scheduler}: {error}") from error
        stack.callback(_close, client)
        cluster = Cluster(own, max(1, own // workers) if workers else threads or 0, client)
        stack.callback(cluster._stop_tasks)
        cluster._await_workers(workers or 1)
        yield cluster
