"""Computes a reduction once, in an earlier statement, if the loops around it would repeat it.

`for i: for j: f(sum_k b[k, j])` becomes `for j: t[j] = sum_k b[k, j]`, then `for i: for j: f(t[j])`.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

from xdsl.dialects.builtin import i1

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.index import Var
from lanewise.passes.core.analysis import constant_arrays, dependence, enclosing_axes, read_in, stride, volume, within
from lanewise.passes.core.operands import reuse_of
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Staging, can_stage, statement_of


class _Lifter(Staging):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.axes_of, self.constants = dependence(kernel), constant_arrays(kernel)
        self.repeated = [op for op in walk(kernel, ops.ReduceOp) if not ops.is_statement(op) and self._pays(op)]

    def _pays(self, op: ops.ReduceOp) -> bool:
        axes, reads = self.axes_of[op.result], read_in(op)
        precomputable = reads and reads <= self.constants and reads != read_in(statement_of(op))
        if op.result.type == i1 or not (precomputable or reuse_of(op, axes) > 1):
            return False
        # A short sum that only the outermost loops repeat would need a table as large as a slice of the result.
        looping = [axis in axes for axis in _in_memory_order(op) if axis.hi > 0]
        is_direct = op.parent_op() is statement_of(op)
        is_short = volume(op.extents) <= self.target.model.repeated_terms
        if is_direct and is_short and sum(looping) > 1 and looping == sorted(looping):
            return False
        return can_stage(op.result, axes)

    def prepare(self, statement: ops.BandOp) -> None:
        for op in reversed(self.repeated):
            if statement.is_ancestor(op):
                self.stage(
                    "sums", op.result, [axis for axis in _in_memory_order(op) if axis in self.axes_of[op.result]]
                )


def _in_memory_order(op: ops.ReduceOp) -> list[Var]:
    """The axes around a reduction, laid out as its statement's result is, with the reduced ones outermost."""
    offsets = [store.offset for store in within(statement_of(op), ops.StoreOp)][:1]
    return sorted(enclosing_axes(op), key=lambda axis: -(sum(abs(stride(at, axis)) for at in offsets) or math.inf))


@dataclass(frozen=True)
class LiftReductions(KernelPass):
    name = "lift-reductions"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        lifter = _Lifter(kernel)
        return lifter.run() if lifter.repeated else None


@dataclass(frozen=True)
class LiftTotals(LiftReductions):
    """Runs again for the totals of the parts that `split-reductions` makes."""

    name = "lift-totals"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        nested = (op.parent for op in walk(kernel, ops.ReduceOp) if not ops.is_statement(op))
        return super().rewrite(kernel) if any(count > 1 for count in Counter(nested).values()) else None
