"""Functions that read and write by indices from data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import integer_range, kind, name_of
from lanewise.dsl.functions import masks
from lanewise.dsl.functions.building import along, dimension, joined, replaced, require, window, with_rank
from lanewise.dsl.functions.creation import arange
from lanewise.dsl.numpy import known, reductions, shapes
from lanewise.dsl.numpy.registry import FUNCTIONS, implements
from lanewise.dsl.numpy.subscripts import lookups
from lanewise.dsl.tracing.operands import traced, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.values import Value, as_extent
from lanewise.ir.errors import InvalidIndex, InvalidType, InvalidValue
from lanewise.ir.index import Index, product


def inside(given: Any, extent: Index, mode: Any) -> Any:
    """Integers that `mode` has brought inside the extent, or that are still to be checked."""
    indices = traced(given)
    dtype = name_of(indices.dtype)
    if kind(dtype) == "f" and not (isinstance(given, list | tuple) and not given):
        raise InvalidType(f"indices must be integers, not {dtype}; convert them with astype")
    if mode not in ("raise", "wrap", "clip"):
        raise InvalidValue(f"the mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if kind(dtype) in "bf" or (mode != "raise" and extent.hi > integer_range(dtype)[1]):
        indices = indices.astype(np.int64)
    if mode == "wrap":
        return indices % as_extent(extent)
    return np.clip(indices, 0, as_extent(extent - 1)) if mode == "clip" else indices


def unravelled(shape: Sequence[Any], flat: Any) -> tuple[Any, ...]:
    """An index that leaves the shape leaves its first dimension."""
    if len(shape) == 1:
        return (flat,)
    rest, key = flat.astype(np.int64), list[Any]()
    for extent in reversed(shape[1:]):
        key.insert(0, rest % extent)
        rest = rest // extent
    return rest, *key


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    array = with_rank(whole(a, "np.take"), 1)
    array, d = (array.ravel(), 0) if axis is None else (array, dimension(array, axis))
    return array[(*[slice(None)] * d, inside(indices, array.extents[d], mode))].copy()


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    array, values = with_rank(whole(a, "np.put"), 1), whole(v, "np.put").ravel()
    indices, sizes = whole(inside(ind, product(array.extents), mode), "np.put").ravel(), array.graph.sizes
    if not sizes.holds(values.extents[0] - 1):
        return
    if values.extents[0] != 1 and not sizes.agree(values.extents[0], indices.extents[0]):
        values = take(values, arange(indices.size), mode="wrap")
    array[unravelled(array.shape, indices)] = values


def _along_axis(arr: Any, indices: Any, axis: Any, name: str) -> tuple[Tensor, tuple[Any, ...]]:
    array, chosen = whole(arr, name), whole(indices, name)
    if kind(chosen.storage.dtype) not in "iu":
        raise InvalidIndex(f"the indices of {name} must be integers, not {chosen.dtype}")
    if chosen.ndim != (1 if axis is None else array.ndim):
        raise InvalidValue(f"{name} cannot index {array.described_shape} with {chosen.described_shape}")
    if axis is None:
        return with_rank(array, 1), unravelled(with_rank(array, 1).shape, chosen)
    d = dimension(array, axis)
    return array, tuple(chosen if e == d else along(arange(n), e, array.ndim) for e, n in enumerate(array.shape))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    array, key = _along_axis(arr, indices, axis, "np.take_along_axis")
    return array[key]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    array, key = _along_axis(arr, indices, axis, "np.put_along_axis")
    array[key] = values


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: Any = "raise") -> Any:
    if isinstance(choices, list | tuple):
        options = list(map(traced, choices))
    else:
        table = whole(choices, "np.choose")
        options = [table[position] for position in range(table.graph.sizes.fix(with_rank(table, 1).extents[0]))]
    if not options:
        raise InvalidValue("np.choose needs at least one choice")
    indices, dtype = inside(a, Index.of(len(options)), mode), np.result_type(*options)
    if mode == "raise":
        require(np.all((indices >= 0) & (indices < len(options))), "an index of np.choose has no choice", InvalidValue)
    result = options[0].astype(dtype)
    for position, option in enumerate(options):
        result = reductions.chosen(indices == position, option.astype(dtype), result)
    return result


@implements("at")
def at(ufunc: np.ufunc, a: Any, indices: Any, b: Any = None, /) -> None:
    array = whole(a, f"np.{ufunc.__name__}.at")
    if (b is None) != (ufunc.nin == 1):
        raise InvalidValue(f"np.{ufunc.__name__}.at takes {'no' if b is not None else 'a'} second operand")
    value = traced(0 if b is None else b)
    value = value.copy() if isinstance(value, Value) else value  # A Python scalar is strong here.

    def combine(old: Any, new: Any) -> Any:
        return ufunc(*(old, new)[: ufunc.nin])

    if masks.has_mask(indices):
        array[indices] = combine(array[indices], value)
    else:
        lookups.scatter(array, indices, value, combine)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    array = whole(arr, "np.delete")
    array, d = (array.ravel(), 0) if axis is None else (array, dimension(array, axis))
    if not known.is_concrete(obj):
        raise InvalidType("the shape that np.delete gives depends on its indices, so they must be plain numbers")
    try:
        kept = np.delete(np.arange(array.graph.sizes.fix(array.extents[d])), known.contents(obj))
    except (IndexError, ValueError) as error:
        raise InvalidIndex(f"np.delete cannot take that from {array.described_shape}: {error}") from None
    return joined([window(array, d, Index.of(start), size) for start, size in _runs(kept)], d)


def _runs(positions: np.ndarray) -> list[tuple[int, Index]]:
    """The start and the length of each run of consecutive positions. There is at least one."""
    runs = np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1)
    return [(int(run[0]) if run.size else 0, Index.of(run.size)) for run in runs]


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array = whole(arr, "np.insert")
    array, d = (array.ravel(), 0) if axis is None else (array, dimension(array, axis))
    if not known.is_concrete(obj):
        raise InvalidType("the positions of np.insert must be plain numbers; assign to an array of the final shape")
    places, length = known.contents(obj), array.graph.sizes.fix(array.extents[d])
    new = with_rank(whole(FUNCTIONS[np.array](values, array.dtype), "np.insert"), array.ndim)
    try:
        count = len(np.insert(np.empty(length), places, 0)) - length
        if count == 1:  # One position takes any number of values.
            new = shapes.moveaxis(new, 0, d) if not isinstance(places, slice) and not np.ndim(places) else new
            count = array.graph.sizes.fix(new.extents[d])
        sources = np.insert(np.arange(length), places, np.arange(length + 1, length + 1 + count))
    except (IndexError, ValueError, TypeError) as error:
        raise InvalidIndex(f"np.insert cannot put values there in {array.described_shape}: {error}") from None
    new = shapes.broadcast_to(new, replaced(array.shape, d, count))
    pieces = [
        window(array, d, Index.of(start), size)
        if start <= length
        else window(new, d, Index.of(start - length - 1), size)
        for start, size in _runs(sources)
    ]
    return joined(pieces, d)


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    if not known.is_concrete(condition):
        raise InvalidType(
            f"np.compress needs a condition of plain values in a kernel; otherwise {masks.KEEP_THE_SHAPE}"
        )
    chosen = np.asarray(known.contents(condition))
    if chosen.ndim != 1:
        raise InvalidValue("the condition of np.compress must be a vector")
    return take(a, known.as_table(np.flatnonzero(chosen)), axis)
