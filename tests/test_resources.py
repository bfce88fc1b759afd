"""Limits on cores and memory are found, and running out of memory is recognised."""

import errno
import pickle
import weakref

import pytest
import torch

from pfb_airi import resources
from pfb_airi.errors import InputError
from pfb_airi.runs.resuming import Checkpoint


@pytest.mark.parametrize("tree", ["cpu", "cpu,cpuacct"])
@pytest.mark.parametrize(("outer", "inner", "threads"), [(300000, -1, 3), (800000, 200000, 2), (-1, -1, 16)])
def test_nested_version_1_control_groups_limit_the_threads(
    monkeypatch, tmp_path, tree, outer, inner, threads
):
    for group, quota in (("", -1), ("job", outer), ("job/step", inner)):
        (folder := tmp_path / tree / group).mkdir()
        (folder / "cpu.cfs_quota_us").write_text(f"{quota}\n")
        (folder / "cpu.cfs_period_us").write_text("100000\n")
    (listing := tmp_path / "listing").write_text("5:cpuset:/other\n4:cpu,cpuacct:/job/step\n0::/\n")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "CGROUP_LISTING", listing)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    assert resources.available_threads() == threads


def test_a_real_failure_of_torch_is_recognised_also_when_a_worker_sends_it():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert resources.is_out_of_memory(caught.value)
    assert resources.is_out_of_memory(pickle.loads(pickle.dumps(caught.value)))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (MemoryError("std::bad_alloc"), True),
        (RuntimeError("std::bad_alloc"), True),
        (RuntimeError("could not create a primitive"), True),
        (torch.OutOfMemoryError("Tried to allocate 2.00 GiB"), True),
        (RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED"), True),
        (OSError(errno.ENOMEM, "Cannot allocate memory"), True),
        (RuntimeError("could not create a primitive descriptor for a convolution"), False),
        (OSError(errno.ENOSPC, "No space left on device"), False),
        (InputError("there is no field called 'out of memory'"), False),
    ],
)
def test_running_out_of_memory_is_told_from_other_errors(error, expected):
    assert resources.is_out_of_memory(error) is expected


def test_a_checkpoint_holds_no_image_once_it_is_written(tmp_path):
    """Waiting for the garbage collector would double a large solver's memory."""
    image, checkpoint = torch.ones(4), Checkpoint(tmp_path / "checkpoint.safetensors", "key")
    checkpoint.save({"solver": {"image": image}})
    loaded = checkpoint.load(torch.device("cpu"))["solver"]["image"]
    assert torch.equal(loaded, image)
    references = weakref.ref(image), weakref.ref(loaded)
    del image, loaded
    assert [reference() for reference in references] == [None, None]
