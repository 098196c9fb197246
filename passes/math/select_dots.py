"""Turns sums of products of bytes, or of bfloat16, into dot products of 32-bit or 64-bit words.

`sum_k (a[k] + z) * b[k]` becomes `sum_q dot(a[4q..4q+3], b[4q..4q+3]) + z * sum_k b[k]`. An instruction
takes each factor as either signed or unsigned, so a byte of the other kind is shifted by 128 and corrected for in the
same way. All of it is exact modulo 2**32.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import bf16, f32, i8, i32
from xdsl.ir import Attribute, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of
from lanewise.ir.index import Index, Var, ceil_divide, maximum, minimum, product
from lanewise.ir.instructions import DOTS, Effect, has_instruction
from lanewise.passes.core.analysis import (
    extent_of,
    guarded_term,
)
from lanewise.passes.core.border_sums import BorderSums, Position
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Staging
from lanewise.passes.math.dot_products import DotFactor, DotMatcher, DotProduct


class _Selector(Staging):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        matcher = DotMatcher(kernel)
        matches = ((op, matcher.match(op)) for op in walk(kernel, ops.ReduceOp))
        self.products = {op: found for op, found in matches if isinstance(found, DotProduct)}

    def _element(self, op: ops.ReduceOp, factor: DotFactor, at: dict[Var, Index]) -> SSAValue:
        return self.recompute(factor.value, at, op)

    def _word(self, op: ops.ReduceOp, factor: DotFactor, at: dict[Var, Index], axis: Var, group: int) -> SSAValue:
        """The bits of `group` elements from `at` on, in the low end of a word. Those past the end are zero."""
        b, load, bits = self.b, factor.load, types.bits(factor.value.type)
        kind = _word_type(group * bits)
        if load and factor.loads_words(axis, group):
            offset, *guards = (index.substitute(self.indices | at) for index in (load.offset, *load.guards))
            word = b.load(self.values[load.buffer], offset, types.INTEGER[group * bits], guards)
            return word if word.type == kind else b.apply("extui", word, to=kind)
        word = b.constant(0, kind)
        for number in range(group):
            index = at[axis] + number
            with self.overrunning({axis: self.index(axis.last) - index}):
                element = b.apply("bitcast", self._element(op, factor, at | {axis: index}), to=types.INTEGER[bits])
            word = b.apply("ori", word, b.apply("shli", b.apply("extui", element, to=kind), number * bits))
        return word

    def _words(
        self, op: ops.ReduceOp, factors: tuple[DotFactor, DotFactor], axes: list[Index], axis: Var, group: int
    ) -> tuple[SSAValue, SSAValue, SSAValue]:
        """Both factors' words, and a mask of the bits that this step is to count."""
        at, b, bits = dict(zip(op.variables, axes)), self.b, types.bits(factors[0].value.type)
        extent, start, kind = self.index(extent_of(axis)), at[axis] * group, _word_type(group * bits)
        if extent % group == 0:
            at[axis], mask = start, b.constant(-1, kind)
        elif extent.lo >= group:
            # The last word steps back to stay inside the array, and masks what the one before it counted.
            at[axis] = minimum(start, extent - group)
            mask = b.apply("shli", -1, b.index(maximum(start + group - extent, 0) * bits, kind))
        else:
            at[axis] = start
            missing = minimum(maximum(start + group - extent, 0), group - 1)
            mask = b.apply("shrui", (1 << group * bits) - 1, b.index(missing * bits, kind))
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

        return self._sum(op, dot.axis, dot.group, term)

    def _sum(
        self, op: ops.ReduceOp, grouped: Var | None, group: int, term: Callable[[list[Index]], SSAValue]
    ) -> SSAValue:
        def guarded(axes: list[Index]) -> SSAValue:
            self.indices.update(zip(op.variables, axes))
            inside = self.b.test(self.all_indices(guarded_term(op)[0]))
            return self.b.apply("select", inside, term(axes), self.b.constant(0, op.result.type))

        extents = [ceil_divide(self.index(extent_of(axis)), group if axis is grouped else 1) for axis in op.variables]
        return self.b.reduce(op.combiner, op.plans, extents, guarded)

    def _sum_of_bytes(self, op: ops.ReduceOp, dot: DotProduct) -> SSAValue:
        factors, function, group, axis, b = dot.factors, dot.function, dot.group, dot.axis, self.b
        signs = 0x8080808080808080 >> 64 - 8 * group
        # What makes each byte of the kind that the function takes.
        shifts = [128 * (factor.signed - wanted) for factor, wanted in zip(factors, DOTS[function].signed)]

        def of_words(axes: list[Index]) -> SSAValue:
            assert axis is not None
            left, right, mask = self._words(op, factors, axes, axis, group)
            left = b.apply("xori", left, signs * bool(shifts[0]))
            right = b.apply("andi", b.apply("xori", right, signs * bool(shifts[1])), mask)
            if group == 2:
                left, right = _halves(b, left, signed=False), _halves(b, right, signed=True)
            return b.apply(function, b.constant(0, i32), left, right, to=i32)

        def of_bytes(axes: list[Index]) -> SSAValue:
            left, right = (self._element(op, factor, dict(zip(op.variables, axes))) for factor in factors)
            left = b.apply("extui", b.apply("xori", left, abs(shifts[0])), to=i32)
            right = b.apply("extsi", b.apply("xori", right, abs(shifts[1])), to=i32)
            has_pairs = has_instruction(self.target, Effect.PAIR_SUM_S16)
            return b.apply("dot.s16" if has_pairs else function, b.constant(0, i32), left, right)

        sums = BorderSums(self, op, guarded_term(op)[0])
        correction = self._correction(sums, *factors, shifts[0], -shifts[1])
        total = self._sum(op, axis, group, of_words if axis else of_bytes)
        return b.apply("addi", correction, total)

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


def _word_type(bits: int) -> Attribute:
    return types.INTEGER[max(bits, 32)]


def _halves(b: Builder, pair: SSAValue, signed: bool) -> SSAValue:
    """Widens the two low bytes of a word to its two halves."""
    halves = b.apply("andi", b.apply("ori", pair, b.apply("shli", pair, 8)), 0x00FF00FF)
    if not signed:
        return halves
    signs = b.apply("andi", halves, 0x00800080)
    return b.apply("ori", halves, b.apply("subi", b.apply("shli", signs, 9), b.apply("shli", signs, 1)))


@dataclass(frozen=True)
class SelectDots(KernelPass):
    name = "select-dots"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        if not any(op.result.type in (i8, bf16) for op in walk(kernel, ops.LoadOp)):
            return None
        selector = _Selector(kernel)
        return selector.run() if selector.products else None
