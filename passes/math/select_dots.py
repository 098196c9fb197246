"""Turns sums of products of bytes, or of bfloat16, into dot products of 32-bit or 64-bit words.

`sum_k (a[k] + z) * b[k]` becomes `sum_q dot(a[4q..4q+3], b[4q..4q+3]) + z * sum_k b[k]`. An instruction
takes each factor as either signed or unsigned, so a byte of the other kind is shifted by 128 and corrected for in the
same way. All of it is exact modulo 2**32. A factor that is a bit field of a byte is cut from four bytes at once.
Without an instruction for four products, small ones are first summed in the 16-bit halves of a word.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import bf16, f32, i8, i32
from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of
from lanewise.ir.index import ZERO, Index, Var, ceil_divide, maximum, minimum, product
from lanewise.ir.instructions import DOTS, Effect, has_instruction
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import (
    extent_of,
    guarded_term,
)
from lanewise.passes.core.bit_fields import extracted
from lanewise.passes.core.border_sums import BorderSums, Position
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Staging
from lanewise.passes.math.dot_products import DotFactor, DotMatcher, DotProduct

_Term = Callable[[list[Index]], SSAValue]
_EACH_BYTE = 0x0101010101010101  # A shorter constant takes its low bytes.


class _Selector(Staging):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        matcher = DotMatcher(kernel)
        matches = ((op, matcher.match(op)) for op in walk(kernel, ops.ReduceOp))
        self.products = {op: found for op, found in matches if isinstance(found, DotProduct)}

    def _element(self, op: ops.ReduceOp, factor: DotFactor, at: dict[Var, Index]) -> SSAValue:
        return self._field(factor, self.recompute(factor.value, at, op), at)

    def _field(self, factor: DotFactor, stored: SSAValue, at: dict[Var, Index]) -> SSAValue:
        """The factor's bits of each byte."""
        if factor.field is None:
            return stored
        mask = factor.field.largest * _EACH_BYTE
        return extracted(self.b, stored, factor.field.shift.substitute(self.indices | at), mask)

    def _word(self, op: ops.ReduceOp, factor: DotFactor, at: dict[Var, Index], axis: Var, group: int) -> SSAValue:
        """The bits of `group` elements from `at` on, as one integer. Those past the end are zero."""
        b, load, bits = self.b, factor.load, types.bits(factor.value.type)
        whole = types.INTEGER[group * bits]
        if load and factor.loads_words(axis, group):
            offset, *guards = (index.substitute(self.indices | at) for index in (load.offset, *load.guards))
            return self._field(factor, b.load(self.values[load.buffer], offset, whole, guards), at)
        is_uniform = not factor.field or axis not in factor.field.shift.variables
        word = b.constant(0, whole)
        for number in range(group):
            place = at | {axis: at[axis] + number}
            with self.overrunning({axis: self.index(axis.last) - place[axis]}):
                element = self.recompute(factor.value, place, op) if is_uniform else self._element(op, factor, place)
            element = b.apply("extui", b.apply("bitcast", element, to=types.INTEGER[bits]), to=whole)
            word = b.apply("ori", word, b.apply("shli", element, number * bits))
        return self._field(factor, word, at) if is_uniform else word

    def _words(
        self, op: ops.ReduceOp, factors: tuple[DotFactor, DotFactor], axes: list[Index], axis: Var, group: int
    ) -> tuple[SSAValue, SSAValue, SSAValue]:
        """Both factors' words, and a mask of the bits that this step is to count."""
        at, b, bits = dict(zip(op.variables, axes)), self.b, types.bits(factors[0].value.type)
        extent, start, whole = self.index(extent_of(axis)), at[axis] * group, types.INTEGER[group * bits]
        if extent % group == 0:
            at[axis], mask = start, b.constant(-1, whole)
        elif extent.lo >= group:
            # The last word steps back to stay inside the array, and masks what the one before it counted.
            at[axis] = minimum(start, extent - group)
            mask = b.apply("shli", -1, b.index(maximum(start + group - extent, 0) * bits, whole))
        else:
            at[axis] = start
            missing = minimum(maximum(start + group - extent, 0), group - 1)
            mask = b.apply("shrui", -1, b.index(missing * bits, whole))
        return self._word(op, factors[0], at, axis, group), self._word(op, factors[1], at, axis, group), mask

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        dot = self.products.get(op)
        if dot is None:
            return super().visit_reduce(op)
        if op.result.type == i32:
            return self._sum_of_bytes(op, dot)

        def term(axes: list[Index]) -> SSAValue:
            assert dot.axis is not None
            *words, mask = self._words(op, dot.factors, axes, dot.axis, dot.group)
            # Both are masked, since zero times infinity is not zero.
            masked = [self.b.apply("andi", word, mask) for word in words]
            return self.b.apply(dot.function, self.b.constant(0, f32), *masked, to=f32)

        return self.b.reduce(op.combiner, op.plans, self._extents(op, dot), partial(self._guarded, op, term))

    def _extents(self, op: ops.ReduceOp, dot: DotProduct) -> list[Index]:
        return [ceil_divide(self.index(extent_of(a)), dot.group if a is dot.axis else 1) for a in op.variables]

    def _guarded(self, op: ops.ReduceOp, term: _Term, axes: list[Index]) -> SSAValue:
        self.indices.update(zip(op.variables, axes))
        inside = self.b.test(self.all_indices(guarded_term(op)[0]))
        return self.b.apply("select", inside, term(axes), self.b.constant(0, op.result.type))

    def _sum_of_bytes(self, op: ops.ReduceOp, dot: DotProduct) -> SSAValue:
        factors, axis, b = dot.factors, dot.axis, self.b
        # What makes each byte of the kind that the function takes.
        shifts = [128 * (factor.signed - wanted) for factor, wanted in zip(factors, DOTS[dot.function].signed)]
        by_pairs = axis is None and has_instruction(self.target, Effect.PAIR_SUM_S16)

        def words(axes: list[Index]) -> tuple[SSAValue, SSAValue]:
            if axis is None:
                left, right = (self._element(op, factor, dict(zip(op.variables, axes))) for factor in factors)
                mask: SSAValue | int = -1
            else:
                left, right, mask = self._words(op, factors, axes, axis, dot.group)
            left = b.apply("xori", left, _EACH_BYTE * abs(shifts[0]))
            right = b.apply("andi", b.apply("xori", right, _EACH_BYTE * abs(shifts[1])), mask)
            if types.bits(left.type) >= 32:
                return left, right
            widenings = ("extui", "extsi") if axis is None else ("halves.u", "halves.s")
            return b.apply(widenings[0], left, to=i32), b.apply(widenings[1], right, to=i32)

        def term(axes: list[Index]) -> SSAValue:
            return b.apply("dot.s16" if by_pairs else dot.function, b.constant(0, i32), *words(axes), to=i32)

        correction = self._correction(BorderSums(self, op, guarded_term(op)[0]), *factors, shifts[0], -shifts[1])
        if run := self._narrow_run(op, dot):
            total = self._sum_by_halves(op, dot, run, lambda axes: b.apply("dot.u8s8.halves", *words(axes)))
        else:
            total = b.reduce("addi", op.plans, self._extents(op, dot), partial(self._guarded, op, term))
        return b.apply("addi", correction, total)

    def _narrow_run(self, op: ops.ReduceOp, dot: DotProduct) -> dict[Var, int]:
        """The steps along each axis whose sum fits 16 bits: all the fields of some words. Empty if they are few."""
        extents = dict(zip(op.variables, self._extents(op, dot)))
        shifts = {axis for factor in dot.factors if factor.field for axis in factor.field.shift.variables}
        run = {axis: extent.hi for axis, extent in extents.items() if axis in shifts and axis is not dot.axis}
        if dot.axis is None or any(extents[axis].terms for axis in (*run, dot.axis)):
            return {}
        fields = math.prod(run.values())
        lengths = range(min(dot.narrow_steps, budgets.MOST_UNROLLED_TERMS) // max(fields, 1), 0, -1)
        words = next((length for length in lengths if extents[dot.axis] % length == 0), 0)
        return {dot.axis: words} | run if words * fields >= self.target.model.fewest_narrow_steps else {}

    def _sum_by_halves(self, op: ops.ReduceOp, dot: DotProduct, run: dict[Var, int], pairs: _Term) -> SSAValue:
        b, plans = self.b, dict(zip(op.variables, op.plans))
        counts = {axis: extent // run.get(axis, 1) for axis, extent in zip(op.variables, self._extents(op, dot))}
        outer = [axis for axis, count in counts.items() if axis not in run or count != 1]

        def one_run(steps: list[Index]) -> SSAValue:
            def term(inside: list[Index]) -> SSAValue:
                first, rest = dict(zip(outer, steps)), dict(zip(run, inside))
                axes = [first.get(axis, ZERO) * run.get(axis, 1) + rest.get(axis, 0) for axis in op.variables]
                return self._guarded(op, pairs, axes)

            halves = b.reduce("addi.halves", [plans[axis] for axis in run], [*map(Index.of, run.values())], term)
            return b.apply("dot.s16", b.constant(0, i32), halves, 0x00010001)

        if not outer:
            return one_run([])
        names = [AxisPlan(f"{axis.name}/{run[axis] * dot.group}") if axis in run else plans[axis] for axis in outer]
        return b.reduce("addi", names, [counts[axis] for axis in outer], one_run)

    def _correction(self, sums: BorderSums, left: DotFactor, right: DotFactor, s: int, t: int) -> SSAValue:
        """Σ(A + y)(B + z) − Σ(A + s)(B − t), for offsets y and z and shifts s and t."""
        b, op, zero = self.b, sums.op, self.b.constant(0, i32)
        y, z = (self.recompute(f.offset, {}, op) if f.offset else zero for f in (left, right))
        correction = b.apply("addi", b.apply("muli", y, z), s * t)
        if constant_of(correction) != 0:
            row = b.index(self.index(product(map(extent_of, sums.rows))), i32)
            correction = b.apply("muli", correction, sums.inside(lambda _: row))
        for factor, weight in ((right, b.apply("addi", y, -s)), (left, b.apply("addi", z, t))):

            def element(at: Position, factor: DotFactor = factor) -> SSAValue:
                return b.apply("extsi" if factor.signed else "extui", self._element(op, factor, at), to=i32)

            if constant_of(weight) != 0:
                total = sums.inside(partial(sums.over, sums.rows, term=element))
                correction = b.apply("addi", correction, b.apply("muli", weight, total))
        return correction


@dataclass(frozen=True)
class SelectDots(KernelPass):
    name = "select-dots"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        if not any(op.result.type in (i8, bf16) for op in walk(kernel, ops.LoadOp)):
            return None
        selector = _Selector(kernel)
        return selector.run() if selector.products else None
