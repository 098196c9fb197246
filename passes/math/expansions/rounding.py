"""Rounding to a whole number, for x86 before SSE4.1. Everywhere else each of these is an instruction."""

from __future__ import annotations

from lanewise.ir.target import Target
from lanewise.passes.math.expansions.value import Expr, where


def lacks_rounding(target: Target) -> bool:
    return target.triple.startswith("x86") and "sse4.1" not in target.features


def roundeven(x: Expr) -> Expr:
    if not lacks_rounding(x.target):
        return x.apply("roundeven")
    all_whole = 2.0**x.format.fraction_bits
    return where(abs(x) < all_whole, (abs(x) + all_whole - all_whole).apply("copysign", x), x)


def floor(x: Expr) -> Expr:
    if not lacks_rounding(x.target):
        return x.apply("floor")
    nearest = roundeven(x)
    return where(nearest > x, nearest - 1, nearest)


def ceil(x: Expr) -> Expr:
    return -floor(-x) if lacks_rounding(x.target) else x.apply("ceil")


def trunc(x: Expr) -> Expr:
    return floor(abs(x)).apply("copysign", x) if lacks_rounding(x.target) else x.apply("trunc")
