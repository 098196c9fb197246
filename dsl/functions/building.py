"""The few ways in which the functions of this folder build their arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import DTYPES, casts_same_kind, common_type, computed_as, kind
from lanewise.dsl.graph.nodes import Buffer, axes_in, reachable
from lanewise.dsl.graph.recording import active
from lanewise.dsl.numpy import arithmetic
from lanewise.dsl.numpy.shapes import dimension_numbers
from lanewise.dsl.numpy.subscripts.assignment import assign
from lanewise.dsl.numpy.subscripts.indexing import Padded, sliced
from lanewise.dsl.tracing.layouts import lay_out
from lanewise.dsl.tracing.operands import indexed, integer, whole
from lanewise.dsl.tracing.strides import C_ORDER, Decision, Strides
from lanewise.dsl.tracing.tensors import Labels, Storage, Tensor
from lanewise.dsl.tracing.terms import Term, operand, strong
from lanewise.dsl.tracing.values import Value
from lanewise.ir.arrays import NIBBLES
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ZERO, Index

_MOST_FIELDS = 8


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


def inexact(array: Tensor) -> Tensor:
    return array if kind(array.storage.dtype) == "f" else array.astype(np.float64)


def check_cast(source: str, target: str, casting: Any) -> None:
    if casting not in ("no", "equiv", "safe", "same_kind", "unsafe"):
        raise InvalidValue(f"casting must be 'no', 'equiv', 'safe', 'same_kind' or 'unsafe', not {casting!r}")
    if casting == "same_kind" and casts_same_kind(source, target):
        return
    if not np.can_cast(DTYPES[source], DTYPES[target], casting):
        raise InvalidType(f"cannot cast {source} to {target} under the rule {casting!r}; convert it with astype")


def require(condition: Any, message: str, error: type[Exception]) -> None:
    """A check that may depend on data."""
    node = operand(indexed(condition, "a check").term, "bool")
    if node.kind != "constant":
        active().check(node, message, error)
    elif not node.detail:
        raise error(message)


def dimension(array: Tensor, axis: Any) -> int:
    return dimension_numbers(array, [axis])[0]


def replaced(entries: Sequence[Any], d: int, entry: Any) -> tuple[Any, ...]:
    return *entries[:d], entry, *entries[d + 1 :]


def padded_at(array: Tensor, indices: Sequence[Index], fill: Any) -> Term:
    """An element, or `fill` outside the array."""
    return Padded(array, fill)[tuple(Value(as_term(index), axes_in(index)) for index in indices)].term


def allocated(extents: Sequence[Index], dtype: str, labels: Labels, strides: Strides = C_ORDER) -> Tensor:
    """A new array in memory. The caller must assign every element."""
    graph = active()
    buffer = lay_out(
        Buffer("local", "scratch", computed_as(dtype), variable=graph.variable()), extents, graph.arguments
    )
    return Tensor(Storage(dtype, graph.dimensions(extents), buffer), tuple(extents), None, labels, strides=strides)


def joined(pieces: Sequence[Tensor], d: int) -> Tensor:
    """Arrays of one type, end to end along a dimension. Their other extents agree."""
    first, start = pieces[0], ZERO
    extents = replaced(first.extents, d, sum((piece.extents[d] for piece in pieces), ZERO))
    decision = Decision(piece.strides for piece in pieces)
    order = decision.loop_order(first.ndim, [(piece.extents, piece.steps) for piece in pieces])
    if _are_fields(pieces, d):
        return _chosen_by_index(pieces, d, extents, decision.dense(extents, order))
    result = allocated(extents, first.storage.dtype, first.labels, decision.dense(extents, order))
    assert result.storage.buffer is not None
    result.storage.buffer.is_joined = True
    for piece in pieces:
        assign(window(result, d, start, piece.extents[d]), piece)
        start += piece.extents[d]
    return result


def _are_fields(pieces: Sequence[Tensor], d: int) -> bool:
    """Whether a few layers are each computed from the same element of a constant, as its two nibbles are."""
    formulas = [piece.storage.formula for piece in pieces if piece.extents[d] == 1 and piece.storage.formula]
    if not 1 < len(formulas) == len(pieces) <= _MOST_FIELDS or len({piece.indices for piece in pieces}) > 1:
        return False
    reads = {node for node in reachable(formulas) if node.kind == "read"}
    return len(reads) == 1 and reads.pop().detail.buffer.constant and pieces[0].storage.dtype not in NIBBLES


def _chosen_by_index(pieces: Sequence[Tensor], d: int, extents: Sequence[Index], strides: Strides) -> Tensor:
    """A formula, so that the constant is decoded where it is used."""
    graph = pieces[0].graph
    axes = graph.dimensions(extents)
    at = replaced([axis.place for axis in axes], d, ZERO)
    term = pieces[-1].at(at)
    for number, piece in reversed(list(enumerate(pieces[:-1]))):
        term = arithmetic.where(Term(graph.test([number - axes[d].place]), "bool"), piece.at(at), term)
    return Tensor.of_formula(term, axes, pieces[0].labels, strides)


def window(array: Tensor, d: int, start: Index, length: Index) -> Tensor:
    """A slice of one dimension that is known to lie inside it."""
    extents = replaced(array.extents, d, length)
    return array.rearranged(extents, lambda *at: replaced(at, d, at[d] + start), array.labels)


def with_rank(array: Tensor, rank: int) -> Tensor:
    """With leading dimensions of extent 1, if it has fewer."""
    return sliced(array, [None] * (rank - array.ndim)) if array.ndim < rank else array


def along(vector: Tensor, d: int, rank: int) -> Tensor:
    """A view of that rank in which the vector lies along dimension `d`."""
    return sliced(vector, [slice(None) if e == d else None for e in range(rank)])
