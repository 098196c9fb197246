"""A lookup in a small table, as permutes of the registers that hold it.

An instruction picks among the units, bytes or words, of one part of the table. An element of several units takes a
number for each, and a table of several parts takes an instruction for each.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from xdsl.dialects.builtin import f32, i8, i32
from xdsl.ir import Attribute, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.index import Compound, Index, lane
from lanewise.ir.instructions import Effect, Instruction, find
from lanewise.ir.machine_model import MachineModel
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import clamps_in
from lanewise.passes.memory.vectors.extent import dense_bytes

_CHUNK = 16  # `SHUFFLE_BYTES` works within this many bytes.
_BYTE_VALUES = 256


class _Kind(NamedTuple):
    """`registers` hold one part. With none, each chunk of one register holds the same part."""

    effect: Effect
    unit: int
    registers: int


_KINDS = (
    _Kind(Effect.PERMUTE, 4, 1),
    _Kind(Effect.LOOKUP, 4, 2),
    _Kind(Effect.SHUFFLE_BYTES, 1, 0),
    _Kind(Effect.LOOKUP_BYTES, 1, 2),
    _Kind(Effect.LOOKUP_64_BYTES, 1, 4),
)


class Permutation(NamedTuple):
    """How to pick from a table of `entries` elements of `size` bytes, with instructions on vectors of `words`."""

    kind: _Kind
    instruction: Instruction
    words: int
    entries: int
    size: int

    @property
    def part_bytes(self) -> int:
        return 4 * self.words * self.kind.registers or _CHUNK

    @property
    def parts(self) -> int:
        return -(-self.entries * self.size // self.part_bytes)

    def cycles(self, lanes: int, model: MachineModel) -> float:
        part = model.byte_permute_cycles if self.kind.unit == 1 else model.word_permute_cycles
        return -(-lanes * self.size // (4 * self.words)) * (self.parts * part + (self.size > self.kind.unit))


def gather_cycles(size: int, lanes: int, target: Target) -> float:
    model = target.model
    return lanes * (model.gathered_lane_cycles if target.has_gathers(size) else model.looked_up_lane_cycles)


def permutation_for(op: ops.AccessOp, varying: Index, lanes: int, target: Target) -> Permutation | None:
    """The quickest, if it beats a gather. `varying` is the part of the offset that differs among them."""
    size = types.itemsize(op.value.type)
    if not _spans_elements(op, varying, size):
        return None
    return _quickest((varying.hi - varying.lo) // size + 1, size, lanes, target)


def most_entries(size: int, target: Target) -> int:
    """The longest table of a power of two that is permuted, where whole registers of indices pick from it."""
    lanes = target.vector_bytes // size
    return max((2**bits for bits in range(1, 12) if _quickest(2**bits, size, lanes, target)), default=0)


def _quickest(entries: int, size: int, lanes: int, target: Target) -> Permutation | None:
    found = []
    for kind in _KINDS:
        instruction = find(target, kind.effect)
        if instruction and kind.unit <= size and (kind.unit > 1 or entries * size <= _BYTE_VALUES):
            lengths = [words for words in instruction.lengths(target) if 4 * words <= target.vector_bytes]
            found += [Permutation(kind, instruction, words, entries, size) for words in lengths]
    best = min(found, key=lambda each: (each.cycles(lanes, target.model), each.words), default=None)
    return best if best and best.cycles(lanes, target.model) <= gather_cycles(size, lanes, target) else None


def _spans_elements(op: ops.AccessOp, varying: Index, size: int) -> bool:
    """Whether every element from the least offset to the greatest lies in the array."""
    if varying.lane or any(bound.terms for clamp in clamps_in(op) for bound in clamp.expressions):
        return False
    if any(isinstance(atom, Compound) or factor % size for atom, factor in varying.terms.items()):
        return False
    return dense_bytes(op.array.type) is not None or list(map(abs, varying.terms.values())) == [size]


def permuted(
    b: Builder, plan: Permutation, load: Callable[[Index, Attribute, Sequence[Index]], SSAValue], entry: SSAValue
) -> SSAValue:
    """The entries with these numbers, as integers. `load` takes an offset into the table, a type and guards."""
    lanes, element = types.lanes(entry.type), types.INTEGER[8 * plan.size]
    per_vector = 4 * plan.words // plan.size
    held = per_vector if plan.kind.registers else _CHUNK // plan.size
    registers = []
    for first in range(0, plan.parts * plan.part_bytes // plan.size, held):
        at = lane(held).index + first
        table = load(at * plan.size, types.vector(element, held), [plan.entries - 1 - at])
        registers.append(_as(b, b.shuffle(table, table, [n % held for n in range(per_vector)]), i32))
    units, unit = plan.size // plan.kind.unit, types.INTEGER[8 * plan.kind.unit]
    pieces = []
    for first in range(0, lanes, per_vector):
        numbers = _as(b, b.shuffle(entry, entry, [(first + n) % lanes for n in range(per_vector)]), element)
        if units > 1:
            each = range(0, 8 * plan.size, 8 * plan.kind.unit)
            spread = b.apply("muli", numbers, units)
            for bits in (bits for bits in (8, 16, 32) if bits in each):
                spread = b.apply("ori", spread, b.apply("shli", spread, bits))
            numbers = b.apply("addi", spread, sum(number << shift for number, shift in enumerate(each)))
        pieces.append(_as(b, _Picker(b, plan, registers).pick(_as(b, numbers, unit)), element))
    while len(pieces) > 1:
        both = range(2 * types.lanes(pieces[0].type))
        pieces = [b.shuffle(low, high, both) for low, high in zip(pieces[::2], pieces[1::2])]
    return b.shuffle(pieces[0], pieces[0], range(lanes))


def _as(b: Builder, value: SSAValue, element: Attribute) -> SSAValue:
    """The same bits, in as many lanes of `element` as they fill."""
    wanted = types.vector(element, types.lanes(value.type) * types.bits(value.type) // types.bits(element))
    return value if value.type == wanted else b.raw("bitcast", (value,), wanted)


class _Picker:
    """Picks units for one vector, from a table in `registers`."""

    def __init__(self, b: Builder, plan: Permutation, registers: list[SSAValue]) -> None:
        self.b, self.plan, count = b, plan, plan.kind.registers or 1
        self.parts = [registers[first : first + count] for first in range(0, len(registers), count)]
        self.span = plan.part_bytes // plan.kind.unit

    def pick(self, numbers: SSAValue) -> SSAValue:
        b = self.b
        if self.plan.kind.effect is Effect.SHUFFLE_BYTES:
            return self._by_differences(numbers)
        if self.plan.kind.effect is Effect.LOOKUP_64_BYTES:
            picks = (self._one(part, b.apply("subi", numbers, n * self.span)) for n, part in enumerate(self.parts))
            return reduce(lambda total, picked: b.apply("ori", total, picked), picks)
        total = self._one(self.parts[0], numbers)
        for n, part in enumerate(self.parts[1:], 1):
            is_past = b.apply("cmpi.uge" if self.plan.kind.unit == 1 else "cmpi.sge", numbers, n * self.span)
            total = b.apply("select", is_past, self._one(part, numbers), total)
        return total

    def _by_differences(self, numbers: SSAValue) -> SSAValue:
        """A part gives zero for the numbers below it. So each holds its difference from the one before, and the
        picks are summed, by exclusive or. That serves 128 bytes, and the top bit chooses between two such halves.
        """
        b, per_half = self.b, _BYTE_VALUES // 2 // _CHUNK
        chunks = [part[0] for part in self.parts]
        low = b.apply("andi", numbers, 127) if len(chunks) > per_half else numbers
        totals = [b.constant(0, numbers.type)] * 2
        for n in range(min(per_half, len(chunks))):
            for half, at in enumerate(range(n, len(chunks), per_half)):
                difference = b.apply("xori", chunks[at], chunks[at - 1]) if n else chunks[at]
                totals[half] = b.apply("xori", totals[half], self._one([difference], low))
            low = b.apply("subi", low, _CHUNK)
        if len(chunks) <= per_half:
            return totals[0]
        return b.apply("select", b.apply("cmpi.slt", numbers, 0), totals[1], totals[0])

    def _one(self, part: list[SSAValue], numbers: SSAValue) -> SSAValue:
        b, row = self.b, self.plan.instruction
        is_between = self.plan.kind.registers == 2
        operands = [part[0], numbers, part[1]] if is_between else [*part, numbers]
        *taken, given = (f32 if element == "float" else i32 for element in row.elements.split())
        typed = [_as(b, operand, element) for operand, element in zip(operands, taken, strict=True)]
        picked = b.raw(row.name, typed, types.vector(given, self.plan.words))
        return _as(b, picked, i8 if self.plan.kind.unit == 1 else i32)
