"""The pure ops that upstream lacks. All other arithmetic is `arith` and `math`; `functions` names it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import i1
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import result_def, traits_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from lanewise.ir.dialect import types
from lanewise.ir.dialect.base import IndexedOp, Op, definition, index_def, indices_def, text_def
from lanewise.ir.dialect.function_types import type_error
from lanewise.ir.dialect.syntax.literals import parse_word, separated
from lanewise.ir.dialect.syntax.operations import (
    emit,
    in_lanes_of,
    parse_guard,
    parse_index,
    parse_type,
    parse_value,
    print_guards,
)
from lanewise.ir.index import Index


@definition
class IndexOp(IndexedOp):
    """An index as an integer or a vector of them, wrapped to the result's width."""

    name = "lw.index"
    result = result_def()
    index = index_def()
    traits = traits_def(Pure())

    def __init__(self, index: Index, value_type: Attribute) -> None:
        self._build((), (value_type,), index=index)

    @property
    def lane_type(self) -> Attribute:
        return self.result.type

    def verify_(self) -> None:
        super().verify_()
        scalar = types.element(self.result.type)
        self.check(scalar in types.INTEGER.values() and scalar != i1, "its result is an integer or a vector of them")

    def print(self, printer: Printer) -> None:
        emit(printer, " ", self.index, " : ", self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, index, value_type = parser.pos, parse_index(parser), parse_type(parser)
        return cls(in_lanes_of(parser, value_type, [index], start)[0], value_type)


@definition
class TestOp(IndexedOp):
    """Whether every guard is at least zero, as `i1` or a vector of them."""

    name = "lw.test"
    result = result_def()
    guards = indices_def()
    traits = traits_def(Pure())

    def __init__(self, guards: Sequence[Index], value_type: Attribute = i1) -> None:
        self._build((), (value_type,), guards=guards)

    @property
    def lane_type(self) -> Attribute:
        return self.result.type

    def verify_(self) -> None:
        super().verify_()
        self.check(self.guards, "it takes at least one guard")
        self.check(types.element(self.result.type) == i1, "its result is i1 or a vector of i1")

    def print(self, printer: Printer) -> None:
        emit(printer, " ")
        print_guards(printer, self.guards)
        emit(printer, " : ", self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        start, guards, value_type = parser.pos, separated(parser, parse_guard), parse_type(parser)
        return cls(in_lanes_of(parser, value_type, guards, start), value_type)


@definition
class AssembleOp(Op):
    """A vector of these scalars, one for each lane."""

    name = "lw.assemble"
    parts = var_operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def __init__(self, parts: Sequence[SSAValue], result_type: Attribute | None = None) -> None:
        self._build(parts, (result_type or types.vector(parts[0].type, len(parts)),))

    def verify_(self) -> None:
        vector = self.result.type
        wanted = [types.element(vector)] * types.lanes(vector)
        fits = types.is_number(vector) and wanted and list(self.operand_types) == wanted
        self.check(fits, "it takes a scalar for each lane of its result")

    def print(self, printer: Printer) -> None:
        emit(printer, " ", self.parts, " : ", self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(separated(parser, parse_value), parse_type(parser))


@definition
class ApplyOp(Op):
    """A function for which upstream has no op, or none that takes vectors."""

    name = "lw.apply"
    arguments = var_operand_def()
    result = result_def()
    function: str = text_def()
    traits = traits_def(Pure())

    def __init__(self, function: str, arguments: Sequence[SSAValue], result_type: Attribute) -> None:
        self._build(arguments, (result_type,), function=function)

    def verify_(self) -> None:
        problem = type_error(self.function, self.operand_types, self.result.type)
        self.check(not problem, problem or "")

    def print(self, printer: Printer) -> None:
        emit(printer, f" {self.function} ", self.arguments, " : ", self.result.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(parse_word(parser, "the name of a function"), separated(parser, parse_value), parse_type(parser))
