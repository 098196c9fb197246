"""Makes each `lw.recur` a plain `lw.for` within its item, since no schedule will plan it."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk


class _Lowering(Rebuilder):
    def visit_recur(self, op: ops.RecurOp) -> Values:
        extent, initial = self.index(op.extents[0]), self.all_values(op.initial)
        return self.b.iterate(op.plans[0].name, 0, extent, lambda at, carried: self.enter(op, [at], carried), initial)


@dataclass(frozen=True)
class LowerRecurrences(KernelPass):
    name = "lower-recurrences"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        return _Lowering(kernel).run() if next(walk(kernel, ops.RecurOp), None) else None
