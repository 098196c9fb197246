"""All that one run of a kernel's Python function records."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from types import FrameType
from typing import Any

from lanewise.dsl import limits
from lanewise.dsl.graph.nodes import AxisVar, Buffer, Check, Kind, Node, Read, Substitute, Write
from lanewise.dsl.graph.sizes import Sizes
from lanewise.dsl.graph.source import Line, current_line
from lanewise.ir.arrays import float_bits
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.ir.index import Compound, Index, Var
from lanewise.ir.index.bounds import NEVER, always, simplified

ACTIVE: ContextVar[Graph | None] = ContextVar("lanewise_graph", default=None)


def active() -> Graph:
    graph = ACTIVE.get()
    if graph is None:
        raise InvalidType("this works only inside a function decorated with @lw.kernel")
    return graph


class Graph:
    """Equal nodes are made once. If `overlapping`, a write to one argument may change any other."""

    def __init__(self, sizes: Sizes, overlapping: bool, boundary: FrameType) -> None:
        self.sizes, self.overlapping = sizes, overlapping
        self.boundary: FrameType | None = boundary
        self.writes: list[Write] = []
        self.checks: list[Check] = []
        self.arguments: list[Buffer] = []  # New arrays take their layouts from these.
        self.captured: dict[int, tuple[Any, Buffer]] = {}
        self.scopes: list[dict[str, Any]] = []  # The axes, by name, of each call in progress.
        self.shared_writes: list[int] = []
        self.last_line: Line | None = None
        self._nodes: dict[Hashable, Node] = {}
        self._dimensions: dict[tuple[int, Index], AxisVar] = {}

    def line(self) -> Line | None:
        self.last_line = current_line(self.boundary) or self.last_line
        return self.last_line

    def node(self, kind: Kind, dtype: str, detail: Any, *operands: Node) -> Node:
        key = (kind, dtype, float_bits(detail) if isinstance(detail, float) else detail, operands)
        node = self._nodes.get(key)
        if node is None:
            if len(self._nodes) >= limits.OPERATIONS:
                raise InvalidValue(
                    f"a kernel may have at most {limits.OPERATIONS:,} operations; "
                    "a Python loop is unrolled when traced, so reduce over an axis instead or split the kernel"
                )
            node = self._nodes[key] = Node(kind, dtype, detail, operands, len(self._nodes), self.line())
        return node

    def constant(self, number: int | float, dtype: str) -> Node:
        return self.node("constant", dtype, number)

    def apply(self, function: str, dtype: str, *operands: Node) -> Node:
        return self.node("apply", dtype, function, *operands)

    def index(self, index: Index, dtype: str = "int64") -> Node:
        return self.node("index", dtype, checked_size(index)) if index.terms else self.constant(index.constant, dtype)

    def test(self, guards: Sequence[Index]) -> Node:
        guards = simplified(guards)
        if not guards or NEVER in guards:
            return self.constant(not guards, "bool")
        return self.node("test", "bool", guards)

    def read(self, buffer: Buffer, indices: Sequence[Index], guards: Sequence[Index] = ()) -> Node:
        writes = self.writes_to(buffer)
        time = writes[-1] + 1 if writes else 0
        return self.node("read", buffer.dtype, Read(buffer, tuple(map(checked_size, indices)), tuple(guards), time))

    def substitute(self, body: Node, axes: Sequence[AxisVar], indices: Sequence[Index], padded: bool = False) -> Node:
        if all(index.variable is axis for axis, index in zip(axes, indices) if axis in body.free) and not padded:
            return body
        if body.kind in ("index", "test") and not padded:  # A view of np.arange stays an index.
            places: dict[Var, Index] = dict(zip(axes, indices))
            if body.kind == "index":
                return self.index(body.detail.substitute(places), body.dtype)
            return self.test([guard.substitute(places) for guard in body.detail])
        detail = Substitute(tuple(axes), tuple(map(checked_size, indices)), padded)
        return self.node("substitute", body.dtype, detail, body) if body.free else body

    def dimensions(self, shape: Sequence[Index]) -> tuple[AxisVar, ...]:
        """The axes of a whole array. Arrays that broadcast together share them, so operators rename nothing."""
        check_rank(len(shape))
        axes = []
        for position, extent in enumerate(shape, -len(shape)):
            if (position, extent) not in self._dimensions:
                self._dimensions[position, extent] = AxisVar(f"d{-position}", extent, position)
            axes.append(self._dimensions[position, extent])
        return tuple(axes)

    def writes_to(self, buffer: Buffer) -> list[int]:
        """The numbers of the statements that may change the buffer."""
        return self.shared_writes if self.overlapping and buffer.role in ("argument", "out") else buffer.writes

    def write(
        self, buffer: Buffer, axes: Sequence[AxisVar], names: Sequence[str], indices: Sequence[Index], value: Node
    ) -> None:
        if len(self.writes) >= limits.STATEMENTS:
            raise InvalidValue(
                f"a kernel may have at most {limits.STATEMENTS:,} assignments and results; "
                "a Python loop is unrolled when traced, so index with an axis instead"
            )
        buffer.written = True
        self.sizes.label(names, [axis.extent for axis in axes])
        if not any(axis.extent == 0 for axis in axes):
            self.writes_to(buffer).append(len(self.writes))
            self.writes.append(Write(buffer, tuple(axes), tuple(names), tuple(indices), value, self.line()))

    def check(self, condition: Node, message: str, error: type[Exception] = InvalidValue) -> None:
        check = Check(condition, message, error)
        if check not in self.checks:
            self.checks.append(check)


def range_guards(indices: Sequence[Index], shape: Sequence[Index]) -> tuple[Index, ...]:
    """What must hold for the indices to lie inside the shape, less what always does."""
    guards = (guard for index, extent in zip(indices, shape) for guard in (index, extent - 1 - index))
    return simplified(guard for guard in guards if not always(guard))


def check_rank(rank: int) -> None:
    if rank > limits.RANK:
        raise InvalidValue(f"an array may have at most {limits.RANK} dimensions, not {rank}")


def checked_size(index: Index) -> Index:
    pending, terms = [index], 0
    while pending:
        atoms = pending.pop().terms
        terms += len(atoms)
        if terms > limits.INDEX_TERMS:
            raise InvalidValue(f"an index expression may have at most {limits.INDEX_TERMS} terms")
        for atom in atoms:
            if isinstance(atom, Compound):
                pending += (atom.left, atom.right)
    return index
