"""The memory and cores that this process may really use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from streamkm.core.byte_sizes import MIB

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
UNLIMITED = 1 << 62  # Version 1 writes a huge number where version 2 writes "max".


def available_memory() -> int:
    """Bytes on this node: the least that the system, any cgroup above us, and Slurm leave."""
    limits = [psutil.virtual_memory().available, *_cgroup_room()]
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        limits.append(megabytes * MIB)
    elif megabytes := int(os.environ.get("SLURM_MEM_PER_CPU", 0)):
        limits.append(megabytes * MIB * int(os.environ.get("SLURM_CPUS_ON_NODE", 1)))
    return min(limits)


def own_cores() -> frozenset[int]:
    """The cores that this process is bound to."""
    if hasattr(os, "sched_getaffinity"):
        return frozenset(os.sched_getaffinity(0))
    return frozenset(range(os.cpu_count() or 1))


def launcher_cores() -> float:
    """How many cores the launcher had to hand out on this node."""
    with suppress(AttributeError, OSError):
        allowed = len(os.sched_getaffinity(os.getppid()))
        return min(allowed, int(os.environ.get("SLURM_CPUS_ON_NODE", allowed)), core_quota())
    return 0


@cache
def core_quota() -> float:
    """How many cores' time a container allows."""
    quotas = [math.inf]
    for group in _cgroups("cpu"):
        words = _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if words and words[0].isdigit():
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def _cgroup_room() -> Iterator[int]:
    for group, limit in _memory_limits().items():
        words = _words(group, "memory.stat")
        usage = dict(zip(words[::2], words[1::2], strict=True))
        # The page cache counts against the limit too, but gives way. Files in tmpfs do not.
        held = ("anon", "shmem") if "anon" in usage else ("total_rss", "total_shmem")
        yield limit - sum(int(usage.get(name, 0)) for name in held)


@cache  # Looking takes longer than a small job.
def _memory_limits() -> dict[Path, int]:
    limits: dict[Path, int] = {}
    for group in _cgroups("memory"):  # Past memory.high, a process is slowed to a crawl.
        for word in _words(group, "memory.max", "memory.high", "memory.limit_in_bytes"):
            if word.isdigit() and int(word) < limits.get(group, UNLIMITED):
                limits[group] = int(word)
    return limits


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of our cgroup and its ancestors, in version 1 and version 2."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            yield from (CGROUPS / controllers / folder for folder in (own, *own.parents))


def _words(group: Path, *names: str) -> list[str]:
    files = (group / name for name in names)
    return [word for file in files if file.exists() for word in file.read_text().split()]
