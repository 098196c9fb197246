"""Moves a statement out of a `lw.range` if each step would only compute the same scratch again.

`range t: packed = pack(w); h = h @ packed` becomes `packed = pack(w); range t: h = h @ packed`.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.index.bounds import always
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import is_private, nominal, read_in, within, written_in
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import statement_of


def _hoist_from(loop: ops.RangeOp, writers: Counter[SSAValue]) -> None:
    assert loop.parent is not None
    changed = written_in(loop)
    varying: set[SSAValue] = set(loop.body.args)
    for op in list(loop.body.ops):
        used = {operand for inner in within(op) for operand in inner.operands}
        if varying.isdisjoint(used) and _may_run_early(op, loop, changed, writers):
            if isinstance(op, ops.AllocOp):
                continue  # It moves with the statement that fills it. Until then, each thread needs its own.
            filled = [buffer.owner for buffer in written_in(op) if buffer.owner.parent is loop.body]
            for moved in (*sorted(filled, key=loop.body.get_operation_index), op):
                moved.detach()
                loop.parent.insert_op_before(moved, loop)
            changed -= written_in(op)
        else:
            varying.update(op.results)


def _may_run_early(op: Operation, loop: ops.RangeOp, changed: set[SSAValue], writers: Counter[SSAValue]) -> bool:
    if not isinstance(op, ops.LoopOp):
        return bool(op.results) and not op.regions and not isinstance(op, ops.AccessOp)
    inputs, outputs = ({buffer for buffer in each(op) if not is_private(buffer)} for each in (read_in, written_in))
    # Arguments may overlap, so a write to one may change any other.
    writes_argument = any(isinstance(buffer.owner, ops.ArgumentOp) for buffer in changed)
    return (
        all(isinstance(buffer.owner, ops.AllocOp) and writers[buffer] == 1 for buffer in outputs)
        and inputs.isdisjoint(changed)
        and not _widens_constants(op, inputs, outputs)
        and all(buffer.owner.parent is not loop.body for buffer in inputs)
        and not (writes_argument and any(_may_alias(buffer) for buffer in inputs))
        and (always(loop.stop - loop.start - 1) or not _relies_on_a_step(op, loop))
    )


def _widens_constants(op: ops.LoopOp, inputs: set[SSAValue], outputs: set[SSAValue]) -> bool:
    """Outside the loop, a decoded panel would become a constant that is kept, at several times its source's size."""
    if not inputs or not all(map(_is_constant, inputs)):
        return False
    source = max((ops.array_of(buffer).type for buffer in inputs), key=lambda layout: nominal(layout.nbytes))
    picks_fields = any(within(op, ops.IndexOp))  # Then each word of the source gives several elements.
    return all(
        made.itemsize >= 2 * source.itemsize or (picks_fields and nominal(made.nbytes) >= 2 * nominal(source.nbytes))
        for made in (ops.array_of(buffer).type for buffer in outputs)
    )


def _is_constant(buffer: SSAValue, depth: int = budgets.SHALLOW_DEPTH) -> bool:
    if not isinstance(buffer.owner, ops.AllocOp) or not depth:
        return ops.array_of(buffer).constant
    writers = (statement_of(use.operation) for use in buffer.uses if not use.operation.results)
    return all(_is_constant(source, depth - 1) for op in writers for source in read_in(op))


def _may_alias(buffer: SSAValue) -> bool:
    return isinstance(buffer.owner, ops.ArgumentOp) and not (buffer.owner.constant or buffer.owner.unaliased)


def _relies_on_a_step(op: ops.LoopOp, loop: ops.RangeOp) -> bool:
    """Whether its accesses may be inside their arrays only because the loop runs, as `x[n - 1]` is."""
    indices = [index for inner in within(op, ops.Op) for index in inner.expressions]
    indices += [extent for access in within(op, ops.AccessOp) for extent in access.array.type.shape]
    bounds = loop.start.variables | loop.stop.variables
    return any(not bounds.isdisjoint(index.variables) for index in indices)


@dataclass(frozen=True)
class HoistStatements(KernelPass):
    name = "hoist-statements"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        loops = [op for body in ops.statement_bodies(kernel) for op in body.ops if isinstance(op, ops.RangeOp)]
        if loops:
            writers = Counter(store.buffer for store in walk(kernel, ops.StoreOp))
            for loop in reversed(loops):
                _hoist_from(loop, writers)
