"""NumPy evaluation that tracks every answer which the numeric rules allow.

A float is an interval that covers fused multiplies, reordered sums and 4 ULP in math functions. An integer is exact.
An element is `unknown` where those freedoms decide it, as in a comparison of two intervals that overlap.
"""

import itertools
import math
from dataclasses import dataclass
from functools import reduce

import ml_dtypes  # noqa: F401 - registers the narrow dtypes with NumPy
import numpy as np

NARROW = ("float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")


def is_float(dtype):
    return "float" in dtype


def computed_as(dtype):
    return np.dtype("float32" if dtype in NARROW else dtype)


@dataclass
class Interval:
    """Floats are held as float64 and everything else as `dtype`. A known NaN has NaN at both ends."""

    dtype: str
    low: np.ndarray
    high: np.ndarray
    unknown: np.ndarray

    def __post_init__(self):
        self.low, self.high, self.unknown = np.broadcast_arrays(self.low, self.high, self.unknown)

    @staticmethod
    def of(values, unknown=False):
        values = np.asarray(values)
        held = values.astype(np.float64) if is_float(values.dtype.name) else values
        return Interval(values.dtype.name, held, held, unknown)

    @property
    def is_point(self):
        return (self.low == self.high) | (self.low != self.low)

    def moved(self, move):
        """The same elements, rearranged by a function of arrays."""
        return Interval(self.dtype, move(self.low), move(self.high), move(self.unknown))

    def rejects(self, actual):
        """Where `actual` is wrong."""
        actual = actual.astype(self.low.dtype)
        inside = (self.low <= actual) & (actual <= self.high)
        return ~(self.unknown | inside | ((actual != actual) & (self.low != self.low)))


def _any_unknown(operands):
    return reduce(np.logical_or, (operand.unknown for operand in operands))


def _spanning(dtype, candidates, unknown):
    """The interval of all the candidates. It is unknown if they differ and one of them is not finite."""
    low, high = reduce(np.minimum, candidates), reduce(np.maximum, candidates)
    all_nan = reduce(np.logical_and, map(np.isnan, candidates))
    return Interval(dtype, low, high, unknown | ~(all_nan | (low == high) | (np.isfinite(low) & np.isfinite(high))))


def _widened(value, slack):
    slack = np.where(np.isfinite(value.low), np.where(np.isnan(slack), np.inf, slack), 0)
    ends = [value.low - slack, value.high + slack]
    rounded = [end.astype(computed_as(value.dtype)).astype(np.float64) for end in ends]
    return _spanning(value.dtype, ends + rounded, value.unknown)


def _ulps(value, count):
    return count * np.spacing(np.maximum(abs(value.low), abs(value.high)).astype(computed_as(value.dtype)))


def monotone(function, *operands, ulps=0):
    """A float function that is monotone in each operand. Its result may or may not be rounded."""
    corners = [function(*ends) for ends in itertools.product(*((each.low, each.high) for each in operands))]
    value = _spanning(operands[0].dtype, corners, _any_unknown(operands))
    return _widened(value, _ulps(value, ulps) if ulps else 0)


def multiply(a, b):
    product = monotone(np.multiply, a, b)
    product.unknown = product.unknown | (_holds_zero(a) & ~a.is_point & np.isinf(b.low))
    product.unknown = product.unknown | (_holds_zero(b) & ~b.is_point & np.isinf(a.low))
    if a.dtype != "float64":
        return product
    is_short = reduce(np.logical_and, (end == end.astype(np.float32) for end in (a.low, a.high, b.low, b.high)))
    return _widened(product, np.where(is_short, 0, _ulps(product, 1)))


def _holds_zero(value):
    return (value.low <= 0) & (value.high >= 0)


def divide(a, b):
    """The sign of a zero is not promised, so neither is a quotient by one."""
    quotient = monotone(np.divide, a, b)
    return Interval(a.dtype, quotient.low, quotient.high, quotient.unknown | _holds_zero(b))


def absolute(value):
    size = monotone(np.abs, value)
    return Interval(value.dtype, np.where(_holds_zero(value), 0, size.low), size.high, size.unknown)


def wave(function, value):
    """A function whose slope is at most one."""
    start = monotone(function, Interval(value.dtype, value.low, value.low, value.unknown), ulps=5)
    return _widened(start, np.where(value.is_point, 0, value.high - value.low))


def exact(function, *operands):
    """A function of integers or bools."""
    return Interval.of(function(*(operand.low for operand in operands)), _any_unknown(operands))


def compare(function, a, b):
    overlap = (a.low <= b.high) & (b.low <= a.high) & ~(a.is_point & b.is_point)
    return Interval.of(function(a.low, b.low), a.unknown | b.unknown | overlap)


def where(condition, a, b):
    pairs = ((a.low, b.low), (a.high, b.high), (a.unknown, b.unknown))
    low, high, unknown = (np.where(condition.low, *pair) for pair in pairs)
    return Interval(a.dtype, low, high, unknown | condition.unknown)


def cast(value, dtype):
    if not is_float(value.dtype):
        return Interval.of(value.low.astype(dtype), value.unknown)
    if dtype == "bool":
        return compare(np.not_equal, value, Interval.of(0.0))
    ends = [end.astype(computed_as(value.dtype)) for end in (value.low, value.high)]
    if is_float(dtype):
        return _spanning(dtype, [end.astype(dtype).astype(np.float64) for end in ends], value.unknown)
    low, high = (_saturated(end.astype(np.float64), np.iinfo(dtype)) for end in ends)
    return Interval.of(low, value.unknown | (low != high))


def _saturated(values, limits):
    too_large = values >= float(limits.max + 1)
    inside = np.where(too_large | np.isnan(values), 0, np.maximum(values, float(limits.min))).astype(limits.dtype)
    return np.where(too_large, limits.dtype.type(limits.max), inside)


def reduced(kind, value, axes):
    """`kind` is the name of a reduction method. The axes are kept, with extent one."""

    def over(function, values, **options):
        return function(values, axis=axes, keepdims=True, **options)

    function, unknown = getattr(np, kind), over(np.any, value.unknown)
    if not is_float(value.dtype):
        options = {"dtype": value.dtype} if kind in ("sum", "prod") else {}
        return Interval.of(over(function, value.low, **options), unknown)
    if kind in ("max", "min"):
        return _spanning(value.dtype, [over(function, value.low), over(function, value.high)], unknown)
    count, limits = math.prod(value.low.shape[axis] for axis in axes), np.finfo(computed_as(value.dtype))
    if kind == "mean":
        return monotone(lambda total: total / count, reduced("sum", value, axes), ulps=1)
    points, sizes = over(np.all, value.is_point), np.maximum(abs(value.low), abs(value.high))
    sizes = np.where(np.isfinite(sizes), sizes, 0)
    if kind == "prod":
        in_range = over(np.sum, abs(np.log2(np.where(sizes > 0, sizes, 1)))) < 120
        product = over(np.prod, value.low)
        result = Interval(value.dtype, product, product, unknown | ~points | ~in_range)
        return _widened(result, count * float(limits.eps) * abs(product))
    size = over(np.sum, sizes)
    any_order = points & over(np.all, sizes * 256 % 1 == 0) & (size * 256 < 2**limits.nmant)
    # Errors grow as a random walk, far below the bound of `count` roundings that would hide a lost element.
    slack = min(count, 8 + 4 * math.sqrt(count)) * (float(limits.eps) * size + float(limits.tiny))
    ends = [over(np.sum, value.low), over(np.sum, value.high)]
    return _widened(_spanning(value.dtype, ends, unknown | (size > limits.max / 2)), np.where(any_order, 0, slack))
