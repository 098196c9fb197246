"""The least and the greatest value of an integer, which tell whether arithmetic on it can wrap."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from xdsl.ir import Attribute, SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of
from lanewise.ir.index.intervals import RULES, Limits, limits_after
from lanewise.passes.core import budgets


class Interval(NamedTuple):
    lo: int
    hi: int

    @staticmethod
    def of_type(integer: Attribute, signed: bool = True) -> Interval:
        count = 1 << types.bits(integer)
        return Interval(-count // 2, count // 2 - 1) if signed else Interval(0, count - 1)

    def fits(self, integer: Attribute, signed: bool = True) -> bool:
        whole = Interval.of_type(integer, signed)
        return whole.lo <= self.lo and self.hi <= whole.hi


def signed_range(value: SSAValue) -> Interval:
    """The range of the value's bits, read as signed."""
    return _signed(value, budgets.RANGE_DEPTH, {})


def unwrapped_range(value: SSAValue) -> Interval:
    """The range of the last operation's true result, for operands that are read as signed."""
    return _unwrapped(value, budgets.RANGE_DEPTH, {})


def _signed(value: SSAValue, depth: int, known: dict[SSAValue, Interval]) -> Interval:
    if value not in known:
        found = _unwrapped(value, depth, known)
        known[value] = found if found.fits(value.type) else Interval.of_type(value.type)
    return known[value]


def _unwrapped(value: SSAValue, depth: int, known: dict[SSAValue, Interval]) -> Interval:
    op: Any = value.owner
    function, number = function_of(op), constant_of(value)
    if isinstance(number, int):
        return Interval(number, number)
    if not depth:
        return Interval.of_type(value.type)
    if function in RULES:
        operands = op.operands[function == "select" :]
        sides = [Limits.of(*_signed(operand, depth - 1, known)) for operand in operands]
        if found := limits_after(function, sides, types.bits(operands[-1].type)):
            return Interval(*found.numbers)
    if isinstance(op, ops.ReduceOp) and op.combiner == "addi":
        term, count = _signed(op.yielded[0], depth - 1, known), math.prod(max(extent.hi, 0) for extent in op.extents)
        return Interval(min(term.lo, 0) * count, max(term.hi, 0) * count)
    return Interval.of_type(value.type)
