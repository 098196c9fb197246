"""The error function and its complement."""

from __future__ import annotations

from lanewise.ir.instructions import Effect
from lanewise.passes.math.expansions.elementary.coefficients import ERF, ERF_PIECES, ERFC, ERFC_SCALED
from lanewise.passes.math.expansions.elementary.exponential import exp2_of_normal, exp_of_sum
from lanewise.passes.math.expansions.floats import exact_product
from lanewise.passes.math.expansions.value import Expr, fma, polynomial, where

# From here on the function rounds to 1.
_SATURATED = {32: 3.93, 64: 5.95}
# From here on its complement rounds to 0.
_VANISHED = {32: 10.1, 64: 27.3}


def erf(x: Expr) -> Expr:
    size = abs(x).at_most(_SATURATED[x.width])
    return (_by_pieces(size) if x.has(Effect.LOOKUP) else _by_halves(size)).apply("copysign", x)


def _by_pieces(size: Expr) -> Expr:
    offset = size.format.rounder / 8
    piece = size + offset
    return polynomial(size - (piece - offset), [piece.lookup(row) for row in ERF_PIECES])


def _by_halves(size: Expr) -> Expr:
    near = fma(size, polynomial(size * size, ERF[size.width]), size)
    far = 1 - exp2_of_normal(polynomial(size - 1, ERFC[size.width]))
    return where(size > 1, far, near)


def erfc(x: Expr) -> Expr:
    """`exp(-x²) (1 + excess) / (1 + 2 x)`, with the rounding errors of the square and the quotient put back."""
    size = abs(x).at_most(_VANISHED[x.width])
    u = size / (size + 3)
    excess = u * polynomial(fma(u, 2, -1), ERFC_SCALED[x.width])
    divisor = fma(size, 2, 1)
    inverse = 1 / divisor
    one, one_low = exact_product(inverse, divisor)
    error = fma(inverse, fma(size, -2, divisor - 1), 1 - one - one_low)
    square, square_low = exact_product(size, -size)
    tail = exp_of_sum(square, square_low) * fma(inverse, fma(error, excess, error) + excess, inverse)
    return where(x < 0, 2 - tail, tail)
