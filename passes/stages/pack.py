"""Copies an operand of a reduction into the order in which the register tiles read it.

`sum_k a[i, k] * f(b[j, k])` with tiles of 64 along `j` gets an earlier loop
`packed[j // 64, k, j % 64] = f(b[j, k])`, padded to whole tiles, so the hot loop reads one stream and has no masks.
That order would repeat what windows share, so `sum_r f(x[h + r]) * w[o, r]` gets `packed[p] = f(x[p])` instead.
Where a loop's axis asks for the copy, the nest is cut in two there, and each block of that axis packs its own part.

A constant is packed as it is stored, by vectors and not by tiles, so that any tile can read the one copy. The part that
a block packs of it is decoded.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index, ceil_divide, minimum
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.passes.core.analysis import constant_arrays, dependence, enclosing_axes, pairs_rows, within
from lanewise.passes.core.levels import tiles_per_step
from lanewise.passes.core.operands import Places, ReductionOperand, operands_of, packable_by_blocks
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Staging, Window
from lanewise.passes.schedule.apply_schedule import Replanner
from lanewise.passes.schedule.automatic.decisions import plan_statements
from lanewise.passes.tiling.merge_axes import merged_in_place


class _Packer(Staging):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.axes_of, self.constants = dependence(kernel), constant_arrays(kernel)
        self.reduced = {axis for op in walk(kernel, ops.ReduceOp) for axis in op.variables}
        self.plans = {axis: plan for op in walk(kernel, ops.BandOp) for axis, plan in zip(op.variables, op.plans)}
        self.copies: list[ops.LoopOp] = []
        self.kept: list[ops.LoopOp] = []  # The copies that will run once.

    def prepare(self, statement: ops.BandOp) -> None:
        for reduction in within(statement, ops.ReduceOp):
            if wanted := {name for plan in reduction.plans for name in plan.packs}:
                for operand in operands_of(reduction, self.axes_of, self.target.model):
                    if operand.name in wanted and operand.can_pack:
                        self._pack(reduction, operand)

    def visit_loop(self, op: ops.LoopOp) -> None:
        count = max((at + 1 for at, plan in enumerate(op.plans) if plan.packs), default=0)
        if not count:
            return super().visit_loop(op)
        leading = list(zip(op.variables, op.plans, self.all_indices(op.extents)))[:count]
        spans = [tiles_per_step(plan)[0] * plan.tile for _, plan, _ in leading]
        is_parallel = any(plan.parallel for plan in op.plans)
        outer = [
            AxisPlan(f"{plan.name}/{span}" if span > 1 else plan.name, parallel=is_parallel and at + 1 == count)
            for at, (plan, span) in enumerate(zip(op.plans, spans))
        ]
        inner = [
            replace(plan, blocks=plan.blocks[at < count :], parallel=False, packs=())
            for at, plan in enumerate(op.plans)
        ]

        def one_block(steps: list[Index]) -> None:
            for (axis, _, extent), span, step in zip(leading, spans, steps):
                self.windows[axis] = Window(step * span, minimum(span, extent - step * span), minimum(span, extent))
            for reduction, operand in packable_by_blocks(op, self.axes_of, self.target.model):
                if any(operand.name in plan.packs for plan in op.plans):
                    self._pack(reduction, operand)
            windows = [self.window(axis) for axis in op.variables]

            def body(indices: list[Index]) -> None:
                self.enter(op, [window.start + index for window, index in zip(windows, indices)])

            self.b.location = op.location
            self.b.loop(inner, [window.length for window in windows], body)

        self.b.loop(outer, [ceil_divide(extent, span) for (*_, extent), span in zip(leading, spans)], one_block)

    def _pack(self, reduction: ops.ReduceOp, operand: ReductionOperand) -> None:
        if operand.places:
            self._in_array_order(operand, operand.places)
        else:
            self._in_tile_order(reduction, operand)
        if isinstance(last := self.b.block.last_op, ops.LoopOp):
            is_kept = operand.buffer in self.constants and self.windows.keys().isdisjoint(enclosing_axes(reduction))
            (self.kept if is_kept else self.copies).append(last)

    def _in_array_order(self, operand: ReductionOperand, places: Places) -> None:
        load, value, count = places.load, operand.value, self.index(places.count)
        layout = ArrayType.dense(types.dtype_of(value.type), [count])
        scratch = self.b.alloc(Array(f"{operand.name}_packed", layout))

        def fill(at: list[Index]) -> None:
            outer = self.replaced
            offset = at[0] * places.step
            self.replaced = {load.result: lambda: self.b.load(self.values[load.buffer], offset, load.result.type)}
            self.b.store(scratch, layout.offset(at), self.recompute(value, {}))
            self.replaced = outer

        def fetch() -> SSAValue:
            offset = layout.offset([self.index(load.offset // places.step)])
            return self.b.load(scratch, offset, value.type, self.guards(load))

        self.b.loop([AxisPlan("d0")], [count], fill)
        self.replaced[value] = fetch

    def _in_tile_order(self, reduction: ops.ReduceOp, operand: ReductionOperand) -> None:
        axes = [axis for axis in (*enclosing_axes(reduction), *reduction.variables) if axis in operand.axes]
        around = [axis for axis in axes if axis not in reduction.variables]
        vector = next((axis for axis in around if self.plans[axis].lanes > 1), None)
        is_by_vectors = vector is not None and (operand.decoded or operand.buffer in self.constants)
        if vector is None and pairs_rows(reduction):  # Two rows that lie side by side are one load.
            vector = next((a for a in reversed(around) if self.plans[a].tile > 1 and a not in self.reduced), None)
        axes, panel = [axis for axis in axes if axis is not vector], None
        if vector:
            width = self.plans[vector].lanes if is_by_vectors else self.plans[vector].tile
            panel = vector, width, next((at for at, axis in enumerate(axes) if axis in self.reduced), len(axes))
        self.stage(f"{operand.name}_{'decoded' if operand.decoded else 'packed'}", operand.value, axes, panel)

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        plans, extents = [replace(plan, packs=()) for plan in op.plans], self.all_indices(op.extents)
        return self.b.reduce(op.combiner, plans, extents, lambda axes: self.enter(op, axes)[0])


@dataclass(frozen=True)
class Pack(KernelPass):
    name = "pack"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        if not any(plan.packs for op in walk(kernel, ops.BandOp) for plan in op.plans):
            return None
        packer = _Packer(kernel)
        packed = packer.run().kernel(kernel.label, self.name, kernel.target)
        # One kernel may split a row that another leaves whole. They share a form only if they fill it by the same code.
        kept = merged_in_place(packed, [loop for loop in packer.kept if loop.parent]) if packer.kept else []
        return Replanner(packed, plan_statements(packed, [*packer.copies, *kept], {})).run()
