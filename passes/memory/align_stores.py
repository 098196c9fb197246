"""Shifts a long, light loop by a few elements, so that none of its stores straddles two cache lines.

    for t < n: y[8 * t + lane] = f(8 * t + lane)

becomes the same over `n - 1` vectors from `s` on, where `y + s` is aligned, and one vector at each end that overlaps
them. Those two are computed first and stored last, so the loop may update its array in place.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import function_of, operands_if
from lanewise.ir.index import ZERO, Index, Var, lane, maximum, minimum
from lanewise.ir.machine_model import LINE
from lanewise.ir.target import Target
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.memory.vectors.lanes import at_lane, is_contiguous, itemsize


class _Row(NamedTuple):
    """A loop whose `body` makes one vector, once for each of the `copies` that `copy` counts."""

    body: Block
    copy: Var | None
    copies: int
    store: ops.StoreOp


def _row_of(loop: ops.ForOp, target: Target) -> _Row | None:
    inner = next((op for op in loop.body.ops if op.regions), None)
    tile = inner if isinstance(inner, ops.TileOp) and inner is loop.body.first_op is loop.body.last_op else None
    body, copy, copies = (tile.body, tile.variables[0], tile.size) if tile else (loop.body, None, 1)
    store = body.last_op
    if loop.results or loop.unroll or not isinstance(store, ops.StoreOp) or isinstance(store.buffer.owner, ops.AllocOp):
        return None
    lanes, axis = types.lanes(store.value.type), loop.variables[0]
    width, trips = lanes * itemsize(store), loop.stop - loop.start
    if width < target.model.straddling_bytes or trips.hi * copies * width < target.model.aligned_row_bytes:
        return None
    others = [op for op in body.ops if op is not store and op.name not in ("arith.constant", "vector.broadcast")]
    loads = [op for op in others if isinstance(op, ops.LoadOp)]
    if len(others) > target.model.most_aligned_ops or not all(op in loads or function_of(op) for op in others):
        return None
    outside = (value for op in (*others, store) for value in op.operands if value.owner.parent is not body)
    if any(types.lanes(value.type) and not operands_if(value, "broadcast") for value in outside):
        return None  # Its lanes would have to shift too.

    def follows_the_row(op: ops.AccessOp) -> bool:
        step = op.offset.step(lane(lanes))
        if op.guards or step is None or not is_contiguous(op) or (step != ZERO) != bool(types.lanes(op.value.type)):
            return False
        return op.offset.step(axis) == step * lanes * copies and (not copy or op.offset.step(copy) == step * lanes)

    start = at_lane(store.offset, 0)
    is_aligned = isinstance(store.buffer.owner, ops.ResultOp) and start % width == ZERO
    is_recurrence = any(op.buffer is store.buffer and op.offset != store.offset for op in loads)
    if is_aligned or is_recurrence or not all(map(follows_the_row, (store, *loads))):
        return None
    return _Row(body, copy, copies, store)


class _Aligner(Rebuilder):
    def __init__(self, kernel: ops.KernelOp, rows: dict[ops.ForOp, _Row]) -> None:
        super().__init__(kernel)
        self.rows = rows

    def _vector(self, loop: ops.ForOp, step: Index, copy: Index, shift: Index = ZERO) -> tuple[Index, SSAValue]:
        """Where one vector of the row goes, and its value."""
        row = self.rows[loop]
        own = lane(types.lanes(row.store.value.type))
        self.indices.update({loop.variables[0]: step, own: own.index + shift} | ({row.copy: copy} if row.copy else {}))
        for op in list(row.body.ops)[:-1]:
            self.visit(op)
        self.b.location, offset = row.store.location, self.index(row.store.offset)
        del self.indices[own]
        return offset, self.values[row.store.value]

    def visit_for(self, op: ops.ForOp) -> Values:
        if op not in self.rows:
            return super().visit_for(op)
        b, row, (start, stop) = self.b, self.rows[op], self.all_indices(op.bounds)
        buffer, size = self.values[row.store.buffer], itemsize(row.store)
        width = min(size * types.lanes(row.store.value.type), LINE)

        def shifted_row(*_: object) -> None:
            ends = [self._vector(op, start, ZERO), self._vector(op, stop - 1, Index.of(row.copies - 1))]
            shift = -b.define(ops.MisalignmentOp(buffer, at_lane(ends[0][0], 0), width)) % width // size

            def tile(step: Index, copies: int) -> None:
                def store(copy: Index) -> None:
                    b.store(buffer, *self._vector(op, step, copy, shift))

                b.tile(f"{op.label}_copy", copies, store, vector=False)

            b.iterate(op.label, start, stop - 1, lambda step, _: tile(step, row.copies))
            if row.copies > 1:
                tile(stop - 1, row.copies - 1)
            for offset, value in ends:
                b.store(buffer, offset, value)

        return b.iterate(f"{op.label}_row", 0, minimum(maximum(stop - start, 0), 1), shifted_row)


@dataclass(frozen=True)
class AlignStores(KernelPass):
    name = "align-stores"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        rows = {loop: row for loop in walk(kernel, ops.ForOp) if (row := _row_of(loop, kernel.target))}
        return _Aligner(kernel, rows).run() if rows else None
