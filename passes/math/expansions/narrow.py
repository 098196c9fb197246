"""Conversions to and from the floats of 8 and 16 bits, in integer arithmetic, bit for bit as NumPy and ml_dtypes."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects.builtin import bf16, f8E4M3FN, f8E5M2, f16, f32, f64
from xdsl.ir import Attribute

from lanewise.ir.dialect import types
from lanewise.ir.target import Target
from lanewise.passes.math.expansions.floats import bits_of
from lanewise.passes.math.expansions.value import Expr, Format, where


class Narrow(NamedTuple):
    """`overflow` is the first code past the finite numbers, and `nan` the usual NaN."""

    format: Format
    overflow: int
    nan: int


_NARROW: dict[Attribute, Narrow] = {
    bf16: Narrow(Format(7, 127), 0x7F80, 0x7FC0),
    f16: Narrow(Format(10, 15), 0x7C00, 0x7E00),
    f8E5M2: Narrow(Format(2, 15), 0x7C, 0x7E),
    f8E4M3FN: Narrow(Format(3, 7), 0x7F, 0x7F),
}
_SIGN, _INFINITY, _QUIET_NAN = 0x80000000, 0x7F800000, 0x7FC00000


def is_native(target: Target, narrow: Attribute, wide: Attribute) -> bool:
    if (narrow, wide) == (bf16, f32):
        return target.cuda_architecture >= 80
    return (narrow, wide) == (f16, f32) and target.has_half_casts


def widen(x: Expr, to: Attribute) -> Expr:
    if to == f64:
        return widen(x, f32).apply("extf", to=f64)
    if is_native(x.target, x.element, to):
        return x.apply("extf", to=to)
    if x.element == bf16:
        return (x.bits.resized(32) << 16).as_float
    (fraction_bits, bias), overflow, _ = small = _NARROW[x.element]
    code = x.bits.resized(32, signed=True)
    size = code & (1 << x.width - 1) - 1
    moved = size << 23 - fraction_bits
    normal = moved + (127 - bias << 23)
    # Giving a subnormal a leading one and subtracting it again avoids a subnormal float32, which can be slow.
    subnormal = (normal + (1 << 23)).as_float - small.format.smallest_normal
    result = where(size < 1 << fraction_bits, subnormal.bits, normal)
    if x.element == f16:
        special = moved | _INFINITY
    elif x.element == f8E5M2:
        special = where(size > overflow, code.constant(_QUIET_NAN), _INFINITY)
    else:
        special = code.constant(_QUIET_NAN)
    return (where(size < overflow, result, special) | code & _SIGN).as_float


def narrow(x: Expr, to: Attribute) -> Expr:
    """Rounds once, to nearest with ties to even."""
    code = _to_bfloat16(x) if (x.element, to) == (f32, bf16) else _to_small_exponent(x, to)
    return code.resized(types.bits(to)).bitcast(to)


def _rounded_up(bits: Expr, dropped: int, offset: int = 0) -> Expr:
    """Adds what makes cutting off the low bits round to nearest even."""
    return bits + (offset + (1 << dropped - 1) - 1) + (bits >> dropped & 1)


def _to_bfloat16(x: Expr) -> Expr:
    return where(x.is_nan, x.bits & _SIGN | _QUIET_NAN, _rounded_up(x.bits, 16)) >> 16


def _to_small_exponent(x: Expr, to: Attribute) -> Expr:
    small, overflow, nan = _NARROW[to]
    size, dropped = abs(x), x.format.fraction_bits - small.fraction_bits
    normal = _rounded_up(size.bits, dropped, small.bias - x.format.bias << x.format.fraction_bits) >> dropped
    # The last place of this number is the smallest subnormal, so adding it does the rounding.
    rounder = small.smallest_normal * 2.0**dropped
    subnormal = (size + rounder).bits - bits_of(rounder, x.width)
    code = where(size < small.smallest_normal, subnormal, normal.apply("minsi", overflow))
    if to == f16:
        payload = size.bits >> dropped & (1 << small.fraction_bits) - 1
        code = where(x.is_nan, payload.apply("maxsi", 1) | overflow, code)
    elif nan != overflow:
        code = where(x.is_nan, nan, code)
    return code | x.bits >> x.width - types.bits(to) & 1 << types.bits(to) - 1
