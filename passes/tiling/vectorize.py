"""Turns each vector tile into vector values: its variable becomes the lane, and its guards become masks."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops, types
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import Index, lane
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk


class _Vectorizer(Rebuilder):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.lanes = 0
        self.per_lane: set[SSAValue] = set()

    def visit_tile(self, op: ops.TileOp) -> Values:
        if not op.vector:
            return super().visit_tile(op)
        if self.lanes:
            raise InvalidValue(f"the vector tile {op.label} is inside another")
        self.lanes = op.size
        results = [self._spread(value) for value in self.enter(op, [lane(self.lanes).index])]
        self.lanes = 0
        return [self._across_lanes(op.combiner or "", value) for value in results]

    def _spread(self, value: SSAValue) -> SSAValue:
        return self.b.broadcast(value, self.lanes)

    def _across_lanes(self, combiner: str, value: SSAValue) -> SSAValue:
        while (half := types.lanes(value.type) // 2) > 1:
            halves = (self.b.shuffle(value, value, range(start, start + half)) for start in (0, half))
            value = self.b.apply(combiner, *halves)
        return self.b.apply(combiner, self.b.extract(value, 0), self.b.extract(value, 1))

    def visit_for(self, op: ops.ForOp) -> Values:
        start, stop = self.all_indices(op.bounds)
        if start.lane or stop.lane:
            raise InvalidValue(f"the length of the loop {op.label} differs from lane to lane")

        def body(index: Index, carried: Values) -> Values:
            return [self._spread(value) for value in self.enter(op, [index], carried)]

        carried = [self._spread(value) for value in self.all_values(op.inputs)]
        return self.b.iterate(op.label, start, stop, body, carried, op.unroll)

    def visit_alloc(self, op: ops.AllocOp) -> SSAValue | None:
        if not self.lanes:
            return super().visit_alloc(op)
        self.per_lane.add(op.result)
        layout = op.array.type
        elements = self.index(layout.nbytes) // layout.itemsize
        return self.b.alloc(replace(op.array, type=ArrayType.dense(layout.dtype, (elements, self.lanes))))

    def _offset(self, op: ops.AccessOp) -> Index:
        offset = self.index(op.offset)
        if op.buffer in self.per_lane:
            return offset * self.lanes + lane(self.lanes).index * op.array.type.itemsize
        return offset

    def visit_load(self, op: ops.LoadOp) -> SSAValue:
        offset, guards = self._offset(op), self.guards(op)
        varies = offset.lane or any(guard.lane for guard in guards)
        value_type = types.vector(op.result.type, self.lanes) if varies and self.lanes else op.result.type
        # A broadcast from memory is free, where one from a scalar register is not.
        return self._spread(self.b.load(self.values[op.buffer], offset, value_type, guards))

    def visit_store(self, op: ops.StoreOp) -> None:
        self.b.store(self.values[op.buffer], self._offset(op), self._spread(self.values[op.value]), self.guards(op))

    def visit_clamp(self, op: ops.ClampOp) -> None:
        value = self.values[op.value]
        if types.lanes(value.type) > 1:  # No axis that it follows is a vector axis, so the lanes agree.
            value = self.b.extract(value, 0)
        self.indices[op.variables[0]] = self.b.clamp(value, self.index(op.first), self.index(op.last))

    def visit_index(self, op: ops.IndexOp) -> SSAValue:
        index = self.index(op.index)
        return self.b.index(index, types.vector(op.result.type, self.lanes) if index.lane else op.result.type)


@dataclass(frozen=True)
class Vectorize(KernelPass):
    name = "vectorize"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        return _Vectorizer(kernel).run() if any(op.vector for op in walk(kernel, ops.TileOp)) else None
