"""The loops that one axis becomes: one for each size of block, then one over its tiles."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from lanewise.ir.index import ZERO, Index, ceil_divide, minimum
from lanewise.ir.plan import AxisPlan


@dataclass(frozen=True)
class Level:
    """One loop over an axis, which has `trips` steps in all. The level above covers `group` of them at a time."""

    axis: int
    name: str
    trips: Index
    group: int | None

    def bounds(self, above: Index) -> tuple[Index, Index]:
        if self.group is None:
            return ZERO, self.trips
        return above * self.group, minimum((above + 1) * self.group, self.trips)

    @property
    def most_trips(self) -> Index:
        return self.trips if self.group is None else minimum(self.group, self.trips)


def tiles_per_step(plan: AxisPlan) -> list[int]:
    """For each level, outermost first. A block is a whole number of those inside it."""
    sizes = [1]
    for size in reversed(plan.blocks):
        sizes.insert(0, max(size // plan.tile // sizes[0], 1) * sizes[0])
    return sizes


def levels_of(axis: int, plan: AxisPlan, extent: Index) -> list[Level]:
    sizes = tiles_per_step(plan)
    names = [*(f"{plan.name}/{size}" for size in plan.blocks), plan.name]
    groups = [None, *(outer // inner for outer, inner in itertools.pairwise(sizes))]
    return [Level(axis, n, ceil_divide(extent, size * plan.tile), g) for n, size, g in zip(names, sizes, groups)]


def live_copies(count: int, spacing: int, extent: Index) -> int:
    """Copies that would lie wholly past the extent are left out."""
    return max(min(count, -(-extent.hi // spacing)), 1)
