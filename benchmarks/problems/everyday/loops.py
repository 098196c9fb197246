"""Sequential loops, written as a NumPy user would but for `lw.range`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.arrays import aligned, random
from benchmarks.peers.runs import numba_peers
from benchmarks.problem import Call, Case, Problem, case


def heat(start, steps, end):
    u = start.copy()
    for _ in lw.range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    end[...] = u


def heat_swapped(start, steps, end):
    u, v = start.copy(), start.copy()
    for _ in lw.range(steps):
        middle = u[1:-1, 1:-1]
        v[1:-1, 1:-1] = middle + 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * middle)
        u, v = v, u
    end[...] = u


def triangular_solve(lower, b, x):
    for i in lw.range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]


def cholesky(a, lower):
    lower[...] = 0
    for j in lw.range(len(a)):
        lower[j, j] = np.sqrt(a[j, j] - lower[j, :j] @ lower[j, :j])
        lower[j + 1 :, j] = (a[j + 1 :, j] - lower[j + 1 :, :j] @ lower[j, :j]) / lower[j, j]


def tridiagonal(below, diagonal, above, b, x):
    ratios = np.empty_like(b)
    ratios[0], x[0] = above[0] / diagonal[0], b[0] / diagonal[0]
    for i in lw.range(1, len(b)):
        scale = 1 / (diagonal[i] - below[i] * ratios[i - 1])
        ratios[i] = above[i] * scale
        x[i] = (b[i] - below[i] * x[i - 1]) * scale
    for i in lw.range(len(b) - 2, -1, -1):
        x[i] -= ratios[i] * x[i + 1]


def recurrence(a, b, h):
    h[0] = b[0]
    for t in lw.range(1, len(b)):
        h[t] = a[t] * h[t - 1] + b[t]


def _problem(function: Callable[..., None], loops: str, *inputs: Any) -> Problem:
    """The last argument is the output, which is shaped like the last array among the inputs."""
    model = [each for each in inputs if isinstance(each, np.ndarray)][-1]
    out = aligned(model.shape, model.dtype)

    def expected() -> list[np.ndarray]:
        function(*inputs, answer := np.empty_like(out))
        return [answer]

    peers = numba_peers(loops, *inputs, out)
    if function in (triangular_solve, tridiagonal, recurrence):  # Their loops have nothing to share among threads.
        peers.pop("numba-parallel", None)
    # Numba's `fastmath` fuses the multiply and the add that each step of a sweep waits for, so ours may too.
    kernel = lw.kernel(function).options(fma=function in (tridiagonal, recurrence))
    return Problem([Call(kernel, *inputs, out)], [out], expected, peers, tolerance=1e-3)


def _heat(function: Callable[..., None], side: int, dtype: str) -> Problem:
    return _problem(function, "heat", random([side, side], dtype), 500)


def _dominant(n: int, dtype: str) -> np.ndarray:
    matrix = random([n, n], dtype)
    return aligned([n, n], dtype, matrix + matrix.T + 4 * n * np.eye(n))


def _triangular(n: int, dtype: str) -> Problem:
    return _problem(triangular_solve, "triangular_solve", _dominant(n, dtype), random([n], dtype))


def _cholesky(n: int, dtype: str) -> Problem:
    return _problem(cholesky, "cholesky", _dominant(n, dtype))


def _sweep(function: Callable[..., None], shape: tuple[int, ...], dtype: str) -> Problem:
    make = partial(random, shape, dtype)
    inputs = [make(seed=1), aligned(shape, dtype, make(seed=2) + 7), make(seed=3), make(seed=4)]
    if function is recurrence:
        inputs = [aligned(shape, dtype, make(seed=1) / 2), make(seed=2)]
    return _problem(function, function.__name__ + "_rows" * (len(shape) > 1), *inputs)


CASES: list[Case] = [
    case("heat 256x256 float64, in place", _heat, heat, 256, "float64"),
    case("heat 256x256 float64, swapped", _heat, heat_swapped, 256, "float64"),
    case("heat 1000x1000 float32, swapped", _heat, heat_swapped, 1000, "float32"),
    case("triangular solve 200 float64", _triangular, 200, "float64"),
    case("triangular solve 2000 float32", _triangular, 2000, "float32"),
    case("Cholesky 100 float64", _cholesky, 100, "float64"),
    case("Cholesky 600 float64", _cholesky, 600, "float64"),
    case("tridiagonal 100000 float64, fma=True", _sweep, tridiagonal, (100_000,), "float64"),
    case("tridiagonal 256x256 float32, fma=True", _sweep, tridiagonal, (256, 256), "float32"),
    case("recurrence 100000 float64, fma=True", _sweep, recurrence, (100_000,), "float64"),
    case("recurrence 512x250 float32, fma=True", _sweep, recurrence, (512, 250), "float32"),
]
