"""Powers. A constant exponent becomes multiplies, divisions and roots wherever those stay within the error bound."""

from __future__ import annotations

import math
from functools import cache

import numpy as np
from xdsl.dialects.builtin import f32, f64

from lanewise.ir.instructions import Effect
from lanewise.passes.math.expansions.elementary.exponential import exp_of_sum, scale_by_power
from lanewise.passes.math.expansions.elementary.logarithm import long_log
from lanewise.passes.math.expansions.floats import decompose, exact_product, fix_up, rounded, with_edges
from lanewise.passes.math.expansions.rounding import roundeven
from lanewise.passes.math.expansions.value import Expr, fma, polynomial, where, where_needed

# The run-time exponents that take a constant's short sequence, the likeliest first.
_COMMON_EXPONENTS = (2, 3, 0.5, -1, 1, -2)


def rsqrt(x: Expr) -> Expr:
    if x.has(Effect.RSQRT_14_BITS, Effect.FIX_UP):
        return fix_up(_refined_rsqrt(x), x, {"zero": "signed inf", "inf": "0.0"})
    return 1 / x.apply("sqrt")


def powf(x: Expr, y: Expr) -> Expr:
    if y.known is None or not math.isfinite(y.known):
        return _any_power(x, y)
    exponent = rounded(y.known, x.width)
    if exponent.is_integer():
        return _whole_power(x, int(exponent))
    if exponent == 0.5:
        return x.apply("sqrt")  # As in NumPy, which differs from C's pow at -0 and -inf.
    has_only_coarse_estimate = x.has(Effect.RSQRT_12_BITS) and not x.has(Effect.RSQRT_14_BITS)
    if exponent in (-0.75, -1.75) and x.target.has_fma and has_only_coarse_estimate:
        return _stepped(_three_quarters_from_root(x), abs(x), math.ceil(exponent))
    if (4 * exponent).is_integer() and abs(exponent) < 3:
        result = _from_roots(x, exponent)
    elif abs(exponent) < 2 and x.width == 32:
        fraction, whole = math.modf(exponent)
        result = _stepped(_fractional_power(x, fraction), x, int(whole))
    else:
        result = _positive_power(x, y)
    at_zero, at_infinity = (0, math.inf) if exponent > 0 else (math.inf, 0)
    return with_edges(result, x, at_zero, at_infinity, at_infinity)


def power_by_scalar(x: Expr, y: Expr, exponents: tuple[float, ...] = _COMMON_EXPONENTS) -> Expr:
    """Branches on an exponent that is usually the same in every lane."""
    if y.known is not None or not exponents:
        return powf(x, y)
    first, y = exponents[0], y.unbroadcast
    # The square costs less than the branch that would skip it.
    if first == 2:
        short = x * x
    else:
        (short,) = where_needed(y.equals(first), lambda: [powf(x, x.constant(first))], [x])
    return where_needed(y.differs(first), lambda: [power_by_scalar(x, x.spread(y), exponents[1:])], [short])[0]


def by_squaring(x: Expr, exponent: int) -> Expr:
    if exponent < 2:
        return x if exponent else x.constant(1)
    root = by_squaring(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _stepped(start: Expr, x: Expr, steps: int) -> Expr:
    """`start * x**steps`, a factor at a time so that nothing overflows before the result does."""
    for _ in range(abs(steps)):
        start = start * x if steps > 0 else start / x
    return start


def _whole_power(x: Expr, exponent: int) -> Expr:
    # Each operation errs by up to a unit in the last place, and the last by half of one.
    if 0 <= exponent <= 5:
        return by_squaring(x, exponent)
    if -4 <= exponent < 0:
        return _stepped(x.constant(1), x, exponent)
    if x.width == 32 and abs(exponent) <= 1024 and not x.target.is_gpu:
        wide = by_squaring(x.apply("extf", to=f64), abs(exponent))
        return (wide if exponent > 0 else 1 / wide).apply("truncf", to=f32)
    return _any_power(x, x.constant(exponent))


def _refined_rsqrt(x: Expr) -> Expr:
    estimate = x.instruction(Effect.RSQRT_14_BITS)
    return fma(estimate * 0.5, fma(-(x * estimate), estimate, 1), estimate)


def _refined_three_quarters(x: Expr) -> Expr:
    """`x**-0.75` by one Newton step on the cube of an estimate of `x**-0.25`. No product leaves the normal range."""
    inverse_root = x.instruction(Effect.RSQRT_14_BITS)
    estimate = inverse_root * inverse_root.instruction(Effect.RSQRT_14_BITS)
    cube = estimate * estimate * estimate
    return fma(cube * 0.75, fma(-(x * estimate), cube, 1), cube)


def _three_quarters_from_root(x: Expr) -> Expr:
    """`x**-0.75` with one use of the divider in place of three.

    The estimate has 12 bits, so its correction takes two terms. It cannot take a subnormal, but no root is one.
    """
    root = x.apply("sqrt")
    estimate = root.instruction(Effect.RSQRT_12_BITS)
    square = estimate * estimate
    cube, error = square * estimate, fma(-root, square, 1)
    result = fma(cube * error, fma(error, 15 / 8, 1.5), cube)
    # It is NaN at zero and infinity too. Selects for those would take a quarter of the time.
    is_nan = result.apply("cmpf.uno", result)
    return where_needed(is_nan, lambda: [with_edges(result, x, math.inf, 0, 0)], [result], rare=True)[0]


def _from_roots(x: Expr, exponent: float) -> Expr:
    """A multiple of a quarter, for a finite, positive `x`."""
    whole, fraction = math.floor(exponent), exponent % 1
    if x.has(Effect.RSQRT_14_BITS) and -2 < exponent < 0 and fraction != 0.75:
        return _stepped(_refined_rsqrt(x) if fraction == 0.5 else _refined_three_quarters(x), x, whole + 1)
    root = x.apply("sqrt")
    if fraction == 0.5:
        return _stepped(root, x, whole)
    root = root.apply("sqrt")
    if fraction == 0.25:
        return _stepped(root, x, whole)
    return _stepped(x / root, x, whole) if exponent > 0 else _stepped(1 / root, x, whole + 1)


def _fractional_power(x: Expr, exponent: float) -> Expr:
    """`m**exponent * 2**(e * exponent)`, which needs no logarithm."""
    significand, scale = decompose(x)
    excess = significand - 1
    return scale_by_power(excess * polynomial(excess, _binomial(exponent)), scale, exponent)


@cache
def _binomial(exponent: float) -> tuple[float, ...]:
    """The P of lowest degree for which `(1 + f)**exponent = 1 + f P(f)` in float32 on [-1/4, 1/2].

    Interpolation at Chebyshev nodes is within a bit or two of minimax, and quick enough to do while compiling.
    """
    for terms in range(6, 14):
        nodes = 0.125 + 0.375 * np.cos(np.pi * (np.arange(terms) + 0.5) / terms)
        values = np.expm1(exponent * np.log1p(nodes)) / nodes
        coefficients = np.linalg.solve(np.vander(nodes, increasing=True), values)
        ends = np.array([-0.25, 0.5])
        errors = (1 + ends * np.polyval(coefficients[::-1], ends)) / (1 + ends) ** exponent - 1
        if np.abs(errors).max() < 2.0**-25:
            break
    return tuple(coefficients.tolist())


def _positive_power(x: Expr, y: Expr) -> Expr:
    high, low = long_log(x)
    product, product_low = exact_product(y, high)
    return exp_of_sum(product, fma(y, low, product_low))


def _any_power(x: Expr, y: Expr) -> Expr:
    result = _positive_power(abs(x), y)
    is_ordinary = (x > 0) & (x + abs(y) < math.inf)
    return where_needed(~is_ordinary, lambda: [_with_signs_and_edges(result, x, y)], [result], rare=True)[0]


def _with_signs_and_edges(power: Expr, x: Expr, y: Expr) -> Expr:
    """C's `pow`, from `abs(x)**y` of ordinary numbers."""
    size = abs(x)
    edge = size.equals(0) | size.equals(math.inf)
    result = where(edge, where((size < 1) ^ (y > 0), x.constant(math.inf), 0), power)
    whole = roundeven(y).equals(y)
    half = y * 0.5
    result = where(whole & roundeven(half).differs(half), result.apply("copysign", x), result)
    result = where(((x < 0) & ~(whole | edge)) | x.apply("cmpf.uno", y), math.nan, result)
    return where(y.equals(0) | x.equals(1) | (size.equals(1) & abs(y).equals(math.inf)), 1, result)
