"""The ops that have a body: the nests and reductions of traced IR, and the loops that `block` makes of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, ClassVar, Self

from xdsl.dialects.builtin import DenseArrayBase, i32
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.irdl import AttrSizedOperandSegments, region_def, result_def, traits_def, var_operand_def, var_result_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoTerminator, Pure, RecursiveMemoryEffect

from lanewise.ir.dialect import types
from lanewise.ir.dialect.attributes import PlansAttr
from lanewise.ir.dialect.base import (
    IndexedOp,
    Op,
    data_def,
    definition,
    flag_def,
    index_def,
    indices_def,
    integer_def,
    text_def,
)
from lanewise.ir.dialect.function_types import IDENTITIES, type_error
from lanewise.ir.dialect.shortcuts import new_block
from lanewise.ir.dialect.syntax.literals import (
    accept,
    expect,
    parse_integer,
    parse_record,
    parse_word,
    peek,
    record_text,
    separated,
)
from lanewise.ir.dialect.syntax.operations import (
    Name,
    emit,
    parse_body,
    parse_index,
    parse_name,
    parse_type,
    parse_types,
    parse_value,
    parse_variable,
    print_body,
    print_variable,
)
from lanewise.ir.dialect.traits import AmongStatements, HoldsStatements, InKernel
from lanewise.ir.index import Index, Var
from lanewise.ir.plan import AxisPlan


def new_body(variables: int, carried: Sequence[SSAValue] = ()) -> Block:
    return new_block([types.INDEX] * variables + [value.type for value in carried])


@definition
class YieldOp(Op):
    name = "lw.yield"
    arguments = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())

    def __init__(self, arguments: Sequence[SSAValue]) -> None:
        self._build(arguments)

    def verify_(self) -> None:
        self.check(self.arguments, "it gives at least one value")

    def print(self, printer: Printer) -> None:
        emit(printer, " ", self.arguments)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(separated(parser, parse_value))


class RegionOp(IndexedOp):
    """Its body takes its variables, then any values that it carries, and yields its results if it has any."""

    region = region_def("single_block")
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())

    def verify_body(self, variables: int, carried: Sequence[SSAValue] = ()) -> None:
        super().verify_()
        taken, given = [value.type for value in self.body.args], [value.type for value in self.yielded]
        wanted = [*[types.INDEX] * variables, *(value.type for value in carried)]
        self.check(taken == wanted, f"its body must take {listed(wanted)}, not {listed(taken)}")
        results = list(self.result_types)
        self.check(given == results, f"its body must yield {listed(results)}, not {listed(given)}")

    def verify_combiner(self, combiner: str | None) -> None:
        self.check(combiner in IDENTITIES, f"its combiner must be one of {', '.join(IDENTITIES)}")
        self.check(len(self.results) == 1 or (bool(self.results) and isinstance(self, TileOp)), "it has one result")
        for result in self.results:
            problem = type_error(combiner or "", [result.type] * 2, result.type)
            self.check(not problem, problem or "")

    def with_body(self, parser: Parser, *names: Name) -> Self:
        parse_body(parser, self, names)
        return self


def listed(value_types: Sequence[Attribute]) -> str:
    return f"({', '.join(map(str, value_types))})"


class BandOp(RegionOp):
    """Nested axes, outermost first, each from zero to its extent."""

    extents = indices_def()
    plans: tuple[AxisPlan, ...] = data_def(PlansAttr)

    @property
    def combiner(self) -> Any:
        """None, unless it is a reduction."""

    def new_variables(self) -> Sequence[Var]:
        axes = zip(self.plans, self.extents, self.body.args)
        return [Var.ranging(plan.name, 0, extent, value) for plan, extent, value in axes]

    def verify_(self) -> None:
        self.verify_band()

    def verify_band(self, carried: Sequence[SSAValue] = ()) -> None:
        self.verify_body(len(self.extents), carried)
        self.check(len(self.plans) == len(self.extents), "it has a plan for each extent")
        for plan in self.plans:
            counts = plan.lanes, plan.unroll, plan.interleave, *plan.blocks
            self.check(min(counts) >= 1, f"the lanes, copies and blocks of the axis {plan.name} must be positive")

    def print(self, printer: Printer) -> None:
        self.print_axes(printer)
        print_body(printer, self)

    def print_axes(self, printer: Printer) -> None:
        for number, (plan, extent, value) in enumerate(zip(self.plans, self.extents, self.body.args)):
            emit(printer, ", " if number else " ")
            print_variable(printer, value, plan.name)
            emit(printer, " < ", extent, "" if plan == AxisPlan(plan.name) else f" {record_text(plan, terse=True)}")


def parse_axes(parser: Parser) -> tuple[list[Name], list[AxisPlan], list[Index]]:
    def axis(parser: Any) -> tuple[Name, AxisPlan, Index]:
        name, label = parse_variable(parser)
        expect(parser, "<")
        extent = parse_index(parser)
        return name, parse_record(parser, AxisPlan, name=label), extent

    axes = separated(parser, axis) if peek(parser).startswith("%") else []
    return [axis[0] for axis in axes], [axis[1] for axis in axes], [axis[2] for axis in axes]


@definition
class LoopOp(BandOp):
    """Independent iterations: none reads or writes an element that another writes."""

    name = "lw.loop"

    def __init__(self, plans: Sequence[AxisPlan], extents: Sequence[Index], body: Block) -> None:
        self._build((), (), body, plans=tuple(plans), extents=extents)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        names, plans, extents = parse_axes(parser)
        if peek(parser) == ":":
            parser.raise_error("lw.loop has no result; use lw.reduce")
        return cls(plans, extents, new_body(len(names))).with_body(parser, *names)


@definition
class ReduceOp(BandOp):
    """Combines what its body yields, in any order, starting from the combiner's identity."""

    name = "lw.reduce"
    result = result_def()
    combiner: str = text_def()

    def __init__(
        self, combiner: str, plans: Sequence[AxisPlan], extents: Sequence[Index], body: Block, result_type: Attribute
    ) -> None:
        self._build((), (result_type,), body, combiner=combiner, plans=tuple(plans), extents=extents)

    def verify_(self) -> None:
        self.verify_combiner(self.combiner)
        super().verify_()

    def print(self, printer: Printer) -> None:
        emit(printer, f" {self.combiner}")
        super().print(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        combiner, (names, plans, extents) = parse_word(parser, "a combiner such as addf"), parse_axes(parser)
        return cls(combiner, plans, extents, new_body(len(names)), parse_type(parser)).with_body(parser, *names)


class CarryingOp(RegionOp):
    """Its operands start with an initial value for each result."""

    def _build(self, inputs: Sequence[SSAValue] = (), /, *arguments: Any, **values: Any) -> None:
        super()._build(inputs, *arguments, **values)
        self.properties["operandSegmentSizes"] = _segments(len(inputs), len(self.operands) - len(inputs))

    def verify_carried(self) -> None:
        carried = [value.type for value in self.operands[: len(self.operands) - len(self.symbols)]]
        self.check(all(map(types.is_number, carried)), "it can carry only numbers and vectors")
        self.check(carried == list(self.result_types), f"its results must be what it carries, {listed(carried)}")

    def parse_result_types(self, parser: Parser) -> None:
        position = parser.pos
        if parse_types(parser) != list(self.result_types):
            parser.raise_error(f"its results must be what it carries, {listed(self.result_types)}", position)


def print_carried(printer: Printer, arguments: Sequence[SSAValue], initial: Sequence[SSAValue]) -> None:
    for number, (inner, outer) in enumerate(zip(arguments, initial)):
        emit(printer, ", " if number else " carry(", inner, " = ", outer)
    emit(printer, ")" * bool(initial))


def parse_carried(parser: Parser) -> tuple[list[Name], list[SSAValue]]:
    names, initial = [], []

    def carried() -> None:
        names.append(parse_name(parser))
        expect(parser, "=")
        initial.append(parse_value(parser))

    if accept(parser, "carry"):
        parser.parse_comma_separated_list(parser.Delimiter.PAREN, carried)
    return names, initial


class SequentialOp(CarryingOp):
    """A loop of step one, in order, which carries values from `initial` to its results."""

    initial = var_operand_def()
    final = var_result_def()
    label: str = text_def()
    start = index_def()
    stop = index_def()
    FLAG: ClassVar[str]
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    def __init__(
        self, label: str, start: Index, stop: Index, initial: Sequence[SSAValue], body: Block, **flags: bool
    ) -> None:
        self._build(initial, [value.type for value in initial], body, label=label, start=start, stop=stop, **flags)

    @property
    def bounds(self) -> tuple[Index, Index]:
        return self.start, self.stop

    def new_variables(self) -> Sequence[Var]:
        return [Var.ranging(self.label, self.start, self.stop, value) for value in self.body.args[:1]]

    def verify_(self) -> None:
        self.verify_carried()
        self.verify_body(1, self.initial)

    def print(self, printer: Printer) -> None:
        emit(printer, " ")
        print_variable(printer, self.body.args[0], self.label)
        emit(printer, " = ", self.start, " to ", self.stop, f" {self.FLAG}" * getattr(self, self.FLAG))
        print_carried(printer, self.body.args[1:], self.initial)
        print_body(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        name, label = parse_variable(parser)
        expect(parser, "=")
        start = parse_index(parser)
        expect(parser, "to")
        stop, flags = parse_index(parser), {cls.FLAG: accept(parser, cls.FLAG)}
        names, initial = parse_carried(parser)
        op = cls(label, start, stop, initial, new_body(1, initial), **flags)
        op.parse_result_types(parser)
        return op.with_body(parser, name, *names)


@definition
class RangeOp(SequentialOp):
    """A loop around whole statements. The steps of a `parallel` one are independent, and threads share them."""

    name = "lw.range"
    parallel = flag_def()
    FLAG: ClassVar[str] = "parallel"
    traits = traits_def(AmongStatements(), HoldsStatements())

    @staticmethod
    def shares(op: Operation) -> bool:
        """Whether the op stands in a parallel range, and so runs on one thread."""
        parent = op.parent_op()
        return parent is not None and ((isinstance(parent, RangeOp) and parent.parallel) or RangeOp.shares(parent))

    def verify_(self) -> None:
        super().verify_()
        if self.parallel:
            self.check(not self.initial and not self.shares(self), "a parallel one carries nothing, and stands in none")
            self.check(all(op.name != "lw.check" for op in self.walk()), "a parallel one holds no lw.check")


@definition
class ForOp(SequentialOp):
    """A loop within one statement. `unroll` asks for copies."""

    name = "lw.for"
    unroll = flag_def()
    FLAG: ClassVar[str] = "unroll"


@lru_cache(256)
def _segments(*sizes: int) -> Attribute:
    return DenseArrayBase.from_list(i32, sizes)


@definition
class TileOp(RegionOp):
    """Independent iterations in lockstep: the lanes of a `vector`, or else copies.

    With a combiner, each result combines what all iterations yield in its place.
    """

    name = "lw.tile"
    combined = var_result_def()
    label: str = text_def()
    size: int = integer_def()
    vector = flag_def()
    combiner: str | None = text_def(optional=True)

    def __init__(
        self, label: str, size: int, vector: bool, combiner: str | None, body: Block, result_types: Sequence[Attribute]
    ) -> None:
        self._build((), result_types, body, label=label, size=size, vector=vector, combiner=combiner)

    def new_variables(self) -> Sequence[Var]:
        return [Var.ranging(self.label, 0, self.size, value) for value in self.body.args]

    def verify_(self) -> None:
        self.check(self.size >= 1, "its size must be positive")
        if self.combiner or self.results:
            self.verify_combiner(self.combiner)
        self.verify_body(1)

    def print(self, printer: Printer) -> None:
        emit(printer, f" {self.combiner} " if self.combiner else " ")
        print_variable(printer, self.body.args[0], self.label)
        emit(printer, f" < {self.size}", " vector" * self.vector)
        print_body(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        combiner = None if peek(parser).startswith("%") else parse_word(parser, "a combiner or a variable")
        name, label = parse_variable(parser)
        expect(parser, "<")
        size, vector = parse_integer(parser), accept(parser, "vector")
        return cls(label, size, vector, combiner, new_body(1), parse_types(parser)).with_body(parser, name)


@definition
class ParallelOp(RegionOp):
    """Cuts 0..total into ranges for threads. The body takes the begin and the end of one.

    `work` estimates the cycles of the whole, so that small jobs can stay on the calling thread.
    """

    name = "lw.parallel"
    total = index_def()
    work = index_def()

    def __init__(self, total: Index, work: Index, body: Block) -> None:
        self._build((), (), body, total=total, work=work)

    @staticmethod
    def encloses(op: Operation) -> bool:
        parent = op.parent_op()
        return parent is not None and (isinstance(parent, ParallelOp) or ParallelOp.encloses(parent))

    def new_variables(self) -> Sequence[Var]:
        return [Var.ranging(label, 0, self.total + 1, value) for label, value in zip(("begin", "end"), self.body.args)]

    def verify_(self) -> None:
        self.verify_body(2)
        self.check(not self.encloses(self), "it cannot stand inside another")

    def print(self, printer: Printer) -> None:
        emit(printer, " ", self.body.args, " in ", self.total, " work ", self.work)
        print_body(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        begin, _ = parse_variable(parser)
        expect(parser, ",")
        end, _ = parse_variable(parser)
        expect(parser, "in")
        total = parse_index(parser)
        expect(parser, "work")
        return cls(total, parse_index(parser), new_body(2)).with_body(parser, begin, end)


@definition
class OnceOp(RegionOp):
    """Runs only when the constant scratch has not yet been filled from these constant arguments."""

    name = "lw.once"
    traits = traits_def(InKernel())

    def __init__(self, body: Block) -> None:
        self._build((), (), body)

    def verify_(self) -> None:
        self.verify_body(0)

    def print(self, printer: Printer) -> None:
        print_body(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(Block()).with_body(parser)
