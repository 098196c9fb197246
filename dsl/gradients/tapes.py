"""Keeps the values that a loop overwrites, for the loop that runs its steps backward.

Each loop under a gradient ends its body with a write to a tape for every value that might be needed. The planner drops
the tapes that nothing reads.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lanewise.dsl import limits
from lanewise.dsl.dtypes import kind
from lanewise.dsl.gradients.cotangents import in_order
from lanewise.dsl.gradients.inversion import loop_name
from lanewise.dsl.graph.nodes import Buffer, Node
from lanewise.dsl.graph.recording import Graph
from lanewise.dsl.graph.steps import Enter, Step
from lanewise.dsl.graph.variables import AxisVar, Body, StepVar, axes_in, longest, stepped_in
from lanewise.dsl.planning.costs import points, typical
from lanewise.ir.arrays import ITEMSIZE, ArrayType
from lanewise.ir.index import ONE, Index, product
from lanewise.ir.index.bounds import larger, smaller


class Entry(NamedTuple):
    """Where a node's value is kept, in terms of its own axes and the counters of the loops around it.

    The tape has every step only if the guards in `room` hold.
    """

    buffer: Buffer
    indices: tuple[Index, ...]
    guards: tuple[Index, ...]
    room: tuple[Index, ...]


class Tapes:
    """`starts` has the first step of each gradient whose forward pass is being traced."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.starts: list[int] = []
        self.entries: dict[Node, Entry] = {}

    def record(self) -> None:
        """Ends the body of the innermost loop."""
        graph, body = self.graph, self.graph.body
        assert body is not None
        counters = counters_around(graph, body, self.starts[0]) if self.starts else []
        if not counters:
            return
        slabs: dict[Node, Entry] = {}
        changing: set[Node] = set()
        for node in nodes_within(body, graph.steps[body.start :]):
            is_state = node.kind == "read" and node.detail.buffer.role == "scratch"
            if is_state or not changing.isdisjoint(node.operands):
                changing.add(node)
            if node.body is not body or node not in changing:
                continue
            if is_state and (slab := self._slab(node)):
                whole, axes, indices = slab
                if whole not in slabs:
                    slabs[whole] = self._write(whole, counters, axes, node.detail.buffer)
                indices = (*slabs[whole].indices[: len(counters)], *indices)
                self.entries[node] = slabs[whole]._replace(indices=indices, guards=node.detail.guards)
            elif is_state or node.kind == "part" or (node.kind == "reduce" and kind(node.dtype) == "f"):
                self.entries[node] = self._write(node, counters, in_order(node.free), None)

    def _slab(self, node: Node) -> tuple[Node, tuple[AxisVar, ...], tuple[Index, ...]] | None:
        """A read of the whole dimensions that this one moves along, which shifted reads and windows can share."""
        read, shape = node.detail, node.detail.buffer.type.shape
        moving = [d for d, index in enumerate(read.indices) if axes_in(index) or read.guards]
        axes = self.graph.dimensions([shape[d] for d in moving])
        if read.positions or stepped_in(axis.extent for axis in node.free) or points(axes) > 2 * points(node.free):
            return None
        places = dict(zip(moving, axes))
        indices = tuple(places[d].place if d in places else index for d, index in enumerate(read.indices))
        whole = self.graph.node("read", node.dtype, read._replace(indices=indices, guards=()))
        return whole, axes, tuple(read.indices[d] for d in moving)

    def _write(self, node: Node, counters: list[StepVar], axes: Sequence[AxisVar], model: Buffer | None) -> Entry:
        shape = [longest(axis.extent) for axis in axes]
        counts = [counter.last - counter.first + 1 for counter in counters]
        lengths = _lengths(counts, product(shape) * ITEMSIZE[node.dtype])
        order = list(range(len(axes)))
        if model:
            ranks = {node.detail.indices[d].variable: rank for rank, d in enumerate(model.order)}
            order.sort(key=lambda d: ranks.get(axes[d], 0))
        tape = Buffer("tape", "scratch", node.dtype, order=(*range(len(counters)), *(len(counters) + d for d in order)))
        tape.type = ArrayType.dense(node.dtype, [*lengths, *shape], tape.order)
        steps = (smaller(counter.index - counter.first, length - 1) for counter, length in zip(counters, lengths))
        indices = (*steps, *(axis.place for axis in axes))
        self.graph.write(tape, axes, list(map(loop_name, axes)), indices, node)
        return Entry(tape, indices, (), tuple(length - count for length, count in zip(lengths, counts)))


def counters_around(graph: Graph, body: Body | None, start: int) -> list[StepVar]:
    """Of the loops around and including `body` that begin at step `start` or later, outermost first."""
    counters = []
    while body and body.start >= start:
        step = graph.steps[body.start]
        assert isinstance(step, Enter)
        counters.append(step.variable)
        body = body.parent
    return counters[::-1]


def _lengths(counts: Sequence[Index], size: Index) -> list[Index]:
    """The steps of each loop that a tape has room for, if each takes `size` bytes.

    Scratch is allocated before any data is read. So the outermost loop with no known bound gets what fits in a budget.
    """
    lengths = [larger(longest(count), ONE) for count in counts]
    unbounded = [at for at, count in enumerate(counts) if stepped_in([count]) and lengths[at].lo > limits.TAPE_STEPS]
    inner = limits.INNER_TAPE_STEPS
    for at in unbounded:
        lengths[at] = ONE
    while inner > 1 and (size * product(lengths)).evaluate(typical) * inner ** len(unbounded) > limits.TAPE_BYTES:
        inner -= 1  # Large steps leave the outer loop as many as the inner ones.
    for at in unbounded:
        lengths[at] = Index.of(inner)
    for at in unbounded[:1]:
        step = larger(size * product(lengths[:at] + lengths[at + 1 :]), ONE)
        lengths[at] = smaller(larger(Index.of(limits.TAPE_BYTES) // step, ONE), Index.of(limits.TAPE_STEPS))
    return lengths


def is_within(body: Body, node: Node) -> bool:
    """For a node that the loop uses."""
    return node.body is not None and node.body.start >= body.start


def nodes_within(body: Body, steps: Iterable[Step]) -> list[Node]:
    """Those of the steps' nodes that change in the loop, operands first."""
    found: set[Node] = set()
    pending = [value for step in steps for value in step.values]
    while pending:
        if (node := pending.pop()) not in found and is_within(body, node):
            found.add(node)
            pending += node.operands
    return sorted(found, key=lambda node: node.serial)
