"""The error function."""

from __future__ import annotations

from lanewise.ir.instructions import Effect
from lanewise.passes.math.expansions.coefficients import ERF, ERF_PIECES, ERFC
from lanewise.passes.math.expansions.exponential import exp2_of_normal
from lanewise.passes.math.expansions.value import Expr, fma, polynomial, where

# From here on the function rounds to 1.
_SATURATED = {32: 3.93, 64: 5.95}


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
