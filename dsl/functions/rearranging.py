"""Arrays whose elements are those of another, in other places."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.dsl.functions.building import (
    along,
    as_term,
    dimension,
    generated,
    padded_at,
    replaced,
    static,
    with_rank,
)
from lanewise.dsl.graph.recording import active
from lanewise.dsl.graph.variables import stepped_in
from lanewise.dsl.numpy import arithmetic, known, shapes
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.tracing.operands import common_shape, integer, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term
from lanewise.dsl.tracing.values import Value, as_extent
from lanewise.ir.errors import InvalidIndex, InvalidType, InvalidValue
from lanewise.ir.index import ONE, Index


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array = whole(a, "np.roll")
    if axis is None:
        return roll(array.ravel(), shift, 0).reshape(array.shape)
    shifts, axes = shapes.several(shift), shapes.several(axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise InvalidValue(f"np.roll has {len(shifts)} shifts for {len(axes)} axes")
    result = array
    for position in range(max(len(shifts), len(axes))):
        result = _rolled(result, shifts[position % len(shifts)], dimension(array, axes[position % len(axes)]))
    return np.full_like(array, result)


def _rolled(array: Tensor, shift: Any, d: int) -> Tensor:
    sizes, extent = array.graph.sizes, array.extents[d]
    if not stepped_in([extent]) and not sizes.holds(extent - 1):
        return array
    offset = shift.extent_expression if isinstance(shift, Value) else integer(shift, "the shift of np.roll")
    if stepped_in([extent]):
        sources = (np.arange(as_extent(extent), like=array) - shift) % np.maximum(as_extent(extent), 1)
        return array[(*[slice(None)] * d, sources)]
    if offset is None or not offset.variables <= sizes.hints.keys():
        return np.take(array, np.arange(as_extent(extent), like=array) - shift, d, mode="wrap")
    if not (sizes.holds(extent - offset) and sizes.holds(extent + offset)):
        offset = Index.of(sizes.fix(offset) % sizes.fix(extent))
    offset = offset if sizes.holds(offset) else offset + extent

    def element(*at: Index) -> Term:
        """Two shifted reads, of which a loop's interior needs one, cost less than a remainder."""
        moved, wrapped = (padded_at(array, replaced(at, d, at[d] - offset + turn), 0) for turn in (0, extent))
        return arithmetic.where(Term(array.graph.test([at[d] - offset]), "bool"), moved, wrapped)

    return generated(array.extents, element)


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    array = whole(a, "np.repeat")
    array, d = (array.ravel(), 0) if axis is None else (with_rank(array, 1), dimension(with_rank(array, 1), axis))
    sizes, counts = array.graph.sizes, shapes.several(repeats)
    if any(isinstance(count, Value | Tensor) and getattr(count, "sample", None) is None for count in counts):
        raise InvalidType("the length of np.repeat cannot depend on data; give its counts as plain numbers")
    counts = tuple(sizes.fix(integer(count, "a count of np.repeat")) for count in counts)
    if min(counts, default=0) < 0:
        raise InvalidValue("the counts of np.repeat cannot be negative")
    if len(counts) == 1:
        extents = replaced(array.extents, d, array.extents[d] * counts[0])
        return generated(extents, lambda *at: array.at(replaced(at, d, at[d] // max(counts[0], 1))))
    if not sizes.agree(array.extents[d], Index.of(len(counts))):
        raise InvalidValue(f"np.repeat has {len(counts)} counts for dimension {d} of {array.described_shape}")
    return np.take(array, known.as_table(np.repeat(np.arange(len(counts), dtype=np.int32), counts)), d)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Tensor:
    sizes = active().sizes
    counts = [integer(count, "a count of np.tile") for count in shapes.several(reps)]
    if not all(map(sizes.holds, counts)):
        raise InvalidValue("the counts of np.tile cannot be negative")
    array = with_rank(whole(A, "np.tile"), len(counts))
    counts = [ONE] * (array.ndim - len(counts)) + counts
    periods = list(array.extents)
    if counts and counts[-1] != 1:  # A run-time period along the rows would turn each read into a gather.
        periods[-1] = Index.of(sizes.fix(periods[-1]))

    def element(*at: Index) -> Term:
        return array.at([place if count == 1 else place % period for place, count, period in zip(at, counts, periods)])

    return generated([period * count for period, count in zip(periods, counts)], element)


@implements(np.fliplr)
def fliplr(m: Any) -> Any:
    return shapes.flip(m, 1)


@implements(np.flipud)
def flipud(m: Any) -> Any:
    return shapes.flip(m, 0)


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    array, turns = whole(m, "np.rot90"), static(k, "the number of turns") % 4
    plane = shapes.dimension_numbers(array, axes)
    if len(plane) != 2:
        raise InvalidValue(f"np.rot90 needs two axes, not {axes}")
    flipped = shapes.flip(array, ((), plane[1:], plane, plane[:1])[turns])
    return shapes.swapaxes(flipped, *plane) if turns % 2 else flipped


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any, /) -> Tensor:
    return shapes.swapaxes(x, -1, -2)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tensor, ...]:
    arrays = [whole(array, "np.broadcast_arrays") for array in args]
    extents, _ = common_shape(arrays)
    shape = tuple(map(as_extent, extents))
    return tuple(array if array.extents == extents else shapes.broadcast_to(array, shape) for array in arrays)


@implements(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    return broadcast_arrays(*(shapes.broadcast_to(0, shape) for shape in args))[0].shape


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise InvalidValue(f"the indexing of np.meshgrid is 'xy' or 'ij', not {indexing!r}")
    order = [1, 0, *range(2, len(xi))] if indexing == "xy" and len(xi) > 1 else range(len(xi))
    grids: Sequence[Tensor] = [along(whole(x, "np.meshgrid").reshape(-1), d, len(xi)) for x, d in zip(xi, order)]
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(grid.copy() if copy else grid for grid in grids)


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape = shapes.broadcast_to(0, dimensions).extents
    grids = [along(generated([extent], as_term).astype(dtype), d, len(shape)) for d, extent in enumerate(shape)]
    return tuple(grids) if sparse else np.stack(broadcast_arrays(*grids))


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False) -> Tensor:
    array = whole(x, "sliding_window_view")
    widths = shapes.new_shape(window_shape, array)
    axes = range(array.ndim) if axis is None else [dimension(array, each) for each in shapes.several(axis)]
    if len(axes) != len(widths):
        raise InvalidValue(f"sliding_window_view has {len(widths)} window sizes for {len(axes)} axes")
    extents, message = list(array.extents), f"the window is larger than {array.description}"
    for d, width in zip(axes, widths):
        if not array.graph.sizes.holds(extents[d] - width, (message, InvalidValue)):
            raise InvalidValue(message)
        extents[d] -= width - 1

    def source(*at: Index) -> list[Index]:
        offsets = list(zip(axes, at[array.ndim :]))
        return [sum((offset for e, offset in offsets if e == d), at[d]) for d in range(array.ndim)]

    view = array.rearranged((*extents, *widths), source, (*array.labels, *[None] * len(widths)))
    view.writable = False
    return view


@implements(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> Tensor:
    array, place = whole(a, "np.rollaxis"), static(start, "`start`")
    if not -array.ndim <= place <= array.ndim:
        raise InvalidIndex(f"start {place} is out of bounds for {array.described_shape}")
    d, place = dimension(array, axis), place + array.ndim * (place < 0)
    return shapes.moveaxis(array, d, place - (d < place))


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    flat = whole(a, "np.resize").ravel()
    shape = [flat.graph.sizes.fix(integer(extent, "an extent")) for extent in shapes.several(new_shape)]
    if min(shape, default=0) < 0:
        raise InvalidValue("the extents of np.resize cannot be negative")
    period = flat.graph.sizes.fix(flat.extents[0])
    if not period:
        return np.zeros_like(flat, shape=shape)
    return generated([Index.of(math.prod(shape))], lambda i: flat.at([i % period])).reshape(shape)
