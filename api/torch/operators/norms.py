"""Softmaxes and norms. The norms also give the statistics that their backward passes take."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import lanewise as lw
from lanewise import primitives
from lanewise.torch.operators.table import Kind, along, aten, converted, filled, is_number, rule, wide


@rule(Kind.LIGHT, aten._softmax.default, promoted=True)
def softmax(x: Any, dim: int, _: bool) -> Any:
    return x if is_number(x.size, 0) else primitives.softmax(x, axis=dim if x.ndim else None)


@rule(Kind.LIGHT, aten._log_softmax.default, promoted=True)
def log_softmax(x: Any, dim: int, _: bool) -> Any:
    return x if is_number(x.size, 0) else primitives.log_softmax(x, axis=dim if x.ndim else None)


def _moments(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any]:
    """Taken about the first element, the mean of equal numbers is exact."""
    first = x[tuple(slice(1 if d in axes else None) for d in range(x.ndim))]
    mean = first + (x - first).mean(axes, keepdims=True)
    return mean, np.square(x - mean).mean(axes, keepdims=True)


def _affine(y: Any, weight: Any, bias: Any) -> Any:
    if weight is not None and bias is not None:
        return lw.fma(y, wide(weight), wide(bias))
    return y * wide(weight) if weight is not None else y if bias is None else y + wide(bias)


def _per_channel(x: Any, *vectors: Any) -> list[Any]:
    return [None if each is None else along(wide(each), 1, x.ndim) for each in vectors]


def _inverse_root(variance: Any, eps: Any) -> Any:
    return lw.rsqrt(variance + converted(eps, variance.dtype))


@rule(Kind.LIGHT, aten.native_layer_norm.default, promoted="input")
def layer_norm(x: Any, row: list[Any], weight: Any, bias: Any, eps: float) -> Any:
    mean, variance = _moments(x, tuple(range(x.ndim - len(row), x.ndim)))
    inverse = _inverse_root(variance, eps)
    return _affine((x - mean) * inverse, weight, bias), mean, inverse


@rule(Kind.LIGHT, aten.native_group_norm.default, promoted="input", unread="N C HxW")
def group_norm(x: Any, weight: Any, bias: Any, _n: None, _c: None, _pixels: None, groups: int, eps: float) -> Any:
    grouped = x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    mean, variance = _moments(grouped, tuple(range(2, grouped.ndim)))
    inverse = _inverse_root(variance, eps)
    y = _affine(((grouped - mean) * inverse).reshape(x.shape), *_per_channel(x, weight, bias))
    return y, mean.reshape(grouped.shape[:2]), inverse.reshape(grouped.shape[:2])


@rule(Kind.POINTWISE, aten._native_batch_norm_legit_no_training.default, promoted="input")
def batch_norm(x: Any, weight: Any, bias: Any, mean: Any, variance: Any, _: float, eps: float) -> Any:
    weight, bias, mean, variance = _per_channel(x, weight, bias, mean, variance)
    nothing = filled(0, shape=[0])
    return _affine(x - mean, _affine(_inverse_root(variance, eps), weight, None), bias), nothing, nothing


@rule(Kind.LIGHT, aten._native_batch_norm_legit_functional.default, promoted="input")
def batch_norm_with_averages(
    x: Any, weight: Any, bias: Any, means: Any, variances: Any, training: bool, momentum: Any, eps: float
) -> Any:
    """The last two results are the new running statistics."""
    if not training:
        return *batch_norm(x, weight, bias, means, variances, momentum, eps), means, variances
    axes = (0, *range(2, x.ndim))
    mean, variance = _moments(x, axes)
    inverse = _inverse_root(variance, eps)
    y = _affine((x - mean) * inverse, *_per_channel(x, weight, bias))
    if means is None:
        return y, mean.ravel(), inverse.ravel()
    count = converted(math.prod(x.shape[d] for d in axes), x.dtype)
    news = mean.ravel(), variance.ravel() * (count / (count - 1))
    averages = (momentum * new + (1 - momentum) * wide(old) for new, old in zip(news, (means, variances)))
    return y, mean.ravel(), inverse.ravel(), *averages


@rule(Kind.LIGHT, aten._native_batch_norm_legit.no_stats, promoted="input")
def batch_norm_without_averages(x: Any, weight: Any, bias: Any, _: bool, momentum: float, eps: float) -> Any:
    return batch_norm_with_averages(x, weight, bias, None, None, True, momentum, eps)
