"""Applies a function to a window's vectors once, before they are shifted, rather than to every shift.

f(shuffle(a, b)) is shuffle(f(a), f(b)), and all the shifts of a window have the same `a` and `b`.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from xdsl.dialects import vector
from xdsl.ir import Attribute, Block, Operation, SSAValue

from lanewise.ir.builder import erase_unused
from lanewise.ir.dialect import types
from lanewise.ir.dialect.function_types import PARTIAL
from lanewise.ir.dialect.functions import function_of, operands_if, shuffle_mask
from lanewise.ir.instructions import CROSSING, names_of
from lanewise.passes.core.editing import Editor

# These can trap on other lanes, or are not lane-wise.
_NOT_MOVED = PARTIAL | {None, "broadcast", *names_of(*CROSSING)}


class _Call:
    """A function of values or of other calls. Equal calls are one object."""

    def __init__(self, function: str, operands: tuple[_Call | SSAValue, ...], result_type: Attribute) -> None:
        self.function, self.operands, self.result_type = function, operands, result_type


class _Shifted(NamedTuple):
    """A value as a shuffle of two. `form` is its formula less the vectors, which the other shifts have too."""

    mask: tuple[int, ...]
    sides: tuple[_Call | SSAValue, ...]
    form: int


def apply_before_shifting(block: Block, shifts: Iterable[SSAValue]) -> None:
    """`shifts` are the values in `block` that the loads of windows have become."""
    finder = _Finder(shifts)
    for op in block.ops:
        finder.visit(op)
    moved = finder.worth_moving()
    if not moved:
        return
    b = Editor(next(iter(moved)))
    built: dict[_Call, SSAValue] = {}

    def build(node: _Call | SSAValue) -> SSAValue:
        if not isinstance(node, _Call):
            return node
        if node not in built:
            built[node] = b.raw(node.function, [build(operand) for operand in node.operands], node.result_type)
        return built[node]

    for op, shifted in moved.items():
        # Masks are slow to shuffle, so a comparison that others use stays where it is.
        if types.bits(op.results[0].type) > 1:
            b.move_to(op)
            first, second = map(build, shifted.sides)
            op.results[0].replace_all_uses_with(b.shuffle(first, second, shifted.mask))
    erase_unused(block)


class _Finder:
    def __init__(self, shifts: Iterable[SSAValue]) -> None:
        self.shifted: dict[SSAValue, _Shifted] = {}
        for value in shifts:
            op = value.owner
            if isinstance(op, vector.ShuffleOp) and op.operands[0].type == value.type:
                self.shifted[value] = _Shifted(shuffle_mask(op), tuple(op.operands), 0)
        self.calls: dict[Hashable, _Call] = {}
        self.computed: dict[SSAValue, _Call] = {}
        self.forms: dict[Hashable, int] = {}
        self.candidates: list[Operation] = []

    def visit(self, op: Operation) -> None:
        function = function_of(op)
        if function is None or function in _NOT_MOVED:
            return
        result = op.results[0]
        if any(types.lanes(operand.type) != types.lanes(result.type) for operand in op.operands):
            return
        varying = [self.shifted.get(operand) for operand in op.operands if not operands_if(operand, "broadcast")]
        masks = {shifted and shifted.mask for shifted in varying}
        if len(masks) != 1 or (mask := masks.pop()) is None:
            self.computed[result] = self._call(function, (self.computed.get(v, v) for v in op.operands), result.type)
            return
        sides = tuple(
            self._call(
                function, (self.shifted[v].sides[side] if v in self.shifted else v for v in op.operands), result.type
            )
            for side in (0, 1)
        )
        form = (function, *(self.shifted[v].form if v in self.shifted else v for v in op.operands))
        self.shifted[result] = _Shifted(mask, sides, self.forms.setdefault(form, len(self.forms) + 1))
        self.candidates.append(op)

    def worth_moving(self) -> dict[Operation, _Shifted]:
        """In order, the ops whose form is computed fewer times before shifting, as are those of their operands."""
        by_form: dict[int, list[_Shifted]] = {}
        for op in self.candidates:
            by_form.setdefault(self.shifted[op.results[0]].form, []).append(self.shifted[op.results[0]])
        free = set(self.computed.values())
        gains = {0} | {
            form
            for form, uses in by_form.items()
            if len({side for shifted in uses for side in shifted.sides} - free) < len(uses)
        }
        moved = {}
        for op in self.candidates:
            own = self.shifted[op.results[0]]
            if own.form in gains and all(self.shifted[v].form in gains for v in op.operands if v in self.shifted):
                moved[op] = own
            else:
                gains.discard(own.form)
        return moved

    def _call(self, function: str, operands: Iterable[_Call | SSAValue], result_type: Attribute) -> _Call:
        call = _Call(function, tuple(operands), result_type)
        return self.calls.setdefault((function, call.operands, result_type), call)
