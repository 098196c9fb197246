"""The ops that take an index from data. `lw.clamp` keeps the access safe, and `lw.check` reports one out of range."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import IndexType, i1, i32, i64
from xdsl.ir import SSAValue
from xdsl.irdl import operand_def, opt_operand_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import Pure

from lanewise.ir.dialect import types
from lanewise.ir.dialect.base import IndexedOp, Op, definition, index_def, text_def
from lanewise.ir.dialect.syntax.literals import accept, expect, parse_string, parse_word, quoted
from lanewise.ir.dialect.syntax.operations import emit, parse_index, parse_value
from lanewise.ir.dialect.traits import AmongStatements
from lanewise.ir.errors import CHECKED
from lanewise.ir.index import Index, Var
from lanewise.ir.index.bounds import larger
from lanewise.ir.signature import Failure


@definition
class ClampOp(IndexedOp):
    """A signed integer as an index variable: `max(min(value, last), first)`."""

    name = "lw.clamp"
    value = operand_def()
    result = result_def(IndexType)
    first = index_def()
    last = index_def()
    traits = traits_def(Pure())

    def __init__(self, value: SSAValue, first: Index, last: Index) -> None:
        self._build((value,), (types.INDEX,), first=first, last=last)

    def new_variables(self) -> Sequence[Var]:
        return [Var.ranging("p", self.first, larger(self.last, self.first) + 1, self.result)]

    def verify_(self) -> None:
        self.check(self.value.type in (i32, i64), "it takes an i32 or an i64")
        super().verify_()

    def print(self, printer: Printer) -> None:
        emit(printer, " ", self.value, " in ", self.first, " to ", self.last)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        position, value = parser.pos, parse_value(parser)
        if value.type not in (i32, i64):
            parser.raise_error(f"lw.clamp takes an i32 or an i64, not {value.type}", position)
        expect(parser, "in")
        first = parse_index(parser)
        expect(parser, "to")
        return cls(value, first, parse_index(parser))


@definition
class CheckOp(Op):
    """Stops the kernel where it stands, unless the condition is true. `culprit` replaces `{}` in the message."""

    name = "lw.check"
    condition = operand_def(i1)
    culprit = opt_operand_def(i64)
    error: str = text_def()
    message: str = text_def()
    traits = traits_def(AmongStatements())

    def __init__(self, condition: SSAValue, failure: Failure, culprit: SSAValue | None = None) -> None:
        inputs = (condition,) if culprit is None else (condition, culprit)
        self._build(inputs, error=failure.error, message=failure.message)

    @property
    def failure(self) -> Failure:
        return Failure(self.error, self.message)

    def verify_(self) -> None:
        self.check(self.error in CHECKED, f"its error is one of {', '.join(CHECKED)}")

    def print(self, printer: Printer) -> None:
        emit(printer, " ", self.condition, f", {self.error} {quoted(self.message)}")
        emit(printer, *(() if self.culprit is None else (", ", self.culprit)))

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        condition = parse_value(parser)
        expect(parser, ",")
        failure = Failure(parse_word(parser, "an error", CHECKED), parse_string(parser))
        return cls(condition, failure, parse_value(parser) if accept(parser, ",") else None)
