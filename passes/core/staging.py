"""Moves part of a statement into an earlier statement that leaves it in scratch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index, Var, ceil_divide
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


class Panel(NamedTuple):
    """Runs of `width` along the axis go innermost, and the axis over the runs at `position`."""

    axis: Var
    width: int
    position: int


class Staging(EdgeGuarding):
    """`prepare` runs before each statement. It may build earlier ones, and list values in `replaced`."""

    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.replaced: dict[SSAValue, Callable[[], SSAValue]] = {}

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

    def stage(
        self, name: str, value: SSAValue, axes: Sequence[Var], panel: Panel | None = None, by_index: bool = False
    ) -> SSAValue:
        """Stores `value` for all of `axes`, in that order, and reads it from there. Returns the scratch.

        That is reached by its offset, or `by_index` if `apply-layouts` is yet to run or the stage is to be placed.
        """
        axes = list(axes)
        shape, names = [self.index(extent_of(axis)) for axis in axes], [axis.name for axis in axes]
        if panel:
            tiled, width, at = panel
            names[at:] = [f"{tiled.name}/{width}", *names[at:], tiled.name]
            shape[at:] = [ceil_divide(self.index(extent_of(tiled)), width), *shape[at:], Index.of(width)]
        layout = ArrayType.dense(types.dtype_of(value.type), shape)
        scratch = self.b.alloc(Array(name, layout))

        def fill(position: list[Index]) -> None:
            indices = dict(zip(axes, position))
            if panel:
                indices = dict(zip(axes, position[:at] + position[at + 1 : -1]))
                indices[tiled] = position[at] * width + position[-1]
            with self.overrunning({tiled: self.index(tiled.last) - indices[tiled]} if panel else {}):
                element = self.recompute(value, indices)
                if by_index:
                    return self.b.write(scratch, position, element)
                self.b.store(scratch, layout.offset(position), element)

        def fetch() -> SSAValue:
            position = [self.indices[axis] for axis in axes]
            if panel:
                position[at:] = [self.indices[tiled] // width, *position[at:], self.indices[tiled] % width]
            if by_index:
                return self.b.read(scratch, position)
            return self.b.load(scratch, layout.offset(position), value.type)

        if shape:
            self.b.loop([AxisPlan(name) for name in names], shape, fill)
        else:
            fill([])
        self.replaced[value] = fetch
        return scratch
