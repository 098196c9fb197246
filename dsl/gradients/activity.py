"""Finds the active values: those that a variable can change, and that can change a result."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from lanewise.dsl.dtypes import kind
from lanewise.dsl.gradients import rules
from lanewise.dsl.gradients.marks import CustomRule
from lanewise.dsl.gradients.tapes import is_within, nodes_within
from lanewise.dsl.graph.nodes import Buffer, Node, reachable
from lanewise.dsl.graph.recording import Graph
from lanewise.dsl.graph.steps import Write
from lanewise.dsl.graph.variables import Body

Owner = Node | Buffer  # Of a cotangent.


class Activity:
    """Of the steps from `start` on.

    `times` has, for each active node, the first step that can use it. `sources` has the array of each read, and
    `writes` the steps that write active values to each active array.
    """

    def __init__(self, graph: Graph, start: int, variables: Collection[Owner], results: Sequence[Node]) -> None:
        steps = {time: step for time, step in enumerate(graph.steps[start:], start) if isinstance(step, Write)}
        nodes = reachable([*results, *(write.value for write in steps.values())])
        inputs: defaultdict[Owner, list[Owner]] = defaultdict(list)
        for write in steps.values():
            inputs[write.buffer].append(write.value)
        self.sources: dict[Node, Buffer] = {}
        for node in nodes:
            inputs[node] += differentiable_operands(node)
            if node.kind == "read":
                buffer = node.detail.buffer
                while buffer.original and buffer not in variables:
                    buffer = buffer.original
                self.sources[node] = buffer
                if buffer not in inputs or node.detail.time > start:
                    inputs[node].append(buffer)
        users: defaultdict[Owner, list[Owner]] = defaultdict(list)
        for user in _closure(results, inputs):
            for each in inputs.get(user, ()):
                users[each].append(user)
        self._users, self._variables = users, variables
        active = _closure((each for each in variables if each in users or each in results), users)
        self.times: dict[Node, int] = {}
        for node in filter(active.__contains__, nodes):
            own = node.detail.time if node.kind == "read" else 0
            self.times[node] = max([own, *(self.times.get(each, 0) for each in node.operands)])
        self.writes: dict[Buffer, list[int]] = {}
        for time, write in steps.items():
            if write.buffer in active and write.value in active:
                self.writes.setdefault(write.buffer, []).append(time)

    @property
    def has_branches(self) -> bool:
        return any(map(_is_branch, self.times))

    def is_only_use(self, node: Node) -> bool:
        """Whether it is a view of a variable that has no other."""
        owner: Owner = node
        while isinstance(owner, Node) and owner.kind in ("read", "substitute"):
            owner = self.sources.get(owner) or owner.operands[0]
            if len(self._users[owner]) > 1:
                return False
        return owner in self._variables

    def used_in(self, body: Body, writes: Sequence[Write]) -> dict[Owner, None]:
        """The active arrays that a loop's writes read, and the active nodes that they take from outside it."""
        inside = [node for node in nodes_within(body, writes) if node in self.times]
        used = [
            *(write.value for write in writes),
            *(each for node in inside for each in differentiable_operands(node)),
        ]
        outside = [node for node in used if node in self.times and not is_within(body, node)]
        return dict.fromkeys([*(self.sources[node] for node in inside if node.kind == "read"), *outside])


def _closure(roots: Iterable[Owner], neighbours: Mapping[Owner, Sequence[Owner]]) -> set[Owner]:
    pending = list(roots)
    found = set(pending)
    while pending:
        new = [each for each in neighbours.get(pending.pop(), ()) if each not in found]
        found.update(new)
        pending += new
    return found


def differentiable_operands(node: Node) -> Sequence[Node]:
    if node.kind == "mark" and isinstance(node.detail.role, int):
        return node.operands[1:]
    has_parts = node.kind == "fold" or (node.kind == "mark" and isinstance(node.detail.role, CustomRule))
    if not has_parts and kind(node.dtype) != "f":
        return ()
    if node.kind == "apply" and node.detail in rules.RULES:
        return [each for each, rule in zip(node.operands, rules.RULES[node.detail]) if rule]
    return node.operands


def _is_branch(node: Node) -> bool:
    """Whether it is a selection, other than that of an array's padding."""
    if node.kind != "apply" or node.detail != "select":
        return False
    condition, inside, _ = node.operands
    inside = inside.operands[0] if inside.kind == "apply" and inside.detail == "extf" else inside
    is_padded = inside.detail.guards if inside.kind == "read" else inside.kind == "substitute" and inside.detail.padded
    return not (condition.kind == "test" and is_padded)
