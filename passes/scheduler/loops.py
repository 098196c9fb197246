"""Chooses the order of the loops, their cache blocks, and those that threads share."""

from __future__ import annotations

import math

from lanewise.ir.index import Var
from lanewise.passes.scheduler.nest import Nest, ceil, extent, is_static

# Enough pieces for the cores of a large machine to get even shares.
_TASKS = 256
# Fewer cycles than this are done before another thread could start.
_WORTH_THREADS = 12_000


def order_by_strides(nest: Nest) -> None:
    """The axis with the shortest strides goes innermost. Busy accesses count most, and stores more than loads."""
    weighted = [(each.iterations * (1.5 if a.stores else 1), a) for each in nest.walk() for a in each.body.accesses]

    def distance(axis: Var) -> float:
        seen = [(weight * math.sqrt(a.footprint), a.strides[axis]) for weight, a in weighted if a.strides.get(axis)]
        total = sum(weight for weight, _ in seen)
        return sum(weight * math.log2(abs(step)) for weight, step in seen) / total if total else math.inf

    _reorder(nest, sorted(nest.axes, key=lambda axis: -distance(axis)))


def _reorder(nest: Nest, order: list[Var]) -> None:
    """Axes of one iteration stay where they are."""
    moved = iter(order)
    nest.plans = {axis: nest.plans[axis] for axis in (next(moved) if a in order else a for a in nest.plans)}


def block_for_cache(nest: Nest) -> None:
    """Keeps what a contraction reads again in the second cache, by sweeping the other axes once for each block."""
    hot = max((inner for inner in nest.children if inner.contracts), key=lambda inner: inner.iterations, default=None)
    moving = [axis for axis in nest.plans if axis in nest.axes and nest.steps(axis) > 1]
    if hot is None or len(moving) < 2:
        return
    inner = moving[-1]
    for access in hot.body.accesses:
        sweeping = [axis for axis in moving if axis not in access.axes]
        if inner not in access.strides or not sweeping:
            continue
        own = [axis for axis in moving[moving.index(sweeping[0]) :] if axis in access.strides]
        outside = math.prod(extent(axis) for axis in nest.axes if axis in access.strides and axis not in own)
        kept, room = access.footprint // outside, nest.facts.target.l2 // 4
        if kept > room:
            axis = own[0]
            tiles = max(nest.steps(axis) * room // kept, 1)
            if tiles == 1:
                order = [other for other in moving if other is not axis]
                order.insert(order.index(sweeping[0]), axis)
                _reorder(nest, order)
            else:
                tiles = ceil(nest.steps(axis), ceil(nest.steps(axis), tiles))
                nest.choose(axis, blocks=(tiles * nest.plans[axis].tile,))
            return


def share_among_threads(nest: Nest) -> None:
    every = [axis for each in nest.walk() for axis in each.axes]
    cycles = sum(each.iterations * max(each.body.cycles, 2) for each in nest.walk())
    lanes = max(plan.lanes for each in nest.walk() for plan in each.plans.values())
    if nest.reduces or (all(map(is_static, every)) and cycles / lanes < _WORTH_THREADS):
        return
    tasks, last = 1, None
    for axis in nest.plans:
        if tasks < _TASKS and (axis in nest.axes and (nest.steps(axis) > 1 or not is_static(axis))):
            tasks, last = tasks * (nest.steps(axis) if is_static(axis) else 1), axis
    if last is not None:
        nest.choose(last, parallel=True)
