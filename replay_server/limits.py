"""The cores and memory that this process may use, within its container's or pod's limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MOUNT, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For each version of cgroups: the limit, and the kinds of memory that cannot be reclaimed.
_MEMORY_FILES = {
    "memory.max": ("anon", "shmem"),
    "memory.limit_in_bytes": ("total_rss", "total_shmem"),
}


def _cgroups(controller: str) -> Iterator[Path]:
    """This process's cgroup and all above it, in either version. Each one's limit holds."""
    paths = {"": "/", controller: "/"}
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            paths |= {name: path for name in controllers.split(",") if name in paths}
    for name, path in paths.items():
        own = Path(path.lstrip("/"))
        yield from (_MOUNT / name / folder for folder in (own, *own.parents))


def cpu_count() -> int:
    cores = os.process_cpu_count() or 1
    for folder in _cgroups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # No such cgroup, or one with no limit
                quota, period = (int(n) for f in files for n in (folder / f).read_text().split())
                cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def free_memory() -> int:
    free = psutil.virtual_memory().available
    for folder in _cgroups("memory"):
        for file, kinds in _MEMORY_FILES.items():
            with suppress(OSError, ValueError):
                free = min(free, limit := int((folder / file).read_text()))
                used = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                free = min(free, limit - sum(int(used.get(kind, 0)) for kind in kinds))
    return free
