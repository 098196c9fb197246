"""Dot products of the four bytes or two halves in each 32-bit lane, added to an accumulator."""

from __future__ import annotations

from xdsl.dialects.builtin import i8, i16, i32

from lanewise.ir.dialect.functions import operands_if
from lanewise.ir.instructions import Effect
from lanewise.passes.math.expansions.value import Expr, fma


def _field(word: Expr, start: int, width: int, signed: bool) -> Expr:
    return (word << word.width - width - start).apply("shrsi" if signed else "shrui", word.width - width)


def _broadcast_last(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Only an instruction's last factor can be a broadcast at no cost."""
    return (b, a) if operands_if(a.ssa, "broadcast") else (a, b)


def _byte_by_byte(total: Expr, a: Expr, b: Expr, signed: tuple[bool, bool]) -> Expr:
    for start in range(0, 32, 8):
        total += _field(a, start, 8, signed[0]) * _field(b, start, 8, signed[1])
    return total


def dot_u8s8(total: Expr, a: Expr, b: Expr) -> Expr:
    if total.has(Effect.DOT_U8S8):
        return total.instruction(Effect.DOT_U8S8, a, b)
    if total.has(Effect.PAIR_SUM_S16):
        a, b = a.bitcast(i16), b.bitcast(i16)
        even = (a & 255).bitcast(i32).instruction(Effect.PAIR_SUM_S16, _field(b, 0, 8, signed=True).bitcast(i32))
        odd = (a >> 8).bitcast(i32).instruction(Effect.PAIR_SUM_S16, _field(b, 8, 8, signed=True).bitcast(i32))
        return total + (even + odd)
    return _byte_by_byte(total, a, b, (False, True))


def dot_of_like_bytes(total: Expr, a: Expr, b: Expr, signed: bool) -> Expr:
    effect = Effect.DOT_S8S8 if signed else Effect.DOT_U8U8
    if total.has(effect):
        return total.instruction(effect, *_broadcast_last(a, b))
    return _byte_by_byte(total, a, b, (signed, signed))


def dot_u8s8_small(total: Expr, a: Expr, b: Expr) -> Expr:
    """No sum of two neighbouring products leaves 16 bits, so the pair sums do not saturate."""
    if total.has(Effect.DOT_U8S8) or not total.has(Effect.PAIR_SUMS_U8S8, Effect.PAIR_SUM_S16):
        return dot_u8s8(total, a, b)
    return total + a.instruction(Effect.PAIR_SUMS_U8S8, b).instruction(Effect.PAIR_SUM_S16, a.constant(0x00010001))


def dot_u8s8_halves(a: Expr, b: Expr) -> Expr:
    """The sums of the first two products and of the last two, each of which fits its half of the word."""
    if a.has(Effect.PAIR_SUMS_U8S8):
        return a.instruction(Effect.PAIR_SUMS_U8S8, b)
    products = [_field(a, start, 8, signed=False) * _field(b, start, 8, signed=True) for start in range(0, 32, 8)]
    return (products[0] + products[1]) & 0xFFFF | (products[2] + products[3]) << 16


def add_halves(a: Expr, b: Expr) -> Expr:
    if a.lanes:
        return (a.bitcast(i16) + b.bitcast(i16)).bitcast(i32)
    return ((a + b) & 0xFFFF) + (a & -0x10000) + (b & -0x10000)


def halves(pair: Expr, signed: bool) -> Expr:
    """Widens two bytes to the two halves of a word."""
    if pair.lanes:
        return pair.bitcast(i8).resized(16, signed).bitcast(i32)
    word = pair.resized(32)
    return _field(word, 0, 8, signed) & 0xFFFF | _field(word, 8, 8, signed) << 16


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
        return total.instruction(Effect.DOT_BF16, *_broadcast_last(a, b))
    total = fma((a & -65536).as_float, (b & -65536).as_float, total)
    return fma((a << 16).as_float, (b << 16).as_float, total)
