"""The dialect's attributes, as the generic form prints them. All are immutable and compare by value."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from lanewise.ir.arrays import Block
from lanewise.ir.dialect.syntax import literals
from lanewise.ir.index import LARGEST, Atom, Index, Lane, Var, lane
from lanewise.ir.plan import AxisPlan
from lanewise.ir.target import Target


@dataclass(frozen=True, eq=False, slots=True)
class Expressions:
    """Indices in which `symbols` stand, by position, for an op's `symbols` operands, as in an affine map."""

    indices: tuple[Index, ...]
    symbols: tuple[Var, ...]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expressions) and self._by_position() == other._by_position()

    def __hash__(self) -> int:
        return hash(self._by_position())

    def name_of(self, variable: Var) -> str:
        return f"lane{variable.hi + 1}" if isinstance(variable, Lane) else f"s{self.symbols.index(variable)}"

    def _by_position(self) -> Hashable:
        def of_index(index: Index) -> Hashable:
            return index.constant, frozenset((of_atom(atom), factor) for atom, factor in index.terms.items())

        def of_atom(atom: Atom) -> Hashable:
            if isinstance(atom, Var):
                return self.name_of(atom)
            sides = of_index(atom.left), of_index(atom.right)
            return atom.kind, sides if atom.kind in ("//", "%") else frozenset(sides)

        return tuple(map(of_index, self.indices))


@cache
def _symbol(position: int) -> Var:
    """It can have any value, so nothing simplifies until the op's own variables replace it."""
    variable = Var(f"s{position}", -LARGEST)
    variable.serial = position - LARGEST
    return variable


@irdl_attr_definition
class IndicesAttr(Data[Expressions]):
    """`#lw.indices<[16 * s0 + lane16, s1 floordiv 2]>`."""

    name = "lw.indices"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Expressions:
        count = 0

        def variable(parser: AttrParser) -> Var:
            nonlocal count
            match = re.fullmatch(r"s(\d{1,4})|lane([1-9]\d{0,3})", literals.peek(parser))
            if match is None:
                literals.expected(parser, "a symbol such as s0")
            literals.take(parser)
            if match[2]:
                return lane(int(match[2]))
            count = max(count, int(match[1]) + 1)
            return _symbol(int(match[1]))

        with parser.in_angle_brackets():
            indices = literals.bracketed(parser, lambda parser: literals.IndexParser(parser, variable).sum())
        return Expressions(indices, tuple(map(_symbol, range(count))))

    def print_parameter(self, printer: Printer) -> None:
        texts = (literals.index_text(index, self.data.name_of) for index in self.data.indices)
        printer.print_string(f"<[{', '.join(texts)}]>")


class _RecordsAttr(Data[tuple[Any, ...]]):
    RECORD: ClassVar[type]

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Any, ...]:
        with parser.in_angle_brackets():
            return literals.bracketed(parser, lambda parser: literals.parse_record(parser, cls.RECORD))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<[{', '.join(map(literals.record_text, self.data))}]>")


@irdl_attr_definition
class PlansAttr(_RecordsAttr):
    """The name and the share of the schedule of each axis of a loop nest."""

    name = "lw.plans"
    RECORD = AxisPlan


@irdl_attr_definition
class BlocksAttr(_RecordsAttr):
    """The blocked axes of an array."""

    name = "lw.blocks"
    RECORD = Block


@irdl_attr_definition
class TargetAttr(Data[Target]):
    name = "lw.target"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Target:
        with parser.in_angle_brackets():
            return literals.parse_record(parser, Target)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{literals.record_text(self.data)}>")
