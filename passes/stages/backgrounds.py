"""What a value is outside a condition on its axes, followed from stage to stage.

`where(j <= i, s, -inf)` is -inf above the diagonal. Less its row's maximum it is -inf or NaN there, and the
exponential of that is zero or NaN.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.index import Index, Var
from lanewise.ir.index.bounds import fits
from lanewise.passes.core.analysis import follows_data, varying_in
from lanewise.passes.core.operands import Dependence
from lanewise.passes.core.rebuild import walk
from lanewise.passes.core.staging import statement_of
from lanewise.passes.placement.inlining import definition_of

# The operands at which a function passes on a zero, or -inf, unless it gives NaN.
_KEEPS = {
    0.0: {"mulf": (0, 1), "divf": (0,), "negf": (0,)},
    -math.inf: {"addf": (0, 1), "subf": (0,)},
}


class Background(NamedTuple):
    """Where a guard fails, the value is `number`: exactly, or else up to its sign and unless it is NaN.

    Whether it is NaN there can differ only along `axes`.
    """

    guards: tuple[Index, ...]
    number: float
    is_exact: bool = True
    axes: frozenset[Var] = frozenset()


def _implied_guards(condition: SSAValue, holds: bool) -> list[Index]:
    """Some that are true wherever the condition has this truth."""
    op = condition.owner
    if isinstance(op, ops.TestOp) and not follows_data(op):
        return list(op.guards) if holds else [-op.guards[0] - 1] * (len(op.guards) == 1)
    if sides := operands_if(condition, "andi" if holds else "ori"):
        return [guard for side in sides for guard in _implied_guards(side, holds)]
    if (sides := operands_if(condition, "xori")) and constant_of(sides[1]):
        return _implied_guards(sides[0], not holds)
    return _band_guards(condition, holds)


def _band_guards(condition: SSAValue, holds: bool) -> list[Index]:
    """Those of `abs(i - j) < width`."""
    function = function_of(condition.owner) or ""
    if function not in ("cmpi.slt", "cmpi.sle", "cmpi.sgt", "cmpi.sge"):
        return []
    operands = tuple(condition.owner.operands)  # type: ignore[union-attr]
    lesser, greater = operands if (function[-2] == "l") == holds else reversed(operands)
    distance, width = next(iter(operands_if(lesser, "absi")), None), constant_of(greater)
    if distance is None or not isinstance(distance.owner, ops.IndexOp) or not isinstance(width, int):
        return []
    index, bits = distance.owner.index, types.bits(distance.type)
    if not fits(Index.of(width), 32) or (bits < 64 and not fits(index * 2, bits)):
        return []
    if any(isinstance(each.value.owner, ops.ClampOp) for each in varying_in(index)):
        return []
    farthest = width - ((function[-1] == "t") == holds)
    return [index + farthest, -index + farthest]


def _selected(op: Operation) -> Background | None:
    condition, chosen, other = op.operands
    for value, holds in ((other, True), (chosen, False)):
        number = constant_of(value)
        if isinstance(number, float) and number in _KEEPS and (guards := _implied_guards(condition, holds)):
            return Background(tuple(guards), number)
    return None


class Backgrounds(dict[SSAValue, Background]):
    def __init__(self, kernel: ops.KernelOp, axes_of: Dependence) -> None:
        super().__init__()
        self._axes_of = axes_of
        self._stages: dict[SSAValue, ops.WriteOp] = {}
        for op in walk(kernel):
            if isinstance(op, ops.WriteOp):
                if op.value in self and isinstance(op.buffer.owner, ops.AllocOp) and definition_of(op.buffer) is op:
                    self._stages[op.buffer] = op
            elif found := self._of_read(op) if isinstance(op, ops.ReadOp) else self._of_function(op):
                self[op.results[0]] = found

    def _of_read(self, op: ops.ReadOp) -> Background | None:
        write = self._stages.get(op.buffer)
        if write is None or op.guards or follows_data(op) or statement_of(write).parent is not statement_of(op).parent:
            return None
        if write.value.type != op.result.type:
            return None
        stored = self[write.value]
        at = {old.variable: new for old, new in zip(write.position, op.position) if old.variable}
        at = {axis: at.get(axis, axis.first) for axis in write.parent_op().variables}  # type: ignore[union-attr]
        axes = frozenset(each for axis in stored.axes for each in varying_in(at[axis]))
        return stored._replace(guards=tuple(guard.substitute(at) for guard in stored.guards), axes=axes)

    def _of_function(self, op: Operation) -> Background | None:
        function = function_of(op)
        if function == "select":
            return _selected(op)
        if function is None:
            return None
        found = (self._through(op, function, at) for at, operand in enumerate(op.operands) if operand in self)
        return next(filter(None, found), None)

    def _through(self, op: Operation, function: str, at: int) -> Background | None:
        given, others = self[op.operands[at]], [each for place, each in enumerate(op.operands) if place != at]
        if function == "extf" or (function == "truncf" and types.bits(op.results[0].type) >= 16):
            return given
        if function in ("exp", "exp2"):
            return given._replace(number=0.0) if given.number else None
        if at in _KEEPS[0.0].get(function, ()) and others and 0 < (constant_of(others[0]) or 0) < math.inf:
            return given
        if at not in _KEEPS[given.number].get(function, ()):
            return None
        return given._replace(is_exact=False, axes=given.axes.union(*(self._axes_of[each] for each in others)))
