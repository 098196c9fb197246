"""Turns each statement into a launch, and each reduction into loops of work-items and a tree in local memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from xdsl.ir import SSAValue

from lanewise.ir import gpu_ops, ops
from lanewise.ir.builder import Builder
from lanewise.ir.index import ONE, ZERO, Index, ceil_divide, combine, maximum, minimum, product
from lanewise.passes.gpu import geometry
from lanewise.passes.gpu.statements import Scratch, Statement, StatementRebuilder, unflatten
from lanewise.passes.gpu.tiling import Tiling
from lanewise.passes.rebuild import KernelPass

Term = Callable[[Index], SSAValue]

# A float sum adds at most this many terms in a row, on each of its levels but the last.
_BLOCK = 128
# The most cells of local memory that one item combines.
_RADIX = 16


class Mapper(StatementRebuilder):
    """`slot` numbers the teams of a group, and `member` the items of a team."""

    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self._edges: tuple[Index, ...] = ()
        self._slot = self._column = self._is_own = ZERO

    def guards(self, op: ops.AccessOp | ops.TestOp) -> tuple[Index, ...]:
        own = super().guards(op) + (self._edges if isinstance(op, ops.AccessOp) else ())
        return (*own, self._is_own) if isinstance(op, ops.StoreOp) else own

    def rebuild(self, statement: Statement) -> None:
        self.statement = statement
        self.tiling = tiling = Tiling(statement, self.target)
        self.team = self._power_of_two("team", self.index(tiling.team))
        self.positions = self.derive("positions", self.index(tiling.positions))
        runs = Index.of(tiling.depth) // self.team
        if runs.static:
            runs = minimum(runs, ceil_divide(self.positions, tiling.width).hi)
        self.slots = self.derive("slots", maximum(runs, 1) * tiling.width)
        self.items = (self.slots * self.team).static or tiling.depth * tiling.width
        groups = self.derive("groups", ceil_divide(self.positions, self.slots))
        self._spread(gpu_ops.LaunchOp, groups, self._group, items=self.items)

    def _power_of_two(self, name: str, least: Index) -> Index:
        """The first power of two from `least` on, but no more than the depth of a group."""
        least = self.derive(f"least_{name}", least)
        powers = (1 << exponent for exponent in range(self.tiling.depth.bit_length() - 1))
        return self.derive(name, combine(((minimum(maximum(least - power, 0), 1), power) for power in powers), 1))

    def _spread(
        self, kind: type[gpu_ops.SpreadOp], count: Index, body: Callable[[Index], None], **settings: int
    ) -> None:
        name = "group" if kind is gpu_ops.LaunchOp else "item"
        self.b.region(kind, [(name, 0, count)], lambda indices, _: body(indices[0]), (), ((count,),), **settings)

    def _on_items(self, count: Index, body: Callable[[Index], None]) -> None:
        def guarded(item: Index) -> None:
            self._if(count - 1 - item, lambda: body(item))

        self._spread(gpu_ops.ItemsOp, Index.of(min(count.hi, self.items)), guarded)

    def _if(self, guard: Index, body: Callable[[], object]) -> None:
        """A loop of one trip or none."""
        self.b.iterate("inside", 0, minimum(guard + 1, 1), lambda _, __: (body(), None)[1])

    def _group(self, group: Index) -> None:
        self.first = group * self.slots
        if self.team != 1:
            for op in self.statement.reductions:
                self._cooperate(op)
        loop = self.statement.loop
        self.b.location = loop.location
        self._on_items(self.slots, lambda slot: self._each_column(slot, lambda: self.visit_body(loop.body)))

    def _each_column(self, slot: Index, body: Callable[[], object]) -> None:
        """Binds the statement's axes to each output of a slot. A column past the end repeats one, unstored."""
        tiling, loop, columns = self.tiling, self.statement.loop, self.tiling.columns
        *outer, extent = self.all_indices(tiling.extents)
        row, position = self.derive("row", self.index(tiling.row)), self.first + slot
        *indices, place = unflatten(position, [*outer, row])

        def column(number: Index) -> None:
            own = place * columns + number if tiling.habits.in_turn else place + number * row
            if columns == 1 or extent % columns == 0:
                last, self._is_own = own, ZERO
            elif tiling.habits.in_turn and extent.lo >= columns:  # Moved back as a whole, the columns stay neighbours.
                last = minimum(place * columns, extent - columns) + number
                self._is_own = last - place * columns
            else:
                last, self._is_own = minimum(own, extent - 1), extent - 1 - own
            self.indices.update((loop.variables[axis], index) for axis, index in zip(tiling.order, [*indices, last]))
            self._slot, self._column = slot, number
            body()

        self._if(self.positions - 1 - position, lambda: self.b.tile("column", columns, column, vector=False))

    @contextmanager
    def _where(self, *guards: Index) -> Iterator[None]:
        outer = self._edges
        self._edges += guards
        yield
        self._edges = outer

    def _cooperate(self, op: ops.ReduceOp) -> None:
        """Leaves a few partial results for each output in local memory, for whoever uses the reduction to combine."""
        self.b.location = op.location
        width, team = self.tiling.width, self.team
        cells = Cells(self, op, team)

        def own_terms(item: Index) -> None:
            member = item // width % team

            def column() -> None:
                self.visit_sources(self.statement, op)
                value = self._share(op, member, team, self.tiling.copies(op))
                cells.store(self._slot, self._column, member, value)

            self._each_column(item // width // team * width + item % width, column)

        self._spread(gpu_ops.ItemsOp, Index.of(self.items), own_terms)
        while cells.members.hi > _RADIX:
            cells = self._narrow(op, cells)
        self.replaced[op] = lambda: self._gather(op, cells, self._slot, self._column, ZERO, 1)

    def _narrow(self, op: ops.ReduceOp, cells: Cells) -> Cells:
        remaining = max(cells.members.hi // _RADIX, 4) if cells.members.static else _RADIX
        fewer = Cells(self, op, self.derive("members", minimum(cells.members, remaining)))

        def narrow(item: Index) -> None:
            slot, member = item % self.slots, item // self.slots

            def column(number: Index) -> None:
                value = self._gather(op, cells, slot, number, member, remaining)
                fewer.store(slot, number, member, value)

            self.b.tile("column", self.tiling.columns, column, vector=False)

        self._on_items(self.slots * fewer.members, narrow)
        return fewer

    def _gather(self, op: ops.ReduceOp, cells: Cells, slot: Index, column: Index, first: Index, step: int) -> SSAValue:
        def term(number: Index) -> SSAValue:
            return cells.load(slot, column, first + number * step)

        if cells.members.static is None:
            return self._fold(op, "member", ceil_divide(maximum(cells.members - first, 0), step), term)
        return self._tree(op, "member", cells.members.constant // step, term)

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        if op in self.replaced:
            return self.replaced[op]()
        return self._share(op, ZERO, ONE, self.tiling.copies(op) if op in self.statement.reductions else 1)

    def visit_loop(self, op: ops.LoopOp) -> None:
        extents = self.all_indices(op.extents)
        self.b.iterate("step", 0, product(extents), lambda step, _: self.enter(op, unflatten(step, extents)))

    def _share(self, op: ops.ReduceOp, member: Index, team: Index, copies: int) -> SSAValue:
        """Combines the terms that fall to one member. The team lies along the innermost axis as far as that pays."""
        order = geometry.outer_first(op, geometry.distances(op, op.variables))
        *outer, inner = [self.index(op.extents[axis]) for axis in order] or [ONE]
        if order and geometry.shapes_loops(op.variables[order[-1]], op):
            copies = 1
        abreast = team
        if outer and team != 1:
            useful = ceil_divide(geometry.largest(inner), max(self.tiling.habits.least_loads // self.tiling.columns, 1))
            abreast = self._power_of_two("abreast", minimum(useful, team))
        deep, first = self.derive("deep", maximum(team // abreast, 1)) if outer else ONE, member // abreast

        def line(number: Index) -> SSAValue:
            indices = unflatten(first + number * deep, outer)

            def term(index: Index) -> SSAValue:
                bound = dict(zip(order, [*indices, index]))
                return self.enter(op, [bound[axis] for axis in range(len(order))])[0]

            return self._line(op, inner, member % abreast if outer else member, abreast, copies, term)

        return self._fold(op, "line", ceil_divide(maximum(product(outer) - first, 0), deep) if outer else ONE, line)

    def _line(self, op: ops.ReduceOp, length: Index, member: Index, team: Index, copies: int, term: Term) -> SSAValue:
        """Whole steps of `copies` terms with no guard, then one step with guards."""
        in_turn, start = self.tiling.habits.in_turn, ZERO
        if in_turn and team != 1:
            span = self.derive("span", ceil_divide(geometry.largest(length), team * copies) * copies)
            start, length = member * span, maximum(minimum(span, length - member * span), 0)
            member, team = ZERO, ONE
        stride = team * copies
        steps, rest = self.derive("steps", length // stride), self.derive("rest", length % stride)

        def whole(step: Index, copy: Index) -> SSAValue:
            return term(start + step * stride + copy * team + member)

        def guarded(copy: Index) -> SSAValue:
            exists = rest - 1 - copy * team - member
            with self._where(exists):
                value = whole(steps, copy)
            return self.b.apply("select", self.b.test([exists]), value, self._identity(op))

        parts = []
        if steps.hi > 0 and in_turn:  # An accumulator for each copy lets the device's compiler make them one vector.
            parts.append(
                self._tree(op, "copy", copies, lambda copy: self._fold(op, "step", steps, partial(whole, copy=copy)))
            )
        elif steps.hi > 0:
            parts.append(
                self._fold(op, "step", steps, lambda step: self._tree(op, "copy", copies, partial(whole, step)))
            )
        if rest.hi > 0:
            needed = min(copies, ceil_divide(rest, team).hi)
            parts.append(self._fold(op, "tail", minimum(rest, 1), lambda _: self._tree(op, "copy", needed, guarded)))
        return self._combine(op, parts)

    def _fold(self, op: ops.ReduceOp, name: str, count: Index, term: Term, level: int = 1) -> SSAValue:
        """The terms in order. A long float sum goes in blocks, so that its error grows as that of a tree does."""
        if count == 1:
            return term(ZERO)
        if op.settings["combiner"] == "addf" and count.hi > 2 * _BLOCK and level < self.tiling.habits.levels:

            def block(number: Index) -> SSAValue:
                length = minimum(_BLOCK, count - number * _BLOCK)
                return self._fold(op, name, length, lambda index: term(number * _BLOCK + index))

            return self._fold(op, f"{name}s", ceil_divide(count, _BLOCK), block, level + 1)
        return self.b.iterate(
            name, 0, count, lambda index, total: [self._combine(op, [total[0], term(index)])], [self._identity(op)]
        )[0]

    def _tree(self, op: ops.ReduceOp, name: str, count: int, term: Term) -> SSAValue:
        return self.b.tile(name, count, lambda index: [term(index)], False, op.settings["combiner"])[0]

    def _combine(self, op: ops.ReduceOp, values: Sequence[SSAValue]) -> SSAValue:
        self.b.location = op.location
        if len(values) == 2:
            return self.b.apply(op.settings["combiner"], *values)
        return values[0] if values else self._identity(op)

    def _identity(self, op: ops.ReduceOp) -> SSAValue:
        return self.b.identity(op.settings["combiner"], op.result.type)


class Cells:
    """Local memory for a value of each member, slot and column. An odd pitch keeps members in different banks."""

    def __init__(self, mapper: Mapper, op: ops.ReduceOp, members: Index) -> None:
        self.members = members
        self._pitch = mapper.derive("pitch", mapper.slots // 2 * 2 + 1)
        self._plane = (self._pitch * members).static or mapper.items + members.hi
        self._scratch = Scratch(mapper.b, "cells", op.result.type, Index.of(self._plane * mapper.tiling.columns))

    def load(self, slot: Index, column: Index, member: Index) -> SSAValue:
        return self._scratch.load(column * self._plane + member * self._pitch + slot)

    def store(self, slot: Index, column: Index, member: Index, value: SSAValue) -> None:
        self._scratch.store(column * self._plane + member * self._pitch + slot, value)


@dataclass(frozen=True)
class MapToGroups(KernelPass):
    """Outputs go to slots of a group. The items of a slot's team share its reductions, in a fixed order."""

    name = "map-to-groups"

    def rewrite(self, kernel: ops.KernelOp) -> Builder:
        return Mapper(kernel).run()
