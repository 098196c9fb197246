"""What the ops' `print` and `parse` methods are made of, on top of xDSL's printer and parser."""

from __future__ import annotations

import difflib
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import FileLineColLoc, IndexType, IntAttr, StringAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from lanewise.ir.dialect import types
from lanewise.ir.dialect.base import Op, variable_of
from lanewise.ir.dialect.syntax.constants import parse_constant
from lanewise.ir.dialect.syntax.literals import (
    IndexParser,
    accept,
    at_string,
    expect,
    expected,
    index_text,
    parse_string,
    peek,
    quoted,
    separated,
    take,
)
from lanewise.ir.index import Index, Lane, Var, lane

MAX_NESTING = 128
# An op's type comes after its indices, so `lane` is read as this one and narrowed afterwards.
_ANY_LANE = lane(types.MAX_LANES)


class Name(NamedTuple):
    """A value's name where the text defines it, less the `%`."""

    text: str
    position: int

    @property
    def label(self) -> str:
        return self.text.partition(".")[0]


def emit(printer: Printer, *pieces: Any) -> None:
    """Prints text, values, types and indices. The items of a list or a tuple are separated by commas."""
    for piece in pieces:
        if isinstance(piece, str):
            printer.print_string(piece)
        elif isinstance(piece, SSAValue):
            printer.print_ssa_value(piece)
        elif isinstance(piece, Attribute):
            printer.print_attribute(piece)
        elif isinstance(piece, Index):
            _print_index(printer, piece)
        else:
            printer.print_list(piece, lambda item: emit(printer, item))


def _print_index(printer: Printer, index: Index) -> None:
    values: list[SSAValue] = []

    def mark(variable: Var) -> str:
        if isinstance(variable, Lane):
            return "lane"
        values.append(variable.value)
        return "\0"

    first, *rest = index_text(index, mark).split("\0")
    printer.print_string(first)
    for value, text in zip(values, rest):
        emit(printer, value, text)


def print_guards(printer: Printer, guards: Sequence[Index]) -> None:
    def print_guard(guard: Index) -> None:
        below = Index({atom: -factor for atom, factor in guard.terms.items() if factor < 0}, 0)
        limit = Index({atom: factor for atom, factor in guard.terms.items() if factor > 0}, guard.constant + 1)
        emit(printer, *((below, " < ", limit) if below.terms else (guard, " >= 0")))

    printer.print_list(guards, print_guard)


def print_variable(printer: Printer, value: SSAValue, label: str) -> None:
    """A new variable, followed by its label where its printed name differs."""
    if printer.print_ssa_value(value).partition(".")[0] != label:
        printer.print_string(f" {quoted(label)}")


def print_body(printer: Printer, op: Op) -> None:
    """The result types, if there are any, and the body."""
    if op.results:
        emit(printer, " : ", op.result_types)
    printer.print_string(" ")
    printer.print_region(op.regions[0], print_entry_block_args=False, print_empty_block=False)


def parse_name(parser: Any) -> Name:
    if not peek(parser).startswith("%"):
        expected(parser, "a name such as %x")
    position = parser.pos
    return Name(take(parser)[1:], position)


def parse_variable(parser: Parser) -> tuple[Name, str]:
    """A new variable's name and label."""
    name = parse_name(parser)
    return name, parse_string(parser) if at_string(parser) else name.label


def parse_value(parser: Any) -> SSAValue:
    name = parse_name(parser)
    if name.text not in parser.ssa_values:
        parser.raise_error(f"%{name.text[:40]} is not defined here", name.position)
    return parser.ssa_values[name.text][0]


def parse_array(parser: Parser) -> SSAValue:
    position, value = parser.pos, parse_value(parser)
    if value.type != types.ARRAY:
        parser.raise_error("it needs an array before the brackets", position)
    return value


def parse_types(parser: Parser) -> list[Attribute]:
    return separated(parser, lambda parser: parser.parse_type()) if accept(parser, ":") else []


def parse_type(parser: Parser, of: SSAValue | None = None) -> Attribute:
    """A colon and a type, which must be that of the value `of`."""
    expect(parser, ":")
    position, stated = parser.pos, parser.parse_type()
    if of is not None and of.type != stated:
        parser.raise_error(f"an operand has the type {of.type}, not {stated}", position)
    return stated


def _parse_leaf(parser: Parser) -> Var:
    if accept(parser, "lane"):
        return _ANY_LANE
    if not peek(parser).startswith("%"):
        expected(parser, "an index expression")
    name, position, value = peek(parser), parser.pos, parse_value(parser)
    try:
        if isinstance(value.type, IndexType):
            return variable_of(value)
    except VerifyException:
        pass
    parser.raise_error(f"an index is made of sizes and loop variables, and {name[:40]} is neither", position)


def parse_index(parser: Any) -> Index:
    return IndexParser(parser, _parse_leaf).sum()


def parse_guard(parser: Any) -> Index:
    left = parse_index(parser)
    if peek(parser) not in ("<", ">"):
        expected(parser, "one of <, <=, > and >=")
    is_less, or_equal = take(parser) == "<", accept(parser, "=")
    right = parse_index(parser)
    return (right - left if is_less else left - right) - (not or_equal)


def in_lanes_of(parser: Parser, value_type: Attribute, indices: Iterable[Index], start: int) -> tuple[Index, ...]:
    """The indices that were read from `start` on, with `lane` counting the lanes of the type that followed them."""
    indices, lanes = tuple(indices), types.lanes(value_type)
    if not lanes and any(index.lane for index in indices):
        parser.raise_error("`lane` needs an operation whose type is a vector", start)
    return tuple(index.substitute({_ANY_LANE: lane(lanes).index}) for index in indices) if lanes else indices


class Reading:
    """What one parser has read. `positions` has the place of each op in the text."""

    def __init__(self, parser: Parser) -> None:
        self.positions: dict[Operation, int] = {}
        self.nesting = 0
        self._name = StringAttr(parser.lexer.input.name)
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", parser.lexer.input.content))]

    @staticmethod
    def of(parser: Parser) -> Reading:
        if "lw_reading" not in vars(parser):
            vars(parser)["lw_reading"] = Reading(parser)
        return vars(parser)["lw_reading"]

    def location(self, position: int) -> FileLineColLoc:
        line = bisect_right(self._line_starts, position)
        return FileLineColLoc(self._name, IntAttr(line), IntAttr(position - self._line_starts[line - 1] + 1))


def parse_body(parser: Parser, op: Op, names: Sequence[Name]) -> None:
    """Fills the body of an op that is otherwise complete, since the indices inside need its variables' ranges."""
    op.bind(op.new_variables())
    parse_block(parser, op.body, names)


def parse_block(parser: Parser, block: Block, names: Sequence[Name]) -> None:
    reading, outer = Reading.of(parser), len(parser.ssa_values)
    reading.nesting += 1
    if reading.nesting > MAX_NESTING:
        parser.raise_error(f"bodies nest more than {MAX_NESTING} deep")
    expect(parser, "{")
    _define(parser, names, block.args)
    while not accept(parser, "}"):
        block.add_op(_parse_statement(parser, reading))
    while len(parser.ssa_values) > outer:
        parser.ssa_values.popitem()
    reading.nesting -= 1


def _define(parser: Parser, names: Sequence[Name], values: Sequence[SSAValue]) -> None:
    for name, value in zip(names, values):
        if name.text in parser.ssa_values:
            parser.raise_error(f"%{name.text} is already defined", name.position)
        parser.ssa_values[name.text] = (value,)


def _parse_statement(parser: Parser, reading: Reading) -> Operation:
    """As `Parser.parse_operation`, but a declaration's label defaults to its name, and a location to its place."""
    start = parser.pos
    names = separated(parser, parse_name) if peek(parser).startswith("%") else []
    if names:
        expect(parser, "=")
    if at_string(parser):
        parser._resume_from(start)
        op = parser.parse_operation()
    else:
        kind = _parse_kind(parser)
        try:
            op = parse_constant(parser) if kind is arith.ConstantOp else kind.parse(parser)
        except VerifyException as error:
            parser.raise_error(f"{kind.name}: {error}", start)
        if len(names) != len(op.results):
            parser.raise_error(f"{op.name} gives {len(op.results)} result(s), but {len(names)} are named", start)
        if isinstance(op, Op):
            if "label" in op.CODECS and "label" not in op.properties:
                op.update(label=names[0].label)
            op.bind(op.new_variables())
        _define(parser, names, op.results)
        op.location = parser.parse_optional_location() or reading.location(start)
    for undefined in parser.forward_ssa_references:
        parser.raise_error(f"%{undefined[:40]} is not defined here", start)
    reading.positions[op] = start
    return op


def _parse_kind(parser: Parser) -> type[Operation]:
    name = peek(parser)
    if not name[:1].isidentifier():
        expected(parser, "an operation or '}'")
    known = (kind.name for kind in parser.ctx.loaded_ops if _may_stand_in_a_body(kind.name))
    if (kind := parser.ctx.get_optional_op(name)) is None or not _may_stand_in_a_body(name):
        advice = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(name[:40], list(known), 1))
        parser.raise_error(f"{name[:40]} is not an operation that a kernel can hold{advice}")
    take(parser)
    return kind


def _may_stand_in_a_body(name: str) -> bool:
    is_lane_op = name in ("vector.broadcast", "vector.shuffle", "vector.extract")
    return is_lane_op or (name.startswith(("lw.", "arith.", "math.")) and name != "lw.kernel")
