"""Reductions in both forms, and the matrix product."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.dsl.dtypes import kind, name_of, ufunc_types
from lanewise.dsl.graph.nodes import AxisVar
from lanewise.dsl.numpy import arithmetic
from lanewise.dsl.numpy.indexing import sliced
from lanewise.dsl.numpy.shapes import dimension_numbers, scalar_if_empty, several
from lanewise.dsl.tracing.operands import common_shape, elementwise, indexed, traced, whole
from lanewise.dsl.tracing.strides import Decision
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, operand
from lanewise.dsl.tracing.values import Axis, Value, as_extent, check_current, listed
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ONE, product


def reduce(name: str, a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Value | Tensor:
    value, target = traced(a), None if dtype is None else name_of(dtype)
    if _is_named(value, axis):
        value = indexed(value, name)
        if keepdims:
            raise InvalidValue("keepdims means nothing for an indexed value, which broadcasts by axis name")
        axes = _named_axes(value, axis)
        term = arithmetic.reduce(name, value.term, axes, [axis.name for axis in axes], target)
        return Value(term, value.free.difference(axes))
    array = whole(value, name)
    every = range(len(array.extents))
    reduced = sorted(dimension_numbers(array, every if axis is None else axis))
    names = array.names
    axes = [array.dimensions[d] for d in reduced]
    term = arithmetic.reduce(name, array.at(array.places), axes, [names[d] for d in reduced], target)
    decision = Decision([array.strides])
    order = every if array.strides.steps is None else decision.loop_order(len(every), [(array.extents, array.steps)])
    if keepdims:
        shape = tuple(ONE if d in reduced else array.extents[d] for d in every)
        strides = decision.dense(shape, order)
        return scalar_if_empty(Tensor.of_formula(term, array.graph.dimensions(shape), array.labels, strides))
    kept = [d for d in every if d not in reduced]
    strides = decision.dense(tuple(array.extents[d] for d in kept), [kept.index(d) for d in order if d in kept])
    dimensions, labels = [array.dimensions[d] for d in kept], tuple(names[d] for d in kept)
    return scalar_if_empty(Tensor.of_formula(term, dimensions, labels, strides))


def _is_named(value: Value | Tensor, axis: Any) -> bool:
    if isinstance(value, Tensor) and value.extents:
        return False
    return (isinstance(value, Value) and bool(value.free)) or any(isinstance(each, Axis) for each in several(axis))


def _named_axes(value: Value, axis: Any) -> list[AxisVar]:
    if axis is None:
        return sorted(value.free, key=lambda variable: variable.serial)
    axes: list[AxisVar] = []
    for each in several(axis):
        if not isinstance(each, Axis):
            raise InvalidType(
                f"an indexed value reduces over axis objects, here {listed(value.free) or 'none'}, not over {each!r}"
            )
        check_current(each.graph)
        if each.variable in axes:
            raise InvalidValue(f"axis `{each.name}` is repeated")
        axes.append(each.variable)
    return axes


def variance(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    """In two passes, so that it survives a large mean."""
    if dtype is not None and kind(name_of(dtype)) != "f":
        raise InvalidType(f"a variance needs a float dtype in a kernel, not {name_of(dtype)}")
    value = traced(a) if dtype is None else traced(a).astype(dtype)
    if _is_named(value, axis):
        value = indexed(value, "np.var")
        extents = [variable.extent for variable in _named_axes(value, axis)]
        deviation = value - reduce("mean", value, axis)
    else:
        array = whole(value, "np.var")
        extents = [array.extents[d] for d in dimension_numbers(array, range(array.ndim) if axis is None else axis)]
        deviation = array - reduce("mean", array, axis, keepdims=True)
    count = as_extent(product(extents))
    if not isinstance(ddof, int) or ddof:
        count = abs(count - ddof) * (count > ddof)  # At least 0; np.maximum would make it strongly typed.
    return elementwise(arithmetic.average, reduce("sum", deviation * deviation, axis, keepdims=keepdims), count)


def matmul(first: Any, second: Any) -> Value | Tensor:
    a, b = whole(first, "`@`"), whole(second, "`@`")
    if not a.extents or not b.extents:
        raise InvalidValue("`@` needs arrays of at least one dimension; multiply by a scalar with `*`")
    graph, depth = a.graph, (a.extents[-1], b.extents[-min(2, len(b.extents))])
    if not graph.sizes.agree(*depth):
        left, right = graph.sizes.hinted(depth)
        raise InvalidValue(f"cannot multiply {a.described_shape} by {b.described_shape}: {left} is not {right}")
    if {a.storage.dtype, b.storage.dtype} <= {"int8", "uint8"}:
        dtype = "int32"
    else:
        dtype = ufunc_types(np.matmul, ((a.storage.dtype, False), (b.storage.dtype, False)))[-1]
    batched = [array for array in (a, b) if len(array.extents) > 2]
    batch, labels = common_shape(batched, trailing=2) if batched else ((), ())
    rows, columns = a.extents[-2:-1], b.extents[-1:] if len(b.extents) > 1 else ()
    dimensions = graph.dimensions((*batch, *rows, *columns))
    places = [axis.place for axis in dimensions]
    inner = AxisVar("k", depth[0] if depth[1].terms else depth[1])
    outer, row, column = places[: len(batch)], places[len(batch) :][: len(rows)], places[len(batch) + len(rows) :]
    factors = []
    for array, own in ((a, [*row, inner.place]), (b, [inner.place, *column])):
        term = array.at([*outer, *own][-len(array.extents) :])
        factors.append(Term(operand(term, dtype), dtype))
    name = "any" if kind(dtype) == "b" else "sum"
    term = arithmetic.reduce(name, arithmetic.call(np.multiply, *factors), [inner], ["k"], dtype)
    labels = tuple(label or f"b{d if len(batch) > 1 else ''}" for d, label in enumerate(labels))
    labels = (*labels, *"i" * len(rows), *"j" * len(columns))
    # Each matrix is in C order, and the batch follows the operands.
    decision = Decision(array.strides for array in batched)
    stacks = [(array.extents[:-2], array.steps[:-2]) for array in batched]
    order = [*decision.loop_order(len(batch), stacks), *range(len(batch), len(dimensions))]
    strides = decision.dense((*batch, *rows, *columns), order)
    return scalar_if_empty(Tensor.of_formula(term, dimensions, labels, strides))


def dot(a: Any, b: Any) -> Any:
    left, right = whole(a, "np.dot"), whole(b, "np.dot")
    if not left.extents or not right.extents:
        return left * right
    if len(right.extents) > 2 and len(left.extents) > 1:
        raise InvalidValue("np.dot is supported up to two dimensions; use `@` or named axes")
    result = matmul(left, right)
    return result.copied() if isinstance(result, Tensor) else result


def outer(a: Any, b: Any) -> Any:
    return sliced(whole(a, "np.outer").ravel(), (slice(None), None)) * whole(b, "np.outer").ravel()
