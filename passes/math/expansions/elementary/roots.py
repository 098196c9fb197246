"""The cube root and the hypotenuse. Each scales by a power of two, so that only its result can overflow."""

from __future__ import annotations

import math

from lanewise.passes.math.expansions.elementary.coefficients import CBRT
from lanewise.passes.math.expansions.floats import bits_of, decompose, exact_product, power_of_two, upper_half
from lanewise.passes.math.expansions.value import Expr, fma, polynomial, where

# The parabola through 2**(k / 3) for k = -1, 0 and 1.
_ROOTS_OF_TWO = (1, (2 ** (1 / 3) - 2 ** (-1 / 3)) / 2, (2 ** (1 / 3) + 2 ** (-1 / 3)) / 2 - 1)


def cbrt(x: Expr) -> Expr:
    """An estimate and one step of Halley's method, whose residual is exact, and so is the root of a cube."""
    size, offset = abs(x), x.format.rounder + x.format.bias
    significand, exponent = decompose(size)
    third = fma(exponent, 1 / 3, offset)
    rest = fma(third - offset, -3, exponent)
    reduced = significand * power_of_two((rest + offset).bits)
    estimate = upper_half(polynomial(significand - 1, CBRT[x.width]) * polynomial(rest, _ROOTS_OF_TWO))
    cube, cube_low = exact_product(estimate * estimate, estimate)
    root = fma(estimate, (reduced - cube - cube_low) / fma(cube, 2, reduced), estimate) * power_of_two(third.bits)
    return where((size > 0) & (size < math.inf), root.apply("copysign", x), x)


def hypot(x: Expr, y: Expr) -> Expr:
    fraction_bits, bias = x.format
    larger = abs(x).at_least(abs(y)).at_least(x.format.smallest_normal).at_most(2.0 ** (bias - 1))
    scale = larger.bits & -1 << fraction_bits
    inverse = (2 * bits_of(1.0, x.width) - scale).as_float
    a, b = x * inverse, y * inverse
    length = fma(a, a, b * b).apply("sqrt") * scale.as_float
    return where(abs(x).equals(math.inf) | abs(y).equals(math.inf), math.inf, length)
