"""Softmaxes, and norms of rows, channels and groups."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.primitives._checks import FLOATS, check_array, check_channels, check_integer, check_number, check_shape
from lanewise.primitives._narrow import narrowed_like, typed_as, widened
from lanewise.primitives._types import Array
from lanewise.primitives._windows import along_channels


@lw.kernel
def softmax(x: Array, *, axis: int = -1) -> Array:
    """eˣ / Σ eˣ along `axis`. A row of only −inf gives NaN."""
    check_array("x", x, types=FLOATS)
    e = np.exp(x - lw.stop_gradient(x.max(axis=axis, keepdims=True)))
    return e * (1 / e.sum(axis=axis, keepdims=True))


@lw.kernel
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    """x − log Σ eˣ along `axis`."""
    check_array("x", x, types=FLOATS)
    shifted = x - lw.stop_gradient(x.max(axis=axis, keepdims=True))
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
    first = lw.stop_gradient(x[..., :1])
    centred = x - (first + (x - first).mean(axis=-1, keepdims=True))
    variance = np.square(centred).mean(axis=-1, keepdims=True)
    return lw.fma(centred * _inverse_root(variance, eps), scale, shift)


@lw.kernel
def rms_norm(x: Array, scale: Array, *, eps: float = 1e-6) -> Array:
    """x / √(mean(x²) + eps) · scale, over the last axis."""
    check_array("x", x, types=FLOATS)
    check_shape("scale", scale, x.shape[-1:], "the shape of a row of x")
    return x * _inverse_root(np.square(x).mean(axis=-1, keepdims=True), eps) * scale


def _per_channel(x: Any, **parameters: Any) -> list[Any]:
    channels = check_channels("x", x, FLOATS)
    for name, values in parameters.items():
        check_array(name, values, types=FLOATS)
        check_shape(name, values, (channels,), "one value for each channel")
    return [along_channels(widened(values), x) for values in parameters.values()]


def _normalized(x: Any, mean: Any, variance: Any, scale: Any, shift: Any, eps: float) -> Any:
    return typed_as(x, lw.fma(widened(x) - mean, scale * _inverse_root(variance, eps), shift))


def _moments(x: Any, first: Any, mean_of: Any) -> tuple[Any, Any]:
    """The mean, taken about an element as in `layer_norm`, and the variance about that mean."""
    x, first = widened(x), lw.stop_gradient(widened(first))
    mean = first + mean_of(x - first)
    return mean, mean_of(np.square(x - mean))


@lw.kernel
def batch_norm(x: Array, mean: Array, variance: Array, scale: Array, shift: Array, *, eps: float = 1e-5) -> Array:
    """(x − mean) / √(variance + eps) · scale + shift, with one value of each for every channel of (N, C, ...)."""
    mean, variance, scale, shift = _per_channel(x, mean=mean, variance=variance, scale=scale, shift=shift)
    return _normalized(x, mean, variance, scale, shift, eps)


@lw.kernel
def batch_norm_training(x: Array, scale: Array, shift: Array, *, eps: float = 1e-5) -> tuple[Array, Array, Array]:
    """`batch_norm` by the batch's own statistics. Gives (y, mean, variance), and the variance is the biased one."""
    scale, shift = _per_channel(x, scale=scale, shift=shift)
    others = (0, *range(2, x.ndim))
    for axis in others:
        lw.require(x.shape[axis] >= 1, "x has no values to take the statistics of")
    channel = (0, slice(None), *[0] * (x.ndim - 2))
    mean, variance = _moments(x, along_channels(x[channel], x), lambda values: values.mean(others, keepdims=True))
    return _normalized(x, mean, variance, scale, shift, eps), mean[channel], variance[channel]


@lw.kernel
def group_norm(x: Array, scale: Array, shift: Array, *, groups: int, eps: float = 1e-5) -> Array:
    """Normalize each sample's `groups` groups of channels, over their pixels too, then scale and shift each channel."""
    scale, shift = _per_channel(x, scale=scale, shift=shift)
    channels, groups, pixels = x.shape[1], check_integer("groups", groups, 1), tuple(range(2, x.ndim))
    lw.require(channels % groups == 0, f"groups={groups} does not divide the {channels} channels of x")
    for extent in x.shape[1:]:
        lw.require(extent >= 1, "the groups of x are empty")
    n, c, k = lw.axis("n", x.shape[0]), lw.axis("c", channels), lw.axis("k", channels // groups)
    leader = c // k.extent * k.extent

    def by_channel(value: Any) -> Any:
        return np.expand_dims(lw.array(value, n, c), pixels)

    # The passes over the pixels go by channels. A group's variance is that within its channels plus that between them.
    corner = (slice(None), slice(None), *[0] * len(pixels))
    moments = _moments(x, np.expand_dims(x[corner], pixels), lambda values: values.mean(pixels, keepdims=True))
    means, variances = (each[corner] for each in moments)
    mean, between = _moments(means[n, leader + k], means[n, leader], lambda values: values.mean(k))
    variance = variances[n, leader + k].mean(k) + between
    return _normalized(x, by_channel(mean), by_channel(variance), scale, shift, eps)
