"""Pooling in two dimensions, which PyTorch also uses for one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import lanewise as lw
from lanewise import primitives
from lanewise.torch.operators.table import Declined, Kind, along, aten, counting, filled, rule


def _pairs(*options: list[int]) -> list[tuple[int, ...]]:
    return [tuple(values * 2)[-2:] for values in options]


def _batched(pool: Callable[..., Any], *images: Any) -> Any:
    """An image may come without its batch dimension."""
    return pool(*images) if images[0].ndim == 4 else pool(*(image[None] for image in images))[0]


@lw.kernel
def _winners(x: Any, y: Any, *, windows: Any) -> Any:
    """For each maximum in `y`, the number of the pixel that gave it: the first of equal ones, or the last NaN."""
    n, c, h, w = y.axes("n c h w")
    (r, row), (s, column) = (
        (tap := lw.axis(name, size), position * stride + tap * dilation - padding)
        for name, position, (size, stride, padding, dilation) in zip("rs", (h, w), windows)
    )
    pixel, number = x.padded(0)[n, c, row, column], row * x.shape[3] + column
    inside = (row >= 0) & (row < x.shape[2]) & (column >= 0) & (column < x.shape[3])
    first = np.where(inside & (pixel == y[n, c, h, w]), number, 2**62).min((r, s))
    last_nan = np.where(pixel != pixel, number, -1).max((r, s))
    return lw.array(np.where(last_nan >= 0, last_nan, first), n, c, h, w)


@rule(Kind.ANCHOR, aten.max_pool2d_with_indices.default)
def max_pool(x: Any, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Any:
    pairs = _pairs(size, stride or size, padding, dilation)
    options = dict(zip(("size", "stride", "padding", "dilation"), pairs))
    y = _batched(lambda x: primitives.max_pool2d(x, **options, ceil_mode=ceil_mode), x)
    return y, _batched(lambda x, y: _winners(x, y, windows=list(zip(*pairs))), x, y)


@rule(Kind.ALONE, aten.max_pool2d_with_indices_backward.default, promoted="grad_output", unread="self")
def max_pool_backward(dy: Any, *arguments: Any, shape: Any) -> Any:
    winners, dx = arguments[-1], filled(dy.dtype.type(0), shape=shape)
    planes = [along(counting(length=extent), d, dy.ndim) for d, extent in enumerate(shape[:-2])]
    np.add.at(dx, (*planes, winners // shape[-1], winners % shape[-1]), dy)
    return dx


@rule(Kind.ANCHOR, aten.avg_pool2d.default)
def average_pool(
    x: Any, size: Any, stride: Any, padding: Any, ceil_mode: bool, count_padding: bool, divisor: Any
) -> Any:
    if divisor is not None:
        raise Declined("it has a divisor_override")
    options = dict(zip(("size", "stride", "padding"), _pairs(size, stride or size, padding)))
    return _batched(
        lambda x: primitives.avg_pool2d(x, **options, ceil_mode=ceil_mode, count_include_pad=count_padding), x
    )


@rule(Kind.ANCHOR, aten._adaptive_avg_pool2d.default)
def adaptive_pool(x: Any, size: Any) -> Any:
    return _batched(lambda x: primitives.adaptive_avg_pool2d(x, size=tuple(size)), x)


def _pulled_back(pool: Callable[..., Any], dy: Any, shape: Any, *options: Any) -> Any:
    """An average is linear, so its gradient does not depend on the image."""
    return lw.vjp(lw.kernel(lambda x: pool(x, *options)), "x")(dy, filled(dy.dtype.type(0), shape=shape))


@rule(Kind.ANCHOR, aten.avg_pool2d_backward.default, promoted="grad_output", unread="self")
def average_pool_backward(dy: Any, _: None, *options: Any, shape: Any) -> Any:
    return _pulled_back(average_pool, dy, shape, *options)


@rule(Kind.ANCHOR, aten._adaptive_avg_pool2d_backward.default, promoted="grad_output", unread="self")
def adaptive_pool_backward(dy: Any, _: None, *, shape: Any) -> Any:
    return _pulled_back(adaptive_pool, dy, shape, dy.shape[-2:])
