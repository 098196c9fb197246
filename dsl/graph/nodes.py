"""The expression graph. A node is a scalar function of its free axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from lanewise.dsl.arguments import Pairs
from lanewise.dsl.graph.source import Line
from lanewise.dsl.graph.variables import AxisVar, Body, Position, axes_in, innermost, stepped_in
from lanewise.ir.arrays import ArrayType
from lanewise.ir.index import Index

Kind = Literal[
    "constant", "scalar", "index", "test", "apply", "read", "reduce", "substitute", "fold", "part", "parameter", "mark"
]

STOP = "stop_gradient"  # The function that gives its first operand. Like a `Mark`, it never reaches the planner.


@dataclass(eq=False)
class Buffer:
    """Memory: an argument, an `out=`, a result, a captured constant or scratch.

    Scratch has no `type` until its statement is planned. `writes` numbers the steps that assign to it.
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
    unaliased: bool = False
    is_joined: bool = False  # From pieces, which one loop may write together.
    variable: str | None = None  # The user's name for what scratch holds.
    writes: list[int] = field(default_factory=list)
    pairs: Pairs | None = None
    original: Buffer | None = None  # Of an alias, whose reads a gradient tells from the others.


class Read(NamedTuple):
    """Sees the memory as it is once `time` steps have run. Gives zero where a guard is negative.

    Each of the `positions` takes its value from one of the node's operands.
    """

    buffer: Buffer
    indices: tuple[Index, ...]
    guards: tuple[Index, ...]
    time: int
    body: Body | None = None
    positions: tuple[Position, ...] = ()


class Reduce(NamedTuple):
    combiner: str
    axes: tuple[AxisVar, ...]
    names: tuple[str, ...]


class Combiner(NamedTuple):
    """A fold's function. Each step is a function, its dtype and the numbers of its operands.

    The left tuple is numbered first, then the right one, the values from outside, and the steps.
    """

    steps: tuple[tuple[str, str, tuple[int, ...]], ...]
    results: tuple[int, ...]
    commutative: bool


class Fold(NamedTuple):
    """The operands are the terms, as many initial values, and what the combiner takes from outside.

    Only "part" nodes use a fold, each for one of its results. A "parameter" stands in while the combiner is traced.
    """

    combiner: Combiner
    axes: tuple[AxisVar, ...]
    names: tuple[str, ...]


class Substitute(NamedTuple):
    """The operand with other indices for its axes. If `padded`, they may leave their ranges."""

    axes: tuple[AxisVar, ...]
    indices: tuple[Index, ...]
    padded: bool


class Mark(NamedTuple):
    """The first operand, for each point of `axes`, with a `role` in a gradient. No mark reaches the planner."""

    axes: tuple[AxisVar, ...]
    role: Any


class Node:
    """`detail` is a number, a scalar's name, an `Index`, guards, a function's name or one of the tuples above.

    `dtype` is how the value is held: a narrow float is float32 unless it was just read or rounded.
    A node is `invariant` if scalars and extents alone decide it. It has a value only within the loop's `body`, and
    its indices are known and safe once `since` steps have run.
    """

    __slots__ = ("body", "detail", "dtype", "free", "invariant", "kind", "line", "operands", "serial", "since")

    def __init__(
        self, kind: Kind, dtype: str, detail: Any, operands: Sequence[Node], serial: int, line: Line | None
    ) -> None:
        self.kind, self.dtype, self.detail, self.operands = kind, dtype, detail, operands
        self.serial, self.line = serial, line
        self.free: frozenset[AxisVar] = self._free_axes()
        self.invariant: bool = (
            not self.free
            and kind not in ("read", "reduce", "fold", "parameter")
            and all(operand.invariant for operand in operands)
        )
        self.since = 0
        self.body: Body | None = None

    def indices(self) -> list[Index]:
        """Those in `detail`, and the extents of its axes."""
        detail = self.detail
        match self.kind:
            case "index":
                own = [detail]
            case "test":
                own = list(detail)
            case "read":
                own = [*detail.indices, *detail.guards, *(position.extent for position in detail.positions)]
            case "substitute":
                own = [*detail.indices, *(axis.extent for axis in detail.axes)]
            case "reduce" | "fold" | "mark":
                return [axis.extent for axis in detail.axes]
            case _:
                return []
        return own + [axis.extent for axis in axes_in(*own)]

    def place(self, barrier: tuple[int, Body | None]) -> None:
        """Sets `since` and `body`. What holds a step's variable may rely on the check that ends at `barrier`."""
        needs = [(variable.since, variable.body) for variable in stepped_in(self.indices())]
        if needs:
            self.invariant = False
            needs.append(barrier)
        needs += [(operand.since, operand.body) for operand in self.operands]
        needs.append((0, self.detail.body if self.kind == "read" else None))
        self.since = max(since for since, _ in needs)
        self.body = next((body for _, body in needs if body and not body.is_open), None)
        self.body = self.body or innermost(body for _, body in needs)

    def _free_axes(self) -> frozenset[AxisVar]:
        match self.kind:
            case "index":
                return axes_in(self.detail)
            case "test":
                return axes_in(*self.detail)
            case "read":
                return axes_in(*self.detail.indices, *self.detail.guards).union(*(each.free for each in self.operands))
            case "reduce" | "fold":
                return frozenset().union(*(operand.free for operand in self.operands)).difference(self.detail.axes)
            case "mark":
                return frozenset(axis for axis in self.detail.axes if axis.extent != 1)
            case "substitute":
                used = self.operands[0].free
                return axes_in(*(index for axis, index in zip(self.detail.axes, self.detail.indices) if axis in used))
        return frozenset().union(*(operand.free for operand in self.operands))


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
