"""The ops that spread a kernel over the work-groups and work-items of a GPU.

Values pass from one `lw.items` to the next only through memory, so a barrier is never written: one follows each.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block
from xdsl.irdl import result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import HasParent, Pure

from lanewise.ir.dialect import types
from lanewise.ir.dialect.base import IndexedOp, definition, index_def, integer_def, text_def
from lanewise.ir.dialect.definitions.declarations import AllocOp
from lanewise.ir.dialect.definitions.loops import RegionOp, new_body
from lanewise.ir.dialect.syntax.literals import expect, parse_integer, parse_string, quoted
from lanewise.ir.dialect.syntax.operations import Name, emit, parse_index, parse_name, print_body
from lanewise.ir.dialect.traits import InKernel
from lanewise.ir.index import Index, Var

LARGEST_GROUP = 1024


def _expect_all(parser: Parser, tokens: str) -> None:
    for token in tokens.split():
        expect(parser, token)


def _parse_bracketed_index(parser: Parser) -> Index:
    with parser.in_square_brackets():
        return parse_index(parser)


@definition
class DeriveOp(IndexedOp):
    """Names an expression of sizes, so that the host computes it for all items."""

    name = "lw.derive"
    result = result_def(IndexType)
    label: str = text_def()
    index = index_def()
    traits = traits_def(InKernel(), Pure())

    def __init__(self, label: str, index: Index) -> None:
        self._build((), (types.INDEX,), label=label, index=index)

    def new_variables(self) -> Sequence[Var]:
        return [Var(self.label, self.index.lo, self.index.hi, value=self.result)]

    def print(self, printer: Printer) -> None:
        emit(printer, " [", self.index, f"] {{name = {quoted(self.label)}}} : index")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        index = _parse_bracketed_index(parser)
        _expect_all(parser, "{ name =")
        label = parse_string(parser)
        _expect_all(parser, "} : index")
        return cls(label, index)


class SpreadOp(RegionOp):
    """Independent iterations that run side by side."""

    count = index_def()

    def new_variables(self) -> Sequence[Var]:
        label = "group" if isinstance(self, LaunchOp) else "item"
        return [Var.ranging(label, 0, self.count, value) for value in self.body.args]

    def print(self, printer: Printer) -> None:
        emit(printer, " [", self.count, "]", f" {{items = {self.items}}}" if isinstance(self, LaunchOp) else "")
        emit(printer, " binds(", self.body.args, " : index)")
        print_body(printer, self)


def _parse_binding(parser: Parser) -> Name:
    _expect_all(parser, "binds (")
    name = parse_name(parser)
    _expect_all(parser, ": index )")
    return name


@definition
class LaunchOp(SpreadOp):
    """Runs its body once for each work-group of `items` items. A `lw.alloc` there is the group's local memory."""

    name = "lw.launch"
    items: int = integer_def()
    traits = traits_def(InKernel())

    def __init__(self, count: Index, items: int, body: Block) -> None:
        self._build((), (), body, count=count, items=items)

    def verify_(self) -> None:
        self.verify_body(1)
        self.check(1 <= self.items <= LARGEST_GROUP, f"a group has from 1 to {LARGEST_GROUP} items")
        for op in self.body.ops:
            self.check(isinstance(op, ItemsOp | AllocOp), f"it holds only lw.alloc and lw.items, not {op.name}")
            is_sized = not isinstance(op, AllocOp) or op.array.type.nbytes.static is not None
            self.check(is_sized, "the local memory of a lw.launch has a fixed size")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        count = _parse_bracketed_index(parser)
        _expect_all(parser, "{ items =")
        items = parse_integer(parser)
        expect(parser, "}")
        return cls(count, items, new_body(1)).with_body(parser, _parse_binding(parser))


@definition
class ItemsOp(SpreadOp):
    """Runs its body on the first `count` work-items of the group; then all of the group wait for each other."""

    name = "lw.items"
    traits = traits_def(HasParent(LaunchOp))

    def __init__(self, count: Index, body: Block) -> None:
        self._build((), (), body, count=count)

    def verify_(self) -> None:
        self.verify_body(1)
        launch = self.parent_op()
        fits = isinstance(launch, LaunchOp) and 1 <= (self.count.static or 0) <= launch.items
        self.check(fits, "it takes a fixed count, from 1 to the items of its launch")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(_parse_bracketed_index(parser), new_body(1)).with_body(parser, _parse_binding(parser))
