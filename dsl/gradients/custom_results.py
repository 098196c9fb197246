"""Carries a cotangent's conditions through the arithmetic of a user's backward function, which sees only its zeros."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from lanewise.dsl.gradients.cotangents import Cotangent, held, total, value_of
from lanewise.dsl.graph.nodes import Node, reachable
from lanewise.dsl.graph.recording import active
from lanewise.dsl.numpy.ufuncs import op


def as_cotangents(results: Sequence[Node], given: Iterable[Cotangent], has_branches: bool) -> dict[Node, Cotangent]:
    """The same values, except that no product makes a NaN of a given cotangent where that is absent."""
    found = {value_of(each): each for each in given if each.is_partial}
    if not found:
        return {node: Cotangent((node,)) for node in results}
    for node in reachable(results):
        is_float = node.kind in ("apply", "reduce", "substitute") and node.dtype in ("float32", "float64")
        if is_float and node not in found and any(each in found for each in node.operands):
            found[node] = _scaled(node, found) or held(_rebuilt(node, found), has_branches)
    return {node: found.get(node) or held(node, has_branches) for node in results}


def _scaled(node: Node, found: Mapping[Node, Cotangent]) -> Cotangent | None:
    """If the node is absent wherever one of its operands is."""
    source, *more = (each for each in node.operands if each in found)
    cotangent, detail, others = found[source], node.detail, [each for each in node.operands if each is not source]
    if node.kind == "substitute":
        return None if detail.padded else cotangent.moved(dict(zip(detail.axes, detail.indices)))
    if node.kind == "reduce":
        return total([cotangent.over(detail.axes)]) if detail.combiner == "addf" else None
    if more:
        return None
    value = total([cotangent]).factors[0]
    if detail == "mulf":
        return cotangent.times([value, *others], True)
    if detail == "divf" and source is node.operands[0]:
        return cotangent.times([op("divf", value, *others)], True)
    if detail == "negf" or (detail == "select" and others[1].kind == "constant" and others[1].detail == 0):
        return cotangent.times([op(detail, *(value if each is source else each for each in node.operands))], False)
    return None


def _rebuilt(node: Node, found: Mapping[Node, Cotangent]) -> Node:
    operands = (value_of(found[each]) if each in found else each for each in node.operands)
    return active().node(node.kind, node.dtype, node.detail, *operands)
