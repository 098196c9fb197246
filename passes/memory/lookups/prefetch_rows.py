"""Asks for the rows that a lookup in a large table will take next. No hardware prefetcher can guess them.

`for i: for j: table[p(i), j]` gains the hint `table[p(i + 8), j]`, with the index computed a second time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index, minimum
from lanewise.ir.index.bounds import always
from lanewise.ir.machine_model import LINE, MachineModel
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import clamps_in, nominal_extent, slice_of
from lanewise.passes.core.editing import Editor, Unchanged
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.memory.vectors.extent import dense_bytes
from lanewise.passes.memory.vectors.lanes import at_lane, is_contiguous


class _LookAhead(Rebuilder):
    """Computes indices for a later iteration of `loop`, in front of an op."""

    def __init__(self, kernel: ops.KernelOp, before: Operation, loop: ops.ForOp, trips: int) -> None:
        super().__init__(kernel)
        self.b, self.values = Editor(before), Unchanged()
        self.indices[loop.variables[0]] = minimum(loop.variables[0].index + trips, loop.stop - 1)

    def visit_load(self, op: ops.LoadOp) -> SSAValue:
        """That iteration might not make this load, so it is kept inside its array."""
        offset, dense = self.index(op.offset), dense_bytes(op.array.type)
        assert dense is not None
        inside = [bound for bound in (offset, dense - types.itemsize(op.result.type) - offset) if not always(bound)]
        return self.b.load(op.buffer, offset, op.result.type, inside)


def _row_loop(op: ops.LoadOp, model: MachineModel) -> tuple[ops.ForOp, list[Operation], int] | None:
    """The innermost loop that changes the row, the ops in it that find the row, and the trips of the loops between."""
    loop, repeats = op.parent_op(), 1
    while isinstance(loop, ops.ForOp):
        sources = list(dict.fromkeys(source for clamp in clamps_in(op) for source in slice_of(clamp.result, loop)))
        if any(loop.body.args[0] in source.operands for source in sources):
            return (loop, sources, repeats) if _is_cheap(sources, model) else None
        repeats *= max(nominal_extent(loop.variables[0].last + 1), 1)
        loop = loop.parent_op()
    return None


def _is_cheap(sources: Sequence[Operation], model: MachineModel) -> bool:
    loads = [source for source in sources if isinstance(source, ops.AccessOp)]
    is_plain = all(isinstance(load, ops.LoadOp) and dense_bytes(load.array.type) is not None for load in loads)
    is_short = len(sources) <= model.most_repeated_index_ops
    return is_plain and is_short and not any(source.regions for source in sources)


def _reads_a_far_row(op: ops.LoadOp, target: Target) -> bool:
    is_row = bool(op.offset.lane and clamps_in(op)) and is_contiguous(op)
    return is_row and op.array.type.nbytes.hi >= target.model.prefetched_table_l2s * target.l2


def _hint_in(kernel: ops.KernelOp, loop: ops.ForOp) -> None:
    rows: dict[tuple[SSAValue, Index], dict[int, ops.LoadOp]] = {}
    for op in loop.body.ops:
        if isinstance(op, ops.LoadOp) and _reads_a_far_row(op, kernel.target):
            start = at_lane(op.offset, 0)
            rows.setdefault((op.buffer, Index(start.terms, 0)), {}).setdefault(start.constant // LINE, op)
    covered = LINE * sum(map(len, rows.values()))
    for (buffer, base), lines in rows.items():
        first = next(iter(lines.values()))
        if found := _row_loop(first, kernel.target.model):
            row_loop, sources, repeats = found
            trips = -(-kernel.target.model.row_prefetch_bytes // (covered * repeats))
            ahead = _LookAhead(kernel, first, row_loop, trips)
            for source in sources:
                ahead.visit(source)
            for line in lines:
                ahead.b.add(ops.PrefetchOp(buffer, ahead.index(base) + line * LINE))


@dataclass(frozen=True)
class PrefetchRows(KernelPass):
    name = "prefetch-rows"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        if next(walk(kernel, ops.ClampOp), None):
            for loop in list(walk(kernel, ops.ForOp)):
                _hint_in(kernel, loop)
