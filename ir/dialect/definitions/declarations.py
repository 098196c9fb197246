"""The ops that declare a kernel's sizes, scalars and arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import IndexType
from xdsl.ir import SSAValue
from xdsl.irdl import result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryAllocEffect

from lanewise.ir import arrays
from lanewise.ir.dialect import types
from lanewise.ir.dialect.attributes import BlocksAttr
from lanewise.ir.dialect.base import (
    IndexedOp,
    Op,
    data_def,
    definition,
    flag_def,
    indices_def,
    integer_def,
    text_def,
)
from lanewise.ir.dialect.syntax.literals import (
    accept,
    at_string,
    bracketed,
    parse_integer,
    parse_record,
    parse_string,
    parse_word,
    quoted,
    record_text,
)
from lanewise.ir.dialect.syntax.operations import emit, parse_index
from lanewise.ir.dialect.traits import InKernel, is_uniform
from lanewise.ir.index import LARGEST, Var
from lanewise.ir.signature import Array

MAX_RANK = 64


def _parse_label(parser: Parser) -> str | None:
    """Without one, the op takes the name of its result."""
    return parse_string(parser) if at_string(parser) else None


@definition
class SizeOp(Op):
    """A run-time extent or, if `signed`, a stride. A `short` one is likely to be a few elements."""

    name = "lw.size"
    result = result_def(IndexType)
    label: str = text_def()
    signed = flag_def()
    short = flag_def()
    traits = traits_def(InKernel())

    def __init__(self, label: str | None, signed: bool = False, short: bool = False) -> None:
        self._build((), (types.INDEX,), label=label, signed=signed, short=short)

    def new_variables(self) -> Sequence[Var]:
        return [Var(self.label, -LARGEST * self.signed, LARGEST, value=self.result)]

    def print(self, printer: Printer) -> None:
        emit(printer, f" {quoted(self.label)}", " signed" * self.signed, " short" * self.short)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(_parse_label(parser), accept(parser, "signed"), accept(parser, "short"))


@definition
class ScalarOp(Op):
    """A run-time scalar, typed as it would be stored."""

    name = "lw.scalar"
    result = result_def()
    label: str = text_def()
    dtype: str = text_def()
    traits = traits_def(InKernel())

    def __init__(self, label: str | None, dtype: str) -> None:
        self._build((), (types.STORAGE[dtype],), label=label, dtype=dtype)

    def verify_(self) -> None:
        self.check(types.STORAGE.get(self.dtype) == self.result.type, f"its result is not a {self.dtype}")

    def print(self, printer: Printer) -> None:
        emit(printer, f" {quoted(self.label)} {self.dtype}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls(_parse_label(parser), parse_word(parser, "a dtype", arrays.ITEMSIZE))


class ArrayOp(IndexedOp):
    """`strides` are in bytes. `Array` says what the flags mean."""

    result: SSAValue = result_def(types.ArrayRef)
    label: str = text_def()
    dtype: str = text_def()
    shape = indices_def()
    strides = indices_def()
    blocks: tuple[arrays.Block, ...] = data_def(BlocksAttr)
    written = flag_def()
    constant = flag_def()
    unaliased = flag_def()
    bound: int | None = integer_def(optional=True)

    def __init__(self, array: Array) -> None:
        layout, written = array.type, array.written or not isinstance(self, ArgumentOp)
        placement = {"shape": layout.shape, "strides": layout.strides, "blocks": layout.blocks}
        flags = {"written": written, "constant": array.constant, "bound": array.bound, "unaliased": array.unaliased}
        self._build((), (types.ARRAY,), label=array.name, dtype=layout.dtype, **placement, **flags)

    @property
    def array(self) -> Array:
        cache = self._cache()
        if "array" not in cache:
            layout = arrays.ArrayType(self.dtype, self.shape, self.strides, self.blocks)
            is_result = isinstance(self, ResultOp)
            cache["array"] = Array(
                self.label, layout, self.written, self.constant, self.bound, is_result, self.unaliased
            )
        return cache["array"]

    def verify_(self) -> None:
        super().verify_()
        rank, axes = len(self.shape), [block.axis for block in self.blocks]
        self.check(self.dtype in arrays.ITEMSIZE, f"there is no dtype {self.dtype[:40]!r}")
        self.check(rank == len(self.strides), f"it has {rank} extents and {len(self.strides)} strides")
        self.check(
            all(map(is_uniform if isinstance(self, AllocOp) else _is_size, self.symbols)),
            "its shape and strides may mention only lw.size values, or in scratch what no statement changes",
        )
        self.check(all(extent.hi >= 0 for extent in self.shape), "an extent is negative")
        self.check(
            len(set(axes) & set(range(rank))) == len(axes), "each block belongs to a different axis of the array"
        )
        self.check(all(block.size >= 1 for block in self.blocks), "a block holds at least one element")
        self.check(isinstance(self, AllocOp) or not (self.constant and self.written), "a constant cannot be written")
        self.check((self.bound or 0) >= 0, "a bound cannot be negative")

    def print(self, printer: Printer) -> None:
        emit(printer, f" {quoted(self.label)} {self.dtype}[", self.shape, "]")
        if self.array.type != arrays.ArrayType.dense(self.dtype, self.shape):
            emit(printer, " strides [", self.strides, "]")
        emit(printer, *(f" block {record_text(block)}" for block in self.blocks))
        emit(printer, " written" * (self.written and isinstance(self, ArgumentOp)), " constant" * self.constant)
        emit(printer, "" if self.bound is None else f" bound {self.bound}", " unaliased" * self.unaliased)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        label, dtype = _parse_label(parser), parse_word(parser, "a dtype", arrays.ITEMSIZE)
        start, shape = parser.pos, bracketed(parser, parse_index)
        # Dense strides multiply the extents out.
        terms = math.prod(len(extent.terms) + 1 for extent in shape if extent.variable is None)
        if len(shape) > MAX_RANK or terms > 4096:
            parser.raise_error(f"a shape has at most {MAX_RANK} axes, and few sums among them", start)
        strides = bracketed(parser, parse_index) if accept(parser, "strides") else None
        blocks = []
        while accept(parser, "block"):
            if strides is None:
                parser.raise_error("a blocked array needs its strides", start)
            blocks.append(parse_record(parser, arrays.Block))
        strides = arrays.ArrayType.dense(dtype, shape).strides if strides is None else strides
        flags = accept(parser, "written"), accept(parser, "constant")
        bound = parse_integer(parser) if accept(parser, "bound") else None
        op = cls(
            Array(
                "",
                arrays.ArrayType(dtype, shape, strides, tuple(blocks)),
                *flags,
                bound,
                unaliased=accept(parser, "unaliased"),
            )
        )
        op.update(label=label)
        return op


@definition
class ArgumentOp(ArrayOp):
    name = "lw.argument"
    traits = traits_def(InKernel())


@definition
class ResultOp(ArrayOp):
    """An array that the caller allocates and the kernel fills."""

    name = "lw.result"
    traits = traits_def(InKernel())


@definition
class AllocOp(ArrayOp):
    """Dense, uninitialized scratch, private to one run of the enclosing body.

    A constant one stands at the top of the kernel, is filled inside `lw.once` and outlives the call.
    """

    name = "lw.alloc"
    traits = traits_def(MemoryAllocEffect())

    def verify_(self) -> None:
        super().verify_()
        self.check(not self.constant or InKernel.holds_for(self), "constant scratch must stand directly in the kernel")


def _is_size(value: SSAValue) -> bool:
    return isinstance(value.owner, SizeOp)


def array_of(value: SSAValue) -> Array:
    assert isinstance(value.owner, ArrayOp)
    return value.owner.array
