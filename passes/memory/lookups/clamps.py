"""What is known of an index from data: its range, and how few bits hold it."""

from __future__ import annotations

from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.index import ZERO, Index, Var, maximum, minimum
from lanewise.ir.index.bounds import always, fits
from lanewise.passes.canonical.ranges import Interval, signed_range
from lanewise.passes.core import budgets

_FOLLOWED = {"extsi", "extui", "select", "minsi", "maxsi", "minui", "andi", "shrui", "shr.u", "mod.s", "mod.u"}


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
    lo, hi = limits(op.value)
    return not always(lo - op.first), not always(op.last - hi)


def tightened(op: ops.ClampOp) -> Var:
    """A variable that takes just the values that the clamp can give."""
    (lo, hi), (variable,) = limits(op.value), op.variables
    least, most = max(min(lo.lo, variable.last.lo), variable.lo), min(max(hi.hi, variable.first.hi), variable.hi)
    return Var(variable.name, least, most)


def limits(value: SSAValue, depth: int = budgets.SHALLOW_DEPTH) -> tuple[Index, Index]:
    """The least and the greatest value of an integer, read as signed. These may depend on the sizes."""
    op: Any = value.owner
    bits, function = types.bits(value.type), function_of(op)
    if isinstance(op, ops.IndexOp) and op.index.lo >= (lowest := Interval.of_type(value.type).lo):
        return op.index if fits(op.index, bits) else Index.of(lowest), op.index  # Wrapping only makes it smaller.
    if depth and function in _FOLLOWED:
        sides = [limits(operand, depth - 1) for operand in op.operands[function == "select" :]]
        if found := _combined(function, *sides[0], *sides[-1], bits):
            return found
    lo, hi = signed_range(value)
    return Index.of(lo), Index.of(hi)


def _combined(
    function: str, lo: Index, hi: Index, other_lo: Index, other_hi: Index, bits: int
) -> tuple[Index, Index] | None:
    match function:
        case "extsi" | "extui" if function == "extsi" or lo.lo >= 0:
            return lo, hi
        case "select":
            return minimum(lo, other_lo), maximum(hi, other_hi)
        case "minsi":
            return minimum(lo, other_lo), minimum(hi, other_hi)
        case "maxsi":
            return maximum(lo, other_lo), maximum(hi, other_hi)
        case "minui" | "andi" if lo.lo >= 0 or other_lo.lo >= 0:
            return ZERO, other_hi if other_lo.lo >= 0 else hi
        case "shrui" | "shr.u" if 0 < other_lo.lo < bits:
            return ZERO, Index.of((hi.hi if lo.lo >= 0 else (1 << bits) - 1) >> other_lo.lo)
        case "mod.s" | "mod.u" if other_lo.lo > 0:
            return ZERO, other_hi - 1
    return None
