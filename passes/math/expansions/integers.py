"""The integer functions that have an answer for every operand, as NumPy's do."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import f32, f64
from xdsl.ir import SSAValue

from lanewise.ir.index import Index
from lanewise.passes.math.expansions.casts import to_float, to_integer
from lanewise.passes.math.expansions.power import by_squaring
from lanewise.passes.math.expansions.value import Expr, where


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


def floor_divide(a: Expr, b: Expr, signed: bool) -> Expr:
    """Gives 0 for a divisor of 0."""
    divisor = None if b.known is None else int(b.known) if signed else int(b.known) % 2**b.width
    if divisor is not None and divisor > 0 and divisor.bit_count() == 1:
        return a.apply("shrsi" if signed else "shrui", divisor.bit_length() - 1)
    if signed and divisor is not None and divisor > 0:
        sign = a.apply("shrsi", a.width - 1)
        return _quotient(a ^ sign, b) ^ sign
    a = where(b.equals(0), 0, a)
    size = (abs(b) if signed else b).apply("maxui", 1) if divisor is None else b.constant(abs(divisor) or 1)
    if not signed:
        return _quotient(a, size)
    # With unlike signs the floor is ~((|a| - 1) / |b|). Read as unsigned, every magnitude is right.
    unlike = (((a ^ b) < 0) & a.differs(0)).resized(a.width, signed=True)
    return _quotient(abs(a) + unlike, size) ^ unlike


def modulo(a: Expr, b: Expr, signed: bool) -> Expr:
    """Has the sign of the divisor, and is 0 for a divisor of 0."""
    if b.known is not None and b.known > 0 and int(b.known).bit_count() == 1:
        return a & b.known - 1
    return where(b.equals(0), 0, a - floor_divide(a, b, signed) * b)


def _quotient(a: Expr, b: Expr) -> Expr:
    """Unsigned, and `b` is not 0. Vectors have no integer division, but LLVM multiplies for a short constant."""
    if not a.lanes or (b.known is not None and a.width < 64):
        return a.apply("divui", b)
    real = f32 if a.width < 32 else f64
    divisor = to_float(b, real, signed=False)
    if a.width < 64:
        return to_integer(to_float(a, real, signed=False) / divisor, a.width, signed=False)
    # Two estimates that are sure to be low leave a remainder under twice the divisor.
    inverse = (1 - 2.0**-50) / divisor
    quotient = a.constant(0)
    for _ in range(2):
        part = to_integer(to_float(a, f64, signed=False) * inverse, 64, signed=False)
        quotient, a = quotient + part, a - part * b
    return where(a.apply("cmpi.uge", b), quotient + 1, quotient)


def integer_power(base: Expr, exponent: Expr, signed: bool) -> Expr:
    """Wraps. A negative exponent gives the true power truncated, and 0 for a base of 0."""
    if exponent.known is not None:
        result = by_squaring(base, int(exponent.known) % 2**base.width)
    else:

        def step(_: Index, carried: Sequence[SSAValue]) -> Sequence[SSAValue]:
            product, square, bits = map(base.wrap, carried)
            return where((bits & 1).equals(0), product, product * square).ssa, (square * square).ssa, (bits >> 1).ssa

        result = base.wrap(
            base.b.iterate("bit", 0, base.width, step, (base.constant(1).ssa, base.ssa, exponent.ssa))[0]
        )
    return where((exponent < 0) & abs(base).differs(1), 0, result) if signed else result
