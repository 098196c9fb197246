"""Chooses how the items of a group share a statement. `Habits` is to a device what `MachineModel` is to a CPU."""

from __future__ import annotations

from dataclasses import dataclass

from lanewise.ir.dialect import ops
from lanewise.ir.index import ONE, Index, ceil_divide, maximum, minimum, product
from lanewise.ir.target import Target
from lanewise.passes.core import budgets
from lanewise.passes.core.analysis import is_private
from lanewise.passes.core.rebuild import walk
from lanewise.passes.gpu import geometry
from lanewise.passes.gpu.geometry import largest, likely
from lanewise.passes.gpu.statements import Statement

_SHORTEST_SHARED = 32  # In terms. A shorter reduction stays with one item.


@dataclass(frozen=True)
class Habits:
    """How a kind of device likes its work cut.

    With `in_turn`, a group's items run one after another on a core, so each should read neighbouring elements.
    Otherwise they run in lockstep, and neighbouring items should read neighbouring elements.
    """

    in_turn: bool
    width: int  # The neighbouring items whose loads are served as one.
    columns: int  # The outputs that an item keeps in registers.
    loads: int  # The independent loads in one step of an item.
    least_loads: int  # The fewest for which one more item is worth its part in combining.
    groups_per_unit: int  # Enough to keep a compute unit busy.
    split_loads: int  # The loads of one item that take longer than a second launch.
    levels: int  # Of blocks in a long float sum. Each costs registers, and many items make the sums of each short.


LOCKSTEP = Habits(
    in_turn=False, width=32, columns=4, loads=16, least_loads=8, groups_per_unit=8, split_loads=64, levels=2
)
IN_TURN = Habits(
    in_turn=True, width=1, columns=32, loads=32, least_loads=512, groups_per_unit=8, split_loads=16384, levels=3
)


def habits_of(target: Target) -> Habits:
    return IN_TURN if target.vector_bytes > 16 else LOCKSTEP


def is_worth_sharing(op: ops.ReduceOp) -> bool:
    return likely(*op.extents) >= _SHORTEST_SHARED


def one_team_suffices(target: Target, rows: Index, length: Index, along_rows: bool) -> bool:
    """Whether, at every size, a team for each row is as quick as many groups for each."""
    width = 1 if along_rows else _width(target, rows)
    return _parts(target, ceil_divide(rows, width), length // _depth(target, width)).hi <= 1


class Tiling:
    """A group is `team` items deep along the reduced axes and, across the outputs, made of runs of `width` items.

    An item has `columns` outputs along the last axis of `order`, so a row of them takes `row` items.
    Each such item is one of `positions`. `team` will be rounded up to a power of two, `depth` at most.
    """

    def __init__(self, statement: Statement, target: Target) -> None:
        self.habits, self._target, loop = habits_of(target), target, statement.loop
        main = max(statement.bands, key=_importance, default=None)
        reduced = main.variables if main else ()
        distance = geometry.distances(main or loop, (*loop.variables, *reduced))
        self.order = geometry.outer_first(loop, distance)
        self.extents = [loop.extents[axis] for axis in self.order] or [ONE]
        self.along_rows = geometry.nearest(reduced, distance) < geometry.nearest(loop.variables, distance)
        self.length = product(map(largest, main.extents)) if main else ONE

        self.columns = 1 if self.along_rows or statement.is_ordered else self._columns(statement)
        self.row = ceil_divide(self.extents[-1], self.columns)
        self.positions = product(self.extents[:-1]) * self.row
        self.width = 1 if self.along_rows else _width(target, self.row)
        self.depth = _depth(target, self.width)
        # For each column of each item, a reduction takes at most three 8-byte cells and a value passed on takes one.
        cells = 3 * self.columns * sum(len(op.results) for op in statement.bands)
        cells += sum(len(statement.passed_on(run)) for run in statement.runs) if statement.is_ordered else 0
        self._spare_bytes = target.l1 - 8 * cells * target.group_size
        self.team = self._team(statement) if main and self._spare_bytes >= 0 else ONE

    def fitting_locally(self, private: list[ops.AllocOp], slots: int) -> list[ops.AllocOp]:
        """The arrays of which local memory can hold a copy for each slot."""
        fitting, room = [], self._target.l1 if self.team == 1 else self._spare_bytes
        for op in private:
            size = op.array.type.nbytes.static
            if size is not None and (needed := -(-size * slots // 8) * 8 or 8) <= room:
                fitting.append(op)
                room -= needed
        return fitting

    def copies(self, op: ops.BandOp) -> int:
        """How many iterations of a band an item takes in one step."""
        # Where the distance between them is not a constant, each load keeps its own address in registers.
        loads = self.habits.loads // (1 if self.habits.in_turn or self.team.static else 2)
        return _copies(op, max(loads // self.columns, 1), budgets.MOST_GPU_UNROLLED_OPS // self.columns)

    def parts(self) -> Index:
        """Among how many groups each output's reduction should be shared."""
        return _parts(self._target, ceil_divide(self.positions, self.width), self.length * self.columns // self.depth)

    def _columns(self, statement: Statement) -> int:
        loop, habits = statement.loop, self.habits
        if not self.order or geometry.shapes_loops(loop.variables[self.order[-1]], loop):
            return 1
        most = min(habits.columns, likely(self.extents[-1]) // habits.width)
        return _copies(loop, max(most, 1), budgets.MOST_GPU_UNROLLED_OPS // (2 if statement.reductions else 1))

    def _team(self, statement: Statement) -> Index:
        """Enough items to fill the device and to read a row together, as far as there is work for them."""
        habits = self.habits
        filling = self._target.units * habits.groups_per_unit * self._target.group_size
        wanted = ceil_divide(filling, maximum(self.positions, 1))
        if statement.is_ordered:  # A row that is read in one step stays in the cache, and its scratch in local memory.
            wanted = maximum(wanted.static or 1, ceil_divide(self.length, habits.loads))
        if self.along_rows:
            wanted = maximum(wanted, habits.width)
        useful = ceil_divide(self.length * self.columns, habits.least_loads)
        return minimum(minimum(wanted, useful), self.length)


def _importance(op: ops.BandOp) -> tuple[int, bool]:
    return likely(*op.extents), not all(is_private(access.buffer) for access in walk(op, ops.AccessOp))


def _width(target: Target, row: Index) -> int:
    return max(min(likely(row), habits_of(target).width, target.group_size), 1)


def _depth(target: Target, width: int) -> int:
    return 1 << (target.group_size // width).bit_length() - 1


def _parts(target: Target, groups: Index, loads: Index) -> Index:
    """Among how many groups to share the work of each of `groups`, whose items would each make `loads`."""
    habits, groups = habits_of(target), maximum(groups, 1)
    wanted = Index.of(target.units * habits.groups_per_unit)
    is_long = minimum(loads // (habits.split_loads + 1), 1)
    is_sparse = minimum(wanted // 4 // groups, 1)
    return maximum(minimum(wanted // groups, loads // (2 * habits.least_loads)) * (is_long * is_sparse), 1)


def _copies(op: ops.BandOp, most: int, budget: int) -> int:
    affordable = max(budget // max(geometry.cost(op), 1), 1)
    return most if most <= affordable else 1 << affordable.bit_length() - 1
