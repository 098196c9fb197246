"""Gives a long reduction inside another its own statement, where many items can share it."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.index import Index, product
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.gpu.statements import Scratch, Statement, StatementRebuilder, flatten
from lanewise.passes.gpu.tiling import is_worth_sharing

_SMALL_SCRATCH = 2**16  # In elements.


class Lifter(StatementRebuilder):
    def rebuild(self, statement: Statement) -> None:
        for reduction in statement.reductions:
            self._lift_from(statement, [statement.loop, reduction])
        self.visit(statement.loop)

    def _lift_from(self, statement: Statement, around: list[ops.BandOp]) -> None:
        for op in around[-1].body.ops:
            if isinstance(op, ops.ReduceOp):
                self._lift_from(statement, [*around, op])
                if self._pays(op, around):
                    self._lift(statement, op, around)

    def _pays(self, op: ops.ReduceOp, around: list[ops.BandOp]) -> bool:
        """Scratch must be small, or no larger than an array that the reduction reads anyway."""
        axes = {axis for band in around for axis in band.variables}
        extents = [extent for band in around for extent in band.extents]
        if not is_worth_sharing(op) or any(extent.variables & axes for extent in extents):
            return False
        varying = {axis for axis in axes if axis.hi > 0}
        return product(extents).hi <= _SMALL_SCRATCH or any(
            varying <= load.offset.variables for load in walk(op, ops.LoadOp)
        )

    def _lift(self, statement: Statement, op: ops.ReduceOp, around: list[ops.BandOp]) -> None:
        axes = [axis for band in around for axis in band.variables]
        extents = self.all_indices(extent for band in around for extent in band.extents)
        scratch = Scratch(self.b, "lifted", op.result.type, product(extents))

        def body(indices: list[Index]) -> None:
            self.indices.update(zip(axes, indices))
            self.visit_sources(statement, op)
            scratch.store(flatten(indices, extents), self.visit_reduce(op))

        self.b.loop([plan for band in around for plan in band.plans], extents, body)
        self.replaced[op] = lambda: scratch.load(flatten([self.indices[axis] for axis in axes], extents))


@dataclass(frozen=True)
class UnnestReductions(KernelPass):
    """`max_i(sum_j(x[i, j]))` becomes `for i: t[i] = sum_j(x[i, j])`, then `max_i(t[i])`."""

    name = "unnest-reductions"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        nested = any(next(walk(op, ops.ReduceOp), None) for op in walk(kernel, ops.ReduceOp))
        return Lifter(kernel).run() if nested else None
