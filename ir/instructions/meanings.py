"""What the instructions compute, in NumPy. Small elements travel packed in 32-bit lanes."""

from __future__ import annotations

from typing import Any

import numpy as np

_TINY = np.finfo(np.float32).tiny


def _elements(words: np.ndarray, dtype: Any) -> np.ndarray:
    return np.ascontiguousarray(words[..., None]).view(dtype).astype(np.int32)


def dot_u8s8(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return total + (_elements(a, np.uint8) * _elements(b, np.int8)).sum(-1, dtype=np.int32)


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


def dot_bf16(total: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    left, right = (_flushed((_elements(words, np.int16) << 16).view(np.float32)) for words in (a, b))
    products = left.astype(np.float64) * right
    for half in (1, 0):
        total = (_flushed(total) + products[..., half]).astype(np.float32)
    return _flushed(total)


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
