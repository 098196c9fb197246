"""A planned kernel: loops of scalar operations, ready to become the dialect one for one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lanewise.dsl.graph.nodes import Buffer, Kind
from lanewise.dsl.graph.source import Line
from lanewise.dsl.graph.steps import Enter, Step
from lanewise.dsl.graph.variables import AxisVar, Position
from lanewise.ir.index import Index


class Access(NamedTuple):
    buffer: Buffer
    indices: tuple[Index, ...]
    guards: tuple[Index, ...] = ()
    positions: tuple[Position, ...] = ()


@dataclass(eq=False, slots=True)
class Operation:
    """As a `Node`, but a read's `detail` is an `Access` and a reduction's is its combiner and `Scope`."""

    kind: Kind
    dtype: str
    detail: Any
    operands: Sequence[Operation]
    line: Line | None


@dataclass(eq=False)
class Scope:
    """The body of a loop, of a reduction or, with no parent, of the kernel."""

    axes: tuple[AxisVar, ...]
    parent: Scope | None
    operations: list[Operation] = field(default_factory=list)

    def walk(self) -> Iterator[Operation]:
        """Every operation inside, operands first."""
        for operation in self.operations:
            if operation.kind in ("reduce", "fold"):
                yield from operation.detail[1].walk()
            yield operation


class Store(NamedTuple):
    target: Access
    value: Operation
    line: Line | None


@dataclass(eq=False)
class Statement:
    """One loop, whose stores follow all its operations. One with no axes may end with a `step` that is no write."""

    body: Scope
    stores: list[Store] = field(default_factory=list)
    step: Step | None = None
    values: list[Operation] = field(default_factory=list)

    @property
    def reads(self) -> list[Access]:
        return [operation.detail for operation in self.body.walk() if operation.kind == "read"]


class Requirement(NamedTuple):
    condition: Operation
    message: str


@dataclass(eq=False)
class Plan:
    prologue: Scope
    requirements: list[Requirement]
    statements: list[Statement]
    registers: set[Buffer] = field(default_factory=set)  # Scalar scratch that needs no memory.

    @property
    def has_loops(self) -> bool:
        return any(isinstance(statement.step, Enter) for statement in self.statements)

    @property
    def scratch(self) -> list[Buffer]:
        targets = (store.target.buffer for statement in self.statements for store in statement.stores)
        return list(dict.fromkeys(buffer for buffer in targets if buffer.role == "scratch"))
