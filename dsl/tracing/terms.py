"""Typed scalar expressions, and conversions between types."""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from lanewise.dsl.dtypes import DTYPES, NARROW_FLOATS, Typing, computed_as, integer_range, kind
from lanewise.dsl.graph.nodes import Node
from lanewise.dsl.graph.recording import active
from lanewise.dsl.graph.variables import is_axis, stepped_in
from lanewise.ir.arrays import ITEMSIZE, NIBBLES
from lanewise.ir.errors import IntegerOverflow, InvalidType
from lanewise.ir.index import Index
from lanewise.ir.index.bounds import greatest, least


class Term(NamedTuple):
    """A node with the type that NumPy would give it. A `weak` one behaves as a Python scalar."""

    node: Node
    dtype: str
    weak: bool = False

    @property
    def typing(self) -> Typing:
        return self.dtype, self.weak

    @property
    def is_python_scalar(self) -> bool:
        return self.weak and not self.node.free

    @property
    def number(self) -> int | float | None:
        """The value of a constant."""
        if self.node.kind != "constant":
            return None
        return self.node.detail if self.weak or kind(self.dtype) in "bf" else _wrapped(self.node.detail, self.dtype)

    @property
    def affine(self) -> Index | None:
        """The value of an integer that axes and extents alone decide."""
        if kind(self.dtype) not in "iu" or self.node.kind not in ("constant", "index"):
            return None
        if (number := self.number) is not None:
            return Index.of(int(number))
        return self.node.detail if self.weak or holds_index(self.dtype, self.node.detail) else None


def holds_index(dtype: str, index: Index) -> bool:
    """Whether the index never wraps around in this type."""
    low, high = integer_range(dtype)
    return dtype == "int64" or (low <= index.lo and index.hi <= high)


def literal(number: bool | int | float | np.generic, dtype: str | None = None) -> Term:
    """A Python scalar, or a NumPy scalar of that type."""
    graph = active()
    if dtype is not None:
        plain = float(number) if kind(dtype) == "f" else int(number)
        return Term(graph.constant(plain, computed_as(dtype)), dtype)
    if isinstance(number, float):
        return Term(graph.constant(float(number), "float64"), "float64", True)
    dtype = "bool" if isinstance(number, bool) else "int64"
    return Term(graph.constant(int(number), dtype), dtype, True)


def zero(dtype: str) -> Node:
    return active().constant(0.0 if kind(dtype) == "f" else 0, computed_as(dtype))


def operand(term: Term, dtype: str) -> Node:
    """The term as arithmetic in `dtype` takes it: a narrow float is held as float32.

    A Python scalar is first rounded to it, as in NumPy.
    """
    if dtype in NIBBLES:
        raise InvalidType(f"a kernel stores {dtype} but does not compute in it; widen it with astype(np.int8)")
    if term.is_python_scalar and dtype in NARROW_FLOATS:
        term = narrowed(term, dtype)
    if term.weak and kind(term.dtype) in "iu" and kind(dtype) in "iu":
        _check_fit(term, dtype)
    return _converted(term, computed_as(dtype))


@cache
def _rounds_twice() -> bool:
    """Some versions of NumPy take a Python float through float32 on its way to one of ml_dtypes' types."""
    return bool((np.zeros(1, DTYPES["bfloat16"]) + (1 + 2**-8 + 2**-40))[0] == 1)


def narrowed(scalar: Term, dtype: str) -> Term:
    """A Python scalar rounded to a narrow float."""
    twice = scalar.dtype == "float64" and dtype != "float16" and _rounds_twice()
    wide = _converted(scalar, "float32" if twice else "float64")
    if wide.kind != "constant":
        return Term(active().apply("truncf", dtype, wide), dtype)
    with np.errstate(all="ignore"):
        return literal(np.float64(wide.detail).astype(DTYPES[dtype]), dtype)


def strong(term: Term) -> Term:
    """A Python scalar as NumPy would put it in an array."""
    return Term(operand(term, term.dtype), term.dtype) if term.weak else term


def stored(term: Term, dtype: str) -> Node:
    """The term as `astype` and assignment convert it."""
    if dtype in NIBBLES:
        return _as_nibble(term, dtype)
    if dtype not in NARROW_FLOATS:
        return operand(term, dtype)
    if term.node.dtype == dtype:
        return term.node
    in_double = term.node.dtype == "float64" or (term.is_python_scalar)
    wide = _converted(term, "float64" if in_double else "float32")
    return active().apply("truncf", dtype, wide)


def _with(function: str, dtype: str, node: Node, number: int) -> Node:
    return active().apply(function, dtype, node, active().constant(number, dtype))


def _as_nibble(term: Term, dtype: str) -> Node:
    """The byte that holds it. An integer wraps, and a float saturates."""
    if term.weak and kind(term.dtype) in "iu":
        _check_fit(term, dtype)
    if term.number is not None:
        return active().constant(int(_converted_number(term.number, dtype)) & 15, dtype)
    byte = _converted(term, "int8")
    if kind(term.dtype) == "f":
        low, high = integer_range(dtype)
        byte = _with("minsi", "int8", _with("maxsi", "int8", byte, low), high)
    return _with("andi", dtype, byte, 15)


def _from_nibble(term: Term) -> Node:
    """Its value as a byte. The node is that already, unless it has the nibble's own type."""
    if term.node.dtype not in NIBBLES:
        return term.node
    low = _with("andi", "int8", term.node, 15)
    return low if term.dtype == "uint4" else _with("subi", "int8", _with("xori", "int8", low, 8), 8)


def half_of(byte: Node, position: Index, dtype: str) -> Term:
    """One of the two elements in a byte of a `lw.constant`, the even one low. An int4 is stored plus 8."""
    graph = active()
    half = _with("andi", "uint8", graph.apply("shr.u", "uint8", byte, graph.index(position % 2 * 4, "uint8")), 15)
    return Term(half if dtype == "uint4" else _with("subi", "int8", half, 8), dtype)


def _converted(term: Term, target: str) -> Node:
    graph, node, source = active(), term.node, term.dtype
    if (number := term.number) is not None:
        return graph.constant(_converted_number(number, target), target)
    if node.dtype in NARROW_FLOATS:
        node = graph.apply("extf", "float32", node)
    if source in NIBBLES:
        node, source = _from_nibble(term), source.replace("4", "8")
    source = computed_as(source)
    if source == target:
        return node
    if target == "bool":
        return graph.apply("cmpf.une" if kind(source) == "f" else "cmpi.ne", "bool", node, zero(source))
    if kind(source) == "f":
        to_float = "extf" if target == "float64" else "truncf"
        return graph.apply({"f": to_float, "i": "fptosi.sat", "u": "fptoui.sat"}[kind(target)], target, node)
    if (index := term.affine) is not None:
        if kind(target) != "f":
            return graph.index(index, target)
        if index.lo >= -(2**31) and index.hi < 2**31:  # Only AVX-512 converts vectors of 64-bit integers.
            node = graph.index(index, "int32")
    if source == "bool" and kind(target) == "f":
        return graph.apply("select", target, node, graph.constant(1.0, target), zero(target))
    if target == "float32" and term.is_python_scalar and node.dtype != "int32":
        # NumPy takes a Python integer through a Python float, which may round it twice.
        return graph.apply("truncf", target, _converted(term, "float64"))
    if kind(target) == "f":
        return graph.apply("sitofp" if kind(source) == "i" else "uitofp", target, node)
    if source == "bool" or ITEMSIZE[source] < ITEMSIZE[target]:
        return graph.apply("extsi" if kind(source) == "i" else "extui", target, node)
    return graph.apply("trunci", target, node) if ITEMSIZE[source] > ITEMSIZE[target] else node


def _converted_number(number: int | float, target: str) -> int | float:
    if target == "bool":
        return int(bool(number))
    if kind(target) == "f":
        try:
            with np.errstate(over="ignore"):
                return float(DTYPES[target].type(number))
        except OverflowError:
            raise IntegerOverflow("the Python integer is too large to convert to a float") from None
    if isinstance(number, float):
        low, high = integer_range(target)
        return 0 if math.isnan(number) else int(min(max(number, low), high))
    return _wrapped(number, target)


def _wrapped(number: int, dtype: str) -> int:
    low, high = integer_range(dtype)
    return (number - low) % (high - low + 1) + low


def fits(term: Term, dtype: str, node: Node | None = None) -> Node:
    """Whether a weak integer, or `node` in its place, lies in the range of `dtype`."""
    graph, node = active(), node or term.node
    (low, high), (own_low, own_high) = integer_range(dtype), integer_range(term.dtype)
    sign = "s" if own_low else "u"
    tests = [
        graph.apply(f"cmpi.{sign}{relation}", "bool", node, graph.constant(limit, term.dtype))
        for relation, limit, needed in (("ge", low, low > own_low), ("le", high, high < own_high))
        if needed
    ]
    if len(tests) == 2:
        return graph.apply("andi", "bool", *tests)
    return tests[0] if tests else graph.constant(1, "bool")


def _check_fit(term: Term, dtype: str) -> None:
    graph = active()
    low, high = integer_range(dtype)
    if (index := term.affine) is not None:
        if index.terms and ITEMSIZE[dtype] == 8 and (low or index.lo >= 0):
            return
        first, last = least(index, is_axis), greatest(index, is_axis)
        for extreme, guard in ((first, first - low), (last, high - last)):
            refusal = (f"the integer {index} does not fit {dtype}", IntegerOverflow) if stepped_in([guard]) else None
            if not graph.sizes.holds(guard, refusal):
                what = f"{index}, which reaches {graph.sizes.hint(extreme)}," if index.terms else index
                raise IntegerOverflow(f"the integer {what} does not fit {dtype}; widen the other operand with astype")
    elif term.dtype != dtype:
        what = f"`{term.node.detail}`" if term.node.kind == "scalar" else "an integer computed from the arguments"
        for end in _extremes(term.node) or ():
            graph.check(fits(term, dtype, end), f"{what} does not fit {dtype} ({low} to {high})", IntegerOverflow)


def _extremes(node: Node, depth: int = 8) -> tuple[Node, Node] | None:
    """The least and greatest values over the axes of a sum or product of axes and scalars."""
    graph = active()
    if not node.free:
        return node, node
    if node.kind == "index":
        return graph.index(least(node.detail, is_axis)), graph.index(greatest(node.detail, is_axis))
    if node.kind != "apply" or node.detail not in ("addi", "subi", "muli") or not depth:
        return None
    left, right = (_extremes(side, depth - 1) for side in node.operands)
    if left is None or right is None:
        return None
    low, *corners = (graph.apply(node.detail, node.dtype, a, b) for a in left for b in right)
    high = low
    for corner in corners:
        low, high = graph.apply("minsi", node.dtype, low, corner), graph.apply("maxsi", node.dtype, high, corner)
    return low, high
