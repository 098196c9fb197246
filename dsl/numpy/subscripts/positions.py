"""Integers that are known only at run time, as indices: checked, wrapped from the end, and clamped."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from lanewise.dsl.dtypes import integer_range, kind
from lanewise.dsl.graph.nodes import Node, Reduce
from lanewise.dsl.graph.recording import active
from lanewise.dsl.graph.sizes import LONGEST
from lanewise.dsl.graph.variables import is_axis
from lanewise.dsl.numpy.ufuncs import op
from lanewise.dsl.tracing.operands import indexed, integer
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, operand
from lanewise.dsl.tracing.values import Value, listed, unwrapped
from lanewise.ir.arrays import ITEMSIZE
from lanewise.ir.errors import InvalidIndex, InvalidType, InvalidValue
from lanewise.ir.index import ONE, ZERO, Index, minimum
from lanewise.ir.index.bounds import always, least
from lanewise.ir.index.intervals import RULES, Limits, limits_after
from lanewise.ir.signature import NEGATIVE_POWER

Bounds = tuple[int, int]


def run_time_integer(thing: Any, purpose: str) -> Term | None:
    """The thing as an int64 scalar, unless it is a Python integer or an expression of extents and loop variables."""
    thing = unwrapped(thing)
    if not isinstance(thing, Value | Tensor):
        return None
    value = indexed(thing, purpose)
    if value.free:
        raise InvalidType(f"{purpose} must be one integer, but this varies along {listed(value.free)}")
    if kind(value.term.dtype) not in "iu":
        raise InvalidType(f"{purpose} must be an integer, not {value.term.dtype}; convert it with astype")
    if value is thing and value.term.affine is not None:
        return None
    node = operand(value.term._replace(weak=False), "int64")
    if value.term.dtype == "uint64":
        node = op("minui", node, 2**63 - 1)
    return Term(node, "int64")


def as_index(thing: Any, purpose: str) -> Index:
    """Any integer scalar as an index expression."""
    term, graph = run_time_integer(thing, purpose), active()
    message = f"{purpose} is {{}}, beyond the limit of 2**40"
    if term is None:
        index = integer(thing, purpose)
        if abs(index.constant) > LONGEST:
            raise InvalidValue(message.format(index))
        return index
    low, high = bounds(term)
    if low < -LONGEST or high > LONGEST:
        inside = op("andi", op("cmpi.sge", term.node, -LONGEST), op("cmpi.sle", term.node, LONGEST))
        graph.assertion(inside, message, InvalidValue, term.node)
    return graph.define(term.node, Index.of(max(low, -LONGEST)), Index.of(min(high, LONGEST)))


def wrapped(node: Node, extent: Index) -> Node:
    """A negative index counts from the end."""
    graph = active()
    if _signed_bounds(node)[0] >= 0 or (node.kind == "index" and always(node.detail)):
        return node
    return op("select", op("cmpi.slt", node, 0), op("addi", node, graph.index(extent, node.dtype)), node)


def index_node(term: Term, extent: Index) -> Node:
    """The index as an int32, which halves a vector of them, or else as an int64."""
    low, high = bounds(term) if term.dtype != "int64" else integer_range("int64")
    is_narrow = low >= -(2**31) and max(high, extent.hi) < 2**31
    return operand(term._replace(weak=False), "int32" if is_narrow else "int64")


def check_inside(node: Node, array: Tensor, d: int, shape: Sequence[Index] = (), if_negative: str = "") -> None:
    """Has the kernel raise, if the index leaves the dimension at any point of the `shape` of its own array.

    `if_negative` is the message of a ValueError, for an index that does not count from the end.
    """
    graph, extent = array.graph, array.extents[d]
    low, high = _signed_bounds(node)
    if ZERO in shape:
        return
    limit = graph.index(extent, node.dtype)
    # Read as unsigned, the lesser of these is the position if there is one, and otherwise the index itself.
    worst = op("minui", node, op("addi", node, limit)) if low < 0 and node.free and not if_negative else node
    worst = _reduced("maxui", worst) if node.free else worst

    def check(condition: Node, message: str, error: type[Exception], culprit: Node | None = None) -> None:
        if varying := [length for length in shape if length.terms]:  # With no indices, nothing is outside.
            condition = op("ori", condition, graph.test([-reduce(minimum, varying)]))
        graph.assertion(condition, message, error, culprit)

    if if_negative and low < 0:
        check(op("cmpi.sge", worst, 0), if_negative, InvalidValue)
        low = 0
    if max(high, -low - 1) < min(graph.sizes.hint(extent), 2**31) and graph.sizes.proves(extent - max(high + 1, -low)):
        return
    is_confined = extent.terms and _is_at_most(node, 1, extent - 1) and _is_at_most(node, -1, ONE)
    if is_confined and graph.sizes.proves(extent - 1):
        return
    size = "" if extent.terms else f", whose size is {extent}"
    message = f"index {{}} is out of bounds for dimension {d} of {array.description}{size}"
    culprit = operand(Term(worst, node.dtype), "int64")
    if node.free or low >= 0:
        inside = op("cmpi.ult", worst, limit)
    else:
        inside = op("cmpi.ult", op("addi", culprit, graph.index(extent)), graph.index(extent * 2))
    check(inside, message, InvalidIndex, culprit)


def _is_at_most(node: Node, sign: int, limit: Index, depth: int = 8) -> bool:
    """Whether `sign * node <= limit`, where that rests on an extent, as after `clip(0, n - 1)` or `% n`."""
    if always(limit - max(sign * end for end in _signed_bounds(node))):
        return True
    if node.kind == "index":
        return always(limit - node.detail * sign) and _fits(node)
    if not depth or node.kind != "apply":
        return False
    sides = (_is_at_most(each, sign, limit, depth - 1) for each in node.operands[node.detail == "select" :])
    if node.detail == ("minsi" if sign > 0 else "maxsi"):
        return any(sides)
    if node.detail == "mod.s" and (divisor := node.operands[1]).kind == "index":
        return _fits(divisor) and always(divisor.detail) and always(limit - (divisor.detail - 1 if sign > 0 else 0))
    return node.detail in ("extsi", "select", "minsi", "maxsi") and all(sides)


def _fits(node: Node) -> bool:
    low, high = integer_range(node.dtype)
    guards = (least(guard, is_axis) for guard in (node.detail - low, high - node.detail))
    return node.dtype == "int64" or all(map(active().sizes.proves, guards))


def check_exponent(node: Node) -> None:
    """Has the kernel raise, as NumPy does, if data or an axis makes a signed integer exponent negative."""
    graph = active()
    if _signed_bounds(node)[0] >= 0:
        return
    if node.kind == "index" and graph.sizes.proves(least(node.detail, is_axis)) and _fits(node):
        return
    lowest = _reduced("minsi", node) if node.free else node
    graph.assertion(op("cmpi.sge", lowest, 0), NEGATIVE_POWER.message, InvalidValue)


def _reduced(combiner: str, node: Node) -> Node:
    axes = tuple(sorted(node.free, key=lambda axis: (axis.position or 0, axis.serial)))
    names = tuple(axis.name if axis.position is None else "index" for axis in axes)
    return active().node("reduce", node.dtype, Reduce(combiner, axes, names), node)


def scalar_position(node: Node, array: Tensor, d: int) -> Index:
    """Where one int64 index, already checked, lies along a dimension."""
    graph, extent = array.graph, array.extents[d]
    message = f"an index is out of bounds for dimension {d} of {array.description}, which is empty"
    if not graph.sizes.holds(extent - 1, (message, InvalidIndex)):
        raise InvalidIndex(message)
    if node.kind == "index" and graph.sizes.proves(node.detail):
        return minimum(node.detail, extent - 1)
    return graph.define(node, ZERO, extent - 1)


def bounds(term: Term) -> Bounds:
    """The least and the greatest value that an integer can have."""
    low, high = _signed_bounds(term.node)
    return integer_range(term.dtype) if low < 0 and kind(term.dtype) == "u" else (low, high)


def _signed_bounds(node: Node, depth: int = 8) -> Bounds:
    if node.dtype == "bool":
        return 0, 1
    half = 2 ** (8 * ITEMSIZE[node.dtype] - 1)
    low, high = (_derived_bounds(node, depth - 1) if depth else None) or (-half, half - 1)
    return (low, high) if -half <= low and high < half else (-half, half - 1)


def _derived_bounds(node: Node, depth: int) -> Bounds | None:
    """They hold unless they leave the node's type."""
    if node.kind == "constant":
        return node.detail, node.detail
    if node.kind == "index":
        return node.detail.lo, node.detail.hi
    if node.kind == "substitute" and not node.detail.padded:
        return _signed_bounds(node.operands[0], depth)
    if node.kind != "apply" or node.detail not in RULES:
        return None
    operands = node.operands[node.detail == "select" :]
    known = [Limits.of(*_signed_bounds(each, depth)) for each in operands]
    found = limits_after(node.detail, known, 8 * ITEMSIZE[operands[-1].dtype])
    return found and found.numbers
