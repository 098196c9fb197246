"""What PTX's arithmetic instructions compute, on an array that has an element for each thread."""

import ctypes
import ctypes.util
from functools import cache

import ml_dtypes
import numpy as np

TYPES = {
    "pred": np.dtype(bool),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{f"{name}{8 * size}": np.dtype(f"{kind}{size}") for name, kind in ("bu", "uu", "si") for size in (1, 2, 4, 8)},
}
U32, PREDICATE = TYPES["u32"], TYPES["pred"]
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_ORDERS = {"eq": np.equal, "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}


def unsigned(dtype):
    return np.dtype(f"u{dtype.itemsize}")


def _doubled(dtype):
    return np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")


def _width(a):
    return 8 * a.itemsize


def _canonical(result):
    """NaN loses its sign and payload, but in float64."""
    if result.dtype.kind in "biu" or result.itemsize == 8:
        return result
    return np.where(np.isnan(result), 2 ** (_width(result) - 1) - 1, result.view(unsigned(result.dtype)))


@cache
def _c_fma():
    fma = ctypes.CDLL(ctypes.util.find_library("m")).fma
    fma.argtypes, fma.restype = [ctypes.c_double] * 3, ctypes.c_double
    return np.frompyfunc(fma, 3, 1)


def _fma(a, b, c):
    if a.itemsize == 8:
        return _c_fma()(a, b, c).astype(a.dtype)
    # The product is exact in float64. Rounding the sum to odd there makes the second rounding right.
    product = a.astype(np.float64) * b
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    moves = np.isfinite(total) & (error != 0) & (total.view(np.uint64) % 2 == 0)
    return np.where(moves, np.nextafter(total, np.copysign(np.inf, error)), total).astype(a.dtype)


def _high(a, b):
    exact = object if a.itemsize == 8 else _doubled(a.dtype)
    return (a.astype(exact) * b.astype(exact) >> _width(a)).astype(a.dtype)


def _quotient(a, b):
    return np.where(b == 0, ~b, (a - np.fmod(a, b)) // b) if a.dtype.kind in "iu" else a / b


def _extreme(is_better, keeps_nan):
    def extreme(a, b):
        if a.dtype.kind in "iu":
            return np.where(is_better(b, a), b, a)
        wins = is_better(b, a) | (a == b) & is_better(np.signbit(a), np.signbit(b))
        return np.where(wins | np.isnan(b if keeps_nan else a), b, a)

    return extreme


def _shift(function):
    return lambda a, count: function(a, np.minimum(count, _width(a)).astype(a.dtype))


def _field(a, start, length):
    start, length = start & 255, length & 255
    moved = _shift(np.right_shift)(a, start)
    spare = np.maximum(_width(a) - length.astype(int), 0).astype(a.dtype)
    return moved << spare >> spare


def _joined(low, high):
    return high.astype(np.uint64) << 32 | low


def _permute(low, high, control):
    result = np.zeros_like(low)
    for place in range(4):
        choice = control >> 4 * place
        byte = (_joined(low, high) >> 8 * (choice & 7)).astype(U32) & 255
        result |= np.where(choice & 8, 255 * (byte >> 7), byte) << 8 * place
    return result


def _compare(relation):
    def is_unordered(a, b):
        return (a != a) | (b != b)

    ordered = _ORDERS | {"ne": lambda a, b: (a < b) | (a > b), "num": lambda a, b: ~is_unordered(a, b)}
    if relation in ordered:
        return ordered[relation]
    if relation == "nan":
        return is_unordered
    holds = ordered[relation.removesuffix("u")]
    return lambda a, b: holds(a, b) | is_unordered(a, b)


def _convert(mode, to):
    rounded = np.asarray if mode in ("", "rn") else _ROUNDINGS[mode]

    def convert(a):
        if to.kind not in "iu" or a.dtype.kind in "iu":
            return _canonical(rounded(a).astype(to))
        whole, limits = rounded(a.astype(np.float64)), np.iinfo(to)
        for_nan = np.array(1 << 8 * to.itemsize - 1 if 8 in (a.itemsize, to.itemsize) else 0).astype(to)
        inside = np.where(whole <= limits.min, limits.min, whole.astype(to))
        return np.where(np.isnan(whole), for_nan, np.where(whole >= limits.max, limits.max, inside))

    return convert


_BITWISE = {
    "mov": lambda a: a,
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "copysign": lambda sign, size: np.copysign(size, sign),
    "prmt": _permute,
    "shf.l.wrap": lambda low, high, count: (_joined(low, high) << (count & 31) >> 32).astype(U32),
    "shf.r.wrap": lambda low, high, count: (_joined(low, high) >> (count & 31)).astype(U32),
}
_ARITHMETIC = {
    **dict.fromkeys(("add", "add.rn"), np.add),
    **dict.fromkeys(("sub", "sub.rn"), np.subtract),
    **dict.fromkeys(("mul.lo", "mul.rn"), np.multiply),
    **dict.fromkeys(("div", "div.rn"), _quotient),
    "abs": np.abs,
    "neg": np.negative,
    "rem": np.fmod,
    "mul.hi": _high,
    "mul.wide": lambda a, b: a.astype(_doubled(a.dtype)) * b,
    "mad.lo": lambda a, b, c: a * b + c,
    "fma.rn": _fma,
    "rcp.rn": np.reciprocal,
    "sqrt.rn": np.sqrt,
    "max": _extreme(np.greater, False),
    "min": _extreme(np.less, False),
    "max.NaN": _extreme(np.greater, True),
    "min.NaN": _extreme(np.less, True),
}


def meaning(opcode):
    """The function of an instruction, and the types of its sources. One that is not known here is a KeyError."""
    name, _, suffix = opcode.rpartition(".")
    kind, (head, _, rest) = TYPES[suffix], name.partition(".")
    if head == "cvt":
        mode, _, to = rest.rpartition(".")
        return _convert(mode, TYPES[to]), [kind]
    if head == "setp":
        return _compare(rest), [kind, kind]
    if name == "selp":
        return lambda a, b, condition: np.where(condition, a, b), [kind, kind, PREDICATE]
    if name in ("shl", "shr"):
        return _shift(np.left_shift if name == "shl" else np.right_shift), [kind, U32]
    if name == "bfe":
        return _field, [kind, U32, U32]
    if name == "mad.wide":
        return lambda a, b, c: a.astype(c.dtype) * b + c, [kind, kind, _doubled(kind)]
    if name in _BITWISE:
        return _BITWISE[name], [kind] * 3
    function = _ARITHMETIC[name]
    return lambda *sources: _canonical(function(*sources)), [kind] * 3
