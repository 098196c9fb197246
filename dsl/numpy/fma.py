"""Fused multiply-adds: `lw.fma`, and the contraction that `options(fma=True)` allows.

Both are decided on the graph, before any value is recomputed, so that a value has the same bits at every use.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from lanewise.dsl.dtypes import computed_as, kind
from lanewise.dsl.graph.nodes import Node, reachable
from lanewise.dsl.graph.recording import Graph, active
from lanewise.dsl.numpy import arithmetic
from lanewise.dsl.tracing.terms import Term


def multiply_add(a: Term, b: Term, c: Term) -> Term:
    """Typed as `a * b + c`. It is not fused if that rounds the product to a narrower type than the sum's."""
    product = arithmetic.operate(np.multiply, a, b)
    total = arithmetic.operate(np.add, product, c)
    if kind(total.dtype) != "f" or not _is(product.node, "mulf") or product.node.dtype != computed_as(total.dtype):
        return total
    factors, addend = product.node.operands, total.node.operands[1]
    if any(factor.kind == "constant" and factor.detail == 1 for factor in factors):
        return total
    return total._replace(node=active().apply("fma", total.node.dtype, *factors, addend))


def fuse_multiply_adds(graph: Graph) -> None:
    """Fuses each product that one add or subtract alone uses. With a second use, the two would see different bits."""
    roots = [*(value for step in graph.steps for value in step.values), *(check.condition for check in graph.checks)]
    nodes = reachable(roots)
    uses = Counter([*roots, *(operand for node in nodes for operand in node.operands)])
    rebuilt: dict[Node, Node] = {}
    for node in nodes:
        operands = [rebuilt[operand] for operand in node.operands]
        sides = (side for side in (1, 0) if _is(node, "addf", "subf") and uses[node.operands[side]] == 1)
        side = next((side for side in sides if _is_product_of(node, node.operands[side])), None)
        if side is None:
            rebuilt[node] = graph.with_operands(node, node.detail, *operands)
            continue
        (left, right), addend = operands[side].operands, operands[1 - side]
        if node.detail == "subf" and side:
            left = graph.with_operands(node, "negf", left)
        elif node.detail == "subf":
            addend = graph.with_operands(node, "negf", addend)
        rebuilt[node] = graph.with_operands(node, "fma", left, right, addend)
    for step in graph.steps:
        step.values = tuple(rebuilt[value] for value in step.values)


def _is(node: Node, *functions: str) -> bool:
    return node.kind == "apply" and node.detail in functions


def _is_product_of(total: Node, term: Node) -> bool:
    """Python's own arithmetic on scalars and extents stays as Python computes it."""
    return _is(term, "mulf") and not total.invariant
