"""Searching sorted arrays, and counting by bins."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import kind
from lanewise.dsl.functions.building import allocated, as_term, require, static
from lanewise.dsl.functions.creation import linspace, zeros
from lanewise.dsl.graph.variables import longest
from lanewise.dsl.numpy.arithmetic import astype, call, where
from lanewise.dsl.numpy.reductions import chosen
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.numpy.subscripts.assignment import assign
from lanewise.dsl.numpy.subscripts.gathers import gather
from lanewise.dsl.numpy.subscripts.lookups import scatter
from lanewise.dsl.tracing.operands import elementwise, integer, traced, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, literal, strong
from lanewise.ir.errors import InvalidType, InvalidValue

# A search of a run-time length is unrolled for arrays up to this many times as long as the one that was traced.
_SEARCH_HEADROOM = 16


def _vector(thing: Any, name: str, dtype: Any = None) -> Tensor:
    """In memory, since it is read many times."""
    array = whole(thing, name)
    if array.ndim != 1:
        raise InvalidValue(f"{name} needs a vector, not {array.described_shape}")
    array = array if dtype is None or array.dtype == dtype else array.astype(dtype)
    if array.at(array.places).node.kind == "read":
        return array
    table = allocated(array.extents, array.storage.dtype, array.labels)
    assign(table, array)
    return table


def _element(table: Tensor, index: Any) -> Any:
    """The index is clamped, not checked."""
    return elementwise(lambda term: gather(table, [term.node]), index)


def _precedes(a: Term, b: Term) -> Term:
    """NumPy's order, in which NaN is last."""
    below = call(np.less, a, b)
    if "f" not in (kind(a.dtype), kind(b.dtype)):
        return below
    return call(np.bitwise_or, below, call(np.bitwise_and, call(np.isnan, b), call(np.equal, a, a)))


def _rank(table: Tensor, side: str, value: Term) -> Term:
    """A binary search with no branches, which decides one bit of the answer with each read."""
    sizes, (extent,), value = table.graph.sizes, table.extents, strong(value)
    most = longest(extent)
    bits = (max(sizes.hint(most), 1) * (_SEARCH_HEADROOM if most.terms else 1)).bit_length()
    sizes.assume(2**bits - 1 - most)
    dtype = "int32" if bits < 31 else "int64"
    found, length = literal(0, dtype), astype(as_term(extent), dtype)
    for bit in reversed(range(bits)):
        probe = call(np.add, found, literal(2**bit - 1))
        entry = gather(table, [probe.node])
        passes = _precedes(entry, value) if side == "left" else call(np.invert, _precedes(value, entry))
        passes = call(np.bitwise_and, passes, call(np.less, probe, length))
        found = where(passes, call(np.add, probe, literal(1)), found)
    return found


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    if side not in ("left", "right"):
        raise InvalidValue(f"the side of np.searchsorted is 'left' or 'right', not {side!r}")
    table = _vector(a if sorter is None else whole(a, "np.searchsorted")[sorter], "np.searchsorted")
    return elementwise(partial(_rank, table, side), v).astype(np.int64)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges = _vector(bins, "np.digitize")
    rises, falls = np.all(edges[1:] >= edges[:-1]), np.all(edges[1:] <= edges[:-1])
    require(rises | falls, "the bins of np.digitize must increase or decrease", InvalidValue)
    ranks = searchsorted(chosen(rises, edges, edges[::-1]), x, "left" if right else "right")
    return chosen(rises, ranks, edges.size - ranks)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    points = traced(x).astype(np.float64)
    places, values = (_vector(each, "np.interp", np.float64) for each in (xp, fp))
    sizes, message = places.graph.sizes, "np.interp needs as many values as points, and at least one"
    if not sizes.agree(places.extents[0], values.extents[0]):
        raise InvalidValue(message)
    if not sizes.holds(places.extents[0] - 1, (message, InvalidValue)):
        raise InvalidValue(message)
    above = elementwise(partial(_rank, places, "right"), points)
    x0, x1, y0, y1 = (_element(table, index) for table in (places, values) for index in (above - 1, above))
    slope = (y1 - y0) / (x1 - x0)
    result, backwards = slope * (points - x0) + y0, slope * (points - x1) + y1
    result = chosen(np.isnan(result), chosen(np.isnan(backwards) & (y0 == y1), y0, backwards), result)
    result = chosen(points == x0, y0, result)
    result = chosen(points > places[-1], values[-1] if right is None else traced(right).astype(np.float64), result)
    result = chosen(points < places[0], values[0] if left is None else traced(left).astype(np.float64), result)
    return chosen(np.isnan(points) & (places.size > 1), points, result)


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Tensor:
    indices = whole(x, "np.bincount")
    if integer(minlength, "`minlength`") == 0:
        raise InvalidType("the length of np.bincount depends on data; give it as minlength=, above every index")
    if kind(indices.storage.dtype) == "f":
        raise InvalidType(f"np.bincount counts integers, not {indices.dtype}; convert them with astype")
    if indices.ndim != 1:
        raise InvalidValue(f"np.bincount needs a vector, not {indices.described_shape}")
    indices = indices.astype(np.uint8) if indices.dtype == bool else indices
    shares = None if weights is None else _weights(weights, indices, "np.bincount").astype(np.float64)
    return _counted(indices, shares, minlength)


def _weights(weights: Any, model: Tensor, name: str) -> Tensor:
    array = whole(weights, name)
    if array.ndim != model.ndim or not all(map(array.graph.sizes.agree, array.extents, model.extents)):
        raise InvalidValue(f"the weights of {name}, {array.described_shape}, do not match {model.described_shape}")
    return array


def _counted(indices: Any, weights: Any, length: Any) -> Tensor:
    counts = zeros(length, np.int64 if weights is None else weights.dtype)
    scatter(counts, indices, 1 if weights is None else weights, np.add, "np.bincount cannot count a negative number")
    return counts


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> tuple[Any, Any]:
    array = whole(a, "np.histogram")
    array = array.astype(np.uint8) if array.dtype == bool else array
    if isinstance(bins, str):
        raise InvalidType(f"the number of bins that {bins!r} chooses depends on data; give a number or the edges")
    edges, places = _uneven_bins(array, bins) if np.ndim(traced(bins)) else _even_bins(array, bins, range)
    count = edges.size - 1
    shares: Any = None if weights is None else _weights(weights, array, "np.histogram")
    wide = shares if shares is None or kind(shares.storage.dtype) != "f" else shares.astype(np.float64)
    counts = _counted(places, wide, count + 1)[:count]  # One more bin takes what is out of range.
    counts = counts.copy() if shares is None else counts.astype(shares.dtype)
    return counts / np.diff(edges).astype(np.float64) / counts.sum() if density else counts, edges


def _uneven_bins(array: Tensor, bins: Any) -> tuple[Any, Any]:
    edges = _vector(bins, "np.histogram")
    require(~np.any(edges[1:] < edges[:-1]), "the edges of np.histogram must increase", InvalidValue)
    last = edges.size - 1
    places = np.minimum(elementwise(partial(_rank, edges, "right"), array), last) - 1
    return edges.copy(), chosen((array >= edges[0]) & (array <= edges[-1]), places, last)


def _even_bins(array: Tensor, bins: Any, limits: Any) -> tuple[Any, Any]:
    count = static(bins, "the number of bins")
    if count < 1:
        raise InvalidValue("np.histogram needs at least one bin")
    if limits is None:
        limits = (array.min(), array.max()) if all(array.graph.sizes.holds(n - 1) for n in array.extents) else (0, 1)
    low, high = (traced(limit * 1.0) for limit in limits)
    ordered = np.isfinite(low) & np.isfinite(high) & np.less_equal(low, high)
    require(ordered, "the range of np.histogram must be finite and in order", InvalidValue)
    dtype, is_point = np.result_type(low, high, array), low == high
    low, high = chosen(is_point, low - 0.5, low), chosen(is_point, high + 0.5, high)
    edges, values = _vector(linspace(low, high, count + 1, dtype=dtype), "np.histogram"), array.astype(dtype)
    # Rounding may put the estimate one bin off.
    places = np.clip(((values - edges[0]) / (edges[-1] - edges[0]) * count).astype(np.int32), 0, count - 1)
    places = places - (values < _element(edges, places)) + (values >= _element(edges, places + 1))
    inside = (values >= edges[0]) & (values <= edges[-1])
    return edges.copy(), np.clip(chosen(inside, np.minimum(places, count - 1), count), 0, count)
