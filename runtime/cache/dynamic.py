"""Decides which extents and strides become run-time values, once a kernel has seen them change."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from lanewise.dsl.arguments import Argument, ArrayArgument
from lanewise.ir.arrays import ITEMSIZE
from lanewise.runtime.dispatch.interface import significant_strides

FIXED_SIZES = 3  # Sizes that get code of their own before any extent becomes dynamic.
CAUTIOUS_TRIES = 2  # Then come programs where only what has varied is dynamic, and then one where every extent is.

Descriptions = list[Argument | None]  # A call's arguments, then its outputs.


def kind_of(given: Argument | None) -> Hashable:
    """What calls must share for one dynamic program to serve them. Each shape of weights is a layer of its own."""
    return (given.dtype, len(given.shape), given.blocks) if _may_vary(given) else given  # type: ignore[union-attr]


def generalize(latest: Descriptions, seen: list[Descriptions]) -> Descriptions:
    """`latest` with its varying sizes marked. `seen` has the calls of the same kinds that were traced before."""
    # Another order of the axes wants other loops, which dynamic strides would not give it.
    similar = [earlier for earlier in seen if all(map(_in_the_same_order, latest, earlier))]
    if len(similar) < FIXED_SIZES:
        return latest
    everything = len(similar) >= FIXED_SIZES + CAUTIOUS_TRIES
    histories: list[Any] = list(zip(latest, *similar))
    return [_with_varying_sizes(history, everything) if _may_vary(history[0]) else history[0] for history in histories]


def _may_vary(given: Argument | None) -> bool:
    return isinstance(given, ArrayArgument) and not given.constant


def _moving_axes(array: ArrayArgument) -> list[int]:
    return significant_strides(array.shape, array.blocks)


def _in_the_same_order(a: Any, b: Any) -> bool:
    if not _may_vary(a):
        return True
    shared = [axis for axis in _moving_axes(a) if axis in _moving_axes(b)]
    first, second = (sorted(shared, key=lambda axis: abs(array.strides[axis])) for array in (a, b))
    return first == second


def _with_varying_sizes(history: tuple[ArrayArgument, ...], everything: bool) -> ArrayArgument:
    latest = history[0]
    extents, strides = set(), set()
    for axis, extent in enumerate(latest.shape):
        if any(array.shape[axis] != extent for array in history) or (everything and extent != 1):
            extents.add(axis)
        telling = [array for array in history if axis in _moving_axes(array)]
        dense = [_is_dense(array, axis) for array in telling]
        if not all(dense) and (any(dense) or len({array.strides[axis] for array in telling}) > 1):
            strides.add(axis)
    return replace(latest, varying_extents=frozenset(extents), varying_strides=frozenset(strides))


def _is_dense(array: ArrayArgument, axis: int) -> bool:
    """Whether the axis steps just past the dimensions inside it, so that its stride follows from their extents."""
    sizes = {block.axis: block.size for block in array.blocks}
    spans = {ITEMSIZE[array.dtype], *(block.size * block.stride for block in array.blocks)}
    for other in _moving_axes(array):
        spans.add(abs(array.strides[other]) * -(-array.shape[other] // sizes.get(other, 1)))
    return abs(array.strides[axis]) in spans
