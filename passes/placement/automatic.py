"""Chooses the stages to inline, and those to compute in strips, by the cycles of the traffic that this saves.

Each consumer, from the last to the first, draws in its large stages for as long as that gains.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.index import Var
from lanewise.ir.target import Target
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import (
    constant_arrays,
    enclosing_axes,
    extent_of,
    is_private,
    nominal_extent,
    read_in,
    volume,
)
from lanewise.passes.core.rebuild import walk
from lanewise.passes.core.staging import statement_of
from lanewise.passes.placement.costs import (
    Estimate,
    bytes_of,
    cycles_of,
    dwarfs,
    room_of,
    shared_operands,
    traffic_cycles,
)
from lanewise.passes.placement.groups import Group, Misplaced, Statements, group_for, nesting_step
from lanewise.passes.placement.inlining import definition_of, obstacle_to_inlining, reads_of
from lanewise.passes.placement.regions import Tiling


class Placement(NamedTuple):
    stages: list[SSAValue]
    axis: Var
    tiling: Tiling
    steps_per_task: int
    gain: float


def left_whole(kernel: ops.KernelOp, chosen: Sequence[Placement]) -> list[ops.AllocOp]:
    local = {buffer for each in chosen for buffer in each.tiling.group.local}
    return [op for op in walk(kernel, ops.AllocOp) if not is_private(op.result) and op.result not in local]


def worth_inlining(kernel: ops.KernelOp, chosen: Sequence[Placement]) -> SSAValue | None:
    """A stage that no strips keep in cache, and whose formula costs less than its way through memory."""
    target = kernel.target
    large = [op.result for op in left_whole(kernel, chosen) if bytes_of(op.result) > target.cached_bytes]
    constants = constant_arrays(kernel) if large else set()
    for stage in large:
        if not obstacle_to_inlining(stage, constants) and (write := definition_of(stage)):
            loop, size, reads = statement_of(write), bytes_of(stage), reads_of(stage)
            elements = volume(ops.array_of(stage).type.shape)
            uses = sum(volume(map(extent_of, enclosing_axes(read))) for read in reads) / elements
            inputs, readers = sum(map(bytes_of, read_in(loop))), len({statement_of(read) for read in reads})
            again = (uses - 1) * cycles_of(loop, target) + traffic_cycles((readers - 1) * inputs, inputs, target)
            if 2 * inputs <= size and again < traffic_cycles((readers + 1) * size, size, target):
                return stage
    return None


def _bytes_at_stake(statements: Statements) -> dict[SSAValue, int]:
    """Of each stage. Even a small one brings its users into one loop, where they share the arrays that they read."""
    stages = {buffer: users for buffer, users in statements.users.items() if isinstance(buffer.owner, ops.AllocOp)}
    return {each: sum(map(bytes_of, {each, *shared_operands(statements, users)})) for each, users in stages.items()}


def chosen_placements(kernel: ops.KernelOp, products: Container[str]) -> list[Placement]:
    """Those of the `products` that may outgrow the cache keep their register tiles only in strips."""
    target = kernel.target
    stages, least = left_whole(kernel, ()), target.model.unplaced_l2s * target.l2
    needed = {op.result for op in stages if op.label in products and op.array.type.nbytes.hi > target.cached_bytes}
    arrays = (*stages, *walk(kernel, ops.ArgumentOp))
    if not stages or (not needed and sum(bytes_of(op.result) for op in arrays) <= least):
        return []
    constants = constant_arrays(kernel)
    chosen: list[Placement] = []
    for body in ops.statement_bodies(kernel):
        if body.first_op is None or ops.RangeOp.shares(body.first_op):
            continue
        statements = Statements(body, constants)
        stakes = _bytes_at_stake(statements) | dict.fromkeys(needed, 2 * int(least))
        if sum(stakes.values()) <= least:
            continue
        end = len(statements.ops)
        for number, op in reversed(list(enumerate(statements.ops))):
            is_free = number < end and isinstance(op, ops.LoopOp | ops.ReduceOp)
            if is_free and (found := _Search(statements, stakes, needed, op, end, target).best()):
                tiling = Tiling(found.tiling.group, found.tiling.step, found.steps_per_task)
                chosen.insert(0, found._replace(tiling=tiling))
                end = statements.number[tiling.group.members[0]]
    return chosen


class _Search:
    """For one consumer. The statements from number `end` on are taken."""

    def __init__(
        self,
        statements: Statements,
        stakes: dict[SSAValue, int],
        needed: set[SSAValue],
        consumer: Any,
        end: int,
        target: Target,
    ) -> None:
        self.statements, self.consumer, self.end, self.target = statements, consumer, end, target
        self.stakes, self.model, self.cycles = stakes, target.model, cache(partial(cycles_of, target=target))
        self.needed = needed
        bands = [consumer, *(op for op in consumer.body.ops if isinstance(op, ops.ReduceOp))]
        offsets = [write.offset for write in statements.writes(consumer)[:1]]
        self.axes = [axis for band in bands for axis in band.variables if axis.hi > 0]
        self.axes.sort(key=lambda axis: -sum(nesting_step(consumer, offset, axis) for offset in offsets))

    def best(self) -> Placement | None:
        """A stage may lose by itself and gain with those before it, so the chain goes on past a small loss."""
        chain: Placement | None = None
        best: Placement | None = None
        tried: set[SSAValue] = set()
        members: Sequence[Operation] = [self.consumer]
        while len(tried) < budgets.MOST_PLACED_STAGES and (stage := self._next_stage(members, tried)):
            tried.add(stage)
            if (chain and stage in chain.tiling.group.local) or self._shrinks_another(stage, members):
                continue
            if not (longer := self._grown(chain, stage)):
                continue
            most = best.gain if best else 0
            if longer.gain + traffic_cycles(2 * bytes_of(stage), bytes_of(stage), self.target) > most:
                chain, members = longer, longer.tiling.group.members
                best = longer if longer.gain > most else best
        again = self._at_best_axis(best.stages) if best and len(best.stages) > 1 else None
        return again if again and best and again.gain > best.gain else best

    def _shrinks_another(self, stage: SSAValue, members: Sequence[Operation]) -> bool:
        """Whether a far larger stage is read on the way to it. That one's own readers should choose its strips."""
        statements, model = self.statements, self.model
        between = statements.ops[statements.number[statements.writers(stage)[0]] : statements.number[members[0]]]
        read = {read.buffer for op in between for read in statements.reads(op) if read.buffer in self.stakes}
        large = (each for each in read if room_of(each, model.dynamic_growth) > model.l3_share_bytes)
        return any(dwarfs(each, stage, model) for each in large)

    def _next_stage(self, members: Sequence[Operation], tried: set[SSAValue]) -> SSAValue | None:
        """The one that is made last, of the large ones that the members read."""
        statements = self.statements
        read = dict.fromkeys(read.buffer for op in members for read in statements.reads(op) if read.buffer not in tried)
        large = (each for each in read if self.stakes.get(each, 0) >= self.model.placed_stage_l2s * self.target.l2)
        legal = [each for each in large if not statements.obstacle_to_placing(each) and statements.writers(each)]
        return max(legal, key=lambda each: statements.number[statements.writers(each)[-1]], default=None)

    def _grown(self, found: Placement | None, stage: SSAValue) -> Placement | None:
        stages = [stage, *(found.stages if found else ())]
        if found and (group := self._group(stages, found.axis)):
            step = found.tiling.step
            same = self._at_best_step(stages, found.axis, group, dict.fromkeys((step, max(step // 2, 1))))
            if same and same.gain > found.gain:
                return same
        return self._at_best_axis(stages)

    def _group(self, stages: list[SSAValue], axis: Var) -> Group | None:
        try:
            group = group_for(self.statements, stages, axis)
        except Misplaced:
            return None
        is_free = self.statements.number[group.members[-1]] < self.end
        return group if is_free and len(group.members) <= budgets.MOST_FUSED_STATEMENTS else None

    def _at_best_axis(self, stages: list[SSAValue]) -> Placement | None:
        best: Placement | None = None
        for axis in self.axes:
            group = self._group(stages, axis)
            found = group and self._at_best_step(stages, axis, group, self._steps(axis))
            if found and (best is None or found.gain > best.gain):
                best = found
                if found.gain > 0 and found.tiling.step > 1:
                    break  # The inner axes would only give smaller tiles.
        return best

    def _steps(self, axis: Var) -> Iterator[int]:
        """Rising. Near each of the usual sizes, one that divides the axis spares a ragged strip."""
        extent = extent_of(axis)
        length, last = nominal_extent(extent), 0
        longest = self.model.longest_dynamic_strip if len(self.axes) > 1 else length
        for usual in self.model.strip_sizes:
            unit = math.gcd(usual, 8)
            near = (usual + sign * away for away in range(0, min(usual // 4, 64) + 1, unit) for sign in (1, -1))
            whole = (size for size in (*near, usual * 4 // 3 // unit * unit) if length % size == 0)
            step = usual if extent.terms else min(next(whole, usual), length)
            if last < step <= (longest if extent.terms else max(length, 1)):
                yield (last := step)

    def _at_best_step(self, stages: list[SSAValue], axis: Var, group: Group, steps: Iterable[int]) -> Placement | None:
        best: Placement | None = None
        losses = 0
        saved = sum(
            self.cycles(op) for each in self.needed.intersection(group.local) for op in self.statements.writers(each)
        )
        for step in steps:
            try:
                estimate = Estimate(Tiling(group, step, 2), self.target, self.cycles)
            except Misplaced:
                return best
            steps_per_task = estimate.steps_per_task()
            if steps_per_task is None:
                break
            gain = estimate.gain(steps_per_task) + saved * self.model.untiled_slowdown
            if best is None or gain > best.gain:
                best = Placement(stages, axis, estimate.tiling, steps_per_task, gain)
                losses = 0
            elif (losses := losses + 1) > 2:
                break
        return best
