"""Gives equal spellings of a formula one form, so that later passes match its meaning.

`sum_k int64(-(128 - int16(a[k]))) * (b[k] << 1)` becomes `int64(sum_k (int32(a[k]) + -128) * int32(b[k]) * 2)`, with
the factor outside the sum. Every rule is exact: integers wrap as they did, and floats round as they did.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern

from lanewise.ir.dialect import ops, types
from lanewise.passes.canonical import casts, floats, integers, selections, sums, windows
from lanewise.passes.canonical.rule import Rule, root_of
from lanewise.passes.core.rebuild import KernelPass

# Of the rules for one op, the first that matches is applied.
RULES: tuple[Rule, ...] = (
    integers.Fold(),
    integers.InvariantToTheRight(),
    integers.JoinInvariants(),
    integers.SubtractByAdding(),
    integers.AddedNegation(),
    integers.JoinInvariantsOfDifference(),
    integers.SignOutOfDifference(),
    integers.FactorOutOfProduct(),
    integers.FactorOutOfOffset(),
    integers.CommonFactor(),
    integers.ShiftAsProduct(),
    integers.DivisionAsShift(),
    casts.JoinCasts(),
    casts.NarrowOperands(),
    casts.NarrowQuotient(),
    casts.NarrowSum(),
    casts.WidenByteArithmetic(),
    casts.WidenFlippedByte(),
    casts.WidenBitField(),
    floats.DoubleNegation(),
    floats.TimesMinusOne(),
    floats.SignOutOfProduct(),
    floats.DivisionAsProduct(),
    selections.SelectAsExtremum(),
    selections.SelectAsMagnitude(),
    selections.JoinTests(),
    selections.SelectTheInside(),
    selections.SelectOnce(),
    selections.PadBeforeWidening(),
    sums.FactorOutOfSum(),
    sums.SignOutOfSum(),
    sums.LargestMagnitude(),
    sums.JoinReductions(),
)
# These take a whole tree of operations, so they wait until all its parts have their form.
LAST_RULES: tuple[Rule, ...] = (windows.SlicesAsWindow(),)


class _AnyRule(RewritePattern):
    """Tries only the rules that start from the op. It erases what they leave unused, since some count uses."""

    def __init__(self, rules: tuple[Rule, ...]) -> None:
        self.rules_at: dict[str | None, list[Rule]] = {}
        for rule in rules:
            for root in rule.roots:
                self.rules_at.setdefault(root, []).append(rule)

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if len(op.results) != 1 or types.lanes(op.results[0].type):
            return
        if op.results[0].first_use is None and not ops.has_effects(op):
            rewriter.erase(op)
            return
        for rule in self.rules_at.get(root_of(op), ()):
            rule.match_and_rewrite(op, rewriter)
            if rewriter.has_done_action:
                return


_PHASES = _AnyRule(RULES), _AnyRule(LAST_RULES)


def canonicalize(kernel: ops.KernelOp) -> bool:
    """Edits the kernel in place, and tells whether any rule applied."""
    changes = [PatternRewriteWalker(phase).rewrite_region(kernel.regions[0]) for phase in _PHASES]
    return any(changes)


@dataclass(frozen=True)
class Canonicalize(KernelPass):
    name = "canonicalize"

    def rewrite(self, kernel: ops.KernelOp) -> None:
        canonicalize(kernel)
