"""Spells out what a program leaves to its loops being empty, so that later passes need not think of it.

They multiply extents, so none may be negative. They also move a read out of the loops that it does not mention, so
it must be inside its array even when those do not run: `for i < n: x[n - 1]` needs the guard `n >= 1`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from lanewise.ir.dialect import ops
from lanewise.ir.index import Index, Var, maximum
from lanewise.ir.index.proofs import follows
from lanewise.passes.core.analysis import enclosing_axes, extent_of, varying_in


def _axes_behind(indices: Iterable[Index]) -> set[Var]:
    """The axes in these indices, and those on which their extents depend."""
    axes = {variable for index in indices for variable in varying_in(index)}
    return axes | _axes_behind(axis.last for axis in axes) if axes else axes


def _ranges(axes: Iterable[Var]) -> list[Index]:
    return [axis.last - axis for axis in sorted(axes, key=lambda axis: axis.serial)]


class EmptyLoops:
    def __init__(self, kernel: ops.KernelOp) -> None:
        opening = itertools.takewhile(lambda op: not op.regions, kernel.body.ops)
        conditions = (op.condition.owner for op in opening if isinstance(op, ops.RequireOp))
        self._required = [guard for test in conditions if isinstance(test, ops.TestOp) for guard in test.guards]

    def extents(self, op: ops.BandOp) -> list[Index]:
        def is_natural(extent: Index) -> bool:
            return extent.lo >= 0 or follows(extent, self._required + _ranges(_axes_behind([extent])))

        return [extent if is_natural(extent) else maximum(extent, 0) for extent in op.extents]

    def guards(self, op: ops.ReadOp) -> list[Index]:
        """The bounds of the array that the read keeps to only because a loop around it is running."""
        own, around = _axes_behind(op.position), enclosing_axes(op)
        guards = [guard for guard in op.guards if _axes_behind([guard]) <= own]
        if len(guards) == len(op.guards) and all(axis in own or extent_of(axis).lo > 0 for axis in around):
            return []
        anywhere = [*guards, *self._required, *_ranges(own)]
        in_place = [*op.guards, *self._required, *_ranges(around)]
        bounds = (bound for at, extent in zip(op.position, op.array.type.shape) for bound in (at, extent - 1 - at))
        return [bound for bound in bounds if not follows(bound, anywhere) and follows(bound, in_place)]
