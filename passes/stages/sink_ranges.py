"""Moves a `lw.range` or a `lw.recur` inside the axes whose recurrences are independent.

`range t: loop i: y[i, t] = y[i, t - 1] + x[i, t]` becomes `loop i: recur t: y[i, t] = y[i, t - 1] + x[i, t]`. The rows
can then be lanes and threads, and keep their state in registers. A step over long contiguous rows stays outside them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops
from lanewise.ir.index import ZERO, Index, Var
from lanewise.ir.index.bounds import larger
from lanewise.ir.plan import AxisPlan
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import extent_of, nominal, stride, volume, written_in
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.placement.fuse import only_copies_to_arguments, shared_dimension

_Steps = ops.RangeOp | ops.RecurOp


class _Interchange(NamedTuple):
    """`outer` axes of the `loop` go around the steps, and `inner` ones stay inside them."""

    loop: ops.LoopOp | None
    outer: list[Var]
    inner: list[Var]


def _interchange(op: _Steps, target: Target) -> _Interchange | None:
    nests = [inner for inner in walk(op) if inner.regions]
    if len(nests) > 1 or any(isinstance(each, ops.CheckOp | ops.ClampOp) for each in op.body.ops):
        return None
    if next(walk(op, ops.AllocOp), None):
        return None
    if not nests:
        return _Interchange(None, [], []) if isinstance(op, ops.RangeOp) else None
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
    outer = free if target.is_gpu else _worth_moving(accesses, step, moving, free, target)
    inner = [axis for axis in moving if axis not in outer]
    if moving and (not outer or (inner and target.is_gpu)):
        return None
    return _Interchange(loop, outer, inner)


def _worth_moving(
    accesses: Sequence[ops.AccessOp], step: Var, axes: list[Var], free: list[Var], target: Target
) -> list[Var]:
    """Those that the largest stream crosses in longer strides than the steps, or all if what is left is short."""
    streams = (access for access in accesses if {step} < access.offset.variables & {step, *axes})
    largest = max(streams, key=lambda access: nominal(access.array.type.nbytes), default=None)
    if largest is None:
        return free if free == axes else []
    outer = [axis for axis in free if abs(stride(largest.offset, axis)) > abs(stride(largest.offset, step))]
    row = volume(extent_of(axis) for axis in axes if axis not in outer) * largest.array.type.itemsize
    return free if free == axes and row <= target.model.carried_row_bytes else outer


class _Sinker(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, plans: dict[_Steps, _Interchange]) -> None:
        super().__init__(kernel)
        self.plans = plans
        self.sunk: dict[ops.LoopOp | None, list[Var]] = {plan.loop: plan.inner for plan in plans.values()}

    def visit_range(self, op: ops.RangeOp) -> Values:
        return self._sink(op) if op in self.plans else super().visit_range(op)

    def visit_recur(self, op: ops.RecurOp) -> Values:
        return self._sink(op) if op in self.plans else super().visit_recur(op)

    def _sink(self, op: _Steps) -> Values:
        loop, outer, _ = self.plans[op]
        self.indices.update((axis, axis.first) for axis in (loop.variables if loop else ()))
        if not outer:
            return self._steps(op)

        def body(indices: list[Index]) -> None:
            self.indices.update(zip(outer, indices))
            self._steps(op)

        self.b.loop([AxisPlan(axis.name) for axis in outer], self.all_indices(map(extent_of, outer)), body)
        return ()

    def _steps(self, op: _Steps) -> Values:
        (step,) = op.variables
        start, stop = self.all_indices((step.first, step.last + 1))
        count, initial = larger(stop - start, ZERO), self.all_values(op.initial)
        return self.b.recur(AxisPlan(step.name), count, lambda at, held: self.enter(op, [start + at], held), initial)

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


@dataclass(frozen=True)
class SinkRanges(KernelPass):
    name = "sink-ranges"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        plans = {op: plan for op in walk(kernel, _Steps) if (plan := _interchange(op, kernel.target))}
        return _Sinker(kernel, plans).run() if plans else None
