"""NumPy's floor division and remainder of floats, which both rest on an exact `fmod`."""

from __future__ import annotations

import math

from lanewise.passes.math.expansions.casts import to_float, to_integer
from lanewise.passes.math.expansions.floats import power_of_two
from lanewise.passes.math.expansions.rounding import floor, roundeven
from lanewise.passes.math.expansions.value import Expr, where


def modf(a: Expr, b: Expr) -> Expr:
    rest = fmod(a, b)
    return where(rest.equals(0), rest.apply("copysign", b), where(_overshoots(rest, b), rest + b, rest))


def floordivf(a: Expr, b: Expr) -> Expr:
    rest, ratio = fmod(a, b), a / b
    quotient = (a - rest) / b
    quotient = where(_overshoots(rest, b), quotient - 1, quotient)
    whole = floor(quotient)
    whole = where(quotient - whole > 0.5, whole + 1, whole)
    return where(b.equals(0), ratio, where(quotient.equals(0), quotient.apply("copysign", ratio), whole))


def _overshoots(rest: Expr, b: Expr) -> Expr:
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def _fields(size: Expr) -> tuple[Expr, Expr]:
    """The significand as an integer, and the exponent field, which is 1 for a subnormal."""
    fraction_bits = size.format.fraction_bits
    exponent = (size.bits >> fraction_bits).apply("maxsi", 1)
    return size.bits - (exponent - 1 << fraction_bits), exponent


def fmod(a: Expr, b: Expr) -> Expr:
    """For significands `m` and `n` whose exponents are `d` apart, this is `m * 2**d mod n`.

    Squaring reaches any `2**d mod n` in a few steps, where long division would take a loop of unknown length.
    """
    fraction_bits = a.format.fraction_bits
    ordinary = (abs(a) < math.inf) & (abs(b) > 0)
    divides = ordinary & (abs(a) >= abs(b))
    dividend, a_exponent = _fields(where(divides, abs(a), 1))
    modulus, b_exponent = _fields(where(divides, abs(b), 1))
    inverse = 1 / to_float(modulus, a.element, signed=True)

    def real(whole: Expr) -> Expr:
        return to_float(whole, a.element, signed=True)

    def reduced(wrapped: Expr, estimate: Expr) -> Expr:
        """The integers wrap, but the estimate of their true value is so near that the remainder fits."""
        return wrapped - to_integer(roundeven(estimate * inverse), a.width, signed=True) * modulus

    def product(x: Expr, y: Expr) -> Expr:
        near = reduced(x * y, real(x) * real(y))
        return reduced(near, real(near))

    distance, squarings = a_exponent - b_exponent, 4 if a.width == 32 else 6
    power = a.bits.constant(1) << (distance >> squarings)
    power = reduced(power, real(power))
    for bit in reversed(range(squarings)):
        power = product(power, where((distance & 1 << bit).equals(0), power, power + power))
    rest = product(dividend, power)
    size = real(where(rest < 0, rest + modulus, rest)) * 2.0**-fraction_bits * power_of_two(b_exponent)
    return where(divides, size.apply("copysign", a), where(ordinary, a, math.nan))
