"""The cores and the memory that a run may use."""

import atexit
import ctypes
import errno
import gc
import os
import resource
import sys
from pathlib import Path

import psutil

from pfb_airi.errors import ResourceError

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_LISTING = Path("/proc/self/cgroup")  # names the control groups that hold this process
BASE_BYTES = 400e6  # what Python and our libraries occupy before any data are read
# Compiled libraries report a failed allocation as an ordinary error, so only its text gives it away.
OUT_OF_MEMORY_PHRASES = (
    "can't allocate memory",  # torch on the CPU
    "out of memory",  # torch on a GPU, and the CUDA driver
    "not enough memory",  # the FFTs of Intel's MKL
    "bad_alloc",  # any C++ library, such as ducc0 or casacore
    "failed to allocate memory",  # onnxruntime
    "_alloc_failed",  # cuBLAS, cuDNN and cuFFT
)
# This is all that oneDNN says when torch's convolutions find no memory. Longer messages that start
# with the same words have other causes.
ONEDNN_OUT_OF_MEMORY = "could not create a primitive"


def _cgroup_settings(*names: str, controller: str = "") -> list[list[str]]:
    """The words in the files `names`, for this process's control group and each group around it.

    Control groups are how Slurm, Docker and Kubernetes limit a job. Version 1 has a tree of folders for
    each `controller`, and version 2 has a single tree. The limit is often set on an outer group, which
    is why we do not use dask.system and distributed.system: each of them reads only one level.
    """
    folders = {CGROUP_ROOT / controller}
    for line in CGROUP_LISTING.read_text().splitlines() if CGROUP_LISTING.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            # Controllers can share a tree, which is then named after them all, as in "cpu,cpuacct".
            trees = (CGROUP_ROOT / controller, CGROUP_ROOT / controllers)
            folders |= {tree / level for tree in trees for level in (group, *group.parents)}
    return [
        [word for name in names for word in (folder / name).read_text().split()]
        for folder in folders
        if all(os.access(folder / name, os.R_OK) for name in names)
    ]


def available_threads() -> int:
    """The number of cores that CPU affinity and the control groups let this process use."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    limits = _cgroup_settings("cpu.max")
    limits += _cgroup_settings("cpu.cfs_quota_us", "cpu.cfs_period_us", controller="cpu")
    quotas = [int(quota) / int(period) for quota, period in limits if quota not in ("max", "-1")]
    return max(1, round(min([cores, *quotas])))


def memory_limit() -> float:
    """The bytes that this process may have: the least of the machine's, control groups' and `ulimit -v`."""
    limits = _cgroup_settings("memory.max") + _cgroup_settings("memory.limit_in_bytes", controller="memory")
    own = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(
        psutil.virtual_memory().total,
        own if own != resource.RLIM_INFINITY else float("inf"),
        *(int(limit) for (limit,) in limits if limit != "max"),
    )


def available_memory() -> float:
    """The bytes that this process can have now, while other programs hold theirs."""
    return min(memory_limit(), psutil.virtual_memory().available + psutil.Process().memory_info().rss)


def require_memory(needed: float, job: str, remedy: str, budget: float | None = None) -> None:
    """Refuse a job that needs more bytes than are available, before it has taken any time."""
    needed, available = needed + BASE_BYTES, min(available_memory(), budget or float("inf"))
    if needed > available:
        limit = "allowed by --memory" if available == budget else "available"
        raise ResourceError(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB "
            f"is {limit}: {remedy}"
        )


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` means that an allocation failed, in Python or in a compiled library."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    if not (isinstance(error, RuntimeError) or type(error).__module__.startswith("onnxruntime")):
        return False
    text = str(error).strip().lower()
    return text == ONEDNN_OUT_OF_MEMORY or any(phrase in text for phrase in OUT_OF_MEMORY_PHRASES)


def collect_garbage_rarely() -> None:
    """Keep Python from searching our libraries' objects for garbage, at the start of a command and its end.

    That takes about a second. Young objects are searched as usual. This affects the whole process, so the
    command line does it and the Python functions do not.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)

    @atexit.register
    def skip_last_search() -> None:
        if "triton" not in sys.modules:  # torch may load it, and it reports what was not freed as leaks
            gc.freeze()


def reuse_freed_memory() -> None:
    """Make the C library keep the memory of freed arrays for reuse, which is faster than getting more.

    This affects the whole process, so the command line does it and the Python functions do not.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch then asks for huge pages
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        trim_threshold, mmap_threshold = -1, -3  # the numbers of these settings in malloc.h
        libc.mallopt(mmap_threshold, 2**26)
        libc.mallopt(trim_threshold, 2**29)
