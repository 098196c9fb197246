"""Carries an element that a recurrence writes to the steps that read it, so that they need not wait for memory.

`range t: h[t] = a[t] * h[t - 1]` becomes `range t, carrying last = h[start - 1]: h[t] = last = a[t] * last`.
An element that every step of a `lw.recur` updates is carried too, and is written once, after the last.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops
from lanewise.ir.index import LARGEST, ZERO, Index, Var
from lanewise.ir.machine_model import MachineModel
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk

_Loop = ops.RangeOp | ops.RecurOp
Distances = dict[ops.WriteOp, dict[ops.ReadOp, int]]


def _distances(loop: _Loop, model: MachineModel) -> Distances:
    """For the only write to an array, the reads of what it wrote, and how many steps before."""
    (step,), writers = loop.variables, Counter(write.buffer for write in walk(loop, ops.WriteOp))
    sole = {op.buffer: op for op in loop.body.ops if isinstance(op, ops.WriteOp) and writers[op.buffer] == 1}
    found: Distances = {}
    for read in (op for op in loop.body.ops if isinstance(op, ops.ReadOp) and not op.guards):
        write = sole.get(read.buffer)
        if write is None or write.guards:
            continue
        if read.is_before_in_block(write) and _reads_last_step(read, write, loop):
            found.setdefault(write, {})[read] = 1
        if not _moves_with_each_step(write, loop):
            continue
        for distance in range(1, model.forwarded_steps + 1):
            if tuple(index.substitute({step: step.index - distance}) for index in write.position) == read.position:
                found.setdefault(write, {})[read] = distance
    return found


def _reads_last_step(read: ops.ReadOp, write: ops.WriteOp, loop: _Loop) -> bool:
    """Odd and even steps are compared apart, since an array that is carried alternates between two copies."""
    (step,), pair = loop.variables, Var("pair", -LARGEST // 4, LARGEST // 4).index * 2
    return not any(symbol.owner in loop.body.ops for symbol in write.symbols) and all(
        mine.substitute({step: now}) == theirs.substitute({step: now - 1})
        for now in (pair, pair + 1)
        for mine, theirs in zip(read.position, write.position)
    )


def _stays(write: ops.WriteOp, loop: _Loop) -> bool:
    return isinstance(loop, ops.RecurOp) and loop.variables[0].value not in write.symbols


def _moves_with_each_step(write: ops.WriteOp, loop: _Loop) -> bool:
    """Whether no two steps write one element, and nothing else in the loop decides which."""
    (step,) = loop.variables
    if any(symbol.owner in loop.body.ops for symbol in write.symbols):
        return False
    slopes = [index.step(step) for index in write.position]
    return all(slope is not None for slope in slopes) and any(slope.static for slope in slopes if slope is not None)


class _Forwarder(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, distances: dict[_Loop, Distances]) -> None:
        super().__init__(kernel)
        self.distances = distances
        self.forwarded: dict[ops.ReadOp, SSAValue] = {}
        self.waiting: set[ops.WriteOp] = set()

    def visit_range(self, op: ops.RangeOp) -> Values:
        start, stop = self.all_indices(op.bounds)
        return self._carry(op, start, stop, partial(self.b.steps, op.label, start, stop))

    def visit_recur(self, op: ops.RecurOp) -> Values:
        extent = self.index(op.extents[0])
        return self._carry(op, ZERO, extent, partial(self.b.recur, op.plans[0], extent))

    def _carry(self, op: _Loop, start: Index, stop: Index, build: Callable[..., Values]) -> Values:
        distances, own = self.distances[op], len(op.initial)
        still_read = {read.buffer for read in walk(op, ops.ReadOp) if not any(read in d for d in distances.values())}
        self.waiting.update(write for write in distances if _stays(write, op) and write.buffer not in still_read)
        slots = [(write, age) for write, reads in distances.items() for age in range(1, max(reads.values()) + 1)]

        def body(index: Index, carried: Values) -> Values:
            held = dict(zip(slots, carried[own:]))
            for write, reads in distances.items():
                self.forwarded |= {read: held[write, distance] for read, distance in reads.items()}
            yielded = self.enter(op, [index], carried[:own])
            return [*yielded, *(held[write, age - 1] if age > 1 else self.values[write.value] for write, age in slots)]

        initial = [*self.all_values(op.initial), *(self._written_at(op, write, start - age) for write, age in slots)]
        results = build(body, initial)
        for (write, _), value in zip(slots, results[own:]):
            if write in self.waiting:
                self.b.write(self.values[write.buffer], self.all_indices(write.position), value, [stop - start - 1])
        return results[:own]

    def _written_at(self, loop: _Loop, write: ops.WriteOp, step: Index) -> SSAValue:
        """The element that a step before the first would have written. If the array lacks it, no step reads it."""
        self.indices[loop.variables[0]] = step
        position, shape = self.all_indices(write.position), self.all_indices(write.array.type.shape)
        guards = [guard for index, extent in zip(position, shape) for guard in (index, extent - 1 - index)]
        return self.b.read(self.values[write.buffer], position, guards)

    def visit_read(self, op: ops.ReadOp) -> SSAValue:
        return self.forwarded[op] if op in self.forwarded else super().visit_read(op)

    def visit_write(self, op: ops.WriteOp) -> None:
        if op not in self.waiting:
            super().visit_write(op)


@dataclass(frozen=True)
class ForwardWrites(KernelPass):
    name = "forward-writes"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        distances = {loop: _distances(loop, kernel.target.model) for loop in walk(kernel, _Loop)}
        return _Forwarder(kernel, distances).run() if any(distances.values()) else None
