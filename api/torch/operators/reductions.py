"""Reductions, searches and scans."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.torch.operators.table import Kind, aten, prims, rule


def _axes(x: Any, dims: Any) -> Any:
    """No dimensions stand for all. A 0-d tensor has a dimension 0 all the same."""
    if dims is None or dims == [] or not x.ndim:
        return None
    return tuple(dims) if isinstance(dims, list) else dims


@rule(Kind.LIGHT, aten.sum.dim_IntList, prims.sum.default, promoted=True)
def total(x: Any, dims: Any, keepdim: bool = False) -> Any:
    return x.sum(_axes(x, dims), keepdims=bool(keepdim))


@rule(Kind.LIGHT, aten.mean.default, aten.mean.dim, promoted=True)
def mean(x: Any, dims: Any = None, keepdim: bool = False) -> Any:
    return x.mean(_axes(x, dims), keepdims=keepdim)


@rule(Kind.LIGHT, aten.prod.default, aten.prod.dim_int, promoted=True)
def product(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    return x.prod(_axes(x, dim), keepdims=keepdim)


@rule(Kind.LIGHT, aten.amax.default, aten.max.default)
def largest(x: Any, dims: Any = None, keepdim: bool = False) -> Any:
    return x.max(_axes(x, dims), keepdims=keepdim)


@rule(Kind.LIGHT, aten.amin.default, aten.min.default)
def smallest(x: Any, dims: Any = None, keepdim: bool = False) -> Any:
    return x.min(_axes(x, dims), keepdims=keepdim)


@rule(Kind.LIGHT, aten.any.default, aten.any.dim, aten.any.dims)
def any_of(x: Any, dims: Any = None, keepdim: bool = False) -> Any:
    return x != 0 if dims == [] else x.any(_axes(x, dims), keepdims=keepdim)


@rule(Kind.LIGHT, aten.argmax.default)
def argmax(x: Any, dim: int | None, keepdim: bool) -> Any:
    return x.argmax(_axes(x, dim), keepdims=keepdim)


@rule(Kind.LIGHT, aten.argmin.default)
def argmin(x: Any, dim: int | None, keepdim: bool) -> Any:
    return x.argmin(_axes(x, dim), keepdims=keepdim)


@rule(Kind.LIGHT, aten.max.dim)
def largest_and_where(x: Any, dim: int, keepdim: bool) -> Any:
    return largest(x, dim, keepdim), argmax(x, dim, keepdim)


@rule(Kind.LIGHT, aten.min.dim)
def smallest_and_where(x: Any, dim: int, keepdim: bool) -> Any:
    return smallest(x, dim, keepdim), argmin(x, dim, keepdim)


def _count(x: Any, dims: Any) -> Any:
    axes = _axes(x, dims)
    return x.size if axes is None else math.prod(x.shape[d] for d in axes)


@rule(Kind.LIGHT, aten.var.correction, prims.var.default, promoted="self inp")
def variance(x: Any, dims: Any, correction: Any, keepdim: bool = False) -> Any:
    freedom = np.maximum(_count(x, dims) - (1 if correction is None else correction), 0)
    return total(np.square(x - mean(x, dims, True)), dims, keepdim) / freedom.astype(x.dtype)


@rule(Kind.LIGHT, aten.var_mean.correction, promoted="self")
def variance_and_mean(x: Any, dims: Any, correction: Any, keepdim: bool) -> Any:
    return variance(x, dims, correction, keepdim), mean(x, dims, keepdim)


@rule(Kind.LIGHT, aten.linalg_vector_norm.default, promoted="self")
def norm(x: Any, order: float, dims: Any, keepdim: bool) -> Any:
    size = np.abs(x)
    if math.isinf(order):
        return (largest if order > 0 else smallest)(size, dims, keepdim)
    if order == 0:
        return total(size != 0, dims, keepdim)
    return total(size**order, dims, keepdim) ** (1 / order)


def _accumulator(x: Any) -> Any:
    """PyTorch scans float32 in float64."""
    return x.astype(np.float64) if x.dtype == np.float32 else x


@rule(Kind.LIGHT, aten.cumsum.default, promoted=True)
def cumsum(x: Any, dim: int) -> Any:
    return np.cumsum(_accumulator(x), dim) if x.ndim else x


@rule(Kind.LIGHT, aten.cumprod.default, promoted=True)
def cumprod(x: Any, dim: int) -> Any:
    return np.cumprod(_accumulator(x), dim) if x.ndim else x
