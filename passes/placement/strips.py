"""Rewrites each group as a parallel `lw.range` over its tasks, and inside that one over the strips of a task.

`loop i < 1026: t[i] = f(x[i])`, then `loop i < 1024: y[i] = t[i] + t[i + 2]`, in strips of 8, becomes
`range s < 128 parallel: alloc t[10]; loop i < 10: t[i] = f(x[8 * s + i]); loop i < 8: y[8 * s + i] = t[i] + t[i + 2]`.
The nests inside are statements, which the later passes schedule like any others.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.index import ZERO, Index, Var, ceil_divide, minimum, product
from lanewise.ir.index.bounds import larger, smaller
from lanewise.ir.machine_model import LINE, MachineModel
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.passes.core.analysis import extent_of, nominal, slice_of, stride, varying_in
from lanewise.passes.core.rebuild import Rebuilder
from lanewise.passes.placement.regions import Kept, Tiling


class _Partials(NamedTuple):
    """The results of one reduction in each task. The dimensions are the tasks' `axes`, then the member's own."""

    buffer: SSAValue
    axes: list[int]


def _in_memory_order(steps: Sequence[int]) -> list[int]:
    return sorted(range(len(steps)), key=lambda at: -abs(steps[at]))


class _Placer(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, tilings: Sequence[Tiling], by_offset: bool) -> None:
        super().__init__(kernel)
        self.by_offset = by_offset
        self.tiling_of: dict[Operation, Tiling] = {op: tiling for tiling in tilings for op in tiling.group.members}
        self.kept = {buffer: kept for tiling in tilings for buffer, kept in tiling.kept.items()}
        self.partials: dict[ops.ReduceOp, _Partials] = {}
        self.task: list[Index] = []
        self.strips_done = ZERO  # In this task, or 1 for any more.

    def visit(self, op: Operation) -> None:
        tiling = self.tiling_of.get(op)
        if tiling is None:
            super().visit(op)
        elif op is tiling.group.members[-1]:
            self._place(tiling)

    def visit_alloc(self, op: ops.AllocOp) -> SSAValue | None:
        return None if op.result in self.kept else super().visit_alloc(op)

    def _place(self, tiling: Tiling) -> None:
        group, tasks = tiling.group, self.all_indices(tiling.tasks)
        self.b.location = group.members[-1].location
        for member, reductions in group.summed.items():
            self.partials.update((each, self._allocate_partials(tiling, member, each)) for each in reductions)

        def task(number: Index, _: Values) -> None:
            self.task = []
            for count in reversed(tasks[1:]):
                self.task.insert(0, number % count)
                number = number // count
            self.task.insert(0, number)
            self._task(tiling)

        total = product(larger(count, ZERO) for count in tasks)
        if total == 1 and not self.by_offset:  # Outside a range, a decoded panel would count as a constant.
            task(ZERO, ())
        else:
            self.b.steps("task", ZERO, total, task, parallel=tiling.is_parallel and total.hi > 1)
        for member in group.summed:
            super().visit(member)

    def _task(self, tiling: Tiling) -> None:
        group = tiling.group
        self._bind(tiling.tile[:-1], self.task)
        for buffer in group.local:
            self.values[buffer] = self._allocate(ops.array_of(buffer), self.kept[buffer], _cuts_rows(tiling))
        first = self.task[-1] * tiling.steps_per_task
        shared = tiling.same_in_every_strip()
        for member in shared:
            self._compute(tiling, member)
        for member, reductions in group.summed.items():
            if self._accumulates(tiling, reductions):
                self._each_result(tiling, member, lambda each: self.b.identity(each.combiner, each.result.type))

        def strip(number: Index, _: Values = ()) -> None:
            self._bind(tiling.tile[-1:], [number])
            self.strips_done = minimum(number - first, 1)
            for member in group.members:
                if member in group.summed:
                    self._each_result(tiling, member, lambda each: self._part(tiling, each))
                elif member not in shared:
                    self._compute(tiling, member)

        if tiling.steps_per_task == 1:
            return strip(first)
        stop = smaller(first + tiling.steps_per_task, self.index(tiling.counts[-1]))
        self.b.steps(f"{group.axes[-1][0].name}/{tiling.step}", first, stop, strip)

    def _bind(self, tile: Sequence[Index], values: Sequence[Index]) -> None:
        self.indices.update((index.variable, value) for index, value in zip(tile, values) if index.variable)

    def _allocate(self, array: Array, kept: Sequence[Kept], cuts_rows: bool) -> SSAValue:
        layout = array.type
        order = _in_memory_order([nominal(step) for step in layout.strides])
        innermost = next((at for at in reversed(order) if layout.shape[at] != 1), None)
        if not cuts_rows and innermost is not None and kept[innermost].size != layout.shape[innermost]:
            order.sort(key=lambda at: kept[at].size == layout.shape[at])
        blocks = [(block.axis, block.size) for block in layout.blocks]
        shape = list(self.all_indices(each.size for each in kept))
        if not blocks and sum(extent != 1 for extent in shape) > 1:
            row = next(at for at in reversed(order) if shape[at] != 1)
            shape[row] = _pitch(shape[row], layout.itemsize, self.target.model)
        return self.b.alloc(replace(array, type=ArrayType.dense(layout.dtype, shape, order, blocks)))

    def _windows(self, tiling: Tiling, op: ops.BandOp) -> tuple[list[Index], list[Index]]:
        """The start and the length of each axis in this tile."""
        starts, lengths = [], []
        for axis, extent in zip(op.variables, self.all_indices(op.extents)):
            start, length = ZERO, extent
            if span := tiling.spans.get(axis):
                start = larger(self.index(span.first) + self.strips_done * tiling.overlaps.get(axis, 0), ZERO)
                length = smaller(self.index(span.last) + 1, extent) - start
                if length.terms and (width := tiling.width(span)) is not None:
                    length = minimum(length, self.index(width))
            starts.append(start)
            lengths.append(length)
        return starts, lengths

    def _over(self, tiling: Tiling, op: ops.BandOp, body: Callable[[], object]) -> None:
        starts, lengths = self._windows(tiling, op)

        def at(indices: list[Index]) -> None:
            self.indices.update((axis, start + index) for axis, start, index in zip(op.variables, starts, indices))
            body()

        self.b.location = op.location
        self.b.loop(op.plans, lengths, at)

    def _compute(self, tiling: Tiling, member: ops.BandOp) -> None:
        self._over(tiling, member, lambda: self.visit_body(member.body))

    def _position(self, op: ops.AccessOp) -> tuple[Index, ...]:
        kept = self.kept.get(op.buffer)
        return self.all_indices(op.position if kept is None else map(Kept.place, kept, op.position))

    def visit_read(self, op: ops.ReadOp) -> SSAValue:
        buffer, position = self.values[op.buffer], self._position(op)
        if self.by_offset:
            return self.b.load(buffer, ops.array_of(buffer).type.offset(position), op.result.type, self.guards(op))
        return self.b.read(buffer, position, self.guards(op))

    def visit_write(self, op: ops.WriteOp) -> None:
        position, guards = self._position(op), list(self.guards(op))
        for kept, old, index in zip(self.kept.get(op.buffer, ()), op.position, position):
            if kept.first.terms and not varying_in(old):
                guards += (index, self.index(kept.size) - 1 - index)
        buffer, value = self.all_values((op.buffer, op.value))
        if self.by_offset:
            return self.b.store(buffer, ops.array_of(buffer).type.offset(position), value, guards)
        self.b.write(buffer, position, value, guards)

    def _allocate_partials(self, tiling: Tiling, member: ops.BandOp, op: ops.ReduceOp) -> _Partials:
        axes = [at for at, alike in enumerate(tiling.group.axes) if not {*alike}.isdisjoint(op.variables)]
        own, writes = _result_axes(member), tiling.group.statements.writes(member)
        inner = _in_memory_order([sum(stride(write.offset, axis) for write in writes[:1]) for axis in own])
        shape = self.all_indices((*(tiling.tasks[at] for at in axes), *map(extent_of, own)))
        order = [*range(len(axes)), *(len(axes) + at for at in inner)]
        layout = ArrayType.dense(types.dtype_of(op.result.type), [larger(extent, ZERO) for extent in shape], order)
        return _Partials(self.b.alloc(Array("partials", layout, written=True)), axes)

    def _accumulates(self, tiling: Tiling, reductions: Sequence[ops.ReduceOp]) -> bool:
        return tiling.steps_per_task > 1 and len(tiling.tile) - 1 in self.partials[reductions[0]].axes

    def _partial_position(self, op: ops.ReduceOp, parts: Sequence[Index]) -> list[Index]:
        member = op if ops.is_statement(op) else op.parent_op()
        assert isinstance(member, ops.BandOp)
        return [*parts, *(self.indices[axis] for axis in _result_axes(member))]

    def _own_position(self, op: ops.ReduceOp) -> list[Index]:
        return self._partial_position(op, [self.task[at] for at in self.partials[op].axes])

    def _each_result(self, tiling: Tiling, member: ops.BandOp, value: Callable[[ops.ReduceOp], SSAValue]) -> None:
        def write() -> None:
            values = {each: value(each) for each in tiling.group.summed[member]}
            for each, total in values.items():
                self.b.write(self.partials[each].buffer, self._own_position(each), total)

        if isinstance(member, ops.LoopOp):
            self._over(tiling, member, write)
        else:
            write()

    def _part(self, tiling: Tiling, op: ops.ReduceOp) -> SSAValue:
        """The reduction over this tile, combined with that over the task's earlier strips."""
        for source in slice_of(op.result, op if ops.is_statement(op) else op.parent_op() or op)[:-1]:
            self.visit(source)
        starts, lengths = self._windows(tiling, op)
        self.b.location = op.location
        part = self.b.reduce(
            op.combiner, op.plans, lengths, lambda at: self.enter(op, [a + b for a, b in zip(starts, at)])[0]
        )
        if mask := _mask_of(op):
            part = self.b.apply("select", self.b.test(self.guards(mask)), part, self.b.identity(op.combiner, part.type))
        if not self._accumulates(tiling, [op]):
            return part
        return self.b.apply(op.combiner, self.b.read(self.partials[op].buffer, self._own_position(op)), part)

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        if op not in self.partials:
            return super().visit_reduce(op)
        buffer, axes = self.partials[op]
        extents = ops.array_of(buffer).type.shape[: len(axes)]
        plans = [AxisPlan("task")] * len(axes)
        return self.b.reduce(
            op.combiner, plans, extents, lambda at: self.b.read(buffer, self._partial_position(op, at))
        )


def _mask_of(op: ops.ReduceOp) -> ops.TestOp | None:
    """A condition on the axes around it, outside which its result is not used."""
    use = op.result.first_use
    if use is None or not op.result.has_one_use() or function_of(use.operation) != "select" or use.index != 1:
        return None
    condition = use.operation.operands[0]
    if not isinstance(condition.owner, ops.TestOp) or condition.owner.parent is not op.parent:
        return None
    has_data = any(isinstance(symbol.owner, ops.ClampOp) for symbol in condition.owner.symbols)
    return None if has_data else condition.owner


def _pitch(length: Index, itemsize: int, model: MachineModel) -> Index:
    """Long rows start on cache lines, and an odd number of lines apart, so that they do not share the cache's sets."""
    if length.hi * itemsize < model.padded_row_bytes:
        return length
    return (ceil_divide(length, LINE // itemsize) // 2 * 2 + 1) * (LINE // itemsize)


def _cuts_rows(tiling: Tiling) -> bool:
    """Whether the strips run along the contiguous axis of an output. If not, neither do they in scratch."""
    writes = (write for op in tiling.group.exact for write in tiling.group.statements.writes(op))
    return any(
        stride(w.offset, axis) == w.array.type.itemsize
        for w in writes
        if w.buffer not in tiling.kept
        for axis in tiling.group.axes[-1]
    )


def _result_axes(member: ops.BandOp) -> Sequence[Var]:
    return member.variables if isinstance(member, ops.LoopOp) else ()


def placed(kernel: ops.KernelOp, tilings: Sequence[Tiling], by_offset: bool = False) -> Builder:
    """After `apply-layouts`, the stages' indices must become offsets here."""
    return _Placer(kernel, tilings, by_offset).run()
