"""The iterations of a loop in which a condition on its axes can hold, for some lane, copy or inner iteration."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Block, Operation, SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.dialect.traits import is_uniform
from lanewise.ir.index import Index, Var, maximum
from lanewise.ir.index.bounds import fits, greatest, least
from lanewise.ir.machine_model import MachineModel
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import is_private, nominal, slice_of
from lanewise.passes.core.rebuild import walk


@dataclass(frozen=True)
class Condition:
    """It holds only where its guards do. They may mention `limit`, which is that value clamped to its range."""

    guards: frozenset[Index]
    comparison: Operation | None = None
    limit: Var | None = None


@dataclass(frozen=True)
class Support:
    """The condition fails throughout an iteration unless all `bounds` hold. These are linear in the loop's axis."""

    condition: Condition
    bounds: tuple[Index, ...]


def support_of(loop: ops.ForOp, lockstep: set[Var], model: MachineModel) -> Support | None:
    """That of the condition which rules out the most iterations, if these are many."""
    axis, best, most = loop.variables[0], None, model.least_narrowed_share
    for condition, guards in dict(_conditions(loop, lockstep)).items():

        def varies(variable: Var, limit: Var | None = condition.limit) -> bool:
            return variable is not limit and (variable.serial > axis.serial or variable in lockstep)

        moving = (guard for guard in guards if axis in guard.variables and guard.lo < -model.widest_border)
        loosest = (greatest(guard, varies) for guard in moving)
        bounds = tuple(bound for bound in loosest if (step := bound.step(axis)) is not None and step.static)
        if bounds and (share := failing_share(bounds, model.widest_border)) > most:
            best, most = Support(condition, bounds), share
    return best


def _conditions(loop: ops.ForOp, lockstep: set[Var]) -> Iterator[tuple[Condition, Sequence[Index]]]:
    """Each with its guards in a fixed order."""
    for op in walk(loop):
        if isinstance(op, ops.TestOp):
            yield Condition(frozenset(op.guards)), op.guards
        elif (function := function_of(op)) in ("cmpi.slt", "cmpi.sle", "cmpi.sgt", "cmpi.sge"):
            lesser, greater = op.operands if function[-2] == "l" else reversed(op.operands)
            for side, other, sign in ((lesser, greater, 1), (greater, lesser, -1)):
                # A magnitude is below a limit if both its signs are.
                (value,) = (sign > 0 and operands_if(side, "absi")) or (side,)
                if not isinstance(value.owner, ops.IndexOp) or not _can_bound(other, loop, lockstep):
                    continue
                indices = [value.owner.index] if value is side else [value.owner.index, -value.owner.index]
                if limit := _limit(other, indices):
                    guards = [(limit - index) * sign - (function[-1] == "t") for index in indices]
                    yield Condition(frozenset(guards), op, limit.variable), guards


def _can_bound(value: SSAValue, loop: ops.ForOp, lockstep: set[Var]) -> bool:
    """Whether it is known before the loop, and is the same in all lanes and copies."""
    if constant_of(value) is not None:
        return True
    if loop.is_ancestor(value.owner) or types.bits(value.type) < 32:
        return False
    sources = slice_of(value, loop.get_toplevel_object())  # type: ignore[arg-type]
    copies = {variable.value for variable in lockstep}
    inputs = [value, *(operand for source in sources for operand in source.operands)]
    carried = (each for each in inputs if isinstance(each.owner, Block) and each.type != types.INDEX)
    return (
        copies.isdisjoint(inputs)
        and all(isinstance(each.owner.parent_op(), ops.RangeOp) for each in carried)
        and not any(map(is_private, inputs))
    )


def _limit(value: SSAValue, indices: Sequence[Index]) -> Index | None:
    """Stands for a value that is compared with these. Past their range, all values compare alike."""
    if types.bits(value.type) < 64 and not all(fits(index * 2, types.bits(value.type)) for index in indices):
        return None
    if isinstance(number := constant_of(value), int):
        return Index.of(number) if fits(Index.of(number), 32) else None
    first = least(indices[0], lambda variable: not is_uniform(variable.value)) - 1
    last = greatest(indices[0], lambda variable: not is_uniform(variable.value)) + 1
    if indices[1:]:
        first, last = Index.of(-1), maximum(last, -first)
    return Var.ranging("limit", first, last + 1, value).index if max(-first.lo, last.hi) < 3 << 61 else None


def failing_share(guards: Sequence[Index], margin: int) -> float:
    """Of a fixed sample of iterations, those that miss a guard by more than the margin."""
    draw, failures = random.Random(0), 0
    for _ in range(budgets.SAMPLED_ITERATIONS):
        value_of = partial(_sample, point={}, draw=draw)
        failures += any(guard.evaluate(value_of) < -margin for guard in guards)
    return failures / budgets.SAMPLED_ITERATIONS


def _usual_value(value: SSAValue) -> int | None:
    """A choice between two numbers is taken to give the first."""
    numbers = [constant_of(each) for each in operands_if(value, "select")[1:]]
    return int(numbers[0] or 0) if numbers and None not in numbers else None


def _sample(variable: Var, point: dict[Var, int], draw: random.Random) -> int:
    """A value in the variable's range, for typical sizes. `point` keeps those already drawn."""
    if variable not in point:
        owner = variable.value.owner
        if isinstance(owner, ops.SizeOp):
            point[variable] = nominal(variable.index)
        else:
            first, last = (end.evaluate(lambda v: _sample(v, point, draw)) for end in (variable.first, variable.last))
            if isinstance(owner, Block) and isinstance(owner.parent_op(), ops.ParallelOp):
                point[variable] = last if variable.value.index else first  # As for one thread.
            elif isinstance(owner, ops.ClampOp) and (usual := _usual_value(owner.value)) is not None:
                point[variable] = max(min(usual, last), first)
            else:
                point[variable] = first + int(draw.random() * max(last + 1 - first, 0))
    return point[variable]
