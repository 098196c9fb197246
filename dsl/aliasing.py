"""Which arrays of a call may be the same memory without changing the answer."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.dsl.nodes import Buffer
from lanewise.dsl.statements import Access, Plan, Statement
from lanewise.ir.index import Var

Pairs = list[tuple[Buffer, Buffer]]


def overlaps(plan: Plan, buffers: Sequence[Buffer]) -> tuple[Pairs, Pairs]:
    """The (written, other) pairs that must not overlap at all, and those that may also coincide exactly."""
    reads = {statement: statement.reads for statement in plan.statements}
    used = {read.buffer for accesses in reads.values() for read in accesses}
    passed = [buffer for buffer in buffers if buffer.role in ("argument", "out") and not buffer.constant]
    disjoint: Pairs = []
    in_place: Pairs = []
    for position, written in enumerate(passed):
        for other in passed if written.written else ():
            if other.written and other in passed[position + 1 :]:
                disjoint.append((written, other))
            elif not other.written and other in used:
                (in_place if _may_coincide(written, other, reads) else disjoint).append((written, other))
    return disjoint, in_place


def _may_coincide(written: Buffer, other: Buffer, reads: dict[Statement, list[Access]]) -> bool:
    """Whether each element of `other` is read for the last time no later than its twin is written.

    Loops that pass values through scratch may be merged along the axes that they share. So an earlier loop may read
    `other` only if each of its axes runs along the same dimension as the writer's axis that it would merge with.
    """
    if written.type.shape != other.type.shape or written.type.itemsize != other.type.itemsize:
        return False
    writers = [(each, store.target) for each in reads for store in each.stores if store.target.buffer is written]
    if len(writers) != 1:
        return not writers
    ((writer, target),) = writers
    # For each array, the dimension of `written` that each of its own runs along.
    alignments: dict[tuple[Buffer, int], set[int]] = {}
    before = False
    for statement in reversed(reads):
        own = [read for read in reads[statement] if read.buffer is other]
        along: dict[Var | None, set[int]] = {}
        if statement is writer:
            if any(read.indices != target.indices for read in own):
                return False
            along = {index.variable: {d} for d, index in enumerate(target.indices)}
            before = True
        elif not before:
            if own:
                return False
        else:
            for store in statement.stores:
                for d, index in enumerate(store.target.indices):
                    along.setdefault(index.variable, set()).update(alignments.get((store.target.buffer, d), ()))
            for axis in statement.body.axes if own else ():
                dimensions = along.get(axis, ())
                aligned = dimensions and all(read.indices[d].variable is axis for read in own for d in dimensions)
                if not aligned and axis.extent != 1:
                    return False
        for read in reads[statement]:
            for d, index in enumerate(read.indices):
                if index.variable in statement.body.axes:
                    alignments.setdefault((read.buffer, d), set()).update(along.get(index.variable, ()))
    return True
