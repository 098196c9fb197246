"""Reductions in both forms, and the matrix product."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import kind, name_of, ufunc_types
from lanewise.dsl.graph.variables import AxisVar
from lanewise.dsl.numpy import arithmetic, shapes
from lanewise.dsl.numpy.shapes import dimension_numbers, scalar_if_empty, several
from lanewise.dsl.numpy.ufuncs import op
from lanewise.dsl.tracing.operands import common_shape, elementwise, indexed, traced, whole
from lanewise.dsl.tracing.strides import Decision
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, operand, strong
from lanewise.dsl.tracing.values import Axis, Value, as_extent, check_current, listed
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ONE, product

IDENTITY: Any = object()  # As `initial`, it lets `max` and `min` have no elements.


def reduce(
    name: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """`name` is that of a NumPy method, or of a bitwise ufunc."""
    value, target = traced(a), None if dtype is None else name_of(dtype)
    if where is not True:
        if name in ("max", "min") and initial is None:
            raise InvalidValue(f"{name} has no identity, so with `where=` it needs `initial=`")
        value = elementwise(partial(_or_identity, name, target), value, checked_mask(where, value))
    result = _reduce(name, value, axis, target, keepdims, may_be_empty=initial is not None)
    if initial is None or initial is IDENTITY:
        return result

    def started(total: Term, first: Term) -> Term:
        return arithmetic.call(arithmetic.COMBINING[name], arithmetic.converted(first, total.dtype), total)

    return elementwise(started, result, indexed(initial, "`initial=`"))


def checked_mask(where: Any, model: Value | Tensor) -> Value | Tensor:
    mask = traced(where)
    if mask.dtype != bool and not (isinstance(mask, Value) and mask.term.weak):
        raise InvalidType(f"`where=` must be boolean, not {mask.dtype}")
    if isinstance(mask, Tensor) and isinstance(model, Tensor):
        shapes.broadcast_to(mask, model.shape)
    return mask


def chosen(condition: Any, a: Any, b: Any) -> Value | Tensor:
    """As `np.where`, but it leaves a scalar a scalar."""
    return elementwise(arithmetic.where, condition, a, b)


def _or_identity(name: str, dtype: str | None, term: Term, mask: Term) -> Term:
    """The selection comes last, where the passes can turn a test of axes into loop bounds."""
    term = strong(term) if dtype in (None, term.dtype) else arithmetic.astype(term, dtype or term.dtype)
    dtype = dtype or arithmetic.accumulated_as(name, term.dtype)
    return Term(op("select", operand(mask, "bool"), operand(term, dtype), arithmetic.identity(name, dtype)), dtype)


def _reduce(
    name: str, value: Value | Tensor, axis: Any, target: str | None, keepdims: bool, may_be_empty: bool
) -> Value | Tensor:
    if is_named(value, axis):
        value = indexed(value, name)
        if keepdims:
            raise InvalidValue("keepdims means nothing for an indexed value, which broadcasts by axis name")
        axes = named_axes(value, axis)
        term = arithmetic.reduce(name, value.term, axes, [axis.name for axis in axes], target, may_be_empty)
        return Value(term, value.free.difference(axes))
    array = whole(value, name)
    every = range(len(array.extents))
    reduced = sorted(dimension_numbers(array, every if axis is None else axis))
    names = array.names
    axes = [array.dimensions[d] for d in reduced]
    term = arithmetic.reduce(name, array.at(array.places), axes, [names[d] for d in reduced], target, may_be_empty)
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


def is_named(value: Value | Tensor, axis: Any) -> bool:
    if isinstance(value, Tensor) and value.extents:
        return False
    return (isinstance(value, Value) and bool(value.free)) or any(isinstance(each, Axis) for each in several(axis))


def named_axes(value: Value, axis: Any) -> list[AxisVar]:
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


def _count(value: Value | Tensor, axis: Any, keepdims: bool, where: Any) -> Any:
    """How many elements each result reduces."""
    if where is not True:
        mask = elementwise(lambda _, term: Term(operand(term, "bool"), "bool"), value, where)
        return reduce("sum", mask, axis, None, keepdims)
    if is_named(value, axis):
        return as_extent(product(variable.extent for variable in named_axes(indexed(value, "np.var"), axis)))
    array = whole(value, "np.var")
    reduced = dimension_numbers(array, range(array.ndim) if axis is None else axis)
    return as_extent(product(array.extents[d] for d in reduced))


def _divided(total: Any, count: Any) -> Value | Tensor:
    return elementwise(lambda a, b: arithmetic.average(a, b._replace(weak=True)), total, count)


def mean(a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, where: Any = True) -> Any:
    value = traced(a)
    if where is True:
        return reduce("mean", value, axis, dtype, keepdims)
    if dtype is None:
        dtype = value.dtype if kind(name_of(value.dtype)) == "f" else np.float64
    result = _divided(reduce("sum", value, axis, dtype, keepdims, where=where), _count(value, axis, keepdims, where))
    return result if result.dtype == dtype else result.astype(dtype)


def variance(
    a: Any, axis: Any, dtype: Any, keepdims: bool, ddof: Any, where: Any = True, centre: Any = None
) -> Value | Tensor:
    """In two passes, so that it survives a large mean."""
    if dtype is not None and kind(name_of(dtype)) != "f":
        raise InvalidType(f"a variance needs a float dtype in a kernel, not {name_of(dtype)}")
    value = traced(a) if dtype is None else traced(a).astype(dtype)
    named = is_named(value, axis)
    value = indexed(value, "np.var") if named else whole(value, "np.var")
    deviation = value - (mean(value, axis, None, not named, where) if centre is None else centre)
    count = _count(value, axis, keepdims, where)
    if not isinstance(ddof, int) or ddof:
        count = abs(count - ddof) * (count > ddof)  # At least 0; np.maximum would make it strongly typed.
    return _divided(reduce("sum", deviation * deviation, axis, None, keepdims, where=where), count)


def product_type(a: Tensor, b: Tensor) -> str:
    if {a.storage.dtype, b.storage.dtype} <= {"int8", "uint8"}:
        return "int32"
    return ufunc_types(np.matmul, ((a.storage.dtype, False), (b.storage.dtype, False)))[-1]


def matmul(first: Any, second: Any) -> Value | Tensor:
    a, b = whole(first, "`@`"), whole(second, "`@`")
    if not a.extents or not b.extents:
        raise InvalidValue("`@` needs arrays of at least one dimension; multiply by a scalar with `*`")
    graph, depth = a.graph, (a.extents[-1], b.extents[-min(2, len(b.extents))])
    if not graph.sizes.agree(*depth):
        left, right = graph.sizes.hinted(depth)
        raise InvalidValue(f"cannot multiply {a.described_shape} by {b.described_shape}: {left} is not {right}")
    dtype = product_type(a, b)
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
