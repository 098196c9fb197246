"""What the caches have done in this process."""

import ctypes
import os
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lanewise.runtime.cache.lock import COMPILING

COUNTS: Counter[str] = Counter()
TRACES_IN_PROGRESS = ctypes.c_int64()  # The native dispatcher reads it.
_tracing_threads: list[int] = []


@contextmanager
def counted_trace() -> Iterator[None]:
    with COMPILING:
        COUNTS["traces"] += 1
        _tracing_threads.append(threading.get_ident())
        TRACES_IN_PROGRESS.value = len(_tracing_threads)
    try:
        yield
    finally:
        with COMPILING:
            _tracing_threads.remove(threading.get_ident())
            TRACES_IN_PROGRESS.value = len(_tracing_threads)


def _forget_other_threads() -> None:
    _tracing_threads[:] = [thread for thread in _tracing_threads if thread == threading.get_ident()]
    TRACES_IN_PROGRESS.value = len(_tracing_threads)


os.register_at_fork(after_in_child=_forget_other_threads)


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
