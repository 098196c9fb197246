"""Lookups and scatters."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise import primitives
from lanewise.primitives._checks import check_indices
from lanewise.torch.operators.table import Declined, Kind, along, at, aten, converted, counting, rule, wide
from lanewise.torch.operators.views import span


def _unwrapped(index: Any) -> Any:
    """Only subscripts count from the end. Elsewhere a negative index is an error."""
    check_indices("index", index)
    return index


def _subscript(indices: list[Any]) -> tuple[Any, ...]:
    if any(index is not None and index.dtype.itemsize == 1 for index in indices):
        raise Declined("a mask is one of several indices")
    return tuple(slice(None) if index is None else index for index in indices)


def _places(x: Any, dim: int, index: Any) -> tuple[Any, ...]:
    """The subscript of each element that `gather` reads."""
    return tuple(
        _unwrapped(index) if d == dim % x.ndim else along(counting(length=extent), d, x.ndim)
        for d, extent in enumerate(index.shape)
    )


@rule(Kind.LIGHT, aten.embedding.default)
def embedding(table: Any, indices: Any, *_: Any) -> Any:
    return primitives.embedding(indices, table)


@rule(Kind.LIGHT, aten.index.Tensor)
def index(x: Any, indices: list[Any]) -> Any:
    return x[_subscript(indices)]


@rule(Kind.LIGHT, aten.index_select.default)
def index_select(x: Any, dim: int, index: Any, *, shape: Any) -> Any:
    x = np.atleast_1d(x)
    return np.take(x, _unwrapped(np.atleast_1d(index)), dim).reshape(shape)


@rule(Kind.LIGHT, aten.gather.default)
def gather(x: Any, dim: int, index: Any, _: bool, *, shape: Any) -> Any:
    x = np.atleast_1d(x)
    return x[_places(x, dim, np.atleast_1d(index))].reshape(shape)


@rule(Kind.ALONE, aten.index_put.default)
def index_put(x: Any, indices: list[Any], values: Any, accumulate: bool) -> Any:
    mask = indices[0]
    if len(indices) == 1 and mask.dtype == bool and not values.ndim:
        return np.where(mask[(..., *[None] * (x.ndim - mask.ndim))], x + values if accumulate else values, x)
    y = x.copy()
    if accumulate:
        np.add.at(y, _subscript(indices), values)
    else:
        y[_subscript(indices)] = values
    return y


def _scattered(x: Any, dim: int, index: Any, source: Any, combine: Any) -> Any:
    y, index = np.atleast_1d(x).copy(), np.atleast_1d(index)
    if source.ndim:
        source = source[tuple(slice(extent) for extent in index.shape)]
    if combine:
        combine.at(y, _places(y, dim, index), source)
    else:
        y[_places(y, dim, index)] = source
    return y if x.ndim else y[0]


@rule(Kind.ALONE, aten.scatter.src, aten.scatter.value)
def scatter(x: Any, dim: int, index: Any, source: Any) -> Any:
    return _scattered(x, dim, index, converted(source, x.dtype), None)


@rule(Kind.ALONE, aten.scatter_add.default)
def scatter_add(x: Any, dim: int, index: Any, source: Any) -> Any:
    return _scattered(x, dim, index, source, np.add)


@rule(Kind.ALONE, aten.scatter_reduce.two)
def scatter_reduce(x: Any, dim: int, index: Any, source: Any, reduce: str, include_self: bool) -> Any:
    combine = {"sum": np.add, "mean": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}[reduce]
    x, source, one = wide(x), wide(source), np.int64(1)
    if not include_self:  # An extreme may start from any of its terms.
        start = source if reduce in ("amax", "amin") else converted(combine.identity, x.dtype)
        x = _scattered(x, dim, index, start, None)
    y = _scattered(x, dim, index, source, combine)
    if reduce != "mean":
        return y
    count = np.maximum(_scattered(np.full_like(x, include_self, np.int64), dim, index, one, np.add), 1)
    return y // count if y.dtype.kind in "iu" else y / count.astype(y.dtype)


@rule(Kind.LIGHT, aten.slice_scatter.default)
def slice_scatter(x: Any, source: Any, dim: int, start: Any, end: Any, step: Any) -> Any:
    y = x.copy()
    y[at(dim, x.ndim, span(start, end, step))] = source
    return y


@rule(Kind.LIGHT, aten.select_scatter.default)
def select_scatter(x: Any, source: Any, dim: int, index: Any) -> Any:
    y = x.copy()
    y[at(dim, x.ndim, index)] = source
    return y
