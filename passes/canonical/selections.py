"""What `np.where` spells the long way: an integer's maximum or magnitude, and the padding of an array."""

from __future__ import annotations

from typing import Any

from xdsl.dialects.builtin import i1
from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops, types
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.index import Index
from lanewise.ir.index.bounds import simplified
from lanewise.passes.canonical.ranges import signed_range
from lanewise.passes.canonical.rule import WIDENING, Rule, RuleBuilder, negation_of


def _same(first: SSAValue, second: SSAValue) -> bool:
    number = constant_of(first)
    return first is second or (isinstance(number, int) and (number, first.type) == (constant_of(second), second.type))


def _ordering(condition: SSAValue) -> tuple[SSAValue, SSAValue, str] | None:
    """The lesser and the greater integer where the condition holds, and "s" or "u" for how they compare."""
    name, _, predicate = (function_of(condition.owner) or "").partition(".")
    if name != "cmpi" or predicate in ("eq", "ne"):
        return None
    left, right = operands_if(condition, f"cmpi.{predicate}")
    return (left, right, predicate[0]) if predicate[1] == "l" else (right, left, predicate[0])


class SelectAsExtremum(Rule):
    """`where(x > y, x, y)` is `maximum(x, y)` for integers. For floats they differ at NaN and at zeros."""

    roots = ("select",)

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        condition, chosen, otherwise = op.operands
        if order := _ordering(condition):
            lesser, greater, sign = order
            for name, first, second in (("min", lesser, greater), ("max", greater, lesser)):
                if _same(chosen, first) and _same(otherwise, second):
                    return b.apply(f"{name}{sign}i", chosen, otherwise)
        return None


class SelectAsMagnitude(Rule):
    """`where(x < 0, -x, x)` is `abs(x)` for integers."""

    roots = ("select",)

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        condition, chosen, otherwise = op.operands
        if (order := _ordering(condition)) and order[2] == "s" and chosen.type != i1:
            for x, zero, kept, negative in ((*order[:2], otherwise, chosen), (order[1], order[0], chosen, otherwise)):
                if constant_of(zero) == 0 and kept is x and negation_of(negative) is x:
                    return b.apply("absi", x)
        return None


def _guards(condition: SSAValue) -> tuple[Index, ...]:
    return condition.owner.guards if isinstance(condition.owner, ops.TestOp) else ()


def _opposite_guards(condition: SSAValue, depth: int = 8) -> tuple[Index, ...]:
    """The guards that hold exactly where the condition fails, if there are such."""
    if len(guards := _guards(condition)) == 1:
        return (-guards[0] - 1,)
    if (parts := operands_if(condition, "xori")) and constant_of(parts[1]) == -1:
        return _guards(parts[0])
    sides = [_opposite_guards(part, depth - 1) for part in operands_if(condition, "ori") if depth]
    return (*sides[0], *sides[1]) if sides and all(sides) else ()


class JoinTests(Rule):
    """`(i >= 0) & (i < n)` is one test of two guards."""

    roots = ("andi",)

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        left, right = map(_guards, op.operands)
        return b.test((*left, *right)) if left and right else None


class SelectTheInside(Rule):
    """`where((i < 0) | (i >= n), fill, x)` is `where((i >= 0) & (i < n), x, fill)`."""

    roots = ("select",)

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        condition, chosen, otherwise = op.operands
        is_turned = not _guards(condition) or (constant_of(chosen) is not None and constant_of(otherwise) is None)
        inside = _opposite_guards(condition) if is_turned else ()
        return b.apply("select", b.test(inside), otherwise, chosen) if inside else None


class SelectOnce(Rule):
    """`where(inside, where(inside, x, a), b)` is `where(inside, x, b)`."""

    roots = ("select",)

    def rewrite(self, op: Operation, b: RuleBuilder) -> SSAValue | None:
        condition, chosen, otherwise = op.operands
        inner, outer = operands_if(chosen, "select"), _guards(condition)
        if inner and outer and _guards(inner[0]) and set(simplified((*outer, *_guards(inner[0])))) == set(outer):
            return b.apply("select", condition, inner[1], otherwise)
        return None


class PadBeforeWidening(Rule):
    """`where(inside, int32(x), 3)` is `int32(where(inside, x, 3))`, if the narrow type holds the fill."""

    roots = ("select",)

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        condition, chosen, fill = op.operands
        narrow, cast = operands_if(chosen, *WIDENING), str(function_of(chosen.owner))
        if not narrow or not _guards(condition) or not chosen.has_one_use() or types.bits(narrow[0].type) < 8:
            return None
        if not signed_range(fill).fits(narrow[0].type, cast == "extsi"):
            return None
        padded = b.apply("select", condition, narrow[0], b.apply("trunci", fill, to=narrow[0].type))
        return b.apply(cast, padded, to=op.result.type)
