"""Shifts and powers of integers that have an answer for every operand, as NumPy's do."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from lanewise.ir.index import Index
from lanewise.passes.math.expansions.elementary.power import by_squaring
from lanewise.passes.math.expansions.value import Expr, where, where_needed

# A power with a longer exponent than this has overflowed, and may take a loop over all the other bits.
_BRANCHED_BITS = 5


def shift_left(x: Expr, count: Expr) -> Expr:
    return _shift_or_zero(x, count, "shli")


def shift_right_unsigned(x: Expr, count: Expr) -> Expr:
    return _shift_or_zero(x, count, "shrui")


def shift_right_signed(x: Expr, count: Expr) -> Expr:
    if count.known is not None:
        return x.apply("shrsi", count if 0 <= count.known < x.width else x.width - 1)
    return x.apply("shrsi", count.apply("minui", x.width - 1))


def _shift_or_zero(x: Expr, count: Expr, shift: str) -> Expr:
    if count.known is not None:
        return x.apply(shift, count) if 0 <= count.known < x.width else x.constant(0)
    return where(count.apply("cmpi.ult", x.width), x.apply(shift, count & x.width - 1), 0)


def integer_power(base: Expr, exponent: Expr, signed: bool) -> Expr:
    """Wraps. A negative exponent gives the true power truncated, and 0 for a base of 0."""
    if exponent.known is not None:
        result = by_squaring(base, int(exponent.known) % 2**base.width)
    else:
        exponent = exponent.unbroadcast
        result = _positive_power(base, exponent, _BRANCHED_BITS)

    def at_the_edge() -> list[Expr]:
        truncated = where(abs(base).differs(1), 0, result) if signed else result
        return [where(exponent.equals(0), 1, truncated)]

    return where_needed(exponent < 1 if signed else exponent.equals(0), at_the_edge, [result], rare=True)[0]


def _positive_power(base: Expr, exponent: Expr, levels: int) -> Expr:
    """Squares only for as long as some lane's exponent has bits left."""

    def from_square() -> list[Expr]:
        even = _positive_power(base * base, exponent >> 1, levels - 1)
        return where_needed((exponent & 1).differs(0), lambda: [even * base], [even])

    def step(_: Index, carried: Sequence[SSAValue]) -> Sequence[SSAValue]:
        product, square, bits = map(base.wrap, carried)
        return where((bits & 1).equals(0), product, product * square).ssa, (square * square).ssa, (bits >> 1).ssa

    def by_loop() -> list[Expr]:
        initial = base.constant(1).ssa, base.ssa, exponent.ssa
        return [base.wrap(base.b.iterate("bit", 0, base.width - _BRANCHED_BITS, step, initial)[0])]

    return where_needed(exponent.apply("cmpi.ugt", 1), from_square if levels else by_loop, [base])[0]
