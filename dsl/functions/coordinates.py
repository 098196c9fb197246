"""Functions that make or convert indices, and those that pack bits."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import kind, name_of
from lanewise.dsl.functions.building import along, dimension, replaced, require, static, with_rank
from lanewise.dsl.functions.creation import arange
from lanewise.dsl.functions.taking import inside, unravelled
from lanewise.dsl.numpy import known, shapes
from lanewise.dsl.numpy.registry import FUNCTIONS, implements
from lanewise.dsl.tracing.operands import integer, traced, whole
from lanewise.dsl.tracing.strides import order_letter
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.ir.errors import InvalidType, InvalidValue


def _integers(given: Any, name: str) -> Any:
    indices = traced(given)
    if kind(name_of(indices.dtype)) == "f":
        raise InvalidType(f"{name} takes integers, not {indices.dtype}; convert them with astype")
    return indices.astype(np.int64)


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: Any = "C") -> tuple[Any, ...]:
    flat, extents = _integers(indices, "np.unravel_index"), shapes.several(shape)
    require(
        np.all((flat >= 0) & (flat < math.prod(extents))), "an index of np.unravel_index is out of bounds", InvalidValue
    )
    step = 1 if order_letter(order, "CF", "C") == "C" else -1
    return unravelled(extents[::step], flat)[::step] if extents else ()


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    extents = shapes.several(dims)
    modes = mode if isinstance(mode, list | tuple) else [mode] * len(extents)
    if not len(multi_index) == len(modes) == len(extents):
        raise InvalidValue(f"np.ravel_multi_index needs an index and a mode for each of {len(extents)} dimensions")
    flat, step = np.int64(0), 1 if order_letter(order, "CF", "C") == "C" else -1
    for given, extent, how in list(zip(multi_index, extents, modes))[::step]:
        index = inside(_integers(given, "np.ravel_multi_index"), integer(extent, "an extent"), how)
        if how == "raise":
            message = "an index of np.ravel_multi_index is out of bounds"
            require(np.all((index >= 0) & (index < extent)), message, InvalidValue)
        flat = flat * extent + index
    return flat


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Tensor, ...]:
    vectors = [whole(each, "np.ix_") for each in args]
    for d, vector in enumerate(vectors):
        if vector.ndim != 1:
            raise InvalidValue(f"np.ix_ takes vectors, not {vector.described_shape}")
        if vector.dtype == bool and not known.is_concrete(args[d]):
            raise InvalidType("the shape that np.ix_ gives for a mask depends on data; use np.where(mask, x, 0)")
        if vector.dtype == bool:
            vectors[d] = known.as_table(np.flatnonzero(known.contents(args[d])))
    return tuple(along(vector, d, len(vectors)) for d, vector in enumerate(vectors))


@implements(np.diag_indices_from)
def diag_indices_from(arr: Any) -> tuple[Tensor, ...]:
    array = whole(arr, "np.diag_indices_from")
    if array.ndim < 2 or not all(array.graph.sizes.agree(array.extents[0], extent) for extent in array.extents):
        raise InvalidValue(f"np.diag_indices_from needs two or more equal extents, not {array.described_shape}")
    return (arange(array.shape[0]),) * array.ndim


def _from_matrix(function: Any, by_shape: Callable[..., Any]) -> None:
    @implements(function)
    def implementation(arr: Any, k: Any = 0) -> Any:
        array = whole(arr, f"np.{function.__name__}")
        if array.ndim != 2:
            raise InvalidValue(f"np.{function.__name__} needs a matrix, not {array.described_shape}")
        rows, columns = map(array.graph.sizes.fix, array.extents)
        return known.evaluate(by_shape, (rows, static(k, "`k`"), columns), {})


_from_matrix(np.tril_indices_from, np.tril_indices)
_from_matrix(np.triu_indices_from, np.triu_indices)


def _bit_positions(bitorder: Any) -> Tensor:
    if bitorder not in ("big", "little"):
        raise InvalidValue(f"bitorder must be 'big' or 'little', not {bitorder!r}")
    return arange(7, -1, -1, np.uint8) if bitorder == "big" else arange(8, dtype=np.uint8)


def _along_last(array: Tensor, axis: Any) -> tuple[Tensor, int]:
    array = array.ravel() if axis is None else with_rank(array, 1)
    d = dimension(array, axis or 0)
    return shapes.moveaxis(array, d, -1), d


@implements(np.packbits)
def packbits(a: Any, /, axis: Any = None, bitorder: Any = "big") -> Any:
    array, d = _along_last(whole(a, "np.packbits"), axis)
    if kind(array.storage.dtype) == "f":
        raise InvalidType(f"np.packbits takes booleans or integers, not {array.dtype}")
    *rest, length = array.shape
    spare = -array.graph.sizes.fix(array.extents[-1]) % 8
    bits = FUNCTIONS[np.pad]((array != 0).astype(np.uint8), [*[(0, 0)] * len(rest), (0, spare)])
    grouped = bits.reshape(*rest, (length + spare) // 8, 8) << _bit_positions(bitorder)
    return shapes.moveaxis(grouped.sum(-1, np.uint8), -1, d).copy()


@implements(np.unpackbits)
def unpackbits(a: Any, /, axis: Any = None, count: Any = None, bitorder: Any = "big") -> Any:
    array, d = _along_last(whole(a, "np.unpackbits"), axis)
    if array.dtype != np.uint8:
        raise InvalidType(f"np.unpackbits takes uint8, not {array.dtype}")
    bits = (array[..., None] >> _bit_positions(bitorder) & 1).reshape(*array.shape[:-1], array.shape[-1] * 8)
    if count is not None:
        kept, length = static(count, "`count`"), array.graph.sizes.fix(bits.extents[-1])
        if kept < -length:
            raise InvalidValue(f"np.unpackbits cannot leave out {-kept} of {length} bits")
        widths = replaced([(0, 0)] * bits.ndim, bits.ndim - 1, (0, max(kept - length, 0)))
        bits = FUNCTIONS[np.pad](bits, widths)[..., :kept]
    return shapes.moveaxis(bits, -1, d).copy()
