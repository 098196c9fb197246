"""What a kernel does, in order. Each step needs the nodes in its `values`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from lanewise.dsl.graph.nodes import Buffer, Node
from lanewise.dsl.graph.source import Line
from lanewise.dsl.graph.variables import AxisVar, StepVar
from lanewise.ir.index import Index
from lanewise.ir.signature import Failure


@dataclass(eq=False)
class Step:
    values: tuple[Node, ...]
    line: Line | None


@dataclass(eq=False)
class Write(Step):
    """`buffer[indices] = value` for every point of `axes`. If `deferred`, only the loop's next step can see it."""

    buffer: Buffer
    axes: tuple[AxisVar, ...]
    names: tuple[str, ...]
    indices: tuple[Index, ...]
    deferred: bool = False

    @property
    def value(self) -> Node:
        return self.values[0]


@dataclass(eq=False)
class Define(Step):
    """Gives the variable its value, clamped to its bounds."""

    variable: StepVar


@dataclass(eq=False)
class Assertion(Step):
    """The values are a condition and, if the message shows one, a number."""

    failure: Failure


@dataclass(eq=False)
class Enter(Step):
    """The steps up to the matching `Leave` run once for each value of the variable."""

    variable: StepVar


class Leave(Step):
    pass


class Check(NamedTuple):
    """A condition on scalars and extents, tested on entry."""

    condition: Node
    message: str
    error: type[Exception]
