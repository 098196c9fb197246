"""Turns each vector tile into vector values: its variable becomes the lane, and its guards become masks.

An index from data stays an index where the lanes agree on it, so a lookup of whole rows is contiguous. Otherwise it
is a vector, and a load that follows it becomes permutes of a small table, or a `lw.gather`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Attribute, SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops, types
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import ZERO, Index, lane, maximum, minimum
from lanewise.passes.core.analysis import follows_data, only_places_loads, slice_of
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk
from lanewise.passes.memory.lookups.clamps import Unwidened, can_exceed, tightened, unwidened
from lanewise.passes.memory.lookups.neighbours import neighbourhoods
from lanewise.passes.memory.lookups.permutes import permutation_for, permuted
from lanewise.passes.memory.lookups.positions import Positions


class _Vectorizer(Rebuilder):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.lanes = 0
        self.per_lane: set[SSAValue] = set()
        self.positions = Positions(self.b)
        self.for_indices = {source for op in walk(kernel, ops.ClampOp) for source in slice_of(op.value, kernel)}
        bodies = {op.parent for op in walk(kernel, ops.LoadOp) if op.parent and follows_data(op)}
        self.neighbourhoods = {op: near for body in bodies for op, near in neighbourhoods(body).items()}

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
        if self.positions.occur_in(offset):
            return self._lookup(op, offset, guards)
        varies = offset.lane or any(guard.lane for guard in guards)
        value_type = types.vector(op.result.type, self.lanes) if varies and self.lanes else op.result.type
        loaded = self.b.load(self.values[op.buffer], offset, value_type, guards)
        # A broadcast from memory is free, where one from a scalar register is not.
        return loaded if op in self.for_indices else self._spread(loaded)

    def _lookup(self, op: ops.LoadOp, offset: Index, guards: Sequence[Index]) -> SSAValue:
        b, buffer = self.b, self.values[op.buffer]
        shared, varying = self.positions.split(offset)
        is_masked = any(guard.lane for guard in guards)
        plan = None if is_masked else permutation_for(op, varying, self.lanes, self.target)
        if plan is None:
            return self._gather(op, shared, varying, guards)

        def load(within: Index, part_type: Attribute, inside: Sequence[Index]) -> SSAValue:
            return b.load(buffer, shared + varying.lo + within, part_type, (*guards, *inside))

        integers = types.vector(types.INTEGER[8 * plan.size], self.lanes)
        entries = permuted(b, plan, load, self.positions.vector((varying - varying.lo) // plan.size, integers))
        return b.apply("bitcast", entries, to=op.result.type)

    def _gather(self, op: ops.LoadOp, shared: Index, varying: Index, guards: Sequence[Index]) -> SSAValue:
        b, positions, size = self.b, self.positions, op.array.type.itemsize

        def at(offset: Index, varying: Index) -> SSAValue:
            value_type = types.vector(op.result.type, self.lanes)
            return b.gather(self.values[op.buffer], offset, positions.offsets(varying, self.lanes), value_type, guards)

        near = self.neighbourhoods.get(op)
        own, anchor = (self.indices[clamp.variables[0]] for clamp in near[:2]) if near else (ZERO, ZERO)
        if near is None or not (positions.occur_in(own) and positions.occur_in(anchor)):
            return at(shared, varying)
        first, last = self.all_indices((near.own.first, near.own.last))
        base = minimum(anchor, last - 1) if near.side > 0 else maximum(anchor - 1, first)
        moved, varying = positions.split(varying + (base - own) * size)
        is_upper = b.apply("cmpi.sgt", positions.offsets(own - base, self.lanes), 0)
        return b.apply("select", is_upper, at(shared + moved + size, varying), at(shared + moved, varying))

    def visit_store(self, op: ops.StoreOp) -> None:
        self.b.store(self.values[op.buffer], self._offset(op), self._spread(self.values[op.value]), self.guards(op))

    def visit_clamp(self, op: ops.ClampOp) -> None:
        (variable,), value = op.variables, self.values[op.value]
        first, last = self.all_indices((variable.first, variable.last))
        if only_places_loads(op) and (types.lanes(value.type) or first.lane or last.lane):
            position = tightened(op)
            self.positions.vectors[position] = self._clamped(op, first, last)
            self.indices[variable] = position.index
        else:
            value = self.b.extract(value, 0) if types.lanes(value.type) else value  # Its axes are not the vector's.
            self.indices[variable] = self.b.clamp(value, *self.all_indices((op.first, op.last)))

    def _clamped(self, op: ops.ClampOp, first: Index, last: Index) -> Unwidened:
        b, narrow, (below, above) = self.b, unwidened(op), can_exceed(op)
        value, (lo, hi), sign = self._spread(self.values[narrow.value]), narrow.range, "si" if narrow.signed else "ui"
        value = b.apply(f"min{sign}", value, b.index(minimum(last, hi), value.type)) if above else value
        value = b.apply(f"max{sign}", value, b.index(maximum(first, lo), value.type)) if below else value
        return Unwidened(value, narrow.signed)

    def visit_index(self, op: ops.IndexOp) -> SSAValue:
        index = self.index(op.index)
        return self.b.index(index, types.vector(op.result.type, self.lanes) if index.lane else op.result.type)


@dataclass(frozen=True)
class Vectorize(KernelPass):
    name = "vectorize"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        return _Vectorizer(kernel).run() if any(op.vector for op in walk(kernel, ops.TileOp)) else None
