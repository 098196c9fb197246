"""The primitives in float64 NumPy, sharing no code with lanewise. The tests use them too."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


def wide(array: Any) -> np.ndarray:
    return np.asarray(array).astype(np.float64)


def softmax(x: np.ndarray, axis: int = -1) -> np.ndarray:
    e = np.exp(wide(x) - wide(x).max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def layer_norm(x: np.ndarray, scale: np.ndarray, shift: np.ndarray, eps: float = 1e-5) -> np.ndarray:
    x = wide(x)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * wide(scale) + wide(shift)


def rms_norm(x: np.ndarray, scale: np.ndarray, eps: float = 1e-6) -> np.ndarray:
    x = wide(x)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * wide(scale)


def gelu(x: np.ndarray) -> np.ndarray:
    x = wide(x)
    return x / 2 * np.fromiter(map(math.erfc, (x / -math.sqrt(2)).ravel().tolist()), np.float64).reshape(x.shape)


def silu(x: np.ndarray) -> np.ndarray:
    return wide(x) / (1 + np.exp(-wide(x)))


def reduce(x: np.ndarray, op: str, axis: Any = None, keepdims: bool = False, p: float = 2, eps: float = 0) -> Any:
    if not op.startswith("norm"):
        return getattr(np, "prod" if op == "mul" else op)(wide(x), axis=axis, keepdims=keepdims)
    total = (np.abs(wide(x)) ** p).sum(axis=axis, keepdims=keepdims)
    return {
        "norm_lp_max": np.maximum(total, eps) ** (1 / p),
        "norm_lp_sum": (total + eps) ** (1 / p),
        "norm_lp_power_p_max": np.maximum(total, eps),
        "norm_lp_power_p_sum": total + eps,
    }[op]


def lstm_peephole_grad(c_prev: np.ndarray, c_next: np.ndarray, d_gates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What one step adds to the peephole weights and to the bias."""
    states = wide(np.stack([c_prev, c_prev, c_next], 1))
    return (states * wide(d_gates)[:, [0, 1, 3]]).sum(0), wide(d_gates).sum(0)


def _window_sums(values: np.ndarray, before: int, after: int, within: bool) -> np.ndarray:
    for axis in (2, 3) if within else (1,):
        rows = np.moveaxis(values, axis, 0)
        sums = rows.copy(order="K")
        for distance in range(1, before + 1):
            sums[distance:] += rows[:-distance]
        for distance in range(1, after + 1):
            sums[:-distance] += rows[distance:]
        values = np.moveaxis(sums, 0, axis)
    return values


def _omega(x: np.ndarray, alpha: float, k: float, size: int, within: bool) -> np.ndarray:
    return k + alpha / size ** (1 + within) * _window_sums(x * x, (size - 1) // 2, size // 2, within)


def lrn(x: np.ndarray, alpha: float, k: float, size: int, beta: float, within: bool = False) -> np.ndarray:
    return wide(x) * _omega(wide(x), alpha, k, size, within) ** -beta


def lrn_backward(
    x: np.ndarray, dy: np.ndarray, alpha: float, k: float, size: int, beta: float, within: bool = False
) -> np.ndarray:
    x, dy = wide(x), wide(dy)
    omega = _omega(x, alpha, k, size, within)
    sums = _window_sums(x * dy * omega ** (-beta - 1), size // 2, (size - 1) // 2, within)
    return dy * omega**-beta - 2 * alpha * beta / size ** (1 + within) * x * sums


def _taps(x: np.ndarray, size: Any, stride: Any, padding: Any, dilation: Any, fill: float) -> Iterator[np.ndarray]:
    """For each position within the window, in row order, the pixels that it sees."""
    size, stride, padding, dilation = (np.broadcast_to(option, 2) for option in (size, stride, padding, dilation))
    x = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding)], constant_values=fill)
    starts = x.shape[2:] - dilation * (size - 1)
    for tap in np.ndindex(*size):
        rows, columns = (slice(at, at + count, step) for at, count, step in zip(tap * dilation, starts, stride))
        yield x[:, :, rows, columns]


def pool(x: np.ndarray, kind: str, size: Any, stride: Any, padding: Any) -> np.ndarray:
    windows = np.stack(list(_taps(wide(x), size, stride, padding, 1, -np.inf if kind == "max" else 0)))
    return windows.max(0) if kind == "max" else windows.mean(0)


def conv2d(
    x: np.ndarray, w: np.ndarray, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> np.ndarray:
    """Exact for integers: their sums stay far below 2^53."""
    outputs, inputs = w.shape[:2]
    weights = wide(w).reshape(groups, outputs // groups, inputs, -1)
    total: Any = 0
    for tap, pixels in enumerate(_taps(wide(x), w.shape[2:], stride, padding, dilation, 0)):
        total = total + np.ascontiguousarray(weights[..., tap]) @ pixels.reshape(len(x), groups, inputs, -1)
    return total.reshape(len(x), outputs, *pixels.shape[2:])


def quantize(v: np.ndarray, scale: float, zero_point: int = 0, dtype: Any = np.uint8) -> np.ndarray:
    limits = np.iinfo(dtype)
    return np.nan_to_num(np.clip(np.rint(wide(v) / scale) + zero_point, limits.min, limits.max)).astype(dtype)


def per_channel(values: Sequence[float] | np.ndarray) -> np.ndarray:
    return wide(values).reshape(-1, 1, 1)
