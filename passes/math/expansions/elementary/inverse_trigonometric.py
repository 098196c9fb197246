"""The inverse trigonometric functions, each folded onto a short interval by its symmetries."""

from __future__ import annotations

import math

from lanewise.passes.math.expansions.elementary.coefficients import ASIN, ATAN
from lanewise.passes.math.expansions.value import Expr, fma, odd_polynomial, where


def _folded_asin(x: Expr) -> tuple[Expr, Expr]:
    """Whether `|x| > 1/2`, and then `acos(|x|) / 2`, or else `asin(|x|)`."""
    size = abs(x)
    is_steep = size > 0.5
    square = where(is_steep, fma(size, -0.5, 0.5), size * size)
    return is_steep, odd_polynomial(where(is_steep, square.apply("sqrt"), size), ASIN[x.width], square)


def asin(x: Expr) -> Expr:
    is_steep, angle = _folded_asin(x)
    return where(is_steep, fma(angle, -2, math.pi / 2), angle).apply("copysign", x)


def acos(x: Expr) -> Expr:
    is_steep, angle = _folded_asin(x)
    signed = angle.apply("copysign", x)
    return where(is_steep, fma(signed, 2, where(x < 0, x.constant(math.pi), 0)), math.pi / 2 - signed)


def _first_quadrant(ratio: Expr, is_inverted: Expr) -> Expr:
    angle = odd_polynomial(ratio, ATAN[ratio.width])
    return where(is_inverted, math.pi / 2 - angle, angle)


def atan(x: Expr) -> Expr:
    size = abs(x)
    return _first_quadrant(size.at_most(1 / size), size > 1).apply("copysign", x)


def atan2(y: Expr, x: Expr) -> Expr:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    ratio = where(is_steep, run, rise) / where(is_steep, rise, run)
    ratio = where(rise.equals(run), where(rise > 0, x.constant(1), 0), ratio)  # Two zeros or two infinities.
    angle = _first_quadrant(ratio, is_steep)
    return where(x.bits < 0, math.pi - angle, angle).apply("copysign", y)
