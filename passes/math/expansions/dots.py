"""Dot products of the four bytes or two halves in each 32-bit lane, added to an accumulator."""

from __future__ import annotations

from xdsl.dialects.builtin import i16, i32

from lanewise.ir.instructions import Effect
from lanewise.passes.math.expansions.value import Expr, fma


def _field(word: Expr, start: int, width: int, signed: bool) -> Expr:
    return (word << word.width - width - start).apply("shrsi" if signed else "shrui", word.width - width)


def dot_u8s8(total: Expr, a: Expr, b: Expr) -> Expr:
    if total.has(Effect.DOT_U8S8):
        return total.instruction(Effect.DOT_U8S8, a, b)
    if total.has(Effect.PAIR_SUM_S16):
        a, b = a.bitcast(i16), b.bitcast(i16)
        even = (a & 255).bitcast(i32).instruction(Effect.PAIR_SUM_S16, _field(b, 0, 8, signed=True).bitcast(i32))
        odd = (a >> 8).bitcast(i32).instruction(Effect.PAIR_SUM_S16, _field(b, 8, 8, signed=True).bitcast(i32))
        return total + (even + odd)
    for start in range(0, 32, 8):
        total += _field(a, start, 8, signed=False) * _field(b, start, 8, signed=True)
    return total


def dot_u8s8_small(total: Expr, a: Expr, b: Expr) -> Expr:
    """No sum of two neighbouring products leaves 16 bits, so the pair sums do not saturate."""
    if total.has(Effect.DOT_U8S8) or not total.has(Effect.PAIR_SUMS_U8S8, Effect.PAIR_SUM_S16):
        return dot_u8s8(total, a, b)
    return total + a.instruction(Effect.PAIR_SUMS_U8S8, b).instruction(Effect.PAIR_SUM_S16, a.constant(0x00010001))


def dot_s16(total: Expr, a: Expr, b: Expr) -> Expr:
    if total.has(Effect.DOT_S16):
        return total.instruction(Effect.DOT_S16, a, b)
    if total.has(Effect.PAIR_SUM_S16):
        return total + a.instruction(Effect.PAIR_SUM_S16, b)
    for start in (0, 16):
        total += _field(a, start, 16, signed=True) * _field(b, start, 16, signed=True)
    return total


def dot_bf16(total: Expr, a: Expr, b: Expr) -> Expr:
    if total.has(Effect.DOT_BF16):
        return total.instruction(Effect.DOT_BF16, a, b)
    total = fma((a & -65536).as_float, (b & -65536).as_float, total)
    return fma((a << 16).as_float, (b << 16).as_float, total)
