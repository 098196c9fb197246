"""Integer arithmetic takes the form `(x + offset) * factor`, in which negation is the factor -1.

Wrapping integers are a ring, so all of this is exact. `z` stands for a constant or for a value of lower rank than `x`.
"""

from __future__ import annotations

import itertools
from typing import Any

from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.folding import fold
from lanewise.passes.canonical.rule import (
    WIDENING,
    Rule,
    RuleBuilder,
    is_summed,
    negation_of,
    rank,
    with_invariant,
)

_COMMUTATIVE = ("addi", "muli", "andi", "ori", "xori", "maxsi", "minsi", "maxui", "minui")


class Fold(Rule):
    """The builder's own identities, such as `x * 1`, for the operands that other rules have replaced."""

    roots = (*_COMMUTATIVE, *WIDENING, "subi", "trunci", "select")

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        folded = fold(str(function_of(op)), op.operands, op.result.type)
        return b.constant(folded, op.result.type) if isinstance(folded, int) else folded


class InvariantToTheRight(Rule):
    """`z + x` is `x + z`."""

    roots = _COMMUTATIVE

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        left, right = op.operands
        return b.apply(str(function_of(op)), right, left) if rank(left) < rank(right) else None


class JoinInvariants(Rule):
    """`(x + z1) + z2` is `x + (z1 + z2)`."""

    roots = _COMMUTATIVE

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        function, (inner, last) = str(function_of(op)), op.operands
        parts = with_invariant(inner, function)
        if not parts or rank(last) >= rank(parts[0]) or not inner.has_one_use():
            return None
        return b.apply(function, parts[0], b.apply(function, parts[1], last))


class SubtractByAdding(Rule):
    """`x - z` is `x + z * -1`, `0 - x` is `x * -1`, and `x - y * -1` is `x + y`."""

    roots = ("subi",)

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        left, right = op.operands
        if constant_of(left) == 0:
            return b.negated(right)
        if positive := negation_of(right):
            return b.apply("addi", left, positive)
        return b.apply("addi", left, b.negated(right)) if rank(right) < rank(left) else None


class AddedNegation(Rule):
    """`y + x * -1` is `y - x`, unless the negation is invariant and so costs nothing."""

    roots = ("addi",)

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        for other, negative in itertools.permutations(op.operands):
            if (positive := negation_of(negative)) and rank(positive) >= rank(other):
                return b.apply("subi", other, positive)
        return None


class JoinInvariantsOfDifference(Rule):
    """`(z1 - x) + z2`, `z1 - (x + z2)` and `z1 - (z2 - x)` each need one operation on `x`."""

    roots = ("addi", "subi")

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        adds = function_of(op) == "addi"
        inner, z = op.operands if adds else reversed(op.operands)
        if not inner.has_one_use():
            return None
        if (parts := _reversed_difference(inner)) and rank(z) < rank(parts[1]):
            joined = b.apply("addi" if adds else "subi", z, parts[0])
            return b.apply("subi", joined, parts[1]) if adds else b.apply("addi", parts[1], joined)
        if not adds and (parts := with_invariant(inner, "addi")) and rank(z) < rank(parts[0]):
            return b.apply("subi", b.apply("subi", z, parts[1]), parts[0])
        return None


def _reversed_difference(value: SSAValue) -> tuple[SSAValue, ...]:
    """`z` and `x`, if the value is `z - x`."""
    parts = operands_if(value, "subi")
    return parts if parts and rank(parts[0]) < rank(parts[1]) else ()


class SignOutOfDifference(Rule):
    """`(z - x) * y` is `(x - z) * y * -1`, where a constant `y` or a sum will take the sign."""

    roots = ("muli",)

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        for factor, other in itertools.permutations(op.operands):
            parts = _reversed_difference(factor)
            if parts and (is_summed(op.result) or (rank(other) < 0 and factor.has_one_use())):
                return b.negated(b.apply("muli", b.apply("subi", parts[1], parts[0]), other))
        return None


class FactorOutOfProduct(Rule):
    """`(x * z) * y` is `(x * y) * z`, on the factor's way out of a sum."""

    roots = ("muli",)

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        for factor, other in itertools.permutations(op.operands):
            parts = with_invariant(factor, "muli")
            if parts and rank(parts[0]) == rank(other) and is_summed(op.result):
                return b.apply("muli", b.apply("muli", parts[0], other), parts[1])
        return None


class FactorOutOfOffset(Rule):
    """`x * 2 + 6` is `(x + 3) * 2`, on the factor's way out of a sum."""

    roots = ("addi",)

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        parts, offset = operands_if(op.operands[0], "muli"), constant_of(op.operands[1])
        factor = constant_of(parts[1]) if parts else None
        if not factor or not offset or offset % factor or not is_summed(op.result):
            return None
        return b.apply("muli", b.apply("addi", parts[0], offset // factor), parts[1])


class CommonFactor(Rule):
    """`x * w + y * w` is `(x + y) * w`, as the term of a sum."""

    roots = ("addi", "subi")

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        left, right = (itertools.permutations(operands_if(term, "muli"), 2) for term in op.operands)
        for (x, common), (y, other) in itertools.product(left, right):
            if common is other and is_summed(op.result):
                return b.apply("muli", b.apply(str(function_of(op)), x, y), common)
        return None


class ShiftAsProduct(Rule):
    """`x << 3` is `x * 8`. LLVM makes it a shift again."""

    roots = ("shl.any", "shli")

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        value, count = op.operands[0], constant_of(op.operands[1])
        is_short = isinstance(count, int) and 0 <= count < types.bits(value.type)
        return b.apply("muli", value, 2**count) if count is not None and is_short else None


class DivisionAsShift(Rule):
    """`x // 8` is `x >> 3` and `x % 8` is `x & 7`, since both round down."""

    roots = ("floordiv.s", "floordiv.u", "mod.s", "mod.u")

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        value, divisor = op.operands[0], constant_of(op.operands[1])
        if not isinstance(divisor, int) or divisor <= 0 or divisor.bit_count() != 1:
            return None
        function, _, sign = str(function_of(op)).partition(".")
        if function == "mod":
            return b.apply("andi", value, divisor - 1)
        return b.apply(f"shr.{sign}", value, divisor.bit_length() - 1)
