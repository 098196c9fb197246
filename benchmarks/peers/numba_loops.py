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


def take(table, indices, out):
    for i in prange(indices.size):
        out[i] = table[indices[i]]


def take_rows(table, indices, out):
    for i in prange(indices.size):
        row = table[indices[i]]
        for j in range(row.size):
            out[i, j] = row[j]


def embedding_gradient(gradient, indices, out):
    out[:] = 0
    for i in range(indices.size):
        row = out[indices[i]]
        for j in range(row.size):
            row[j] += gradient[i, j]


def warp(image, rows, columns, out):
    for y in prange(out.shape[0]):
        for x in range(out.shape[1]):
            top, left = np.floor(rows[y, x]), np.floor(columns[y, x])
            down, right = rows[y, x] - top, columns[y, x] - left
            i, j = min(max(int(top), 0), image.shape[0] - 2), min(max(int(left), 0), image.shape[1] - 2)
            upper = image[i, j] + right * (image[i, j + 1] - image[i, j])
            lower = image[i + 1, j] + right * (image[i + 1, j + 1] - image[i + 1, j])
            out[y, x] = upper + down * (lower - upper)


def histogram(values, out):
    out[:] = 0
    for value in values:
        out[value] += 1


def sparse_product(starts, columns, values, x, out):
    for i in prange(out.size):
        total = float32(0)
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        out[i] = total


def heat(start, steps, out):
    u, v = start.copy(), start.copy()
    rate, four = start.dtype.type(0.2), start.dtype.type(4)
    for _ in range(steps):
        for i in prange(1, u.shape[0] - 1):
            above, row, below, new = u[i - 1], u[i], u[i + 1], v[i]
            for j in range(row.size - 2):
                new[j + 1] = row[j + 1] + rate * (above[j + 1] + below[j + 1] + row[j] + row[j + 2] - four * row[j + 1])
        u, v = v, u
    out[:] = u


def triangular_solve(lower, b, x):
    for i in range(b.size):
        rest = b[i]
        for k in range(i):
            rest -= lower[i, k] * x[k]
        x[i] = rest / lower[i, i]


def cholesky(a, lower):
    lower[:] = 0
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]


def tridiagonal(below, diagonal, above, b, x):
    ratios = np.empty_like(b)
    ratio, last = above[0] / diagonal[0], b[0] / diagonal[0]
    ratios[0], x[0] = ratio, last
    for i in range(1, b.size):
        scale = 1 / (diagonal[i] - below[i] * ratio)
        ratios[i] = ratio = above[i] * scale
        x[i] = last = (b[i] - below[i] * last) * scale
    for i in range(b.size - 2, -1, -1):
        x[i] = last = x[i] - ratios[i] * last


def tridiagonal_rows(below, diagonal, above, b, x):
    ratios = np.empty_like(b)
    ratios[0], x[0] = above[0] / diagonal[0], b[0] / diagonal[0]
    for i in range(1, len(b)):
        for j in range(b.shape[1]):
            scale = float32(1) / (diagonal[i, j] - below[i, j] * ratios[i - 1, j])
            ratios[i, j] = above[i, j] * scale
            x[i, j] = (b[i, j] - below[i, j] * x[i - 1, j]) * scale
    for i in range(len(b) - 2, -1, -1):
        for j in range(b.shape[1]):
            x[i, j] -= ratios[i, j] * x[i + 1, j]


def recurrence(a, b, h):
    h[0] = last = b[0]
    for t in range(1, b.size):
        h[t] = last = a[t] * last + b[t]


def recurrence_rows(a, b, h):
    h[0] = b[0]
    for t in range(1, len(b)):
        for j in range(b.shape[1]):
            h[t, j] = a[t, j] * h[t - 1, j] + b[t, j]


def argmax_rows(x, y):
    for i in prange(len(x)):
        best, place = x[i, 0], 0
        for j in range(1, x.shape[1]):
            if x[i, j] > best:
                best, place = x[i, j], j
        y[i] = place


def argmax_columns(x, y):
    best = x[0].copy()
    y[:] = 0
    for i in range(1, len(x)):
        for j in range(len(y)):
            y[j] = i if x[i, j] > best[j] else y[j]
            best[j] = max(best[j], x[i, j])


def cumsum_rows(x, y):
    for i in prange(len(x)):
        total = y[i, 0] = x[i, 0]
        for j in range(1, x.shape[1]):
            total += x[i, j]
            y[i, j] = total


def cumsum_columns(x, y):
    for j in range(x.shape[1]):
        y[0, j] = x[0, j]
    for i in range(1, len(x)):
        before, terms, totals = y[i - 1], x[i], y[i]
        for j in range(x.shape[1]):
            totals[j] = before[j] + terms[j]


def top_k_rows(x, values, indices):
    last = values.shape[1] - 1
    for i in prange(len(x)):
        values[i] = least = np.finfo(x.dtype).min
        for j in range(x.shape[1]):
            if x[i, j] > least:
                at = last
                while at and values[i, at - 1] < x[i, j]:
                    values[i, at], indices[i, at] = values[i, at - 1], indices[i, at - 1]
                    at -= 1
                values[i, at], indices[i, at] = x[i, j], j
                least = values[i, last]


def top_k_columns(x, values, indices):
    last = len(values) - 1
    values[:] = np.finfo(x.dtype).min
    for i in range(len(x)):
        for j in range(x.shape[1]):
            if x[i, j] > values[last, j]:
                at = last
                while at and values[at - 1, j] < x[i, j]:
                    values[at, j], indices[at, j] = values[at - 1, j], indices[at - 1, j]
                    at -= 1
                values[at, j], indices[at, j] = x[i, j], i
