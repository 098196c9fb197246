"""What is known of an index from data: its range, and how few bits hold it."""

from __future__ import annotations

from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.index import ZERO, Index, Var
from lanewise.ir.index.bounds import always, fits
from lanewise.ir.index.intervals import RULES, WRAPPING, Limits, limits_after
from lanewise.passes.canonical.ranges import Interval, signed_range
from lanewise.passes.core import budgets


class Unwidened(NamedTuple):
    """An integer, and how to read its bits."""

    value: SSAValue
    signed: bool

    @property
    def range(self) -> Interval:
        return Interval.of_type(self.value.type, self.signed)


def unwidened(op: ops.ClampOp) -> Unwidened:
    """The clamp's operand at its narrowest, among the types that reach into its bounds."""
    found, (variable,) = Unwidened(op.value, True), op.variables
    while source := operands_if(found.value, "extui", *["extsi"] * found.signed):
        narrower = Unwidened(source[0], function_of(found.value.owner) == "extsi")
        lo, hi = narrower.range
        if types.bits(source[0].type) == 1 or variable.first.hi > hi or variable.last.lo < lo:
            break
        found = narrower
    return found


def unwrapped(op: ops.ClampOp) -> SSAValue:
    """A value that equals the operand wherever it lies in the bounds: the index before a negative one wraps."""
    (value,) = operands_if(op.value, "extsi") or (op.value,)
    if op.first.lo >= 0 and (parts := operands_if(value, "select")):
        tested = operands_if(parts[0], "cmpi.slt")
        if tested and tested[0] is parts[2] and constant_of(tested[1]) == 0:
            return parts[2]
    return op.value


def can_exceed(op: ops.ClampOp) -> tuple[bool, bool]:
    """Whether the operand may lie below the first bound, and whether above the last."""
    lo, hi = _checked_limits(op) or limits(op.value)
    return not always(lo - op.first), not always(op.last - hi)


def _checked_limits(op: ops.ClampOp) -> Limits | None:
    """Those that an earlier check in the same body gives, by an unsigned comparison with a natural number."""
    for comparison in (use.operation for use in op.value.uses if use.index == 0):
        if function_of(comparison) == "cmpi.ult" and (limit := limits(comparison.operands[1])).is_natural:
            checks = (use.operation for use in comparison.results[0].uses if isinstance(use.operation, ops.CheckOp))
            if any(check.parent is op.parent and check.is_before_in_block(op) for check in checks):
                return Limits(ZERO, limit.last - 1)
    return None


def tightened(op: ops.ClampOp) -> Var:
    """A variable that takes just the values that the clamp can give."""
    (lo, hi), (variable,) = limits(op.value), op.variables
    least, most = max(min(lo.lo, variable.last.lo), variable.lo), min(max(hi.hi, variable.first.hi), variable.hi)
    return Var(variable.name, least, most)


def limits(value: SSAValue, depth: int = budgets.SHALLOW_DEPTH) -> Limits:
    """The least and the greatest value of an integer, read as signed. These may depend on the sizes."""
    op: Any = value.owner
    bits, function = types.bits(value.type), function_of(op)
    if isinstance(op, ops.IndexOp) and op.index.lo >= (lowest := Interval.of_type(value.type).lo):
        return Limits(op.index if fits(op.index, bits) else Index.of(lowest), op.index)  # Wrapping only makes it less.
    if depth and function in RULES:
        operands = op.operands[function == "select" :]
        found = limits_after(function, [limits(each, depth - 1) for each in operands], types.bits(operands[-1].type))
        if found and (function not in WRAPPING or all(fits(end, bits) for end in found)):
            return found
    return Limits.of(*signed_range(value))
