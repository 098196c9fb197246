"""Pooling, with PyTorch's defaults."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.ir.numpy_types import float_limits
from lanewise.primitives._checks import FLOATS, check_array, check_pair
from lanewise.primitives._types import Array, Pair
from lanewise.primitives._windows import slide


def _pool(x: Any, fold: Any, fill: Any, size: Any, stride: Any, padding: Any) -> Any:
    size, padding = check_pair("size", size, 1), check_pair("padding", padding, 0)
    stride = size if stride is None else check_pair("stride", stride, 1)
    lw.require(all(2 * p <= s for p, s in zip(padding, size)), f"padding {padding} is more than half of size {size}")
    n, c = lw.axis("n", x.shape[0]), lw.axis("c", x.shape[1])
    h, r, row = slide("h r", x.shape[2], size[0], stride[0], padding[0])
    w, s, column = slide("w s", x.shape[3], size[1], stride[1], padding[1])
    return lw.array(fold(x.padded(fill)[n, c, row, column], (r, s)), n, c, h, w)


def _lowest(dtype: np.dtype) -> Any:
    if dtype.kind in "biu":
        return False if dtype.kind == "b" else np.iinfo(dtype).min
    has_infinity = dtype.name != "float8_e4m3fn"
    return -np.inf if has_infinity else float(float_limits(dtype).min)


@lw.kernel
def max_pool2d(x: Array, *, size: Pair, stride: Pair | None = None, padding: Pair = 0) -> Array:
    """The largest value of each window. The stride defaults to the size, and padding never wins."""
    check_array("x", x, "N C H W")
    return _pool(x, np.max, _lowest(x.dtype), size, stride, padding)


@lw.kernel
def avg_pool2d(x: Array, *, size: Pair, stride: Pair | None = None, padding: Pair = 0) -> Array:
    """The mean of each window. The stride defaults to the size, and padding counts as zeros."""
    check_array("x", x, "N C H W", FLOATS)
    return _pool(x, np.mean, 0, size, stride, padding)
