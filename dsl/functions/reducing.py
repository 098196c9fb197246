"""NumPy's signatures for the reductions, those that skip NaNs, and the ufuncs' `reduce` and `outer`."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import kind, name_of
from lanewise.dsl.functions.building import require
from lanewise.dsl.graph.recording import active
from lanewise.dsl.numpy import reductions
from lanewise.dsl.numpy.arithmetic import COMBINING
from lanewise.dsl.numpy.registry import FUNCTIONS, implements
from lanewise.dsl.numpy.shapes import dimension_numbers, scalar_if_empty
from lanewise.dsl.tracing.operands import traced, whole
from lanewise.dsl.tracing.values import Axis, LoneAxis, Value
from lanewise.ir.errors import InvalidType, InvalidValue


def _is_extent(thing: Any) -> bool:
    return type(thing) is int or (isinstance(thing, Value) and thing.term.weak and thing.extent_expression is not None)


def _reduction(name: str) -> Callable[..., Any]:
    def check(extra: Any) -> None:
        if isinstance(extra, Axis | LoneAxis | int):
            raise InvalidType(f"pass several axes as one tuple, as in .{name}((i, j))")

    def typed(
        a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        check(dtype)
        if (
            isinstance(a, tuple)
            and all(map(_is_extent, a))
            and (axis, dtype, initial) == (None,) * 3
            and where is True
            and not keepdims
        ):
            return functools.reduce(COMBINING[name], a, np.int64(name == "prod"))  # It stays an extent.
        return reductions.reduce(name, a, axis, dtype, keepdims, initial, where)

    def untyped(
        a: Any, axis: Any = None, *more: Any, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        check(len(more) or None)
        return reductions.reduce(name, a, axis, None, keepdims, initial, where)

    return typed if name in ("sum", "prod") else untyped


for _name in ("sum", "prod", "max", "min", "any", "all"):
    implements(getattr(np, _name))(_reduction(_name))
implements(np.amax)(_reduction("max"))
implements(np.amin)(_reduction("min"))


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    if isinstance(dtype, Axis | LoneAxis):
        raise InvalidType("pass several axes as one tuple, as in .mean((i, j))")
    return reductions.mean(a, axis, dtype, keepdims, where)


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None and not (isinstance(ddof, int) and ddof == 0):
        raise InvalidValue("a variance takes `ddof=` or `correction=`, not both")
    return reductions.variance(a, axis, dtype, keepdims, ddof if correction is None else correction, where, mean)


def root_of_squares(total: Any) -> Any:
    """As in PyTorch, a norm of zeros has no gradient, where that of its root is infinite."""
    if not active().is_differentiating:
        return np.sqrt(total)
    return np.sqrt(total + (total == 0)) - (total == 0)


@implements(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return root_of_squares(np.var(traced(a), axis, dtype, **options))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.subtract(*(reductions.reduce(name, a, axis, None, keepdims) for name in ("max", "min")))


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reductions.reduce("sum", traced(a).astype(bool), axis, None, keepdims)


def _numbers(a: Any, where: Any) -> Any:
    """Where the array is not NaN, among the elements that `where` selects."""
    if kind(name_of(a.dtype)) != "f":
        return where
    return a == a if where is True else (a == a) & where


def _skipping_nan(function: Callable[..., Any]) -> Callable[..., Any]:
    def implementation(a: Any, axis: Any = None, dtype: Any = None, *, where: Any = True, **options: Any) -> Any:
        return function(traced(a), axis, dtype, where=_numbers(traced(a), where), **options)

    return implementation


for _name in ("sum", "prod", "mean"):
    implements(getattr(np, f"nan{_name}"))(_skipping_nan(getattr(np, _name)))


@implements(np.nanvar)
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    correction: Any = None,
    where: Any = True,
    **more: Any,
) -> Any:
    """Unlike `np.var`, it gives NaN and not infinity when no degree of freedom is left."""
    value = traced(a)
    mask = _numbers(value, where)
    result = np.var(value, axis, dtype, ddof=ddof, correction=correction, where=mask, **more)
    if mask is where:
        return result
    count = reductions.reduce("sum", mask, axis, None, more.get("keepdims", False))
    return reductions.chosen(count > (ddof if correction is None else correction), result, np.nan)


@implements(np.nanstd)
def nanstd(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return root_of_squares(np.nanvar(traced(a), axis, dtype, **options))


def _extreme_number(name: str, worst: float) -> Callable[..., Any]:
    def implementation(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        value = traced(a)
        if kind(name_of(value.dtype)) != "f":
            return reductions.reduce(name, value, axis, None, keepdims, initial, where)
        wide = value.astype(np.float32) if value.dtype.itemsize < 4 else value  # Some narrow floats have no infinity.
        best = reductions.reduce(name, np.where(wide == wide, wide, worst), axis, None, keepdims, initial, where)
        if initial is None:
            best = reductions.chosen(reductions.reduce("any", wide == wide, axis, None, keepdims), best, np.nan)
        return best.astype(value.dtype)

    return implementation


implements(np.nanmax)(_extreme_number("max", -np.inf))
implements(np.nanmin)(_extreme_number("min", np.inf))

_REDUCTIONS: dict[Any, Callable[..., Any]] = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.fmax: np.nanmax,
    np.fmin: np.nanmin,
    np.logical_or: np.any,
    np.logical_and: np.all,
}


@implements("reduce")
def reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    value = traced(a)
    options = {"axis": axis, "keepdims": keepdims, "initial": initial, "where": where}
    if ufunc in (np.add, np.multiply):
        return reductions.reduce(_REDUCTIONS[ufunc].__name__, value, dtype=dtype, **options)
    value = value if dtype is None else value.astype(dtype)
    if ufunc in _REDUCTIONS:
        return FUNCTIONS[_REDUCTIONS[ufunc]](value, **options)
    if ufunc in (np.bitwise_and, np.bitwise_or, np.bitwise_xor):
        return reductions.reduce(ufunc.__name__, value, **options)
    if ufunc is np.logical_xor:
        options["initial"] = None if initial is None else traced(initial).astype(bool)
        return reductions.reduce("sum", value.astype(bool), dtype=np.uint8, **options) % 2 == 1
    if ufunc is np.hypot and initial is None and where is True:
        scale = np.max(np.fabs(value), axis, keepdims=True, initial=0)
        scale = np.where(np.isfinite(scale) & (scale > 0), scale, 1)
        total = np.sqrt(np.sum(np.square(value / scale), axis, keepdims=True)) * scale
    elif ufunc is np.logaddexp and initial is None and where is True:
        peak = np.max(value.astype(np.fabs(value).dtype), axis, keepdims=True, initial=-np.inf)
        peak = np.where(np.isfinite(peak), peak, 0)
        total = np.log(np.sum(np.exp(value - peak), axis, keepdims=True)) + peak
    else:
        return _in_order(ufunc, whole(value, f"np.{ufunc.__name__}.reduce"), axis, keepdims, initial, where)
    return np.max(total, axis, keepdims=keepdims)


def _in_order(ufunc: Any, array: Any, axis: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    """The last of the running totals."""
    name = f"np.{ufunc.__name__}.reduce"
    reduced = dimension_numbers(array, range(array.ndim) if axis is None else axis)
    if ufunc.identity is None and (len(reduced) > 1 or where is not True):
        raise InvalidValue(f"{name} has no identity, so it takes one axis and no `where=`")
    if isinstance(ufunc.identity, float):
        array = array.astype(np.fabs(array).dtype)
    if where is not True:
        array = np.where(np.broadcast_to(whole(where, "`where=`"), array.shape), array, ufunc.identity)
    kept = [d for d in range(array.ndim) if d not in reduced]
    shape = [array.shape[d] for d in kept]
    rows = array.transpose(*kept, *reduced).reshape(*shape, math.prod(array.shape[d] for d in reduced))
    if (first := ufunc.identity if initial is None else initial) is not None:
        rows = np.concatenate([np.full_like(rows, first, shape=(*shape, 1)), rows], -1)
    require(traced(rows.shape[-1] > 0), f"{name} of an empty axis needs `initial=`", InvalidValue)
    totals = ufunc.accumulate(rows, -1)[..., -1]
    return np.expand_dims(totals, reduced).copy() if keepdims else scalar_if_empty(totals.copy())


@implements("outer")
def outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    left, right = whole(a, f"np.{ufunc.__name__}.outer"), whole(b, f"np.{ufunc.__name__}.outer")
    return ufunc(left[(..., *[None] * right.ndim)], right, **options)
