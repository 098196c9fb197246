"""Copies an operand of a reduction into the order in which the register tiles read it.

`sum_k a[i, k] * f(b[j, k])` with tiles of 64 along `j` gets an earlier loop
`packed[j // 64, k, j % 64] = f(b[j, k])`, padded to whole tiles, so the hot loop reads one stream and has no masks.
That order would repeat what windows share, so `sum_r f(x[h + r]) * w[o, r]` gets `packed[p] = f(x[p])` instead.
Where a loop's axis asks for the copy, it is a stage that is computed at each block of that axis.

A constant is packed as it is stored, by vectors and not by tiles, so that any tile can read the one copy. The part that
a block packs of it is decoded.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from xdsl.ir import SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.passes.core.analysis import constant_arrays, dependence, enclosing_axes, pairs_rows, within, written_in
from lanewise.passes.core.levels import tiles_per_step
from lanewise.passes.core.operands import Places, ReductionOperand, operands_of, packable_by_blocks
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Panel, Staging
from lanewise.passes.placement.groups import Group, Statements
from lanewise.passes.placement.regions import Tiling
from lanewise.passes.placement.strips import placed
from lanewise.passes.schedule.apply_schedule import Replanner
from lanewise.passes.schedule.automatic.decisions import plan_statements
from lanewise.passes.schedule.names import statements_in
from lanewise.passes.tiling.merge_axes import merged_in_place


class _Blocked(NamedTuple):
    """A nest whose leading axes are cut into blocks of these `sizes`, each of which makes its part of the `stages`."""

    consumer: ops.LoopOp
    stages: list[SSAValue]
    sizes: list[int]
    is_parallel: bool

    def tiling(self) -> Tiling:
        consumer = self.consumer
        assert consumer.parent is not None
        statements = Statements(consumer.parent, set())
        stages = tuple(stage for stage in self.stages if stage in statements.users)
        copies = (op for stage in stages for op in statements.writers(stage) if isinstance(op, ops.LoopOp))
        axes = tuple((axis,) for axis in consumer.variables[: len(self.sizes)])
        group = Group(statements, (*copies, consumer), stages, frozenset((consumer,)), axes)
        return Tiling(group, self.sizes[-1], outer_steps=self.sizes[:-1], is_parallel=self.is_parallel)


class _Packer(Staging):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.axes_of, self.constants = dependence(kernel), constant_arrays(kernel)
        self.reduced = {axis for op in walk(kernel, ops.ReduceOp) for axis in op.variables}
        self.plans = {axis: plan for op in walk(kernel, ops.BandOp) for axis, plan in zip(op.variables, op.plans)}
        self.names: set[str] = set()  # Of the copies.
        self.blocked: list[_Blocked] = []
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
        operands = packable_by_blocks(op, self.axes_of, self.target.model)
        wanted = [pair for pair in operands if any(pair[1].name in plan.packs for plan in op.plans)]
        stages = [self._in_tile_order(reduction, operand, is_placed=True) for reduction, operand in wanted]
        plans = [
            replace(plan, blocks=plan.blocks[at < count :], parallel=False, packs=())
            for at, plan in enumerate(op.plans)
        ]

        def body(indices: list[Index]) -> None:
            self.enter(op, indices)

        self.b.location, before = op.location, self.b.block.last_op
        self.b.loop(plans, self.all_indices(op.extents), body)
        if isinstance(consumer := self.b.block.last_op, ops.LoopOp) and consumer is not before:
            sizes = [tiles_per_step(plan)[0] * plan.tile for plan in op.plans[:count]]
            is_parallel = any(plan.parallel for plan in op.plans) and not ops.RangeOp.shares(op)
            self.blocked.append(_Blocked(consumer, stages, sizes, is_parallel))

    def _pack(self, reduction: ops.ReduceOp, operand: ReductionOperand) -> None:
        if operand.places:
            self._in_array_order(operand, operand.places)
        else:
            self._in_tile_order(reduction, operand)
        if isinstance(last := self.b.block.last_op, ops.LoopOp) and operand.buffer in self.constants:
            self.kept.append(last)

    def _in_array_order(self, operand: ReductionOperand, places: Places) -> None:
        load, value, count = places.load, operand.value, self.index(places.count)
        layout = ArrayType.dense(types.dtype_of(value.type), [count])
        self.names.add(name := f"{operand.name}_packed")
        scratch = self.b.alloc(Array(name, layout))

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

    def _in_tile_order(self, reduction: ops.ReduceOp, operand: ReductionOperand, is_placed: bool = False) -> SSAValue:
        axes = [axis for axis in (*enclosing_axes(reduction), *reduction.variables) if axis in operand.axes]
        around = [axis for axis in axes if axis not in reduction.variables]
        vector = next((axis for axis in around if self.plans[axis].lanes > 1), None)
        is_by_vectors = vector is not None and (operand.decoded or operand.buffer in self.constants)
        if vector is None and pairs_rows(reduction):  # Two rows that lie side by side are one load.
            vector = next((a for a in reversed(around) if self.plans[a].tile > 1 and a not in self.reduced), None)
        axes, panel = [axis for axis in axes if axis is not vector], None
        if vector:
            width = self.plans[vector].lanes if is_by_vectors else self.plans[vector].tile
            panel = Panel(vector, width, next((at for at, axis in enumerate(axes) if axis in self.reduced), len(axes)))
        self.names.add(name := f"{operand.name}_{'decoded' if operand.decoded else 'packed'}")
        return self.stage(name, operand.value, axes, panel, by_index=is_placed)

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        plans, extents = [replace(plan, packs=()) for plan in op.plans], self.all_indices(op.extents)
        return self.b.reduce(op.combiner, plans, extents, lambda axes: self.enter(op, axes)[0])


def _is_named(buffer: SSAValue, names: set[str]) -> bool:
    return isinstance(buffer.owner, ops.AllocOp) and buffer.owner.label in names


@dataclass(frozen=True)
class Pack(KernelPass):
    name = "pack"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        if not any(plan.packs for op in walk(kernel, ops.BandOp) for plan in op.plans):
            return None
        packer = _Packer(kernel)
        packed = packer.run().kernel(kernel.label, self.name, kernel.target)
        # One kernel may split a row that another leaves whole. They share a form only if they fill it by the same code.
        if packer.kept:
            merged_in_place(packed, [loop for loop in packer.kept if loop.parent])
        if packer.blocked:
            tilings = [each.tiling() for each in packer.blocked]
            packed = placed(packed, tilings, by_offset=True).kernel(kernel.label, self.name, kernel.target)
        copies = [op for op in statements_in(packed) if any(_is_named(each, packer.names) for each in written_in(op))]
        return Replanner(packed, plan_statements(packed, copies, {})).run()
