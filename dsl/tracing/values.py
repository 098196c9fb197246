"""Indexed values, axes and dynamic extents: the named form of the language."""

from __future__ import annotations

import math
import sys
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from lanewise.dsl import limits
from lanewise.dsl.captures.messages import only_in_messages
from lanewise.dsl.dtypes import DTYPES, kind
from lanewise.dsl.graph.nodes import Node
from lanewise.dsl.graph.recording import ACTIVE, Graph, active
from lanewise.dsl.graph.variables import AxisVar
from lanewise.dsl.tracing.callers import asked_by_user
from lanewise.dsl.tracing.terms import Term
from lanewise.dsl.tracing.traced import MEANINGS, Operand, Traced, UnknownAttribute
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import Index, Var


class Sample(NamedTuple):
    """The Python or NumPy scalar that a formula of dynamic extents is in the call being traced, and those extents."""

    number: Any
    variables: frozenset[Var]


class Value(Traced):
    """One number for each point of its `free` axes, which have no order. With none, it is a scalar."""

    __slots__ = ("free", "graph", "sample", "term")

    def __init__(self, term: Term, free: frozenset[AxisVar] = frozenset()) -> None:
        if len(free) > limits.RANK:
            raise InvalidValue(f"a value may have at most {limits.RANK} free axes, not {len(free)}")
        self.graph, self.term, self.free = active(), term, free
        self.sample: Sample | None = None
        if (extent := self.extent_expression) is not None and extent.variables <= self.graph.sizes.hints.keys():
            self.sample = Sample(self._scalar_type(self.graph.sizes.hint(extent)), extent.variables)
        elif not free and term.number is not None:
            self.sample = Sample(self._scalar_type(term.number), frozenset())

    @property
    def _scalar_type(self) -> type:
        dtype = self.term.dtype
        return {"b": bool, "f": float}.get(kind(dtype), int) if self.term.weak else DTYPES[dtype].type

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` and `np.isscalar` answer as they would for the number itself."""
        return self._scalar_type if not self.free and asked_by_user() else type(self)

    def _refuse_if_plain(self, name: str) -> None:
        """An extent that turned dynamic by itself has no attribute of arrays, as it had none before."""
        if self.term.weak and self.sample and self.sample.variables & self.graph.sizes.automatic:
            raise UnknownAttribute(name)

    @property
    def dtype(self) -> np.dtype:
        if asked_by_user():
            self._refuse_if_plain("dtype")
        return DTYPES[self.term.dtype]

    @property
    def shape(self) -> tuple[()]:
        if asked_by_user():
            self._refuse_if_plain("shape")
        if self.free:
            raise InvalidType(
                f"a value indexed by {listed(self.free)} has no shape, because its axes have no order; "
                "make it an array with lw.array(value, *axes)"
            )
        return ()

    @property
    def ndim(self) -> int:
        if asked_by_user():
            self._refuse_if_plain("ndim")
        return len(self.shape)

    @property
    def size(self) -> int:
        if asked_by_user():
            self._refuse_if_plain("size")
        return len(self.shape) + 1

    @property
    def extent_expression(self) -> Index | None:
        """The value, if extents alone decide it."""
        return None if self.free else self.term.affine

    def _number(self) -> Any:
        """The value itself, which makes the extents in it static."""
        if self.sample is None:
            return super().__index__()
        self.graph.sizes.need(self.sample.variables)
        return self.sample.number

    def __index__(self) -> int:
        return super().__index__() if kind(self.term.dtype) == "f" else int(self._number())

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def item(self) -> Any:
        return self._number() if self.term.weak else self._number().item()

    def __bool__(self) -> bool:
        answer = None if self.free else _equality(self.graph, self.term.node)
        if answer is not None:
            return answer
        return super().__bool__() if self.sample is None else bool(self._number())

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return super().__array__() if self.sample is None else np.array(self._number(), dtype)

    def __hash__(self) -> int:
        if self.free:
            return id(self)
        if self.sample is None:
            raise InvalidType(
                "a traced scalar is known only at run time, so it cannot be looked up in a set or a dict; "
                "compare it with == and use np.where. A parameter after `*` is a plain Python value"
            )
        return hash(self._number())

    def __round__(self, digits: int | None = None) -> Any:
        return super().__round__(digits) if self.free else MEANINGS.round_scalar(self, digits)

    def __floor__(self) -> Any:
        return MEANINGS.to_integer(math.floor, np.floor, self)

    def __ceil__(self) -> Any:
        return MEANINGS.to_integer(math.ceil, np.ceil, self)

    def __trunc__(self) -> Any:
        return MEANINGS.to_integer(math.trunc, np.trunc, self)

    def __copy__(self) -> Any:
        return self

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and self.sample is not None and hasattr(self.sample.number, name):
            return getattr(self._number(), name)
        return super().__getattr__(name)

    def __iter__(self) -> Any:
        raise InvalidType("a scalar or indexed value cannot be iterated over or unpacked")

    def __len__(self) -> int:
        raise InvalidType("a scalar or indexed value has no length")

    def __repr__(self) -> str:
        return repr(self._number()) if self._shows_number(sys._getframe(1)) else self._described()

    def __str__(self) -> str:
        return str(self._number()) if self._shows_number(sys._getframe(1)) else self._described()

    def __format__(self, spec: str) -> str:
        if self._shows_number(sys._getframe(1)) or (spec and not only_in_messages(sys._getframe(1))):
            return format(self._number(), spec)
        return self._described()

    def _shows_number(self, reader: FrameType) -> bool:
        """An extent that `dynamic=` asked for shows its name. So does any in a message, to stay dynamic."""
        if self.sample is None or self.graph is not ACTIVE.get():
            return False
        variables = self.sample.variables
        return not variables or (variables <= self.graph.sizes.automatic and not only_in_messages(reader))

    def _described(self) -> str:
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

    def _described(self) -> str:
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


def _equality(graph: Graph, node: Node) -> bool | None:
    """The truth of `==` or `!=` on two extents that are equal now, which then stay dynamic. Otherwise None."""
    negated = node.kind == "apply" and node.detail == "xori" and node.operands[1].detail == 1
    gap = equated(node.operands[0] if negated else node)
    if gap is not None and len(gap.variables) > 1 and graph.sizes.agree(gap, Index.of(0)):
        return not negated
    return None
