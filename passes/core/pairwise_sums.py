"""Long float sums are cut into blocks that are summed apart, which is about as accurate as pairwise summation."""

from __future__ import annotations

from dataclasses import replace

from lanewise.ir.dialect import ops
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core.analysis import guarded_term, is_contraction
from lanewise.passes.core.operands import Dependence

# These set the order of a sum's terms for the sake of accuracy, so they are the same on every CPU.
_CHAIN = 128
# A contraction spills its register tile after each block, so its blocks are longer: about as long as those of BLAS.
_CONTRACTION_CHAIN = 256
_MOST_LEVELS = 3
# An axis this short, with borders, is summed a step at a time: longer blocks would keep them from being peeled.
_MOST_TAPS = 8


def accurate_plans(op: ops.ReduceOp, axes_of: Dependence) -> tuple[AxisPlan, ...]:
    """The reduction's plans, with blocks such that no accumulator takes many terms. Given blocks are kept."""
    if op.combiner != "addf" or any(plan.blocks for plan in op.plans):
        return op.plans
    longest = _CONTRACTION_CHAIN if is_contraction(op, axes_of) else _CHAIN
    plans: list[AxisPlan] = []
    chain, guarded = 1, {axis for guard in guarded_term(op)[0] for axis in guard.variables}
    for axis, plan, extent in reversed(list(zip(op.variables, op.plans, op.extents))):
        steps, span = -(-extent.hi // plan.tile), 1
        blocks: list[int] = []
        chain *= plan.unroll
        while chain * -(-steps // span) > 2 * longest and span < steps and len(blocks) < _MOST_LEVELS:
            span *= 1 if steps <= _MOST_TAPS and axis in guarded else max(longest // chain, 1)
            blocks.append(span * plan.tile)
            chain = 1
        chain *= -(-steps // span)
        plans.append(replace(plan, blocks=tuple(reversed(blocks))))
    return tuple(reversed(plans))
