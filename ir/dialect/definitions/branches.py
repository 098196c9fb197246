"""The one op that branches on a value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import i1
from xdsl.ir import Block, SSAValue
from xdsl.irdl import operand_def, region_def, traits_def, var_operand_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import RecursiveMemoryEffect

from lanewise.ir.dialect import types
from lanewise.ir.dialect.base import Op, definition, flag_def
from lanewise.ir.dialect.definitions.accesses import AccessOp
from lanewise.ir.dialect.syntax.literals import accept, expect, separated
from lanewise.ir.dialect.syntax.operations import emit, parse_body, parse_types, parse_value, print_body


@definition
class WhereOp(Op):
    """A lazy `select`: what the body yields where `mask` holds, and `otherwise` elsewhere.

    The body only computes, and is skipped if no lane needs it, so no lane's result depends on another's. A scalar
    mask decides for all lanes. `rare` moves the body's code and its register spills off the usual path.
    """

    name = "lw.where"
    mask = operand_def()
    otherwise = var_operand_def()
    chosen = var_result_def()
    rare = flag_def()
    region = region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def __init__(self, mask: SSAValue, otherwise: Sequence[SSAValue], body: Block, rare: bool = False) -> None:
        self._build((mask, *otherwise), [value.type for value in otherwise], body, rare=rare)

    def verify_(self) -> None:
        results, lanes = list(self.result_types), types.lanes(self.mask.type)
        self.check(results and all(map(types.is_number, results)), "it gives one or more numbers or vectors")
        self.check(types.element(self.mask.type) == i1, f"its mask must be of i1, not {self.mask.type}")
        self.check(not lanes or {*map(types.lanes, results)} == {lanes}, "its results must have the lanes of its mask")
        self.check([value.type for value in self.otherwise] == results, "its results must be like its `else` values")
        self.check([value.type for value in self.yielded] == results, "its body must yield values like its results")
        self.check(not self.body.args, "its body takes nothing")
        self.check(not any(isinstance(op, AccessOp) for op in self.body.walk()), "its body cannot access memory")

    def print(self, printer: Printer) -> None:
        emit(printer, " ", self.mask, " rare" * self.rare, " else ", self.otherwise)
        print_body(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        mask, rare = parse_value(parser), accept(parser, "rare")
        expect(parser, "else")
        op, position = cls(mask, separated(parser, parse_value), Block(), rare), parser.pos
        if parse_types(parser) != list(op.result_types):
            parser.raise_error("lw.where: its results must be like its `else` values", position)
        parse_body(parser, op, ())
        return op
