"""Lowers the vector accesses that are still not contiguous, so that each one left is a single instruction.

    %v = lw.load %x[%o + 400 * lane] : vector<2xf32>   ->   %0 = lw.load %x[%o] : f32
                                                            %1 = lw.load %x[%o + 400] : f32
                                                            %v = lw.assemble %0, %1 : vector<2xf32>

Where the target has a quick instruction, that is `%v = lw.gather %x[%o] + %offsets` instead. Many lanes whose guards
are known only at run time go through scratch, in a loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute, Block, SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Index, lane
from lanewise.ir.index.bounds import NEVER, fits, simplified
from lanewise.ir.signature import Array
from lanewise.ir.target import Target
from lanewise.passes.core import budgets
from lanewise.passes.core.editing import Editor, blocks_in, replace
from lanewise.passes.core.rebuild import KernelPass
from lanewise.passes.memory.lookups.neighbours import merge_gathers
from lanewise.passes.memory.vectors.lanes import at_lane, is_contiguous, is_dynamic, itemsize, split_by_lane


@dataclass(frozen=True)
class LowerGathers(KernelPass):
    name = "lower-gathers"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        for block in blocks_in(kernel.body):
            _lower_in(block, kernel.target)
        return None


def _lower_in(block: Block, target: Target) -> None:
    merge_gathers(block)
    scattered = [op for op in block.ops if isinstance(op, ops.AccessOp) and not is_contiguous(op)]
    if scattered:
        lowering = _Lowering(Editor(scattered[0]), target)
        for op in scattered:
            replace(op, lowering.lower(op))


class _Place(NamedTuple):
    """Where one lane lies: at `offset` bytes, plus the value of `more` if there is one."""

    offset: Index
    more: SSAValue | None
    guards: Sequence[Index]


class _Lowering:
    """The accesses of one block, in order. They share their scratch."""

    def __init__(self, b: Editor, target: Target) -> None:
        self.b, self.target = b, target
        self._scratch: dict[tuple[str, Attribute], SSAValue] = {}

    def lower(self, op: ops.AccessOp) -> SSAValue | None:
        b, lanes = self.b, types.lanes(op.value.type)
        b.move_to(op)
        if self._has_instruction(op):
            if isinstance(op, ops.IndirectOp):
                return self._move(op, _Place(op.offset, op.offsets, op.guards), op.value.type, op.value)
            uniform, pattern, mixed = split_by_lane(op.offset)
            offsets = b.index(pattern + mixed, types.vector(i32 if fits(pattern + mixed, 32) else i64, lanes))
            return self._move(op, _Place(uniform, offsets, op.guards), op.value.type, op.value)
        if lanes > budgets.MOST_TESTED_LANES and any(guard.lane and is_dynamic(guard) for guard in op.guards):
            return self._in_a_loop(op)
        element, loaded = types.element(op.value.type), {}
        for number, place in self._places(op):
            loaded[number] = self._move(op, place, element, None if op.results else b.extract(op.value, number))
        if not op.results:
            return None
        return b.add(ops.AssembleOp([loaded.get(n) or b.constant(0, element) for n in range(lanes)])).result

    def _has_instruction(self, op: ops.AccessOp) -> bool:
        # The scatter instructions are slower than plain stores, but they spare a branch for each lane.
        return self.target.has_gathers(itemsize(op)) and (bool(op.results) or any(map(is_dynamic, op.guards)))

    def _places(self, op: ops.AccessOp) -> Iterator[tuple[int, _Place]]:
        """Those of the lanes that may pass the guards."""
        b, lanes = self.b, types.lanes(op.value.type)
        step, first = op.offset.step(lane(lanes)), at_lane(op.offset, 0)
        stride = b.index(step) if step is not None and step.terms else None
        more = None
        for number in range(lanes):
            if isinstance(op, ops.IndirectOp):
                more = self._offset_of(op.offsets, number)
            elif stride and number:
                # One register for a run-time stride, not one for each of its multiples.
                more = b.raw("addi", (more, stride), i64) if more else stride
            guards = simplified(at_lane(guard, number) for guard in op.guards)
            if NEVER not in guards:
                yield number, _Place(first if stride else at_lane(op.offset, number), more, guards)

    def _offset_of(self, offsets: SSAValue, number: int) -> SSAValue:
        """Leaving a vector register is the slowest step, so 32-bit offsets leave it two at a time."""
        b, lanes = self.b, types.lanes(offsets.type)
        if types.bits(offsets.type) == 64 or lanes % 4:
            return b.extract(offsets, number)
        pair = b.extract(b.raw("bitcast", (offsets,), types.vector(i64, lanes // 2)), number // 2)
        return b.apply("shrsi", pair if number % 2 else b.apply("shli", pair, 32), 32)

    def _move(self, op: ops.AccessOp, place: _Place, value_type: Attribute, value: SSAValue | None) -> SSAValue | None:
        """Loads are not shared: the editor has not seen the stores between them."""
        offset, more, guards = place
        if op.results and more:
            return self.b.add(ops.GatherOp(op.buffer, offset, more, value_type, guards)).result
        if op.results:
            return self.b.add(ops.LoadOp(op.buffer, offset, value_type, guards)).result
        assert value is not None
        if more:
            self.b.add(ops.ScatterOp(op.buffer, offset, more, value, guards))
        else:
            self.b.add(ops.StoreOp(op.buffer, offset, value, guards))
        return None

    def _in_a_loop(self, op: ops.AccessOp) -> SSAValue | None:
        b, value_type = self.b, op.value.type
        values = self._scratch_for("lanes", value_type) if op.results else self._spilled("lanes", op.value)
        offsets = self._spilled("offsets", op.offsets) if isinstance(op, ops.IndirectOp) else None

        def own(scratch: SSAValue, number: Index) -> SSAValue:
            element = types.STORAGE[ops.array_of(scratch).type.dtype]
            return b.load(scratch, number * types.itemsize(element), element)

        def move(number: Index, _: Values) -> None:
            guards = simplified(at_lane(guard, number) for guard in op.guards)
            place = _Place(at_lane(op.offset, number), offsets and own(offsets, number), guards)
            if loaded := self._move(op, place, types.element(value_type), None if op.results else own(values, number)):
                b.store(values, number * itemsize(op), loaded)

        b.iterate("lane", 0, types.lanes(value_type), move)
        return b.load(values, _whole(value_type), value_type) if op.results else None

    def _spilled(self, name: str, value: SSAValue) -> SSAValue:
        scratch = self._scratch_for(name, value.type)
        self.b.store(scratch, _whole(value.type), value)
        return scratch

    def _scratch_for(self, name: str, value_type: Attribute) -> SSAValue:
        if (name, value_type) not in self._scratch:
            layout = ArrayType.dense(types.dtype_of(types.element(value_type)), (types.lanes(value_type),))
            self._scratch[name, value_type] = self.b.alloc(Array(name, layout, written=True))
        return self._scratch[name, value_type]


def _whole(value_type: Attribute) -> Index:
    return lane(types.lanes(value_type)).index * types.itemsize(value_type)
