"""Interruption, stale work, limits, and paths that are not ours."""

import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
from conftest import GRID, PROGRAM, command, read
from corrupting import GALAXY, scaled_antenna, with_errors

import pfb_airi
from pfb_airi import resources
from pfb_airi.errors import InputError, InterruptError, ResourceError
from pfb_airi.solver.forward_backward import Solver


def interrupted(monkeypatch, steps, function, **options):
    original, count = Solver.step, iter(range(10**6))

    def step(solver):
        original(solver)
        if next(count) == steps:
            os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(InterruptError):
        patch.setattr(Solver, "step", step)
        function(**options)


@pytest.mark.parametrize(
    ("algorithm", "steps", "joined"),
    [
        ("airi", 3, True),
        ("airi", 19, True),
        ("airi", 45, False),
        ("usara", 19, True),
        pytest.param("usara", 3, True, marks=pytest.mark.slow),
        pytest.param("usara", 45, False, marks=pytest.mark.slow),
    ],
)
def test_a_resumed_run_gives_the_same_result(imager, clean_ms, monkeypatch, caplog, algorithm, steps, joined):
    options = {
        "algorithm": algorithm,
        "bands": 2,
        "join_bands": joined,
        "tolerance": 0,
        "max_iterations": 200 if algorithm == "airi" else 700,
    }
    whole, prefix = imager.image(clean_ms, weight="natural", **options), imager.name()
    interrupted(monkeypatch, steps, pfb_airi.image, ms=clean_ms, prefix=prefix, **GRID | options)
    assert not list(imager.folder.glob(f"*{prefix.name}*model*"))
    with caplog.at_level("INFO"):
        pfb_airi.image(ms=clean_ms, prefix=prefix, **GRID | options)
    assert "resumes at" in caplog.text and not list(imager.folder.glob("*checkpoint*"))
    assert np.array_equal(read(prefix, "MFS-model"), read(whole, "MFS-model"))


@pytest.mark.parametrize(("selfcal", "steps"), [("none", 12), ("complex", 9), ("complex", 30)])
def test_a_resumed_run_keeps_its_gains_and_weights(imager, monkeypatch, caplog, selfcal, steps):
    ms = imager.ms(scaled_antenna(with_errors(GALAXY), 3, 10))
    options = {"selfcal": selfcal, "bands": 2, "join_bands": False, "tolerance": 0, "max_iterations": 160}
    whole, prefix = imager.image(ms, weight="natural", **options), imager.name()
    interrupted(monkeypatch, steps, pfb_airi.image, ms=ms, prefix=prefix, **GRID | options)
    with caplog.at_level("INFO"):
        pfb_airi.image(ms=ms, prefix=prefix, **GRID | options)
    assert "resumes at" in caplog.text
    assert np.array_equal(read(prefix, "MFS-image"), read(whole, "MFS-image"))


def test_a_resumed_run_keeps_its_operator_whatever_memory_is_free(imager, clean_ms, monkeypatch):
    options = {"tolerance": 0, "max_iterations": 120}
    whole, prefix = imager.image(clean_ms, weight="natural", **options), imager.name()
    interrupted(monkeypatch, 5, pfb_airi.image, ms=clean_ms, prefix=prefix, **GRID | options)
    monkeypatch.setattr("pfb_airi.data.approximations.memory_limit", lambda: 0)
    pfb_airi.image(ms=clean_ms, prefix=prefix, **GRID | options)
    assert np.array_equal(read(prefix, "model"), read(whole, "model"))


@pytest.mark.parametrize(
    "change", [{"scale": "7arcsec"}, {"weight": "uniform"}, {"regularisation": 3}, {"scans": 1}]
)
def test_changed_options_never_reuse_a_checkpoint(imager, clean_ms, monkeypatch, change):
    prefix, options = imager.name(), GRID | {"max_iterations": 60}
    interrupted(monkeypatch, 5, pfb_airi.image, ms=clean_ms, prefix=prefix, **options)
    pfb_airi.image(ms=clean_ms, prefix=prefix, **options | change)
    assert np.array_equal(read(prefix, "model"), read(imager.image(clean_ms, **options | change), "model"))


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_a_killed_command_leaves_no_partial_result(imager, clean_ms, number, code):
    prefix = imager.grid(clean_ms)
    words = [
        "airi",
        "--grid",
        f"{prefix}.grid",
        "--prefix",
        str(prefix),
        "--tolerance",
        "0",
        "--max-iterations",
    ]
    with subprocess.Popen([PROGRAM, *words, "1000000"], stderr=subprocess.PIPE, text=True) as process:
        assert "denoiser" in process.stderr.readline()
        process.send_signal(number)
        assert process.wait(60) == code
    assert not list(imager.folder.glob("run*model*")) and bool(list(imager.folder.glob("*checkpoint*"))) == (
        code > 0
    )
    pfb_airi.airi(grid=f"{prefix}.grid", prefix=prefix, max_iterations=20)
    assert not list(imager.folder.glob(".*"))


def test_a_rerun_leaves_no_stale_image(imager, clean_ms):
    prefix = imager.image(clean_ms, bands=2, max_iterations=10)
    (foreign := imager.folder / f"{prefix.name}-0007-image.fits").write_text("not ours")
    pfb_airi.image(ms=clean_ms, prefix=prefix, max_iterations=10, **GRID)
    assert list(imager.folder.glob("*-0*")) == [foreign] and not list(imager.folder.glob("*MFS*"))
    pfb_airi.grid(vis=f"{prefix}.vis", grid=f"{prefix}.grid", prefix=prefix, **GRID | {"weight": "uniform"})
    with pytest.raises(InputError, match="other data or settings"):
        pfb_airi.restore(grid=f"{prefix}.grid", prefix=prefix)


def test_other_paths_are_never_replaced(imager, clean_ms):
    prefix, notes = imager.grid(clean_ms), imager.folder / "notes.txt"
    notes.write_text("mine")
    for target in (clean_ms, notes, f"{prefix}.grid"):
        with pytest.raises(InputError, match="will not be replaced"):
            pfb_airi.init(ms=clean_ms, vis=target)
    with pytest.raises(InputError, match="will not be replaced"):
        pfb_airi.grid(vis=f"{prefix}.vis", grid=f"{prefix}.vis", prefix=prefix)
    with pytest.raises(InputError, match="will not be replaced"):
        pfb_airi.simulate(ms=clean_ms)
    assert notes.read_text() == "mine" and (clean_ms / "table.dat").exists()


@pytest.mark.parametrize(
    ("step", "limit"), [("init", 3000), ("init", 60000), ("grid", 20000), ("grid", 400000), ("usara", 9000)]
)
def test_a_full_disk(imager, clean_ms, step, limit):
    prefix, out = imager.grid(clean_ms), imager.folder / "out"
    words = {
        "init": ["--ms", clean_ms, "--vis", out / "a.vis"],
        "grid": ["--vis", f"{prefix}.vis", "--grid", out / "a.grid", "--prefix", out / "a", "--size", 64],
        "usara": ["--grid", f"{prefix}.grid", "--prefix", out / "a", "--max-iterations", 5],
    }[step]
    result = command(
        step, *words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    )
    assert (
        result.returncode == 4
        and "disk" in result.stderr.splitlines()[-1]
        and "Traceback" not in result.stderr
    )
    assert not list(out.iterdir())


@pytest.mark.parametrize("size", [200000, 10**12])
def test_absurd_sizes_are_refused(tmp_path, clean_ms, size):
    with pytest.raises(ResourceError, match="needs about .* GB .* --size"):
        pfb_airi.image(ms=clean_ms, prefix=tmp_path / "big", size=size, scale="1asec")
    assert not list(tmp_path.iterdir())


def test_container_limits_count(tmp_path, clean_ms, monkeypatch):
    (tmp_path / "memory.max").write_text("1000000000\n")
    (tmp_path / "cpu.max").write_text("100000 100000\n")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    assert resources.available_threads() == 1
    with pytest.raises(ResourceError, match="1.0 GB is available"):
        pfb_airi.image(ms=clean_ms, prefix=tmp_path / "big", size=4096, scale="1asec")


@pytest.mark.parametrize(
    "options",
    [
        {"scale": "2.2"},
        {"scale": "-1asec"},
        {"size": "0"},
        {"robust": float("nan")},
        {"weight": "robust"},
        {"bands": 1.5},
        {"centre": "12,34"},
        {"min_uv": "60"},
        {"spws": "3~1"},
        {"sizes": 3},
    ],
)
def test_bad_options_are_named(tmp_path, clean_ms, options):
    with pytest.raises(InputError, match=next(iter(options)).replace("_", "-")):
        pfb_airi.image(ms=clean_ms, prefix=tmp_path / "a", **options)


def test_help_and_imaging_load_no_more_than_they_need():
    script = """
import sys
from pfb_airi.cli import main
main(["image", "--help"], standalone_mode=False)
assert "torch" not in sys.modules
import pfb_airi.workers.init, pfb_airi.workers.restore, pfb_airi.workers.degrid
assert "torch" not in sys.modules
import pfb_airi.workers.image
assert not {"stimela", "scabha"} & set(sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0 and "2.2arcsec" in result.stdout and "[default: " in result.stdout
