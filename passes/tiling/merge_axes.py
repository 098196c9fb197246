"""Joins axes that step through memory as one: `for i < 8: for j < 5: x[5 * i + j]` becomes `for m < 40: x[m]`."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.index import ZERO, Index, Var, product
from lanewise.ir.plan import AxisPlan
from lanewise.passes.core.analysis import constant_arrays, extent_of
from lanewise.passes.core.editing import Editor, Unchanged, replace
from lanewise.passes.core.rebuild import KernelPass, Rebuilder, walk


def _steps_as_one(index: Index, outer: Var, inner: Var) -> bool:
    outer_step, inner_step = index.step(outer), index.step(inner)
    if outer_step is None or inner_step is None or {outer, inner} & (outer_step.variables | inner_step.variables):
        return False
    return outer_step == inner_step * extent_of(inner)


class _Merger(Rebuilder):
    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self.constants = set() if kernel.target.is_gpu else constant_arrays(kernel)
        self.loose: set[Var] = set()  # The last axes of the runs that some constant does not step through as one.

    def _is_constant_load(self, op: Operation) -> bool:
        return isinstance(op, ops.LoadOp) and op.buffer in self.constants

    def _chains(self, op: ops.BandOp) -> list[list[Var]]:
        """The axes in runs, outer first, that each become one axis."""
        chains = [[axis] for axis in op.variables]
        if len(chains) == 1 or any(axis in extent.variables for extent in op.extents for axis in op.variables):
            return chains
        uses = [(index, user) for user in walk(op, ops.Op) for index in user.expressions]
        every = {index for index, _ in uses}
        # A constant will be packed in whatever order the reduction takes, so it need not hold up short axes.
        binding = {index for index, user in uses if not self._is_constant_load(user)}
        for outer, inner in itertools.permutations([axis for axis in op.variables if axis.hi > 0], 2):
            head = next((chain for chain in chains if chain[-1] is outer), None)
            tail = next((chain for chain in chains if chain[0] is inner), None)
            if head is None or tail is None or head is tail:
                continue
            short = isinstance(op, ops.ReduceOp) and inner.hi < self.target.model.short_merged_extent
            loose = short and any(index.step(inner) not in (None, ZERO) for index in binding)
            # Nor may its packed form repeat an element, as a group's scale would be for each member.
            loose = loose and all((outer in i.variables) == (inner in i.variables) for i in every - binding)
            exact = all(_steps_as_one(index, outer, inner) for index in every)
            static = not any(axis.last.terms for axis in (*head, *tail))
            loose = loose and static and all(_steps_as_one(index, outer, inner) for index in binding)
            if loose or (exact and (static or self.loose.isdisjoint((head[-1], tail[-1])))):
                if not exact or head[-1] in self.loose:
                    self.loose.add(tail[-1])
                chains.remove(head)
                tail[:0] = head
        return chains

    def _merged(self, op: ops.BandOp) -> tuple[list[AxisPlan], list[Index], list[list[Var]]]:
        chains = self._chains(op)
        plans = dict(zip(op.variables, op.plans))
        names = [plans[run[0]] if len(run) == 1 else AxisPlan("*".join(axis.name for axis in run)) for run in chains]
        return names, [self.index(product(map(extent_of, chain))) for chain in chains], chains

    def _enter(self, op: ops.BandOp, chains: list[list[Var]], merged: list[Index]) -> list[SSAValue]:
        indices: dict[Var, Index] = {}
        for chain, index in zip(chains, merged):
            for axis in reversed(chain[1:]):
                # The quotient and remainder cancel again in each index that steps as one.
                size = extent_of(axis)
                indices[axis], index = (index % size, index // size) if chain[-1] in self.loose else (index, ZERO)
            indices[chain[0]] = index
        return list(self.enter(op, [indices[axis] for axis in op.variables]))

    def visit_loop(self, op: ops.LoopOp) -> None:
        plans, extents, chains = self._merged(op)

        def body(axes: list[Index]) -> None:
            self._enter(op, chains, axes)

        self.b.loop(plans, extents, body)

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        plans, extents, chains = self._merged(op)
        return self.b.reduce(op.combiner, plans, extents, lambda axes: self._enter(op, chains, axes)[0])


def merged_in_place(kernel: ops.KernelOp, loops: list[ops.LoopOp]) -> None:
    """Replaces these unplanned nests."""
    merger = _Merger(kernel)
    for loop in loops:
        merger.b, merger.values = Editor(loop), Unchanged()
        merger.visit(loop)
        replace(loop)


@dataclass(frozen=True)
class MergeAxes(KernelPass):
    name = "merge-axes"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        return _Merger(kernel).run() if any(len(band.plans) > 1 for band in walk(kernel, ops.BandOp)) else None
