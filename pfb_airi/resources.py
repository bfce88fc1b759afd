"""The cores and the memory that a run may use."""

import ctypes
import os
import resource
import sys
from pathlib import Path

import psutil

from pfb_airi.errors import ResourceError

CGROUP_ROOT = Path("/sys/fs/cgroup")
BASE_BYTES = 400e6  # the interpreter and its libraries


def _cgroup_settings(name: str, controller: str = "") -> list[list[str]]:
    """A setting's words at each level of this process's control group, as Slurm and Docker nest them."""
    listing = Path("/proc/self/cgroup")
    folders = {CGROUP_ROOT / controller}
    for line in listing.read_text().splitlines() if listing.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            folders |= {CGROUP_ROOT / controller / level for level in (group, *group.parents)}
    return [(folder / name).read_text().split() for folder in folders if os.access(folder / name, os.R_OK)]


def available_threads() -> int:
    """The cores that affinity and any container quota allow."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = [int(quota) / int(period) for quota, period in _cgroup_settings("cpu.max") if quota != "max"]
    return max(1, round(min([cores, *quotas])))


def available_memory() -> float:
    """Bytes that this process can have, within the machine's, a container's and its own limit."""
    limits = _cgroup_settings("memory.max") + _cgroup_settings("memory.limit_in_bytes", "memory")
    own = resource.getrlimit(resource.RLIMIT_AS)[0]
    return min(
        psutil.virtual_memory().available + psutil.Process().memory_info().rss,
        own if own != resource.RLIM_INFINITY else float("inf"),
        *(int(limit) for (limit,) in limits if limit != "max"),
    )


def require_memory(needed: float, job: str, remedy: str) -> None:
    needed, available = needed + BASE_BYTES, available_memory()
    if needed > available:
        raise ResourceError(
            f"{job} needs about {needed / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB "
            f"is available: {remedy}"
        )


def reuse_freed_memory() -> None:
    """Have glibc keep freed arrays for the next ones, instead of faulting in fresh pages each time.

    This changes the whole process, so only the command line asks for it.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch then asks for huge pages
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        trim_threshold, mmap_threshold = -1, -3
        libc.mallopt(mmap_threshold, 2**26)
        libc.mallopt(trim_threshold, 2**29)
