"""Our tasks as a dask worker sees them: when each must stop, and whether it may still write.

Only the main process holds the lock on a run's prefix. A task may therefore write there only while
the main process is known to be waiting for it.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from pfb_airi.errors import InterruptError

# When SIGTERM reaches the scheduler too, the workers and the main process can no longer talk. The
# tasks then have this long to save, and the main process waits as long. More would not help, because
# `dask worker` kills its worker process within 10 seconds of the signal.
GRACE_SECONDS = 8.0

current_task: ContextVar[Task | None] = ContextVar("current_task", default=None)
_running: set[Task] = set()
_stopped_runs: set[str] = set()
_terminating = threading.Event()  # this worker has itself received SIGTERM
_lock = threading.RLock()


class Task(threading.Event):
    """A running task. As an event, it is set when the task should save its work and stop."""

    def __init__(self, run: str, worker: Any) -> None:
        super().__init__()
        self.run, self.worker = run, worker
        self.record = worker.state.tasks.get(worker.get_current_task())
        self.has_work_to_save = False
        self.grace_ends = 0.0

    @property
    def is_awaited(self) -> bool:
        """Dask cancels the tasks of a main process that dies, and closes a worker that has no scheduler."""
        return (
            self.record is not None
            and self.record.state == "executing"
            and self.worker.status.name in ("running", "paused", "closing_gracefully")
        )

    def is_set(self) -> bool:
        return self.run in _stopped_runs or _terminating.is_set() or not self.is_awaited

    def prepare_to_write(self) -> None:
        """Make the main process wait for this task, or raise InterruptError if it is too late for that."""
        with _lock:
            in_time = self.has_work_to_save or not self.is_set()
            if not (in_time and (self.is_awaited or time.monotonic() < self.grace_ends)):
                raise InterruptError("the run that this task belongs to has ended")
            self.has_work_to_save = True


def run_task[T](run: str, function: Callable[[], T]) -> T:
    """Call `function` on this worker, as a task of the run that is named `run`."""
    from distributed import Reschedule, get_worker

    worker = get_worker()
    worker.loop.add_callback(_postpone_termination)  # only the main thread can set a signal's handler
    task = Task(run, worker)
    token = current_task.set(task)
    with _lock:
        _running.add(task)
    try:
        if _terminating.is_set():  # a result would be lost with this worker, perhaps while it is fetched
            raise InterruptError("this worker is stopping")
        return function()
    except InterruptError:
        if _terminating.is_set() and run not in _stopped_runs:
            raise Reschedule from None  # only this worker is stopping, so another can resume the task
        raise
    finally:
        current_task.reset(token)
        with _lock:
            _running.remove(task)


def stop_run(run: str) -> bool:
    """Ask this worker's tasks of `run` to stop. Returns whether any of them has yet to save its work."""
    with _lock:
        _stopped_runs.add(run)
        return any(task.run == run and task.has_work_to_save for task in _running)


class _Postponement:
    """A handler of SIGTERM that lets our tasks save, and then gives the signal to the worker."""

    def __init__(self, previous: Any) -> None:
        self.previous = previous

    def __call__(self, *_: Any) -> None:
        if _terminating.is_set():
            if not self._saving():
                signal.signal(signal.SIGTERM, self.previous)
                signal.raise_signal(signal.SIGTERM)
            return
        with _lock:
            for task in _running:
                if task.is_awaited:
                    task.grace_ends = time.monotonic() + GRACE_SECONDS
            _terminating.set()
        threading.Thread(target=self._signal_again_once_saved, daemon=True).start()

    def _saving(self) -> bool:
        with _lock:
            return any(task.has_work_to_save for task in _running)

    def _signal_again_once_saved(self) -> None:
        while self._saving():
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGTERM)


def _postpone_termination() -> None:
    previous = signal.getsignal(signal.SIGTERM)
    if (
        threading.current_thread() is threading.main_thread()
        and previous not in (signal.SIG_IGN, None)
        and not isinstance(previous, _Postponement)
        and not _terminating.is_set()
    ):
        signal.signal(signal.SIGTERM, _Postponement(previous))


def dask_setup(_: Any) -> None:
    """Dask calls this in each worker that --workers starts.

    Slurm and Ctrl-C signal every process of a job at once. These workers ignore that, since the main
    process needs them until its work is saved. They always end when the main process does.
    """
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
