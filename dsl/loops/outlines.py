"""Tells whether two tracings of a loop's body compute the same."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np

from lanewise.dsl.dtypes import DTYPES, kind
from lanewise.dsl.graph.nodes import STOP, Buffer, Node, reachable
from lanewise.dsl.graph.steps import Assertion, Step, Write
from lanewise.dsl.loops.carried import CARRIED


def outline(steps: Sequence[Step], carriers: Collection[Buffer], known: Mapping[Node, Node]) -> Hashable:
    """The steps, with variables and arrays by name, if each key of `known` has that value.

    Arithmetic on constants counts as its result. Of the carriers that no step reads, only those given count: inner
    loops' earlier tracings filled the others.
    """
    outlines: dict[Node, Hashable] = {}
    numbers: dict[Node, np.ndarray] = {}
    nodes = reachable([*(value for step in steps for value in step.values), *known.values()])
    for node in nodes:
        if (number := _number(node, numbers) if node not in known else numbers.get(known[node])) is not None:
            numbers[node], outlines[node] = number, (node.dtype, number.tobytes())
        else:
            outlines[node] = outlines[known[node]] if node in known else _hashed(node, outlines)
    live = {*carriers, *(node.detail.buffer for node in nodes if node.kind == "read")}

    def matters(step: Step) -> bool:
        if isinstance(step, Assertion):
            return not numbers.get(step.values[0], False)
        return not isinstance(step, Write) or step.buffer.name != CARRIED or step.buffer in live

    steps = list(filter(matters, steps))
    targets = [(step.buffer.name, repr(step.indices)) for step in steps if isinstance(step, Write)]
    return (*targets, *(outlines[value] for step in steps for value in step.values))


def _number(node: Node, numbers: Mapping[Node, np.ndarray]) -> np.ndarray | None:
    """As the interpreter holds it, in which integers are signed."""
    if node.kind == "constant":
        is_integer = kind(node.dtype) in "iu"
        with np.errstate(all="ignore"):
            number = np.array(node.detail % 2**64, np.uint64) if is_integer else np.array(node.detail)
            return number.astype(DTYPES[node.dtype.removeprefix("u")])
    if node.kind == "apply" and all(operand in numbers for operand in node.operands):
        operands = [numbers[operand] for operand in node.operands]
        return operands[0] if node.detail == STOP else _evaluated(node, operands)
    return None


def _evaluated(node: Node, operands: list[np.ndarray]) -> np.ndarray:
    # Few loops compute with constants alone, and the others can start from the disk cache without xDSL.
    from xdsl.dialects.builtin import i1

    from lanewise.ir.dialect import types
    from lanewise.ir.interpreter.semantics import evaluate

    return evaluate(node.detail, operands, i1 if node.dtype == "bool" else types.STORAGE[node.dtype])


def _hashed(node: Node, outlines: Mapping[Node, Hashable]) -> int:
    detail = node.detail.buffer.name if node.kind == "read" else None
    detail = node.detail[0] if node.kind in ("reduce", "fold") else detail
    detail = node.detail if node.kind in ("scalar", "apply") else detail
    indices = sorted(map(repr, node.indices()))
    return hash((node.kind, node.dtype, repr((detail, indices)), *map(outlines.get, node.operands)))
