"""Rewrites masked loads and stores that the target has no instruction for.

None touches a byte that is masked off, except that a load may take a whole vector that is proved to lie inside its
array.

    lw.store %v, %y[%o + lane] if 5 - lane   ->   lw.store (lanes 0..3 of %v), %y[%o + lane]
                                                  lw.store (lanes 4..5 of %v), %y[%o + lane + 4]

A tail whose length is known only at run time goes through scratch, in one piece for each bit of the length.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from xdsl.ir import Attribute, SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import ZERO, Index, lane, maximum, minimum
from lanewise.ir.signature import Array
from lanewise.ir.target import Target
from lanewise.passes.core.editing import Editor, blocks_in, replace
from lanewise.passes.core.rebuild import KernelPass
from lanewise.passes.memory.vectors.extent import dense_bytes, lies_inside
from lanewise.passes.memory.vectors.lanes import (
    at_lane,
    is_contiguous,
    is_dynamic,
    itemsize,
    static_mask,
)
from lanewise.passes.memory.vectors.shuffles import lanes_from

Piece = tuple[int, int, Sequence[Index]]  # The first lane, the number of lanes, and guards without the lane.


@dataclass(frozen=True)
class PartialAccesses(KernelPass):
    name = "partial-accesses"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        if not kernel.target.has_opmasks:
            for block in blocks_in(kernel.body):
                for op in [op for op in block.ops if isinstance(op, ops.LoadOp | ops.StoreOp)]:
                    if any(guard.lane for guard in op.guards) and is_contiguous(op):
                        _PartialAccess(op).lower(kernel.target)
        return None


class _PartialAccess:
    def __init__(self, op: ops.AccessOp) -> None:
        self.op, self.b = op, Editor(op)
        self.is_load = isinstance(op, ops.LoadOp)
        self.lanes, self.size = types.lanes(op.value.type), itemsize(op)
        self.start = at_lane(op.offset, 0)
        self.uniform = [guard for guard in op.guards if not guard.lane]

    def lower(self, target: Target) -> None:
        op, b = self.op, self.b
        is_static = not any(guard.lane and is_dynamic(guard) for guard in op.guards)
        # AVX2's masked stores take over ten cycles on AMD processors, so known tails avoid them.
        if target.has_masked_moves(self.size) and (self.is_load or not is_static):
            return
        if self.is_load and lies_inside(dense_bytes(op.array.type), self.start, self.lanes * self.size):
            whole = b.load(op.buffer, op.offset, op.value.type)
            replace(op, b.apply("select", b.test(op.guards), whole, b.constant(0, whole.type)))
        elif is_static:
            replace(op, self._in_pieces(list(self._static_pieces(target.model.most_tail_pieces))))
        elif self.lanes <= target.model.separately_moved_lanes:
            replace(op, self._in_pieces([(n, 1, [at_lane(g, n) for g in op.guards]) for n in range(self.lanes)]))
        else:
            replace(op, self._through_scratch())

    def _static_pieces(self, most: int) -> Iterator[Piece]:
        first = 0
        for is_on, stretch in itertools.groupby(static_mask(self.op.guards, self.lanes)):
            count = len(list(stretch))
            lengths = [1 << bit for bit in reversed(range(count.bit_length())) if is_on and count >> bit & 1]
            if len(lengths) > most:
                yield from ((start, lengths[0], self.uniform) for start in (first, first + count - lengths[0]))
            else:
                starts = itertools.accumulate(lengths, initial=first)
                yield from ((start, length, self.uniform) for start, length in zip(starts, lengths))
            first += count

    def _in_pieces(self, pieces: list[Piece]) -> SSAValue | None:
        op, b, lanes = self.op, self.b, self.lanes
        if not self.is_load:
            for first, count, guards in pieces:
                part = lanes_from(b, op.value, first, count) if count > 1 else b.extract(op.value, first)
                b.store(op.buffer, self._offset(self.start + first * self.size, count), part, guards)
            return None
        value = b.constant(0, op.value.type)
        for first, count, guards in pieces:
            part = b.load(op.buffer, self._offset(self.start + first * self.size, count), self._type(count), guards)
            wide = lanes_from(b, b.broadcast(part, lanes), 0, lanes)
            value = b.shuffle(value, wide, [lanes + n - first if 0 <= n - first < count else n for n in range(lanes)])
        return value

    def _through_scratch(self) -> SSAValue | None:
        op, b = self.op, self.b
        # Twice the lanes, since a piece that is masked off still writes its zeros, after the last lane in use.
        layout = ArrayType.dense(types.dtype_of(types.element(op.value.type)), (2 * self.lanes,))
        scratch = b.alloc(Array("partial", layout, written=True))
        whole = self._offset(ZERO, self.lanes)

        def copy(first: Index, count: int, guards: Sequence[Index]) -> None:
            near, far = (self._offset(base + first * self.size, count) for base in (ZERO, self.start))
            if self.is_load:
                b.store(scratch, near, b.load(op.buffer, far, self._type(count), guards))
            else:
                b.store(op.buffer, far, b.load(scratch, near, self._type(count)), guards)

        b.store(scratch, whole, b.constant(0, op.value.type) if self.is_load else op.value)
        self._copy_active_lanes(copy)
        return b.load(scratch, whole, op.value.type) if self.is_load else None

    def _copy_active_lanes(self, copy: Callable[[Index, int, Sequence[Index]], None]) -> None:
        guards = self.op.guards
        active = _lane_range([guard for guard in guards if guard.lane], self.lanes)
        if active is None:
            self.b.iterate("lane", 0, self.lanes, lambda n, _: copy(n, 1, [at_lane(guard, n) for guard in guards]))
            return
        first, count = active
        for length in (1 << bit for bit in reversed(range(count.hi.bit_length()))):
            copy(first + count // (2 * length) * (2 * length), length, [*self.uniform, count % (2 * length) - length])

    def _type(self, count: int) -> Attribute:
        return types.vector(types.element(self.op.value.type), count if count > 1 else 0)

    def _offset(self, start: Index, count: int) -> Index:
        return start + lane(count).index * self.size if count > 1 else start


def _lane_range(guards: Sequence[Index], lanes: int) -> tuple[Index, Index] | None:
    """The first lane that passes and the number that do, if every guard is linear in the lane."""
    first, stop = ZERO, Index.of(lanes)
    for guard in guards:
        step = guard.step(lane(lanes))
        if step is None or not step.static:
            return None
        if step.static > 0:
            first = maximum(first, -(at_lane(guard, 0) // step.static))
        else:
            stop = minimum(stop, at_lane(guard, 0) // -step.static + 1)
    return minimum(first, lanes), maximum(stop - first, 0)
