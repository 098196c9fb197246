"""Python's operators on run-time scalars and dynamic extents: Python's answer, or an error before any write.

Integers are held in 64 bits. Every check is on scalars alone, so it runs once, on entry. A value that varies along an
axis is instead computed as an int64 or float64 array would be.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.dsl.dtypes import integer_range, kind
from lanewise.dsl.graph.recording import active
from lanewise.dsl.numpy.arithmetic import as_number, astype, call, operate, where
from lanewise.dsl.numpy.ufuncs import BITWISE, COMPARISONS
from lanewise.dsl.tracing.terms import Term, literal, operand
from lanewise.ir.errors import DivisionByZero, IntegerOverflow, InvalidType, InvalidValue
from lanewise.ir.index import Index, product

# Every integer up to this magnitude is a float64.
EXACT_IN_FLOAT = 2**53
# Powers of an extent up to this one are multiplied out, and so can be indices.
LARGEST_INDEX_POWER = 8

_OPERATORS: dict[Any, tuple[str, Callable[..., Any]]] = {
    np.add: ("+", operator.add),
    np.subtract: ("-", operator.sub),
    np.multiply: ("*", operator.mul),
    np.divide: ("/", operator.truediv),
    np.floor_divide: ("//", operator.floordiv),
    np.remainder: ("%", operator.mod),
    np.power: ("**", operator.pow),
    np.left_shift: ("<<", operator.lshift),
    np.right_shift: (">>", operator.rshift),
    np.bitwise_and: ("&", operator.and_),
    np.bitwise_or: ("|", operator.or_),
    np.bitwise_xor: ("^", operator.xor),
    np.invert: ("~", operator.invert),
    np.negative: ("-", operator.neg),
    np.positive: ("+", operator.pos),
    np.absolute: ("abs", abs),
    **{ufunc: (relation, getattr(operator, relation)) for ufunc, relation in COMPARISONS.items()},
}
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_GROWING: tuple[np.ufunc, ...] = (np.add, np.subtract, np.multiply, np.floor_divide, np.power, np.left_shift)
_GROWING += (np.negative, np.absolute, np.invert)
_SHIFTS = (np.left_shift, np.right_shift)


def in_python(ufunc: np.ufunc) -> Callable[..., Any]:
    """The operator that the ufunc stands for."""
    return _OPERATORS[ufunc][1]


def apply(ufunc: np.ufunc, *terms: Term) -> Term:
    """A Python operator."""
    if not all(term.is_python_scalar for term in terms):
        return operate(ufunc, *terms)
    if ufunc is np.invert and terms[0].dtype == "bool":
        raise InvalidType("`~` on a Python bool gives -1 or -2, which are both true; use np.logical_not")
    if ufunc not in BITWISE:
        terms = tuple(map(as_number, terms))
    if ufunc is np.power and (terms[1].number or 0) < 0:
        terms = (terms[0], literal(float(terms[1].number or 0)))
    return _checked(ufunc, *terms)._replace(weak=True)


def to_integer(rounding: np.ufunc, term: Term) -> Term:
    """`round`, `math.floor`, `math.ceil` or `math.trunc` of a scalar, which give a Python int."""
    if kind(term.dtype) != "f":
        dtype = "uint64" if term.dtype == "uint64" else "int64"
        return Term(operand(term, dtype), dtype, True)
    whole = call(rounding, _float(term))
    _require(_not(call(np.isnan, whole)), "cannot convert float NaN to an integer", InvalidValue)
    inside = _all(call(np.greater_equal, whole, literal(-(2.0**63))), call(np.less, whole, literal(2.0**63)))
    _require(inside, "a float that is rounded to a Python integer does not fit 64 bits", IntegerOverflow)
    return astype(whole, "int64")._replace(weak=True)


def _checked(ufunc: np.ufunc, *terms: Term) -> Term:
    symbol, floats = _OPERATORS[ufunc][0], [kind(term.dtype) == "f" for term in terms]
    if ufunc in COMPARISONS and floats[0] != floats[1]:
        return _compare_mixed(ufunc, *terms)
    if ufunc in _DIVISIONS:
        _require_nonzero(terms[1], f"division by zero in `{symbol}` on Python scalars")
    if any(floats):
        return _float_power(*map(_float, terms)) if ufunc is np.power else operate(ufunc, *terms)
    if ufunc is np.divide:
        for term in terms:
            _require_exact_float(term)
        return call(np.divide, *map(_float, terms))
    if ufunc in _SHIFTS:
        _require(call(np.greater_equal, terms[1], literal(0)), "negative shift count", InvalidValue)
    result = _index_power(*terms) if ufunc is np.power else None
    result = result or operate(ufunc, *terms)
    if _may_overflow(ufunc, terms, result):
        # A result that wrapped is at least 2**64 from the true one, and the estimate errs by far less.
        distance = call(np.absolute, call(np.subtract, _estimate(ufunc, *map(_float, terms)), _float(result)))
        message = f"`{symbol}` on Python integers overflows {result.dtype}; use a float, or a parameter after `*`"
        _require(call(np.less, distance, literal(2.0**63)), message, IntegerOverflow)
    return result


def _index_power(base: Term, exponent: Term) -> Term | None:
    count = exponent.number
    if base.affine is None or count is None or count > LARGEST_INDEX_POWER or len(base.affine.terms) > 1:
        return None
    power = product([base.affine] * int(count))
    small = all(abs(number) <= 2**48 for number in (power.constant, *power.terms.values()))
    return Term(active().index(power), "int64") if small else None


def _may_overflow(ufunc: np.ufunc, terms: tuple[Term, ...], result: Term) -> bool:
    if ufunc not in _GROWING:
        return False
    if result.dtype == "uint64":
        return ufunc not in (np.floor_divide, np.absolute)
    low, high = integer_range("int64")
    if result.affine is not None:
        return not active().sizes.confine(result.affine, high)
    ranges = list(map(_range, terms))
    if ufunc is np.floor_divide:
        return ranges[0][0] == low and ranges[1][0] <= -1 <= ranges[1][1]
    if ufunc in (np.power, np.left_shift):
        return True
    corners = [(a, b) for a in ranges[0] for b in ranges[1]] if ranges[1:] else [(a,) for a in ranges[0]]
    return not all(low <= in_python(ufunc)(*corner) <= high for corner in corners)


def _range(term: Term) -> tuple[int, int]:
    low, high = integer_range(term.dtype)
    if term.affine is not None:
        return max(term.affine.lo, low), min(term.affine.hi, high)
    from_bool = term.node.kind == "apply" and term.node.detail == "extui" and term.node.operands[0].dtype == "bool"
    return (0, 1) if from_bool else (low, high)


def _estimate(ufunc: np.ufunc, *floats: Term) -> Term:
    """An integer operation's true result, roughly."""
    if ufunc is np.left_shift:
        return call(np.multiply, floats[0], call(np.exp2, call(np.minimum, floats[1], literal(128.0))))
    return call({np.floor_divide: np.divide, np.invert: np.negative}.get(ufunc, ufunc), *floats)


def _float_power(base: Term, exponent: Term) -> Term:
    finite = _all(call(np.isfinite, base), call(np.isfinite, exponent))
    known = exponent.number
    if known is None or known < 0:
        pole = _all(finite, call(np.equal, base, literal(0.0)), call(np.less, exponent, literal(0.0)))
        _require(_not(pole), "0.0 cannot be raised to a negative power", DivisionByZero)
    if known is None or not float(known).is_integer():
        fractional = call(np.not_equal, call(np.floor, exponent), exponent)
        is_complex = _all(finite, call(np.less, base, literal(0.0)), fractional)
        _require(_not(is_complex), "a negative Python scalar to a fractional power is complex", InvalidValue)
    # Unlike a square root, Python's power takes -0.0 to 0.0 and -inf to inf.
    result = call(np.power, call(np.absolute, base) if known == 0.5 else base, exponent)
    if known is None or not 0 <= known <= 1:
        _require(
            _not(_all(finite, call(np.isinf, result))), "`**` on Python scalars overflows a float", IntegerOverflow
        )
    return result


def _compare_mixed(ufunc: np.ufunc, a: Term, b: Term) -> Term:
    """Python compares an integer with a float exactly. Rounding the integer can only turn the answer into a tie."""
    flip = -1 if kind(a.dtype) == "f" else 1
    whole, real = (a, b)[::flip]
    if (number := whole.number) is not None:
        rounded = float(number) if abs(number) < 2**1023 else math.inf if number > 0 else -math.inf
        near, at_tie = literal(rounded), literal(in_python(ufunc)(*(number, rounded)[::flip]))
        if rounded == number:
            return call(ufunc, *(near, real)[::flip])
    elif real.number is not None and not EXACT_IN_FLOAT <= abs(real.number) < math.inf:
        return call(ufunc, *(_float(whole), real)[::flip])
    else:
        near, beyond = _float(whole), call(np.greater, real, literal(_last_float(whole.dtype)))
        same_type = (whole._replace(weak=False), astype(real._replace(weak=False), whole.dtype))
        at_tie = where(beyond, literal(in_python(ufunc)(*(0, 1)[::flip])), call(ufunc, *same_type[::flip]))
    return where(call(np.equal, near, real), at_tie, call(ufunc, *(near, real)[::flip]))


def _last_float(dtype: str) -> float:
    """The largest float64 that the integer type holds."""
    return math.nextafter(float(integer_range(dtype)[1]), 0)


def _require_nonzero(divisor: Term, message: str) -> None:
    sizes, index = active().sizes, divisor.affine
    if divisor.number:
        return
    if index is not None and _is_nonzero(index, sizes.holds if sizes.is_automatic(index) else lambda g: g.lo >= 0):
        return
    _require(call(np.not_equal, divisor, literal(0)), message, DivisionByZero)


def _is_nonzero(index: Index, holds: Callable[[Index], bool]) -> bool:
    return holds(index - 1) or holds(-index - 1)


def _require_exact_float(term: Term) -> None:
    """Python rounds only the quotient of two integers, so neither may be rounded first."""
    if term.affine is not None and active().sizes.confine(term.affine, EXACT_IN_FLOAT):
        return
    if term.number is not None and _float(term).number == term.number:
        return
    message = "`/` on Python integers needs each to be exact as a float; use `//`, or multiply one by 1.0"
    _require(_compare_mixed(np.equal, term, _float(term)), message, IntegerOverflow)


def _float(term: Term) -> Term:
    return Term(operand(term, "float64"), "float64")


def _not(test: Term) -> Term:
    return call(np.logical_not, test)


def _all(first: Term, *others: Term) -> Term:
    return call(np.logical_and, first, _all(*others)) if others else first


def _require(test: Term, message: str, error: type[Exception]) -> None:
    if test.number is None:
        active().check(test.node, message, error)
    elif not test.number:
        raise error(message)
