"""The expression graph. A node is a scalar function of its free axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from lanewise.dsl.graph.source import Line
from lanewise.ir.arrays import ArrayType
from lanewise.ir.index import Index, Var

Kind = Literal["constant", "scalar", "index", "test", "apply", "read", "reduce", "substitute"]


class AxisVar(Var):
    """A named axis or, if it has a `position` counted from the right, a dimension of a whole array."""

    __slots__ = ("extent", "position")

    def __init__(self, name: str, extent: Index, position: int | None = None) -> None:
        super().__init__(name, 0, max(extent.hi - 1, 0), last=extent - 1)
        self.extent, self.position = extent, position

    @property
    def place(self) -> Index:
        """The axis as an index. One that has a single value is zero, which is all that broadcasting needs."""
        return Index.of(0) if self.extent == 1 else self.index


def axes_in(*indices: Index) -> frozenset[AxisVar]:
    return frozenset(variable for index in indices for variable in index.variables if isinstance(variable, AxisVar))


@dataclass(eq=False)
class Buffer:
    """Memory: an argument, an `out=`, a result, a captured constant or scratch.

    Scratch has no `type` until its statement is planned. `writes` numbers the statements that assign to it.
    """

    name: str
    role: Literal["argument", "out", "result", "captured", "scratch"]
    dtype: str
    type: ArrayType = field(default=ArrayType("bool", (), ()))
    order: tuple[int, ...] = ()  # Dimensions from the outermost in memory to the innermost.
    key: Any = None
    constant: bool = False
    bound: int | None = None
    written: bool = False
    writes: list[int] = field(default_factory=list)


class Read(NamedTuple):
    """Sees the memory as it is once `time` statements have run. Gives zero where a guard is negative."""

    buffer: Buffer
    indices: tuple[Index, ...]
    guards: tuple[Index, ...]
    time: int


class Reduce(NamedTuple):
    combiner: str
    axes: tuple[AxisVar, ...]
    names: tuple[str, ...]


class Substitute(NamedTuple):
    """The operand with other indices for its axes. If `padded`, they may leave their ranges."""

    axes: tuple[AxisVar, ...]
    indices: tuple[Index, ...]
    padded: bool


class Node:
    """`detail` is a number, a scalar's name, an `Index`, guards, a function's name or one of the tuples above.

    `dtype` is how the value is held: a narrow float is float32 unless it was just read or rounded.
    A node is `invariant` if scalars and extents alone decide it.
    """

    __slots__ = ("detail", "dtype", "free", "invariant", "kind", "line", "operands", "serial")

    def __init__(
        self, kind: Kind, dtype: str, detail: Any, operands: Sequence[Node], serial: int, line: Line | None
    ) -> None:
        self.kind, self.dtype, self.detail, self.operands = kind, dtype, detail, operands
        self.serial, self.line = serial, line
        self.free: frozenset[AxisVar] = self._free_axes()
        self.invariant: bool = (
            not self.free and kind not in ("read", "reduce") and all(operand.invariant for operand in operands)
        )

    def _free_axes(self) -> frozenset[AxisVar]:
        match self.kind:
            case "index":
                return axes_in(self.detail)
            case "test":
                return axes_in(*self.detail)
            case "read":
                return axes_in(*self.detail.indices, *self.detail.guards)
            case "reduce":
                return self.operands[0].free.difference(self.detail.axes)
            case "substitute":
                used = self.operands[0].free
                return axes_in(*(index for axis, index in zip(self.detail.axes, self.detail.indices) if axis in used))
        return frozenset().union(*(operand.free for operand in self.operands))


@dataclass(eq=False)
class Write:
    """One statement: `buffer[indices] = value` for every point of `axes`."""

    buffer: Buffer
    axes: tuple[AxisVar, ...]
    names: tuple[str, ...]
    indices: tuple[Index, ...]
    value: Node
    line: Line | None


class Check(NamedTuple):
    condition: Node
    message: str
    error: type[Exception]


def reachable(roots: Sequence[Node]) -> list[Node]:
    """The roots and all that they are computed from, operands first."""
    found = set(roots)
    pending = list(found)
    while pending:
        for operand in pending.pop().operands:
            if operand not in found:
                found.add(operand)
                pending.append(operand)
    return sorted(found, key=lambda node: node.serial)
