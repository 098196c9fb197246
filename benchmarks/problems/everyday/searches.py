"""argmax, top-k and running sums, along each axis."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.arrays import aligned, random
from benchmarks.peers.runs import numba_peers, tensor
from benchmarks.problem import Call, Case, Problem, Run, case, dimensions


@lw.kernel
def argmax(x, *, axis):
    return x.argmax(axis)


@lw.kernel
def top_k(x, *, k, axis):
    return lw.top_k(x, k, axis)


@lw.kernel
def cumsum(x, *, axis):
    return x.cumsum(axis)


def _loops(name: str, axis: int, *arrays: np.ndarray) -> dict[str, Any]:
    peers = numba_peers(f"{name}_{('columns', 'rows')[axis]}", *arrays)
    return peers if axis else {"numba": peers["numba"]}  # Those by columns go a whole row at a time.


def _argmax(shape: tuple[int, int], axis: int, dtype: str) -> Problem:
    x, y = random(shape, dtype), aligned([shape[1 - axis]], "int64")
    peers = {
        "numpy": lambda _: Run(partial(x.argmax, axis, y)),
        "torch": lambda torch: Run(partial(torch.argmax, tensor(x), axis, out=tensor(y))),
        **_loops("argmax", axis, x, y),
    }
    return Problem([Call(argmax, x, axis=axis, out=y)], [y], lambda: [x.argmax(axis)], peers)


def _top_k(shape: tuple[int, int], axis: int, k: int) -> Problem:
    x = aligned(shape, "float32", np.random.default_rng(0).permutation(shape[0] * shape[1]).reshape(shape))
    outs = tuple(aligned((shape[0], k) if axis else (k, shape[1]), dtype) for dtype in ("float32", "int64"))

    def with_numpy() -> tuple[np.ndarray, np.ndarray]:
        chosen = np.argpartition(x, -k, axis).take(range(-k, 0), axis)
        indices = np.take_along_axis(chosen, np.argsort(-np.take_along_axis(x, chosen, axis), axis), axis)
        return np.take_along_axis(x, indices, axis), indices

    peers = {
        "numpy": lambda _: Run(with_numpy, allocates=True),
        "torch": lambda torch: Run(partial(torch.topk, tensor(x), k, axis, out=tuple(map(tensor, outs)))),
        **_loops("top_k", axis, x, *outs),
    }
    return Problem([Call(top_k, x, k=k, axis=axis, out=outs)], outs, with_numpy, peers)


def _cumsum(shape: tuple[int, int], axis: int, dtype: str) -> Problem:
    x, y = random(shape, dtype), aligned(shape, dtype)
    peers = {
        "numpy": lambda _: Run(partial(x.cumsum, axis, out=y)),
        "torch": lambda torch: Run(partial(torch.cumsum, tensor(x), axis, out=tensor(y))),
        **_loops("cumsum", axis, x, y),
    }
    tolerance = 1e-3 if x.dtype.kind == "f" else 0
    return Problem([Call(cumsum, x, axis=axis, out=y)], [y], lambda: [x.cumsum(axis)], peers, tolerance=tolerance)


_PLAIN = [
    *(((256, 1000), axis, "float32") for axis in (0, 1)),
    *(((1024, 1024), axis, "float32") for axis in (0, 1)),
    *(((20_000, 10), axis, "float32") for axis in (0, 1)),
    ((1, 50_257), 1, "float32"),
    ((300, 300), 1, "float64"),
    ((300, 300), 1, "int64"),
]
_TOP = [((256, 1000), 1, 5), ((256, 1000), 0, 5), ((1, 50_257), 1, 50), ((4096, 64), 1, 2), ((32, 10_000), 1, 10)]

CASES: list[Case] = [
    *(
        case(f"{name} {dimensions(shape)} over {axis} {dtype}", build, shape, axis, dtype)
        for name, build in (("argmax", _argmax), ("cumsum", _cumsum))
        for shape, axis, dtype in _PLAIN
    ),
    *(case(f"top {k} of {dimensions(shape)} over {axis}", _top_k, shape, axis, k) for shape, axis, k in _TOP),
]
