"""Which arrays of a call may be the same memory without changing the answer.

Passes may assume that distinct arrays are disjoint within a statement, with one exception: an argument that is only
read may be the very same elements as a written one of its shape, if each is read before it is written. So a read
may always be shared or moved earlier, and only a pass that moves a write ahead of a read must ask `memory_of`.
An input that is marked `unaliased` is never such a twin.

Any other overlap takes a second program, in which each write to an argument is a statement of its own that copies
from scratch. So no pass joins such a copy to another statement, and none carries a load of any argument past a
statement that writes one.
"""

from __future__ import annotations

import bisect
from collections.abc import Hashable, Sequence

from lanewise.dsl.graph.nodes import Buffer
from lanewise.dsl.graph.statements import Access, Plan
from lanewise.ir.index import Index

Pairs = list[tuple[Buffer, Buffer]]

_MOST_TWINS = 16  # Of one input. Keeps the work linear in the number of arrays.


def overlaps(plan: Plan, buffers: Sequence[Buffer]) -> tuple[list[Buffer], list[Buffer], Pairs]:
    """The arrays that are written, those that are used, and the (written, other) pairs that may coincide exactly.

    Those pairs aside, no written array may overlap another that is used.
    """
    last_reads: dict[Buffer, tuple[int, set[tuple[Index, ...]]]] = {}
    stores: dict[Buffer, list[tuple[int, Access]]] = {}
    for time, statement in enumerate(plan.statements):
        for read in statement.reads:
            if read.buffer not in last_reads or last_reads[read.buffer][0] < time:
                last_reads[read.buffer] = time, set()
            last_reads[read.buffer][1].add(read.indices)
        for store in statement.stores:
            stores.setdefault(store.target.buffer, []).append((time, store.target))
    passed = [buffer for buffer in buffers if buffer.role in ("argument", "out") and not buffer.constant]
    written = [buffer for buffer in passed if buffer.written]
    used = [buffer for buffer in passed if buffer.written or buffer in last_reads]
    # In a loop, a read that stands before a write also follows it. So it does in strips, if the stages are placed.
    placeable = _stage_inputs(plan, written) if written else set()
    for buffer in used:
        buffer.unaliased = buffer in placeable and not buffer.written
    if plan.has_loops:
        return written, used, []

    # The plan may share or move a read that the function makes after a write. None follows `out`, or its last write.
    last_write = max((buffer.writes[-1] for buffer in buffers if buffer.writes), default=None)
    writers: dict[Hashable, list[tuple[int, Access]]] = {}
    for buffer, found in stores.items():
        if len(found) == 1 and (buffer.role == "out" or (buffer.role == "argument" and buffer.writes == [last_write])):
            writers.setdefault(_form(buffer), []).extend(found)
    in_place: Pairs = []
    for other in (buffer for buffer in used if not buffer.written and not buffer.unaliased):
        (last_read, indices), alike = last_reads[other], writers.get(_form(other), [])
        first = bisect.bisect_left(alike, last_read, key=lambda writer: writer[0])
        for time, target in alike[first : first + _MOST_TWINS]:
            if time > last_read or indices == {target.indices}:
                in_place.append((target.buffer, other))
    twins = {other for _, other in in_place}
    for buffer in used if placeable else ():
        buffer.unaliased = not buffer.written and buffer not in twins
    return written, used, in_place


def _stage_inputs(plan: Plan, written: Sequence[Buffer]) -> set[Buffer]:
    """What is read to fill scratch, if a window or a contraction reads scratch with as many axes as an output."""
    rank = min(_rank(buffer) for buffer in written)
    for statement in plan.statements:
        places: dict[Buffer, tuple[Index, ...]] = {}
        for read in statement.reads:
            if read.buffer.role == "scratch" and _rank(read.buffer) >= rank:
                axes = {index.variable for index in read.indices if index.terms}
                is_pointwise = None not in axes and axes.issuperset(a for a in statement.body.axes if a.extent != 1)
                if not is_pointwise or places.setdefault(read.buffer, read.indices) != read.indices:
                    fills = (
                        each for each in plan.statements if any(s.target.buffer.role == "scratch" for s in each.stores)
                    )
                    return {read.buffer for each in fills for read in each.reads}
    return set()


def _rank(buffer: Buffer) -> int:
    return sum(extent != 1 for extent in buffer.type.shape)


def _form(buffer: Buffer) -> Hashable:
    return buffer.type.shape, buffer.type.itemsize
