"""Computes a stage again at each of its reads, in place of keeping it."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.dialect.math_functions import APPROXIMATE
from lanewise.ir.index import Index
from lanewise.passes.core.analysis import extent_of, read_in, within, written_in
from lanewise.passes.core.rebuild import Rebuilder
from lanewise.passes.core.staging import statement_of
from lanewise.passes.placement.groups import quoted


def definition_of(stage: SSAValue) -> ops.WriteOp | None:
    """Its only write, if that stands in a loop of its own and fills each element once."""
    writes = [use.operation for use in stage.uses if not use.operation.results]
    write = writes[0] if len(writes) == 1 else None
    loop = write and write.parent_op()
    if not (isinstance(write, ops.WriteOp) and isinstance(loop, ops.LoopOp) and ops.is_statement(loop)):
        return None
    dimensions = [
        (index.variable, extent) for index, extent in zip(write.position, write.array.type.shape) if extent != 1
    ]
    axes = [axis for axis, extent in dimensions if axis in loop.variables and extent_of(axis) == extent]
    is_whole = len(set(axes)) == len(dimensions) == sum(extent != 1 for extent in loop.extents)
    return write if is_whole and not write.guards and written_in(loop) == {stage} else None


def reads_of(stage: SSAValue) -> list[Operation]:
    return [use.operation for use in stage.uses if use.operation.results]


def obstacle_to_inlining(stage: SSAValue, constants: set[SSAValue]) -> str | None:
    write = definition_of(stage)
    if write is None or stage in constants:
        return f"{quoted(stage)} is not one formula of its indices, computed on each call"
    loop, reads = statement_of(write), reads_of(stage)
    for op in within(loop):
        is_float_sum = isinstance(op, ops.ReduceOp) and op.combiner in ("addf", "mulf")
        if is_float_sum or function_of(op) in APPROXIMATE:
            return (
                f"{quoted(stage)} holds a math function or a float sum, whose last bits could differ between its uses"
            )
        if op is not loop and (
            isinstance(op, ops.ClampOp | ops.LoadOp) or (op.regions and not isinstance(op, ops.ReduceOp))
        ):
            return f"{quoted(stage)} is not one formula of its indices, computed on each call"
    readers = {statement_of(read) for read in reads}
    if not all(isinstance(read, ops.ReadOp) for read in reads) or stage in read_in(loop):
        return f"{quoted(stage)} is not one formula of its indices, computed on each call"
    if any(reader.parent is not loop.parent or not loop.is_before_in_block(reader) for reader in readers):
        return f"{quoted(stage)} is read in another step of a lw.range than makes it"
    inputs = read_in(loop)
    later: Operation | None = loop
    while readers and later and (later := later.next_op):
        for buffer in written_in(later):
            if clash := next((each for each in inputs if _may_change(each, buffer)), None):
                return f"{quoted(clash)} would be read after it is overwritten"
        readers.discard(later)
    return None


def _may_change(read: SSAValue, written: SSAValue) -> bool:
    """From one statement to the next, arguments may overlap in any way."""
    are_arguments = all(isinstance(each.owner, ops.ArgumentOp) and not each.owner.constant for each in (read, written))
    return read is written or (are_arguments and not ops.array_of(read).unaliased)


class _Inliner(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, write: ops.WriteOp) -> None:
        super().__init__(kernel)
        self.write, self.loop = write, statement_of(write)
        self.conditions: tuple[Index, ...] = ()  # Outside these, the element is not there to compute.

    def visit_loop(self, op: ops.LoopOp) -> None:
        if op is not self.loop:
            super().visit_loop(op)

    def guards(self, op: ops.AccessOp | ops.TestOp) -> tuple[Index, ...]:
        return (*super().guards(op), *(self.conditions if isinstance(op, ops.AccessOp) else ()))

    def visit_read(self, op: ops.ReadOp) -> SSAValue:
        write, loop, guards = self.write, self.loop, self.guards(op)
        if op.buffer is not write.buffer:
            return super().visit_read(op)
        assert isinstance(loop, ops.LoopOp)
        at = {old.variable: new for old, new in zip(write.position, self.all_indices(op.position)) if old.variable}
        outer = self.values, self.indices, self.conditions
        self.indices = self.indices | {axis: at.get(axis, axis.first) for axis in loop.variables}
        self.values, self.conditions = dict(self.values), guards
        for inner in loop.body.ops:
            if inner is not write:
                self.visit(inner)
        value = self.values[write.value]
        self.values, self.indices, self.conditions = outer
        return self.b.apply("select", self.b.test(guards), value, self.b.constant(0, value.type))


def inlined(kernel: ops.KernelOp, stage: SSAValue) -> Builder:
    write = definition_of(stage)
    assert write is not None
    return _Inliner(kernel, write).run()
