"""Turns a `lw.range` whose steps are independent into a `lw.loop`, which can then be lanes and threads.

`range i: range j: y[i, j] = x[j, i]` becomes `loop i, j: y[i, j] = x[j, i]`. A range inside it whose own steps
must run in order becomes a `lw.recur`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Block

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops
from lanewise.ir.index import ZERO, Index
from lanewise.ir.index.bounds import larger
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.ranges.independence import Independence, Nest, counts_of, ranges_around


def _outermost(body: Block, independence: Independence) -> Iterator[ops.RangeOp]:
    for op in body.ops:
        if isinstance(op, ops.RangeOp):
            is_chosen = not next(walk(op, ops.CheckOp), None) and independence.holds(op) and independence.pays(op)
            yield from [op] if is_chosen else _outermost(op.body, independence)


class _Parallelizer(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, independence: Independence, chosen: Sequence[ops.RangeOp]) -> None:
        super().__init__(kernel)
        self.independence, self.chosen = independence, set(chosen)
        self.opened: dict[Nest, list[Index]] = {}  # The loops whose axes are in a band around them.

    def visit_loop(self, op: ops.LoopOp) -> None:
        if op in self.opened:
            self.enter(op, self.opened[op])
        else:
            super().visit_loop(op)

    def visit_range(self, op: ops.RangeOp) -> Values:
        if self.chosen.isdisjoint((op, *ranges_around(op))):
            return super().visit_range(op)
        start, initial = self.index(op.start), self.all_values(op.initial)
        if op in self.opened:
            self.enter(op, [start + self.opened[op][0]], initial)
        elif self.independence.holds(op):
            self._band(self.independence.merging(op))
        else:
            (count,) = self._extents(op)
            return self.b.recur(AxisPlan(op.label), count, lambda at, held: self.enter(op, [start + at], held), initial)
        return initial

    def _extents(self, op: Nest) -> list[Index]:
        return [larger(self.index(count), ZERO) for count in counts_of(op)]

    def _band(self, loops: Sequence[Nest]) -> None:
        def body(indices: list[Index]) -> None:
            remaining = iter(indices)
            self.opened |= {loop: [next(remaining) for _ in loop.variables] for loop in loops}
            self.visit(loops[0])

        plans = [AxisPlan(axis.name) for loop in loops for axis in loop.variables]
        self.b.loop(plans, [extent for loop in loops for extent in self._extents(loop)], body)


@dataclass(frozen=True)
class ParallelizeRanges(KernelPass):
    name = "parallelize-ranges"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        independence = Independence(kernel)
        chosen = list(_outermost(kernel.body, independence))
        for op in chosen:
            independence.privatize(op)
        return _Parallelizer(kernel, independence, chosen).run() if chosen else None
