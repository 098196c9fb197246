"""What the caches have done in this process."""

import ctypes
from collections import Counter
from dataclasses import dataclass

COUNTS: Counter[str] = Counter()
TRACES_IN_PROGRESS = ctypes.c_int64()  # The native dispatcher reads it.


@dataclass(frozen=True)
class CacheInfo:
    """Counts since the process started.

    Each program that is traced and then needed is one of `memory_hits`, `disk_hits` and `compiles`.
    `python_calls` are the calls that the native dispatcher left to Python.
    """

    compiles: int = 0
    disk_hits: int = 0
    memory_hits: int = 0
    traces: int = 0
    python_calls: int = 0


def cache_info() -> CacheInfo:
    """How many programs were compiled, found on disk and found in memory."""
    return CacheInfo(**COUNTS)
