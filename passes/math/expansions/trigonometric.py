"""Sine and cosine. Every argument, however large, is reduced in fixed point (Payne and Hanek), with no branch."""

from __future__ import annotations

import math
from functools import cache

from lanewise.passes.math.expansions.casts import to_float
from lanewise.passes.math.expansions.coefficients import SIN_PI
from lanewise.passes.math.expansions.value import Expr, fma, polynomial, where

_PRECISION = 1400
# Below two to this power, sin(x) rounds to x and cos(x) to 1.
_NEGLIGIBLE = {32: -13, 64: -27}


def sin(x: Expr) -> Expr:
    result = _sine_of_turns(x, *_turns(x))
    result = (result.bits ^ (x.bits & 1 << x.width - 1)).as_float
    return _with_edges(result, x, x)


def cos(x: Expr) -> Expr:
    high, low = _turns(x)
    return _with_edges(_sine_of_turns(x, high + (1 << x.width - 2), low), x, x.constant(1))


def _with_edges(result: Expr, x: Expr, near_zero: Expr) -> Expr:
    return where(abs(x) < 2.0 ** _NEGLIGIBLE[x.width], near_zero, where(abs(x) < math.inf, result, math.nan))


@cache
def _turns_per_radian() -> int:
    """`2**_PRECISION / (2 pi)`, by Machin's formula."""
    one = 1 << _PRECISION + 32

    def arccot(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(_PRECISION // 4))

    return (one << _PRECISION) // (32 * arccot(5) - 8 * arccot(239))


def _turns(x: Expr) -> tuple[Expr, Expr]:
    """The fraction of `|x| / (2 pi)` in two words. The bits of `1 / (2 pi)` that give whole turns are skipped."""
    width, (fraction_bits, bias) = x.width, x.format
    bits, lowest = abs(x).bits, _NEGLIGIBLE[width]
    significand = bits & (1 << fraction_bits) - 1 | 1 << fraction_bits
    skipped = (bits >> fraction_bits) - (bias + lowest)

    last_word = (bias - lowest) // width
    end = _PRECISION - (lowest - fraction_bits)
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
    low = middle + _high_product(significand, third)
    carry = low.apply("cmpi.ult", middle).resized(width)
    return significand * first + _high_product(significand, second) + carry, low


def _high_product(a: Expr, b: Expr) -> Expr:
    """The upper word of an unsigned product. The top bit of `a` is clear."""
    if a.width == 32:
        return (a.resized(64) * b.resized(64) >> 32).resized(32)
    mask = 2**32 - 1
    cross = (a & mask) * (b >> 32) + ((a & mask) * (b & mask) >> 32)
    return (a >> 32) * (b >> 32) + (cross >> 32) + ((a >> 32) * (b & mask) + (cross & mask) >> 32)


def _sine_of_turns(x: Expr, high: Expr, low: Expr) -> Expr:
    width = x.width
    # Both words become signed, so that a small angle of either sign suffers no cancellation.
    high += low >> width - 1
    odd_half_turn = high + (1 << width - 2) & 1 << width - 1
    fine = to_float(low, x.element, signed=True) * 2.0 ** (1 - 2 * width)
    half_turns = fma(to_float(high ^ odd_half_turn, x.element, signed=True), 2.0 ** (1 - width), fine)
    excess = half_turns * polynomial(half_turns * half_turns, SIN_PI[width])
    sine = fma(half_turns, 3, excess) if x.target.has_fma else half_turns + half_turns + (half_turns + excess)
    return (sine.at_least(-1).at_most(1).bits ^ odd_half_turn).as_float
