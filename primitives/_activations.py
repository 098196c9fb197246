"""Activations, with PyTorch's default formulas."""

import math

import numpy as np

import lanewise as lw
from lanewise.primitives._narrow import narrowed_like, widened
from lanewise.primitives._types import Array


@lw.kernel
def relu(x: Array) -> Array:
    """max(x, 0)."""
    return np.maximum(x, 0)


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


@lw.kernel
def hardswish(x: Array) -> Array:
    """x · hardsigmoid(x)."""
    return x * hardsigmoid(x)
