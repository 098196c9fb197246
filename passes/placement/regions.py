"""Bounds inference: the part of each member's loop that one tile needs, and the part of each array that it keeps.

It goes from consumers to producers. A read's bounds follow from those of its axes, and a producer covers the union of
its readers' bounds. All are expressions of the tile's own variables, and may reach past the ends of an axis.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from lanewise.ir.dialect import ops
from lanewise.ir.dialect.traits import is_uniform
from lanewise.ir.index import ONE, ZERO, Index, Var, ceil_divide
from lanewise.ir.index.bounds import always, greatest, larger, least, smaller
from lanewise.ir.index.proofs import follows
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import extent_of, nominal, varying_in
from lanewise.passes.placement.groups import Group, Misplaced, quoted


class Span(NamedTuple):
    """From `first` to `last`, both included."""

    first: Index
    last: Index

    def __or__(self, other: Span) -> Span:
        return self if self == other else Span(smaller(self.first, other.first), larger(self.last, other.last))

    def shifted(self, by: Index) -> Span:
        return Span(self.first + by, self.last + by)

    def covers(self, other: Span) -> bool:
        return always(other.first - self.first) and always(self.last - other.last)

    @property
    def variables(self) -> frozenset[Var]:
        return self.first.variables | self.last.variables


class Kept(NamedTuple):
    """One dimension of a local array. It has room for `size` elements from `first` on, or in a `ring`."""

    first: Index
    size: Index
    ring: bool = False

    def place(self, index: Index) -> Index:
        return index % self.size if self.ring else index - self.first


def _whole(extent: Index) -> Span:
    return Span(ZERO, extent - 1)


def _counter(name: str, count: Index) -> Index:
    return ZERO if count.hi <= 1 else Var.ranging(name, 0, count).index


class Tiling:
    """A group cut into strips of `step`. A task runs `steps_per_task` of them in order, on one thread.

    `tile` has an index for each of the group's axes. `spans` has one for each axis that a tile runs only part of, and
    `overlaps` says how much of that span the strip before has already computed.
    """

    def __init__(
        self,
        group: Group,
        step: int,
        steps_per_task: int = 1,
        outer_steps: Sequence[int] = (),
        is_parallel: bool = True,
    ) -> None:
        self.group, self.step, self.steps_per_task, self.is_parallel = group, step, steps_per_task, is_parallel
        sizes = [*(outer_steps or [1] * (len(group.axes) - 1)), step]
        self.counts = [ceil_divide(extent_of(alike[0]), size) for alike, size in zip(group.axes, sizes)]
        self.tile = [_counter(alike[0].name, count) for alike, count in zip(group.axes, self.counts)]
        self.spans: dict[Var, Span] = {}
        for alike, index, size in zip(group.axes, self.tile, sizes):
            self.spans.update(dict.fromkeys(alike, Span(index * size, index * size + (size - 1))))
        self._own = {variable for index in self.tile for variable in index.variables}
        self._bounds: dict[Index, Span] = {}
        self._ranging: dict[Var, Index] = {}
        self._needed: dict[SSAValue, list[Span]] = {}
        for member in reversed(group.members):
            self._infer(member)
        for accesses in group.shared:
            self._check_apart(accesses)
        self.kept = {buffer: self._kept(buffer) for buffer in group.local}
        self.overlaps: dict[Var, int] = {}
        for member in group.members if steps_per_task > 1 else ():
            self._slide(member)

    @property
    def tasks(self) -> list[Index]:
        """How many there are along each axis."""
        return [*self.counts[:-1], ceil_divide(self.counts[-1], self.steps_per_task)]

    @property
    def sizes(self) -> list[int]:
        """As `compute_at` takes them."""
        return [self.step] if self.steps_per_task == 1 else [self.step * self.steps_per_task, self.step]

    def follows_strips(self, span: Span) -> bool:
        return not self.tile[-1].variables.isdisjoint(span.variables)

    def same_in_every_strip(self) -> list[ops.BandOp]:
        """The members that a task runs once, before its strips."""
        statements, strip = self.group.statements, self.tile[-1].variables
        found: list[ops.BandOp] = []
        changing = {write.buffer for op in self.group.members for write in statements.writes(op)}
        for member in self.group.members:
            outputs = {write.buffer for write in statements.writes(member)}
            if (
                member not in self.group.exact
                and not any(self.follows_strips(self.spans[axis]) for axis in member.variables if axis in self.spans)
                and all(len(statements.writers(buffer)) == 1 for buffer in outputs)
                and all(strip.isdisjoint(kept.first.variables) for buffer in outputs for kept in self.kept[buffer])
                and changing.isdisjoint(read.buffer for read in statements.reads(member))
            ):
                found.append(member)
                changing -= outputs
        return found

    def bounds(self, index: Index) -> Span:
        moving = index - index.constant
        if moving not in self._bounds:
            self._bounds[moving] = self._bounds_of(moving)
        first, last = self._bounds[moving]
        return Span(first + index.constant, last + index.constant)

    def _bounds_of(self, index: Index) -> Span:
        if not index.terms:
            return Span(index, index)

        def is_inner(variable: Var) -> bool:
            return variable not in self.spans and not is_uniform(variable.value)

        for axis in self.spans.keys() - self._ranging.keys():
            span = self.spans[axis]
            is_point = span.first == span.last
            self._ranging[axis] = span.first if is_point else Var.ranging(axis.name, span.first, span.last + 1).index
        ends = (least(index, is_inner), greatest(index, is_inner))
        first, last = (end.substitute(self._ranging) for end in ends)

        def is_tiled(variable: Var) -> bool:
            return variable.value is None and variable not in self._own

        return Span(least(first, is_tiled), greatest(last, is_tiled))

    def width(self, span: Span) -> Index | None:
        """The most elements that it has in any tile, if that is known."""
        difference = span.last - span.first
        if self._own.isdisjoint(difference.variables):
            return difference + 1
        # Quotients round differently from tile to tile.
        guess: int = max(difference.evaluate(lambda _, at=at: at) for at in range(budgets.SAMPLED_ITERATIONS))  # type: ignore[misc]
        return Index.of(guess + 1) if guess >= 0 and follows(guess - difference, []) else None

    def _infer(self, member: ops.BandOp) -> None:
        statements = self.group.statements
        writes = [write for write in statements.writes(member) if write.buffer in self._needed]
        for axis in member.variables if writes else ():
            wanted = [self._wanted(write, axis) for write in writes]
            span = None if None in wanted else functools.reduce(Span.__or__, filter(None, wanted))
            if member not in self.group.exact:
                if span and not self._own.isdisjoint(span.variables) and not span.covers(_whole(extent_of(axis))):
                    self.spans[axis] = span
            elif axis in self.spans and not (span and self.spans[axis].covers(span)):
                raise Misplaced(f"a tile would read parts of {quoted(writes[0].buffer)} that other tiles make")
        for read in statements.reads(member):
            if read.buffer in self.group.local:
                spans = [self.bounds(index) for index in read.position]
                earlier = self._needed.get(read.buffer, spans)
                self._needed[read.buffer] = [a | b for a, b in zip(earlier, spans)]

    def _wanted(self, write: ops.AccessOp, axis: Var) -> Span | None:
        """The values of the axis for which the write meets what is needed."""
        dimension = _dimension_of(write, axis)
        if dimension is None:
            return None
        return self._needed[write.buffer][dimension].shifted(axis.index - write.position[dimension])

    def _check_apart(self, accesses: list[ops.AccessOp]) -> None:
        """Each tile must keep to a part of the array that no other tile touches."""
        write = next(access for access in accesses if not access.results)
        for alike, index in zip(self.group.axes, self.tile):
            dimension = next((at for axis in alike if (at := _dimension_of(write, axis)) is not None), None)
            if index.terms and (dimension is None or not all(self._keeps_to(write, a, dimension) for a in accesses)):
                reader = next((access for access in accesses if access.results), write)
                is_early = accesses.index(reader) < accesses.index(write)
                when = "after another has overwritten it" if is_early else "before another has made it"
                raise Misplaced(f"a tile would use {quoted(reader.buffer)} {when}")

    def _keeps_to(self, write: ops.AccessOp, access: ops.AccessOp, dimension: int) -> bool:
        return self.bounds(write.position[dimension]).covers(self.bounds(access.position[dimension]))

    def _accesses(self, buffer: SSAValue) -> Iterable[ops.AccessOp]:
        statements = self.group.statements
        return (
            access for op in statements.users[buffer] for access in statements.extremes(op) if access.buffer is buffer
        )

    def _kept(self, buffer: SSAValue) -> list[Kept]:
        """A write to one fixed row, as of a border, takes no room: it is made only in the tiles that need that row."""
        kept = []
        for dimension, extent in enumerate(ops.array_of(buffer).type.shape):
            indices = [
                a.position[dimension] for a in self._accesses(buffer) if a.results or varying_in(a.position[dimension])
            ]
            span = functools.reduce(Span.__or__, map(self.bounds, indices)) if indices else _whole(extent)
            size = None if self._own.isdisjoint(span.variables) else self.width(span)
            is_smaller = size is not None and not always(size - extent)
            kept.append(Kept(span.first, larger(size, ONE)) if size is not None and is_smaller else Kept(ZERO, extent))
        return kept

    def _slide(self, member: ops.BandOp) -> None:
        """Keeps in a ring the rows that the next strip shares, and has that strip compute only the rest."""
        statements, strip = self.group.statements, self.tile[-1].variable
        moving = [axis for axis in member.variables if axis in self.spans and self.follows_strips(self.spans[axis])]
        if member in self.group.exact or len(moving) != 1 or strip is None:
            return
        (axis,), writes = moving, statements.writes(member)
        span = self.spans[axis]
        advance, size = (span.first.step(strip) or ZERO).static, (span.last - span.first + 1).static
        if not advance or size is None or not 0 < advance < size:
            return
        rings = {(write.buffer, _dimension_of(write, axis)) for write in writes}
        for buffer, dimension in rings:
            kept, layout = self.kept[buffer], ops.array_of(buffer).type
            if dimension is None or len(statements.writers(buffer)) > 1 or kept[dimension].size != size:
                return
            along = [at for at, each in enumerate(kept) if strip in each.first.variables]
            # The lanes of a vector cannot wrap around.
            is_innermost = layout.blocks or nominal(layout.strides[dimension]) == layout.itemsize
            if along != [dimension] or is_innermost or len(rings) > len({each for each, _ in rings}):
                return
        self.overlaps[axis] = size - advance
        for buffer, dimension in rings:
            assert dimension is not None
            self.kept[buffer][dimension] = self.kept[buffer][dimension]._replace(ring=True)


def _dimension_of(write: ops.AccessOp, axis: Var) -> int | None:
    """One whose index is the axis, give or take what no statement changes."""
    found = (at for at, index in enumerate(write.position) if axis in index.variables and not varying_in(index - axis))
    return next(found, None)
