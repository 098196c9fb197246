"""Weighted means, covariances and norms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import kind
from lanewise.dsl.functions.building import inexact, require, with_rank
from lanewise.dsl.functions.reducing import root_of_squares
from lanewise.dsl.numpy import shapes
from lanewise.dsl.numpy.registry import implements
from lanewise.dsl.tracing.operands import whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.traced import Operand
from lanewise.ir.errors import DivisionByZero, InvalidType, InvalidValue


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    array = whole(a, "np.average")
    axes = shapes.dimension_numbers(array, range(array.ndim) if axis is None else axis)
    if weights is None:
        mean, total = array.mean(axes, keepdims=keepdims), math.prod(array.shape[d] for d in axes)
    else:
        shares = _aligned(whole(weights, "np.average"), array, axes)
        dtype = np.result_type(array, shares, *([] if kind(array.storage.dtype) == "f" else [np.float64]))
        total = shares.sum(axes, dtype, keepdims=keepdims)
        require(np.all(total != 0), "the weights of np.average sum to zero", DivisionByZero)
        mean = np.multiply(array, shares, dtype=dtype).sum(axes, keepdims=keepdims) / total
    return (mean, shapes.scalar_if_empty(np.full_like(mean, total))) if returned else mean


def _aligned(weights: Tensor, array: Tensor, axes: tuple[int, ...]) -> Tensor:
    def has_shape(dimensions: Any) -> bool:
        wanted = [array.extents[d] for d in dimensions]
        return weights.ndim == len(wanted) and all(map(array.graph.sizes.agree, weights.extents, wanted))

    if has_shape(range(array.ndim)):
        return weights
    if not has_shape(axes):
        raise InvalidValue(f"the weights, {weights.described_shape}, do not fit axes {axes} of {array.described_shape}")
    return shapes.moveaxis(with_rank(weights, array.ndim), range(-len(axes), 0), axes)


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [whole(each, "np.cov") for each in (m, y) if each is not None]
    if any(array.ndim > 2 for array in given):
        raise InvalidValue("np.cov takes arrays of at most two dimensions")
    dtype = np.result_type(*given, np.float64) if dtype is None else dtype
    parts = [with_rank(array, 2) for array in given]
    if not rowvar:
        sizes = parts[0].graph.sizes
        is_row = [given[0].ndim == 1, not sizes.holds(parts[-1].extents[0] - 2) if y is not None else True]
        parts = [part if keep else part.T for part, keep in zip(parts, is_row)]
    data: Any = (np.concatenate(parts) if y is not None else parts[0]).astype(dtype)
    ddof = int(not bias) if ddof is None else ddof
    counts, shares = (_observation_weights(each, data) for each in (fweights, aweights))
    if counts is not None:
        require(np.all(counts == np.rint(counts)), "the fweights of np.cov must be integers", InvalidValue)
    weights = shares if counts is None else counts if shares is None else counts * shares
    mean, total = average(data, 1, weights, returned=True, keepdims=True)
    total = data.shape[1] if weights is None else weights.sum()
    freedom = total - (ddof if shares is None else ddof * (weights * shares).sum() / total)
    centred = (data - mean).astype(dtype)
    products = centred @ (centred if weights is None else centred * weights).T
    scale = 1 / np.maximum(whole(freedom, "np.cov").astype(np.float64), 0)
    return (products * scale).astype(products.dtype).squeeze()


def _observation_weights(weights: Any, data: Tensor) -> Any:
    if weights is None:
        return None
    array = whole(weights, "np.cov").astype(np.float64)
    if array.ndim != 1 or not data.graph.sizes.agree(array.extents[0], data.extents[1]):
        raise InvalidValue(f"np.cov needs one weight for each observation, not {array.described_shape}")
    require(~np.any(array < 0), "the weights of np.cov cannot be negative", InvalidValue)
    return array


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviation = np.sqrt(covariance.diagonal())
    return np.clip(covariance / deviation[:, None] / deviation, -1, 1)


def _order(ord: Any) -> Any:
    if isinstance(ord, Operand):
        raise InvalidType("the order of a norm must be known when the kernel is traced; move the parameter after `*`")
    return ord


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    array, options = inexact(whole(x, "a norm")), {"axis": axis, "keepdims": keepdims}
    if isinstance(_order(ord), str):
        raise InvalidValue(f"a vector has no norm of order {ord!r}")
    if ord is None or ord == 2:
        return root_of_squares((array * array).sum(**options))
    if ord == 0:
        return (array != 0).sum(dtype=array.dtype, **options)
    if math.isinf(ord):
        return abs(array).max(initial=0, **options) if ord > 0 else abs(array).min(**options)
    return (abs(array) ** float(ord)).sum(**options) ** (1 / float(ord))


def _matrix_norm(x: Any, ord: Any, axes: Any, keepdims: bool) -> Any:
    array = inexact(whole(x, "a norm"))
    rows, columns = plane = shapes.dimension_numbers(array, axes)
    if _order(ord) in (None, "fro", "f"):
        return vector_norm(array, axis=plane, keepdims=keepdims)
    if ord not in (1, -1, math.inf, -math.inf):
        raise InvalidValue(f"a kernel has the matrix norms of order 'fro', 1, -1, inf and -inf, not {ord!r}")
    sums = abs(array).sum(rows if abs(ord) == 1 else columns, keepdims=True)
    return sums.max(plane, keepdims=keepdims, initial=0) if ord > 0 else sums.min(plane, keepdims=keepdims)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _matrix_norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    array = whole(x, "np.linalg.norm")
    axes = shapes.several(range(array.ndim) if axis is None else axis)
    if len(axes) == 1 or (axis is None and ord is None):
        return vector_norm(array, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise InvalidValue(f"np.linalg.norm takes one axis or two, not {len(axes)}")
    return _matrix_norm(array, ord, axes, keepdims)
