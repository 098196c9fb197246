"""Long-lived blocks that share huge pages. A model's weights are each too small for one, and are read in turn from
main memory, where a TLB miss for every small page takes a good part of the time.
"""

from __future__ import annotations

import contextlib
import mmap
import weakref

import numpy as np

from lanewise.runtime.arrays import memory
from lanewise.runtime.native.cpython_layout import address_of

_HUGE_PAGE = 2 << 20
_SMALLEST, _LARGEST, _ARENA = 64 << 10, 8 << 20, 64 << 20

# The arena in use, and where its free part starts. A thread takes it out while it cuts a block, so none has to wait.
_open: list[tuple[mmap.mmap, int]] = []


def lasting_bytes(size: int) -> np.ndarray:
    """Uninitialized. They go back to the system with the array."""
    if not _SMALLEST <= size <= _LARGEST or not hasattr(mmap, "MADV_HUGEPAGE"):
        return memory.empty([size], np.dtype(np.uint8))
    length = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    try:
        arena, start = _room_for(length)
    except OSError:
        return memory.empty([size], np.dtype(np.uint8))
    block = np.ndarray(size, np.uint8, arena, start)
    weakref.finalize(block, _give_back, arena, start, length).atexit = False
    _open.append((arena, start + length))
    return block


def _room_for(length: int) -> tuple[mmap.mmap, int]:
    with contextlib.suppress(IndexError):
        arena, start = _open.pop()
        if start + length <= _ARENA:
            return arena, start
    arena = mmap.mmap(-1, _ARENA, mmap.MAP_PRIVATE)
    arena.madvise(mmap.MADV_HUGEPAGE)
    return arena, -address_of(np.frombuffer(arena, np.uint8)) % _HUGE_PAGE


def _give_back(arena: mmap.mmap, start: int, length: int) -> None:
    with contextlib.suppress(OSError):  # Locked memory stays.
        arena.madvise(mmap.MADV_NOHUGEPAGE, start, length)  # Or the system would fill the hole again.
        arena.madvise(mmap.MADV_DONTNEED, start, length)
