"""`Index` expressions as LLVM integers, addresses, conditions and masks.

Terms are summed from the outermost loop inwards with the constant last. So each partial sum is hoisted as far as
it can go, and the accesses of an unrolled tile share one pointer and differ by a displacement.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from lanewise.backend.llvm.writer import Function, LlvmValue, bits_of, constant, mangled, table, type_text
from lanewise.ir.index import Atom, Compound, Index, Var, maximum, minimum
from lanewise.ir.index.bounds import fits
from lanewise.passes.memory.vectors.lanes import is_dynamic, lane_values, split_by_lane, static_mask


class Indices:
    """Writes into one function. `values` maps the SSA value of each variable to its `i64` register."""

    def __init__(self, function: Function, values: Mapping[Any, LlvmValue]) -> None:
        self.function, self.values = function, values

    def scalar(self, index: Index) -> LlvmValue:
        if not index.terms:
            return constant("i64", index.constant)
        if index.constant:
            return self.binary("add", self.scalar(Index(index.terms, 0)), index.constant)
        return self.function.shared(index, lambda: self._sum(self._terms(index)))

    def vector(self, index: Index, lanes: int, bits: int) -> LlvmValue:
        """The value in each lane, wrapped to `bits`."""
        element = f"i{bits}"
        uniform, pattern, mixed = split_by_lane(index)
        numbers = [number + uniform.constant for number in lane_values(pattern, lanes)]
        parts = [(self.resized(self._compound(atom, lanes), bits), factor) for atom, factor in mixed.terms.items()]
        if uniform.terms:
            parts.append((self.splat(self.resized(self.scalar(Index(uniform.terms, 0)), bits), lanes), 1))
        if not parts:
            return table(element, numbers)
        total = self._sum(parts)
        return self.binary("add", total, table(element, numbers)) if any(numbers) else total

    def address(self, base: LlvmValue, offset: Index) -> LlvmValue:
        def without_constant() -> LlvmValue:
            by_depth: dict[int, list[tuple[LlvmValue, int]]] = {}
            for value, factor in self._terms(offset):
                by_depth.setdefault(value.depth, []).append((value, factor))
            return reduce(self.advanced, (self._sum(by_depth[depth]) for depth in sorted(by_depth)), base)

        pointer = self.function.shared((base, Index(offset.terms, 0)), without_constant)
        if not offset.constant:
            return pointer
        # Beside its use, a displacement folds into the instruction instead of taking a register.
        return self.function.emit(base.element, 0, f"getelementptr i8, {pointer}, {constant('i64', offset.constant)}")

    def advanced(self, pointer: LlvmValue, distance: LlvmValue) -> LlvmValue:
        text = f"getelementptr i8, {pointer}, {distance}"
        return self.function.hoisted(pointer.element, distance.lanes, text, pointer, distance)

    def condition(self, guards: Sequence[Index]) -> LlvmValue:
        """Whether all of these guards, which mention no lane, hold."""
        tests = [test for guard in guards for test in self._tests(guard)]
        return self._all(tests) if tests else constant("i1", 1)

    def _tests(self, guard: Index) -> list[LlvmValue]:
        return [self.compare("sge", self.scalar(Index(guard.terms, 0)), -guard.constant)]

    def compared_mask(self, guards: Sequence[Index], lanes: int, bits: int) -> LlvmValue:
        """A vector of `i1` for lanes of `bits`, on a target that keeps masks in the signs of ordinary vectors."""
        pattern, dynamic = static_mask(guards, lanes), list(filter(is_dynamic, guards))
        if not dynamic:
            return table("i1", pattern)
        signs = [self._signs(guard, lanes, bits) for guard in dynamic]
        signs += [] if all(pattern) else [table(f"i{bits}", [-holds for holds in pattern])]
        # LLVM repacks a vector of i1 that crosses a block, so only the signs are hoisted.
        return self.function.emit("i1", lanes, f"icmp slt {self._all(signs)}, zeroinitializer")

    def opmask(self, guards: Sequence[Index], lanes: int) -> LlvmValue:
        """A vector of `i1`, computed as one bit for each lane where the guards are ranges of lanes."""
        pattern, dynamic = static_mask(guards, lanes), list(filter(is_dynamic, guards))
        if not dynamic:
            return table("i1", pattern)
        words, masks = [], []
        for guard in dynamic:
            word = self._lane_bits(guard, lanes) if lanes <= 64 else None
            if word is None:
                masks.append(self.compare("slt", self._signs(guard, lanes, 32 if lanes <= 16 else 16), 0))
            else:
                words.append(word)
        if words:
            masks.append(self.cast("bitcast", self.resized(self._all(words), lanes), "i1", lanes))
        return self._all(masks if all(pattern) else [*masks, table("i1", pattern)])

    def binary(self, instruction: str, left: LlvmValue, right: LlvmValue | int) -> LlvmValue:
        other = constant(left.element, right, left.lanes) if isinstance(right, int) else right
        if instruction == "mul":
            return self.function.product(left, other)
        return self.function.hoisted(left.element, left.lanes, f"{instruction} {left}, {other.name}", left, other)

    def compare(self, predicate: str, left: LlvmValue, right: int) -> LlvmValue:
        text = f"icmp {predicate} {left}, {constant(left.element, right, left.lanes).name}"
        return self.function.hoisted("i1", left.lanes, text, left)

    def intrinsic(self, name: str, *operands: LlvmValue) -> LlvmValue:
        element, lanes = operands[0][:2]
        text = self.function.call_text(operands[0].type, f"llvm.{name}.{mangled(element, lanes)}", operands)
        return self.function.hoisted(element, lanes, text, *operands)

    def cast(self, instruction: str, value: LlvmValue, element: str, lanes: int) -> LlvmValue:
        return self.function.hoisted(element, lanes, f"{instruction} {value} to {type_text(element, lanes)}", value)

    def resized(self, value: LlvmValue, bits: int) -> LlvmValue:
        own = bits_of(value.element)
        return value if own == bits else self.cast("sext" if own < bits else "trunc", value, f"i{bits}", value.lanes)

    def splat(self, value: LlvmValue, lanes: int) -> LlvmValue:
        element, vector = value.element, type_text(value.element, lanes)
        if value.is_constant:
            return LlvmValue(element, lanes, f"splat ({value})")
        first = self.function.hoisted(element, lanes, f"insertelement {vector} poison, {value}, i64 0", value)
        text = f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.function.hoisted(element, lanes, text, first)

    def _terms(self, index: Index) -> list[tuple[LlvmValue, int]]:
        return [
            (self.values[atom.value] if isinstance(atom, Var) else self._compound(atom, 0), factor)
            for atom, factor in index.terms.items()
        ]

    def _sum(self, terms: list[tuple[LlvmValue, int]]) -> LlvmValue:
        terms.sort(key=lambda term: (term[0].depth, term[0].name))
        scaled = (value if factor == 1 else self.binary("mul", value, factor) for value, factor in terms)
        return reduce(lambda total, term: self.binary("add", total, term), scaled)

    def _all(self, values: list[LlvmValue]) -> LlvmValue:
        values.sort(key=lambda value: value.depth)
        return reduce(lambda total, value: self.binary("and", total, value), values)

    def _compound(self, atom: Atom, lanes: int) -> LlvmValue:
        assert isinstance(atom, Compound)
        kind, by = atom.kind, atom.right.static
        # A zero divisor counts as one: hoisting may take a division out of the loop that its emptiness would skip.
        sides = (atom.left, maximum(atom.right, 1) if kind in ("//", "%") else atom.right)
        bits = 32 if all(fits(part, 32) for part in (*sides, atom.index)) else 64
        left, right = (self._operand(side, lanes, bits) for side in sides)
        if kind in ("min", "max"):
            return self.intrinsic(f"s{kind}", left, right)
        if kind == "*":
            return self.binary("mul", left, right)
        if by and by.bit_count() == 1:
            return self.binary("ashr", left, by.bit_length() - 1) if kind == "//" else self.binary("and", left, by - 1)
        if atom.left.lo >= 0:
            quotient = self.binary("udiv", left, right)
        else:
            # Below zero, x // d is ~(~x // d).
            sign = self.binary("ashr", left, bits_of(left.element) - 1)
            quotient = self.binary("xor", self.binary("udiv", self.binary("xor", left, sign), right), sign)
        return quotient if kind == "//" else self.binary("sub", left, self.binary("mul", quotient, right))

    def _operand(self, index: Index, lanes: int, bits: int) -> LlvmValue:
        """`bits` are enough to hold it."""
        return self.vector(index, lanes, bits) if lanes else self.scalar(index)

    def _signs(self, guard: Index, lanes: int, bits: int) -> LlvmValue:
        """A vector whose lanes are negative where the guard holds."""
        negated = -guard - 1
        if not fits(negated, bits):
            uniform, pattern, mixed = split_by_lane(negated)
            varying = pattern + mixed
            negated = maximum(minimum(uniform, -varying.lo), -varying.hi - 1) + varying
        if fits(negated, bits):
            return self.vector(negated, lanes, bits)
        wide = 32 if fits(negated, 32) else 64
        return self.resized(self.binary("ashr", self.vector(negated, lanes, wide), wide - 1), bits)

    def _lane_bits(self, guard: Index, lanes: int) -> LlvmValue | None:
        """An `i64` with a bit set for each lane where the guard holds, if those are the first or the last lanes."""
        lane = guard.lane
        if lane is None:
            return self.resized(self.condition((guard,)), 64)
        step = guard.step(lane)
        if step is None or not step.static:
            return None
        at_zero = guard - lane.index * step.static
        edge = at_zero // -step.static + 1 if step.static < 0 else -(at_zero // step.static)
        count = self.scalar(minimum(maximum(edge, 0), lanes))
        above = self.binary("shl", constant("i64", -1), count)
        if lanes == 64 and edge.hi >= 64:
            text = f"select {self.compare('slt', count, 64)}, {above}, i64 0"
            above = self.function.hoisted("i64", 0, text, above)
        return self.binary("xor", above, -1) if step.static < 0 else above
