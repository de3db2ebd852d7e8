"""The cores and memory that this process may use.

Dask misses a limit that is set on a cgroup above the process's own, as SLURM and systemd set them.
"""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil
from dask.system import CPU_COUNT
from distributed.system import MEMORY_LIMIT

_ROOT = Path("/")


def usable_cores(root: Path = _ROOT) -> int:
    """Return the number of cores that the CPU affinity and every enclosing cgroup allow."""
    cores = CPU_COUNT
    for group in _cgroups(root, "cpu"):
        quota = _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
    return cores


def usable_memory(root: Path = _ROOT) -> int:
    """Return the bytes of memory that the machine and every enclosing cgroup allow."""
    files = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = (limit for group in _cgroups(root, "memory") for limit in _numbers(group, *files))
    return min([MEMORY_LIMIT, *limits])


def free_memory() -> int:
    """Return the bytes that this process may still take."""
    own = psutil.Process().memory_info().rss
    return min(usable_memory() - own, psutil.virtual_memory().available)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folder of this process's cgroup and of each one above it, in version 1 and 2."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, own = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePosixPath(own.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / g for g in (group, *group.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """Read the positive numbers in those of the files that exist. `max` and -1 mean no limit."""
    texts = ((group / name).read_text() for name in files if (group / name).is_file())
    return [int(word) for text in texts for word in text.split() if word.isdigit() and int(word)]
