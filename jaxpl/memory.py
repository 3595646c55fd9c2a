"""Resource limits of this process: available host memory and CPU quota."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil

from jaxpl.errors import InputError

CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
MIN_CHECKED_BYTES = 1e6  # callers skip the check below this size, because it costs more than a tiny fit


class CgroupMemoryLimit(NamedTuple):
    """The Linux cgroup files that hold the memory limit and usage of a container or a batch job."""

    limit_file: Path
    usage_file: Path
    stat_prefix: str  # of the keys in memory.stat that include descendant cgroups

    def read_free_bytes(self) -> int:
        """Return the limit minus the usage. The page cache is reclaimable, so it counts as free."""
        stats = dict(line.split() for line in self.limit_file.with_name("memory.stat").read_text().splitlines())
        page_cache_bytes = sum(int(stats.get(f"{self.stat_prefix}{state}_file", 0)) for state in ("active", "inactive"))
        return int(self.limit_file.read_text()) - int(self.usage_file.read_text()) + page_cache_bytes


def format_bytes(byte_count: float) -> str:
    """Return `byte_count` in MB or GB, with one decimal."""
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.1f} MB"


def get_available_memory() -> float:
    """Return the minimum of the host's free bytes and the free bytes under each cgroup limit and `ulimit`."""
    free_byte_counts = [psutil.virtual_memory().available, *read_rlimit_free_bytes()]
    for limit in _find_cgroup_limits():
        with suppress(OSError, ValueError):  # the limit was removed
            free_byte_counts.append(limit.read_free_bytes())
    return max(min(free_byte_counts), 0)


def require_memory(byte_count: float, purpose: str, advice: str, available_bytes: float | None = None) -> None:
    """Raise InputError if `byte_count` exceeds `available_bytes`, which defaults to the available host memory."""
    if available_bytes is None:
        available_bytes = get_available_memory()
    if byte_count > available_bytes:
        raise InputError(
            f"{purpose} needs about {format_bytes(byte_count)} of memory, "
            f"and {format_bytes(available_bytes)} is available: {advice}"
        )


def read_rlimit_free_bytes() -> list[int]:
    """Return the free bytes under each of `ulimit -v` and `ulimit -d` that is set. Only Linux enforces them."""
    if not psutil.LINUX:
        return []
    import resource

    return [
        limit - getattr(psutil.Process().memory_info(), usage_field)
        for rlimit, usage_field in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data"))
        if (limit := resource.getrlimit(rlimit)[0]) != resource.RLIM_INFINITY
    ]


@cache
def read_cpu_quota() -> float:
    """Return the smallest CPU quota of this process's cgroups, in cores; infinity if there is none."""
    quotas = [math.inf]
    for directory, version in _list_cgroup_directories("cpu"):
        names = ("cpu.max",) if version == 2 else ("cpu.cfs_quota_us", "cpu.cfs_period_us")
        with suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = (int(field) for name in names for field in (directory / name).read_text().split())
            if quota > 0:  # version 1 writes -1 for no quota
                quotas.append(quota / period)
    return min(quotas)


@cache
def _find_cgroup_limits() -> list[CgroupMemoryLimit]:
    """Return the limits of this process's cgroup and its ancestors that are below the host's total memory.

    `memory.high` counts as a limit, because the kernel throttles a process above it.
    """
    candidates = []
    for directory, version in _list_cgroup_directories("memory"):
        if version == 2:
            usage = directory / "memory.current"
            candidates += [CgroupMemoryLimit(directory / name, usage, "") for name in ("memory.max", "memory.high")]
        else:
            candidates.append(
                CgroupMemoryLimit(directory / "memory.limit_in_bytes", directory / "memory.usage_in_bytes", "total_")
            )
    limits = []
    for candidate in candidates:
        with suppress(OSError, ValueError):  # no such file, or "max"
            if int(candidate.limit_file.read_text()) < psutil.virtual_memory().total:
                limits.append(candidate)
    return limits


def _list_cgroup_directories(controller: str) -> Iterator[tuple[Path, int]]:
    """Yield the directory and the cgroup version of this process's cgroup for `controller`, and of its ancestors."""
    for line in CGROUP_MEMBERSHIP_FILE.read_text().splitlines() if CGROUP_MEMBERSHIP_FILE.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            leaf = Path(path.lstrip("/"))
            for level in (leaf, *leaf.parents):  # a container sees its cgroup at the root
                yield CGROUP_ROOT / controllers / level, 1 if controllers else 2
