"""`lw.top_k`: one vector pass finds the blocks that can hold a winner, and the winners are then taken one by one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import computed_as, kind
from lanewise.dsl.folds.rows import Blocks, index_type, positions
from lanewise.dsl.functions.building import allocated, dimension, generated, static, window
from lanewise.dsl.graph.recording import active
from lanewise.dsl.graph.variables import stepped_in
from lanewise.dsl.numpy import reductions
from lanewise.dsl.numpy.shapes import moveaxis
from lanewise.dsl.numpy.subscripts import assignment
from lanewise.dsl.numpy.subscripts.gathers import gather
from lanewise.dsl.tracing.operands import whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import operand
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import ONE, ZERO, Index

_SHORTEST_BLOCK = 8
# Blocks pay if they leave out all but this share of a row.
_KEPT_SHARE = 1 / 3
_LOW_WORD = 2**32 - 1


def top_k(x: Any, k: int, axis: int = -1) -> tuple[Any, Any]:
    """The `k` largest elements along an axis, largest first, and their indices.

    NaN is the largest of all, and of equal elements the first comes first.
    """
    graph, array = active(), whole(x, "lw.top_k")
    d, count = dimension(array, axis), static(k, "the k of lw.top_k")
    message = f"lw.top_k cannot take {count} elements from an axis that is shorter"
    if count < 0 or not graph.sizes.holds(array.extents[d] - count, (message, InvalidValue)):
        raise InvalidValue(f"lw.top_k cannot take {count} elements from axis {d} of {array.described_shape}")
    rows = moveaxis(array, d, -1)
    if count:
        indices = _top_indices(rows, count).astype(np.int64)
    else:
        indices = np.zeros_like(window(rows, rows.ndim - 1, ZERO, ZERO), np.int64)
    values = generated(indices.extents, lambda *at: gather(rows, [*at[:-1], operand(indices.at(at), "int64")]))
    return moveaxis(values, -1, d).copy(), moveaxis(indices, -1, d).copy()


def _top_indices(rows: Tensor, count: int) -> Tensor:
    extent, dtype = rows.extents[-1], index_type(rows, -1)
    size = 0 if stepped_in([extent]) else rows.graph.sizes.hint(extent)
    length = 2 ** int(math.log2(max(2 * size / count, 1)) / 2)
    if length < _SHORTEST_BLOCK or (count + 1) * length > _KEPT_SHARE * size:
        return _leaders(_keys(rows), positions(extent, dtype), count, 1)
    # The winners lie in the blocks with the largest maxima. One that overlaps may borrow its maximum.
    blocks = Blocks(rows, length)
    maxima = reductions.reduce("max", blocks.all(), -1, initial=reductions.IDENTITY)
    chosen = _leaders(_keys(maxima), positions(blocks.count, dtype), count + blocks.overlap, 1)
    starts = blocks.starts(np.minimum(chosen, maxima.shape[-1]))
    places = starts.astype(dtype)[..., None] + positions(blocks.length, dtype)
    return _leaders(_keys(blocks.from_starts(starts)), places, count, 2)


def _keys(values: Any) -> Any:
    """Signed integers of 32 or 64 bits, in the order of the values."""
    own = computed_as(values.storage.dtype)
    signed = np.int64 if values.itemsize == 8 else np.int32
    lowest, highest = np.iinfo(signed).min, np.iinfo(signed).max
    if kind(own) != "f":
        return values.astype(signed) ^ lowest if own in ("uint32", "uint64") else values.astype(signed)
    wide = values.astype(own)
    bits = wide.view(signed)
    return np.where(wide != wide, highest, np.where(bits < 0, lowest - bits, bits))


def _leaders(keys: Any, places: Any, count: int, rank: int) -> Any:
    """The places of the largest keys over the last `rank` dimensions. An element that is there twice counts once."""
    graph, d = keys.graph, keys.ndim - rank
    is_packed = keys.itemsize == places.itemsize == 4
    tables = [(keys.astype(np.int64) << 32) | (_LOW_WORD - places.astype(np.int64))] if is_packed else [keys, places]
    for table in tables:
        assignment.in_memory(table.storage)
    # Each step finds what follows the winner before it. Entry 0 comes before them all.
    shape = (*keys.extents[:d], Index.of(count + 1), *[ONE] * (rank - 1))
    found = [allocated(shape, table.storage.dtype, (None,) * len(shape)) for table in tables]
    before_all = [np.iinfo(np.int64).min] if is_packed else [np.iinfo(keys.dtype).max, -1]
    for array, value in zip(found, before_all):
        assignment.assign(window(array, d, ZERO, ONE), value)
    step = graph.enter("rank", ZERO, Index.of(count)).index
    last = [window(array, d, step, ONE) for array in found]
    following = (_next_packed if is_packed else _next_pair)(tuple(range(-rank, 0)), *tables, *last)
    for array, value in zip(found, following):
        assignment.assign(window(array, d, step + 1, ONE), value)
    graph.leave()
    winners = found[-1][(..., slice(1, None), *[0] * (rank - 1))]
    return _LOW_WORD - (winners & _LOW_WORD) if is_packed else winners


def _extremes(name: str, table: Any, axes: tuple[int, ...]) -> Any:
    return reductions.reduce(name, table, axes, None, True, reductions.IDENTITY)


def _next_packed(axes: tuple[int, ...], words: Any, last: Any) -> list[Any]:
    """The differences wrap around, so that the word just below the last gives the least."""
    origin = last + np.iinfo(np.int64).max
    return [origin - _extremes("min", origin - words, axes)]


def _next_pair(axes: tuple[int, ...], keys: Any, places: Any, last_key: Any, last_place: Any) -> list[Any]:
    is_later = (keys < last_key) | ((keys == last_key) & (places > last_place))
    key = _extremes("max", np.where(is_later, keys, np.iinfo(keys.dtype).min), axes)
    return [key, _extremes("min", np.where(is_later & (keys == key), places, np.iinfo(places.dtype).max), axes)]
