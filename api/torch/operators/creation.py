"""New arrays, joins and pads."""

from __future__ import annotations

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.torch.operators.table import Kind, aten, converted, counting, filled, is_float, is_number, prims, rule


@rule(Kind.POINTWISE, aten.full.default, aten.full_like.default, aten.fill.Scalar, unread="size self")
def full(_: None, value: Any, *, dtype: np.dtype, shape: Any) -> Any:
    return filled(converted(value, dtype), shape=shape)


@rule(Kind.POINTWISE, aten.scalar_tensor.default)
def scalar(value: Any) -> Any:
    return value


@rule(
    Kind.POINTWISE,
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.empty_permuted.default,
    aten.new_empty_strided.default,
    unread="self size stride",
)
def empty(*_: Any, dtype: np.dtype, shape: Any) -> Any:
    return full(None, 0, dtype=dtype, shape=shape)


@rule(Kind.POINTWISE, aten.arange.start_step, unread="end")
def arange(start: Any, _: None, step: Any, *, dtype: np.dtype, shape: Any) -> Any:
    exact = np.float64 if is_float(dtype) else np.int64
    return converted(start, exact) + converted(step, exact) * counting(length=shape[0])


@rule(Kind.POINTWISE, prims.iota.default, unread="length")
def iota(_: None, start: Any, step: Any, *, shape: Any) -> Any:
    return start + step * counting(length=shape[0])


@rule(Kind.LIGHT, aten.cat.default, promoted=True)
def cat(parts: list[Any], dim: int, *, shape: Any) -> Any:
    # An empty vector may stand among tensors of any rank.
    return np.concatenate([part for part in parts if part.ndim == len(shape)], dim)


@rule(Kind.LIGHT, aten.repeat.default, unread="repeats")
def repeat(x: Any, _: None, *, shape: Any) -> Any:
    """Unlike `np.tile`, this keeps a count dynamic."""
    x, axes = x[(*[None] * (len(shape) - x.ndim), ...)], filled(0, shape=shape).axes()
    source = tuple(
        0 if is_number(old, 1) else axis if new == old else axis % old for axis, new, old in zip(axes, shape, x.shape)
    )
    return lw.array(x[source], *axes)


@rule(Kind.LIGHT, aten.flip.default)
def flip(x: Any, dims: list[int]) -> Any:
    return np.flip(x, tuple(dims)) if x.ndim else x


@rule(Kind.LIGHT, aten.constant_pad_nd.default)
def pad(x: Any, widths: list[Any], value: Any, *, shape: Any) -> Any:
    """`widths` has a pair for each of the last dimensions, from the last. A negative width crops."""
    axes = filled(0, shape=shape).axes()
    before = [*[0] * (x.ndim - len(widths) // 2), *widths[-2::-2]]
    source = tuple(axis - shift for axis, shift in zip(axes, before))
    return lw.array(x.padded(converted(value, x.dtype))[source], *axes) if widths else x
