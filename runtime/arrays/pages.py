"""Memory whose contents can move to a file while its address stays, so that nothing that points into it can tell."""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
import os
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lanewise.ir.errors import OutOfMemory
from lanewise.runtime.native.cpython_layout import address_of

_MAP_FIXED = 0x10  # On Linux and macOS alike.
_map = ctypes.CFUNCTYPE(
    ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
)(("mmap", ctypes.CDLL(None)))


class Pages:
    """Holds one array, which is written once."""

    def __init__(self) -> None:
        self._may_move, self._is_in_file = threading.Lock(), False

    def empty(self, shape: Sequence[int], dtype: np.dtype, strides: Sequence[int] | None = None) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        try:
            self._memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise OutOfMemory(f"cannot allocate {size:,} bytes for {dtype} of shape {tuple(shape)}") from None
        with contextlib.suppress(OSError):
            self._memory.madvise(getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL))
        return np.ndarray(shape, dtype, self._memory, 0, strides)

    def sealed(self, array: np.ndarray) -> np.ndarray:
        """The array as a view that cannot be made writeable."""
        contents = np.frombuffer(memoryview(self._memory).toreadonly(), np.uint8)
        return np.ndarray(array.shape, array.dtype, contents, 0, array.strides)

    def page_out(self, folder: Path) -> None:
        """Backs the pages by a file with no name, and gives them to the system until they are next read.

        They stay as they are if the folder cannot take them.
        """
        if self._may_move.acquire(blocking=False):  # It is never released: the first caller alone tries.
            with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
                # A network's file system reports a full disk only when a descriptor is closed.
                with open(os.dup(file.fileno()), "wb") as writer:
                    writer.write(self._memory)
                # A fixed mapping that fails may leave a hole, so an ordinary one is tried first.
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY).close()
                start, access = address_of(np.frombuffer(self._memory, np.uint8)), mmap.PROT_READ | mmap.PROT_WRITE
                moved = _map(start, len(self._memory), access, mmap.MAP_PRIVATE | _MAP_FIXED, file.fileno(), 0)
                self._is_in_file = moved == start
        elif self._is_in_file:
            with contextlib.suppress(OSError):  # Locked memory stays.
                self._memory.madvise(mmap.MADV_DONTNEED)
