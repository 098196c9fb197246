"""Turns sums of products of bytes, or of bfloat16, into dot products of 32-bit words.

`sum_k (a[k] - z) * b[k]` becomes `sum_q dot(a[4q..4q+3], b[4q..4q+3]) - z * sum_k b[k]`. The instructions
multiply unsigned by signed bytes, so a byte of the other kind is shifted by 128 and corrected for in the
same way. All of it is exact modulo 2**32.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import bf16, f32, i8, i32
from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.index import Index, Var, ceil_divide, maximum, minimum, product
from lanewise.ir.instructions import Effect, has_instruction
from lanewise.passes.core.analysis import (
    bounding_axes,
    constant_arrays,
    dependence,
    enclosing_axes,
    extent_of,
    follows_data,
    guarded_term,
    is_contraction,
    is_private,
    nominal,
    stride,
    volume,
)
from lanewise.passes.core.border_sums import BorderSums, Position
from lanewise.passes.core.operands import WORTH_COPYING, is_windowed, reuse_of
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Staging

# Two products of an unsigned byte and a weight this small cannot leave 16 bits.
_SMALL_WEIGHT = 64


@dataclass(frozen=True)
class _Factor:
    """A narrow `value`, widened, less an optional `zero_point`."""

    value: SSAValue
    signed: bool
    zero_point: SSAValue | None

    @property
    def load(self) -> ops.LoadOp | None:
        load = self.value.owner
        return load if isinstance(load, ops.LoadOp) and not follows_data(load) else None


class _Selector(Staging):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.axes_of, self.constants = dependence(kernel), constant_arrays(kernel)
        self.products = {op: pair for op in walk(kernel, ops.ReduceOp) if (pair := self._match(op))}

    def _has(self, *effects: Effect) -> bool:
        return any(has_instruction(self.target, effect) for effect in effects)

    def _match(self, op: ops.ReduceOp) -> tuple[_Factor, _Factor] | None:
        kind = op.combiner, op.result.type
        if kind == ("addi", i32) and self._has(Effect.DOT_U8S8, Effect.PAIR_SUM_S16):
            factors = [self._byte(op, value) for value in operands_if(guarded_term(op)[1], "muli")]
        elif kind == ("addf", f32) and self._has(Effect.DOT_BF16) and is_contraction(op, self.axes_of):
            narrow = [part for value in operands_if(guarded_term(op)[1], "mulf") for part in operands_if(value, "extf")]
            factors = [_Factor(value, False, None) for value in narrow if value.type == bf16]
        else:
            return None
        if any(guard.variables.isdisjoint(op.variables) for guard in guarded_term(op)[0]):
            return None
        if len(factors) != 2 or not factors[0] or not factors[1] or ops.has_effects(op) or bounding_axes(op):
            return None
        return factors[0], factors[1]

    def _byte(self, op: ops.ReduceOp, value: SSAValue) -> _Factor | None:
        zero_point = None
        if (parts := operands_if(value, "subi")) and self.axes_of[parts[1]].isdisjoint(op.variables):
            value, zero_point = parts
        narrow, signed = operands_if(value, "extsi", "extui"), function_of(value.owner) == "extsi"
        if narrow and (narrower := operands_if(narrow[0], "extui", *["extsi"] * signed)):
            narrow, signed = narrower, function_of(narrow[0].owner) == "extsi"
        return _Factor(narrow[0], signed, zero_point) if narrow and narrow[0].type == i8 else None

    def _reuse(self, op: ops.ReduceOp, factor: _Factor) -> int:
        return reuse_of(op, self.axes_of[factor.value])

    def _is_constant(self, factor: _Factor) -> bool:
        return factor.load is not None and factor.load.buffer in self.constants

    def _loads_words(self, factor: _Factor, axis: Var, group: int) -> bool:
        load = factor.load
        return (
            load is not None
            and load.offset.step(axis) == types.itemsize(load.result.type)
            and (extent_of(axis).lo >= group or extent_of(axis) % group == 0)
            and not is_private(load.buffer)
            and not any(axis in guard.variables for guard in load.guards)
        )

    def _gives_words(self, op: ops.ReduceOp, factor: _Factor, axis: Var, group: int) -> bool:
        """Whether the factor's words along this axis are cheap: in memory already, or worth packing."""
        load, shared = factor.load, self._reuse(op, factor) >= WORTH_COPYING
        if load is None or axis not in load.offset.variables:
            return False
        if load.offset.step(axis) == types.itemsize(load.result.type):
            others = (abs(stride(load.offset, other)) for other in enclosing_axes(op))
            return shared or not any(0 < step < 4 for step in others)
        windowed = is_windowed(load.buffer, self.axes_of[factor.value])
        return (shared or self._is_constant(factor)) and not windowed

    def _word_axis(self, op: ops.ReduceOp, factors: tuple[_Factor, ...], group: int) -> Var | None:
        rows = BorderSums(self, op, guarded_term(op)[0]).rows
        axes = [a for a in rows if a.hi > 0 and all(self._gives_words(op, f, a, group) for f in factors)]

        def merit(axis: Var) -> tuple[int, int]:
            contiguous = sum(self._loads_words(f, axis, group) and not self._is_constant(f) for f in factors)
            return contiguous * (axis.hi >= group - 1), nominal(extent_of(axis))

        return max(axes, key=merit, default=None)

    def _element(self, op: ops.ReduceOp, factor: _Factor, at: dict[Var, Index]) -> SSAValue:
        return self.recompute(factor.value, at, op)

    def _word(self, op: ops.ReduceOp, factor: _Factor, at: dict[Var, Index], axis: Var, group: int) -> SSAValue:
        """The bits of `group` elements from `at` on, in the low end of an i32. Those past the end are zero."""
        b, load, bits = self.b, factor.load, types.bits(factor.value.type)
        if load and self._loads_words(factor, axis, group):
            offset, *guards = (index.substitute(self.indices | at) for index in (load.offset, *load.guards))
            word = b.load(self.values[load.buffer], offset, types.INTEGER[group * bits], guards)
            return word if word.type == i32 else b.apply("extui", word, to=i32)
        word = b.constant(0, i32)
        for number in range(group):
            index = at[axis] + number
            with self.overrunning({axis: self.index(axis.last) - index}):
                element = b.apply("bitcast", self._element(op, factor, at | {axis: index}), to=types.INTEGER[bits])
            word = b.apply("ori", word, b.apply("shli", b.apply("extui", element, to=i32), number * bits))
        return word

    def _words(
        self, op: ops.ReduceOp, factors: tuple[_Factor, _Factor], axes: list[Index], axis: Var, group: int
    ) -> tuple[SSAValue, SSAValue, SSAValue]:
        """Both factors' words, and a mask of the bits that this step is to count."""
        at, b, bits = dict(zip(op.variables, axes)), self.b, types.bits(factors[0].value.type)
        extent, start = self.index(extent_of(axis)), at[axis] * group
        if extent % group == 0:
            at[axis], mask = start, b.constant(-1, i32)
        elif extent.lo >= group:
            # The last word steps back to stay inside the array, and masks what the one before it counted.
            at[axis] = minimum(start, extent - group)
            mask = b.apply("shli", -1, b.index(maximum(start + group - extent, 0) * bits, i32))
        else:
            at[axis] = start
            missing = minimum(maximum(start + group - extent, 0), group - 1)
            mask = b.apply("shrui", (1 << group * bits) - 1, b.index(missing * bits, i32))
        return self._word(op, factors[0], at, axis, group), self._word(op, factors[1], at, axis, group), mask

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        factors = self.products.get(op)
        if factors is not None and op.result.type == i32:
            return self._sum_of_bytes(op, *factors)
        axis = self._word_axis(op, factors, 2) if factors else None
        if factors is None or axis is None:
            return super().visit_reduce(op)

        def term(axes: list[Index]) -> SSAValue:
            *words, mask = self._words(op, factors, axes, axis, 2)
            # Both are masked, since zero times infinity is not zero.
            masked = [self.b.apply("andi", word, mask) for word in words]
            return self.b.apply("dot.bf16", self.b.constant(0, f32), *masked, to=f32)

        return self._sum(op, axis, 2, term)

    def _sum(
        self, op: ops.ReduceOp, grouped: Var | None, group: int, term: Callable[[list[Index]], SSAValue]
    ) -> SSAValue:
        def guarded(axes: list[Index]) -> SSAValue:
            self.indices.update(zip(op.variables, axes))
            inside = self.b.test(self.all_indices(guarded_term(op)[0]))
            return self.b.apply("select", inside, term(axes), self.b.constant(0, op.result.type))

        extents = [ceil_divide(self.index(extent_of(axis)), group if axis is grouped else 1) for axis in op.variables]
        return self.b.reduce(op.combiner, op.plans, extents, guarded)

    def _sum_of_bytes(self, op: ops.ReduceOp, first: _Factor, second: _Factor) -> SSAValue:
        def as_unsigned(factor: _Factor) -> tuple[bool, bool, int]:
            """Of two alike, shift the one whose correction, a sum of the other, is precomputed or smaller."""
            elements = volume(map(extent_of, self.axes_of[factor.value]))
            sign = 1 if factor.signed else -1
            return not factor.signed, self._is_constant(factor) != factor.signed, sign * elements

        unsigned, signed = factors = (first, second) if as_unsigned(first) >= as_unsigned(second) else (second, first)
        bound = signed.load.array.bound if signed.load and signed.signed else None
        small = bound is not None and bound <= _SMALL_WEIGHT
        function = "dot.u8s8" if self._has(Effect.DOT_U8S8) else "dot.u8s8.small" if small else "dot.s16"
        group = 2 if function == "dot.s16" else 4
        axis, b = self._word_axis(op, factors, group), self.b
        shifts = 0x80808080 >> 32 - 8 * group

        def of_words(axes: list[Index]) -> SSAValue:
            assert axis is not None
            left, right, mask = self._words(op, factors, axes, axis, group)
            left = b.apply("xori", left, shifts * unsigned.signed)
            right = b.apply("andi", b.apply("xori", right, shifts * (not signed.signed)), mask)
            if group == 2:
                left, right = _halves(b, left, signed=False), _halves(b, right, signed=True)
            return b.apply(function, b.constant(0, i32), left, right)

        def of_bytes(axes: list[Index]) -> SSAValue:
            left, right = (self._element(op, factor, dict(zip(op.variables, axes))) for factor in factors)
            left = b.apply("extui", b.apply("xori", left, 0x80 * unsigned.signed), to=i32)
            right = b.apply("extsi", b.apply("xori", right, 0x80 * (not signed.signed)), to=i32)
            return b.apply("dot.s16", b.constant(0, i32), left, right)

        sums = BorderSums(self, op, guarded_term(op)[0])
        correction = self._correction(sums, unsigned, signed)
        total = self._sum(op, axis, group, of_words if axis else of_bytes)
        return b.apply("addi", correction, total)

    def _correction(self, sums: BorderSums, unsigned: _Factor, signed: _Factor) -> SSAValue:
        """Σ(A − y)(B − z) − Σ(A + s)(B − t), for zero points y and z and shifts s and t."""
        b, op, zero = self.b, sums.op, self.b.constant(0, i32)
        y, z = (self.recompute(f.zero_point, {}, op) if f.zero_point else zero for f in (unsigned, signed))
        s, t = 128 * unsigned.signed, 128 * (not signed.signed)
        correction = b.apply("addi", b.apply("muli", y, z), s * t)
        if constant_of(correction) != 0:
            row = b.index(self.index(product(map(extent_of, sums.rows))), i32)
            correction = b.apply("muli", correction, sums.inside(lambda _: row))
        for factor, weight in ((signed, b.apply("subi", -s, y)), (unsigned, b.apply("subi", t, z))):

            def element(at: Position, factor: _Factor = factor) -> SSAValue:
                return b.apply("extsi" if factor.signed else "extui", self._element(op, factor, at), to=i32)

            if constant_of(weight) != 0:
                total = sums.inside(partial(sums.over, sums.rows, term=element))
                correction = b.apply("addi", correction, b.apply("muli", weight, total))
        return correction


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
