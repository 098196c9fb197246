"""The values of the forward pass, as the backward pass can get them: in a reversed loop, from tapes or anew."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lanewise.dsl.gradients.tapes import Entry, counters_around
from lanewise.dsl.graph.nodes import Node, Read
from lanewise.dsl.graph.recording import Graph
from lanewise.dsl.graph.steps import Assertion, Define, Enter, Leave, Step, Write
from lanewise.dsl.graph.variables import AxisVar, Body, Position, StepVar
from lanewise.ir.errors import InvalidValue
from lanewise.ir.index import ZERO, Index, Var
from lanewise.ir.index.bounds import never_zero

_TOO_MANY_STEPS = (
    "the gradient keeps values from each step of a lw.range, and this one has more steps than it had room for; "
    "put their number after `*`, or bound it, as in lw.range(np.minimum(steps, 10_000))"
)


class ForwardValues:
    """The forward pass is the steps from `start` on, up to now."""

    def __init__(self, graph: Graph, start: int, entries: dict[Node, Entry]) -> None:
        self.graph, self.start, self.entries = graph, start, entries
        self.variables: dict[Var, Index] = {}  # What stands for each variable of a reversed loop.
        self._nodes: ChainMap[Node, Node] = ChainMap()
        self._bodies: dict[int, Body | None] = {}  # Of each write.
        body = graph.body
        for time, step in enumerate(graph.steps[start:], start):
            if isinstance(step, Enter):
                body = step.variable.body
            elif isinstance(step, Leave) and body:
                body = body.parent
            elif isinstance(step, Write):
                self._bodies[time] = body

    def loop_of(self, node: Node) -> Body | None:
        """The innermost loop of the forward pass in which the node changes."""
        return node.body if node.body and node.body.start >= self.start else None

    @contextmanager
    def reversed(self, counter: StepVar) -> Iterator[StepVar]:
        first, last = self.indices((counter.first, counter.last))
        step = self.graph.enter(counter.name, ZERO, last - first + 1)
        self.variables[counter] = last - step.index
        self._nodes = self._nodes.new_child()
        yield step
        self._nodes = self._nodes.parents
        self.graph.leave()

    def repeat_definitions(self, steps: Iterable[Step]) -> None:
        """Starts a reversed step with the indices that these steps took from data, and the guards that they checked."""
        for step in steps:
            if isinstance(step, Define):
                bounds = self.indices((step.variable.first, step.variable.last))
                self.variables[step.variable] = self.graph.define(self.node(step.values[0]), *bounds)
            elif isinstance(step, Assertion) and step.values[0].kind == "test":
                for guard in self.indices(step.values[0].detail):
                    self.graph.sizes.assume(guard)

    def indices(self, indices: Iterable[Index]) -> tuple[Index, ...]:
        indices = tuple(indices)
        if not self.variables:
            return indices
        self.axes(each for index in indices for each in index.variables if isinstance(each, AxisVar | Position))
        return tuple(index.substitute(self.variables) for index in indices)

    def axes(self, axes: Iterable[Any]) -> tuple[Any, ...]:
        """An axis or a position whose extent follows a reversed loop is replaced."""
        found = []
        for axis in axes:
            if axis not in self.variables and not axis.extent.variables.isdisjoint(self.variables):
                extent = axis.extent.substitute(self.variables)
                new = Position(extent) if isinstance(axis, Position) else AxisVar(axis.name, extent, axis.position)
                self.variables[axis] = new.index
            found.append(self.variables.get(axis, axis.index).variable)
        return tuple(found)

    def node(self, root: Node) -> Node:
        pending = [root]
        while pending:
            node = pending[-1]
            if not self.loop_of(node) or node in self._nodes:
                pending.pop()
            elif self._is_taped(node):
                buffer, indices, guards, room = self.entries[node]
                for guard in self.indices(room):
                    self.graph.sizes.assume(guard, (_TOO_MANY_STEPS, InvalidValue))
                self._nodes[node] = self.graph.read(buffer, self.indices(indices), self.indices(guards))
            elif missing := [each for each in node.operands if self.loop_of(each) and each not in self._nodes]:
                pending += missing
            else:
                self._nodes[node] = self._recomputed(node, [self._nodes.get(each, each) for each in node.operands])
        return self._nodes.get(root, root)

    def _recomputed(self, node: Node, operands: list[Node]) -> Node:
        graph, detail = self.graph, node.detail
        match node.kind:
            case "index":
                return graph.index(self.indices([detail])[0], node.dtype)
            case "test":
                return graph.test(self.indices(detail))
            case "read":
                indices, guards = self.indices(detail.indices), self.indices(detail.guards)
                detail = Read(detail.buffer, indices, guards, *graph.now(detail.buffer), self.axes(detail.positions))
            case "substitute":
                used = [pair for pair in zip(detail.axes, detail.indices) if pair[0] in node.operands[0].free]
                axes, indices = self.axes(axis for axis, _ in used), self.indices(index for _, index in used)
                detail = detail._replace(axes=axes, indices=indices)
            case "reduce" | "fold" | "mark":
                detail = detail._replace(axes=self.axes(detail.axes))
        return graph.node(node.kind, node.dtype, detail, *operands)

    def _is_taped(self, node: Node) -> bool:
        if node.kind != "read":
            return node in self.entries
        read = node.detail
        writes = (time for time in read.buffer.writes if time in self._bodies)
        return any(self._overwrites(time, read.indices, node.body, read.time) for time in writes)

    def replaces(self, time: int, earlier: int) -> bool:
        """Whether the write at one step may replace values that the write at another, or the same, has left."""
        return self._overwrites(time, self._write(earlier).indices, self._bodies[earlier], earlier + 1)

    def _write(self, time: int) -> Write:
        write = self.graph.steps[time]
        assert isinstance(write, Write)
        return write

    def _overwrites(self, time: int, indices: Sequence[Index], body: Body | None, since: int) -> bool:
        """Whether a write may reach these elements after step `since` of a body: in the same round, or a later one."""
        own, other = (counters_around(self.graph, each, self.start) for each in (body, self._bodies[time]))
        shared = [counter for counter in own if counter in other]
        cases: list[tuple[int, StepVar | None]] = [(counter.since - 1, counter) for counter in shared]
        if time >= since:
            cases.append((shared[-1].since if shared else self.start, None))
        return any(_may_meet(indices, self._write(time).indices, *case) for case in cases)


def _may_meet(read: Iterable[Index], written: Iterable[Index], start: int, later: StepVar | None) -> bool:
    """The write has its own values of the variables of loops from step `start` on, and a larger one of `later`."""
    renamed: dict[Var, Index] = {}

    def elsewhere(index: Index) -> Index:
        for variable in sorted(index.variables, key=lambda variable: variable.serial):
            is_own = isinstance(variable, StepVar) and variable.body is not None and variable.body.start >= start
            if variable not in renamed and (is_own or isinstance(variable, AxisVar)):
                first = variable.index + 1 if variable is later else elsewhere(variable.first)
                renamed[variable] = Var.ranging(variable.name, first, elsewhere(variable.last) + 1).index
        return index.substitute(renamed)

    return not any(never_zero(one - elsewhere(other)) for one, other in zip(read, written))
