"""The exponentials."""

from __future__ import annotations

from fractions import Fraction

from lanewise.ir.instructions import Effect
from lanewise.passes.math.expansions.elementary.coefficients import EXP2, EXP_STEP, EXPM1
from lanewise.passes.math.expansions.floats import LN2, LOG2E, ln2_parts, power_of_two, split
from lanewise.passes.math.expansions.value import Expr, Operand, fma, polynomial, where

_STEPS = 32
_POWERS_OF_TWO = tuple(2 ** (step / _STEPS) for step in range(_STEPS))
_HALF_EXPM1 = {width: tuple(coefficient / 2 for coefficient in row) for width, row in EXPM1.items()}
_EXP2_STEP = tuple(coefficient * float(LN2) ** (power + 1) for power, coefficient in enumerate(EXP_STEP[32]))


def _limit(x: Expr) -> float:
    """A power of two beyond which, either way, a result is zero or infinite."""
    return x.format.bias + x.format.fraction_bits + 2


def _nearest(x: Expr, factor: Operand | None, offset: float) -> tuple[Expr, Expr]:
    """`x * factor + offset`, whose rounding the offset's size decides, and that less the offset."""
    shifted = x + offset if factor is None else fma(x, factor, offset)
    return shifted, shifted - offset


def _less_multiple_of_ln2(x: Expr, count: Expr) -> Expr:
    high, low = split(LN2, x.format.fraction_bits + 1) if x.target.has_fma else ln2_parts(x.width)
    return fma(count, -low, fma(count, -high, x))


def _scaled(x: Expr, shifted: Expr) -> Expr:
    """`x * 2**n`, where `shifted` holds `n + 2 * bias`. Two factors reach the subnormals, and round only once."""
    fraction_bits = x.format.fraction_bits
    half = shifted.bits >> 1 << fraction_bits
    return x * half.as_float * ((shifted.bits << fraction_bits) - half).as_float


def _from_table(shifted: Expr, count: Expr, rest: Expr, coefficients: tuple[float, ...]) -> Expr:
    """`scalef` gives 0 or infinity for an infinite `count` even though `rest` is then NaN."""
    step = shifted.lookup(_POWERS_OF_TWO)
    return fma(step * rest, polynomial(rest, coefficients), step).instruction(Effect.SCALE, count)


def exp(x: Expr) -> Expr:
    if not x.has(Effect.LOOKUP, Effect.SCALE):
        return exp_of_sum(x, None)
    # A huge `x` needs no clamp: the quadratic is positive everywhere, so `scalef` overflows.
    x = x.at_least(-_limit(x) * float(LN2))
    shifted, count = _nearest(x, LOG2E, x.format.rounder / _STEPS)
    return _from_table(shifted, count, _less_multiple_of_ln2(x, count), EXP_STEP[32])


def exp_of_nonpositive(x: Expr) -> Expr:
    """The bits of `exp`. The polynomial is scaled down, so that one normal factor reaches the subnormals."""
    if x.has(Effect.LOOKUP, Effect.SCALE):
        return exp(x)
    shift = x.format.fraction_bits + 4
    x = x.at_least(-_limit(x) * float(LN2))
    shifted, count = _nearest(x, LOG2E, x.format.rounder + x.format.bias + shift)
    coefficients = [coefficient / 2**shift for coefficient in (1, 1, *EXPM1[x.width])]
    return polynomial(_less_multiple_of_ln2(x, count), coefficients) * power_of_two(shifted.bits)


def exp_of_sum(x: Expr, correction: Expr | None) -> Expr:
    """`exp(x + correction)` for a tiny correction, within about one unit in the last place."""
    limit = _limit(x) * float(LN2)
    x = x.at_least(-limit).at_most(limit)
    shifted, count = _nearest(x, LOG2E, x.format.rounder + 2 * x.format.bias)
    rest = _less_multiple_of_ln2(x, count)
    if correction is not None:
        rest += where(abs(x) < limit, correction, 0)
    return _scaled(polynomial(rest, (1, 1, *EXPM1[x.width])), shifted)


def half_exp(size: Expr) -> Expr:
    """`exp(size) / 2` for `size >= 0`. It is finite for a little longer than `exp` is."""
    size = size.at_most(_limit(size) * float(LN2))
    shifted, count = _nearest(size, LOG2E, size.format.rounder + 2 * size.format.bias)
    return _scaled(polynomial(_less_multiple_of_ln2(size, count), (0.5, 0.5, *_HALF_EXPM1[size.width])), shifted)


def exp2(x: Expr) -> Expr:
    if x.has(Effect.LOOKUP, Effect.SCALE):
        shifted, count = _nearest(x, None, x.format.rounder / _STEPS)
        return _from_table(shifted, count, x - count, _EXP2_STEP)
    x = x.at_least(-_limit(x)).at_most(_limit(x))
    shifted, count = _nearest(x, None, x.format.rounder + 2 * x.format.bias)
    return _scaled(polynomial(x - count, (1, *EXP2[x.width])), shifted)


def exp2_of_normal(x: Expr) -> Expr:
    """`2**x` where that is known to be a normal number."""
    shifted, count = _nearest(x, None, x.format.rounder + x.format.bias)
    return polynomial(x - count, (1, *EXP2[x.width])) * power_of_two(shifted.bits)


def scale_by_power(excess: Expr, whole: Expr, factor: float) -> Expr:
    """`(1 + excess) * 2**(factor * whole)` for an exponent `whole`, keeping every bit of the product."""
    _, count = _nearest(whole, factor, whole.format.rounder)
    if whole.target.has_fma:
        rest = fma(whole, factor, -count)
    else:
        high, low = split(Fraction(factor), whole.format.fraction_bits - 11)
        rest = whole * high - count + whole * low
    step = rest * polynomial(rest, EXP2[whole.width])
    near_one = fma(excess, step, excess) + step + 1
    if whole.has(Effect.SCALE):
        return near_one.instruction(Effect.SCALE, count)
    limit = _limit(whole) + 16
    return _scaled(near_one, count.at_least(-limit).at_most(limit) + (whole.format.rounder + 2 * whole.format.bias))


def expm1_parts(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """`exp(r) - 1` and the float with the exponent field `n + bias`, for `x = n log(2) + r`."""
    shifted, count = _nearest(x, LOG2E, x.format.rounder + bias)
    rest = _less_multiple_of_ln2(x, count)
    return fma(rest * rest, polynomial(rest, EXPM1[x.width]), rest), power_of_two(shifted.bits)


def expm1(x: Expr) -> Expr:
    fraction_bits, bias = x.format
    clamped = x.at_least(-fraction_bits).at_most((bias + 1.25) * float(LN2))
    # Half of the scale, because all of it overflows just before the result does.
    excess, half = expm1_parts(clamped, bias - 1)
    return where(abs(x) < 2.0 ** -(fraction_bits + 2), x, fma(half, excess, half - 0.5) * 2)
