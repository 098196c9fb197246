"""Carries a mask on axes from the stage that applies it to those that follow, so that their loops can narrow too.

A read of `s = where(j <= i, ..., -inf)` takes the same `where`. A sum of `p[i, j] * v[j, d]`, with `p` zero outside
the mask, takes the mask as its guard. What it leaves out can only be zero or NaN, and no NaN is lost: the guard has a
slack that opens it unless all of `v` is finite, and the ends of the row show whether `p` is NaN outside the mask.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from xdsl.dialects.builtin import i64
from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import function_of, operands_if
from lanewise.ir.dialect.traits import is_uniform
from lanewise.ir.index import LARGEST, Index, Var, maximum
from lanewise.ir.index.bounds import greatest
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core.analysis import (
    dependence,
    enclosing_axes,
    extent_of,
    is_contraction,
    slice_of,
    varying_in,
    volume,
    within,
)
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Staging, can_stage, statement_of
from lanewise.passes.stages.backgrounds import Backgrounds
from lanewise.passes.tiling.supports import failing_share


class _MaskedSum(NamedTuple):
    """The `masked` factor is zero or NaN where one of the guards fails. Each is linear in `axis`."""

    axis: Var
    guards: list[Index]
    masked: SSAValue
    other: SSAValue


def _is_plain(value: SSAValue) -> bool:
    """Whether it is a formula of reads that follow no data."""
    sources = slice_of(value, statement_of(value.owner)) if isinstance(value.owner, Operation) else []
    return not any(op.regions or isinstance(op, ops.ClampOp | ops.LoadOp) for op in sources)


class _Skipper(Staging):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.model, self.axes_of = kernel.target.model, dependence(kernel)
        self.backgrounds = Backgrounds(kernel, self.axes_of)
        sums = walk(kernel, ops.ReduceOp) if self.backgrounds else ()
        self.sums = {op: found for op in sums if (found := self._masked_sum(op))}
        self.reads = {op for op in self.backgrounds if isinstance(op.owner, ops.ReadOp) and self._gains(op.owner)}
        self.slacks: dict[ops.ReduceOp, Index] = {}

    def _skips_much(self, guards: Sequence[Index]) -> bool:
        return failing_share(guards, self.model.widest_border) >= self.model.least_masked_share

    def _gains(self, op: ops.ReadOp) -> bool:
        """Not in a product, whose operands stay plain, nor in a loop that tests the mask itself."""
        background, band = self.backgrounds[op.result], op.parent_op()
        if not background.is_exact or not isinstance(band, ops.BandOp):
            return False
        sums = within(statement_of(op), ops.ReduceOp)
        if any(is_contraction(each, self.axes_of) for each in sums) or any(within(band, ops.TestOp)):
            return False
        return self._skips_much(background.guards)

    def _masked_sum(self, op: ops.ReduceOp) -> _MaskedSum | None:
        factors, axes = operands_if(op.yielded[0], "mulf"), [axis for axis in op.variables if axis.hi > 0]
        if op.combiner != "addf" or not factors or len(axes) != 1 or ops.has_effects(op) or varying_in(axes[0].last):
            return None
        for masked, other in (factors, factors[::-1]):
            background = self.backgrounds.get(masked)
            if not background or not (background.is_exact or (axes[0] not in background.axes and _is_plain(masked))):
                continue
            guards = [each for each in background.guards if (step := each.step(axes[0])) and step.static]
            if guards and self._is_cheap_to_check(op, other) and self._skips_much(guards):
                return _MaskedSum(axes[0], guards, masked, other)
        return None

    def _is_cheap_to_check(self, op: ops.ReduceOp, factor: SSAValue) -> bool:
        own, around = self.axes_of[factor], enclosing_axes(op)
        return (
            is_contraction(op, self.axes_of)
            and volume(extent_of(axis) for axis in around if axis not in own) >= self.model.reuse_to_check
            and not any(varying_in(axis.last) for axis in around)
            and not any(within(statement_of(op), ops.RecurOp))
            and _is_plain(factor)
            and can_stage(factor, own)
        )

    def prepare(self, statement: ops.BandOp) -> None:
        for op in within(statement, ops.ReduceOp):
            if op in self.sums:
                self.slacks[op] = self._slack(op, self.sums[op])

    def _slack(self, op: ops.ReduceOp, found: _MaskedSum) -> Index:
        """Zero if the other factor is finite throughout, and otherwise enough to make every guard hold."""
        b, axes = self.b, [each for each in (*enclosing_axes(op), *op.variables) if each in self.axes_of[found.other]]
        plans = [AxisPlan(f"finite{number or ''}") for number in range(len(axes))]

        def zero_or_nan(at: list[Index]) -> SSAValue:
            value = self.recompute(found.other, dict(zip(axes, at)))
            return b.apply("subf", value, value)

        total = b.reduce("addf", plans, self.all_indices(map(extent_of, axes)), zero_or_nan)
        shortfalls = (greatest(-guard, lambda each: not is_uniform(each.value)) for guard in found.guards)
        most = self.index(reduce(maximum, shortfalls, Index.of(0)))
        return b.clamp(b.apply("select", b.apply("cmpf.oeq", total, 0.0), 0, LARGEST, to=i64), Index.of(0), most)

    def visit_read(self, op: ops.ReadOp) -> SSAValue:
        value = super().visit_read(op)
        if op.result not in self.reads:
            return value
        guards, number, *_ = self.backgrounds[op.result]
        return self.b.apply("select", self.b.test(self.all_indices(guards)), value, number)

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        if op not in self.sums:
            return super().visit_reduce(op)
        b, found = self.b, self.sums[op]

        def term(axes: list[Index]) -> SSAValue:
            (product,) = self.enter(op, axes)
            return b.apply("select", b.test([self.index(g) + self.slacks[op] for g in found.guards]), product, 0.0)

        total = b.reduce(op.combiner, op.plans, self.all_indices(op.extents), term)
        if not self.backgrounds[found.masked].is_exact:
            for end in (found.axis.first, found.axis.last):  # The guards are linear, so they fail here if anywhere.
                total = b.apply("addf", total, self._outside_at(op, found, self.index(end)))
        return total

    def _outside_at(self, op: ops.ReduceOp, found: _MaskedSum, place: Index) -> SSAValue:
        """The masked factor at this place if that is outside the mask, and otherwise zero."""
        at = {axis: place if axis is found.axis else Index.of(0) for axis in op.variables}
        exists = self.index(found.axis.last)
        with self.overrunning({found.axis: exists}):
            value = self.recompute(found.masked, at, op)
        is_inside = self.b.test([guard.substitute(self.indices | at) for guard in found.guards])
        return self.b.apply("select", self.b.test([exists]), self.b.apply("select", is_inside, 0.0, value), 0.0)


@dataclass(frozen=True)
class SkipMasked(KernelPass):
    name = "skip-masked"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        if not any(function_of(op) == "select" for op in walk(kernel)):
            return None
        skipper = _Skipper(kernel)
        return skipper.run() if skipper.sums or skipper.reads else None
