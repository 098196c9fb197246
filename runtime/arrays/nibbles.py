"""How a `lw.constant` keeps 4-bit integers: two to a byte, as `half_of` in dsl/tracing/terms.py reads them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from lanewise.dsl.arguments import ArrayArgument, Pairs
from lanewise.dsl.dtypes import DTYPES
from lanewise.ir.arrays import NIBBLES, ArrayType

_BIAS = {"int4": 8, "uint4": 0}


def _order(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    return sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, -abs(strides[axis])))


def pairs_for(dtype: str, shape: Sequence[int], strides: Sequence[int]) -> Pairs | None:
    """Neighbours in memory share a byte."""
    if dtype not in NIBBLES or not shape:
        return None
    axis = _order(shape, strides)[-1]
    return Pairs(dtype, axis, shape[axis])


def described(array: ArrayArgument) -> ArrayArgument:
    """The bytes that a constant would make of this array."""
    pairs = None if array.blocks else pairs_for(array.dtype, array.shape, array.strides)
    if pairs is None:
        return array
    shape = tuple((extent + 1) // 2 if axis == pairs.axis else extent for axis, extent in enumerate(array.shape))
    strides = ArrayType.dense("uint8", shape, _order(array.shape, array.strides)).strides
    return ArrayArgument("uint8", shape, tuple(stride.constant for stride in strides), pairs=pairs)


def paired(array: np.ndarray, pairs: Pairs, empty: Callable[..., np.ndarray]) -> np.ndarray:
    form = described(ArrayArgument(pairs.dtype, array.shape, array.strides))
    result = empty(form.shape, np.dtype(np.uint8), form.strides)
    source, rows = (np.moveaxis(each.view(np.uint8), pairs.axis, -1) for each in (array, result))
    np.bitwise_and(source[..., ::2], 15, out=rows)
    rows[..., : pairs.extent // 2] |= source[..., 1::2] << 4
    rows ^= 0x11 * _BIAS[pairs.dtype]
    return result


def unpaired(data: np.ndarray, pairs: Pairs) -> np.ndarray:
    result = np.empty_like(data, shape=pairs.shape(data.shape))
    source, rows = (np.moveaxis(each, pairs.axis, -1) for each in (data, result))
    rows[..., ::2], rows[..., 1::2] = source & 15, source[..., : pairs.extent // 2] >> 4
    rows ^= _BIAS[pairs.dtype]
    return result.view(DTYPES[pairs.dtype])
