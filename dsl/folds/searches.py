"""`argmax` and `argmin`. As in NumPy, the first of equal elements wins, and so does the first NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import computed_as, kind, name_of
from lanewise.dsl.folds.folding import fold
from lanewise.dsl.folds.rows import Blocks, along_axis, index_type, positions
from lanewise.dsl.functions.building import along, require
from lanewise.dsl.graph.variables import stepped_in
from lanewise.dsl.numpy import arithmetic, reductions
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.numpy.shapes import moveaxis, scalar_if_empty
from lanewise.dsl.tracing.operands import traced, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term
from lanewise.dsl.tracing.values import Value
from lanewise.ir.errors import InvalidValue

_SHORT_ROW = 16
_FEWEST_COLUMNS = 4
# The bytes of a block, and how many of them a row must have to be searched by blocks.
_BLOCKS = (4096, 32), (512, 6), (256, 3)


def _search(name: str, array: Tensor, d: int) -> Any:
    sizes, extent = array.graph.sizes, array.extents[d]
    message = f"cannot take the arg{name} over axis `{array.names[d]}`, which is empty"
    if not sizes.holds(extent - 1, (message, InvalidValue)):
        raise InvalidValue(message)
    if stepped_in([extent]):
        return _by_matching(name, moveaxis(array, d, -1)) if array.ndim == 1 else _by_folding(name, array, d)
    if not _is_long_row(array, d):
        return _by_folding(name, array, d)
    rows = moveaxis(array, d, -1)
    size = sizes.hint(extent) * array.itemsize
    lengths = (block // array.itemsize for block, fewest in _BLOCKS if size >= block * fewest)
    if (length := next(lengths, None)) is None:
        return _by_matching(name, rows)
    # Only the block with the first extreme is read twice.
    blocks = Blocks(rows, length)
    extremes = _extremes(name, blocks.all())
    best = _extremes(name, extremes, keepdims=True)
    starts = whole(blocks.starts(_first_match(extremes, best)), name)
    return starts + _first_match(blocks.from_starts(starts), best)


def _is_long_row(array: Tensor, d: int) -> bool:
    """Whether vectors are better taken along the dimension than across it."""
    extents, steps = (list(map(array.graph.sizes.hint, each)) for each in (array.extents, array.steps))
    nearer = (extent for extent, step in zip(extents, steps) if 0 < abs(step) < abs(steps[d]))
    return extents[d] >= _SHORT_ROW and max(nearer, default=0) < _FEWEST_COLUMNS


def _extremes(name: str, rows: Any, keepdims: bool = False) -> Any:
    return reductions.reduce(name, rows, -1, None, keepdims, reductions.IDENTITY)


def _by_matching(name: str, rows: Tensor) -> Any:
    """Finds the extreme and then its first place: two plain reductions, which cost less than one fold."""
    return _first_match(rows, _extremes(name, rows, keepdims=True))


def _first_match(rows: Tensor, best: Tensor) -> Any:
    matches, dtype = rows == best, index_type(rows, -1)
    if kind(rows.storage.dtype) == "f":
        matches = matches | (rows != rows)
    return _extremes("min", np.where(matches, positions(rows.extents[-1], dtype), np.iinfo(dtype).max))


def _by_folding(name: str, array: Tensor, d: int) -> Any:
    def combine(left: Any, right: Any) -> Any:
        stays = right[0] <= left[0] if name == "max" else right[0] >= left[0]
        stays = stays | (left[0] != left[0]) if kind(array.storage.dtype) == "f" else stays
        return [reductions.chosen(stays, old, new) for old, new in zip(left, right)]

    dtype = computed_as(array.storage.dtype)
    values = array if dtype == array.storage.dtype else _widened(array)
    places = along(positions(array.extents[d], index_type(array, d)), d, array.ndim)
    return fold(combine, (values, places), d, (Value(Term(arithmetic.identity(name, dtype), dtype)), 0))[1]


def _widened(value: Any) -> Any:
    """Some narrow floats have no infinity."""
    return value.astype(computed_as(name_of(value.dtype)))


def _arg_extreme(name: str) -> Callable[..., Any]:
    def implementation(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        value = traced(a)
        found = along_axis(value, axis, f"arg{name}", lambda array, d: _search(name, array, d).astype(np.int64))
        if not keepdims:
            return scalar_if_empty(found) if isinstance(found, Tensor) else found
        if reductions.is_named(value, axis):
            raise InvalidValue("keepdims means nothing for an indexed value, which broadcasts by axis name")
        return np.expand_dims(found, tuple(range(value.ndim)) if axis is None or not value.ndim else axis)

    return implementation


def _skipping_nan(name: str, worst: float) -> Callable[..., Any]:
    def implementation(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        value = traced(a)
        if kind(name_of(value.dtype)) != "f":
            return _arg_extreme(name)(value, axis, keepdims=keepdims)
        numbers = value == value
        found = _arg_extreme(name)(reductions.chosen(numbers, _widened(value), worst), axis, keepdims=keepdims)
        has_numbers = reductions.reduce("all", reductions.reduce("any", numbers, axis))
        require(has_numbers, f"np.nanarg{name} met a slice that holds only NaN", InvalidValue)
        return found

    return implementation


implements(np.argmax)(_arg_extreme("max"))
implements(np.argmin)(_arg_extreme("min"))
implements(np.nanargmax)(_skipping_nan("max", -np.inf))
implements(np.nanargmin)(_skipping_nan("min", np.inf))
