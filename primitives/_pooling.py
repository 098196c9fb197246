"""Pooling, with PyTorch's defaults."""

from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from lanewise.ir.numpy_types import float_limits
from lanewise.primitives._checks import FLOATS, cast, check_array, check_flag, check_integers
from lanewise.primitives._narrow import narrowed_like, widened
from lanewise.primitives._types import Array, Pair
from lanewise.primitives._windows import slide, span


class _Window(NamedTuple):
    """Along one dimension."""

    position: Any
    tap: Any
    pixel: Any
    start: Any  # The pixel of the first tap.
    padding: int


def _windows(x: Any, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any) -> list[_Window]:
    size, padding = check_integers("size", size, 1), check_integers("padding", padding, 0)
    stride = size if stride is None else check_integers("stride", stride, 1)
    dilation, ceil_mode = check_integers("dilation", dilation, 1), check_flag("ceil_mode", ceil_mode)
    lw.require(all(2 * p <= s for p, s in zip(padding, size)), f"padding {padding} is more than half of size {size}")
    windows = []
    for names, extent, taps, step, before, gap in zip(("hr", "ws"), x.shape[2:], size, stride, padding, dilation):
        # Rounding up lets the last window overhang, so long as it starts inside the image.
        after = min(before + step - 1, span(taps, gap) - 1) if ceil_mode else before
        position, tap, pixel = slide(names, extent, taps, step, (before, after), gap)
        windows.append(_Window(position, tap, pixel, step * position - before, before))
    return windows


def _lowest(dtype: np.dtype) -> Any:
    if dtype.kind in "biu":
        return False if dtype.kind == "b" else np.iinfo(dtype).min
    has_infinity = dtype.name != "float8_e4m3fn"
    return -np.inf if has_infinity else float(float_limits(dtype).min)


def _mean(x: Any, total: Any, count: Any, *axes: Any) -> Any:
    total = widened(total)
    return narrowed_like(x, lw.array(total / cast(count, total.dtype), *axes))


@lw.kernel
def max_pool2d(
    x: Array, *, size: Pair, stride: Pair | None = None, padding: Pair = 0, dilation: Pair = 1, ceil_mode: bool = False
) -> Array:
    """The largest value of each window. The stride defaults to the size, and padding never wins."""
    check_array("x", x, "N C H W")
    n, c = lw.axis("n", x.shape[0]), lw.axis("c", x.shape[1])
    h, w = _windows(x, size, stride, padding, dilation, ceil_mode)
    largest = x.padded(_lowest(x.dtype))[n, c, h.pixel, w.pixel].max((h.tap, w.tap))
    return lw.array(largest, n, c, h.position, w.position)


def _earlier_unless_less(earlier: Any, later: Any) -> Any:
    wins = (later[0] > earlier[0]) | np.isnan(later[0])
    return tuple(np.where(wins, new, old) for old, new in zip(earlier, later))


def _first_of_largest(x: Any, *, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any) -> Any:
    """`max_pool2d` as a choice of one tap, so that only the first of equal values has a gradient."""
    n, c = lw.axis("n", x.shape[0]), lw.axis("c", x.shape[1])
    h, w = _windows(x, size, stride, padding, dilation, ceil_mode)
    taps, number = (h.tap, w.tap), cast(h.tap * w.tap.extent + w.tap, np.int32)
    pixels = x.padded(_lowest(x.dtype))[n, c, h.pixel, w.pixel]
    # Padding never wins, even against −inf, so the search starts from the first tap inside the image.
    down, across = (
        -(np.minimum(each.start, 0) // gap) for each, gap in zip((h, w), check_integers("dilation", dilation, 1))
    )
    start = _lowest(x.dtype), cast(down * w.tap.extent + across, np.int32)
    _, first = lw.fold(_earlier_unless_less, (widened(pixels), number), taps, start)
    return lw.array(np.where(number == first, pixels, 0).sum(taps), n, c, h.position, w.position)


max_pool2d = max_pool2d.with_vjp(lw.vjp(_first_of_largest))


@lw.kernel
def avg_pool2d(
    x: Array,
    *,
    size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window. The stride defaults to the size, and padding counts as zeros unless told not to."""
    check_array("x", x, "N C H W", FLOATS)
    n, c = lw.axis("n", x.shape[0]), lw.axis("c", x.shape[1])
    h, w = _windows(x, size, stride, padding, 1, ceil_mode)
    pixels, axes = x.padded(0)[n, c, h.pixel, w.pixel], (n, c, h.position, w.position)
    if check_flag("count_include_pad", count_include_pad) and not ceil_mode:
        return lw.array(pixels.mean((h.tap, w.tap)), *axes)

    def counted(window: _Window, extent: Any) -> Any:
        margin = window.padding if count_include_pad else 0
        return np.minimum(window.start + window.tap.extent, extent + margin) - np.maximum(window.start, -margin)

    return _mean(x, pixels.sum((h.tap, w.tap)), counted(h, x.shape[2]) * counted(w, x.shape[3]), *axes)


def _bins(names: str, extent: Any, count: int) -> tuple[Any, Any, Any, Any]:
    """The axes over `count` bins and within the longest, each bin's first pixel, and its length."""
    lw.require(extent >= 1, "x has no pixels")
    # A bin may overhang at one end if there is a rest, and at both unless the rest divides the count.
    rest = extent % count
    longest = extent // count + np.minimum(rest, 1) + np.minimum(count % np.maximum(rest, 1), 1)
    position, tap = lw.axis(names[0], count), lw.axis(names[1], longest)
    start = position * extent // count
    return position, tap, start, (position * extent + extent + count - 1) // count - start


@lw.kernel
def adaptive_avg_pool2d(x: Array, *, size: Pair) -> Array:
    """The means of `size` bins. Bin i of k runs from pixel ⌊i · H / k⌋ up to ⌈(i + 1) · H / k⌉."""
    check_array("x", x, "N C H W", FLOATS)
    rows, columns = check_integers("size", size, 1)
    n, c = lw.axis("n", x.shape[0]), lw.axis("c", x.shape[1])
    h, r, top, height = _bins("hr", x.shape[2], rows)
    w, s, left, width = _bins("ws", x.shape[3], columns)
    pixels = np.where((r < height) & (s < width), x.padded(0)[n, c, top + r, left + s], 0)
    return _mean(x, pixels.sum((r, s)), height * width, n, c, h, w)
