"""A reduction covers all the axes that it can, and holds no factor that can stand outside it.

No rule removes or renames an axis, since schedules name them.
"""

from __future__ import annotations

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import constant_of, operands_if
from lanewise.passes.canonical.rule import Rule, RuleBuilder, rank, with_invariant


class FactorOutOfSum(Rule):
    """`sum(x * z)` is `sum(x) * z` for integers."""

    roots = ("reduce",)

    def rewrite(self, op: ops.ReduceOp, b: RuleBuilder) -> SSAValue | None:
        parts = with_invariant(op.yielded[0], "muli") if op.combiner == "addi" else ()
        if not parts or rank(parts[1]) > rank(op.result):
            return None
        return b.apply("muli", b.reduce_again([op], parts[0]), constant_of(parts[1]) or parts[1])


class SignOutOfSum(Rule):
    """`sum(-x)` is `0 - sum(x)` for floats. `-sum(x)` is not, since a sum starts from +0 and never gives -0."""

    roots = ("reduce",)

    def rewrite(self, op: ops.ReduceOp, b: RuleBuilder) -> SSAValue | None:
        positive = operands_if(op.yielded[0], "negf") if op.combiner == "addf" else ()
        return b.apply("subf", 0.0, b.reduce_again([op], positive[0])) if positive else None


class LargestMagnitude(Rule):
    """`max(abs(x))` is the largest of their bits, in which NaN is above infinity. That needs no test for NaN."""

    roots = ("reduce",)

    def rewrite(self, op: ops.ReduceOp, b: RuleBuilder) -> SSAValue | None:
        is_magnitude = op.combiner == "maximumf" and op.result.type == f32 and operands_if(op.yielded[0], "absf")
        if not is_magnitude or any(extent.lo <= 0 for extent in op.extents):
            return None
        bits = b.reduce_again([op], op.yielded[0], lambda term: b.apply("bitcast", term, to=i32), "maxsi")
        return b.apply("bitcast", bits, to=f32)


class JoinReductions(Rule):
    """`sum_r(sum_c(x))` is one sum over both axes. Floats that round keep the grouping that they were given."""

    roots = ("reduce",)

    def rewrite(self, op: ops.ReduceOp, b: RuleBuilder) -> SSAValue | None:
        inner = op.yielded[0].owner
        if not isinstance(inner, ops.ReduceOp) or inner.parent is not op.body or inner.combiner != op.combiner:
            return None
        if op.combiner in ("addf", "mulf") or any(not e.variables.isdisjoint(op.variables) for e in inner.extents):
            return None
        # Any other work in the outer body would be repeated for each inner term.
        if not all(each is inner or isinstance(each, _FREE) for each in op.body.ops):
            return None
        return b.reduce_again([op, inner], inner.yielded[0])


_FREE = (arith.ConstantOp, ops.TestOp, ops.IndexOp, ops.YieldOp)
