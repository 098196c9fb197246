"""Moves what an innermost loop computes the same way each time to just before it.

LLVM cannot do this for loads, since it does not know which arrays a loop leaves alone. Outer loops keep
theirs: a value that lives across an inner loop takes a register from that loop's accumulators.
For that reason, what a sum of sums needs only after its inner loop moves down to its first use.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Block, Operation

from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index
from lanewise.ir.index.bounds import always, simplified
from lanewise.passes.core.analysis import written_in
from lanewise.passes.core.editing import replace
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.memory.vectors.extent import dense_bytes, lies_inside


def _usual_ops(block: Block) -> Iterator[Operation]:
    """The body of a `lw.where` may always run, so its ops can move too. Those of a rare one stay out of the way."""
    for op in block.ops:
        if isinstance(op, ops.WhereOp) and not op.rare:
            yield from _usual_ops(op.body)
        yield op


def _hoist_from(loop: ops.ForOp) -> None:
    body, outside, trips = list(_usual_ops(loop.body)), loop.parent, loop.stop - loop.start
    assert outside is not None
    written = {op.buffer for op in body if isinstance(op, ops.AccessOp) and not op.results}
    varying = {*loop.body.args, *written}
    repeats = trips.hi > 1 and loop.variables[0].hi > loop.variables[0].lo
    for op in body:
        is_load = isinstance(op, ops.AccessOp)
        movable = op.results and not op.regions and not isinstance(op, ops.AllocOp) and varying.isdisjoint(op.operands)
        if not movable or (is_load and not repeats):
            varying.update(op.results)
        elif isinstance(op, ops.AccessOp) and not always(trips - 1) and not _is_inside(op):
            # It may lie outside its array where the loop does not run.
            outside.insert_op_before(guarded := _with_guard(op, trips - 1), loop)
            replace(op, guarded.result)
        else:
            op.detach()
            outside.insert_op_before(op, loop)


def _sink_in(loop: ops.ForOp) -> None:
    body = list(loop.body.ops)
    last = max(at for at, op in enumerate(body) if ops.is_nest(op))
    places = {op: at for at, op in enumerate(body)}
    for op in reversed(body[:last]):
        users = (loop.body.find_ancestor_op_in_block(use.operation) for result in op.results for use in result.uses)
        first = min((places[user] for user in users if user), default=0)
        if first > last and not op.regions and not ops.has_effects(op):
            op.detach()
            loop.body.insert_op_before(op, body[first])
            places[op], body[first] = first, op


def _with_guard(op: ops.AccessOp, guard: Index) -> ops.AccessOp:
    guards = simplified((*op.guards, guard))
    guarded: ops.AccessOp
    if isinstance(op, ops.GatherOp):
        guarded = ops.GatherOp(op.buffer, op.offset, op.offsets, op.result.type, guards)
    else:
        guarded = ops.LoadOp(op.buffer, op.offset, op.result.type, guards)
    guarded.location = op.location
    return guarded


def _is_inside(op: ops.AccessOp) -> bool:
    size = types.itemsize(op.result.type)
    return isinstance(op, ops.LoadOp) and lies_inside(dense_bytes(op.array.type), op.offset, size)


@dataclass(frozen=True)
class Hoist(KernelPass):
    name = "hoist"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        for loop in list(walk(kernel, ops.ForOp)):
            if not any(map(ops.is_nest, loop.body.ops)):
                _hoist_from(loop)
            elif loop.results and not written_in(loop):
                _sink_in(loop)
