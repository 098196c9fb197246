"""`copy`, `astype` and the `*_like` functions, each with the strides that NumPy gives its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise.dsl.dtypes import NARROW_FLOATS, name_of
from lanewise.dsl.numpy import arithmetic, shapes
from lanewise.dsl.numpy.subscripts import assignment
from lanewise.dsl.tracing.operands import elementwise, traced, whole
from lanewise.dsl.tracing.strides import Decision, Shape, Strides, order_letter
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.values import Value, as_extent


def as_array(value: Value | Tensor) -> Value | Tensor:
    """A scalar as a 0-d array, which can be updated in place. An indexed value stays as it is."""
    return value if isinstance(value, Value) and value.free else whole(value, "a new array")


def _strides_like(model: Tensor, order: Any, shape: Shape) -> Strides:
    decision, letter = Decision([model.strides]), order_letter(order, "CFAK", "K")
    if len(shape) == len(model.extents):
        return decision.dense(shape, decision.copy_order(model.extents, model.strides, letter))
    fortran = letter == "F" or (letter == "A" and decision.is_fortran(model.extents, model.strides))
    return decision.dense(shape, range(len(shape))[:: -1 if fortran else 1])


def copy(a: Any, order: Any = "K") -> Any:
    value = as_array(traced(a))
    if isinstance(value, Value):
        return Value(value.term._replace(weak=False), value.free)
    return value.copied(_strides_like(value, order, value.extents))


def astype(x: Any, dtype: Any, *, order: Any = "K", copy: bool = True, device: Any = None) -> Any:
    value, target = traced(x), name_of(dtype)
    if isinstance(value, Value):
        return Value(arithmetic.astype(value.term, target), value.free)
    if not copy and value.storage.dtype == target:
        if target in NARROW_FLOATS:
            assignment.round_in_place(value)
        return shapes.in_order(value, order_letter(order, "CFAK", "K"))
    term = arithmetic.astype(value.at(value.places), target)
    return Tensor.of_formula(term, value.dimensions, value.labels, _strides_like(value, order, value.extents))


def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None, device: Any = None
) -> Any:
    model, fill = traced(a), traced(fill_value)
    target = name_of(model.dtype if dtype is None else dtype)
    if isinstance(model, Value) and shape is None:
        return as_array(elementwise(lambda _, term: arithmetic.converted(term, target), model, fill))
    array = whole(model, "a new array")
    extents = array.extents if shape is None else shapes.new_shape(shape, array)
    element = elementwise(lambda term: arithmetic.converted(term, target), fill)
    filled = shapes.broadcast_to(element, tuple(map(as_extent, extents)))
    labels = array.labels if shape is None else filled.labels
    return Tensor.of_formula(filled.at(filled.places), filled.dimensions, labels, _strides_like(array, order, extents))


def filled_like(number: int) -> Callable[..., Any]:
    return lambda a, dtype=None, order="K", *, shape=None, device=None: full_like(a, number, dtype, order, shape=shape)
