"""What the planner knows of each node before it places any: how dear it is, and when it may be computed."""

from __future__ import annotations

import bisect
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lanewise.dsl.graph.nodes import AxisVar, Node
from lanewise.dsl.graph.recording import Graph
from lanewise.ir.dialect.math_functions import APPROXIMATE, DEAR
from lanewise.ir.index import Index

# A value that costs no more than this, in reads and additions, is recomputed wherever it is used.
CHEAP = 6
WIDENING = frozenset(("extf", "extsi", "extui"))
_COSTS = dict.fromkeys(DEAR, CHEAP + 1)
_COSTS |= dict.fromkeys(WIDENING, 0)
# The plan must suit every value of a dynamic size, so it takes each for this.
_TYPICAL_SIZE = 1000


class NodeFacts(NamedTuple):
    """A node can be computed just before any statement numbered from `earliest` to `latest`."""

    cost: float
    earliest: int
    latest: float


def facts_of(graph: Graph, nodes: Sequence[Node]) -> dict[Node, NodeFacts]:
    facts: dict[Node, NodeFacts] = {}
    for node in nodes:
        if node.kind == "read":
            writes = graph.writes_to(node.detail.buffer)
            following = bisect.bisect_left(writes, node.detail.time)
            facts[node] = NodeFacts(1, node.detail.time, writes[following] if following < len(writes) else math.inf)
        elif not node.operands or node.invariant:
            facts[node] = NodeFacts(0, 0, math.inf)
        else:
            known = [facts[operand] for operand in node.operands]
            facts[node] = NodeFacts(_cost(node, facts), max(f.earliest for f in known), min(f.latest for f in known))
    return facts


def is_approximate(node: Node) -> bool:
    """Whether its bits depend on how its loop is compiled: on the vector's length, or on the order of a sum."""
    if node.kind == "reduce":
        return node.detail.combiner in ("addf", "mulf")
    return node.kind == "apply" and node.detail in APPROXIMATE


def _cost(node: Node, facts: dict[Node, NodeFacts]) -> float:
    if node.kind == "reduce":
        return math.inf
    if node.kind == "substitute":
        # If repeating this is too dear it is stored, so its users see a read. But whole-array arithmetic on
        # all of it is an epilogue, which belongs in the same loop.
        body = node.operands[0]
        renames = all(axis.position for axis in node.free) and _extents(node) == _extents(body)
        return facts[body].cost if facts[body].cost <= CHEAP or renames else 1
    total: float = _COSTS.get(node.detail, 1)
    for operand in set(node.operands):
        cost = facts[operand].cost
        total += cost if len(operand.free) == len(node.free) else min(cost, 1)
    return total


def _extents(node: Node) -> Counter[Index]:
    return Counter(axis.extent for axis in node.free)


def points(axes: Iterable[AxisVar]) -> int:
    """About how many points the axes have."""
    return math.prod(max(axis.extent.evaluate(lambda size: _TYPICAL_SIZE), 1) for axis in axes)
