"""The few identities of floats that keep every bit of every number, and keep NaN a NaN."""

from __future__ import annotations

import itertools
import math
from typing import Any

from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect.functions import constant_of, operands_if
from lanewise.passes.canonical.rule import Rule, RuleBuilder, is_summed, rank


class DoubleNegation(Rule):
    """`-(-x)` is `x`."""

    roots = ("negf",)

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        return next(iter(operands_if(op.operands[0], "negf")), None)


class TimesMinusOne(Rule):
    """`x * -1` is `-x`, on the sign's way out of a sum."""

    roots = ("mulf",)

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        for value, factor in itertools.permutations(op.operands):
            if constant_of(factor) == -1 and is_summed(op.result):
                return b.apply("negf", value)
        return None


class SignOutOfProduct(Rule):
    """`-x * y` is `-(x * y)`, on the sign's way out of a sum."""

    roots = ("mulf",)

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        for side, factor in enumerate(op.operands):
            if (positive := operands_if(factor, "negf")) and rank(factor) == rank(op.result) and is_summed(op.result):
                return b.apply("negf", b.apply("mulf", *op.operands[:side], *positive, *op.operands[side + 1 :]))
        return None


class DivisionAsProduct(Rule):
    """`x / 8` is `x * 0.125`, for a power of two whose reciprocal is a normal float32."""

    roots = ("divf",)

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        divisor = constant_of(op.operands[1])
        if divisor is None or abs(math.frexp(divisor)[0]) != 0.5 or not 2**-126 <= abs(divisor) <= 2**126:
            return None
        return b.apply("mulf", op.operands[0], 1 / divisor)
