"""Sine, cosine and tangent, of an argument less its nearest multiple of pi/2.

An ordinary argument loses that multiple in a few pieces (Cody and Waite). A large one is reduced in fixed point
(Payne and Hanek), which a vector skips if it holds none.
"""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

from lanewise.passes.math.expansions.casts import to_float, to_integer
from lanewise.passes.math.expansions.division import high_product
from lanewise.passes.math.expansions.elementary.coefficients import COS, SIN, TAN
from lanewise.passes.math.expansions.floats import exact_product, split
from lanewise.passes.math.expansions.value import Expr, fma, odd_polynomial, polynomial, where, where_needed

_PRECISION = 1400
# An argument is ordinary up to two to this power, by its width and whether the target has FMA.
_ORDINARY = {(32, True): 17, (32, False): 12, (64, True): 30, (64, False): 20}


def sin(x: Expr) -> Expr:
    angle, quarters = _reduced(abs(x))
    return _flipped(_sine(angle, quarters), (quarters << x.width - 2) ^ x.bits)


def cos(x: Expr) -> Expr:
    angle, quarters = _reduced(abs(x))
    return _flipped(_sine(angle, quarters + 1), quarters + 1 << x.width - 2)


def tan(x: Expr) -> Expr:
    angle, quarters = _reduced(abs(x))
    tangent, odd = odd_polynomial(angle, TAN[x.width]), quarters << x.width - 1
    return _flipped(where(odd < 0, 1 / tangent, tangent), odd ^ x.bits)


def _sine(angle: Expr, quarters: Expr) -> Expr:
    """Of `angle + quarters * pi/2`, but for the sign that a half turn gives."""
    cosine = polynomial(angle * angle, (1, -0.5, *COS[angle.width]))
    return where(quarters << angle.width - 1 < 0, cosine, odd_polynomial(angle, SIN[angle.width]))


def _flipped(x: Expr, sign: Expr) -> Expr:
    return (x.bits ^ (sign & 1 << x.width - 1)).as_float


def _reduced(size: Expr) -> list[Expr]:
    """An angle within about pi/4 of zero, and an integer whose low bits count the quarter turns taken away."""
    precision, ordinary = size.format.fraction_bits + 1, _ORDINARY[size.width, size.target.has_fma]
    shifted = fma(size, 2 / math.pi, size.format.rounder)
    angle, count = size, shifted - size.format.rounder
    # Without FMA, a piece must be short enough for its product with the count to be exact.
    for piece in _quarter_turn(*([precision] * 2 if size.target.has_fma else [precision - ordinary] * 3)):
        angle = fma(count, -piece, angle)
    quick = angle, shifted.bits
    return where_needed(size > 2.0**ordinary, lambda: _reduced_large(size), quick, rare=True, key=("angle", size.ssa))


def _reduced_large(size: Expr) -> tuple[Expr, Expr]:
    width = size.width
    high, low = _turns(size)
    # Both words become signed, so that a small angle of either sign suffers no cancellation.
    high += low >> width - 1
    quarters = high + (1 << width - 3) >> width - 2
    high -= quarters << width - 2
    coarse = to_float(high, size.element, signed=True)
    lost = to_float(high - to_integer(coarse, width, signed=True), size.element, signed=True)
    fine = fma(to_float(low, size.element, signed=True), 2.0**-width, lost)
    unit, unit_low = (piece * 2.0 ** (2 - width) for piece in _quarter_turn(size.format.fraction_bits + 1))
    angle, angle_low = exact_product(coarse, size.constant(unit))
    angle += fma(fine, unit, fma(coarse, unit_low, angle_low))
    return where(size < math.inf, angle, math.nan), quarters


@cache
def _quarter_turn(*lengths: int) -> tuple[float, ...]:
    """pi/2 as pieces of so many significant bits, and the rest."""
    rest, pieces = Fraction(1 << _PRECISION - 2, _turns_per_radian()), []
    for bits in lengths:
        pieces.append(split(rest, bits)[0])
        rest -= Fraction(pieces[-1])
    return *pieces, float(rest)


@cache
def _turns_per_radian() -> int:
    """`2**_PRECISION / (2 pi)`, by Machin's formula."""
    one = 1 << _PRECISION + 32

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(_PRECISION // 4))

    return (one << _PRECISION) // (32 * arccot(5) - 8 * arccot(239))


def _turns(x: Expr) -> tuple[Expr, Expr]:
    """The fraction of `x / (2 pi)` in two words, for `x >= 1`. The bits that give whole turns are skipped."""
    width, (fraction_bits, bias) = x.width, x.format
    bits = x.bits
    significand = bits & (1 << fraction_bits) - 1 | 1 << fraction_bits
    skipped = (bits >> fraction_bits) - bias

    last_word = bias // width
    end = _PRECISION + fraction_bits
    words = [bits.constant(_turns_per_radian() >> end - width * (i + 1)) for i in range(last_word + 4)]
    for level in reversed(range(last_word.bit_length())):
        step = 1 << level
        stays = (skipped & step * width).equals(0)
        words = [
            where(stays, word, words[i + step]) if i + step < len(words) else word
            for i, word in enumerate(words[: step + 3])
        ]
    shift = skipped & width - 1
    first, second, third = (words[i] << shift | words[i + 1] >> 1 >> (shift ^ width - 1) for i in range(3))

    middle = significand * second
    low = middle + high_product(significand, third)
    carry = low.apply("cmpi.ult", middle).resized(width)
    return significand * first + high_product(significand, second) + carry, low
