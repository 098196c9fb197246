"""Joining arrays and taking them apart."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.dsl import limits
from lanewise.dsl.dtypes import name_of
from lanewise.dsl.functions import creation
from lanewise.dsl.functions.building import check_cast, dimension, joined, promoted, static, window, with_rank
from lanewise.dsl.numpy import shapes
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.numpy.subscripts.indexing import sliced
from lanewise.dsl.tracing.operands import traced, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import ZERO, Index


def _pieces(arrays: Any, name: str) -> list[Tensor]:
    if not isinstance(arrays, list | tuple | Tensor | np.ndarray):
        raise InvalidType(f"{name} takes a list or a tuple of arrays, not a {type(arrays).__name__}")
    if isinstance(arrays, Tensor) and arrays.ndim:
        arrays = [arrays[position] for position in range(arrays.graph.sizes.fix(arrays.extents[0]))]
    if not len(arrays):
        raise InvalidValue(f"{name} needs at least one array")
    return [whole(array, name) for array in arrays]


@implements(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    pieces = _pieces(arrays, "np.concatenate")
    if axis is None:  # Only here can a Python scalar take part, and it stays weak.
        dtype = np.result_type(*map(traced, arrays)) if dtype is None else dtype
        pieces, axis = [piece.ravel() for piece in pieces], 0
        pieces = [piece.astype(dtype) if type(own) is int else piece for piece, own in zip(pieces, arrays)]
    first, sizes = pieces[0], pieces[0].graph.sizes
    if not first.ndim:
        raise InvalidValue("0-d arrays cannot be concatenated; use np.stack")
    d = dimension(first, axis)
    for piece in pieces:
        others = (pair for e, pair in enumerate(zip(piece.extents, first.extents)) if e != d)
        if piece.ndim != first.ndim or not all(itertools.starmap(sizes.agree, others)):
            raise InvalidValue(f"cannot join {first.described_shape} with {piece.described_shape} along axis {d}")
    pieces_of_one_type = promoted(*pieces) if dtype is None else [piece.astype(dtype) for piece in pieces]
    for piece in pieces:
        check_cast(piece.storage.dtype, name_of(pieces_of_one_type[0].dtype), casting)
    return joined(pieces_of_one_type, d)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    pieces = [shapes.expand_dims(piece, axis) for piece in _pieces(arrays, "np.stack")]
    return concatenate(pieces, axis, dtype=dtype, casting=casting)


def _three_d(array: Tensor) -> Tensor:
    return sliced(with_rank(array, 2), (..., None)) if array.ndim < 3 else array


def _at_least(function: Any, widened: Callable[[Tensor], Tensor]) -> None:
    @implements(function)
    def implementation(*arrays: Any) -> Any:
        results = tuple(widened(whole(array, f"np.{function.__name__}")) for array in arrays)
        return results[0] if len(results) == 1 else results


_at_least(np.atleast_1d, lambda array: with_rank(array, 1))
_at_least(np.atleast_2d, lambda array: with_rank(array, 2))
_at_least(np.atleast_3d, _three_d)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    pieces = [with_rank(piece, 1) for piece in _pieces(tup, "np.hstack")]
    return concatenate(pieces, int(pieces[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None, casting: str = "same_kind") -> Tensor:
    return concatenate([with_rank(piece, 2) for piece in _pieces(tup, "np.vstack")], dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Tensor:
    return concatenate(list(map(_three_d, _pieces(tup, "np.dstack"))), 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Tensor:
    pieces = _pieces(tup, "np.column_stack")
    return concatenate([with_rank(piece, 2).T if piece.ndim < 2 else piece for piece in pieces], 1)


class Joiner:
    """Stands for `np.r_`, or for `np.c_`."""

    def __init__(self, as_columns: bool) -> None:
        self.as_columns = as_columns

    def __getitem__(self, key: Any) -> Tensor:
        items = key if type(key) is tuple else (key,)
        if any(isinstance(item, str | slice) for item in items):
            raise InvalidType("np.r_ and np.c_ take only arrays and numbers in a kernel; write a slice as np.arange")
        dtype = np.result_type(*map(traced, items))  # Python's numbers stay weak.
        pieces = [with_rank(whole(creation.array(item, dtype, copy=None), "np.r_"), 1) for item in items]
        if self.as_columns:
            return concatenate([piece[:, None] if piece.ndim == 1 else piece for piece in pieces], -1)
        return concatenate(pieces)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Tensor:
    return concatenate(_pieces((arr, values), "np.append"), axis)


@implements(np.block)
def block(arrays: Any) -> Tensor:
    def assembled(level: Any, room: int) -> tuple[Tensor, int]:
        if isinstance(level, tuple):
            raise InvalidType("np.block takes nested lists, not tuples")
        if not isinstance(level, list):
            return whole(level, "np.block"), 0
        parts, depths = zip(*(assembled(each, room - 1) for each in level)) if level and room else ((), ())
        if len(set(depths)) != 1:
            raise InvalidValue(f"the lists of np.block must be full, and all as deep, which is at most {limits.RANK}")
        rank = max(depths[0] + 1, *(part.ndim for part in parts))
        return concatenate([with_rank(part, rank) for part in parts], -1 - depths[0]), depths[0] + 1

    result, depth = assembled(arrays, limits.RANK)
    return result if depth else result.copy()


@implements(np.unstack)
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    array = shapes.moveaxis(x, axis, 0)
    return tuple(array[position] for position in range(array.graph.sizes.fix(array.extents[0])))


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Tensor]:
    if np.ndim(indices_or_sections):
        return shapes.split(ary, indices_or_sections, axis)
    array, count = whole(ary, "np.array_split"), static(indices_or_sections, "the number of sections")
    if count < 1:
        raise InvalidValue("the number of sections must be positive")
    d, start, parts = dimension(array, axis), ZERO, []
    for part in range(count):
        length: Index = (array.extents[d] + (count - 1 - part)) // count
        parts.append(window(array, d, start, length))
        start += length
    return parts


def _split_along(function: Any, axis: int, least_rank: int) -> None:
    @implements(function)
    def implementation(ary: Any, indices_or_sections: Any) -> list[Tensor]:
        array = whole(ary, f"np.{function.__name__}")
        if array.ndim < least_rank:
            raise InvalidValue(f"np.{function.__name__} needs an array of at least {least_rank} dimensions")
        return shapes.split(array, indices_or_sections, min(axis, array.ndim - 1))


_split_along(np.vsplit, 0, 2)
_split_along(np.hsplit, 1, 1)
_split_along(np.dsplit, 2, 3)
