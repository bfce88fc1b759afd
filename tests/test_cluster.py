"""Real dask processes on loopback give the serial result, also when a worker dies."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from conftest import PROGRAM, read
from distributed import Client, LocalCluster, get_worker

from pfb_airi import remote
from pfb_airi.cluster import connect
from pfb_airi.data.measurement import Measurement
from pfb_airi.io.stores import GridStore

DASK = str(Path(sys.executable).with_name("dask"))
LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]


@pytest.fixture
def cluster(tmp_path):
    record = tmp_path / "scheduler.json"
    commands = [["scheduler", "--port", "0"]] + [["worker", "--nthreads", "1", "--no-nanny"]] * 2
    processes = [
        subprocess.Popen([DASK, *words, *LOOPBACK, "--scheduler-file", record], stderr=subprocess.DEVNULL)
        for words in commands
    ]
    try:
        with Client(scheduler_file=str(record), timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield json.loads(record.read_text())["address"], client, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def is_running(task):
    def check(dask_worker):
        return any(
            task in repr(state.run_spec.args[0]) or task in repr(getattr(state.run_spec.args[0], "func", ""))
            for state in dask_worker.state.tasks.values()
            if state.run_spec
        )

    return check


@pytest.mark.parametrize(("bands", "task"), [(1, "_on_block"), (4, "solve_band")])
@pytest.mark.slow
def test_results_survive_the_death_of_a_worker(imager, clean_ms, cluster, bands, task):
    address, client, workers = cluster
    options = {
        "bands": bands,
        "join_bands": False,
        "algorithm": "usara",
        "plain": bands == 1,
        "tolerance": 0,
        "max_iterations": 30 if bands == 1 else 200,
    }
    serial, tag = imager.image(clean_ms, **options), "MFS-" if bands > 1 else ""
    with ThreadPoolExecutor(1) as background:
        running = background.submit(imager.image, clean_ms, scheduler=address, **options)
        while not running.done() and not all(client.run(is_running(task)).values()):
            time.sleep(0.002)
        assert not running.done(), running.exception()
        workers[0].kill()
        shared = running.result(200)
    for kind in ("dirty", "model", "residual"):
        np.testing.assert_allclose(read(shared, tag + kind), read(serial, tag + kind), atol=1e-4)


@pytest.mark.slow
def test_sigterm_saves_the_checkpoints_of_workers_and_the_run_resumes(imager, clean_ms, cluster):
    address, client, _ = cluster
    options = {"bands": 2, "join_bands": False, "algorithm": "usara", "tolerance": 0, "max_iterations": 600}
    whole, prefix = imager.image(clean_ms, weight="natural", **options), imager.grid(clean_ms, {"bands": 2})
    words = [PROGRAM, "usara", "--grid", f"{prefix}.grid", "--prefix", prefix, "--threads", "1"]
    words += ["--join-bands", "false", "--tolerance", "0", "--max-iterations", "600", "--scheduler", address]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        while not any(client.run(lambda: any(t.has_work_to_save for t in list(remote._running))).values()):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.002)
        process.terminate()
        assert "Traceback" not in process.communicate(timeout=120)[1] and process.returncode == 143
    assert list(imager.folder.glob("*checkpoint*")) and not list(imager.folder.glob(".*partial"))
    subprocess.run(words, check=True, capture_output=True, timeout=300)
    np.testing.assert_allclose(read(prefix, "MFS-model"), read(whole, "MFS-model"), atol=1e-6)


def test_local_workers_run_airi(imager, clean_ms):
    serial, parallel = (imager.image(clean_ms, bands=2, workers=workers) for workers in (None, 2))
    np.testing.assert_allclose(read(parallel, "MFS-image"), read(serial, "MFS-image"), atol=1e-4)


def test_a_local_cluster_listens_on_loopback_only():
    import psutil

    with connect(1, workers=1):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [
            item
            for process in family
            for item in (getattr(process, "net_connections", None) or process.connections)()
        ]
    assert {item.laddr.ip for item in sockets if item.status == "LISTEN"} == {"127.0.0.1"}


@pytest.fixture
def growing():
    """A cluster of one worker, and our connection to it."""
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **settings) as local,
        connect(1, scheduler=local.scheduler_address) as cluster,
    ):
        yield local, cluster


def meet(folder, item, threads):
    """Ends only when two workers are running it at the same time."""
    (folder / get_worker().id).touch()
    deadline = time.monotonic() + 60
    while len(list(folder.iterdir())) < 2 and time.monotonic() < deadline:
        time.sleep(0.01)
    return get_worker().address


def test_a_worker_that_joins_late_gets_a_band(tmp_path, growing):
    local, cluster = growing
    with ThreadPoolExecutor(1) as background:
        addresses = background.submit(set, cluster.map(partial(meet, tmp_path), range(2)))
        while not any(tmp_path.iterdir()) and not addresses.done():
            time.sleep(0.01)
        local.scale(2)
        assert len(addresses.result(120)) == 2


def test_a_worker_that_joins_late_gets_blocks_of_the_only_band(imager, clean_ms, growing):
    (local, cluster), store = growing, GridStore.open(imager.grid(clean_ms).with_suffix(".grid"))
    operator = Measurement.of(store, [0], cluster)
    np.testing.assert_allclose(operator.dirty(), store.image(0, "dirty"), atol=1e-4)
    local.scale(2)
    cluster.client.wait_for_workers(2, timeout=120)
    (folder := imager.name()).mkdir()
    assert len(set(operator.map(partial(meet, folder)))) == 2
    np.testing.assert_allclose(operator.dirty(), store.image(0, "dirty"), atol=1e-4)
