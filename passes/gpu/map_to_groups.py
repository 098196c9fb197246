"""Turns each statement into a launch, and each reduction into loops of work-items and a tree in local memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from lanewise.ir.builder import Builder, Values
from lanewise.ir.dialect import ops
from lanewise.ir.index import ONE, ZERO, Index, ceil_divide, maximum, minimum
from lanewise.passes.core.rebuild import KernelPass
from lanewise.passes.gpu.group_memory import Cells, PrivateArray
from lanewise.passes.gpu.shares import Sharer
from lanewise.passes.gpu.statements import Scratch, Statement, unflatten, used_by
from lanewise.passes.gpu.tiling import Tiling

# The most cells of local memory that one item combines.
_RADIX = 16


class Mapper(Sharer):
    """`slot` numbers the teams of a group, and `member` the items of a team."""

    def __init__(self, kernel: ops.KernelOp) -> None:
        super().__init__(kernel)
        self._slot = self._column = self._is_own = ZERO
        self._private: dict[SSAValue, PrivateArray] = {}
        self._passed: dict[SSAValue, Scratch] = {}
        self._clamps_passed: set[ops.ClampOp] = set()

    def guards(self, op: ops.AccessOp | ops.TestOp) -> tuple[Index, ...]:
        own = super().guards(op)
        return (*own, self._is_own) if isinstance(op, ops.StoreOp) else own

    def rebuild(self, statement: Statement) -> None:
        self.statement = statement
        self.tiling = tiling = Tiling(statement, self.target)
        self.team = self.power_of_two("team", self.index(tiling.team))
        self.positions = self.derive("positions", self.index(tiling.positions))
        runs = Index.of(tiling.depth) // self.team
        if runs.static:
            runs = minimum(runs, ceil_divide(self.positions, tiling.width).hi)
        self.slots = self.derive("slots", maximum(runs, 1) * tiling.width)
        self.items = (self.slots * self.team).static or tiling.depth * tiling.width
        groups = self.derive("groups", ceil_divide(self.positions, self.slots))
        local = tiling.fitting_locally(statement.private, self.slots.hi)
        self._private |= {op.result: PrivateArray(self, op, False) for op in statement.private if op not in local}
        self.b.region(
            lambda block, _: ops.LaunchOp(groups, self.items, block),
            [("group", 0, groups)],
            lambda indices, _: self._group(indices[0], local),
        )

    def _phase(self, count: Index, body: Callable[[Index], None]) -> None:
        self.b.region(lambda block, _: ops.ItemsOp(count, block), [("item", 0, count)], lambda at, _: body(at[0]))

    def _on_items(self, count: Index, body: Callable[[Index], None]) -> None:
        def guarded(item: Index) -> None:
            self._if(count - 1 - item, lambda: body(item))

        self._phase(Index.of(min(count.hi, self.items)), guarded)

    def _if(self, guard: Index, body: Callable[[], object]) -> None:
        """A loop of one trip or none."""
        self.b.iterate("inside", 0, minimum(guard + 1, 1), lambda _, __: (body(), None)[1])

    def _group(self, group: Index, local: list[ops.AllocOp]) -> None:
        self.first, statement = group * self.slots, self.statement
        self._private |= {op.result: PrivateArray(self, op, True) for op in local}
        if self.team != 1 and statement.is_ordered:
            for band, run in zip([None, *statement.bands], statement.runs):
                if band:
                    self._cooperate(band)
                if run:
                    self._alone(run)
            return
        for op in statement.reductions if self.team != 1 else ():
            self._cooperate(op)
        loop = statement.loop
        self.b.location = loop.location
        self._on_items(self.slots, lambda slot: self._each_column(slot, lambda: self.visit_body(loop.body)))

    def _alone(self, run: Sequence[Operation]) -> None:
        """One item for each slot runs these ops, and leaves in local memory the values that later phases use."""
        self.b.location = run[0].location
        passed = self.statement.passed_on(run)
        kept = {value: Scratch(self.b, "passed", value.type, Index.of(self.slots.hi)) for value in passed}

        def body() -> None:
            self._receive([op for op in run if op not in self.replaced])
            for op in run:
                self.visit(op)
            for value, scratch in kept.items():
                scratch.store(self._slot, self.values[value])

        self._on_items(self.slots, lambda slot: self._each_column(slot, body))
        self._passed |= kept
        self._clamps_passed.update(op for op in run if isinstance(op, ops.ClampOp))

    def _receive(self, users: Sequence[Operation]) -> None:
        for value in dict.fromkeys(value for user in users for value in used_by(user)):
            if value in self._passed:
                self.values[value] = self._passed[value].load(self._slot)
            elif isinstance(value.owner, arith.ConstantOp) and value.owner.parent_op() is self.statement.loop:
                self.visit(value.owner)
            elif isinstance(value.owner, ops.ClampOp) and value.owner in self._clamps_passed:
                self._receive([value.owner])
                self.visit(value.owner)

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

    def _cooperate(self, op: ops.BandOp) -> None:
        """A reduction leaves a few partial results for each output in local memory, for its users to combine."""
        self.b.location = op.location
        width, team = self.tiling.width, self.team
        cells = Cells(self, op, team) if op.results else None

        def own_share(item: Index) -> None:
            member = item // width % team

            def column() -> None:
                if self.statement.is_ordered:
                    self._receive([op])
                else:
                    self.visit_sources(self.statement, op)
                values = self.share(op, member, team, self.tiling.copies(op))
                if cells:
                    cells.store(self._slot, self._column, member, *values)

            self._each_column(item // width // team * width + item % width, column)

        self._phase(Index.of(self.items), own_share)
        if cells:
            few = cells
            while few.members.hi > _RADIX:
                few = self._narrow(op, few)
            self.replaced[op] = lambda: self._gather(op, few, self._slot, self._column, ZERO, 1)

    def _narrow(self, op: ops.BandOp, cells: Cells) -> Cells:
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

    def _gather(self, op: ops.BandOp, cells: Cells, slot: Index, column: Index, first: Index, step: int) -> SSAValue:
        def term(number: Index) -> Values:
            return [cells.load(slot, column, first + number * step)]

        if cells.members.static is None:
            return self.fold(op, "member", ceil_divide(maximum(cells.members - first, 0), step), term)[0]
        return self.tree(op, "member", cells.members.constant // step, term)[0]

    def visit_reduce(self, op: ops.ReduceOp) -> SSAValue:
        return self.replaced[op]() if op in self.replaced else self._whole(op)[0]

    def visit_loop(self, op: ops.LoopOp) -> None:
        self._whole(op)

    def _whole(self, op: ops.BandOp) -> Values:
        return self.share(op, ZERO, ONE, self.tiling.copies(op) if op in self.statement.bands else 1)

    def visit_alloc(self, op: ops.AllocOp) -> SSAValue | None:
        return None if op.result in self._private else super().visit_alloc(op)

    def visit_load(self, op: ops.LoadOp) -> SSAValue:
        return self.b.load(*self._place(op), op.result.type, self.guards(op))

    def visit_store(self, op: ops.StoreOp) -> None:
        self.b.store(*self._place(op), self.values[op.value], self.guards(op))

    def _place(self, op: ops.AccessOp) -> tuple[SSAValue, Index]:
        offset = self.index(op.offset)
        if private := self._private.get(op.buffer):
            return private.buffer, private.offset(self._slot, offset)
        return self.values[op.buffer], offset


@dataclass(frozen=True)
class MapToGroups(KernelPass):
    """Outputs go to slots of a group. The items of a slot's team share its reductions, in a fixed order."""

    name = "map-to-groups"

    def rewrite(self, kernel: ops.KernelOp) -> Builder:
        return Mapper(kernel).run()
