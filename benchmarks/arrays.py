"""Seeded data on 64-byte boundaries, in any layout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

import lanewise as lw

bfloat16 = np.dtype(ml_dtypes.bfloat16)
BLOCKS = {"nChw16c": 16, "nChw8c": 8}
LAYOUTS = ("nchw", "nhwc", *BLOCKS)


def aligned(shape: Sequence[int], dtype: Any = np.float32, fill: Any = 0) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    array = memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
    array[...] = fill
    return array


def random(shape: Sequence[int], dtype: Any = np.float32, seed: int = 0) -> np.ndarray:
    """Integers over their type's whole range, or floats from −2 to 2."""
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return aligned(shape, dtype, generator.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    return aligned(shape, dtype, generator.random(shape, np.float32) * 4 - 2)


def image(shape: Sequence[int], layout: str, dtype: Any = np.float32) -> Any:
    """Zeros of a logical NCHW shape."""
    n, c, h, w = shape
    if layout in BLOCKS:
        block = BLOCKS[layout]
        return lw.Blocked(aligned((n, -(-c // block), h, w, block), dtype), layout, tuple(shape))
    return aligned((n, h, w, c), dtype).transpose(0, 3, 1, 2) if layout == "nhwc" else aligned(shape, dtype)


def laid_out(values: np.ndarray, layout: str) -> Any:
    """A copy of NCHW values, reordered by NumPy so that no check depends on the code that it checks."""
    result = image(values.shape, layout, values.dtype)
    if layout not in BLOCKS:
        result[...] = values
        return result
    block = BLOCKS[layout]
    for start in range(0, values.shape[1], block):
        channels = values[:, start : start + block]
        result.data[:, start // block, :, :, : channels.shape[1]] = channels.transpose(0, 2, 3, 1)
    return result


def logical(array: Any) -> np.ndarray:
    """The values of a blocked array, a tensor or an array, as NumPy indexes them."""
    if isinstance(array, lw.Blocked):
        n, blocks, h, w, block = array.data.shape
        return array.data.transpose(0, 1, 4, 2, 3).reshape(n, blocks * block, h, w)[:, : array.shape[1]]
    return np.asarray(array.detach() if hasattr(array, "detach") else array)


def storage(array: Any) -> np.ndarray:
    return array.data if isinstance(array, lw.Blocked) else array
