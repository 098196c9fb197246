"""Tells when two values of a statement are the same function of different axes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cache

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import function_of
from lanewise.ir.index import Var
from lanewise.passes.core.analysis import extent_of, follows_data, slice_of
from lanewise.passes.core.staging import statement_of


@cache
def _parameter(number: int) -> Var:
    return Var(f"d{number}")


def formula(value: SSAValue, axes: Sequence[Var]) -> Hashable:
    """The value as a function of these axes, in this order. One that is no plain formula of reads equals no other."""
    if not isinstance(value.owner, Operation):
        return value
    statement = statement_of(value.owner)
    renamed = {axis: _parameter(number).index for number, axis in enumerate(axes)}
    numbers: dict[SSAValue, int] = {}
    steps: list[Hashable] = [statement, *map(extent_of, axes)]
    for op in slice_of(value, statement):
        if isinstance(op, ops.ReadOp) and not follows_data(op):
            steps.append((op.buffer, *(index.substitute(renamed) for index in (*op.position, *op.guards))))
        elif isinstance(op, ops.TestOp) and not follows_data(op):
            steps.append((op.name, *(guard.substitute(renamed) for guard in op.guards)))
        elif function_of(op) or isinstance(op, arith.ConstantOp):
            steps.append((op.name, *op.properties.items(), *(numbers.get(each, each) for each in op.operands)))
        else:
            return value
        numbers[op.results[0]] = len(numbers)
        steps.append(op.results[0].type)
    return tuple(steps)
