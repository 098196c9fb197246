"""Joins the statements that work on the same rows, where one launch is then quicker than several."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.index import product
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import extent_of
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.gpu import geometry, tiling
from lanewise.passes.gpu.host_steps import keep_off_the_host
from lanewise.passes.placement import fuse


def _pays(group: fuse.Group, target: Target) -> bool:
    """A fused row belongs to one team. So none may need more items than that, and all must lie the same way."""
    shared, directions, reduces = set().union(*group.shared), set(), False
    rows = product(extent_of(next(iter(axes))) for axes in group.shared)
    for loop in group.loops:
        own = [axis for axis in loop.variables if axis not in shared and axis.hi > 0]
        direct = [] if own else [op for op in loop.body.ops if isinstance(op, ops.ReduceOp)]
        if any(tiling.is_worth_sharing(op) for op in walk(loop, ops.ReduceOp) if op not in direct):
            return False
        reduces = reduces or bool(direct)
        for band, axes in [(loop, own)] if own else [(op, list(op.variables)) for op in direct]:
            distance = geometry.distances(band, (*loop.variables, *axes))
            across = [axis for axis in loop.variables if axis in shared]
            along_rows = geometry.nearest(axes, distance) < geometry.nearest(across, distance)
            length = product(geometry.largest(extent_of(axis)) for axis in axes)
            if not tiling.one_team_suffices(target, rows, length, along_rows):
                return False
            directions.add(along_rows)
    return not directions or (reduces and len(directions) == 1)


@dataclass(frozen=True)
class FuseRows(KernelPass):
    """The CPU's `fuse`, with a GPU's idea of what pays: a softmax becomes one statement, and so one launch."""

    name = "fuse-rows"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        target = kernel.target
        keep_off_the_host(kernel)
        if tiling.habits_of(target).in_turn:  # There, a fused statement would lose the columns that make its vectors.
            return None
        return fuse.fused(kernel, lambda each, wholly: fuse.groups_in(each, wholly, lambda group: _pays(group, target)))
