"""The least and the greatest result of each integer function, given those of its operands, all read as signed.

A limit is an `Index`, so it may depend on the sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise.ir.index import ZERO, Index, maximum, minimum


class Limits(NamedTuple):
    first: Index
    last: Index

    @staticmethod
    def of(first: int, last: int) -> Limits:
        return Limits(Index.of(first), Index.of(last))

    @property
    def numbers(self) -> tuple[int, int]:
        return self.first.lo, self.last.hi

    @property
    def is_natural(self) -> bool:
        return self.first.lo >= 0


def _unsigned(a: Limits, bits: int) -> Limits:
    return a if a.is_natural else Limits.of(0, (1 << bits) - 1)


def _product(a: Limits, b: Limits, _: int) -> Limits:
    corners = [x * y for x in a.numbers for y in b.numbers]
    return Limits.of(min(corners), max(corners))


def _below_either(a: Limits, b: Limits, _: int) -> Limits | None:
    if a.is_natural and b.is_natural:
        return Limits(ZERO, minimum(a.last, b.last))
    return Limits(ZERO, (a if a.is_natural else b).last) if a.is_natural or b.is_natural else None


def _remainder(_: Limits, b: Limits, __: int) -> Limits | None:
    return Limits(ZERO, b.last - 1) if b.first.lo > 0 else None


def _shifted(a: Limits, b: Limits, bits: int) -> Limits | None:
    (low, high), (fewest, most) = a.numbers, b.numbers
    if fewest < 0:
        return None
    fewest, most = min(fewest, bits), min(most, bits)
    return Limits.of(min(low >> fewest, low >> most), max(high >> fewest, high >> most))


def _shifted_unsigned(a: Limits, b: Limits, bits: int) -> Limits | None:
    return _shifted(_unsigned(a, bits), b, bits) if a.is_natural or b.first.lo > 0 else None


# Each takes the last two operands, or the only one twice, and their bits.
RULES: dict[str | None, Callable[[Limits, Limits, int], Limits | None]] = {
    "extsi": lambda a, *_: a,
    "trunci": lambda a, *_: a,
    "extui": lambda a, _, bits: _unsigned(a, bits),
    "select": lambda a, b, _: Limits(minimum(a.first, b.first), maximum(a.last, b.last)),
    "minsi": lambda a, b, _: Limits(minimum(a.first, b.first), minimum(a.last, b.last)),
    "maxsi": lambda a, b, _: Limits(maximum(a.first, b.first), maximum(a.last, b.last)),
    "addi": lambda a, b, _: Limits(a.first + b.first, a.last + b.last),
    "subi": lambda a, b, _: Limits(a.first - b.last, a.last - b.first),
    "muli": _product,
    "andi": _below_either,
    "minui": _below_either,
    "mod.s": _remainder,
    "mod.u": _remainder,
    "shr.s": _shifted,
    "shr.u": _shifted_unsigned,
    "shrui": _shifted_unsigned,
}
# The limits of these are of the true result, and so hold only if its type has room for them.
WRAPPING = frozenset(("trunci", "addi", "subi", "muli"))


def limits_after(function: str | None, operands: Sequence[Limits], bits: int) -> Limits | None:
    """`operands` leaves out a `select`'s condition, and `bits` is the width of the last."""
    return RULES[function](operands[0], operands[-1], bits)
