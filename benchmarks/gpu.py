"""Sums on the OpenCL and CUDA devices of this machine, beside their peers, with the data resident.

Run `python -m benchmarks.gpu [TARGET ...]`. A ratio is the peer's time over ours, the median of alternating rounds.
"""

from __future__ import annotations

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from benchmarks.harness.tables import duration
from lanewise.primitives import reduce

ROUNDS = 21
COLUMN_SUM = """
kernel void column_sum(global const float *x, global float *y, int rows, int columns) {
    size_t outer = get_global_id(1), column = get_global_id(0);
    float sum = 0;
    for (int row = 0; row < rows; row++) sum += x[(outer * rows + row) * columns + column];
    y[outer * columns + column] = sum;
}
"""
CUDA_CASES = [
    ((1024, 1024), (0,)),
    ((1024, 1024), (1,)),
    ((64, 256, 100), (1,)),
    ((32, 256, 49), (2,)),
    ((100_000, 3), (0,)),
    ((100_000, 3), (1,)),
    ((16, 64, 28, 28), (0, 2, 3)),
    ((8192, 4096), (0,)),
    ((8192, 4096), (1,)),
    ((64, 256, 1024), (1,)),
    ((2**20,), (0,)),
    ((2**24,), (0,)),
    ((2**28,), (0,)),
]
BEYOND_CACHE_BYTES = 2**28
Timing = Callable[[], float]


def label(shape: tuple[int, ...], axes: tuple[int, ...]) -> str:
    return f"{'x'.join(map(str, shape))} over {','.join(map(str, axes))}"


def check(found: np.ndarray, x: np.ndarray, axes: tuple[int, ...], tolerance: float = 1e-5) -> None:
    np.testing.assert_allclose(found, x.sum(axes, dtype=np.float64), rtol=tolerance)


def race(ours: Timing, peer: Timing) -> tuple[str, float]:
    ours(), peer()
    rounds = [(ours(), peer()) if number % 2 else (peer(), ours())[::-1] for number in range(ROUNDS)]
    ratio = statistics.median(theirs / own for own, theirs in rounds)
    own, theirs = (duration(statistics.median(times)) for times in zip(*rounds))
    return f"{own:>9} {theirs:>9} {ratio:6.2f}", ratio


def by_the_clock(calls: list[Callable[[], Any]], finish: Callable[[], Any]) -> Timing:
    def seconds() -> float:
        finish()
        start = time.perf_counter()
        for call in calls:
            call()
        finish()
        return (time.perf_counter() - start) / len(calls)

    return seconds


def opencl(target: str) -> Iterator[str]:
    from lanewise.runtime.gpu.opencl import choose

    device = choose(target)
    import pyopencl as cl
    import pyopencl.array
    from pyopencl.reduction import ReductionKernel

    queue = cl.CommandQueue(cl.Context([device]))
    yield f"{device.name}, {device.max_compute_units} compute units; {device.platform.version.split('  ')[0]}"
    yield f"{'float32 sum':<24} {'lanewise':>9} {'peer':>9} {'ratio':>6}"
    full_sum = ReductionKernel(queue.context, np.float32, "0", "a + b", "x[i]", "const float *x")
    column_sum = cl.Program(queue.context, COLUMN_SUM).build().column_sum
    kernel = reduce.options(target=target, dynamic=False)

    def by_columns(x: Any, out: Any) -> None:
        outer, rows, columns = x.shape
        column_sum(queue, (columns, outer), None, x.data, out.data, np.int32(rows), np.int32(columns))

    for shape in [(2**24,), (1_000_003,), (64, 256, 1024), (61, 250, 1001)]:
        axes, name, peer = ((0,), "ReductionKernel", full_sum) if len(shape) == 1 else ((1,), "OpenCL C", by_columns)
        data = np.random.default_rng(0).random(shape, np.float32)
        x, out = cl.array.to_device(queue, data), cl.array.empty(queue, shape[:-2] + shape[2:], np.float32)
        calls = partial(kernel, x, axis=axes, out=out), partial(peer, x, out=out)
        for call, tolerance in zip(calls, (1e-5, 1e-3)):
            out.fill(np.nan)
            call()
            check(out.get(), data, axes, tolerance)
        times, _ = race(*(by_the_clock([call] * 3, queue.finish) for call in calls))
        yield f"{label(shape, axes):<24} {times}  {name}"


def cuda(target: str) -> Iterator[str]:
    from lanewise.runtime.gpu.cuda import choose

    device = choose(target)
    import torch

    def on_the_device(calls: list[Callable[[], Any]]) -> Timing:
        """A captured graph leaves the host's time out."""
        graph, events = torch.cuda.CUDAGraph(), [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        with torch.cuda.graph(graph):
            for call in calls:
                call()

        def seconds() -> float:
            graph.replay()
            events[0].record()
            graph.replay()
            events[1].record()
            events[1].synchronize()
            return events[0].elapsed_time(events[1]) / 1000 / len(calls)

        return seconds

    torch.cuda.set_device(device.number)
    yield f"{device.name}; PyTorch {torch.__version__}"
    yield f"{'':<24} {'on the device':^26}   {'called from Python':^26}"
    yield f"{'float32 sum':<24}" + f" {'lanewise':>9} {'torch.sum':>9} {'ratio':>6}  " * 2
    kernel, ratios = reduce.options(target=target, dynamic=False), []
    for shape, axes in CUDA_CASES:
        count = min(max(BEYOND_CACHE_BYTES // (4 * math.prod(shape)), 2), 256)
        inputs = [torch.rand(shape, device="cuda") for _ in range(count)] * max(32 // count, 1)
        out = kernel(inputs[0], axis=axes)
        check(kernel(inputs[1], axis=axes, out=out).cpu().numpy(), inputs[1].cpu().numpy(), axes)
        ours = [partial(kernel, x, axis=axes, out=out) for x in inputs]
        peer = [partial(torch.sum, x, dim=axes, out=out) for x in inputs]
        eager = race(*(by_the_clock(calls, torch.cuda.synchronize) for calls in (ours, peer)))
        captured = race(on_the_device(ours), on_the_device(peer))
        ratios.append((captured[1], eager[1]))
        yield f"{label(shape, axes):<24} {captured[0]}   {eager[0]}"
    for name, summary in (("geometric mean", statistics.geometric_mean), ("least", min)):
        yield f"{name:<24} " + "   ".join(f"{summary(column):26.2f}" for column in zip(*ratios))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("targets", nargs="*", default=["opencl", "cuda"], help="such as opencl, opencl:1 or cuda")
    for target in parser.parse_args().targets:
        try:
            for line in (opencl if target.startswith("opencl") else cuda)(target):
                print(line, flush=True)
        except (ImportError, lw.Error) as error:
            print(f"{target}: skipped: {error}")
        print()


if __name__ == "__main__":
    main()
