"""Moves what an innermost loop computes the same way each time to just before it.

LLVM cannot do this for loads, since it does not know which arrays a loop leaves alone. Outer loops keep
theirs: a value that lives across an inner loop takes a register from that loop's accumulators.
"""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir.dialect import ops
from lanewise.passes.core.rebuild import KernelPass, walk


def _hoist_from(loop: ops.ForOp) -> None:
    body, outside = list(loop.body.ops), loop.parent
    assert outside is not None
    written = {op.buffer for op in body if isinstance(op, ops.StoreOp)}
    varying = {*loop.body.args, *written}
    # A load is safe before the loop only if it is safe when the loop does not run at all.
    start, stop = loop.bounds
    reads_exist = loop.variables[0].hi > loop.variables[0].lo and (stop - start).hi > 1
    for op in body:
        movable = op.results and not isinstance(op, ops.AllocOp) and varying.isdisjoint(op.operands)
        if movable and isinstance(op, ops.LoadOp):
            movable = reads_exist and (
                (stop - start).lo > 0 or all(extent.lo > 0 for extent in op.array.type.shape) or _is_indexed(op)
            )
        if movable:
            op.detach()
            outside.insert_op_before(op, loop)
        else:
            varying.update(op.results)


def _is_indexed(op: ops.LoadOp) -> bool:
    """Whether the one extent that could make the array empty is that of a loop which is running."""
    unsure = [extent for extent in op.array.type.shape if extent.lo <= 0]
    bounds = {size for variable in op.offset.variables for size in variable.last.variables}
    return all(extent.variable in bounds for extent in unsure)


@dataclass(frozen=True)
class Hoist(KernelPass):
    name = "hoist"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        for loop in list(walk(kernel, ops.ForOp)):
            if not any(op.regions for op in loop.body.ops):
                _hoist_from(loop)
