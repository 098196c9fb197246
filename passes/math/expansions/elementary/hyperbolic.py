"""The hyperbolic functions and their inverses, with the logistic function and its own."""

from __future__ import annotations

import math

from lanewise.passes.math.expansions.elementary.coefficients import SINH
from lanewise.passes.math.expansions.elementary.exponential import exp_of_nonpositive, expm1_parts, half_exp
from lanewise.passes.math.expansions.elementary.logarithm import shifted_log1p
from lanewise.passes.math.expansions.value import Expr, fma, odd_polynomial, where


def sinh(x: Expr) -> Expr:
    size = abs(x)
    half = half_exp(size)
    return where(size < 1, odd_polynomial(size, SINH[x.width]), half - 0.25 / half).apply("copysign", x)


def cosh(x: Expr) -> Expr:
    half = half_exp(abs(x))
    return (half + 0.25 / half).at_least(1)


def tanh(x: Expr) -> Expr:
    size = abs(x).at_most(x.format.fraction_bits / 2)
    excess, scale = expm1_parts(size + size, x.format.bias)
    grown = fma(scale, excess, scale - 1)
    return (grown / (grown + 2)).apply("copysign", x)


def _log1p_or_log_of_twice(excess: Expr, size: Expr) -> Expr:
    """`log(1 + excess)`, where that sum tends to `2 * size` and may have overflowed."""
    is_huge = size > 2.0 ** (size.format.fraction_bits + 2)
    return shifted_log1p(where(is_huge, size, excess), where(is_huge, size.constant(1), 0))


def asinh(x: Expr) -> Expr:
    size, square = abs(x), x * x
    return _log1p_or_log_of_twice(size + square / ((square + 1).apply("sqrt") + 1), size).apply("copysign", x)


def acosh(x: Expr) -> Expr:
    excess = where(x < 1, math.nan, x - 1)
    return _log1p_or_log_of_twice(excess + fma(excess, excess, excess + excess).apply("sqrt"), x)


def atanh(x: Expr) -> Expr:
    size = abs(x)
    twice = size + size
    excess = where(size > 1, math.nan, fma(twice, size / (1 - size), twice))
    return (shifted_log1p(excess, None) * 0.5).apply("copysign", x)


def sigmoid(x: Expr) -> Expr:
    """From `exp(-|x|)`, which cannot overflow, so that subnormal results survive."""
    small = exp_of_nonpositive(-abs(x))
    return where(x < 0, small, 1) / (small + 1)


def logit(x: Expr) -> Expr:
    """`log1p((1 - 2 p) / p)` for the smaller of `x` and `1 - x`, so nothing cancels near 1/2."""
    smaller, shift = x.at_most(1 - x), x.format.fraction_bits
    is_subnormal = smaller < x.format.smallest_normal  # Its reciprocal would overflow.
    excess = fma(smaller, -2, 1) / abs(where(is_subnormal, smaller * 2.0**shift, smaller))
    size = shifted_log1p(where(smaller < 0, math.nan, excess), where(is_subnormal, x.constant(shift), 0))
    return size.apply("copysign", x - 0.5)
