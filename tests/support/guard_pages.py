"""Arrays that lie against an inaccessible page, so that touching one byte outside them faults."""

import ctypes
import mmap

import numpy as np

SIDES = ("start", "end")
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded(array, side="end"):
    """A copy of `array`, with the same strides, whose first or last byte is next to such a page."""
    array = np.asarray(array)
    low, high = np.lib.array_utils.byte_bounds(array) if array.size else (array.ctypes.data,) * 2
    inside = -(-(high - low) // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inside + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + inside):
        if _mprotect(pages.ctypes.data + offset, mmap.PAGESIZE, 0):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    first = mmap.PAGESIZE + {"start": 0, "end": inside - (high - low)}[side]
    copy = np.ndarray(array.shape, array.dtype, pages, first + array.ctypes.data - low, array.strides)
    copy[...] = array
    return copy
