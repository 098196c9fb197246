"""Taking floats apart, putting them together, and arithmetic with twice their precision."""

from __future__ import annotations

import math
import struct
from fractions import Fraction

from lanewise.ir.instructions import Effect
from lanewise.passes.math.expansions.value import Expr, fma, where

LN2 = Fraction("0.69314718055994530941723212145817656807550013436")
LOG2E = float(1 / LN2)

# What `fixupimm` calls each answer, and where its table holds the answer for each class of input.
_FIXUP_ANSWERS = {"nan": 3, "-inf": 4, "inf": 5, "signed inf": 6, "0.0": 8}
_FIXUP_CLASSES = {"nan": 0, "signalling": 4, "zero": 8, "-inf": 16, "inf": 20, "negative": 24}


def rounded(number: float | Fraction, width: int) -> float:
    return struct.unpack("f", struct.pack("f", float(number)))[0] if width == 32 else float(number)


def bits_of(number: float, width: int) -> int:
    return int.from_bytes(struct.pack("<f" if width == 32 else "<d", number), "little")


def split(number: Fraction, bits: int) -> tuple[float, float]:
    """The number as one of so few significant bits that products with it are exact, and the rest."""
    unit = Fraction(2) ** (math.frexp(number)[1] - bits)
    high = round(number / unit) * unit
    return float(high), float(number - high)


def ln2_parts(width: int) -> tuple[float, float]:
    """The first part can be multiplied exactly by any exponent."""
    return split(LN2, 15 if width == 32 else 41)


def power_of_two(biased: Expr) -> Expr:
    """The float whose exponent field is the low bits of an integer."""
    return (biased << biased.format.fraction_bits).as_float


def small_to_float(whole: Expr) -> Expr:
    """A signed integer of under 22 bits as a float of its width."""
    if whole.width == 32:
        return whole.apply("sitofp", to=whole.as_float.element)
    return (whole + bits_of(whole.format.rounder, 64)).as_float - whole.format.rounder


def decompose(x: Expr) -> tuple[Expr, Expr]:
    """`m` in [3/4, 3/2) and a whole `e` for which a finite, positive `x` is `m * 2**e`."""
    if x.has(Effect.SIGNIFICAND, Effect.EXPONENT):
        significand = x.instruction(Effect.SIGNIFICAND)
        return significand, x.instruction(Effect.EXPONENT) - significand.instruction(Effect.EXPONENT)
    fraction_bits, bias = x.format
    tiny = x < x.format.smallest_normal
    lower = bits_of(0.75, x.width)
    moved = where(tiny, x * 2.0**fraction_bits, x).bits + (bits_of(1.0, x.width) - lower)
    significand = ((moved & (1 << fraction_bits) - 1) + lower).as_float
    return significand, small_to_float(moved >> fraction_bits) - where(tiny, x.constant(bias + fraction_bits), bias)


def with_edges(result: Expr, x: Expr, zero: float, infinity: float, minus_infinity: float = math.nan) -> Expr:
    """`result` for a finite, positive `x`, these answers at its edges, and NaN for any other."""
    if x.has(Effect.FIX_UP):
        answers = {"zero": zero, "inf": infinity, "-inf": minus_infinity}
        return fix_up(result, x, {kind: str(float(answer)) for kind, answer in answers.items()})
    result = where(x > 0, result, math.nan)
    result = where(x.equals(0), zero, result)
    return where((abs(x) if minus_infinity == infinity else x).equals(math.inf), infinity, result)


def fix_up(result: Expr, x: Expr, answers: dict[str, str]) -> Expr:
    table = sum(_FIXUP_ANSWERS[answers.get(kind, "nan")] << shift for kind, shift in _FIXUP_CLASSES.items())
    return result.instruction(Effect.FIX_UP, x, x.bits.constant(table))


def ordered_sum(large: Expr, small: Expr) -> tuple[Expr, Expr]:
    """The rounded sum and its error. `large` is zero or has the larger exponent."""
    total = large + small
    return total, small - (total - large)


def upper_half(x: Expr) -> Expr:
    """The leading half of the significand. Cut by a mask it cannot overflow, as Veltkamp's can."""
    return (x.bits & -1 << x.format.fraction_bits // 2 + 1).as_float


def exact_product(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The rounded product and its error."""
    product = a * b
    if a.target.has_fma:
        return product, fma(a, b, -product)
    a_high, b_high = upper_half(a), upper_half(b)
    a_low, b_low = a - a_high, b - b_high
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
