"""The same computations as plain loops, for Numba."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from types import FunctionType

import numba
import numpy as np
from numba import float32, prange
from numba.extending import overload

__version__ = numba.__version__


@cache
def jit(name: str, parallel: bool = False, cached: bool = True) -> Callable[..., None]:
    loops = FunctionType(globals()[name].__code__, globals(), name)
    # Numba's disk cache tells functions apart by name, not by their options.
    loops.__qualname__ = f"{name}_{'parallel' if parallel else 'serial'}"
    return numba.njit(loops, fastmath=True, error_model="numpy", parallel=parallel, cache=cached)


def widen(value):
    """A float32 as it is, or a bfloat16 from its bits. Numba has no bfloat16."""
    raise TypeError("widen runs only inside Numba")


@overload(widen)
def _widen(value):
    if value == numba.uint16:
        return lambda value: np.uint32(np.uint32(value) << np.uint32(16)).view(np.float32)
    return lambda value: value


def add(a, b, out):
    for i in range(a.size):
        out[i] = a[i] + b[i]


def peephole(c, gate, acc):
    for i in prange(acc.size):
        acc[i] += c[i] * widen(gate[i])


def lstm_peephole_grad(c_prev, c_next, d_gates, d_peephole, d_bias):
    batch, channels = c_prev.shape
    for gate in prange(4):
        c = c_next if gate == 3 else c_prev
        weights, bias = d_peephole[min(np.int64(gate), 2)], d_bias[gate]
        for n in range(batch):
            if gate == 2:
                for j in range(channels):
                    bias[j] += widen(d_gates[n, gate, j])
            else:
                for j in range(channels):
                    d = widen(d_gates[n, gate, j])
                    weights[j] += c[n, j] * d
                    bias[j] += d


def softmax(x, out):
    rows, columns = x.shape
    for i in prange(rows):
        top = x[i, 0]
        for j in range(columns):
            top = max(top, x[i, j])
        total = float32(0)
        for j in range(columns):
            out[i, j] = math.exp(x[i, j] - top)
            total += out[i, j]
        for j in range(columns):
            out[i, j] /= total


def layer_norm(x, scale, shift, out):
    rows, columns = x.shape
    for i in prange(rows):
        total = float32(0)
        for j in range(columns):
            total += x[i, j]
        mean = total / float32(columns)
        squares = float32(0)
        for j in range(columns):
            squares += (x[i, j] - mean) * (x[i, j] - mean)
        factor = float32(1 / math.sqrt(squares / columns + 1e-5))
        for j in range(columns):
            out[i, j] = (x[i, j] - mean) * factor * scale[j] + shift[j]


def gelu(x, out):
    for i in prange(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = float32(0.5) * x[i, j] * (float32(1) + math.erf(x[i, j] * float32(math.sqrt(0.5))))


def swiglu(gate, up, out):
    for i in prange(gate.shape[0]):
        for j in range(gate.shape[1]):
            out[i, j] = gate[i, j] / (float32(1) + math.exp(-gate[i, j])) * up[i, j]


def residual_rms_norm(x, residual, scale, out):
    rows, columns = x.shape
    for i in prange(rows):
        squares = float32(0)
        for j in range(columns):
            out[i, j] = x[i, j] + residual[i, j]
            squares += out[i, j] * out[i, j]
        factor = float32(1 / math.sqrt(squares / columns + 1e-6))
        for j in range(columns):
            out[i, j] *= factor * scale[j]


def lrn(x, out, size, alpha, beta, k):
    """On (N, H, W, C) arrays."""
    batch, height, width, channels = x.shape
    for n in range(batch):
        for h in prange(height):
            for w in range(width):
                for c in range(channels):
                    squares = float32(0)
                    for near in range(max(c - (size - 1) // 2, 0), min(c + size // 2 + 1, channels)):
                        squares += x[n, h, w, near] * x[n, h, w, near]
                    out[n, h, w, c] = x[n, h, w, c] * (k + alpha / size * squares) ** -beta


def qconv1x1(x, w, bias, src_scale, weight_scale, dst_scale, out):
    """On (pixels, channels) arrays, with a ReLU."""
    for pixel in prange(x.shape[0]):
        for oc in range(w.shape[0]):
            acc = np.int32(0)
            for ic in range(w.shape[1]):
                acc = np.int32(acc + np.int32(x[pixel, ic]) * np.int32(w[oc, ic]))
            v = float32(acc) * src_scale * weight_scale[oc] + bias[oc]
            out[pixel, oc] = min(np.rint(max(v, 0) / dst_scale), 255)


def scalar_sin(x, out):
    for i in prange(x.size):
        out[i] = math.sin(x[i])


def scalar_cos(x, out):
    for i in prange(x.size):
        out[i] = math.cos(x[i])


def scalar_tan(x, out):
    for i in prange(x.size):
        out[i] = math.tan(x[i])


def scalar_power(x, scalar, out):
    for i in prange(x.size):
        out[i] = x[i] ** scalar


def scalar_floor_divide(x, scalar, out):
    for i in prange(x.size):
        out[i] = x[i] // scalar


def scalar_remainder(x, scalar, out):
    for i in prange(x.size):
        out[i] = x[i] % scalar


def scalar_integer_power(x, scalar, out):
    """Under `fastmath`, Numba 0.68 crashes on `**` between integers."""
    for i in prange(x.size):
        power, square, bits = 1, np.int64(x[i]), scalar
        while bits:
            power *= square if bits & 1 else 1
            square, bits = square * square, bits >> 1
        out[i] = power
