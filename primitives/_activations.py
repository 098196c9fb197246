"""Activations, with PyTorch's default formulas."""

import math

import numpy as np

import lanewise as lw
from lanewise.primitives._checks import FLOATS, check_array, check_broadcasts, rank
from lanewise.primitives._narrow import narrowed_like, typed_as, widened
from lanewise.primitives._types import Array, Scalar
from lanewise.primitives._windows import along_channels


@lw.kernel
def relu(x: Array) -> Array:
    """max(x, 0)."""
    return np.maximum(x, 0)


# At a corner the slope is PyTorch's, and not the mean of the two sides.
relu = relu.with_vjp(lambda dy, x: np.where(x <= 0, 0, dy))


@lw.kernel
def prelu(x: Array, slope: Array | Scalar) -> Array:
    """x where it is positive, and slope · x elsewhere. There is one slope, or one for each channel of (N, C, ...)."""
    check_array("x", x, types=FLOATS)
    if rank(slope):
        check_broadcasts("slope", slope, x.shape[1:2] or (1,), "one value for each channel")
        slope = along_channels(slope, x) if x.ndim > 1 else slope[0]
    return typed_as(x, np.where(x > 0, x, widened(slope) * widened(x)))


@lw.kernel
def elu(x: Array) -> Array:
    """x where it is positive, and eˣ − 1 elsewhere."""
    return np.where(x > 0, x, np.expm1(x))


@lw.kernel
def gelu(x: Array) -> Array:
    """x · Φ(x), where Φ is the normal distribution's cumulative function."""
    v = widened(x)
    return narrowed_like(x, 0.5 * v * (1 + lw.erf(v * math.sqrt(0.5))))


@lw.kernel
def gelu_tanh(x: Array) -> Array:
    """GELU's tanh approximation."""
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative x.
    v = widened(x)
    return narrowed_like(x, v * lw.sigmoid(2 * math.sqrt(2 / math.pi) * lw.fma(0.044715 * v * v, v, v)))


@lw.kernel
def silu(x: Array) -> Array:
    """x · sigmoid(x)."""
    return x * lw.sigmoid(x)


@lw.kernel
def softplus(x: Array) -> Array:
    """log(1 + eˣ), and x itself above 20."""
    return np.where(x > 20, x, np.log1p(np.exp(x)))


@lw.kernel
def mish(x: Array) -> Array:
    """x · tanh(softplus(x))."""
    return x * np.tanh(softplus(x))


@lw.kernel
def hardsigmoid(x: Array) -> Array:
    """clip(x + 3, 0, 6) / 6."""
    # np.clip would give float32 for bfloat16 and fp8.
    return np.minimum(relu(x + 3.0), 6) / 6


hardsigmoid = hardsigmoid.with_vjp(lambda dy, x: np.where(np.abs(x) < 3, dy / 6, 0))


@lw.kernel
def hardswish(x: Array) -> Array:
    """x · hardsigmoid(x)."""
    return x * hardsigmoid(x)
