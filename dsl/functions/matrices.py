"""Diagonals and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.dsl.functions.building import generated, padded_at, static
from lanewise.dsl.functions.creation import tri
from lanewise.dsl.numpy import arithmetic, shapes
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.numpy.subscripts.assignment import assign
from lanewise.dsl.numpy.subscripts.positions import as_index
from lanewise.dsl.tracing.operands import integer, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, literal
from lanewise.dsl.tracing.values import as_extent
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import ZERO, Index


def _triangle(m: Any, k: Any, name: str) -> tuple[Tensor, Tensor, Any]:
    array = whole(m, name)
    if not array.ndim:
        raise InvalidValue(f"{name} needs an array of at least one dimension")
    return tri(array.shape[-2:][0], array.shape[-1], k, bool), array, array.dtype.type(0)


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    below, array, zero = _triangle(m, k, "np.tril")
    return np.where(below, array, zero)


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    below, array, zero = _triangle(m, as_extent(as_index(k, "`k`") - 1), "np.triu")
    return np.where(below, zero, array)


@implements(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tensor:
    array = whole(a, "np.diagonal")
    if array.ndim < 2:
        raise InvalidValue(f"a diagonal needs at least two dimensions, which {array.described_shape} lacks")
    array = shapes.moveaxis(array, (axis1, axis2), (-2, -1))
    sizes, shift = array.graph.sizes, integer(offset, "the offset of a diagonal")
    row, column = (ZERO, shift) if sizes.holds(shift) else (-shift, ZERO)
    rows, columns = array.extents[-2] - row, array.extents[-1] - column
    length = rows if sizes.holds(columns - rows) else columns
    extents = (*array.extents[:-2], length if sizes.holds(length) else ZERO)
    view = array.rearranged(extents, lambda *at: (*at[:-1], at[-1] + row, at[-1] + column), array.labels[:-1])
    view.writable = False
    return view


@implements(np.linalg.diagonal)
def last_diagonal(x: Any, /, *, offset: Any = 0) -> Tensor:
    return diagonal(x, offset, -2, -1)


@implements(np.trace)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@implements(np.linalg.trace)
def last_trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Any:
    return trace(x, offset, -2, -1, dtype)


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Tensor:
    array = whole(v, "np.diag")
    if array.ndim == 2:
        return diagonal(array, k)
    if array.ndim != 1:
        raise InvalidValue(f"np.diag takes a vector or a matrix, not {array.described_shape}")
    shift = static(k, "the offset of a diagonal")

    def element(i: Index, j: Index) -> Term:
        on_diagonal = Term(array.graph.test([j - i - shift, i + shift - j]), "bool")
        return arithmetic.where(on_diagonal, padded_at(array, [i + min(shift, 0)], 0), literal(0, array.storage.dtype))

    return generated([array.extents[0] + abs(shift)] * 2, element)


@implements(np.diagflat)
def diagflat(v: Any, k: Any = 0) -> Tensor:
    return diag(whole(v, "np.diagflat").ravel(), k)


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    array, values = whole(a, "np.fill_diagonal"), whole(val, "np.fill_diagonal")
    if array.ndim != 2:
        raise InvalidValue(f"np.fill_diagonal takes a matrix in a kernel, not {array.described_shape}")
    target = diagonal(array)
    target.writable = array.writable
    assign(target, values.ravel() if values.ndim else val)
