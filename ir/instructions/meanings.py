"""What the instructions compute, in NumPy. Small elements travel packed in 32-bit lanes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

_TINY = np.finfo(np.float32).tiny
_Dot = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _elements(words: np.ndarray, dtype: Any) -> np.ndarray:
    return np.ascontiguousarray(words[..., None]).view(dtype).astype(np.int32)


def _dot_of_bytes(left: Any, right: Any) -> _Dot:
    return lambda total, a, b: total + (_elements(a, left) * _elements(b, right)).sum(-1, dtype=np.int32)


dot_u8s8 = _dot_of_bytes(np.uint8, np.int8)
dot_s8s8 = _dot_of_bytes(np.int8, np.int8)
dot_u8u8 = _dot_of_bytes(np.uint8, np.uint8)


def of_wide_words(dot: _Dot) -> _Dot:
    def wide(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        for shift in (0, 32):
            total = dot(total, *(np.asarray(words >> shift).astype(np.int32) for words in (a, b)))
        return total

    return wide


def of_matrices(dot: _Dot) -> _Dot:
    def product(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        rows, columns = (np.ascontiguousarray(words).view(np.int64) for words in (a, b))
        return of_wide_words(dot)(total, rows[..., [0, 0, 1, 1]], columns[..., [0, 1, 0, 1]])

    return product


def pair_sum_s16(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (_elements(a, np.int16) * _elements(b, np.int16)).sum(-1, dtype=np.int32)


def dot_s16(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return total + pair_sum_s16(a, b)


def pair_sums_u8s8(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    products = _elements(a, np.uint8) * _elements(b, np.int8)
    pairs = np.clip(products[..., ::2] + products[..., 1::2], -(2**15), 2**15 - 1)
    return np.ascontiguousarray(pairs, np.int16).view(np.int32)[..., 0]


def high_products_u16(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (_elements(a, np.uint16) * _elements(b, np.uint16) >> 16).astype(np.int16).view(np.int32)[..., 0]


def _flushed(x: np.ndarray) -> np.ndarray:
    return np.where(np.abs(x) < _TINY, x * 0, x)


def _bf16_products(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    left, right = (_flushed((_elements(words, np.int16) << 16).view(np.float32)) for words in (a, b))
    return left.astype(np.float64) * right


def dot_bf16(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    products = _bf16_products(a, b)
    for half in (1, 0):
        total = (_flushed(total) + products[..., half]).astype(np.float32)
    return _flushed(total)


def _sum_to_odd(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of two float32: the sum cut off towards zero, with its last bit set if that lost anything."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    total = a + b
    nearest, part = total.astype(np.float32), total - a
    error = (total - nearest) + ((a - (total - part)) + (b - part))
    is_inexact = (np.abs(total) < 2.0**128) & (error != 0)
    bits = nearest.view(np.int32) - (is_inexact & (np.signbit(error) != np.signbit(total)))
    return _flushed(np.asarray(bits | is_inexact).view(np.float32))


def dot_bf16_to_odd(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Arm's way: the two products are added first, and each sum is rounded to odd."""
    products = _flushed(_bf16_products(a, b)).astype(np.float32)
    return _sum_to_odd(_flushed(total), _sum_to_odd(products[..., 0], products[..., 1]))


def widen_f16(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float32)


def narrow_to_f16(x: np.ndarray) -> np.ndarray:
    return x.astype(np.float16)


def _convert(whole: np.ndarray) -> np.ndarray:
    return np.where(np.abs(whole) < 2.0**31, whole, -(2.0**31))


def round_to_int(x: np.ndarray) -> np.ndarray:
    return _convert(np.rint(x))


def truncate_to_int(x: np.ndarray) -> np.ndarray:
    return _convert(np.trunc(x))


def _estimate_rsqrt(x: np.ndarray, bits: int) -> np.ndarray:
    """Processors differ in the last bits. This stand-in errs by up to `2**-bits`, about as they may."""
    fraction, exponent = np.frexp(1 / np.sqrt(x.astype(np.float64)))
    return np.ldexp(np.rint(fraction * 2**bits), exponent - bits)


def rsqrt_12_bits(x: np.ndarray) -> np.ndarray:
    return _estimate_rsqrt(_flushed(x), 12)


def rsqrt_14_bits(x: np.ndarray) -> np.ndarray:
    return _estimate_rsqrt(x, 14)


def scale(x: np.ndarray, exponent: np.ndarray) -> np.ndarray:
    power = np.exp2(np.floor(np.where(np.isinf(exponent), exponent, np.clip(exponent, -400, 400))), dtype=np.float64)
    return np.where(np.isnan(x) & np.isinf(exponent), power, x * power)


def exponent(x: np.ndarray) -> np.ndarray:
    return np.floor(np.log2(np.abs(x), dtype=np.float64))


def significand(x: np.ndarray) -> np.ndarray:
    """The form that gives the significand's magnitude in [3/4, 3/2)."""
    fraction = np.where((x == 0) | np.isinf(x), 1, np.abs(np.frexp(x)[0]))
    return np.where(fraction < 0.75, 2 * fraction, fraction)


def fix_up(kept: np.ndarray, x: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Each four bits of `table` choose the answer for one class of `x`."""
    kind = np.select([np.isnan(x), x == 0, x == 1, x == -np.inf, x == np.inf, x < 0], [0, 2, 3, 4, 5, 6], 7)
    largest = np.finfo(np.float32).max
    answers: list[Any] = [kept, x, np.nan, np.nan, -np.inf, np.inf, np.copysign(np.inf, x), -0.0, 0.0, -1.0, 1.0]
    answers += [0.5, 90.0, np.pi / 2, largest, -largest]
    return np.choose(table >> 4 * kind & 15, answers)


def lookup(low: np.ndarray, index: np.ndarray, high: np.ndarray) -> np.ndarray:
    low, index, high = np.broadcast_arrays(low, index, high)
    return np.take_along_axis(np.concatenate([low, high], -1), index & (2 * index.shape[-1] - 1), -1)


def permute(table: np.ndarray, index: np.ndarray) -> np.ndarray:
    return lookup(table, index, table)


def _bytes(*vectors: np.ndarray) -> list[np.ndarray]:
    return [np.ascontiguousarray(words).view(np.uint8) for words in np.broadcast_arrays(*vectors)]


def lookup_bytes(low: np.ndarray, index: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(lookup(*_bytes(low, index, high))).view(np.int32)


def lookup_64_bytes(*operands: np.ndarray) -> np.ndarray:
    *table, index = _bytes(*operands)
    picked = np.take_along_axis(np.concatenate(table, -1), index & 63, -1)
    return np.ascontiguousarray(picked * (index < 64)).view(np.int32)


def shuffle_bytes(table: np.ndarray, index: np.ndarray) -> np.ndarray:
    table, index = _bytes(table, index)
    picked = np.take_along_axis(table, (index & 15) + (np.arange(index.shape[-1]) & -16), -1)
    return np.ascontiguousarray(picked * (index < 128)).view(np.int32)
