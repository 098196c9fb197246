"""Local response normalization.

    ω = k + α/N · Σ x² over the window        y = x · ω^−β

The window runs from ⌊(size−1)/2⌋ before to ⌈(size−1)/2⌉ after, as in ONNX. It lies across channels with
N = size, or with `within` over height and width with N = size².
"""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.primitives._checks import FLOATS, check_array, check_integer, check_number, check_scalars, check_shape
from lanewise.primitives._narrow import typed_as, widened
from lanewise.primitives._types import Array, Scalar


def _check(x: Any, alpha: Any, k: Any, size: Any, beta: Any) -> tuple[int, float]:
    check_array("x", x, "N C H W", FLOATS)
    check_scalars(alpha=alpha, k=k)
    return check_integer("size", size, 1), check_number("beta", beta)


def _window(x: Any, size: int, before: int, within: bool) -> tuple[Any, tuple[Any, ...]]:
    """The neighbours of x[n, c, h, w], zero beyond the borders, and the axes that run over them."""
    n, c, h, w = x.axes("n c h w")
    r = lw.axis("r", size)
    if within:
        s = lw.axis("s", size)
        return x.padded(0)[n, c, h + r - before, w + s - before], (r, s)
    return x.padded(0)[n, c + r - before, h, w], (r,)


def _omega(x: Any, alpha: Any, k: Any, size: int, within: bool) -> Any:
    near, window = _window(x, size, (size - 1) // 2, within)
    omega = lw.fma(widened(alpha) / size ** len(window), widened(near * near).sum(window), k)
    return lw.array(omega, *x.axes("n c h w"))


@lw.kernel
def lrn(
    x: Array, alpha: Scalar = 1e-4, k: Scalar = 1.0, *, size: int = 5, beta: float = 0.75, within: bool = False
) -> Array:
    """x · (k + α/N · Σ x²)^−β, summed over a window of channels, or with `within` of pixels."""
    size, beta = _check(x, alpha, k, size, beta)
    return typed_as(x, x * _omega(x, alpha, k, size, within) ** -beta)


@lw.kernel
def lrn_training(
    x: Array, alpha: Scalar = 1e-4, k: Scalar = 1.0, *, size: int = 5, beta: float = 0.75, within: bool = False
) -> tuple[Array, Array]:
    """`lrn`, and an opaque workspace that saves `lrn_backward` from summing the windows again."""
    size, beta = _check(x, alpha, k, size, beta)
    omega = _omega(x, alpha, k, size, within)
    return typed_as(x, x * omega**-beta), omega.astype(np.float64 if x.dtype == np.float64 else np.float32)


@lw.kernel
def lrn_backward(
    x: Array,
    dy: Array,
    workspace: Array | None = None,
    alpha: Scalar = 1e-4,
    k: Scalar = 1.0,
    *,
    size: int = 5,
    beta: float = 0.75,
    within: bool = False,
) -> Array:
    """dx[i] = dy[i] · ω[i]^−β − 2αβ/N · x[i] · Σ x[j] · dy[j] · ω[j]^(−β−1), over each j whose window holds i."""
    size, beta = _check(x, alpha, k, size, beta)
    check_array("dy", dy, types=FLOATS)
    check_shape("dy", dy, x.shape, "the shape of x")
    if workspace is None:
        omega = _omega(x, alpha, k, size, within)
    else:
        check_shape("workspace", workspace, x.shape, "the shape that lrn_training gives it for this x")
        check_array("workspace", workspace, types=["float32", "float64"])
        omega = workspace

    direct = dy * omega**-beta
    # The windows that hold i form the mirror image of i's own window.
    near, window = _window(x * direct / omega, size, size // 2, within)
    through_omega = lw.array(near.sum(window), *x.axes("n c h w"))
    return lw.fma(-2 * beta / size ** len(window) * widened(alpha) * widened(x), through_omega, direct).astype(x.dtype)
