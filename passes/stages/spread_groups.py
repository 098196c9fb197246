"""Spreads what a group of neighbours shares into a table, so that a hot loop along them is not cut into groups.

In `for p: for c < 320: y[p, c] = x[p, c] - mean[c // 10]`, `apply-layouts` would split `c` by 10, which wastes lanes.
An earlier loop `spread[c] = mean[c // 10]` takes the division instead.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.index import ZERO, Compound, Index, Var, product
from lanewise.ir.plan import AxisPlan
from lanewise.ir.signature import Array
from lanewise.passes.core.analysis import dependence, enclosing_axes, extent_of, follows_data, stride, volume
from lanewise.passes.core.empty_loops import EmptyLoops
from lanewise.passes.core.rebuild import KernelPass, walk
from lanewise.passes.core.staging import Staging, can_stage, statement_of


def _group_sizes(access: ops.AccessOp, axis: Var) -> set[int]:
    atoms = (atom for index in access.position for atom in index.terms)
    divisions = (atom for atom in atoms if isinstance(atom, Compound) and atom.kind in ("//", "%"))
    return {atom.right.static or 1 for atom in divisions if atom.left.variable is axis}


class _Spreader(Staging):
    def __init__(self, kernel: ops.KernelOp, divided: dict[Var, list[ops.AccessOp]]) -> None:
        super().__init__(kernel)
        self.axes_of, self.empty_loops = dependence(kernel), EmptyLoops(kernel)
        self.spread = {read: axis for axis, reads in divided.items() if self._pays(axis, reads) for read in reads}

    def _runs(self, access: ops.AccessOp) -> int:
        return volume(map(extent_of, self.axes_of[access.value] if access.results else enclosing_axes(access)))

    def _pays(self, axis: Var, reads: list[ops.AccessOp]) -> bool:
        """Whether the accesses that divide the axis are a small part of a job that runs along it."""
        hot = max(walk(statement_of(reads[0]), ops.AccessOp), key=self._runs)
        layout, sizes = hot.array.type, {size for read in reads for size in _group_sizes(read, axis)}
        return (
            not layout.blocks
            and stride(hot.offset, axis) == layout.itemsize
            and any(size * layout.itemsize % self.target.vector_bytes for size in sizes)
            and self._runs(hot) >= self.target.model.reuse_to_copy * sum(map(self._runs, reads))
            and all(map(self._can_move, reads))
        )

    def _can_move(self, read: ops.AccessOp) -> bool:
        if not isinstance(read, ops.ReadOp) or follows_data(read) or self.empty_loops.guards(read):
            return False
        axes = self.axes_of[read.result]
        return can_stage(read.result, axes) and all(extent_of(axis).lo >= 0 for axis in axes)

    def prepare(self, statement: ops.BandOp) -> None:
        for read, along in self.spread.items():
            if statement.is_ancestor(read):
                self._spread(read, sorted(self.axes_of[read.value], key=lambda axis: (axis is along, axis.serial)))

    def _spread(self, read: ops.AccessOp, axes: list[Var]) -> None:
        """The table is flat, so that `fuse` finds no axis along which to join the two loops again."""
        extents = self.all_indices(map(extent_of, axes))
        table = self.b.alloc(Array("spread", ArrayType.dense(read.array.type.dtype, [product(extents)])))

        def place(indices: Sequence[Index]) -> list[Index]:
            return [sum((index * product(extents[at + 1 :]) for at, index in enumerate(indices)), ZERO)]

        def fill(indices: list[Index]) -> None:
            self.b.write(table, place(indices), self.recompute(read.value, dict(zip(axes, indices))))

        self.b.loop([AxisPlan(axis.name) for axis in axes], extents, fill)
        self.replaced[read.value] = lambda: self.b.read(table, place([self.indices[axis] for axis in axes]))


@dataclass(frozen=True)
class SpreadGroups(KernelPass):
    name = "spread-groups"

    def rewrite(self, kernel: ops.KernelOp) -> Builder | None:
        divided: dict[Var, list[ops.AccessOp]] = {}
        for loop in walk(kernel, ops.LoopOp):
            for access, axis in itertools.product(walk(loop, ops.ReadOp | ops.WriteOp), loop.variables):
                if _group_sizes(access, axis):
                    divided.setdefault(axis, []).append(access)
        spreader = _Spreader(kernel, divided) if divided else None
        return spreader.run() if spreader and spreader.spread else None
