"""Whether the steps of a `lw.range` may run in any order, and whether that would pay."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from lanewise.ir.caching import cached_property
from lanewise.ir.dialect import ops
from lanewise.ir.index import ONE, ZERO, Index, Var
from lanewise.ir.index.bounds import never_zero
from lanewise.ir.index.proofs import contradictory, follows
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import (
    dependence,
    enclosing_axes,
    extent_of,
    is_contraction,
    nominal_extent,
    read_in,
    varying_in,
    within,
    written_in,
)
from lanewise.passes.core.rebuild import walk
from lanewise.passes.placement.fuse import only_copies_to_arguments

Nest = ops.RangeOp | ops.LoopOp


class _Place(NamedTuple):
    position: tuple[Index, ...]
    guards: tuple[Index, ...]


def is_inside(value: SSAValue, op: Operation) -> bool:
    return op.is_ancestor(value.owner)


def ranges_around(op: Operation) -> Iterator[ops.RangeOp]:
    """Innermost first."""
    while (parent := op.parent_op()) is not None:
        if isinstance(op := parent, ops.RangeOp):
            yield op


def counts_of(op: Nest) -> tuple[Index, ...]:
    return (op.stop - op.start,) if isinstance(op, ops.RangeOp) else op.extents


def carries_nothing(op: ops.RangeOp) -> bool:
    """Whether nothing uses what it carries. A variable that each step sets before it reads it is only passed on."""
    seen = {*op.body.args[1:], *op.results}
    pending = list(seen)
    while pending:
        for use in pending.pop().uses:
            user = use.operation
            loop = user.parent_op() if isinstance(user, ops.YieldOp) else user
            if not isinstance(loop, ops.RangeOp):
                return False
            pending += (passed := {loop.body.args[1 + use.index], loop.results[use.index]} - seen)
            seen |= passed
    return True


def _home(alloc: ops.AllocOp) -> ops.RangeOp | None:
    """The innermost range around all uses of the scratch, if each of its steps reads only what that step wrote."""
    users = [use.operation for use in alloc.result.uses]
    around = ranges_around(users[0]) if users else ()
    home = next((loop for loop in around if all(map(loop.is_ancestor, users))), None)
    if home is None or home.is_ancestor(alloc):
        return None
    first, *others = (op for op in walk(home, ops.AccessOp) if op.buffer is alloc.result)
    box = _filled_box(first, home)
    reads = (op for op in others if op.results)
    return home if box is not None and all(_lies_in(read, box) for read in reads) else None


def _filled_box(op: ops.AccessOp, home: ops.RangeOp) -> list[Index] | None:
    """The extents of the leading part of an array that this access writes in each step."""
    axes, named = enclosing_axes(op), [index.variable for index in op.position if index != 0]
    if op.results or op.guards or next(ranges_around(op)) is not home:
        return None
    if len({*named}) < len(named) or not {*named} <= {*axes}:
        return None
    for axis in axes:
        is_regular = isinstance(axis.value.owner.parent_op(), ops.LoopOp) and not varying_in(axis.last)
        if not is_regular or (axis not in named and axis.last.lo < 0):
            return None
    return [extent_of(index.variable) if index.variable else ONE for index in op.position]


def _lies_in(read: ops.AccessOp, box: list[Index]) -> bool:
    dimensions = zip(read.position, box, read.array.type.shape)
    return all(extent == whole or follows(extent - 1 - index, read.guards) for index, extent, whole in dimensions)


def _may_meet(first: _Place, second: _Place, op: ops.RangeOp) -> bool:
    """Whether two different steps can reach one element, the one at the first place and the other at the second."""
    (step,) = op.variables
    for mine, theirs in zip(first.position, second.position):
        slope, others = mine.step(step) or ZERO, mine.variables - {step}
        if mine == theirs and slope.static and not any(is_inside(other.value, op) for other in others):
            return False
    twins: dict[Var, Index] = {}

    def in_another_step(index: Index) -> Index:
        for old in sorted(index.variables, key=lambda variable: variable.serial):
            if old not in twins and is_inside(old.value, op):
                twins[old] = Var(old.name, old.lo, old.hi, in_another_step(old.first), in_another_step(old.last)).index
        return index.substitute(twins)

    distance = step.index - in_another_step(step.index)
    gaps = [mine - in_another_step(theirs) for mine, theirs in zip(first.position, second.position)]
    facts = [*gaps, *(-gap for gap in gaps), *first.guards, *map(in_another_step, second.guards)]
    return not (any(map(never_zero, gaps)) or all(contradictory([distance * sign - 1, *facts]) for sign in (1, -1)))


class Independence:
    """`homes` gives, for scratch that no step hands to another, the range whose steps could each have their own."""

    def __init__(self, kernel: ops.KernelOp) -> None:
        self.kernel = kernel
        self._known: dict[ops.RangeOp, bool] = {}

    @cached_property
    def homes(self) -> dict[SSAValue, ops.RangeOp]:
        allocs = (op for body in ops.statement_bodies(self.kernel) for op in body.ops if isinstance(op, ops.AllocOp))
        return {op.result: home for op in allocs if (home := _home(op))}

    @cached_property
    def _axes_of(self) -> dict[SSAValue, frozenset[Var]]:
        return dependence(self.kernel)

    def is_shared(self, buffer: SSAValue, op: ops.RangeOp) -> bool:
        """Whether the steps have one copy of the array between them."""
        home = self.homes.get(buffer)
        return not is_inside(buffer, op) and not (home and op.is_ancestor(home))

    def privatize(self, op: ops.RangeOp) -> None:
        """Moves the scratch that its steps do not share into them."""
        for buffer, home in self.homes.items():
            if op.is_ancestor(home) and isinstance(alloc := buffer.owner, Operation) and not home.is_ancestor(alloc):
                alloc.detach()
                home.body.insert_op_before(alloc, next(iter(home.body.ops)))

    def holds(self, op: ops.RangeOp) -> bool:
        if op not in self._known:
            self._known[op] = self.holds_with(op, lambda index: index)
        return self._known[op]

    def holds_with(self, op: ops.RangeOp, simpler: Callable[[Index], Index]) -> bool:
        """Whether the steps are independent, checks aside, where each index equals its simpler form."""
        if ops.RangeOp.shares(op) or any(each.parallel for each in within(op, ops.RangeOp)):
            return False  # Its threads are settled.
        if not carries_nothing(op) or any(map(only_copies_to_arguments, walk(op, ops.LoopOp))):
            return False
        shared = {buffer for buffer in written_in(op) if self.is_shared(buffer, op)}
        places: dict[SSAValue, dict[_Place, bool]] = {}
        for access in walk(op, ops.AccessOp):
            if access.buffer in shared:
                place = _Place(tuple(map(simpler, access.position)), access.guards)
                own = places.setdefault(access.buffer, {})
                own[place] = own.get(place, False) or not access.results
        writes = [(place, own) for own in places.values() for place, is_written in own.items() if is_written]
        return (
            0 < sum(len(own) for _, own in writes) <= budgets.MOST_COMPARED_ACCESSES
            and all(any(op.variables[0] in index.variables for index in write.position) for write, _ in writes)
            and not any(_may_meet(write, other, op) for write, own in writes for other in own)
        )

    def merging(self, op: ops.RangeOp) -> list[Nest]:
        """The range and the loops inside it that make one rectangular band with it."""
        band: list[Nest] = [op]
        while isinstance(outer := band[-1], ops.RangeOp):
            nests = [inner for inner in outer.body.ops if inner.regions]
            if len(nests) != 1 or not isinstance(inner := nests[0], Nest) or outer in self.homes.values():
                break
            # These will run in each iteration of the inner loop.
            others = [each for each in outer.body.ops if each is not inner and not isinstance(each, ops.YieldOp)]
            written = written_in(op)
            if any(isinstance(each, ops.AllocOp | ops.WriteOp) or read_in(each) & written for each in others):
                break
            if any(is_inside(variable.value, op) for count in counts_of(inner) for variable in count.variables):
                break
            if isinstance(inner, ops.RangeOp) and not self.holds(inner):
                break
            band.append(inner)
        return band

    def pays(self, op: ops.RangeOp) -> bool:
        """A statement inside another loop has no threads or packed operands of its own, so some had better stay."""
        band = self.merging(op)
        inner = list(walk(band[-1], Nest))
        if not inner:
            return True
        tasks = 1
        for count in (count for each in band for count in counts_of(each)):
            tasks *= nominal_extent(count)
        return tasks >= self.kernel.target.model.fewest_tasks and not any(map(self._multiplies_matrices, inner))

    def _multiplies_matrices(self, op: Nest) -> bool:
        is_wide = isinstance(op, ops.LoopOp) and sum(axis.hi > 0 for axis in op.variables) > 1
        return is_wide and any(is_contraction(each, self._axes_of) for each in walk(op, ops.ReduceOp))
