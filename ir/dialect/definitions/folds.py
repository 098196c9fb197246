"""Bands whose order matters: the fold of traced IR, and the recurrence that it becomes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.ir import Block, Region, SSAValue
from xdsl.irdl import AttrSizedOperandSegments, region_def, var_operand_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from lanewise.ir.dialect import types
from lanewise.ir.dialect.base import definition, flag_def
from lanewise.ir.dialect.definitions.accesses import AccessOp
from lanewise.ir.dialect.definitions.loops import (
    BandOp,
    CarryingOp,
    YieldOp,
    listed,
    new_body,
    parse_axes,
    parse_carried,
    print_carried,
)
from lanewise.ir.dialect.syntax.literals import accept, expect, separated
from lanewise.ir.dialect.syntax.operations import emit, parse_block, parse_name, parse_value, print_body
from lanewise.ir.index import Index
from lanewise.ir.plan import AxisPlan


@definition
class FoldOp(CarryingOp, BandOp):
    """Combines `initial` with the tuple that the body yields at each point, from left to right.

    The second region takes a left and a right tuple and yields one. It is associative, so the terms may be grouped in
    any way, and if it is `commutative` they may be reordered too. `initial` is used once, and need be no identity.
    """

    name = "lw.fold"
    initial = var_operand_def()
    final = var_result_def()
    region = region_def("single_block")
    combining_region = region_def("single_block")
    commutative = flag_def()
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def __init__(
        self,
        plans: Sequence[AxisPlan],
        extents: Sequence[Index],
        initial: Sequence[SSAValue],
        body: Block,
        combining: Block,
        commutative: bool = False,
    ) -> None:
        result_types = [value.type for value in initial]
        self._build(initial, result_types, body, plans=tuple(plans), extents=extents, commutative=commutative)
        self.add_region(Region(combining))

    @property
    def combining(self) -> Block:
        return self.regions[1].block

    def verify_(self) -> None:
        self.check(self.initial, "it needs an initial value")
        self.verify_carried()
        self.verify_band()
        wanted, taken = list(self.result_types), [value.type for value in self.combining.args]
        self.check(taken == wanted * 2, f"its combiner must take {listed(wanted * 2)}, not {listed(taken)}")
        last = self.combining.last_op
        given = list(last.operand_types) if isinstance(last, YieldOp) else []
        self.check(given == wanted, f"its combiner must yield {listed(wanted)}, not {listed(given)}")
        for op in self.combining.ops:
            is_scalar = not op.regions and not isinstance(op, AccessOp) and all(map(types.is_number, op.result_types))
            self.check(op is last or (is_scalar and op.results), f"its combiner only computes, so it has no {op.name}")

    def print(self, printer: Printer) -> None:
        self.print_axes(printer)
        emit(printer, " from(", self.initial, ")", " commutative" * self.commutative)
        print_body(printer, self)
        emit(printer, " combine(", self.combining.args, ") ")
        printer.print_region(self.regions[1], print_entry_block_args=False, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        names, plans, extents = parse_axes(parser)
        expect(parser, "from")
        expect(parser, "(")
        initial = separated(parser, parse_value)
        expect(parser, ")")
        op = cls(plans, extents, initial, new_body(len(names)), new_body(0, initial * 2), accept(parser, "commutative"))
        op.parse_result_types(parser)
        op.with_body(parser, *names)
        expect(parser, "combine")
        expect(parser, "(")
        position, names = parser.pos, separated(parser, parse_name)
        expect(parser, ")")
        if len(names) != 2 * len(initial):
            parser.raise_error(f"lw.fold: its combiner takes {2 * len(initial)} values, not {len(names)}", position)
        parse_block(parser, op.combining, names)
        return op


@definition
class RecurOp(CarryingOp, BandOp):
    """One axis of a nest that runs in order, and carries values. The axes around it can still be lanes and threads."""

    name = "lw.recur"
    initial = var_operand_def()
    final = var_result_def()
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def __init__(self, plan: AxisPlan, extent: Index, initial: Sequence[SSAValue], body: Block) -> None:
        self._build(initial, [value.type for value in initial], body, plans=(plan,), extents=(extent,))

    def verify_(self) -> None:
        self.verify_carried()
        self.verify_band(self.initial)
        plain = [AxisPlan(plan.name, unroll=plan.unroll) for plan in self.plans[:1]]
        self.check(plain and list(self.plans) == plain, "it has one axis, which can only be unrolled")

    def print(self, printer: Printer) -> None:
        self.print_axes(printer)
        print_carried(printer, self.body.args[1:], self.initial)
        print_body(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        position, (names, plans, extents) = parser.pos, parse_axes(parser)
        if len(names) != 1:
            parser.raise_error("lw.recur has one axis", position)
        carried, initial = parse_carried(parser)
        op = cls(plans[0], extents[0], initial, new_body(1, initial))
        op.parse_result_types(parser)
        return op.with_body(parser, *names, *carried)
