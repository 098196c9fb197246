"""Sums over the terms of a reduction that lie inside, or outside, its guards.

They are built as one reduction for each guarded axis, around one over all the other axes. Each level then
depends on fewer loops than the one around it, so `lift-reductions` makes small tables of all but the outermost.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.index import Index, Var
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core.analysis import extent_of, stride
from lanewise.passes.core.rebuild import Rebuilder, walk

Position = dict[Var, Index]


class BorderSums:
    def __init__(self, rebuilder: Rebuilder, op: ops.ReduceOp, guards: Sequence[Index]) -> None:
        self.rebuilder, self.op, self.guards = rebuilder, op, guards
        offsets = [access.offset for access in walk(op, ops.AccessOp) if access.guards]
        guarded = {axis for guard in guards for axis in guard.variables}
        # The axis with the shortest stride is the one that a register tile is likely to run along.
        self.taps = sorted(
            (axis for axis in op.variables if axis in guarded),
            key=lambda axis: sum(abs(stride(offset, axis)) for offset in offsets),
        )
        self.rows = [axis for axis in op.variables if axis not in guarded]

    def over(self, axes: Sequence[Var], at: Position, term: Callable[[Position], SSAValue]) -> SSAValue:
        if not axes:
            return term(at)
        return self.rebuilder.b.reduce(
            self.op.combiner,
            [AxisPlan(axis.name) for axis in axes],
            self.rebuilder.all_indices(map(extent_of, axes)),
            lambda indices: term(at | dict(zip(axes, indices))),
        )

    def inside(self, per_tap: Callable[[Position], SSAValue], at: Position | None = None) -> SSAValue:
        """The sum of `per_tap` over the guarded axes, where all guards hold."""
        at = at or {}
        if len(at) == len(self.taps):
            return per_tap(at)
        return self.over([self.taps[len(at)]], at, lambda at: self._choose(at, self.inside(per_tap, at), None))

    def outside(self, per_tap: Callable[[Position], SSAValue], at: Position | None = None) -> SSAValue:
        """The same, where a guard fails."""

        def level(at: Position) -> SSAValue:
            deeper = self.outside(per_tap, at) if len(at) < len(self.taps) else None
            return self._choose(at, deeper, self.over(self.taps[len(at) :], at, per_tap))

        return self.over([self.taps[len(at or {})]], at or {}, level)

    def _choose(self, at: Position, if_inside: SSAValue | None, if_outside: SSAValue | None) -> SSAValue:
        """By the guards that the last axis of `at` completes. A missing value is zero."""
        b, newest, open_axes = self.rebuilder.b, self.taps[len(at) - 1], self.taps[len(at) :]
        guards = [g for g in self.guards if newest in g.variables and g.variables.isdisjoint(open_axes)]
        holds = b.test([guard.substitute(self.rebuilder.indices | at) for guard in guards])
        zero = b.constant(0, self.op.result.type)
        return b.apply("select", holds, if_inside or zero, if_outside or zero)
