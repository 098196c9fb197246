"""Running totals. Each is a sequential loop along its axis, so it rounds as NumPy's does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import DTYPES, kind, name_of, ufunc_types
from lanewise.dsl.folds.rows import along_axis
from lanewise.dsl.functions.building import allocated, replaced, window
from lanewise.dsl.numpy import reductions, ufuncs
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.numpy.subscripts import assignment
from lanewise.dsl.tracing.operands import traced
from lanewise.dsl.tracing.strides import Decision
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.values import as_extent
from lanewise.ir.arrays import NIBBLES
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ONE, ZERO, Index

# Starting from these changes no bit of the first element.
_EXACT_IDENTITIES: dict[np.ufunc, float] = {np.add: -0.0, np.multiply: 1}


def _total_type(ufunc: np.ufunc, own: str, dtype: Any) -> str:
    if dtype is not None:
        own = name_of(dtype)
    elif ufunc in (np.add, np.multiply) and own not in NIBBLES:
        own = {"b": "int64", "i": "int64", "u": "uint64"}.get(kind(own), own)
    elif ufunc in ufuncs.LOGICAL:
        own = "bool"
    *taken, given = ufunc_types(ufunc, ((own, False),) * 2)
    if taken != [given] * 2:
        raise InvalidType(f"np.{ufunc.__name__} of {own} gives {given}, so it cannot accumulate")
    return given


def _scan(ufunc: np.ufunc, array: Tensor, d: int, dtype: Any, include_initial: bool) -> Tensor:
    graph, total_type = array.graph, _total_type(ufunc, array.storage.dtype, dtype)
    terms = array if total_type == array.storage.dtype else array.astype(DTYPES[total_type])
    length, decision = array.extents[d], Decision([array.strides])
    extents = replaced(array.extents, d, length + int(include_initial))
    strides = decision.dense(extents, decision.loop_order(array.ndim, [(array.extents, array.steps)]))
    result = allocated(extents, total_type, array.labels, strides)
    if include_initial:
        assignment.assign(window(result, d, ZERO, ONE), DTYPES[total_type].type(ufunc.identity))
    if any(extent == 0 for extent in array.extents):
        return result if include_initial else terms.copied(strides)
    plane = _plane(terms, d, ZERO)
    held = allocated(plane.extents, total_type, plane.labels)
    assignment.assign(held, DTYPES[total_type].type(_EXACT_IDENTITIES.get(ufunc, 0)))
    step = graph.enter(array.names[d], ZERO, length).index
    term = _plane(terms, d, step)
    total = ufunc(held, term)
    if ufunc not in _EXACT_IDENTITIES:
        total = reductions.chosen(as_extent(step) == 0, term, total)
    assignment.assign(_plane(result, d, step + int(include_initial)), total)
    assignment.assign(held, total)
    graph.leave()
    return result


def _plane(array: Tensor, d: int, index: Index) -> Tensor:
    """One step's elements. It has no dimension of extent 1, so that a single total is a scalar."""
    kept = [e for e, extent in enumerate(array.extents) if e != d and extent != 1]

    def source(*at: Index) -> list[Index]:
        places = dict(zip(kept, at)) | {d: index}
        return [places.get(e, ZERO) for e in range(array.ndim)]

    return array.rearranged([array.extents[e] for e in kept], source, tuple(array.names[e] for e in kept))


def _running(ufunc: np.ufunc, name: str, a: Any, axis: Any, dtype: Any, include_initial: bool = False) -> Any:
    return along_axis(a, axis, name, lambda array, d: _scan(ufunc, array, d, dtype, include_initial))


def _flattening(ufunc: np.ufunc, name: str, skips_nan: bool = False) -> Callable[..., Any]:
    def implementation(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        value = traced(a)
        if skips_nan and kind(name_of(value.dtype)) == "f":
            value = reductions.chosen(value == value, value, ufunc.identity)
        return _running(ufunc, name, value, axis, dtype)

    return implementation


def _standard(ufunc: np.ufunc, name: str) -> Callable[..., Any]:
    def implementation(x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Any:
        value = traced(x)
        if axis is None and isinstance(value, Tensor) and value.ndim > 1:
            raise InvalidValue(f"{name} of {value.described_shape} needs `axis=`")
        if include_initial and reductions.is_named(value, axis):
            raise InvalidValue("include_initial makes an axis longer, so it needs a whole array")
        return _running(ufunc, name, value, axis, dtype, bool(include_initial))

    return implementation


for _ufunc, _stem in ((np.add, "sum"), (np.multiply, "prod")):
    implements(getattr(np, f"cum{_stem}"))(_flattening(_ufunc, f"cum{_stem}"))
    implements(getattr(np, f"nancum{_stem}"))(_flattening(_ufunc, f"np.nancum{_stem}", skips_nan=True))
    implements(getattr(np, f"cumulative_{_stem}"))(_standard(_ufunc, f"np.cumulative_{_stem}"))


@implements("accumulate")
def accumulate(ufunc: np.ufunc, a: Any, axis: Any = 0, dtype: Any = None) -> Any:
    name, value = f"np.{ufunc.__name__}.accumulate", traced(a)
    if (ufunc.nin, ufunc.nout, ufunc.signature) != (2, 1, None):
        raise InvalidValue(f"{name} needs an elementwise function of two operands")
    if not reductions.is_named(value, axis) and (not value.ndim or (axis is None and value.ndim > 1)):
        raise InvalidValue(f"{name} needs an array of at least one dimension, and one axis of it")
    return _running(ufunc, name, value, axis, dtype)
