"""The identities that the builder applies. Each is exact, signed zeros and NaN included."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from xdsl.ir import Attribute, SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, operands_if
from lanewise.ir.instructions import Effect, names_of

_INTEGER_DOTS = names_of(Effect.DOT_U8S8, Effect.DOT_S8S8, Effect.DOT_U8U8, Effect.DOT_S16)

ON_INTEGERS: dict[str, Callable[..., int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "maxsi": max,
    "minsi": min,
    "extsi": int,
    "trunci": int,
    "cmpi.eq": operator.eq,
    "cmpi.ne": operator.ne,
    "cmpi.slt": operator.lt,
    "cmpi.sle": operator.le,
    "cmpi.sgt": operator.gt,
    "cmpi.sge": operator.ge,
}
_RIGHT_UNITS = {"addi": 0, "subi": 0, "ori": 0, "xori": 0, "shli": 0, "shrui": 0, "shrsi": 0, "andi": -1}
_RIGHT_UNITS |= {"muli": 1, "mulf": 1, "divf": 1}
_COMMUTING = ("addi", "ori", "xori", "andi", "muli", "mulf")


def fold(function: str, operands: Sequence[SSAValue], result_type: Attribute) -> SSAValue | int | None:
    """An existing value or an integer that equals the function's result, if there is one."""
    known = [constant_of(operand) for operand in operands]
    if function == "select":
        if known[0] is not None:
            return operands[1] if known[0] else operands[2]
        if result_type == operands[0].type and known[1] and known[2] == 0:
            return operands[0]
        is_needless = operands[1] is operands[2] or _is_masked_twice(*operands) or _adds_zero_outside(*operands)
        return operands[1] if is_needless else None
    if function == "bitcast":
        same = (value for value in (operands[0], *operands_if(operands[0], "bitcast")) if value.type == result_type)
        return next(same, None)
    if None not in known:
        if function in ON_INTEGERS:
            return int(ON_INTEGERS[function](*known))
        if function == "extui" and isinstance(known[0], int):
            return known[0] % (1 << types.bits(operands[0].type))
    if function in _RIGHT_UNITS:
        for side in (1, 0) if function in _COMMUTING else (1,):
            if known[side] == _RIGHT_UNITS[function]:
                return operands[1 - side]
            if known[side] == 0 and function in ("muli", "andi"):
                return 0
    return None


def before_round_trip(value: SSAValue, dtype: str) -> SSAValue:
    """An element of this type, without a conversion to the type that it is computed in and back."""
    back, forth = ("extui", "cmpi.ne") if dtype == "bool" else ("truncf", "extf")
    sources = [source for wide in operands_if(value, back) for source in operands_if(wide, forth)]
    return sources[0] if sources and all(constant_of(zero) == 0 for zero in sources[1:]) else value


def _is_masked_twice(condition: SSAValue, value: SSAValue, otherwise: SSAValue) -> bool:
    if operands_if(value, "select")[::2] == (condition, otherwise):
        return True
    return _is_zero_unless(condition, value) and repr(constant_of(otherwise)) in ("0", "0.0")


def _adds_zero_outside(condition: SSAValue, value: SSAValue, otherwise: SSAValue) -> bool:
    """An integer dot product with a masked factor leaves the other lanes alone. LLVM would keep both totals."""
    dot = operands_if(value, *_INTEGER_DOTS)
    return bool(dot) and dot[0] is otherwise and any(_is_zero_unless(condition, factor) for factor in dot[1:])


def _is_zero_unless(condition: SSAValue, value: SSAValue) -> bool:
    """A guarded read is zero where its guards fail."""
    test, read = condition.owner, value.owner
    return isinstance(test, ops.TestOp) and isinstance(read, ops.AccessOp) and set(test.guards) <= set(read.guards)
