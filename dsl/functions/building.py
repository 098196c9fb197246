"""The few ways in which the functions of this folder build their arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise.dsl.dtypes import common_type, computed_as
from lanewise.dsl.graph.nodes import Buffer
from lanewise.dsl.graph.recording import active
from lanewise.dsl.numpy.assignment import assign
from lanewise.dsl.numpy.indexing import sliced
from lanewise.dsl.tracing.layouts import lay_out
from lanewise.dsl.tracing.operands import integer, whole
from lanewise.dsl.tracing.strides import C_ORDER, Strides
from lanewise.dsl.tracing.tensors import Storage, Tensor
from lanewise.dsl.tracing.terms import Term, strong
from lanewise.ir.index import ZERO, Index


def generated(extents: Sequence[Index], element: Callable[..., Term], strides: Strides = C_ORDER) -> Tensor:
    """A new array. `element` takes an index for each dimension."""
    dimensions = active().dimensions(extents)
    term = strong(element(*(axis.place for axis in dimensions)))
    return Tensor.of_formula(term, dimensions, (None,) * len(dimensions), strides)


def as_term(index: Index) -> Term:
    return Term(active().index(index), "int64", True)


def static(number: Any, purpose: str) -> int:
    """An integer argument whose value decides the structure of the result."""
    return active().sizes.value(integer(number, purpose))


def promoted(*things: Any) -> list[Tensor]:
    """Whole arrays of one type. As in `np.asarray`, a Python scalar counts as a strong one."""
    arrays = [whole(thing, "this function") for thing in things]
    dtype = common_type(tuple(dict.fromkeys((array.storage.dtype, False) for array in arrays)))
    return [array if array.storage.dtype == dtype else array.astype(dtype) for array in arrays]


def joined(pieces: Sequence[Tensor], d: int) -> Tensor:
    """Arrays of one type, end to end along a dimension. Their other extents agree."""
    graph, first = active(), pieces[0]
    extents = (*first.extents[:d], sum((piece.extents[d] for piece in pieces), ZERO), *first.extents[d + 1 :])
    dtype = first.storage.dtype
    buffer = lay_out(Buffer("local", "scratch", computed_as(dtype)), extents, graph.arguments)
    result = Tensor(Storage(dtype, graph.dimensions(extents), buffer), extents, None, first.labels)
    start = ZERO
    for piece in pieces:
        assign(window(result, d, start, piece.extents[d]), piece)
        start += piece.extents[d]
    return result


def window(array: Tensor, d: int, start: Index, length: Index) -> Tensor:
    """A slice of one dimension that is known to lie inside it."""
    extents = (*array.extents[:d], length, *array.extents[d + 1 :])
    return array.rearranged(extents, lambda *at: (*at[:d], at[d] + start, *at[d + 1 :]), array.labels)


def with_rank(array: Tensor, rank: int) -> Tensor:
    """With leading dimensions of extent 1, if it has fewer."""
    return sliced(array, [None] * (rank - array.ndim)) if array.ndim < rank else array
