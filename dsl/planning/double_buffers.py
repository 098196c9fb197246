"""Lets an array that each step of a loop updates from its neighbours alternate between two copies.

`for t: u[1:-1] = f(u[:-2], u[2:])` would write scratch and copy it back in every step. Instead each update reads one
copy and writes the other. The copies agree outside the updated part, since any other assignment goes to both.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence

from lanewise.dsl import limits
from lanewise.dsl.graph.nodes import Buffer
from lanewise.dsl.graph.sizes import Sizes
from lanewise.dsl.graph.statements import Access, Operation, Plan, Scope, Statement, Store
from lanewise.dsl.graph.steps import Assertion, Enter, Leave
from lanewise.dsl.graph.variables import AxisVar, StepVar, longest, stepped_in
from lanewise.dsl.planning.scratch import needs_staging
from lanewise.ir.arrays import ArrayType
from lanewise.ir.index import ONE, ZERO, Index, Var, maximum

_FEWEST_STEPS = 8  # That repay the copies before and after the loop.
_AXES = [Var(f"axis{number}") for number in range(limits.RANK)]  # Stand for the axes of any statement.


def alternate_updates(plan: Plan, sizes: Sizes) -> None:
    open_bodies: list[list[Statement]] = [[]]
    for statement in plan.statements:
        if isinstance(statement.step, Enter):
            open_bodies.append([])
        open_bodies[-1].append(statement)
        if isinstance(statement.step, Leave):
            loop = open_bodies.pop()
            open_bodies[-1] += _with_copies(loop, sizes)
    (plan.statements,) = open_bodies


def _with_copies(loop: list[Statement], sizes: Sizes) -> list[Statement]:
    """`loop` runs from the statement that enters it to the one that leaves it."""
    assert isinstance(loop[0].step, Enter)
    counter, own = loop[0].step.variable, list(_outside_inner_loops(loop[1:-1]))
    count = counter.last + 1 - counter.first
    if (count.hi if stepped_in([count]) else sizes.hint(count)) < _FEWEST_STEPS:
        return loop
    staged = {store.target.buffer: (each, store) for each in own for store in each.stores if needs_staging(each, store)}
    before, after = [], []
    for buffer, (statement, store) in staged.items():
        part = _part(statement, store)
        updates = [
            each for each in own if any(s.target.buffer is buffer and _part(each, s) == part for s in each.stores)
        ]
        if _pays(buffer, statement, store, sizes) and _allows(buffer, loop, own, updates, sizes):
            copies = _alternate(buffer, loop, updates, counter)
            last = len(updates) * maximum(count, 0) % 2
            before.append(_copy(statement, store, (buffer, ()), [(copies, (ZERO,)), (copies, (ONE,))]))
            after.append(_copy(statement, store, (copies, (last,)), [(buffer, ())]))
    return [*before, *loop, *after]


def _outside_inner_loops(statements: Sequence[Statement]) -> Iterator[Statement]:
    depth = 0
    for statement in statements:
        depth += isinstance(statement.step, Enter) - isinstance(statement.step, Leave)
        yield from [statement] * (depth == 0)


def _part(statement: Statement, store: Store) -> Hashable:
    """Equal for stores that write the same elements."""
    axes = statement.body.axes
    numbered: dict[Var, Index] = {axis: _AXES[number].index for number, axis in enumerate(axes)}
    return tuple(axis.extent for axis in axes), tuple(index.substitute(numbered) for index in store.target.indices)


def _elements(extents: Sequence[Index], sizes: Sizes) -> int:
    return math.prod(sizes.hint(longest(extent)) for extent in extents)


def _written_by(statement: Statement, sizes: Sizes) -> int:
    return _elements([axis.extent for axis in statement.body.axes], sizes)


def _pays(buffer: Buffer, update: Statement, store: Store, sizes: Sizes) -> bool:
    """Whether every step updates the same part, and that is most of the array."""
    if buffer.type.blocks or stepped_in([*store.target.indices, *(axis.extent for axis in update.body.axes)]):
        return False
    return 2 * _written_by(update, sizes) >= _elements(buffer.type.shape, sizes)


def _allows(
    buffer: Buffer, loop: list[Statement], own: list[Statement], updates: list[Statement], sizes: Sizes
) -> bool:
    """The other assignments must be small. An error must not leave an argument's new values in the copies."""
    if buffer.role != "scratch" and any(isinstance(each.step, Assertion) for each in loop):
        return False
    others = {each for each in loop for store in each.stores if store.target.buffer is buffer}.difference(updates)
    return others <= {*own} and 2 * sum(_written_by(each, sizes) for each in others) <= _written_by(updates[0], sizes)


def _alternate(buffer: Buffer, loop: list[Statement], updates: list[Statement], counter: StepVar) -> Buffer:
    """Has the loop use two copies of the array, which it returns."""
    order = (0, *(d + 1 for d in buffer.order))
    layout = ArrayType.dense(buffer.dtype, (2, *buffer.type.shape), order)
    copies = Buffer("copies", "scratch", buffer.dtype, layout, order, written=True)

    def moved(access: Access, turn: Index) -> Access:
        return access._replace(buffer=copies, indices=(turn, *access.indices))

    current = len(updates) * (counter.index - counter.first) % 2
    for statement in loop:
        for operation in statement.body.walk():
            if operation.kind == "read" and operation.detail.buffer is buffer:
                operation.detail = moved(operation.detail, current)
        if statement in updates:
            current = 1 - current
        turns = (current,) if statement in updates else (current, 1 - current)
        stores = [store for store in statement.stores if store.target.buffer is buffer]
        statement.stores = [store for store in statement.stores if store not in stores]
        statement.stores += [store._replace(target=moved(store.target, turn)) for store in stores for turn in turns]
    return copies


_Copy = tuple[Buffer, tuple[Index, ...]]  # An array, and the leading indices that pick one copy.


def _copy(update: Statement, store: Store, source: _Copy, targets: Sequence[_Copy]) -> Statement:
    array = store.target.buffer
    axes = tuple(AxisVar(f"d{d}", extent) for d, extent in enumerate(array.type.shape))
    body, places = Scope(axes, update.body.parent), tuple(axis.place for axis in axes)
    bits = "uint8" if array.dtype == "bool" else array.dtype
    read = Operation("read", bits, Access(source[0], (*source[1], *places)), (), store.line)
    body.operations.append(read)
    return Statement(body, [Store(Access(buffer, (*turn, *places)), read, store.line) for buffer, turn in targets])
