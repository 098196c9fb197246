"""Leaves out the products that a contraction would take from the padding, and adds their sum afterwards.

`sum_r sum_c padded(x)[h + r, c] * w[r, c]` becomes the same sum over only the `r` that are inside `x`, plus
`sum_c fill * w[r, c]` for each `r` outside. That second part is the same for every `h`, so it is lifted and,
for constant weights, precomputed. It keeps the result exact for any fill, and for infinite weights.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from xdsl.ir import SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.dialect.functions import operands_if
from lanewise.ir.index import Index, Var
from lanewise.passes.core.analysis import (
    constant_arrays,
    dependence,
    enclosing_axes,
    extent_of,
    guarded_term,
    is_contraction,
    slice_of,
    stride,
    volume,
)
from lanewise.passes.core.border_sums import BorderSums
from lanewise.passes.core.operands import reuse_of
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Staging, can_stage
from lanewise.passes.stages.pad_operands import filled, reuse_of_read


class _Skipper(Staging):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.axes_of, self.constants = dependence(kernel), constant_arrays(kernel)
        self.padded = {op: found for op in walk(kernel, ops.ReduceOp) if (found := self._match(op))}

    def _match(self, op: ops.ReduceOp) -> tuple[ops.ReadOp, SSAValue, SSAValue] | None:
        """The padded read, the factor that it gives, and the other factor."""
        if not is_contraction(op, self.axes_of) or guarded_term(op)[0] or ops.has_effects(op):
            return None
        factors = operands_if(op.yielded[0], "mulf", "muli")
        for padded, other in itertools.permutations(factors, 2):
            leaves = [source for source in slice_of(padded, op) if isinstance(source, ops.ReadOp)]
            if len(leaves) == 1 and leaves[0].guards and self._pays(op, leaves[0], padded, other):
                return leaves[0], padded, other
        return None

    def _pays(self, op: ops.ReduceOp, read: ops.ReadOp, padded: SSAValue, other: SSAValue) -> bool:
        guarded = {axis for guard in read.guards for axis in guard.variables}
        taps, rows = guarded.intersection(op.variables), [a for a in op.variables if a not in guarded and a.hi > 0]
        model, value = self.target.model, filled(read, self.axes_of)[0]
        users = set(slice_of(padded, op)) - set(slice_of(value, op))
        others = [x for user in users for x in user.operands if x is not value and x.owner not in users]
        return (
            all(len(guard.variables & taps) == 1 for guard in read.guards)
            and guarded <= {*enclosing_axes(op), *op.variables}
            and not any(axis.last.terms for axis in guarded)
            and read.parent is op.body
            and volume(map(extent_of, rows)) >= model.fewest_skipped_terms
            # Masks along the lanes would stay in the hot loop, and there a padded copy is better.
            and any(stride(read.offset, axis) == read.array.type.itemsize for axis in rows)
            and reuse_of_read(read) >= model.reuse_to_copy
            # The sums outside are tables over the taps, and over any guarded axis that the other factor follows.
            and all(axis.hi < model.most_skipped_taps for axis in taps | (self.axes_of[other] & guarded))
            and can_stage(other, self.axes_of[other])
            and not any(self.axes_of.get(x, True) for x in others)
            and (self._is_constant(other, op) or reuse_of(op, self.axes_of[other]) >= model.reuse_to_skip)
        )

    def _is_constant(self, factor: SSAValue, op: ops.ReduceOp) -> bool:
        return all(read.buffer in self.constants for read in slice_of(factor, op) if isinstance(read, ops.ReadOp))

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        if op not in self.padded:
            return super().visit_reduce(op)
        read, padded, other = self.padded[op]
        b, combiner, zero = self.b, op.combiner, self.b.constant(0, op.result.type)
        value, outside = filled(read, self.axes_of)

        def inside_term(axes: list[Index]) -> SSAValue:
            (term,) = self.enter(op, axes)
            return b.apply("select", b.test(self.guards(read)), term, zero)

        anywhere = {axis: axis.first for axis in op.variables}
        fill = b.constant(0, value.type) if outside is None else self.recompute(outside, anywhere, op)
        self.replaced[value] = lambda: fill
        padding = self.recompute(padded, anywhere, op)
        del self.replaced[value]

        # An integer fill is taken out of the sum, since it may be a run-time scalar. For floats that is not exact.
        def outside_term(at: dict[Var, Index]) -> SSAValue:
            weight = self.recompute(other, at, op)
            return weight if combiner == "addi" else b.apply("mulf", padding, weight)

        sums = BorderSums(self, op, read.guards)
        rest = sums.outside(lambda at: sums.over(sums.rows, at, outside_term))
        rest = b.apply("muli", padding, rest) if combiner == "addi" else rest
        if value is not read.result:
            self.replaced[value] = lambda: self.values[read.result]
        return b.apply(combiner, rest, b.reduce(combiner, op.plans, self.all_indices(op.extents), inside_term))


@dataclass(frozen=True)
class SkipBorders(KernelPass):
    name = "skip-borders"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        if not any(read.guards for read in walk(kernel, ops.ReadOp)):
            return None
        skipper = _Skipper(kernel)
        return skipper.run() if skipper.padded else None
