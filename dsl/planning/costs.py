"""Each node's recompute cost and legal statement range, which the planner needs before it places any."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from lanewise.dsl.graph.nodes import Buffer, Node
from lanewise.dsl.graph.variables import AxisVar, is_stepped
from lanewise.dsl.planning.timeline import Timeline
from lanewise.ir.arrays import ITEMSIZE
from lanewise.ir.dialect.math_functions import APPROXIMATE, DEAR
from lanewise.ir.index import Index, Var

# A value that costs no more than this, in reads and additions, is recomputed wherever it is used.
CHEAP = 6
WIDENING = frozenset(("extf", "extsi", "extui"))
_COSTS = dict.fromkeys(DEAR, CHEAP + 1)
_COSTS |= dict.fromkeys(WIDENING, 0)
_LOOKUP = 2
# The operations of a formula that still counts as decoding a constant.
_MOST_DECODING_STEPS = 32
# The plan must suit every value of a dynamic size, so it takes each for this.
_TYPICAL_SIZE = 1000


class NodeFacts(NamedTuple):
    """A node can be computed just before any step numbered from `earliest` to `latest`."""

    cost: float
    earliest: int
    latest: float


def facts_of(timeline: Timeline) -> dict[Node, NodeFacts]:
    facts: dict[Node, NodeFacts] = {}
    for node in timeline.nodes:
        if node.invariant:
            facts[node] = NodeFacts(0, 0, math.inf)
            continue
        windows = [facts[operand][1:] for operand in node.operands]
        windows.append((node.since, math.inf))
        if node.kind == "read":
            windows.append(timeline.window(node.detail))
        firsts, lasts = zip(*windows)
        facts[node] = NodeFacts(_cost(node, facts), max(firsts), min(lasts))
    return facts


def is_approximate(node: Node) -> bool:
    """Whether its bits depend on how its loop is compiled: on the vector's length, or on the order of a sum."""
    if node.kind == "reduce":
        return node.detail.combiner in ("addf", "mulf")
    return node.kind in ("fold", "part") or (node.kind == "apply" and node.detail in APPROXIMATE)


def decodes(node: Node) -> bool:
    """Whether a few simple steps widen constants into it. The passes then decode it where it is used."""
    steps, buffers = [node], dict[Buffer, None]()
    for step in steps:
        if step.kind == "read":
            buffers[step.detail.buffer] = None
        elif step.kind not in ("apply", "substitute", "constant", "index", "test") or _is_dear(step):
            return False
        steps += [operand for operand in step.operands if operand not in steps and operand.kind != "constant"]
        if len(steps) > _MOST_DECODING_STEPS:
            return False
    sizes = {buffer: buffer.type.nbytes.evaluate(typical) for buffer in buffers}
    if not sizes or any(buffer.written for buffer in buffers) or not max(sizes, key=sizes.__getitem__).constant:
        return False
    return 1.5 * sum(sizes.values()) <= points(node.free) * ITEMSIZE[node.dtype]


def _is_dear(node: Node) -> bool:
    return node.kind == "apply" and node.detail in DEAR


def _cost(node: Node, facts: dict[Node, NodeFacts]) -> float:
    if not node.operands:
        return int(node.kind == "read")
    if node.kind in ("reduce", "fold", "part"):
        return math.inf
    if node.kind == "substitute":
        # If repeating this is too dear it is stored, so its users see a read. But whole-array arithmetic on
        # all of it is an epilogue, which belongs in the same loop.
        body = node.operands[0]
        renames = all(axis.position for axis in node.free) and _extents(node) == _extents(body)
        return facts[body].cost if facts[body].cost <= CHEAP or renames else 1
    total: float = _LOOKUP if node.kind == "read" else _COSTS.get(node.detail, 1)
    for operand in set(node.operands):
        cost = facts[operand].cost
        total += cost if len(operand.free) == len(node.free) else min(cost, 1)
    return total


def _extents(node: Node) -> Counter[Index]:
    return Counter(axis.extent for axis in node.free)


def points(axes: Iterable[AxisVar]) -> int:
    """About how many points the axes have."""
    return math.prod(max(axis.extent.evaluate(typical), 1) for axis in axes)


def typical(variable: Var) -> int:
    if not is_stepped(variable):
        return _TYPICAL_SIZE
    first, last = (end.evaluate(typical) for end in (variable.first, variable.last))
    return (first + last) // 2 if first >= 0 else min(last, _TYPICAL_SIZE)
