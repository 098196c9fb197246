"""Computes one triangle of a symmetric contraction, such as `a.T @ a`, and reads the other from it.

`for i, j: y[i, j] = sum_k f(i, k) * f(j, k)` becomes `for i, j: t[i, j] = where(j <= i, sum_k ..., 0)`, which
`narrow-loops` halves, and then `for i, j: y[i, j] = where(j <= i, t[i, j], t[j, i])`.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import operands_if
from lanewise.ir.index import Index, Var
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.passes.core.analysis import dependence, extent_of, volume, written_in
from lanewise.passes.core.formulas import formula
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Staging, can_stage


def _may_be_symmetric(op: ops.ReduceOp) -> bool:
    """A quick test: whether a loop nest sums products of two different reads of one array."""
    loop = op.parent_op()
    if op.combiner != "addf" or not isinstance(loop, ops.LoopOp) or not ops.is_statement(loop):
        return False
    buffers = [read.buffer for read in walk(op, ops.ReadOp)]
    return bool(operands_if(op.yielded[0], "mulf")) and len(set(buffers)) < len(buffers)


class _Mirror(Staging):
    def __init__(self, kernel: ops.KernelOp, candidates: list[ops.ReduceOp]) -> None:
        super().__init__(kernel)
        self.axes_of = dependence(kernel)
        self.sides = {op: sides for op in candidates if (sides := self._sides(op))}

    def _sides(self, op: ops.ReduceOp) -> tuple[Var, Var] | None:
        """The two axes that can change places, if that pays."""
        left, right = operands_if(op.yielded[0], "mulf")
        rows, columns = self.axes_of[left] - self.axes_of[right], self.axes_of[right] - self.axes_of[left]
        if len(rows) != 1 or len(columns) != 1 or not (rows | columns) <= self.axes_of[op.result]:
            return None
        (row,), (column,), model = rows, columns, self.target.model
        side, terms = volume([extent_of(row)]), volume(op.extents)
        if side < model.mirrored_side or terms < model.mirrored_terms or not self._takes_little_room(op, side, terms):
            return None
        if formula(left, [row]) != formula(right, [column]) or not can_stage(op.result, self.axes_of[op.result]):
            return None
        return (row, column) if row.serial < column.serial else (column, row)

    def _takes_little_room(self, op: ops.ReduceOp, side: int, terms: int) -> bool:
        """The triangle cannot be made in strips, so the kernel's own arrays must be about as large."""
        loop = op.parent_op()
        assert isinstance(loop, ops.LoopOp)
        if not any(isinstance(buffer.owner, ops.AllocOp) for buffer in written_in(loop)):
            return True
        is_static = not any(extent.terms for extent in (*loop.extents, *op.extents))
        return is_static and side <= terms

    def prepare(self, statement: ops.BandOp) -> None:
        for op in statement.body.ops:
            if isinstance(op, ops.ReduceOp) and op in self.sides:
                self._mirror(statement, op, *self.sides[op])

    def _mirror(self, statement: ops.BandOp, op: ops.ReduceOp, row: Var, column: Var) -> None:
        b, batch = self.b, [axis for axis in statement.variables if axis in self.axes_of[op.result] - {row, column}]
        axes = [*batch, row, column]
        layout = ArrayType.dense(types.dtype_of(op.result.type), self.all_indices(map(extent_of, axes)))
        triangle = b.alloc(Array("triangle", layout))

        def fill(at: list[Index]) -> None:
            total = self.recompute(op.result, dict(zip(axes, at)))
            b.write(triangle, at, b.apply("select", b.test([at[-2] - at[-1]]), total, 0.0))

        def fetch() -> SSAValue:
            *outer, i, j = (self.indices[axis] for axis in axes)
            return b.apply(
                "select", b.test([i - j]), b.read(triangle, [*outer, i, j]), b.read(triangle, [*outer, j, i])
            )

        b.loop([AxisPlan(axis.name) for axis in axes], layout.shape, fill)
        self.replaced[op.result] = fetch


@dataclass(frozen=True)
class MirrorProducts(KernelPass):
    name = "mirror-products"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        candidates = [op for op in walk(kernel, ops.ReduceOp) if _may_be_symmetric(op)]
        mirror = _Mirror(kernel, candidates) if candidates else None
        return mirror.run() if mirror and mirror.sides else None
