"""Softmaxes and norms of rows."""

import numpy as np

import lanewise as lw
from lanewise.primitives._checks import FLOATS, check_array, check_number, check_shape
from lanewise.primitives._narrow import narrowed_like, widened
from lanewise.primitives._types import Array


@lw.kernel
def softmax(x: Array, *, axis: int = -1) -> Array:
    """eˣ / Σ eˣ along `axis`. A row of only −inf gives NaN."""
    check_array("x", x, types=FLOATS)
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e * (1 / e.sum(axis=axis, keepdims=True))


@lw.kernel
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    """x − log Σ eˣ along `axis`."""
    check_array("x", x, types=FLOATS)
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))


def _inverse_root(square: Array, eps: float) -> Array:
    return narrowed_like(square, lw.rsqrt(widened(square) + check_number("eps", eps)))


@lw.kernel
def layer_norm(x: Array, scale: Array, shift: Array, *, eps: float = 1e-5) -> Array:
    """(x − mean) / √(variance + eps) · scale + shift, over the last axis."""
    check_array("x", x, types=FLOATS)
    check_shape("scale", scale, x.shape[-1:], "the shape of a row of x")
    check_shape("shift", shift, x.shape[-1:], "the shape of a row of x")
    # Taken about the first element, the mean of a constant row is exact. Dividing by √eps would magnify its error.
    first = x[..., :1]
    centred = x - (first + (x - first).mean(axis=-1, keepdims=True))
    variance = np.square(centred).mean(axis=-1, keepdims=True)
    return lw.fma(centred * _inverse_root(variance, eps), scale, shift)


@lw.kernel
def rms_norm(x: Array, scale: Array, *, eps: float = 1e-6) -> Array:
    """x / √(mean(x²) + eps) · scale, over the last axis."""
    check_array("x", x, types=FLOATS)
    check_shape("scale", scale, x.shape[-1:], "the shape of a row of x")
    return x * _inverse_root(np.square(x).mean(axis=-1, keepdims=True), eps) * scale
