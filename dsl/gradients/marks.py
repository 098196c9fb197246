"""What steers a gradient without changing a value. The marks leave the graph before it is planned."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from lanewise.dsl.graph.nodes import STOP, Combiner, Mark, Node, reachable
from lanewise.dsl.graph.recording import Graph, active
from lanewise.dsl.graph.variables import AxisVar
from lanewise.ir.arrays import float_bits


@dataclass(eq=False)
class CustomRule:
    """The role of the mark that joins a kernel's inputs, each of which is over the axes at its place in `axes`.

    The kernel's results are marks too, of their value and this one, whose role is their position. `pull` takes a
    function that gives axes as they are now, the inputs, which of those need a cotangent, and the results' cotangents.
    """

    axes: Sequence[Sequence[AxisVar]]
    pull: Callable[..., Sequence[Node | None]]


def marked(role: Any, axes: Sequence[AxisVar], *operands: Node) -> Node:
    return active().node("mark", operands[0].dtype, Mark(tuple(axes), role), *operands)


def remove_marks(graph: Graph) -> None:
    """Nodes that only marks told apart become one."""
    roots = [*(value for step in graph.steps for value in step.values), *(check.condition for check in graph.checks)]
    rebuilt: dict[Node, Node] = {}
    equal: dict[Hashable, Node] = {}
    for node in reachable(roots):
        operands, detail = tuple(rebuilt[operand] for operand in node.operands), node.detail
        is_scalar_view = node.kind == "substitute" and not operands[0].free
        if node.kind == "mark" or (node.kind == "apply" and detail == STOP) or is_scalar_view:
            rebuilt[node] = operands[0]
            continue
        while node.kind == "read" and detail.buffer.original:
            detail = detail._replace(buffer=detail.buffer.original)
        if node.kind == "fold":
            detail = detail._replace(combiner=_without_stops(detail.combiner, len(operands)))
        key = (node.kind, node.dtype, float_bits(detail) if isinstance(detail, float) else detail, operands)
        if key not in equal:
            equal[key] = graph.with_operands(node, detail, *operands)
        rebuilt[node] = equal[key]
    for step in graph.steps:
        step.values = tuple(rebuilt[value] for value in step.values)
    graph.checks = [check._replace(condition=rebuilt[check.condition]) for check in graph.checks]


def _without_stops(combiner: Combiner, inputs: int) -> Combiner:
    numbers, steps = list(range(inputs)), list[Any]()
    for function, dtype, operands in combiner.steps:
        numbers.append(numbers[operands[0]] if function == STOP else inputs + len(steps))
        if function != STOP:
            steps.append((function, dtype, tuple(numbers[each] for each in operands)))
    return Combiner(tuple(steps), tuple(numbers[each] for each in combiner.results), combiner.commutative)
