"""Walks the steps and nodes of a forward pass in reverse, and records the backward pass after them."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate

from lanewise.dsl.dtypes import computed_as
from lanewise.dsl.gradients import rules
from lanewise.dsl.gradients.activity import Activity, differentiable_operands
from lanewise.dsl.gradients.adjoints import Adjoint, Region, Use
from lanewise.dsl.gradients.cotangents import Cotangent, in_order, negated, total, value_of
from lanewise.dsl.gradients.custom_results import as_cotangents
from lanewise.dsl.gradients.folds import in_sequence
from lanewise.dsl.gradients.forward_values import ForwardValues
from lanewise.dsl.gradients.loop_sums import LoopSum
from lanewise.dsl.gradients.marks import CustomRule, marked
from lanewise.dsl.gradients.tapes import Tapes
from lanewise.dsl.graph.nodes import Buffer, Node
from lanewise.dsl.graph.recording import active, range_guards
from lanewise.dsl.graph.steps import Enter, Leave, Step, Write
from lanewise.dsl.graph.variables import AxisVar, Body
from lanewise.dsl.tracing.operands import indexed
from lanewise.dsl.tracing.terms import Term, operand

# A node, and its cotangent for each point of some axes, which include its own.
Seed = tuple[Node, Sequence[AxisVar], Cotangent]
_MOST_COMPARED_WRITES = 16
_MOST_SEPARATE_SUMS = 4


class ForwardPass:
    """What is recorded from now on, and the variables that it is differentiated by."""

    def __init__(self) -> None:
        self.graph = graph = active()
        graph.tapes = graph.tapes or Tapes(graph)
        self.start = len(graph.steps)
        self.variables: list[Node | Buffer] = []

    def variable(self, node: Node, axes: Sequence[AxisVar]) -> Node:
        """The same value, apart from every other use of it."""
        self.variables.append(mark := marked(object(), axes, node))
        return mark

    def alias(self, buffer: Buffer) -> Buffer:
        """The same memory, apart from every other use of it."""
        self.variables.append(alias := replace(buffer, original=buffer))
        return alias

    @contextmanager
    def recording(self) -> Iterator[None]:
        self.graph.tapes.starts.append(self.start)
        try:
            yield
        finally:
            self.graph.tapes.starts.pop()

    def pull(self, seeds: Sequence[Seed]) -> dict[Node | Buffer, Adjoint]:
        backward = _Backward(self, [node for node, _, _ in seeds], any(each.is_partial for _, _, each in seeds))
        for node, axes, cotangent in seeds:
            backward.send(node, cotangent, axes)
        backward.walk(self.start, backward.stop, None)
        return {variable: backward.adjoint(variable) for variable in self.variables}


class _Backward:
    def __init__(self, forward: ForwardPass, results: Sequence[Node], in_a_branch: bool) -> None:
        self.graph = graph = forward.graph
        self.start, self.stop, self.variables = forward.start, len(graph.steps), set(forward.variables)
        self.values = ForwardValues(graph, self.start, graph.tapes.entries)
        self.active = Activity(graph, self.start, self.variables, results)
        self.times, self.sources = self.active.times, self.active.sources
        self.updated: set[Buffer] = set()  # Those whose cotangents change in the loop that is being reversed.
        # In the gradient of a gradient, a cotangent that happens to be zero still has a derivative.
        self.has_branches = not graph.is_differentiating and (in_a_branch or self.active.has_branches)
        self.adjoints: dict[Node | Buffer, Adjoint] = {}
        self.parts: defaultdict[Node, dict[int, Cotangent]] = defaultdict(dict)  # Of a node's results.
        self.queues: defaultdict[Body | None, list[tuple[int, int, Node]]] = defaultdict(list)
        self.queued: set[Node] = set()
        self.selections: dict[Node, Node] = {}  # Of a node, against a constant.

    def adjoint(self, owner: Node | Buffer) -> Adjoint:
        if owner not in self.adjoints:
            if isinstance(owner, Buffer):
                axes, model = self.graph.dimensions(owner.type.shape), owner
            else:
                axes, model = self._axes(owner), None
                self._enqueue(owner)
            self.adjoints[owner] = Adjoint(axes, computed_as(owner.dtype), model, self.has_branches)
        return self.adjoints[owner]

    def _axes(self, node: Node) -> tuple[AxisVar, ...]:
        return self.values.axes(in_order(node.free))

    def _enqueue(self, node: Node) -> None:
        if node not in self.queued and node not in self.variables:
            self.queued.add(node)
            heapq.heappush(self.queues[self.values.loop_of(node)], (-self.times[node], -node.serial, node))

    def send(self, node: Node, cotangent: Cotangent | None, axes: Sequence[AxisVar]) -> None:
        """Gives a node a cotangent for each point of the axes, which is summed over those that it lacks."""
        if cotangent and node in self.times:
            adjoint = self.adjoint(node)
            adjoint.add(cotangent.over(axis for axis in axes if axis not in adjoint.axes))

    def walk(self, first: int, stop: int, body: Body | None) -> None:
        """Takes the steps of one body from last to first. Before each, the nodes that it may change are done."""
        queue, time, steps = self.queues[body], stop - 1, self.graph.steps
        while True:
            while queue and (time < first or -queue[0][0] > time):
                self._node(heapq.heappop(queue)[2])
            if time < first:
                return
            if isinstance(step := steps[time], Write):
                self._write(step, time)
            elif isinstance(step, Leave):
                time, end = self._start_of_loop(time), time
                self._loop(time, end)
            time -= 1

    def _start_of_loop(self, time: int) -> int:
        depth = 1
        while depth:
            time -= 1
            depth += isinstance(self.graph.steps[time], Leave) - isinstance(self.graph.steps[time], Enter)
        return time

    def _write(self, write: Write, time: int) -> None:
        if write.buffer not in self.adjoints:
            return
        adjoint = self.adjoints[write.buffer]
        axes, indices = self.values.axes(write.axes), self.values.indices(write.indices)
        if not write.deferred and self._replaces(time, write.buffer):
            self.send(write.value, adjoint.take(axes, indices), axes)
        elif write.value in self.times:
            if write.buffer in self.updated and not write.deferred:
                adjoint.flush()
            self.send(write.value, adjoint.stored(indices) if write.deferred else adjoint.at(indices), axes)

    def _replaces(self, time: int, buffer: Buffer) -> bool:
        """Whether a write may replace an active value."""
        rivals = self.active.writes.get(buffer, ())
        return len(rivals) > _MOST_COMPARED_WRITES or any(self.values.replaces(time, each) for each in rivals)

    def _loop(self, start: int, end: int) -> None:
        """A cotangent that the steps change, of something from outside the loop, is in memory between them."""
        graph, values = self.graph, self.values
        enter = graph.steps[start]
        assert isinstance(enter, Enter) and enter.variable.body is not None
        body, counter, steps = enter.variable.body, enter.variable, dict(enumerate(graph.steps[start:end], start))
        writes = {
            at: step for at, step in steps.items() if isinstance(step, Write) and step.buffer in self.active.writes
        }
        if not any(write.buffer in self.adjoints for write in writes.values()):
            return
        written = {write.buffer: self.adjoint(write.buffer) for write in writes.values()}
        read = self.active.used_in(body, list(writes.values()))
        around, self.updated = self.updated, {each for each in written if each in read}
        self.updated.update(
            step.buffer for at, step in writes.items() if step.deferred or self._replaces(at, step.buffer)
        )
        for buffer, adjoint in written.items():
            if buffer in self.updated:
                adjoint.flush()
            else:
                adjoint.cotangents()  # Whatever needs memory gets it now.
        sums = [LoopSum(self.adjoint(owner)) for owner in read if owner not in written]
        own = _own_steps(list(steps.values())[1:])
        handed_on = {step.buffer: step for step in own if isinstance(step, Write) and step.deferred}
        handed_on = {buffer: write for buffer, write in handed_on.items() if buffer in written}
        with values.reversed(counter) as step:
            values.repeat_definitions(own)
            for buffer, write in handed_on.items():  # The other half of the ring has no cotangent yet.
                turn, *places = values.indices(write.indices)
                written[buffer].cleared = Region(values.axes(write.axes), (1 - turn, *places))
            self.walk(start + 1, end, body)
            for each in reversed(sums):
                each.end_step(step)
            for buffer in reversed(written):
                if buffer in self.updated:
                    written[buffer].flush(deferred=buffer in handed_on)
        for each in sums:
            each.finish()
        for buffer, write in handed_on.items() if body.parent else ():  # The next round starts with a clean ring.
            first = (index.substitute({counter: counter.first}) for index in write.indices)
            written[buffer].cleared = Region(values.axes(write.axes), values.indices(first))
        self.updated = around

    def _node(self, node: Node) -> None:
        if node in self.parts:
            return self._fold(node) if node.kind == "fold" else self._custom(node)
        adjoint = self.adjoints.pop(node)
        if not (cotangents := adjoint.cotangents()):
            return
        if len(cotangents) > 1 or not self.active.is_only_use(node):  # Otherwise the gradient is that statement.
            layout = node.detail.indices if node.kind in ("read", "substitute") else ()
            cotangents = [adjoint.settled(each, layout) for each in cotangents]
        axes, operands = adjoint.axes, node.operands
        live = [each for each in differentiable_operands(node) if each in self.times]
        is_cast = node.kind == "apply" and node.detail in ("extf", "truncf")
        only_passes = node.kind in ("read", "substitute", "mark") or (node.detail == "select" and len(live) == 1)
        only_passes |= is_cast and computed_as(operands[0].dtype) == adjoint.dtype
        cotangent = cotangents[0] if only_passes and len(cotangents) == 1 else total(cotangents)
        if node.kind in ("read", "substitute"):
            self._access(node, cotangent, axes)
        elif node.kind == "part" or (node.kind == "mark" and len(operands) > 1):
            self.parts[operands[-1]][node.detail if node.kind == "part" else node.detail.role] = total([cotangent])
            self._enqueue(operands[-1])
        elif node.kind == "reduce":
            axes += self.values.axes(node.detail.axes)
            self.send(operands[0], self._apply(rules.REDUCTIONS[node.detail.combiner], node, cotangent), axes)
        elif node.detail == "select":
            condition = self.values.node(operands[0])
            if operands[2].kind == "constant" and (node.free, node.body) == (operands[1].free, operands[1].body):
                self.selections[operands[1]] = node
            self.send(operands[1], cotangent.where(condition), axes)
            self.send(operands[2], cotangent.where(negated(condition)), axes)
        elif only_passes:
            self.send(operands[0], cotangent, axes)
        elif is_cast:
            converted = operand(Term(cotangent.factors[0], adjoint.dtype), computed_as(operands[0].dtype))
            self.send(operands[0], cotangent._replace(factors=(converted,)), axes)
        else:
            self._function(node, cotangent, cotangents, axes)

    def _function(self, node: Node, whole: Cotangent, terms: Sequence[Cotangent], axes: Sequence[AxisVar]) -> None:
        """A broadcast addend sums each term by itself. Then no sum waits for another, and the whole is not kept."""
        are_plain = 1 < len(terms) <= _MOST_SEPARATE_SUMS and not any(term.summed for term in terms)
        is_square = node.detail == "mulf" and node.operands[0] is node.operands[1]
        for each, rule in zip(node.operands, (rules.square,) if is_square else rules.RULES[node.detail]):
            if rule and each in self.times:
                is_shift = node.detail in ("addf", "subf") and each.free < node.free
                for cotangent in terms if is_shift and are_plain else [whole]:
                    self.send(each, self._apply(rule, node, cotangent), axes)

    def _apply(self, rule: rules.Rule, node: Node, cotangent: Cotangent) -> Cotangent:
        known, names = {"y": node, **dict(zip("abc", node.operands))}, rules.parameters(rule)
        if (selection := self.selections.get(node)) and self.values.node(selection.operands[0]) in cotangent.taken:
            known["y"] = selection  # The same wherever it counts, so only one of the two need be kept.
        taken = {name: rules.as_value(self.values.node(known[name])) for name in names if name in known}
        over = {"over": rules.reducer(self.values.axes(node.detail.axes))} if "over" in names else {}
        given = rule(rules.as_value(cotangent.factors[0]), **taken, **over)
        factors = [indexed(each, "a rule").term for each in (given if isinstance(given, tuple) else [given])]
        may_be_nan = any(value.term.number is None for value in taken.values())
        first, *others = (operand(factor, cotangent.dtype) for factor in factors)
        return cotangent.times([first, *cotangent.factors[1:], *others], may_be_nan)

    def _access(self, node: Node, cotangent: Cotangent, axes: tuple[AxisVar, ...]) -> None:
        values, detail, lookups = self.values, node.detail, {}
        if node.kind == "read":
            source = self.adjoint(self.sources[node])
            indices, guards = values.indices(detail.indices), values.indices(detail.guards)
            lookups = dict(zip(values.axes(detail.positions), map(values.node, node.operands)))
        else:
            source, places = self.adjoint(node.operands[0]), dict(zip(detail.axes, detail.indices))
            indices = values.indices(places[axis] for axis in in_order(node.operands[0].free))
            guards = range_guards(indices, [axis.extent for axis in source.axes]) if detail.padded else ()
        source.uses.append(Use(cotangent._replace(guards=(*cotangent.guards, *guards)), axes, indices, lookups))

    def _fold(self, node: Node) -> None:
        forward, axes = ForwardPass(), self._axes(node)
        detail, operands = node.detail._replace(axes=self.values.axes(node.detail.axes)), []
        for each in node.operands:
            value = self.values.node(each)
            operands.append(forward.variable(value, self._axes(each)) if each in self.times else value)
        with forward.recording():
            results = in_sequence(detail, operands, axes)
        adjoints = forward.pull([(results[part], axes, each) for part, each in self.parts[node].items()])
        for each, variable in zip(node.operands, operands):
            for cotangent in adjoints[variable].cotangents() if variable in adjoints else ():
                self.send(each, cotangent, ())

    def _custom(self, node: Node) -> None:
        rule: CustomRule = node.detail.role
        needed = [each in self.times for each in node.operands]
        given = {at: value_of(cotangent) for at, cotangent in self.parts[node].items()}
        results = rule.pull(self.values.axes, list(map(self.values.node, node.operands)), needed, given)
        found = as_cotangents(list(filter(None, results)), self.parts[node].values(), self.has_branches)
        for each, axes, result in zip(node.operands, rule.axes, results):
            self.send(each, found[result] if result else None, self.values.axes(axes))


def _own_steps(steps: Sequence[Step]) -> list[Step]:
    """Less those of inner loops."""
    depths = accumulate(isinstance(step, Enter) - isinstance(step, Leave) for step in steps)
    return [step for step, depth in zip(steps, depths) if not depth]
