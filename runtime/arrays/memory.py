"""Allocates the arrays that kernels write."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from lanewise.ir.errors import OutOfMemory
from lanewise.runtime.native.cpython_layout import address_of

# NumPy aligns to 16 bytes, which would have every 64-byte store straddle two cache lines.
ALIGNMENT = 64


def empty(shape: Sequence[int], dtype: np.dtype, strides: Sequence[int] | None = None) -> np.ndarray:
    """An aligned array. The strides, if given, leave no gaps."""
    size = math.prod(shape) * dtype.itemsize
    try:
        memory = np.empty(size + ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, memory, -address_of(memory) % ALIGNMENT, strides if size else None)
    except (MemoryError, OverflowError, ValueError):
        raise OutOfMemory(f"cannot allocate {size:,} bytes for {dtype} of shape {tuple(shape)}") from None


def copy_of(array: np.ndarray, empty: Callable[..., np.ndarray] = empty) -> np.ndarray:
    """An aligned copy with no gaps, whose axes lie in the same order."""
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    copy = empty([array.shape[axis] for axis in order], array.dtype).transpose(tuple(np.argsort(order)))
    copy[...] = array
    return copy
