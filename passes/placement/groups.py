"""The statements that must run together, a tile at a time, for some stages to stay inside one loop.

A stage is a scratch array. Its writers and all its readers are members of the group, and so is any statement between
them that cannot run before them. A member that writes only the group's own scratch computes whatever the others need
of it. Any other is `exact`: each of its elements belongs to one tile, or is summed from the tiles' parts.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from xdsl.dialects.builtin import i1
from xdsl.ir import Block, Operation, SSAValue

from lanewise.ir.caching import cached_property
from lanewise.ir.dialect import ops
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import Index, Var
from lanewise.ir.machine_model import LINE
from lanewise.passes.core.analysis import (
    extent_of,
    is_private,
    memory_of,
    nominal,
    slice_of,
    stride,
    varying_in,
    within,
)
from lanewise.passes.placement.fuse import only_copies_to_arguments


class Misplaced(InvalidValue):
    """The message says why a stage cannot be computed there."""


def quoted(buffer: SSAValue) -> str:
    return repr(ops.array_of(buffer).name)


class Statements:
    """Those of the kernel or of one `lw.range`, with what each touches outside itself."""

    def __init__(self, body: Block, constants: set[SSAValue]) -> None:
        self.body, self.constants = body, constants
        self.ops = list(body.ops)
        self.number = {op: at for at, op in enumerate(self.ops)}
        self.accesses: dict[Operation, list[ops.AccessOp]] = {
            op: [access for access in within(op, ops.AccessOp) if not is_private(access.buffer)] for op in self.ops
        }
        self.users: dict[SSAValue, dict[Operation, None]] = {}
        self._extremes: dict[Operation, list[ops.AccessOp]] = {}
        self._counts: dict[SSAValue, int] = {}
        for op, accesses in self.accesses.items():
            for access in accesses:
                self.users.setdefault(access.buffer, {})[op] = None
                self._counts[access.buffer] = self._counts.get(access.buffer, 0) + 1

    @cached_property
    def _twins(self) -> set[Hashable]:
        inputs = (each for each in self.users if not self.writers(each) and not ops.array_of(each).unaliased)
        return set(map(memory_of, inputs))

    def memory(self, buffer: SSAValue) -> Hashable:
        """As `memory_of`. Two written arguments are never one, so they are alike only through an input."""
        is_own = ops.array_of(buffer).unaliased or memory_of(buffer) not in self._twins
        return buffer if is_own else memory_of(buffer)

    def extremes(self, op: Operation) -> list[ops.AccessOp]:
        """Of accesses that differ only by constants, as a stencil's do, just those that reach farthest."""
        if op not in self._extremes:
            alike: dict[Hashable, list[ops.AccessOp]] = {}
            for access in self.accesses[op]:
                moving = tuple(index - index.constant for index in access.position)
                alike.setdefault((access.buffer, type(access), moving), []).append(access)
            ends = (
                pick(same, key=lambda access, at=at: access.position[at].constant) if same[0].position else same[0]  # type: ignore[misc]
                for same in alike.values()
                for at in range(max(len(same[0].position), 1))
                for pick in (min, max)
            )
            self._extremes[op] = list(dict.fromkeys(ends))
        return self._extremes[op]

    def reads(self, op: Operation) -> list[ops.AccessOp]:
        return [access for access in self.extremes(op) if access.results]

    def writes(self, op: Operation) -> list[ops.AccessOp]:
        return [access for access in self.extremes(op) if not access.results]

    def writers(self, buffer: SSAValue) -> list[Operation]:
        return [op for op in self.users[buffer] if any(write.buffer is buffer for write in self.writes(op))]

    def obstacle_to_placing(self, buffer: SSAValue) -> str | None:
        if not isinstance(buffer.owner, ops.AllocOp):
            return f"{quoted(buffer)} is not scratch"
        if buffer in self.constants:
            return f"{quoted(buffer)} is computed from constants, once for all calls"
        if self._counts.get(buffer) != buffer.uses.get_length():
            return f"{quoted(buffer)} is used outside the lw.range that holds the axis"
        if isinstance(self.body.parent_op(), ops.RangeOp) and not self._is_filled_first(buffer):
            return f"{quoted(buffer)} keeps values from one step of its lw.range to the next"
        return None

    def _is_filled_first(self, buffer: SSAValue) -> bool:
        first = next(iter(self.users[buffer]))
        access = next(access for access in self.accesses[first] if access.buffer is buffer)
        axes = [
            index.variable if extent != 1 else None for index, extent in zip(access.position, access.array.type.shape)
        ]
        moving = [axis for axis in axes if axis]
        covers = all(
            extent == (extent_of(axis) if axis and varying_in(axis.index) else 1)
            for axis, extent in zip(axes, access.array.type.shape)
        )
        return isinstance(access, ops.WriteOp) and not access.guards and covers and len(set(moving)) == len(moving)


@dataclass(frozen=True, eq=False)
class Group:
    """Each of `axes` is one axis of the tiles, as the variables that follow it in the `exact` members.

    The last is cut into strips. `local` arrays are used by members alone.
    """

    statements: Statements
    members: tuple[ops.BandOp, ...]
    local: tuple[SSAValue, ...]
    exact: frozenset[ops.BandOp]
    axes: tuple[tuple[Var, ...], ...]
    shared: Sequence[list[ops.AccessOp]] = ()  # The accesses to each other array that members hand each other.

    @cached_property
    def summed(self) -> dict[ops.BandOp, list[ops.ReduceOp]]:
        """The reductions that run across tiles, by member."""
        tiled = {axis for alike in self.axes for axis in alike}
        found = {op: [each for each in reductions_of(op) if tiled & {*each.variables}] for op in self.members}
        return {op: reductions for op, reductions in found.items() if reductions}


def statement_of_axis(axis: Var) -> ops.BandOp:
    op = axis.value.owner.parent_op()
    while not ops.is_statement(op):
        op = op.parent_op()
    assert isinstance(op, ops.BandOp)
    return op


def reductions_of(op: ops.BandOp) -> list[ops.ReduceOp]:
    return [op] if isinstance(op, ops.ReduceOp) else [each for each in op.body.ops if isinstance(each, ops.ReduceOp)]


def _any_argument(buffer: SSAValue) -> Hashable:
    """From one statement to the next, arguments may overlap in any way."""
    return "arguments" if isinstance(buffer.owner, ops.ArgumentOp) and not buffer.owner.constant else buffer


def _clash(
    first: Iterable[ops.AccessOp], second: Sequence[ops.AccessOp], memory: Callable[[SSAValue], Hashable]
) -> ops.AccessOp | None:
    """One of the first accesses that cannot change places with one of the second."""
    touched = {memory(access.buffer) for access in second}
    written = {memory(access.buffer) for access in second if not access.results}
    return next((each for each in first if memory(each.buffer) in (written if each.results else touched)), None)


def _uses_result(op: Operation, members: Iterable[Operation]) -> bool:
    return any(op.is_ancestor(use.operation) for each in members for result in each.results for use in result.uses)


def _members(statements: Statements, chosen: set[Operation]) -> list[ops.BandOp]:
    """The chosen ones move down to the last of them, and take along what must stay behind one."""
    numbers = [statements.number[op] for op in chosen]
    members: list[ops.BandOp] = []
    moved: list[ops.AccessOp] = []
    for op in statements.ops[min(numbers) : max(numbers) + 1]:
        if _uses_result(op, members):
            raise Misplaced("a total would be read before all its terms are made")
        clash = _clash(statements.accesses[op], moved, _any_argument)
        raises = any(within(op, ops.CheckOp)) and any(_writes_argument(access) for access in moved)
        if op not in chosen and not clash and not raises:
            continue
        if not isinstance(op, ops.LoopOp | ops.ReduceOp) or _is_opaque(statements, op):
            shared = clash or next(iter(statements.accesses[op]), None)
            subject = f" uses {quoted(shared.buffer)}, and" if shared else ""
            raise Misplaced(f"a statement between the stage and its last reader{subject} cannot be cut into tiles")
        members.append(op)
        moved += statements.accesses[op]
    return members


def _writes_argument(access: ops.AccessOp) -> bool:
    return not access.results and isinstance(access.buffer.owner, ops.ArgumentOp)


def _is_opaque(statements: Statements, op: ops.BandOp) -> bool:
    has_offsets = not all(isinstance(access, ops.ReadOp | ops.WriteOp) for access in statements.accesses[op])
    return has_offsets or (isinstance(op, ops.LoopOp) and only_copies_to_arguments(op))


def _aligned(statements: Statements, members: Sequence[ops.BandOp], axis: Var) -> set[Var]:
    """The axes that run along the same dimension of an array that the members hand each other, or siblings reduce."""
    written = {write.buffer for op in members for write in statements.writes(op)}
    along: dict[Hashable, set[Var]] = {}
    for op in members:
        reduced = {each for reduction in reductions_of(op) for each in reduction.variables}
        for access in statements.accesses[op]:
            for dimension, index in enumerate(access.position):
                if index.variable and varying_in(index) and extent_of(index.variable) == extent_of(axis):
                    if access.buffer in written:
                        along.setdefault((access.buffer, dimension), set()).add(index.variable)
                    elif index.variable in reduced:
                        along.setdefault((op, access.buffer, dimension), set()).add(index.variable)
    found = {axis}
    while linked := [axes for axes in along.values() if axes & found and not axes <= found]:
        found.update(*linked)
    return found


def _followers(exact: Iterable[ops.BandOp], aligned: set[Var]) -> tuple[Var, ...] | None:
    """In each member, one axis of its loop, or else one of each reduction that has any."""
    found: list[Var] = []
    for op in exact:
        own = [axis for band in within(op, ops.BandOp) for axis in band.variables if axis in aligned]
        looped = [axis for axis in own if isinstance(op, ops.LoopOp) and axis in op.variables]
        reduced = [axes for each in reductions_of(op) if (axes := [axis for axis in own if axis in each.variables])]
        if len(looped) != 1 and (looped or not reduced or any(len(axes) > 1 for axes in reduced)):
            return None
        found += looped or [axes[0] for axes in reduced]
    return None if any(varying_in(extent_of(axis)) for axis in found) else tuple(found)


def nesting_step(consumer: ops.BandOp, offset: Index, axis: Var) -> int:
    """The larger it is, the farther out the axis is tiled. As a rule it is the stride in `offset`.

    The batch axis of a product shares no operand, so it stays outside the later axes even where it is inside in memory.
    """
    step = abs(stride(offset, axis))
    if not isinstance(consumer, ops.LoopOp) or axis not in consumer.variables or step < LINE:
        return step
    later = [each for each in consumer.variables[consumer.variables.index(axis) + 1 :] if each.hi > 0]
    factors = [read.offset.variables for each in reductions_of(consumer) for read in within(each, ops.ReadOp)]
    if any(axis not in each for each in factors) or all(each.issuperset(later) for each in factors):
        return step
    return max([step, *(nesting_step(consumer, offset, each) + 1 for each in later)])


def _axes_outside(statements: Statements, axis: Var, stages: Sequence[SSAValue]) -> list[Var]:
    """The consumer's axes that stand outside this one in memory, and along which what it takes of each stage moves."""
    consumer = statement_of_axis(axis)
    reads = [read for read in statements.reads(consumer) if read.buffer in stages or not stages]
    is_looped = isinstance(consumer, ops.LoopOp) and axis in consumer.variables
    model = next(iter(statements.writes(consumer) if is_looped else reads), None)
    if model is None:
        return []
    candidates = [each for each in (*consumer.variables, *axis.value.owner.parent_op().variables) if each.hi > 0]
    steps = {each: nesting_step(consumer, model.offset, each) for each in candidates}
    outside = [each for each in steps if steps[each] > steps.get(axis, 0) and nominal(extent_of(each)) > 0]
    if not is_looped:  # Any other than a batch axis is one along which the reduction reuses an operand.
        reads = [read for read in statements.reads(consumer) if axis in read.offset.variables]
    moving = (each for each in outside if all(each in read.offset.variables for read in reads))
    return sorted(moving, key=lambda each: -steps[each])


def group_for(statements: Statements, stages: Sequence[SSAValue], axis: Var) -> Group:
    for stage in stages:
        if obstacle := statements.obstacle_to_placing(stage):
            raise Misplaced(obstacle)
    consumer = statement_of_axis(axis)
    members = _members(statements, {consumer, *(op for stage in stages for op in statements.users[stage])})
    written = dict.fromkeys(write.buffer for op in members for write in statements.writes(op))
    inside = set(members)
    local = [each for each in written if inside >= statements.users[each].keys()]
    local = [each for each in local if not statements.obstacle_to_placing(each)]
    exact = [
        op
        for op in members
        if op is consumer or op.results or any(write.buffer not in local for write in statements.writes(op))
    ]
    strips = _followers(exact, _aligned(statements, members, axis))
    if strips is None or axis not in strips:
        raise Misplaced(
            "the statements that use it, or must run between those, do not all have one loop along that axis"
        )
    outer = (_followers(exact, _aligned(statements, members, each)) for each in _axes_outside(statements, axis, stages))
    axes: list[tuple[Var, ...]] = []
    for alike in (*outer, strips):
        if alike and (alike is strips or set(alike).isdisjoint(each for taken in (*axes, strips) for each in taken)):
            axes.append(alike)
    group = Group(statements, tuple(members), tuple(local), frozenset(exact), tuple(axes))
    for member in group.summed:
        _check_sums(group, member)
    return replace(group, shared=_shared_memory(group))


def _check_sums(group: Group, member: ops.BandOp) -> None:
    """The tiles leave partial results. The member itself runs after them all, and sees no local array."""
    reductions, statements = group.summed[member], group.statements
    tiled = {tuple(not {*alike}.isdisjoint(each.variables) for alike in group.axes) for each in reductions}
    sources = {source for each in reductions for source in slice_of(each.result, member) if source is not each}
    is_plain = not any(ops.has_effects(each) or each.result.type == i1 or each in sources for each in reductions)
    if len(tiled) > 1 or not is_plain or any(map(ops.has_effects, sources)):
        raise Misplaced("a reduction along that axis cannot be summed in parts")
    if any(
        isinstance(op, ops.AccessOp) and is_private(op.buffer)
        for each in (*reductions, *sources)
        for op in within(each)
    ):
        raise Misplaced("a reduction along that axis cannot be summed in parts")
    late = [access for op in _after(member, reductions) for access in within(op, ops.AccessOp)]
    others = [access for op in group.members if op is not member for access in statements.accesses[op]]
    if clash := _clash((access for access in late if not is_private(access.buffer)), others, statements.memory):
        raise Misplaced(f"{quoted(clash.buffer)} would be used before a sum over all the tiles is complete")


def _after(member: ops.BandOp, reductions: Sequence[ops.ReduceOp]) -> list[Operation]:
    """What the member still needs once it has the results of these reductions."""
    needed: list[Operation] = []
    wanted: set[Operation | Block] = set()
    for op in reversed(list(member.body.ops) if isinstance(member, ops.LoopOp) else []):
        if op not in reductions and (op in wanted or ops.has_effects(op)):
            needed.append(op)
            wanted.update(operand.owner for inner in within(op) for operand in inner.operands)
    return needed


def _shared_memory(group: Group) -> list[list[ops.AccessOp]]:
    """For each array that outlives the tiles, and that one member writes and another uses: the accesses to it."""
    found: dict[Hashable, list[tuple[Operation, ops.AccessOp]]] = {}
    for op in group.members:
        for access in group.statements.reads(op) if op in group.summed else group.statements.accesses[op]:
            if access.buffer not in group.local:
                found.setdefault(group.statements.memory(access.buffer), []).append((op, access))
    return [
        [access for _, access in pairs]
        for pairs in found.values()
        if len({op for op, _ in pairs}) > 1 and not all(access.results for _, access in pairs)
    ]
