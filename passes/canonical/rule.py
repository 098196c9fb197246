"""What a rule of the canonical form is made of. To add one, subclass `Rule` and list it in `canonicalize.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from lanewise.ir.builder import erase_unused
from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import constant_of, function_of, operands_if
from lanewise.ir.dialect.shortcuts import AnyOp
from lanewise.passes.core import budgets
from lanewise.passes.core.editing import Editor, Unchanged
from lanewise.passes.core.rebuild import Rebuilder

WIDENING = ("extsi", "extui")
WRAPPING = ("addi", "subi", "muli")


class Rule(RewritePattern):
    """An exact identity. `roots` names the functions that it starts from, or "reduce"."""

    roots: ClassVar[tuple[str, ...]]

    def rewrite(self, op: Any, b: RuleBuilder) -> SSAValue | None:
        """An equal value that is nearer to the canonical form, or None before anything is built."""
        raise NotImplementedError

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if root_of(op) in self.roots and (value := self.rewrite(op, RuleBuilder(op, rewriter))) is not None:
            rewriter.replace(op, (), (value,))


def root_of(op: Operation) -> str | None:
    return "reduce" if isinstance(op, ops.ReduceOp) else function_of(op)


class RuleBuilder(Editor):
    """Builds in front of the matched op. Like the tracer, it puts arithmetic outside the loops that it ignores."""

    def __init__(self, anchor: Operation, rewriter: PatternRewriter) -> None:
        super().__init__(anchor)
        self.rewriter = rewriter

    def add(self, op: AnyOp) -> AnyOp:
        if self.block is not self.anchor.parent:
            return super().add(op)
        before: Any = self.anchor
        if function_of(op) or isinstance(op, arith.ConstantOp):
            for _ in range(_depth(self.block) - max([0, *(_depth(_home(value)) for value in op.operands)])):
                before = before.parent_op()
            while isinstance(before.prev_op, ops.LoopOp):  # Nests that are neighbours stay so, and can fuse.
                before = before.prev_op
        op.location = self.location
        return self.rewriter.insert(op, InsertPoint.before(before))

    def negated(self, value: SSAValue) -> SSAValue:
        return self.apply("muli", value, -1)

    def reduce_again(
        self,
        nest: Sequence[ops.ReduceOp],
        term: SSAValue,
        convert: Callable[[SSAValue], SSAValue] = lambda x: x,
        combiner: str | None = None,
    ) -> SSAValue:
        """One reduction of `convert(term)` over the axes of `nest`, each of which stands in the one before it."""
        copier = Rebuilder(ops.kernel_of(nest[0].get_toplevel_object()))  # type: ignore[arg-type]
        copier.b, copier.values = self, Unchanged()

        def body(axes: list[Any]) -> SSAValue:
            copier.indices.update(zip((axis for op in nest for axis in op.variables), axes))
            for inner in (inner for op in nest for inner in op.body.ops):
                if inner not in nest and not isinstance(inner, ops.YieldOp):
                    copier.visit(inner)
            return convert(copier.values[term])

        plans, extents = [plan for op in nest for plan in op.plans], [extent for op in nest for extent in op.extents]
        total = self.reduce(combiner or nest[0].combiner, plans, extents, body)
        erase_unused(total.owner.regions[0].block)  # type: ignore[union-attr]
        return total


def _home(value: SSAValue) -> Any:
    return value.owner if isinstance(value.owner, Block) else value.owner.parent


def _depth(block: Block) -> int:
    parent: Any = block.parent_op()
    return 0 if isinstance(parent, ops.KernelOp) else 1 + _depth(parent.parent)


def rank(value: SSAValue) -> int:
    """How many loops the value is computed in, or -1 for a constant. A lower rank is invariant beside a higher."""
    return -1 if isinstance(value.owner, arith.ConstantOp) else _depth(_home(value))


def with_invariant(value: SSAValue, function: str) -> tuple[SSAValue, ...]:
    """`x` and `z`, if the value is `function(x, z)` and `z` has the lower rank."""
    parts = operands_if(value, function)
    return parts if parts and rank(parts[1]) < rank(parts[0]) else ()


def negation_of(value: SSAValue) -> SSAValue | None:
    """`x`, if the value is the integer `x * -1`."""
    parts = operands_if(value, "muli")
    return parts[0] if parts and constant_of(parts[1]) == -1 else None


def is_summed(value: SSAValue, depth: int = budgets.SHALLOW_DEPTH) -> bool:
    """Whether the value is only the term of a sum, or a factor of that term."""
    users = {use.operation for use in value.uses}
    if len(users) != 1 or not depth:
        return False
    (user,) = users
    if isinstance(user, ops.YieldOp):
        parent = user.parent_op()
        return isinstance(parent, ops.ReduceOp) and parent.combiner in ("addi", "addf") and user.parent is _home(value)
    return function_of(user) in ("muli", "mulf", "negf", *WIDENING) and is_summed(user.results[0], depth - 1)
