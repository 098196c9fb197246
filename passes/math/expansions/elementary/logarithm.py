"""The logarithms, from `log(m) = 2 atanh(s)` with `s = (m - 1) / (m + 1)` for the significand `m`."""

from __future__ import annotations

import math
from fractions import Fraction

from lanewise.passes.math.expansions.elementary.coefficients import LOG, LOG_TAIL
from lanewise.passes.math.expansions.floats import (
    LN2,
    LOG2E,
    decompose,
    exact_product,
    ln2_parts,
    ordered_sum,
    split,
    with_edges,
)
from lanewise.passes.math.expansions.value import Expr, fma, polynomial, where

_LOG10_OF_2 = Fraction("0.30102999566398119521373889472449302676818988146")


def _log_near_one(significand: Expr) -> Expr:
    excess = significand - 1
    s = excess / (significand + 1)
    square = s * s
    # 2 s is `excess - s * excess`, and so the leading term is exact.
    return fma(s, fma(square, polynomial(square, LOG[s.width]), -excess), excess)


def log(x: Expr) -> Expr:
    significand, exponent = decompose(x)
    return with_edges(fma(exponent, float(LN2), _log_near_one(significand)), x, -math.inf, math.inf)


def log2(x: Expr) -> Expr:
    significand, exponent = decompose(x)
    return with_edges(fma(_log_near_one(significand), LOG2E, exponent), x, -math.inf, math.inf)


def log10(x: Expr) -> Expr:
    """The exponent's share is exact, so that a power of ten gives a whole number."""
    significand, exponent = decompose(x)
    high, low = split(_LOG10_OF_2, x.format.fraction_bits - 11)
    rest = fma(_log_near_one(significand), float(_LOG10_OF_2 / LN2), exponent * low)
    return with_edges(fma(exponent, high, rest), x, -math.inf, math.inf)


def log1p(x: Expr) -> Expr:
    return where(x.equals(0), x, shifted_log1p(x, None))


def shifted_log1p(x: Expr, doublings: Expr | None) -> Expr:
    """`log((1 + x) * 2**doublings)`."""
    total = x + 1
    significand, exponent = decompose(total)
    exponent = exponent if doublings is None else exponent + doublings
    lost = (x - (total - 1)) / total
    return with_edges(fma(exponent, float(LN2), _log_near_one(significand) + lost), total, -math.inf, math.inf)


def long_log(x: Expr) -> tuple[Expr, Expr]:
    """The logarithm of a finite, positive number as a sum of two floats, with about eleven bits to spare."""
    significand, exponent = decompose(x)
    excess = significand - 1
    divisor, divisor_low = ordered_sum(x.constant(2), excess)
    inverse = 1 / divisor
    s = excess * inverse
    product, product_low = exact_product(s, divisor)
    s_low = fma(-s, divisor_low, excess - product - product_low) * inverse

    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    two_thirds, two_thirds_low = split(Fraction(2, 3), x.format.fraction_bits + 1)
    term, low = exact_product(cube, x.constant(two_thirds))
    low = fma(fma(square_low, s, cube_low), two_thirds, low)
    low = fma(cube, fma(square, polynomial(square, LOG_TAIL[x.width]), two_thirds_low), low)
    low = fma(s_low, polynomial(square, (2, 2, 2)), low)

    ln2, ln2_low = ln2_parts(x.width)
    high, first_error = ordered_sum(s + s, term)
    high, second_error = ordered_sum(exponent * ln2, high)
    return ordered_sum(high, fma(exponent, ln2_low, low + first_error) + second_error)
