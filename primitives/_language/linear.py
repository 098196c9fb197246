"""Linear layers, with weights in floats or in narrow codes that have a scale for each group."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import lanewise as lw
from lanewise.ir.numpy_types import as_dtype
from lanewise.primitives._checks import FLOATS, check_array, check_integer, check_shape, check_type
from lanewise.primitives._narrow import narrowed_like, widened
from lanewise.primitives._types import Array

_INTEGERS = ("int8", "uint8", "int4", "uint4")
_CODES = (*_INTEGERS, "float8_e4m3fn", "float8_e5m2")
# The code of a group's largest magnitude.
_LARGEST = {"int8": 127, "int4": 7, "float8_e4m3fn": 448, "float8_e5m2": 57344}


def _check_operands(x: Any, w: Any, bias: Any, weight_types: tuple[str, ...]) -> None:
    check_array("x", x, types=FLOATS)
    check_array("w", w, "N K", weight_types)
    lw.require(x.ndim > 0, "x must have at least one dimension")
    lw.require(x.shape[-1] == w.shape[1], f"x has rows of {x.shape[-1]}, but w has rows of {w.shape[1]}")
    if bias is not None:
        check_shape("bias", bias, w.shape[:1], "one value for each row of w")


def _result(x: Any, y: Any, bias: Any) -> Any:
    return narrowed_like(x, y if bias is None else y + widened(bias))


@lw.kernel
def linear(x: Array, w: Array, bias: Array | None = None) -> Array:
    """x @ w.T + bias, for `w` of (N, K). It is summed in at least float32, and a narrow `x` gives its own type."""
    _check_operands(x, w, bias, FLOATS)
    return _result(x, widened(x) @ widened(w).T, bias)


def _quantized(groups: Any, dtype: Any) -> tuple[Any, Any]:
    """The codes, and the scale of each run along the last axis."""
    largest = _LARGEST[dtype.name]
    scales = np.abs(groups).max(axis=-1, initial=0) / largest
    codes = groups / np.where(scales == 0, 1, scales)[..., None]
    # A subnormal scale is coarse enough to overshoot, and only a cast to integers saturates.
    return (np.rint(codes) if dtype.name in _INTEGERS else np.clip(codes, -largest, largest)).astype(dtype), scales


@lw.kernel
def quantize_weights(w: Array, *, dtype: DTypeLike, group_size: int | None = None) -> tuple[Array, Array]:
    """`(q, scales)` with w ≈ q · scales, symmetric and to the nearest. Each row, or group of a row, has a scale."""
    check_array("w", w, "N K", FLOATS)
    check_type("dtype", dtype, tuple(_LARGEST))
    rows, length = w.shape
    if group_size is None:
        return _quantized(w.astype(np.float32), as_dtype(dtype))
    size = check_integer("group_size", group_size, 1)
    lw.require(length % size == 0, f"group_size={size} does not divide the {length} elements in a row of w")
    codes, scales = _quantized(w.astype(np.float32).reshape(rows, length // size, size), as_dtype(dtype))
    return codes.reshape(w.shape), scales


def _in_groups(w: Any, scales: Any, zero_points: Any) -> Any:
    """The codes as (N, groups, group)."""
    check_array("scales", scales, types=FLOATS)
    rows, length = w.shape
    message = f"scales has shape {tuple(scales.shape)}, but must be (N,) or (N, K / group) for a w of {(rows, length)}"
    lw.require(scales.ndim in (1, 2), message)
    lw.require(scales.shape[0] == rows, message)
    if zero_points is not None:
        check_shape("zero_points", zero_points, scales.shape, "the shape of scales")
        check_type("zero_points", zero_points.dtype, (*_INTEGERS, "int32"))
    if scales.ndim == 1:
        return w[:, None]
    count = scales.shape[1]
    size = length // np.maximum(count, 1)
    lw.require(count * size == length, f"{message}: {count} groups do not divide {length}")
    return w.reshape(rows, count, size)


@lw.kernel
def quantized_linear(
    x: Array,
    w: Array,
    scales: Array,
    zero_points: Array | None = None,
    bias: Array | None = None,
    *,
    quantize_activations: bool = False,
) -> Array:
    """x @ ((w − zero_points) · scales).T + bias, for codes `w` of (N, K) and `scales` of (N,) or (N, K / group).

    With `quantize_activations`, `x` is first rounded to int8 in the same groups, and each group's sum is exact.
    """
    _check_operands(x, w, bias, _INTEGERS if quantize_activations else _CODES)
    codes = _in_groups(w, scales, zero_points)
    rows = [lw.axis("m" if x.ndim == 2 else f"m{d}", extent) for d, extent in enumerate(x.shape[:-1])]
    n, g, k = codes.axes("n g k")
    group = (n, g)[: scales.ndim]
    real = np.result_type(widened(x).dtype, np.float32)
    values, scale = x.astype(real), scales[group].astype(real)
    exact = np.int32 if quantize_activations else real
    weight = codes[n, g, k].astype(exact)
    if zero_points is not None:
        weight = weight - zero_points[group].astype(exact)
    if quantize_activations:
        rounded, steps = _quantized(lw.array(values[*rows, g * k.extent + k], *rows, g, k), np.dtype(np.int8))
        partial = (rounded[*rows, g, k].astype(np.int32) * weight).sum(k, dtype=np.int32).astype(real)
        scale = scale * steps[*rows, g]
    else:
        partial = (values[*rows, g * k.extent + k] * weight).sum(k)
    return _result(x, lw.array((partial * scale).sum(g), *rows, n), bias)
