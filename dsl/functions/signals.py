"""Differences, sums and filters along one dimension, and polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.dsl.dtypes import kind, name_of
from lanewise.dsl.functions.building import (
    dimension,
    generated,
    inexact,
    joined,
    padded_at,
    promoted,
    replaced,
    static,
    with_rank,
)
from lanewise.dsl.functions.creation import arange
from lanewise.dsl.graph.nodes import AxisVar
from lanewise.dsl.graph.recording import range_guards
from lanewise.dsl.numpy import arithmetic, shapes
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.tracing.operands import integer, traced, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, literal
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ZERO, Index


def _part(array: Tensor, d: int, start: int | None, stop: int | None) -> Tensor:
    return array[(*[slice(None)] * d, slice(start, stop))]


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Tensor:
    array: Any = whole(a, "np.diff")
    count = static(n, "the order of np.diff")
    if count < 0:
        raise InvalidValue(f"the order of np.diff cannot be {count}")
    if not count:
        return array
    d = dimension(array, axis)
    if prepend is not None or append is not None:
        pieces = [whole(piece, "np.diff") for piece in (prepend, array, append) if piece is not None]
        layer = replaced(array.shape, d, 1)
        array = np.concatenate([piece if piece.ndim else shapes.broadcast_to(piece, layer) for piece in pieces], d)
    difference = np.not_equal if array.dtype == bool else np.subtract
    for _ in range(count):
        array = difference(_part(array, d, 1, None), _part(array, d, None, -1))
    return array


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    array = inexact(whole(f, "np.gradient"))
    axes = shapes.dimension_numbers(array, range(array.ndim) if axis is None else axis)
    spacings = varargs * len(axes) if len(varargs) == 1 and not np.ndim(varargs[0]) else varargs or [1.0] * len(axes)
    if len(spacings) != len(axes):
        raise InvalidType(f"np.gradient has {len(spacings)} spacings for {len(axes)} axes")
    if edge_order not in (1, 2):
        raise InvalidValue(f"the edge_order of np.gradient is 1 or 2, not {edge_order}")
    slopes = tuple(_slope(array, d, spacing, edge_order) for d, spacing in zip(axes, spacings))
    return slopes[0] if len(slopes) == 1 else slopes


def _slope(array: Tensor, d: int, spacing: Any, edge_order: int) -> Tensor:
    """The derivative of the parabola through each three points."""
    sizes, extent = array.graph.sizes, array.extents[d]
    message = f"np.gradient needs at least {edge_order + 1} elements along dimension {d}"
    if not sizes.holds(extent - edge_order - 1, (message, InvalidValue)):
        raise InvalidValue(message)
    uniform, rises = not np.ndim(spacing), diff(array, axis=d)
    if uniform:
        steps = spacing
        interior = (_part(array, d, 2, None) - _part(array, d, None, -2)) / (2.0 * spacing)
    else:
        places = inexact(whole(spacing, "np.gradient"))
        if places.ndim != 1 or not sizes.agree(places.extents[0], extent):
            raise InvalidValue(f"the coordinates do not fit dimension {d} of {array.described_shape}")
        steps = shapes.moveaxis(with_rank(diff(places), array.ndim), -1, d)
    chords = rises / steps

    def blend(start: int | None, stop: int | None, near: int) -> Any:
        """Two neighbouring chords, of which `near` is the first or the second, and its share of their width."""
        pair = [_part(_part(chords, d, start, stop), d, *ends) for ends in ((None, -1), (1, None))]
        if uniform:
            return pair[near], pair[1 - near], 0.5
        widths = [_part(_part(steps, d, start, stop), d, *ends) for ends in ((None, -1), (1, None))]
        return pair[near], pair[1 - near], widths[near] / (widths[0] + widths[1])

    if not uniform:
        left, right, share = blend(None, None, 0)
        interior = left + (right - left) * share
    edges = [_part(chords, d, None, 1), _part(chords, d, -1, None)]
    if edge_order == 2:
        edges = [own + (own - other) * share for own, other, share in (blend(None, 2, 0), blend(-2, None, 1))]
    return joined([piece.astype(array.dtype) for piece in (edges[0], interior, edges[1])], d)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    array = whole(y, "np.trapezoid")
    d = dimension(array, axis)
    if x is not None:
        places = whole(x, "np.trapezoid")
        dx = shapes.moveaxis(with_rank(diff(places), array.ndim), -1, d) if places.ndim == 1 else diff(places, 1, axis)
    return (dx * (_part(array, d, 1, None) + _part(array, d, None, -1)) / 2.0).sum(d)


def _vectors(name: str, *things: Any) -> list[Tensor]:
    arrays, message = promoted(*things), f"{name} takes two vectors that are not empty"
    arrays = [with_rank(array, 1) for array in arrays]
    for array in arrays:
        if array.ndim != 1 or not array.graph.sizes.holds(array.extents[0] - 1, (message, InvalidValue)):
            raise InvalidValue(message)
    return arrays


def _sliding_sums(signal: Tensor, taps: Tensor, mode: Any) -> Tensor:
    """The taps are no longer than the signal."""
    (length,), (width,), dtype = signal.extents, taps.extents, signal.storage.dtype
    modes = {"valid": (ZERO, length - width + 1), "same": (width // 2, length), "full": (width - 1, length + width - 1)}
    if mode not in modes:
        raise InvalidValue(f"the mode must be 'valid', 'same' or 'full', not {mode!r}")
    (lead, count), tap = modes[mode], AxisVar("r", width)

    def element(i: Index) -> Term:
        place = [i + tap.place - lead]
        sample = padded_at(signal, place, 0) if mode != "valid" else signal.at(place)
        product = arithmetic.call(np.multiply, sample, taps.at([tap.place]))
        if kind(dtype) == "f" and mode != "valid":  # An infinite tap must not meet the padding.
            inside = Term(signal.graph.test(range_guards(place, signal.extents)), "bool")
            product = arithmetic.where(inside, product, literal(0, dtype))
        return arithmetic.reduce("any" if dtype == "bool" else "sum", product, [tap], ["r"], dtype)

    return generated([count], element)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Tensor:
    first, second = _vectors("np.correlate", a, v)
    if first.graph.sizes.holds(first.extents[0] - second.extents[0]):
        return _sliding_sums(first, second, mode)
    return _sliding_sums(second, first, mode)[::-1].copy()


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Tensor:
    first, second = _vectors("np.convolve", a, v)
    if first.graph.sizes.holds(first.extents[0] - second.extents[0]):
        return _sliding_sums(first, second[::-1], mode)
    return _sliding_sums(second, first[::-1], mode)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    """By Horner's rule, unrolled."""
    coefficients, points = whole(p, "np.polyval"), np.array(traced(x), copy=None, like=traced(x))
    if not coefficients.ndim:
        raise InvalidValue("np.polyval takes a sequence of coefficients")
    value = np.zeros_like(points)
    for position in range(coefficients.graph.sizes.fix(coefficients.extents[0])):
        value = value * points + coefficients[position]
    return value


def _coefficients(p: Any, name: str) -> Tensor:
    array = with_rank(whole(p, name), 1)
    if array.ndim > 1:
        raise InvalidValue(f"{name} takes a vector of coefficients, not {array.described_shape}")
    return array


def _termwise(function: Any, ufunc: np.ufunc) -> None:
    @implements(function)
    def implementation(a1: Any, a2: Any) -> Any:
        sides = [_coefficients(p, f"np.{function.__name__}") for p in (a1, a2)]
        lengths = [side.graph.sizes.fix(side.extents[0]) for side in sides]
        return ufunc(*(np.pad(side, (max(lengths) - length, 0)) for side, length in zip(sides, lengths)))


_termwise(np.polyadd, np.add)
_termwise(np.polysub, np.subtract)


@implements(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    result = _coefficients(p, "np.polyder")
    if (order := static(m, "the order of np.polyder")) < 0:
        raise InvalidValue("the order of np.polyder cannot be negative")
    for _ in range(order):
        result = result[:-1] * arange(result.shape[0] - 1, 0, -1)
    return result


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    vector = whole(x, "np.vander")
    if vector.ndim != 1:
        raise InvalidValue(f"np.vander takes a vector, not {vector.described_shape}")
    columns = vector.shape[0] if N is None else N
    if not vector.graph.sizes.holds(integer(columns, "`N`")):
        raise InvalidValue("np.vander cannot have a negative number of columns")
    factors = np.where(arange(columns) == 0, 1, vector[:, None].astype(np.promote_types(vector.dtype, int)))
    powers = np.cumprod(factors, 1)
    return powers if increasing else powers[:, ::-1].copy()


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = whole(ary, "np.ediff1d").ravel()
    before, after = ([] if end is None else [whole(end, "np.ediff1d").ravel()] for end in (to_begin, to_end))
    steps = flat[1:] - flat[:-1]
    return np.concatenate([*before, steps, *after], dtype=flat.dtype) if before or after else steps


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * np.pi) -> Any:
    array = whole(p, "np.unwrap")
    d, dtype = dimension(array, axis), np.result_type(array, period)
    steps, is_whole = np.diff(array, axis=d), kind(name_of(dtype)) != "f"
    half = period // 2 if is_whole else period / 2
    reduced = (steps + half) % period - half
    ties = (reduced == -half) & (steps > 0)  # Half a period either way keeps its sign.
    reduced = np.where(ties & (period % 2 == 0) if is_whole else ties, half, reduced)
    jumps = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, reduced - steps)
    result, rest = array.astype(dtype), (*[slice(None)] * d, slice(1, None))
    result[rest] = array[rest] + np.cumsum(jumps, d)
    return result
