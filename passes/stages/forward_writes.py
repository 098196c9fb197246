"""Carries an element that a recurrence writes to the steps that read it, so that they need not wait for memory.

`range t: h[t] = a[t] * h[t - 1]` becomes `range t, carrying last = h[start - 1]: h[t] = last = a[t] * last`.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops
from lanewise.ir.index import Index
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk

_FARTHEST = 4  # Steps. Each takes a register.

Distances = dict[ops.WriteOp, dict[ops.ReadOp, int]]


def _distances(loop: ops.RangeOp) -> Distances:
    """For the only write to an array, the reads of what it wrote, and how many steps before."""
    (step,), writers = loop.variables, Counter(write.buffer for write in walk(loop, ops.WriteOp))
    sole = {op.buffer: op for op in loop.body.ops if isinstance(op, ops.WriteOp) and writers[op.buffer] == 1}
    found: Distances = {}
    for read in (op for op in loop.body.ops if isinstance(op, ops.ReadOp) and not op.guards):
        write = sole.get(read.buffer)
        if write is None or write.guards or not _moves_with_each_step(write, loop):
            continue
        for distance in range(1, _FARTHEST + 1):
            if tuple(index.substitute({step: step.index - distance}) for index in write.position) == read.position:
                found.setdefault(write, {})[read] = distance
    return found


def _moves_with_each_step(write: ops.WriteOp, loop: ops.RangeOp) -> bool:
    """Whether no two steps write one element, and nothing else in the loop decides which."""
    (step,) = loop.variables
    if any(symbol.owner in loop.body.ops for symbol in write.symbols):
        return False
    slopes = [index.step(step) for index in write.position]
    return all(slope is not None for slope in slopes) and any(slope.static for slope in slopes if slope is not None)


class _Forwarder(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, distances: dict[ops.RangeOp, Distances]) -> None:
        super().__init__(kernel)
        self.distances = distances
        self.forwarded: dict[ops.ReadOp, SSAValue] = {}

    def visit_range(self, op: ops.RangeOp) -> Values:
        distances, own = self.distances[op], len(op.initial)
        start, stop = self.all_indices(op.bounds)
        slots = [(write, age) for write, reads in distances.items() for age in range(1, max(reads.values()) + 1)]

        def body(index: Index, carried: Values) -> Values:
            held = dict(zip(slots, carried[own:]))
            for write, reads in distances.items():
                self.forwarded |= {read: held[write, distance] for read, distance in reads.items()}
            yielded = self.enter(op, [index], carried[:own])
            return [*yielded, *(held[write, age - 1] if age > 1 else self.values[write.value] for write, age in slots)]

        initial = [*self.all_values(op.initial), *(self._written_at(op, write, start - age) for write, age in slots)]
        return self.b.steps(op.label, start, stop, body, initial)[:own]

    def _written_at(self, loop: ops.RangeOp, write: ops.WriteOp, step: Index) -> SSAValue:
        """The element that a step before the first would have written. If the array lacks it, no step reads it."""
        self.indices[loop.variables[0]] = step
        position, shape = self.all_indices(write.position), self.all_indices(write.array.type.shape)
        guards = [guard for index, extent in zip(position, shape) for guard in (index, extent - 1 - index)]
        return self.b.read(self.values[write.buffer], position, guards)

    def visit_read(self, op: ops.ReadOp) -> SSAValue:
        return self.forwarded[op] if op in self.forwarded else super().visit_read(op)


@dataclass(frozen=True)
class ForwardWrites(KernelPass):
    name = "forward-writes"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        loops = [op for body in ops.statement_bodies(kernel) for op in body.ops if isinstance(op, ops.RangeOp)]
        distances = {loop: _distances(loop) for loop in loops}
        return _Forwarder(kernel, distances).run() if any(distances.values()) else None
