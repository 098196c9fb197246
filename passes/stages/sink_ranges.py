"""Moves a `lw.range` inside the axes whose recurrences are independent, and keeps their state in registers.

`range t: loop i: y[i, t] = y[i, t - 1] + x[i, t]` becomes
`loop i: recur t carry(s = y[i, 0]): s += x[i, t]; y[i, t] = s`. The rows can then be lanes and threads, and each is
read once from end to end. A step that already covers long contiguous rows stays outside them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops
from lanewise.ir.index import Index, Var
from lanewise.ir.index.bounds import larger
from lanewise.ir.machine_model import LINE
from lanewise.ir.plan import AxisPlan
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import extent_of, follows_data, nominal, stride, volume, written_in
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.stages.fuse import only_copies_to_arguments, shared_dimension
from lanewise.passes.stages.lower_folds import recur

# A step's row of at most this many bytes stays in registers.
_SHORT_ROW = 4 * LINE


class _Interchange(NamedTuple):
    """`outer` axes of the `loop` go around the steps, and `inner` ones stay inside them."""

    loop: ops.LoopOp | None
    outer: list[Var]
    inner: list[Var]


def _interchange(op: ops.RangeOp, target: Target) -> _Interchange | None:
    nests = [inner for inner in walk(op) if inner.regions]
    if len(nests) > 1 or any(isinstance(each, ops.CheckOp | ops.ClampOp) for each in op.body.ops):
        return None
    if next(walk(op, ops.AllocOp), None):
        return None
    if not nests:
        return _Interchange(None, [], []) if target.is_gpu or _forwarded(op) else None
    loop, step, written = nests[0], op.variables[0], written_in(op)
    if not isinstance(loop, ops.LoopOp) or op.results or only_copies_to_arguments(loop):
        return None
    if any(step in extent.variables for extent in loop.extents):
        return None
    accesses = list(walk(op, ops.AccessOp))
    groups = [[access for access in accesses if access.buffer is buffer] for buffer in written]
    moving = [axis for axis in loop.variables if extent_of(axis) != 1]
    free = [axis for axis in moving if all(shared_dimension(group, {axis}) is not None for group in groups)]
    if any(access.parent is op.body for group in groups for access in group):
        return None
    outer = free if target.is_gpu else _worth_moving(accesses, step, moving, free)
    inner = [axis for axis in moving if axis not in outer]
    if moving and (not outer or (inner and target.is_gpu)):
        return None
    return _Interchange(loop, outer, inner)


def _worth_moving(accesses: Sequence[ops.AccessOp], step: Var, axes: list[Var], free: list[Var]) -> list[Var]:
    """Those that the largest stream crosses in longer strides than the steps, or all if what is left is short."""
    streams = (access for access in accesses if {step} < access.offset.variables & {step, *axes})
    largest = max(streams, key=lambda access: nominal(access.array.type.nbytes), default=None)
    if largest is None:
        return free if free == axes else []
    outer = [axis for axis in free if abs(stride(largest.offset, axis)) > abs(stride(largest.offset, step))]
    row = volume(extent_of(axis) for axis in axes if axis not in outer) * largest.array.type.itemsize
    return free if free == axes and row <= _SHORT_ROW else outer


def _forwarded(op: ops.RangeOp) -> dict[ops.ReadOp, ops.WriteOp]:
    """The reads of what the step before has just written."""
    step, accesses = op.variables[0], list(walk(op, ops.AccessOp))
    found = {}
    for write in walk(op, ops.WriteOp):
        same = [access for access in accesses if access.buffer is write.buffer]
        if write.guards or follows_data(write) or sum(not access.results for access in same) > 1:
            continue
        before = tuple(index.substitute({step: step.index - 1}) for index in write.position)
        for read in same[: same.index(write)]:
            if isinstance(read, ops.ReadOp) and read.position == before and not read.guards:
                found[read] = write
    return found


class _Sinker(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, plans: dict[ops.RangeOp, _Interchange]) -> None:
        super().__init__(kernel)
        self.plans = plans
        self.replaced: dict[Operation, SSAValue | None] = {}  # Reads that are carried, and writes that wait.
        self.sunk: dict[ops.LoopOp | None, list[Var]] = {plan.loop: plan.inner for plan in plans.values()}

    def visit_range(self, op: ops.RangeOp) -> Values:
        if op not in self.plans:
            return super().visit_range(op)
        loop, outer, _ = self.plans[op]
        self.indices.update((axis, axis.first) for axis in (loop.variables if loop else ()))
        if not outer:
            return self._steps(op)

        def body(indices: list[Index]) -> None:
            self.indices.update(zip(outer, indices))
            self._steps(op)

        self.b.loop([AxisPlan(axis.name) for axis in outer], self.all_indices(map(extent_of, outer)), body)
        return ()

    def _steps(self, op: ops.RangeOp) -> Values:
        (step,), (start, stop), own = op.variables, self.all_indices(op.bounds), len(op.results)
        forwarded = {} if self.plans[op].inner else _forwarded(op)
        others = {read.buffer for read in walk(op, ops.ReadOp) if read not in forwarded}
        waiting = [w for w in forwarded.values() if w.buffer not in others and step.value not in w.symbols]
        runs = (stop - start - 1,)

        def body(at: Index, carried: Values) -> Values:
            self.replaced.update(zip(forwarded, carried[own:]))
            yielded = self.enter(op, [start + at], carried[:own])
            return [*yielded, *(self.values[write.value] for write in forwarded.values())]

        self.replaced.update(dict.fromkeys(waiting))
        self.indices[step] = start
        first = [self.b.read(self.values[read.buffer], self.all_indices(read.position), runs) for read in forwarded]
        initial = [*self.all_values(op.initial), *first]
        results = recur(self.b, self.target, op.label, larger(stop - start, Index.of(0)), body, initial)
        for write, value in dict(zip(forwarded.values(), results[own:])).items():
            if write in waiting:
                self.b.write(self.values[write.buffer], self.all_indices(write.position), value, runs)
        return results[:own]

    def visit_loop(self, op: ops.LoopOp) -> None:
        if op not in self.sunk:
            return super().visit_loop(op)
        inner = self.sunk[op]

        def body(indices: list[Index]) -> None:
            self.indices.update(zip(inner, indices))
            self.visit_body(op.body)

        if inner:
            self.b.loop([AxisPlan(axis.name) for axis in inner], self.all_indices(map(extent_of, inner)), body)
        else:
            body([])

    def visit_read(self, op: ops.ReadOp) -> SSAValue:
        return self.replaced.get(op) or super().visit_read(op)

    def visit_write(self, op: ops.WriteOp) -> None:
        if op not in self.replaced:
            super().visit_write(op)


@dataclass(frozen=True)
class SinkRanges(KernelPass):
    name = "sink-ranges"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        ranges = (op for body in ops.statement_bodies(kernel) for op in body.ops if isinstance(op, ops.RangeOp))
        plans = {op: plan for op in ranges if (plan := _interchange(op, kernel.target))}
        return _Sinker(kernel, plans).run() if plans else None
