"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.arrays import aligned, random
from benchmarks.peers.runs import numba_peers, tensor
from benchmarks.problem import Call, Case, Problem, Run, case


def take(table, indices, y):
    y[...] = table[indices]


def embedding_gradient(gradient, indices, y):
    y[...] = 0
    np.add.at(y, indices, gradient)


def warp(image, rows, columns, y):
    top, left = np.floor(rows), np.floor(columns)
    down, right = rows - top, columns - left
    i, j = top.astype(np.int32).clip(0, len(image) - 2), left.astype(np.int32).clip(0, image.shape[1] - 2)
    upper = image[i, j] + right * (image[i, j + 1] - image[i, j])
    lower = image[i + 1, j] + right * (image[i + 1, j + 1] - image[i + 1, j])
    y[...] = upper + down * (lower - upper)


def histogram(values, y):
    y[...] = np.bincount(values, minlength=len(y))


def sparse_product(starts, columns, values, x, y):
    for i in lw.range(len(y)):
        row = slice(starts[i], starts[i + 1])
        y[i] = values[row] @ x[columns[row]]


def _integers(count: int, limit: int, dtype: str = "int64") -> np.ndarray:
    return aligned([count], dtype, np.random.default_rng(0).integers(0, limit, count))


def _problem(function: Callable[..., None], loops: str, *arguments: np.ndarray, **peers: Any) -> Problem:
    *inputs, y = arguments

    def expected() -> list[np.ndarray]:
        function(*inputs, answer := np.empty_like(y))
        return [answer]

    peers = {"numpy": lambda _: Run(partial(function, *arguments)), **peers, **numba_peers(loops, *arguments)}
    if function in (embedding_gradient, histogram):  # Threads would race.
        peers.pop("numba-parallel", None)
    tolerance = 1e-4 if y.dtype.kind == "f" else 0
    return Problem([Call(lw.kernel(function), *arguments)], [y], expected, peers, tolerance=tolerance)


def _embedding(rows: int, width: int, count: int) -> Problem:
    table, indices, y = random([rows, width]), _integers(count, rows), aligned([count, width])
    return _problem(
        take,
        "take_rows",
        *(table, indices, y),
        numpy=lambda _: Run(partial(np.take, table, indices, 0, y, "wrap")),
        torch=lambda torch: Run(partial(torch.index_select, tensor(table), 0, tensor(indices), out=tensor(y))),
    )


def _embedding_gradient(rows: int, width: int, count: int) -> Problem:
    gradient, indices, y = random([count, width]), _integers(count, rows), aligned([rows, width])

    def in_torch(torch: Any) -> Run:
        total, places, addends = map(tensor, (y, indices, gradient))
        return Run(lambda: total.zero_().index_add_(0, places, addends))

    return _problem(embedding_gradient, "embedding_gradient", gradient, indices, y, torch=in_torch)


def _table(dtype: str) -> Problem:
    table, data, y = random([256], dtype), random([2**18], np.uint8), aligned([2**18], dtype)
    with_numpy = partial(np.take, table, data, 0, y, "wrap")
    return _problem(take, "take", table, data, y, numpy=lambda _: Run(with_numpy))


def _warp(side: int) -> Problem:
    """A small rotation and a zoom."""
    i, j = np.indices((side, side)) * 0.8
    rows, columns = (aligned(i.shape, fill=each) for each in (i + 0.1 * j + 1, j - 0.1 * i + 0.1 * side))
    image, y = random([side, side]), aligned([side, side])

    def in_torch(torch: Any) -> Run:
        grid, source = tensor(np.stack([columns, rows], -1)[None] * 2 / (side - 1) - 1), tensor(image[None, None])
        return Run(partial(torch.nn.functional.grid_sample, source, grid, align_corners=True), allocates=True)

    return _problem(warp, "warp", image, rows, columns, y, torch=in_torch)


def _histogram(bins: int, dtype: str) -> Problem:
    values = _integers(2**18, bins, dtype)
    return _problem(
        histogram,
        "histogram",
        *(values, aligned([bins], np.int64)),
        torch=lambda torch: Run(partial(torch.bincount, tensor(values), minlength=bins), allocates=True),
    )


def _sparse_product(rows: int, mean_length: int) -> Problem:
    starts = aligned([rows + 1], np.int32, np.r_[0, (_integers(rows, 2 * mean_length + 1)).cumsum()])
    columns, values, x = _integers(int(starts[-1]), rows, "int32"), random([int(starts[-1])]), random([rows])

    def in_torch(torch: Any) -> Run:
        matrix = torch.sparse_csr_tensor(*map(tensor, (starts, columns, values)), (rows, rows), check_invariants=False)
        return Run(partial(torch.mv, matrix, tensor(x)), allocates=True)

    return _problem(sparse_product, "sparse_product", starts, columns, values, x, aligned([rows]), torch=in_torch)


CASES: list[Case] = [
    case("embedding 30000x768, 512 rows", _embedding, 30000, 768, 512),
    case("embedding 5000x50, 8192 rows", _embedding, 5000, 50, 8192),
    case("embedding gradient 2000x768, 4096 rows", _embedding_gradient, 2000, 768, 4096),
    case("embedding gradient 5000x50, 8192 rows", _embedding_gradient, 5000, 50, 8192),
    *(case(f"table of 256 {dtype} on bytes", _table, dtype) for dtype in ("uint8", "float32")),
    case("bilinear warp 512x512", _warp, 512),
    case("histogram of uint8", _histogram, 256, "uint8"),
    case("histogram of int32, 1000 bins", _histogram, 1000, "int32"),
    case("CSR product 20000 rows of about 8", _sparse_product, 20000, 8),
    case("CSR product 5000 rows of about 100", _sparse_product, 5000, 100),
]
