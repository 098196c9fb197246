"""Moves part of a statement into an earlier statement that leaves it in scratch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import ZERO, Index, Var, ceil_divide
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.passes.core.analysis import extent_of, is_private, read_in, slice_of, varying_in, written_in
from lanewise.passes.core.edges import EdgeGuarding


def statement_of(op: Operation) -> Operation:
    parent = op.parent_op()
    return op if parent is None or ops.is_statement(op) else statement_of(parent)


def can_stage(value: SSAValue, axes: Sequence[Var] | frozenset[Var]) -> bool:
    """Whether `value` can be computed for all of `axes` before its statement starts."""
    if not isinstance(value.owner, Operation):
        return False
    statement = statement_of(value.owner)
    sources, changing = slice_of(value, statement), written_in(statement)
    return (
        not any(ops.has_effects(op) for op in sources)
        and not any(buffer in changing or is_private(buffer) for op in sources for buffer in read_in(op))
        and not any(varying_in(axis.last) for axis in axes)
    )


class Window(NamedTuple):
    """The iterations of an axis that are staged together. Scratch has room for `most` of them."""

    start: Index
    length: Index
    most: Index


class Staging(EdgeGuarding):
    """`prepare` runs before each statement. It may build earlier ones, and list values in `replaced`.

    A pass that runs before `apply-layouts` reaches scratch `by_index`, and a later one by its offset.
    """

    by_index = False

    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.replaced: dict[SSAValue, Callable[[], SSAValue]] = {}
        self.windows: dict[Var, Window] = {}

    def prepare(self, statement: ops.BandOp) -> None:
        pass

    def visit(self, op: Operation) -> None:
        if isinstance(op, ops.BandOp) and ops.is_statement(op):
            self.b.location = op.location
            self.prepare(op)
        if op.results and (replacement := self.replaced.get(op.results[0])):
            self.b.location = op.location
            self.values[op.results[0]] = replacement()
        else:
            super().visit(op)

    def recompute(self, value: SSAValue, at: Mapping[Var, Index], scope: Operation | None = None) -> SSAValue:
        """`value` for other indices. What stands outside `scope`, by default its statement, is already built."""
        if not isinstance(value.owner, Operation):
            return self.values[value]
        outer = self.values, self.indices
        self.values, self.indices = dict(self.values), {**self.indices, **at}
        for op in slice_of(value, scope or statement_of(value.owner)):
            if ops.is_statement(op):
                super().visit(op)
            else:
                self.visit(op)
        result = self.values[value]
        self.values, self.indices = outer
        return result

    def window(self, axis: Var) -> Window:
        extent = self.index(extent_of(axis))
        return self.windows.get(axis, Window(ZERO, extent, extent))

    def stage(self, name: str, value: SSAValue, axes: Sequence[Var], panel: tuple[Var, int, int] | None = None) -> None:
        """Stores `value` for the windows of `axes`, in that order, and reads it from there.

        A `panel` (axis, width, position) puts runs of `width` innermost and the axis over runs at that position.
        """
        axes = list(axes)
        windows = {axis: self.window(axis) for axis in ([*axes, panel[0]] if panel else axes)}
        extents, shape = [windows[axis].length for axis in axes], [windows[axis].most for axis in axes]
        names = [axis.name for axis in axes]
        if panel:
            tiled, width, at = panel
            names[at:] = [f"{tiled.name}/{width}", *names[at:], tiled.name]
            for sizes, whole in ((extents, windows[tiled].length), (shape, windows[tiled].most)):
                sizes[at:] = [ceil_divide(whole, width), *sizes[at:], Index.of(width)]
        layout = ArrayType.dense(types.dtype_of(value.type), shape)
        scratch = self.b.alloc(Array(name, layout))

        def fill(position: list[Index]) -> None:
            inside = dict(zip(axes, position))
            if panel:
                inside = dict(zip(axes, position[:at] + position[at + 1 : -1]))
                inside[tiled] = position[at] * width + position[-1]
            indices = {axis: windows[axis].start + index for axis, index in inside.items()}
            edges = {tiled: self.index(tiled.last) - indices[tiled]} if panel else {}
            with self.overrunning(edges):
                element = self.recompute(value, indices)
                if self.by_index:
                    return self.b.write(scratch, position, element)
                self.b.store(scratch, layout.offset(position), element)

        def fetch() -> SSAValue:
            position = [self.indices[axis] - windows[axis].start for axis in axes]
            if panel:
                along = self.indices[tiled] - windows[tiled].start
                position[at:] = [along // width, *position[at:], along % width]
            if self.by_index:
                return self.b.read(scratch, position)
            return self.b.load(scratch, layout.offset(position), value.type)

        if extents:
            self.b.loop([AxisPlan(name) for name in names], extents, fill)
        else:
            fill([])
        self.replaced[value] = fetch
