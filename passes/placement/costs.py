"""What a tiling saves in traffic, and costs in repeated work, for typical sizes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from lanewise.ir.caching import cached_property
from lanewise.ir.dialect import ops
from lanewise.ir.index import Index
from lanewise.ir.machine_model import PAGE, MachineModel
from lanewise.ir.target import Target
from lanewise.passes.core.analysis import extent_of, nominal_extent, volume
from lanewise.passes.core.costs import arithmetic_cycles
from lanewise.passes.placement.groups import Statements
from lanewise.passes.placement.regions import Span, Tiling


def traffic_cycles(size: float, footprint: float, target: Target) -> float:
    """To move `size` bytes of a working set of `footprint`. A cache loses its hits gradually as that grows."""
    model = target.model
    sizes = target.l1 / 2, target.l2 / 2, target.cached_bytes, 2 * max(model.l3_share_bytes, target.cached_bytes)
    rates = np.reciprocal([*model.bytes_per_cycle, model.memory_bytes_per_cycle], dtype=float)
    return size * float(np.interp(math.log2(max(footprint, 1)), np.log2(sizes), rates))


def cycles_of(op: Operation, target: Target) -> float:
    """Of a statement on 32-bit lanes, with its operands in L1."""
    if not op.regions:
        access = target.model.least_access_cycles * isinstance(op, ops.AccessOp)
        return (access + arithmetic_cycles(op, target.model)) * target.model.issue_share / (target.vector_bytes / 4)
    trips = volume(op.extents) if isinstance(op, ops.BandOp) else 1
    return trips * sum(cycles_of(inner, target) for inner in op.regions[0].block.ops)


def bytes_of(buffer: SSAValue) -> int:
    layout = ops.array_of(buffer).type
    return volume(layout.shape) * layout.itemsize


def _dynamic_extents(buffer: SSAValue) -> int:
    return sum(bool(extent.terms) for extent in ops.array_of(buffer).type.shape)


def room_of(buffer: SSAValue, growth: int) -> int:
    return bytes_of(buffer) * (growth if _dynamic_extents(buffer) > 1 else 1)


def dwarfs(stage: SSAValue, other: SSAValue, model: MachineModel) -> bool:
    growth = model.dynamic_growth if _dynamic_extents(stage) > _dynamic_extents(other) else 1
    return room_of(stage, growth) >= model.dwarfing_ratio * bytes_of(other)


def shared_operands(statements: Statements, members: Iterable[Operation]) -> dict[SSAValue, int]:
    """The arrays that several of these statements read, with the number of those after the first."""
    readers = Counter(each for op in members for each in dict.fromkeys(read.buffer for read in statements.reads(op)))
    return {buffer: count - 1 for buffer, count in readers.items() if count > 1}


class _Operand(NamedTuple):
    """An array from outside the group, of which a tile reads `size` bytes.

    The part is `is_reused` if another tile reads it too, and `is_shared` if all strips of a task do.
    """

    size: int
    whole: int
    is_shared: bool
    is_reused: bool
    is_constant: bool
    rereads: int  # By later members, of what only this tile uses.


class Estimate:
    """`known_cycles` is `cycles_of` for the target, which a search remembers from one tiling to the next."""

    def __init__(self, tiling: Tiling, target: Target, known_cycles: Callable[[Operation], float]) -> None:
        self._known_cycles = known_cycles
        self.tiling, self.group, self.target, self.model = tiling, tiling.group, target, target.model
        self.statements = tiling.group.statements
        *outer, self.strips = (max(nominal_extent(count), 1) for count in tiling.counts)
        self.outer = math.prod(outer)

    def _length(self, span: Span, extent: Index) -> int:
        width = self.tiling.width(span)
        return max(min(nominal_extent(each) for each in (extent, extent if width is None else width)), 1)

    @cached_property
    def local_bytes(self) -> int:
        return sum(self._room(buffer, [each.size for each in kept]) for buffer, kept in self.tiling.kept.items())

    def _room(self, buffer: SSAValue, shape: Sequence[Index]) -> int:
        """Scratch that grows with several run-time extents at once may be far larger than is typical."""
        growth = self.model.dynamic_growth if sum(bool(extent.terms) for extent in shape) > 1 else 1
        return volume(shape) * ops.array_of(buffer).type.itemsize * growth

    @cached_property
    def _arrays(self) -> dict[SSAValue, ops.AccessOp]:
        """One access to each array from outside the group."""
        accesses = (access for op in self.group.members for access in self.statements.extremes(op))
        return {access.buffer: access for access in accesses if access.buffer not in self.tiling.kept}

    @cached_property
    def _outside(self) -> list[_Operand]:
        found = []
        shared = shared_operands(self.statements, self.group.members if not self._repeats_members else ())
        for buffer, read in self._arrays.items():
            layout, spans = read.array.type, [self.tiling.bounds(index) for index in read.position]
            size = layout.itemsize * math.prod(map(self._length, spans, layout.shape))
            is_shared = not any(map(self.tiling.follows_strips, spans))
            is_constant = buffer in self.statements.constants
            followed = {variable for span in spans for variable in span.variables}
            is_reused = not all(index.variables <= followed for index in self.tiling.tile)
            rereads = 0 if is_reused or self._run_bytes(read) < PAGE else shared.get(buffer, 0)
            found += (
                [_Operand(size, bytes_of(buffer), is_shared, is_reused, is_constant, rereads)] if read.results else []
            )
        return found

    @property
    def _repeats_members(self) -> bool:
        """Whether every strip would run some member whole, and so read more than the strip's own share."""
        return self.strips > 1 and bool(self._once)

    @cached_property
    def footprint(self) -> int:
        return self.local_bytes + sum(
            each.size for each in self._outside if each.rereads or (each.is_shared and self.outer * self.strips > 1)
        )

    def _from_memory(self, size: float) -> float:
        return size / self.model.memory_bytes_per_cycle

    def _runs(self, member: ops.BandOp, steps: int) -> float:
        """How many times over the tiles run a member, with tasks of so many steps."""
        if member in self.group.exact:
            return 1
        tiling, tasks = self.tiling, self.strips / steps
        runs = self.outer * (self.strips if member not in self._once else tasks)
        for axis in member.variables:
            if span := tiling.spans.get(axis):
                extent = max(nominal_extent(extent_of(axis)), 1)
                length: float = self._length(span, extent_of(axis)) - tiling.overlaps.get(axis, 0) * (1 - 1 / steps)
                runs *= length / extent
        return max(runs, 1)

    @cached_property
    def _once(self) -> list[ops.BandOp]:
        return self.tiling.same_in_every_strip()

    @cached_property
    def _cycles(self) -> dict[ops.BandOp, float]:
        return {member: self._known_cycles(member) for member in self.group.members}

    def _repeated_cycles(self, steps: int) -> float:
        """What each task does again: halos, operands that it packs for itself, and partial results."""
        repeated = sum(cycles * (self._runs(member, steps) - 1) for member, cycles in self._cycles.items())
        tasks = self.outer * self.strips / steps
        for member, reductions in self.group.summed.items():
            size: float = 4 * len(reductions) * (volume(member.extents) if isinstance(member, ops.LoopOp) else 1)
            parts = [not {*alike}.isdisjoint(reductions[0].variables) for alike in self.group.axes]
            counts = [*map(nominal_extent, self.tiling.counts[:-1]), self.strips / steps]
            size *= math.prod(count for count, is_summed in zip(counts, parts) if is_summed)
            repeated += traffic_cycles(2 * size, size, self.target)
            repeated += traffic_cycles(2 * size * (steps - 1) * parts[-1], self.footprint + size / tasks, self.target)
        varying = sum(each.size for each in self._outside if each.is_shared and each.size < each.whole)
        return repeated + self._from_memory(varying * (tasks - self.outer))

    def steps_per_task(self) -> int | None:
        """The fewest that make the repeated work small, while threads have enough tasks. None if they cannot."""
        total = sum(self._cycles.values())
        if self.outer * self.strips < min(self.model.fewest_tasks, total / self.model.cycles_per_thread / 2):
            return None
        certain = math.prod(max(count.lo, 1) for count in self.tiling.counts[:-1])  # A run-time batch may be 1.
        most = max(self.strips // -(-self.model.fewest_placed_tasks // certain), 1)
        # Each task of a sum along the strips keeps a partial result, so more of them would take more memory.
        steps, least = most if self.group.summed else 1, self._repeated_cycles(most)
        while steps < most and self._repeated_cycles(steps) - least > self.model.repeated_work_share * total:
            steps *= 2
        return -(-self.strips // -(-self.strips // min(steps, most)))

    def gain(self, steps: int) -> float:
        target, tiles = self.target, self.outer * self.strips
        moved = sum(bytes_of(buffer) * len(self.statements.users[buffer]) for buffer in self.group.local)
        stages = [self._room(buffer, ops.array_of(buffer).type.shape) for buffer in self.group.local]
        moved += sum(each.whole * each.rereads for each in self._outside)
        reread = sum(each.whole for each in self._outside if each.rereads)
        before = traffic_cycles(moved, sum(stages) + reread, target) + self._worth_of_memory(stages)
        after = traffic_cycles(moved, self.footprint, target) + self._reloading_cycles()
        if self.local_bytes > self.model.largest_strip_l3s * self.model.l3_share_bytes:
            after += moved / self.model.fresh_bytes_per_cycle
        overhead = tiles * len(self.group.members) * self.model.strip_cycles + self._short_row_cycles()
        # Of two tilings that gain about as much, the one with more tasks suits more cores.
        idle = self.model.repeated_work_share * sum(self._cycles.values()) * (tiles < self.model.fewest_placed_tasks)
        return before - after - overhead - idle - self._repeated_cycles(steps) / self.model.issue_share

    def _worth_of_memory(self, stages: Sequence[int]) -> float:
        """Fresh pages take time to fault in. A stage that might not fit at all is worth slower strips to avoid."""
        kept, scarce = self.model.kept_scratch_bytes, self.model.scarce_scratch_bytes
        if not self.local_bytes <= kept < sum(stages):
            return 0
        return sum(size * max(size / scarce, 1) for size in stages) / self.model.fresh_bytes_per_cycle

    def _reloading_cycles(self) -> float:
        """An operand that several tiles use is fetched for each."""
        tiles, cycles = self.outer * self.strips, 0.0
        for operand in self._outside:
            # The stages pass through L2 between two of its uses.
            footprint = self.footprint + (0 if operand.is_shared else operand.whole) + self.target.l2
            again = max(operand.size * tiles - operand.whole, 0) if operand.is_reused else 0
            share = self.model.constant_reload_share if operand.is_constant else 1
            cycles += share * traffic_cycles(again, footprint, self.target)
            if operand.is_constant and operand.size < operand.whole:  # It would be packed in each call.
                cycles += self._from_memory(2 * operand.size * tiles)
        return cycles

    def _run_bytes(self, access: ops.AccessOp) -> float:
        """What a tile takes of the array's contiguous axis, or infinity if it takes all."""
        layout = access.array.type
        for index, extent, step in zip(access.position, layout.shape, layout.strides):
            length = self._length(self.tiling.bounds(index), extent) if step == layout.itemsize else math.inf
            if length < nominal_extent(extent):
                return length * layout.itemsize
        return math.inf

    def _short_row_cycles(self) -> float:
        """Strips that cut the contiguous axis of an array leave it short runs, which waste lanes and cache lines."""
        runs = sum(bytes_of(buffer) / self._run_bytes(access) for buffer, access in self._arrays.items())
        return self._from_memory(runs * self.model.shortest_run_bytes)
