"""Arrays made inside a kernel, and conversions."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum
from functools import partial
from typing import Any

import numpy as np

from lanewise.dsl import limits
from lanewise.dsl.dtypes import common_type, kind, name_of
from lanewise.dsl.functions.building import as_term, generated, joined, promoted, require, static, with_rank
from lanewise.dsl.graph.recording import active
from lanewise.dsl.numpy import arithmetic, known, new_arrays, shapes
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.numpy.subscripts.positions import as_index
from lanewise.dsl.tracing import extent_formulas
from lanewise.dsl.tracing.operands import elementwise, integer, traced, whole
from lanewise.dsl.tracing.strides import order_letter
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, holds_index, literal
from lanewise.dsl.tracing.traced import MEANINGS, Operand
from lanewise.dsl.tracing.values import Value, as_extent
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ZERO, Index, ceil_divide


@implements(np.full, formula=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Tensor:
    fill = whole(fill_value, "np.full")
    dtype = fill.dtype if dtype is None else dtype
    return new_arrays.full_like(fill, fill_value, dtype, order_letter(order, "CF", "C"), shape=shape)


@implements(np.zeros, np.empty, formula=True)
def zeros(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Tensor:
    return full(shape, 0, float if dtype is None else dtype, order)


@implements(np.ones, formula=True)
def ones(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Tensor:
    return full(shape, 1, float if dtype is None else dtype, order)


@implements(np.ndarray, formula=True)
def ndarray(shape: Any, dtype: Any = None, *, order: Any = "C") -> Tensor:
    return zeros(shape, dtype, order)


def _extent(number: Any, name: str) -> Index:
    extent = integer(number, f"the size of {name}")
    if not active().sizes.holds(extent):
        raise InvalidValue(f"{name} cannot have the negative size {active().sizes.hint(extent)}")
    return extent


def _band(name: str, rows: Any, columns: Any, k: Any, dtype: Any, guards: Callable[[Index], list[Index]]) -> Tensor:
    """Ones where the guards hold of an element's distance above diagonal `k`."""
    extents, offset = [_extent(rows, name), _extent(rows if columns is None else columns, name)], as_index(k, "`k`")
    mask = generated(extents, lambda i, j: Term(active().test(guards(j - i - offset)), "bool"))
    return mask.astype(float if dtype is None else dtype)


@implements(np.eye, formula=True)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", *, device: Any = None) -> Tensor:
    return _band("np.eye", N, M, k, dtype, lambda gap: [gap, -gap]).copy(order_letter(order, "CF", "C"))


@implements(np.identity, formula=True)
def identity(n: Any, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


@implements(np.tri, formula=True)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Tensor:
    return _band("np.tri", N, M, k, dtype, lambda gap: [-gap])


@implements(np.arange, formula=True)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None) -> Tensor:
    if stop is None:
        start, stop = 0, start
    given = (0 if start is None else start, stop, 1 if step is None else step)
    typings = tuple((whole(number, "np.arange").storage.dtype, False) for number in given)
    target = common_type((("int64", False), *typings)) if dtype is None else name_of(dtype)
    if any(kind(own) == "f" for own, _ in typings):
        return _float_range(target, *map(_plain_number, given))
    sizes = active().sizes
    first, last, stride = integer(given[0], "a bound of np.arange"), integer(stop, "a bound of np.arange"), given[2]
    stride = sizes.fix(integer(stride, "the step of np.arange"))
    if not stride:
        raise InvalidValue("the step of np.arange cannot be zero")
    if target == "bool":
        raise InvalidType("np.arange cannot give bools in a kernel")
    span = last - first if stride > 0 else first - last
    length = ceil_divide(span, abs(stride)) if sizes.holds(span) else ZERO

    def element(i: Index) -> Term:
        index = first + i * stride
        if kind(target) != "f" and holds_index(target, index):
            return Term(active().index(index, target), target)
        return arithmetic.astype(as_term(index), target)

    return generated([length], element)


def _plain_number(number: Any) -> Any:
    if not isinstance(number, Operand):
        return number
    if not isinstance(number, Value) or number.sample is None:
        raise InvalidType(
            "the length of np.arange cannot depend on data or on a run-time float; "
            "write start + step * np.arange(n), or use np.linspace"
        )
    return number.item()


def _float_range(dtype: str, start: Any, stop: Any, step: Any) -> Tensor:
    """As NumPy fills it: from its first two elements."""
    if not step or not math.isfinite(count := (stop - start) / step):
        raise InvalidValue(f"np.arange cannot count from {start} to {stop} in steps of {step}")
    first, second = (arithmetic.astype(literal(float(number)), dtype) for number in (start, start + step))
    call = arithmetic.call

    def element(i: Index) -> Term:
        distance = call(np.multiply, arithmetic.astype(as_term(i), dtype), call(np.subtract, second, first))
        return call(np.add, first, distance)

    return generated([Index.of(max(math.ceil(count), 0))], element)


@implements(np.linspace, formula=True)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    count = _extent(num, "np.linspace")
    inexact = np.result_type(traced(start), traced(stop), 1.0)
    first, last = (whole(end, "np.linspace").astype(inexact) for end in (start, stop))
    delta, intervals = last - first, count - 1 if endpoint else count
    places = arange(as_extent(count))[(slice(None), *[None] * delta.ndim)]
    ramp, step = places.astype(inexact), math.nan
    if active().sizes.holds(intervals - 1):
        step = delta / as_extent(intervals)
        tiny = np.any(step == 0)  # The step underflows, or the ends are equal.
        points = np.where(tiny, ramp / as_extent(intervals) * delta, ramp * step) + first
        points = np.where(places == as_extent(intervals), last, points) if endpoint else points
    else:
        points = ramp * delta + first
    points = shapes.moveaxis(points, 0, axis) if axis else points
    if dtype is not None:
        points = (np.floor(points) if kind(name_of(dtype)) in "iu" else points).astype(dtype)
    return (points, step) if retstep else points


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None, axis: int = 0
) -> Any:
    scale = traced(base)
    rank = max(np.ndim(traced(each)) for each in (start, stop, base))
    first, last = (with_rank(whole(end, "np.logspace"), rank) if scale.ndim else end for end in (start, stop))
    points = np.power(scale, linspace(first, last, num, endpoint))
    return shapes.moveaxis(points if dtype is None else points.astype(dtype), 0, axis)


@implements(np.geomspace)
def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0) -> Any:
    first, last = (whole(end, "np.geomspace").astype(np.float64) for end in (start, stop))
    require(np.all((first != 0) & (last != 0)), "a geometric sequence cannot include zero", InvalidValue)
    sign = np.sign(first)
    points = logspace(np.log10(first / sign), np.log10(last / sign), num, endpoint) * sign
    places = arange(points.shape[0])[(slice(None), *[None] * (points.ndim - 1))]
    points = np.where(places == points.shape[0] - 1, last, points) if endpoint else points
    points = np.where(places == 0, first, points)
    return shapes.moveaxis(points if dtype is None else points.astype(dtype), 0, axis)


@implements(np.from_dlpack)
def from_dlpack(x: Any, /, *, device: Any = None, copy: Any = None) -> Any:
    return array(x, copy=copy)


@implements(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", subok: bool = False, ndmin: int = 0
) -> Any:
    if isinstance(copy, Enum):  # SciPy passes NumPy's own names for the three choices.
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    if isinstance(object, list | tuple) and not isinstance(object, Operand):
        if copy is False:
            raise InvalidValue("np.array cannot avoid a copy of a list")
        rows = _nested(object, dtype, limits.RANK)
        return array(rows, copy=None if rows.writable else True, order=order, ndmin=ndmin)
    value = traced(object)
    target = name_of(value.dtype if dtype is None else dtype)
    if isinstance(value, Value):
        result = new_arrays.as_array(Value(arithmetic.converted(value.term, target), value.free))
    elif dtype is not None:
        result = new_arrays.astype(value, target, order=order, copy=bool(copy))
    else:
        result = new_arrays.copy(value, order) if copy else shapes.in_order(value, order_letter(order, "CFAK", "K"))
    if copy is False and (isinstance(value, Value) or result.storage is not value.storage):
        raise InvalidValue("np.array cannot avoid a copy here; pass copy=None to copy only when needed")
    return with_rank(whole(result, "`ndmin=`"), static(ndmin, "`ndmin`")) if ndmin else result


def _nested(things: Any, dtype: Any, depth: int) -> Tensor:
    if known.is_concrete(things):
        try:
            return known.as_table(np.array(known.contents(things), dtype))
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidValue(f"cannot make an array of this {type(things).__name__}: {error}") from None
    if isinstance(things, Operand):
        return whole(array(things, dtype, copy=None), "np.array")
    if isinstance(things, slice) or not depth:
        raise InvalidValue(f"np.array takes numbers and arrays, in lists that are nested at most {limits.RANK} deep")
    rows = promoted(*(_nested(thing, dtype, depth - 1) for thing in things))
    for row in rows:
        if row.ndim != rows[0].ndim or not all(map(active().sizes.agree, row.extents, rows[0].extents)):
            raise InvalidValue(f"np.array cannot join {rows[0].described_shape} with {row.described_shape}")
    return shapes.in_order(joined([row[None] for row in rows], 0), "C")


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.generic)
def cast(scalar_type: type, value: Any, /) -> Any:
    """A call of any of NumPy's scalar types."""
    if not isinstance(value, Value):
        result = array(value, scalar_type, copy=None)
        return shapes.scalar_if_empty(result) if isinstance(result, Tensor) else result
    dynamic = partial(elementwise, lambda term: arithmetic.converted(term, name_of(scalar_type)), value)
    return extent_formulas.follow(scalar_type, dynamic, [value])


def _as_tensor(thing: Any) -> Tensor:
    """What a kernel makes of a real array or a list among its operands."""
    return known.as_table(thing) if isinstance(thing, np.ndarray) else _nested(thing, None, limits.RANK)


MEANINGS.as_tensor = _as_tensor
