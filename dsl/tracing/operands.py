"""Turns what the user passes into traced values, and combines them element by element."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import name_of
from lanewise.dsl.graph.recording import ACTIVE, active
from lanewise.dsl.tracing.captured import Capturable
from lanewise.dsl.tracing.layouts import declare
from lanewise.dsl.tracing.strides import Decision, Strides
from lanewise.dsl.tracing.tensors import Labels, Shape, Tensor
from lanewise.dsl.tracing.terms import Term, literal, strong
from lanewise.dsl.tracing.traced import MEANINGS, Traced, Unusable
from lanewise.dsl.tracing.values import LoneAxis, Value, check_current, listed
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ONE, Index


def traced(thing: Any) -> Value | Tensor:
    if isinstance(thing, Value | Tensor):
        if isinstance(thing, Tensor) and thing.has_contents and thing.graph is not ACTIVE.get():
            return MEANINGS.as_tensor(np.asarray(thing))  # An earlier trace left it behind.
        check_current(thing.graph)
        return thing
    if isinstance(thing, LoneAxis):
        return traced(thing[0])
    if isinstance(thing, np.generic) or (type(thing) is np.ndarray and not thing.ndim):
        return Value(literal(thing.item(), name_of(thing.dtype)))
    if isinstance(thing, int | float):
        return Value(literal(thing))
    if isinstance(thing, Capturable):
        return _captured(thing)
    if isinstance(thing, Unusable):
        thing.refuse()
    if isinstance(thing, Traced):
        raise thing._not_an_array()
    if isinstance(thing, np.ndarray | list | tuple | range):
        return MEANINGS.as_tensor(thing)
    if hasattr(thing, "__array__"):
        raise InvalidType(
            f"a kernel cannot use this {type(thing).__name__}, which is not one of its arguments; pass it as one, or "
            "capture it as a lw.constant"
        )
    given = "None" if thing is None else f"a {type(thing).__name__}"
    raise InvalidType(f"a kernel computes with arrays and real numbers, not with {given}")


def _captured(constant: Capturable) -> Tensor:
    graph = active()
    if id(constant) not in graph.captured:
        position = len(graph.captured)
        buffer = declare(graph.sizes, f"captured{position}", "captured", position, constant._argument(), False)
        graph.captured[id(constant)] = (constant, buffer)
    return Tensor.of_buffer(graph.captured[id(constant)][1])


def whole(thing: Any, purpose: str) -> Tensor:
    """The thing as a whole array; a scalar is a 0-d one."""
    value = traced(thing)
    if isinstance(value, Tensor):
        return value
    if value.free:
        raise InvalidType(
            f"{purpose} needs a whole array, but this value is indexed by {listed(value.free)}; "
            "order its axes with lw.array(value, *axes), or reduce them"
        )
    return Tensor.of_formula(strong(value.term), (), ())


def indexed(thing: Any, purpose: str) -> Value:
    """The thing as an indexed value; a 0-d array is a scalar."""
    value = traced(thing)
    if isinstance(value, Value):
        return value
    if value.extents:
        raise InvalidType(f"{purpose} cannot take the whole of {value.described_shape}; index it, as in x[i, j]")
    return Value(value.at(()))


def integer(thing: Any, purpose: str) -> Index:
    """A Python integer or an expression of extents."""
    if isinstance(thing, Tensor) and thing.has_contents:
        thing = np.asarray(thing)
    if isinstance(thing, Value) and (extent := thing.extent_expression) is not None:
        check_current(thing.graph)
        return extent
    if isinstance(thing, Value | Tensor):
        raise InvalidType(
            f"{purpose} must be known when the kernel is traced or follow from extents, but it is {thing!r}; "
            "a shape cannot depend on data or on a run-time scalar. A parameter after `*` is a plain Python value"
        )
    if isinstance(thing, bool | np.bool_) or not hasattr(thing, "__index__") or np.ndim(thing):
        raise InvalidType(f"{purpose} must be an integer, not {thing!r}")
    return Index.of(operator.index(thing))


def common_shape(arrays: Sequence[Tensor], trailing: int = 0) -> tuple[Shape, Labels]:
    """The shape that the arrays broadcast to, leaving out their last `trailing` dimensions."""
    sizes = active().sizes
    rank = max(len(array.extents) for array in arrays) - trailing
    shape: list[Index] = [ONE] * rank
    labels: list[str | None] = [None] * rank
    for array in arrays:
        own = array.extents[: len(array.extents) - trailing]
        for d, (extent, label) in enumerate(zip(own, array.labels), rank - len(own)):
            labels[d] = labels[d] or label
            if extent == 1 or extent == shape[d]:
                continue
            if shape[d] == 1:
                shape[d] = extent
            elif sizes.agree(shape[d], extent):
                shape[d] = shape[d] if extent.terms else extent
            elif sizes.hint(shape[d]) == 1:
                sizes.fix(shape[d])
                shape[d] = extent
            elif sizes.hint(extent) == 1:
                sizes.fix(extent)
            else:
                raise InvalidValue(f"cannot broadcast {' with '.join(array.described_shape for array in arrays)}")
    return tuple(shape), tuple(labels)


def check_broadcasts_to(array: Tensor, shape: Shape, target: str) -> None:
    sizes = active().sizes
    padded = (ONE,) * (len(array.extents) - len(shape)) + shape
    for extent, wanted in zip(reversed(array.extents), reversed(padded)):
        if extent == 1 or sizes.agree(extent, wanted):
            continue
        if sizes.hint(extent) != 1:
            raise InvalidValue(f"cannot broadcast {array.described_shape} to {target}")
        sizes.fix(extent)


def elementwise(formula: Callable[..., Term], *things: Any) -> Value | Tensor:
    operands = [traced(thing) for thing in things]
    arrays = [operand for operand in operands if isinstance(operand, Tensor) and operand.extents]
    free = frozenset().union(*(operand.free for operand in operands if isinstance(operand, Value)))
    if not arrays:
        return Value(formula(*(each.term if isinstance(each, Value) else each.at(()) for each in operands)), free)
    if free:
        raise InvalidType(
            f"cannot combine the whole of {arrays[0].described_shape} with a value indexed by {listed(free)}; "
            "index the array too, or make the value an array with lw.array(value, *axes)"
        )
    shape, labels = common_shape(arrays)
    dimensions = active().dimensions(shape)
    term = formula(*(each.term if isinstance(each, Value) else each.broadcast(dimensions) for each in operands))
    return Tensor.of_formula(term, dimensions, labels, _result_strides(shape, arrays))


def _result_strides(shape: Shape, arrays: Sequence[Tensor]) -> Strides:
    decision = Decision(array.strides for array in arrays)
    if all(array.strides.steps is None for array in arrays):
        return decision.dense(shape, range(len(shape)))
    return decision.dense(shape, decision.loop_order(len(shape), [(array.extents, array.steps) for array in arrays]))
