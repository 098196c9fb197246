"""Has the stores to a very large output go straight to memory.

An ordinary store first reads the line that it overwrites, which is a third of the traffic of a copy. A streaming
store skips that, but only if it fills a whole line. It is no gain on a new result, whose pages the system has just
zeroed in the cache. Where only the call can tell the size, the loop is built both ways and one of the two is empty.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index, minimum
from lanewise.ir.machine_model import LINE, PAGE
from lanewise.passes.core.analysis import nominal_extent, read_in
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.memory.vectors.lanes import is_contiguous


def _filling_lines(stores: list[ops.StoreOp]) -> list[ops.StoreOp]:
    """Those that fill whole lines, alone or with their neighbours, which the core then joins."""
    runs: dict[tuple[SSAValue, Index], list[ops.StoreOp]] = {}
    for op in sorted((op for op in stores if not op.guards and is_contiguous(op)), key=lambda op: op.offset.constant):
        run = runs.pop((op.buffer, op.offset), [])
        runs[op.buffer, op.offset + _size(op)] = [*run, op]
    return [op for run in runs.values() if sum(map(_size, run)) % LINE == 0 for op in run if _size(op) >= LINE // 2]


def _size(op: ops.StoreOp) -> int:
    return types.lanes(op.value.type) * types.itemsize(op.value.type)


def _worth_streaming(loop: ops.ForOp, outputs: set[SSAValue], large: int) -> list[ops.StoreOp]:
    inner = list(walk(loop, ops.ForOp))
    if loop.results or any(each.results for each in inner):
        return []  # A reduction does so much for each store that the stores are not its limit.
    stores = _filling_lines([op for op in loop.body.ops if isinstance(op, ops.StoreOp) and op.buffer in outputs])
    # Where a row starts or ends within a line, half of it would be streamed and half not, which is very slow.
    is_long = nominal_extent(loop.stop - loop.start) * LINE >= PAGE
    stores = [op for op in stores if _size(op) == LINE or (is_long and op.array.type.nbytes.lo >= 2 * large)]
    return [op for op in stores if not inner or op.array.type.nbytes.lo >= large]


class _Streamer(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, stores: dict[ops.ForOp, list[ops.StoreOp]]) -> None:
        super().__init__(kernel)
        self.stores = stores
        self.streaming: set[ops.StoreOp] = set()

    def visit_for(self, op: ops.ForOp) -> Values:
        if op not in self.stores:
            return super().visit_for(op)
        is_large = minimum(
            self.index(self.stores[op][0].array.type.nbytes) // self.target.model.streaming_store_bytes, 1
        )
        start, stop = self.all_indices(op.bounds)
        middle = stop - (stop - start) * is_large
        self.b.iterate(op.label, start, middle, lambda index, _: self.enter(op, [index]))
        self.streaming.update(self.stores[op])
        return self.b.iterate(op.label, middle, stop, lambda index, _: self.enter(op, [index]))

    def visit_store(self, op: ops.StoreOp) -> None:
        buffer, value = self.all_values((op.buffer, op.value))
        self.b.store(buffer, self.index(op.offset), value, self.guards(op), op in self.streaming)


@dataclass(frozen=True)
class Stream(KernelPass):
    name = "stream"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        large = kernel.target.model.streaming_store_bytes
        arguments = (op for op in kernel.body.ops if isinstance(op, ops.ArgumentOp))
        outputs = {op.result for op in arguments if op.array.written and op.array.type.nbytes.hi >= large}
        if not outputs or not (outputs := outputs - read_in(kernel)):
            return None
        loops = (loop for region in walk(kernel, ops.ParallelOp) for loop in walk(region, ops.ForOp))
        stores = {loop: found for loop in loops if (found := _worth_streaming(loop, outputs, large))}
        return _Streamer(kernel, stores).run() if stores else None
