"""Casts between floats and integers: the saturating ones, and those of 64 bits that x86 lacks before AVX-512."""

from __future__ import annotations

import itertools

from xdsl.dialects.builtin import f32, f64, i32, i64
from xdsl.ir import Attribute

from lanewise.ir.dialect import types
from lanewise.ir.instructions import Effect
from lanewise.ir.target import Target
from lanewise.passes.math.expansions.floats import bits_of
from lanewise.passes.math.expansions.rounding import trunc
from lanewise.passes.math.expansions.value import Expr, where


def lacks_long_casts(target: Target, lanes: int) -> bool:
    return lanes > 0 and not target.has_long_casts


def to_float(whole: Expr, to: Attribute, signed: bool) -> Expr:
    if whole.width < 64 or not lacks_long_casts(whole.target, whole.lanes):
        return whole.apply("sitofp" if signed else "uitofp", to=to)
    if to == f32:
        # Fold the bits that float64 would round away into one, so that the two roundings act as one.
        long = (whole + 2**53 if signed else whole) >> (54 if signed else 53)
        whole = where(long.equals(0), whole, (whole | (whole & 2047) + 2047) & -2048)
        return to_float(whole, f64, signed).apply("truncf", to=f32)
    # Each half goes into the fraction of a power of two, and only the last addition rounds.
    high = ((whole >> 32) ^ (bits_of(2.0**84, 64) | signed << 31)).as_float
    low = ((whole & 2**32 - 1) | bits_of(2.0**52, 64)).as_float
    return high - (2.0**84 + signed * 2.0**63 + 2.0**52) + low


def to_integer(x: Expr, width: int, signed: bool) -> Expr:
    """Truncates a float that is known to fit."""
    if width < 32:
        return x.apply("fptosi", to=i32).resized(width)
    if width == 32 or not lacks_long_casts(x.target, x.lanes):
        return x.apply("fptosi" if signed else "fptoui", to=types.INTEGER[width])
    x = trunc(x if x.width == 64 else x.apply("extf", to=f64))
    rounder = x.format.rounder
    high = x * 2.0**-32 + rounder
    low = x - (high - rounder) * 2.0**32 + rounder
    return (high.bits << 32) + (low.bitcast(i64) - bits_of(rounder, 64))


def saturate(x: Expr, to: Attribute, signed: bool) -> Expr:
    """Truncates, gives the nearest integer to what does not fit, and 0 to NaN."""
    width = types.bits(to)
    lowest, highest = (-(2 ** (width - 1)), 2 ** (width - 1) - 1) if signed else (0, 2**width - 1)
    if x.has(Effect.ROUND_TO_INT, Effect.TRUNCATE_TO_INT) and highest < 2**31:
        return _saturate_by_conversion(x, width, lowest, highest)
    inside = where(x > lowest, x, lowest)
    if signed:
        inside = where(x.is_nan, 0, inside)
    if highest.bit_length() <= x.format.fraction_bits:
        return to_integer(inside.at_most(highest), width, signed)
    too_large = x >= highest + 1
    return where(too_large, highest, to_integer(where(too_large, 0, inside), width, signed))


def _saturate_by_conversion(x: Expr, width: int, lowest: int, highest: int) -> Expr:
    """The conversion gives 0x80000000 for NaN and for overflow, which saves one side of the clamp.

    LLVM merges the integer clamps here into the instruction that narrows.
    """
    x, conversion = _unrounded(x)
    if width == 32:
        whole = where(x >= 2.0**31, highest, x.instruction(conversion, to=i32))
    elif lowest == 0 and x.target.has_opmasks:
        x = _without_floor_at_zero(x)
        whole = where(x > 0, x, 0).instruction(conversion, to=i32).apply("minui", highest)
    else:
        x = _without_floor_at_zero(x) if lowest == 0 else x
        whole = x.at_most(highest).instruction(conversion, to=i32)
        whole = where(x.is_nan, 0, whole) if lowest else whole
        return whole.apply("maxsi", lowest).apply("minsi", highest).resized(width)
    return (where(x.is_nan, 0, whole) if lowest else whole).resized(width)


def _unrounded(x: Expr) -> tuple[Expr, Effect]:
    """What to convert and with which instruction, since one of them rounds by itself."""
    if (terms := x.made_by("addf")) and 0 in (terms[0].known, terms[1].known):
        x = terms[terms[0].known == 0]
    if rounded := x.made_by("roundeven"):
        return rounded[0], Effect.ROUND_TO_INT
    return x, Effect.TRUNCATE_TO_INT


def _without_floor_at_zero(x: Expr) -> Expr:
    """Undoes `at_least(0)`, which an unsigned cast repeats. A factor shared by all lanes takes it instead."""
    if (choice := x.made_by("select")) and choice[1].known == 0:
        compared = choice[0].made_by("cmpf.ogt")
        if [value.ssa for value in compared] == [value.ssa for value in choice[1:]]:
            return choice[2]
    for floored, factor in itertools.permutations(x.made_by("mulf"), 2):
        if factor.made_by("broadcast") and (bare := _without_floor_at_zero(floored)) is not floored:
            return bare * factor.at_least(0)
    return x
