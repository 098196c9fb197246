"""What each pure function means, in NumPy. Integers are held signed, `i1` as bool, and lanes on the last axis."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from xdsl.dialects.builtin import i1
from xdsl.ir import Attribute

from lanewise.ir.dialect import types
from lanewise.ir.dialect.math_functions import APPROXIMATE
from lanewise.ir.instructions import DOTS, INSTRUCTIONS, meanings
from lanewise.ir.numpy_types import DTYPES

Meaning = Callable[..., Any]


@cache
def numpy_dtype(value_type: Attribute) -> np.dtype:
    scalar = types.element(value_type)
    return DTYPES["bool" if scalar == i1 else "int64" if scalar == types.INDEX else types.dtype_of(scalar)]


def evaluate(function: str, operands: Sequence[np.ndarray], result_type: Attribute) -> np.ndarray:
    """The function's result. Operands broadcast against each other over any leading axes.

    `broadcast` adds the lane axis. A `bitcast` that changes the width of the elements takes it from its operand,
    unless that is a scalar, which the result's size shows.
    """
    dtype, values = numpy_dtype(result_type), [np.asarray(operand) for operand in operands]
    with np.errstate(all="ignore"):
        if function == "bitcast":
            return _bitcast(values[0], dtype, types.lanes(result_type))
        if function == "broadcast":
            return np.repeat(values[0][..., None], types.lanes(result_type), axis=-1)
        result = _CASTS[function](values[0], dtype) if function in _CASTS else _MEANINGS[function](*values)
        result = np.asarray(result)
        if dtype == np.bool_ and result.dtype != np.bool_:
            result = result & 1
        return np.asarray(result).astype(dtype, copy=False)


def _bitcast(value: np.ndarray, dtype: np.dtype, lanes: int) -> np.ndarray:
    source_bits, bits = (1 if each == np.bool_ else 8 * each.itemsize for each in (value.dtype, dtype))
    if source_bits == bits:
        return value.view(dtype)
    if source_bits == bits * lanes:
        value = value[..., None]
    value = np.ascontiguousarray(value)
    raw = np.packbits(value, axis=-1, bitorder="little") if source_bits == 1 else value.view(np.uint8)
    result = (np.unpackbits(raw, axis=-1, bitorder="little") if bits == 1 else raw).view(dtype)
    return result if lanes else result[..., 0]


def _as_unsigned(value: np.ndarray) -> np.ndarray:
    return value.view(f"u{value.itemsize}")


def _as_signed(value: np.ndarray) -> np.ndarray:
    return -value.astype(np.int8) if value.dtype == np.bool_ else value


def _unsigned(meaning: Meaning) -> Meaning:
    return lambda *values: meaning(*map(_as_unsigned, values))


def _signed(meaning: Meaning) -> Meaning:
    return lambda *values: meaning(*map(_as_signed, values))


def _in_double(meaning: Meaning) -> Meaning:
    return lambda *values: meaning(*(value.astype(np.float64) for value in values))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _logit(x: np.ndarray) -> np.ndarray:
    return np.where(np.abs(x - 0.5) < 0.25, 2 * np.arctanh(2 * x - 1), np.log(x / (1 - x)))


def _power_by_scalar(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.select([y == 2, y == 0.5, y == -1], [x * x, np.sqrt(x), 1 / x], _in_double(np.power)(x, y))


def _two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _sum_to_odd(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """An inexact sum takes the neighbour whose last bit is set, so rounding it again is as rounding once."""
    total, error = _two_sum(a, b)
    total = np.asarray(total)
    even_and_inexact = (np.abs(error) > 0) & (total.view(np.int64) & 1 == 0)
    return np.where(even_and_inexact, np.nextafter(total, np.copysign(np.inf, error)), total)


def _halves(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _exact_fma(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if abs(exact) >= 2**1024 - 2**970:
        return math.inf if exact > 0 else -math.inf
    return float(exact)


def _fma(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    if a.dtype == np.float32:
        return _sum_to_odd(a.astype(np.float64) * b, c.astype(np.float64))
    a, b, c = np.broadcast_arrays(a, b, c)
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total, rest = _two_sum(product, c)
    result = total + _sum_to_odd(rest, error)
    finite_factors = np.isfinite(a) & np.isfinite(b)
    ordinary = finite_factors & np.isfinite(c) & (a != 0) & (b != 0)
    out_of_range = ordinary & ~(np.isfinite(result) & (np.abs(product) > 2.0**-900))
    result = np.where(ordinary, result, np.where(finite_factors & np.isinf(c), c, product + c))
    result[out_of_range] = list(map(_exact_fma, a[out_of_range], b[out_of_range], c[out_of_range]))
    return result


def _power(base: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    """A negative exponent, which NumPy refuses, gives the true power truncated, and 0 for a base of 0."""
    wrapped = np.power(_as_unsigned(base), _as_unsigned(exponent)).astype(base.dtype)
    return np.where((exponent >= 0) | (np.abs(base) == 1), wrapped, 0)


def _saturate(value: np.ndarray, dtype: np.dtype) -> np.ndarray:
    limits = np.iinfo(dtype)
    too_large = value >= float(limits.max + 1)
    inside = np.where(too_large | np.isnan(value), 0, np.maximum(value, float(limits.min))).astype(dtype)
    return np.where(too_large, dtype.type(limits.max), inside)


def _unordered(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.isnan(a) | np.isnan(b)


def _float_comparisons(name: str, compare: Meaning) -> dict[str, Meaning]:
    return {
        f"cmpf.o{name}": lambda a, b: compare(a, b) & ~_unordered(a, b),
        f"cmpf.u{name}": lambda a, b: compare(a, b) | _unordered(a, b),
    }


def _add_halves(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a + b & 0xFFFF) + (a & -0x10000) + (b & -0x10000)


def _widen_pair(pair: np.ndarray, byte: Any) -> np.ndarray:
    return np.ascontiguousarray(pair[..., None]).view(byte).astype(np.int16).view(np.int32)[..., 0]


_ORDERS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge")}
_COMPARISONS = {**_ORDERS, "eq": operator.eq, "ne": operator.ne}

_CASTS: dict[str, Meaning] = {
    **dict.fromkeys(("extsi", "sitofp"), lambda value, dtype: _as_signed(value)),
    **dict.fromkeys(("extui", "uitofp"), lambda value, dtype: _as_unsigned(value)),
    **dict.fromkeys(("trunci", "extf", "truncf"), lambda value, dtype: value),
    **dict.fromkeys(("fptosi", "fptosi.sat"), _saturate),
    **dict.fromkeys(("fptoui", "fptoui.sat"), lambda value, dtype: _saturate(value, np.dtype(f"u{dtype.itemsize}"))),
}

_MEANINGS: dict[str, Meaning] = {
    "addf": np.add,
    "addf.contract": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "negf": np.negative,
    "absf": np.abs,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    "roundeven": np.rint,
    "floordivf": np.floor_divide,
    "modf": np.mod,
    "remf": np.fmod,
    "fma": _fma,
    "select": np.where,
    **{name: getattr(np, name) for name in ("copysign", "sqrt", "floor", "ceil", "trunc")},
    **{name: _in_double(getattr(np, each.ufunc)) for name, each in APPROXIMATE.items() if each.ufunc},
    "exp.nonpositive": _in_double(lambda x: np.where(x > 0, np.nan, np.exp(x))),  # So that a false proof shows.
    "powf.scalar": _power_by_scalar,
    "powf": _in_double(np.power),
    "rsqrt": _in_double(lambda x: 1 / np.sqrt(x)),
    "sigmoid": _in_double(_sigmoid),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "erfc": np.vectorize(math.erfc, otypes=[np.float64]),
    "logit": _in_double(_logit),
    "addi": _signed(np.add),
    "subi": _signed(np.subtract),
    "muli": _signed(np.multiply),
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "absi": np.abs,
    "maxsi": _signed(np.maximum),
    "minsi": _signed(np.minimum),
    "maxui": _unsigned(np.maximum),
    "minui": _unsigned(np.minimum),
    "divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "remsi": np.fmod,
    "floordiv.s": np.floor_divide,
    "mod.s": np.mod,
    **dict.fromkeys(("divui", "floordiv.u"), _unsigned(np.floor_divide)),
    **dict.fromkeys(("remui", "mod.u"), _unsigned(np.mod)),
    **dict.fromkeys(("shli", "shl.any"), np.left_shift),
    **dict.fromkeys(("shrsi", "shr.s"), np.right_shift),
    **dict.fromkeys(("shrui", "shr.u"), _unsigned(np.right_shift)),
    "ipow.s": _power,
    "ipow.u": _unsigned(np.power),
    "gcd.u": _unsigned(np.gcd),
    "cmpi.eq": np.equal,
    "cmpi.ne": np.not_equal,
    **{f"cmpi.s{name}": _signed(compare) for name, compare in _ORDERS.items()},
    **{f"cmpi.u{name}": _unsigned(compare) for name, compare in _ORDERS.items()},
    **{key: meaning for entry in _COMPARISONS.items() for key, meaning in _float_comparisons(*entry).items()},
    "cmpf.uno": _unordered,
    "cmpf.ord": lambda a, b: ~_unordered(a, b),
    "cmpf.true": lambda a, b: np.ones_like(a + b, np.bool_),
    "cmpf.false": lambda a, b: np.zeros_like(a + b, np.bool_),
    **{name: dot.meaning for name, dot in DOTS.items()},
    "dot.u8s8.halves": meanings.pair_sums_u8s8,
    "addi.halves": _add_halves,
    "halves.s": lambda pair: _widen_pair(pair, np.int8),
    "halves.u": lambda pair: _widen_pair(pair, np.uint8),
    **{name: row.meaning for name, row in INSTRUCTIONS.items()},
}
