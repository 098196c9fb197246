"""Seeded random shapes of every primitive, to find the cliffs that chosen shapes hide."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import replace

from benchmarks.problem import Case, Problem, case, dimensions
from benchmarks.problems import contractions, fused, streaming, windows
from benchmarks.problems.contractions import Layer

# The peers that compile for each shape would take most of the time.
PEERS = ("onednn", "numpy", "torch")


class Draw(random.Random):
    def extent(self, least: int, most: int, round_to: int = 16) -> int:
        """Even on a log scale. Half are round numbers, as they are in real networks."""
        value = round(math.exp(self.uniform(math.log(least), math.log(most))))
        return value - value % round_to if value > round_to and self.random() < 0.5 else value

    def shape(self, *ranges: tuple[int, int], least: int = 20_000, most: int = 2_000_000) -> tuple[int, ...]:
        while True:
            shape = tuple(self.extent(*bounds) for bounds in ranges)
            if least <= math.prod(shape) <= most:
                return shape

    def image(self) -> tuple[int, ...]:
        while True:
            n, c, side = self.choice([1, 1, 2, 8]), self.extent(3, 512), self.extent(6, 112, 7)
            if 20_000 <= n * c * side**2 <= 1_000_000:
                return n, c, side, side


def _reduction(draw: Draw) -> Case:
    rank = draw.choice([2, 2, 3, 4])
    shape = draw.shape(*[(2, {2: 20_000, 3: 1000, 4: 200}[rank])] * rank)
    axes = tuple(sorted(draw.sample(range(rank), draw.randint(1, rank - 1))))
    op = draw.choice(["sum", "mean", "max", "norm_lp_sum"])
    return case(f"{op} {dimensions(shape)} over {','.join(map(str, axes))}", streaming.reduction, shape, axes, op)


def _fused(draw: Draw) -> Case:
    build, shape = draw.choice(fused.ALL), draw.shape((1, 20_000), (4, 60_000), most=1_000_000)
    return case(f"{build.__name__} {dimensions(shape)}", build, shape)


def _copy(draw: Draw) -> Case:
    dtype, kind = draw.choice(["uint8", "bfloat16", "float32", "float32"]), draw.randrange(3)
    if kind == 0:
        shape, (source, destination) = draw.image(), draw.sample(["nchw", "nhwc", "nChw16c"], 2)
        name = f"copy {dimensions(shape)} {source} to {destination} {dtype}"
        return case(name, streaming.reorder, shape, source, destination, dtype)
    rows, columns = draw.shape((4, 8000), (4, 4000))
    if kind == 1:
        return case(f"copy {rows}x{columns} transposed {dtype}", streaming.transpose, rows, columns, dtype)
    pitch = columns + draw.randint(1, 40)
    return case(f"copy {rows}x{columns} pitch {pitch} {dtype}", streaming.pitched_copy, rows, columns, pitch, dtype)


def _peephole(draw: Draw) -> Case:
    (batch, channels), dtype = draw.shape((1, 256), (16, 4096), least=1000), draw.choice(["float32", "bfloat16"])
    return case(f"lstm step {batch}x{channels} {dtype}", streaming.lstm_step, batch, channels, dtype)


def _lrn(draw: Draw) -> Case:
    shape, layout = draw.image(), draw.choice(["nchw", "nhwc", "nChw16c", "nChw8c"])
    size, beta = draw.choice([3, 5, 5, 7, 9]), draw.choice([0.75, 0.75, 0.5, 1.0, 0.6])
    name = f"{dimensions(shape)} {layout} size {size} beta {beta}"
    if draw.random() < 0.6:
        return case(f"lrn {name}", windows.lrn, shape, layout, size, beta, torch=True)
    return case(f"lrn backward {name}", windows.lrn_gradient, shape, layout, size, beta, forward=False)


def _pool(draw: Draw) -> Case:
    shape, layout, kind = draw.image(), draw.choice(["nchw", "nhwc", "nChw16c"]), draw.choice(["max", "avg"])
    window = size, stride, padding = draw.choice([(2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1), (5, 1, 2)])
    name = f"{kind} pool {dimensions(shape)} {layout} size {size} stride {stride} padding {padding}"
    return case(name, windows.pool, shape, layout, kind, *window)


def _matmul(draw: Draw) -> Case:
    batch = draw.choice([(), (), (), (draw.randint(2, 16),)])
    m, k, n = draw.shape((1, 2048), (8, 4096), (8, 4096), least=200_000, most=300_000_000 // math.prod(batch))
    dtype = draw.choice(["float32", "float32", "bfloat16", "int8"])
    return case(f"matmul {dimensions((*batch, m, k, n))} {dtype}", contractions.matmul, batch, m, k, n, dtype)


def _conv(draw: Draw) -> Case:
    while True:
        batch, inputs, side, _ = draw.image()
        size, stride = draw.choice([1, 1, 3, 3, 5]), draw.choice([1, 1, 1, 2])
        depthwise = size > 1 and draw.random() < 0.2
        outputs, groups = (inputs, inputs) if depthwise else (draw.extent(8, 1024), 1)
        layer = Layer(side, inputs, outputs, size, stride, groups, batch)
        if layer.operations <= 600_000_000 and math.prod(layer.shapes[2]) <= 2_000_000:
            dtype, build = draw.choice([("float32", contractions.conv), ("int8", contractions.qconv)])
            return case(f"conv {layer} {dtype}", build, layer)


def _with_quick_peers(build: Callable[[], Problem]) -> Problem:
    problem = build()
    return replace(problem, peers={name: peer for name, peer in problem.peers.items() if name in PEERS})


def cases(seed: int = 0) -> list[Case]:
    counts = {_reduction: 30, _fused: 30, _copy: 24, _peephole: 6, _lrn: 20, _pool: 15, _matmul: 35, _conv: 40}
    drawn = [family(Draw(f"{seed} {family.__name__} {i}")) for family, count in counts.items() for i in range(count)]
    return [case(name, _with_quick_peers, build) for name, build in drawn]
