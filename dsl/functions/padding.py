"""`np.pad`. A constant border is a formula that fuses. The others are filled in around a copy, an axis at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import kind
from lanewise.dsl.functions.building import allocated, generated, padded_at, replaced, window
from lanewise.dsl.numpy import known
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.numpy.subscripts.assignment import assign
from lanewise.dsl.tracing.operands import integer, whole
from lanewise.dsl.tracing.strides import Decision, Strides
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.values import as_extent
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import ZERO, Index, minimum

Widths = Sequence[tuple[Index, Index]]

_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean}
_OPTIONS: dict[str, dict[str, Any]] = {
    "constant": {"constant_values": 0},
    "linear_ramp": {"end_values": 0},
    **{mode: {} for mode in ("empty", "edge", "wrap")},
    **{mode: {"reflect_type": "even"} for mode in ("reflect", "symmetric")},
    **{mode: {"stat_length": None} for mode in _STATISTICS},
}


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **given: Any) -> Tensor:
    source = whole(array, "np.pad")
    if mode not in _OPTIONS:
        raise InvalidValue(f"np.pad does not support the mode {mode!r} in a kernel; it has {', '.join(_OPTIONS)}")
    if unknown := given.keys() - _OPTIONS[mode].keys():
        raise InvalidValue(f"np.pad takes no `{min(unknown)}=` in the mode {mode!r}")
    option, widths = next(iter((_OPTIONS[mode] | given).values()), 0), _widths(source, pad_width)
    extents = [before + extent + after for extent, (before, after) in zip(source.extents, widths)]
    decision, order = Decision([source.strides]), range(source.ndim)
    fortran = decision.is_fortran(source.extents, source.strides)
    strides, options = decision.dense(tuple(extents), order[::-1] if fortran else order), _pairs(option, source.ndim)
    if mode in ("constant", "empty") and len({id(value) for pair in options for value in pair}) <= 1:
        return _constant(source, widths, options[0][0] if options else 0, extents, strides)
    result = allocated(extents, source.storage.dtype, source.labels, strides)

    def inside(first: int) -> Tensor:
        """The part that is filled once the axes before `first` are padded."""
        view = result
        for d in range(first, source.ndim):
            view = window(view, d, widths[d][0], source.extents[d])
        return view

    assign(inside(0), source)
    for d, (before, after) in enumerate(widths):
        filled, wider = inside(d), inside(d + 1)
        for side, width, start in ((0, before, ZERO), (1, after, before + source.extents[d])):
            if width != 0:
                assign(window(wider, d, start, width), _border(filled, d, side, width, mode, options[d][side]))
    return result


def _pairs(given: Any, rank: int) -> list[tuple[Any, Any]]:
    """A value before and after each dimension, from any form that broadcasts to that."""

    def items(thing: Any, count: int) -> list[Any]:
        found = list(thing) if _is_sequence(thing) else [thing]
        if len(found) not in (1, count):
            raise InvalidValue(f"np.pad needs one value, one pair, or a pair for each of the {rank} dimensions")
        return found * count if len(found) == 1 else found

    given = known.contents(given)
    nested = _is_sequence(given) and any(map(_is_sequence, given))
    return [(before, after) for before, after in (items(row, 2) for row in items(given if nested else [given], rank))]


def _is_sequence(thing: Any) -> bool:
    return isinstance(thing, list | tuple) or (isinstance(thing, np.ndarray | Tensor) and thing.ndim > 0)


def _widths(source: Tensor, given: Any) -> Widths:
    if isinstance(given, dict):
        by_axis = {axis % source.ndim: pair for axis, pair in given.items() if -source.ndim <= axis < source.ndim}
        if len(by_axis) < len(given):
            raise InvalidValue(f"{source.described_shape} does not have all of the axes {tuple(given)}")
        given = [_pairs(by_axis.get(d, 0), 1)[0] for d in range(source.ndim)]
    purpose = "a width of np.pad"
    widths = [(integer(before, purpose), integer(after, purpose)) for before, after in _pairs(given, source.ndim)]
    if not all(source.graph.sizes.holds(width) for pair in widths for width in pair):
        raise InvalidValue("a width of np.pad cannot be negative")
    return widths


def _constant(source: Tensor, widths: Widths, value: Any, extents: Sequence[Index], strides: Strides) -> Tensor:
    fill = np.full_like(source, value, shape=())
    starts = [before for before, _ in widths]
    return generated(extents, lambda *at: padded_at(source, [i - s for i, s in zip(at, starts)], fill), strides)


def _border(filled: Tensor, d: int, side: int, width: Index, mode: str, option: Any) -> Any:
    """What goes before dimension `d`, or after it if `side` is 1."""
    if mode == "constant":
        return option
    sizes, extent = filled.graph.sizes, filled.extents[d]
    message = f"np.pad cannot extend the empty dimension {d} in the mode {mode!r}"
    if not sizes.holds(extent - 1, (message, InvalidValue)):
        raise InvalidValue(message)
    edge = window(filled, d, (extent - 1) * side, Index.of(1))
    if mode == "edge":
        return edge
    if mode == "linear_ramp":
        ramp = np.linspace(option, edge.squeeze(d), as_extent(width), endpoint=False, dtype=filled.dtype, axis=d)
        return np.flip(ramp, d) if side else ramp
    if mode in _STATISTICS:
        length = extent if option is None else minimum(integer(option, "`stat_length`"), extent)
        value = _STATISTICS[mode](window(filled, d, (extent - length) * side, length), d, keepdims=True)
        return np.rint(value) if kind(filled.storage.dtype) in "iu" and mode == "mean" else value
    once = sizes.holds(extent - (mode == "reflect") - width)
    if option == "odd" and not once:
        raise InvalidValue("np.pad supports reflect_type='odd' in a kernel only for a width less than the extent")

    def source(place: Index) -> Index:
        position = place + extent if side else place - width
        if mode == "wrap":
            return (position - extent if side else position + extent) if once else position % extent
        mirror = 2 * extent - 1 - (mode == "reflect")  # The sum of an index and its image in the far edge.
        if once:
            return mirror - position if side else -position - (mode == "symmetric")
        folded = position % Index.of(max(sizes.fix(mirror) + (mode == "symmetric"), 1))
        return minimum(folded, mirror - folded)

    image = generated(replaced(filled.extents, d, width), lambda *at: filled.at(replaced(at, d, source(at[d]))))
    return 2 * edge - image if option == "odd" else image
