"""Rounding to a whole number, for x86 before SSE4.1. Everywhere else each of these is an instruction."""

from __future__ import annotations

from lanewise.passes.math.expansions.value import Expr, where


def roundeven(x: Expr) -> Expr:
    if x.target.has_rounding:
        return x.apply("roundeven")
    all_whole = 2.0**x.format.fraction_bits
    return where(abs(x) < all_whole, (abs(x) + all_whole - all_whole).apply("copysign", x), x)


def floor(x: Expr) -> Expr:
    if x.target.has_rounding:
        return x.apply("floor")
    nearest = roundeven(x)
    return where(nearest > x, nearest - 1, nearest)


def ceil(x: Expr) -> Expr:
    return x.apply("ceil") if x.target.has_rounding else -floor(-x)


def trunc(x: Expr) -> Expr:
    return x.apply("trunc") if x.target.has_rounding else floor(abs(x)).apply("copysign", x)
