"""How many threads a call may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from lanewise.ir.errors import InvalidType, InvalidValue

MAX_THREADS = 1024  # pool.ll has a mailbox for each.


def checked_threads(count: object, source: str = "threads") -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise InvalidType(f"{source} must be a whole number, not {count!r}")
    if not 1 <= count.__index__() <= MAX_THREADS:
        raise InvalidValue(f"{source} must be from 1 to {MAX_THREADS}, not {count}")
    return count.__index__()


def default_threads() -> int:
    """LANEWISE_NUM_THREADS, or else the CPUs that this process may run on, within its quota and OMP_NUM_THREADS."""
    if setting := os.environ.get("LANEWISE_NUM_THREADS", "").strip():
        if not setting.isdecimal():
            raise InvalidValue(f"LANEWISE_NUM_THREADS must be a positive whole number, not {setting!r}")
        return checked_threads(int(setting), "LANEWISE_NUM_THREADS")
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpus, cpu_quota() or cpus, _openmp_threads() or cpus, MAX_THREADS)


def _openmp_threads() -> int | None:
    """How Dask and joblib limit their workers. It lists a count for each nesting level; OpenMP ignores a bad one."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return int(outermost) if outermost.isdecimal() and len(outermost) < 10 else None


@cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """The tightest limit on this process's control groups and their parents, in whole CPUs."""
    shares = [share for folder in _cpu_groups(root) if (share := _quota_of(folder))]
    # Rounding up would have the kernel stop every thread for the end of each period.
    return max(1, math.floor(min(shares))) if shares else None


def _cpu_groups(root: Path) -> Iterator[Path]:
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
    except OSError:
        return
    for line in lines:
        controllers, _, name = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container may see its own group at the mount point, under whatever name the host gave it.
        group = PurePosixPath(name.lstrip("/"))
        for mount in {controllers, "cpu"} if controllers else {""}:
            for folder in (group, *group.parents):
                yield root / "sys/fs/cgroup" / mount / folder


def _quota_of(folder: Path) -> float | None:
    for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        try:
            quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
        except (OSError, ValueError):  # No such controller, or the word "max".
            continue
        if quota > 0 and period > 0:
            return quota / period
    return None
