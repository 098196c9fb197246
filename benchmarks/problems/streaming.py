"""Problems that memory bounds: the peephole gradient, copies and reductions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from benchmarks import references
from benchmarks.arrays import BLOCKS, aligned, bfloat16, image, laid_out, random
from benchmarks.peers.runs import numba_peers, primitives, tensor
from benchmarks.problem import Call, Problem, Run, traffic
from lanewise import primitives as library


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(np.uint16) if array.dtype == bfloat16 else array


def peephole(count: int, dtype: Any) -> Problem:
    c, gate, acc = random([count]), random([count], dtype, seed=1), aligned([count])
    products = aligned([count])
    peers = {
        "numpy": lambda _: Run(lambda: np.add(acc, np.multiply(c, gate, products), acc)),
        "torch": lambda _: Run(partial(tensor(acc).addcmul_, tensor(c), tensor(gate))),
        **numba_peers("peephole", c, _bits(gate), acc),
    }
    calls = [Call(library.peephole, c, gate, acc)]
    work = traffic(c, gate, acc, acc)
    return Problem(calls, [acc], lambda: [references.wide(c) * references.wide(gate)], peers, work, accumulates=True)


def lstm_step(batch: int, channels: int, dtype: Any) -> Problem:
    inputs = random([batch, channels]), random([batch, channels], seed=1), random([batch, 4, channels], dtype, seed=2)
    outputs = aligned([3, channels]), aligned([4, channels])

    def with_numpy(c_prev: Any, c_next: Any, d_gates: Any, d_peephole: Any, d_bias: Any) -> None:
        d_gates = d_gates.astype(np.float32, copy=False)
        d_peephole[:2] += np.einsum("nj,ngj->gj", c_prev, d_gates[:, :2])
        d_peephole[2] += np.einsum("nj,nj->j", c_next, d_gates[:, 3])
        d_bias += d_gates.sum(0)

    def with_torch(c_prev: Any, c_next: Any, d_gates: Any, d_peephole: Any, d_bias: Any) -> None:
        d_gates = d_gates.float()
        d_peephole[:2].add_((c_prev[:, None] * d_gates[:, :2]).sum(0))
        d_peephole[2].add_((c_next * d_gates[:, 3]).sum(0))
        d_bias.add_(d_gates.sum(0))

    peers = {
        "numpy": lambda _: Run(partial(with_numpy, *inputs, *outputs)),
        "torch": lambda _: Run(partial(with_torch, *map(tensor, inputs + outputs))),
        **numba_peers("lstm_peephole_grad", *map(_bits, inputs), *outputs),
    }
    calls = [Call(library.lstm_peephole_grad, *inputs, *outputs)]
    expected = partial(references.lstm_peephole_grad, *inputs)
    return Problem(calls, outputs, expected, peers, traffic(*inputs), accumulates=True)


def _copy(values: np.ndarray, src: Any, dst: Any, numpy_views: Sequence[np.ndarray] | None) -> Problem:
    peers = {"onednn": lambda onednn: primitives(onednn.copy(src, dst))}
    if numpy_views:
        peers["numpy"] = lambda _: Run(partial(np.copyto, *numpy_views))
    return Problem([Call(library.copy, src, dst)], [dst], lambda: [values], peers, traffic(src, dst), tolerance=0)


def pitched_copy(rows: int, columns: int, pitch: int, dtype: Any) -> Problem:
    src, dst = random([rows, pitch], dtype)[:, :columns], aligned([rows, pitch], dtype)[:, :columns]
    return _copy(src, src, dst, (dst, src))


def transpose(rows: int, columns: int, dtype: Any) -> Problem:
    src, dst = random([rows, columns], dtype).T, aligned([columns, rows], dtype)
    return _copy(src, src, dst, (dst, src))


def reorder(shape: Sequence[int], source: str, destination: str, dtype: Any = np.float32) -> Problem:
    values = random(shape, dtype)
    src, dst = laid_out(values, source), image(shape, destination, dtype)
    n, c, h, w = shape
    block = BLOCKS.get(source) or BLOCKS.get(destination) or 1

    def split(array: Any, layout: str) -> np.ndarray:
        return array.data.transpose(0, 1, 4, 2, 3) if layout in BLOCKS else array.reshape(n, c // block, block, h, w)

    return _copy(values, src, dst, None if c % block else (split(dst, destination), split(src, source)))


def reduction(shape: Sequence[int], axes: tuple[int, ...], op: str) -> Problem:
    x = random(shape)
    out = aligned([extent for axis, extent in enumerate(shape) if axis not in axes])
    every_axis, kept_axes = list(range(x.ndim)), [axis for axis in range(x.ndim) if axis not in axes]

    def with_numpy(_: Any) -> Run:
        if op == "norm_lp_sum":
            return Run(lambda: np.sqrt(np.einsum(x, every_axis, x, every_axis, kept_axes, out=out), out))
        return Run(partial(getattr(x, op), axes, out=out))

    def with_torch(torch: Any) -> Run:
        fold = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "norm_lp_sum": torch.linalg.vector_norm}[op]
        return Run(partial(fold, tensor(x), dim=axes, out=tensor(out)))

    peers = {
        "onednn": lambda onednn: primitives(onednn.reduction(x, np.expand_dims(out, axes), op)),
        "numpy": with_numpy,
        "torch": with_torch,
    }
    calls = [Call(library.reduce, x, op=op, axis=axes, out=out)]
    return Problem(calls, [out], lambda: [references.reduce(x, op, axes)], peers, traffic(x, out))
