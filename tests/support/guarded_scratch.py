"""Gives kernels scratch, results and packed constants that end at an inaccessible page.

On the heap or the stack, an overrun would pass unseen.
"""

import ctypes
import math
from contextlib import contextmanager
from unittest import mock

import numpy as np

from lanewise.backend.cpu import frame
from lanewise.runtime.arrays import memory
from lanewise.runtime.cache import disk
from lanewise.runtime.native import library
from support.guard_pages import guarded

_live = {}


def _block(size):
    """All ones are a NaN in every float type, so memory that is read before it is written shows too."""
    return guarded(np.full(max(-(-size // memory.ALIGNMENT), 1) * memory.ALIGNMENT, 255, np.uint8))


def _empty(shape, dtype, strides=None):
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, _block(size), 0, strides if size else None)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
def _allocate(context, size):
    block = _block(size)
    _live[block.ctypes.data] = block
    return block.ctypes.data


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
def _release(context, address):
    _live.pop(address, None)


@contextmanager
def guarded_scratch():
    initialize, key_of = library.Launch.__init__, disk.key_of

    def with_guards(launch, *args, **kwargs):
        initialize(launch, *args, **kwargs)
        launch.allocate, launch.release = (ctypes.cast(each, ctypes.c_void_p) for each in (_allocate, _release))

    with (
        mock.patch.object(library.Launch, "__init__", with_guards),
        mock.patch.object(memory, "empty", _empty),
        mock.patch.object(frame, "STACK_BYTES", 0),
        mock.patch.object(disk, "key_of", lambda *parts: key_of("guarded scratch", *parts)),
    ):
        yield
