"""Indexed values, axes and dynamic extents: the named form of the language."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.dsl import limits
from lanewise.dsl.dtypes import DTYPES
from lanewise.dsl.graph import ACTIVE, Graph, active
from lanewise.dsl.nodes import AxisVar, Node
from lanewise.dsl.terms import Term
from lanewise.dsl.traced import Operand, Traced
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import Index


class Value(Traced):
    """One number for each point of its `free` axes, which have no order. With none, it is a scalar."""

    __slots__ = ("free", "graph", "term")

    def __init__(self, term: Term, free: frozenset[AxisVar] = frozenset()) -> None:
        if len(free) > limits.RANK:
            raise InvalidValue(f"a value may have at most {limits.RANK} free axes, not {len(free)}")
        self.graph, self.term, self.free = active(), term, free

    @property
    def dtype(self) -> np.dtype:
        return DTYPES[self.term.dtype]

    @property
    def shape(self) -> tuple[()]:
        if self.free:
            raise InvalidType(
                f"a value indexed by {listed(self.free)} has no shape, because its axes have no order; "
                "make it an array with lw.array(value, *axes)"
            )
        return ()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return len(self.shape) + 1

    @property
    def extent_expression(self) -> Index | None:
        """The value, if extents alone decide it."""
        return None if self.free else self.term.affine

    def __index__(self) -> int:
        extent = self.extent_expression
        return super().__index__() if extent is None else self.graph.sizes.value(extent)

    def __float__(self) -> float:
        return float(self._known())

    def __int__(self) -> int:
        return int(self._known())

    def __bool__(self) -> bool:
        answer = None if self.free else decide(self.graph, self.term.node)
        return super().__bool__() if answer is None else answer

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return super().__array__() if self.extent_expression is None else np.array(self.__index__(), dtype)

    def __hash__(self) -> int:
        # An extent must find the same entry of a dict or a set whether or not it is dynamic.
        return id(self) if self.extent_expression is None else hash(self.__index__())

    def _known(self) -> float:
        number = None if self.free else evaluate(self.graph, self.term.node)
        return self.__index__() if number is None else number

    def __iter__(self) -> Any:
        raise InvalidType("a scalar or indexed value cannot be iterated over or unpacked")

    def __len__(self) -> int:
        raise InvalidType("a scalar or indexed value has no length")

    def __repr__(self) -> str:
        if (index := self.term.affine) is not None:
            return repr(index)
        return f"<traced {self.term.dtype} {f'indexed by {listed(self.free)}' if self.free else 'scalar'}>"


class Axis(Value):
    """A named axis: an index, an integer value, and something to reduce over."""

    __slots__ = ("origin", "variable")

    def __init__(self, name: str, extent: Index, origin: str) -> None:
        self.variable, self.origin = AxisVar(name, extent), origin
        super().__init__(Term(active().index(self.variable.place), "int64", True), frozenset((self.variable,)))

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def extent(self) -> Any:
        return as_extent(self.variable.extent)

    def __repr__(self) -> str:
        return self.name


class LoneAxis(Operand, tuple):
    """The axes of a 1-d array: a tuple that also acts as its one axis, so `i = x.axes("i")` works."""

    __slots__ = ()
    __getitem__, __hash__ = tuple.__getitem__, tuple.__hash__

    def __add__(self, other: Any) -> Any:
        return (*self, *other) if type(other) is tuple else self[0] + other

    def __radd__(self, other: Any) -> Any:
        return (*other, *self) if type(other) is tuple else other + self[0]

    def __eq__(self, other: Any) -> Any:
        return tuple(self) == other if type(other) is tuple else self[0] == other

    def __ne__(self, other: Any) -> Any:
        return tuple(self) != other if type(other) is tuple else self[0] != other


def unwrapped(thing: Any) -> Any:
    return thing[0] if isinstance(thing, LoneAxis) else thing


def named_axis(name: Any, extent: Index, origin: str) -> Axis:
    """The axis of that name in the kernel being traced, made if it is new."""
    graph = active()
    if not isinstance(name, str) or not name.isidentifier():
        raise InvalidValue(f"an axis's name must be an identifier such as 'i', not {name!r}")
    graph.sizes.named.setdefault(name, set()).update(extent.variables)
    known = graph.scopes[-1].get(name)
    if known is None:
        known = graph.scopes[-1][name] = Axis(name, extent, origin)
    elif not graph.sizes.agree(known.variable.extent, extent):
        first, second = graph.sizes.hinted((known.variable.extent, extent))
        raise InvalidValue(f"axis `{name}` has extent {first} in {known.origin} but {second} in {origin}")
    return known


def as_extent(index: Index) -> Any:
    """A Python integer if the index is static, and otherwise a symbolic one."""
    return Value(Term(active().index(index), "int64", True)) if index.terms else index.constant


def listed(axes: Any) -> str:
    return ", ".join(f"`{axis.name}`" for axis in sorted(axes, key=lambda axis: axis.serial))


def check_current(graph: Graph) -> None:
    if graph is not ACTIVE.get():
        raise InvalidValue("this traced value belongs to a trace that has ended; keep none outside its kernel")


def equated(node: Node) -> Index | None:
    """`a - b`, if the node tests that extents `a` and `b` are equal."""
    return node.detail[0] if node.kind == "test" and len(node.detail) == 2 and sum(node.detail) == 0 else None


def decide(graph: Graph, node: Node) -> bool | None:
    """The truth of a test on extents, or None if it needs data. Extents found equal stay dynamic."""
    negated = node.kind == "apply" and node.detail == "xori" and node.operands[1].detail == 1
    gap = equated(node.operands[0] if negated else node)
    if gap is not None and len(gap.variables) > 1 and graph.sizes.agree(gap, Index.of(0)):
        return not negated
    number = evaluate(graph, node)
    return None if number is None else bool(number)


_ON_EXTENTS: dict[str, Any] = {
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "powf": np.power,
    "sqrt": np.sqrt,
    "sitofp": float,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
}


def evaluate(graph: Graph, node: Node, depth: int = 16) -> Any:
    """The Python value of a simple formula of extents, which makes them static; None for anything else."""
    if node.kind == "constant":
        return node.detail
    if node.kind == "index":
        return graph.sizes.value(node.detail)
    if node.kind == "test":
        return min(graph.sizes.value(guard) for guard in node.detail) >= 0
    if node.kind != "apply" or node.detail not in _ON_EXTENTS or not node.invariant or not depth:
        return None
    numbers = [evaluate(graph, operand, depth - 1) for operand in node.operands]
    return None if None in numbers else _ON_EXTENTS[node.detail](*numbers)
