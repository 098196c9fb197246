"""Sends unsafe in-place updates through scratch, and gives all scratch its layout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from lanewise.dsl.graph.nodes import Buffer
from lanewise.dsl.graph.statements import Access, Operation, Plan, Scope, Statement, Store
from lanewise.dsl.graph.variables import AxisVar, axes_in, longest
from lanewise.dsl.planning.collisions import may_meet
from lanewise.ir.arrays import ArrayType
from lanewise.ir.index import ONE, Index, Var


def separate_updates(plan: Plan, overlapping: bool) -> None:
    """Iterations must be independent, so one that may read what another writes stores to scratch and is copied."""
    statements = []
    for statement in plan.statements:
        statements.append(statement)
        for position, store in enumerate(statement.stores):
            buffer = store.target.buffer
            if (overlapping and buffer.role in ("argument", "out")) or needs_staging(statement, store):
                staged = Buffer("staged", "scratch", buffer.dtype)
                places = tuple(axis.place for axis in statement.body.axes)
                statement.stores[position] = store._replace(target=Access(staged, places))
                statements.append(_copy(staged, store, statement.body))
    plan.statements = statements


def needs_staging(statement: Statement, store: Store) -> bool:
    """Whether one iteration may read an element that the store writes in another."""
    write = store.target
    reads = (read.indices for read in statement.reads if read.buffer is write.buffer and read.indices != write.indices)
    return bool(statement.body.axes) and any(may_meet(indices, write.indices) for indices in reads)


def _copy(staged: Buffer, store: Store, source: Scope) -> Statement:
    """A loop that only copies scratch to arguments may overlap the others, so no pass joins it to its neighbours."""
    axes = tuple(AxisVar(axis.name, axis.extent) for axis in source.axes)
    body = Scope(axes or (AxisVar("once", ONE),), source.parent)
    renamed: dict[Var, Index] = {old: new.place for old, new in zip(source.axes, axes)}
    bits = "uint8" if staged.dtype == "bool" else staged.dtype
    read = Operation("read", bits, Access(staged, tuple(renamed.values())), (), store.line)
    body.operations.append(read)
    target = Access(store.target.buffer, tuple(index.substitute(renamed) for index in store.target.indices))
    return Statement(body, [Store(target, read, store.line)])


def name_scratch(plan: Plan, taken: Iterable[str]) -> None:
    """After the user's variable, or else by number. Of several with one name, the last is the variable itself."""
    names = set(taken)
    counts = Counter(names)
    for number, buffer in reversed(list(enumerate(plan.scratch))):
        name = stem = buffer.variable or f"{buffer.name}{number}"
        while name in names:
            counts[stem] = max(counts[stem], 1) + 1
            name = f"{stem}_{counts[stem]}"
        names.add(name)
        buffer.name = name


def lay_out_scratch(plan: Plan) -> None:
    """Orders and blocks each scratch array like the array that covers most of its loop."""
    for statement in plan.statements:
        axes = statement.body.axes
        for store in statement.stores:
            buffer = store.target.buffer
            if buffer.role != "scratch" or buffer.written:
                continue
            model = max(statement.reads, key=lambda read: _covered(read, axes), default=None)
            buffer.order, blocks = _layout_like(model, axes) if model else (tuple(range(len(axes))), [])
            buffer.type = ArrayType.dense(buffer.dtype, [longest(axis.extent) for axis in axes], buffer.order, blocks)
            buffer.written = True


def _covered(read: Access, axes: tuple[AxisVar, ...]) -> tuple[int, bool]:
    return len(axes_in(*read.indices).intersection(axes)), not read.buffer.constant


def _layout_like(model: Access, axes: tuple[AxisVar, ...]) -> tuple[tuple[int, ...], list[tuple[int, int]]]:
    # The scratch's dimensions that run along each of the model's.
    along: dict[int, list[int]] = {d: [] for d in model.buffer.order}
    missing: list[int] = []
    for position, axis in enumerate(axes):
        holders = [d for d in along if axis in model.indices[d].variables]
        (along[holders[-1]] if holders else missing).append(position)
    missing = [position for position in missing if axes[position].extent != 1]
    # An axis that the model lacks takes the place of one that is summed away, as a product's columns do.
    vacant = [d for d in sorted(along) if not along[d] and axes_in(model.indices[d])]
    if len(vacant) == len(missing):
        for d, position in zip(vacant, missing):
            along[d].append(position)
    placed = [position for positions in along.values() for position in positions]
    moving = iter(placed)
    order = tuple(next(moving) if position in placed else position for position in range(len(axes)))
    return order, [(along[block.axis][-1], block.size) for block in model.buffer.type.blocks if along[block.axis]]
