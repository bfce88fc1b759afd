"""Runs on dask workers are stopped by real signals: they save, resume, and never write afterwards."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from pfb_airi import remote

DASK = str(Path(sys.executable).with_name("dask"))
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
# The real command line and cluster, but with a dummy solver, which starts quickly because it needs no torch.
PROGRAM = """
import pathlib, sys, time
from pfb_airi import cli, cluster, remote, signals
from pfb_airi.errors import InterruptError
folder, kind = pathlib.Path(sys.argv[1]), sys.argv[2]
remote.GRACE_SECONDS = float(sys.argv[3])

def solve(band, threads):
    if (folder / f"saved{band}").exists():
        return
    try:
        with signals.deferred_termination() as stop:
            (folder / f"started{band}").touch()
            while not stop.is_set():
                time.sleep(0.01)
            time.sleep(0.5)
            remote.current_task.get().prepare_to_write()
            (folder / f"saved{band}").touch()
            raise InterruptError("stopped")
    finally:
        (folder / f"ended{band}").touch()

def share(item, threads):
    (folder / "started0").touch()
    time.sleep(0.1)
    return item

def run(command, given):
    with cluster.connect(1, given.get("workers"), given.get("scheduler")) as workers:
        if kind == "bands":
            list(workers.map(solve, range(1)))
            return {}
        with signals.deferred_termination() as stop:
            while not stop.is_set():
                assert list(workers.map(share, range(8))) == list(range(8))
            (folder / "saved0").touch()

cli.Command.run = run
cli.main(["grid", "--vis", "v", "--grid", "g", "--prefix", "p", *sys.argv[4:]])
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Job:
    """Processes in one process group, as in a Slurm job."""

    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, *words, stderr=subprocess.DEVNULL):
        group = self.processes[0].pid if self.processes else 0
        words = list(map(str, words))
        self.processes.append(subprocess.Popen(words, process_group=group, stderr=stderr, text=True))
        return self.processes[-1]

    def dask(self, *words):
        return self.start(DASK, *words, *LOOPBACK, "--scheduler-file", self.folder / "scheduler.json")

    def cluster(self, *worker_options):
        self.scheduler = self.dask("scheduler", "--port", "0")
        self.worker = self.dask("worker", "--nthreads", "1", *worker_options)
        record = self.folder / "scheduler.json"
        wait_for(lambda: record.exists() and record.read_text().endswith("}"))
        return "--scheduler", json.loads(record.read_text())["address"]

    def run(self, kind, options, grace=0):
        words = (sys.executable, "-c", PROGRAM, self.folder, kind, grace, *options)
        main = self.start(*words, stderr=subprocess.PIPE)
        wait_for(lambda: self.has("started0") or main.poll() is not None)
        return main

    def has(self, name):
        return (self.folder / name).exists()

    def signal(self, number):
        os.killpg(self.processes[0].pid, number)


@pytest.fixture
def job(tmp_path):
    yield (job := Job(tmp_path))
    with suppress(ProcessLookupError):
        job.signal(signal.SIGKILL)
    for process in job.processes:
        process.communicate()


def ending(main):
    """The exit code and the lines on stderr, apart from our note about waiting."""
    lines = main.communicate(timeout=120)[1].splitlines()
    return main.returncode, [line for line in lines if "waiting for a dask worker" not in line]


STOPPED = (143, ["Error: stopped by a signal"])


@pytest.mark.parametrize(
    ("kind", "local", "everyone"),
    [("bands", True, True), ("bands", False, False), ("bands", False, True), ("shares", False, True)],
)
def test_sigterm_saves_the_work(job, kind, local, everyone):
    options = ("--workers", 1) if local else job.cluster()
    main = job.run(kind, options, grace=remote.GRACE_SECONDS if kind == "bands" else 0)
    job.signal(signal.SIGTERM) if everyone else main.terminate()
    assert ending(main) == STOPPED
    assert job.has("saved0")


def test_a_worker_writes_nothing_once_the_main_process_is_killed_or_the_scheduler_lost(job):
    options = job.cluster("--no-nanny")
    job.run("bands", options).kill()
    wait_for(lambda: job.has("ended0"))
    assert not job.has("saved0")
    for name in ("started0", "ended0"):
        (job.folder / name).unlink()
    main = job.run("bands", options)
    job.scheduler.kill()
    code, lines = ending(main)
    assert code == 4 and len(lines) == 1 and "connection to the dask scheduler was lost" in lines[0]
    wait_for(lambda: job.has("ended0"))
    assert not job.has("saved0")


def test_a_worker_that_is_stopped_alone_saves_and_hands_its_task_on(job):
    main = job.run("bands", job.cluster("--no-nanny"))
    job.worker.terminate()
    job.worker.wait(120)
    assert job.has("saved0")
    job.dask("worker", "--nthreads", "1", "--no-nanny")
    assert ending(main) == (0, [])
