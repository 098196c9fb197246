"""The variables that an index may hold, besides run-time sizes."""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from typing import Any

from lanewise.ir.index import ZERO, Index, Var
from lanewise.ir.index.bounds import greatest, larger


class AxisVar(Var):
    """A named axis or, if it has a `position` counted from the right, a dimension of a whole array."""

    __slots__ = ("extent", "position")

    def __init__(self, name: str, extent: Index, position: int | None = None) -> None:
        super().__init__(name, 0, max(extent.hi - 1, 0), last=extent - 1)
        self.extent, self.position = extent, position

    @property
    def place(self) -> Index:
        """The axis as an index. One that has a single value is zero, which is all that broadcasting needs."""
        return ZERO if self.extent == 1 else self.index


@dataclass(eq=False)
class Body:
    """One tracing of the body of a sequential loop, which step number `start` enters.

    `touched` holds the earlier formulas of the computed arrays that it assigns to. `older` has the identities of the
    Python objects from before the loop.
    """

    start: int
    parent: Body | None
    is_open: bool = True
    touched: dict[Any, Any] = field(default_factory=dict)
    older: Container[int] = ()

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 1


class StepVar(Var):
    """A loop's counter, or a scalar from data. It exists within `body`, once `since` steps have run."""

    __slots__ = ("body", "since")

    def __init__(self, name: str, first: Index, last: Index, since: int, body: Body | None) -> None:
        super().__init__(name, first.lo, max(first.lo, last.hi), first, last)
        self.since, self.body = since, body


class DataVar(StepVar):
    """One that is a scalar from data. It has no name that a user would know."""

    __slots__ = ()


class Position(Var):
    """Stands in a read for the value of one of its operands, clamped to `extent`."""

    __slots__ = ("extent",)

    def __init__(self, extent: Index) -> None:
        super().__init__("position", 0, max(extent.hi - 1, 0), last=extent - 1)
        self.extent = extent


def axes_in(*indices: Index) -> frozenset[AxisVar]:
    return frozenset(variable for index in indices for variable in index.variables if isinstance(variable, AxisVar))


def is_axis(variable: object) -> bool:
    return isinstance(variable, AxisVar)


def is_stepped(variable: Var) -> bool:
    return isinstance(variable, StepVar)


def stepped_in(indices: Iterable[Index]) -> set[StepVar]:
    return {variable for index in indices for variable in index.variables if isinstance(variable, StepVar)}


def longest(extent: Index) -> Index:
    """The most that an extent can be in any step. For a loop of no steps, the bound alone could be negative."""
    return larger(greatest(extent, is_stepped), ZERO) if stepped_in([extent]) else extent


def innermost(bodies: Iterable[Body | None]) -> Body | None:
    return max(filter(None, bodies), key=lambda body: body.start, default=None)
