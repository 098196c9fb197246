"""The ops that touch memory: by logical indices in traced IR, and by byte offsets after `apply-layouts`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.dialects.builtin import IndexType, i1, i32, i64
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import operand_def, result_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, Pure
from xdsl.utils.exceptions import VerifyException

from lanewise.ir.dialect import types
from lanewise.ir.dialect.base import IndexedOp, definition, flag_def, index_def, indices_def, integer_def
from lanewise.ir.dialect.definitions.declarations import ArrayOp, array_of
from lanewise.ir.dialect.definitions.loops import ParallelOp
from lanewise.ir.dialect.syntax.literals import accept, bracketed, expect, parse_integer, separated
from lanewise.ir.dialect.syntax.operations import (
    emit,
    in_lanes_of,
    parse_array,
    parse_guard,
    parse_index,
    parse_type,
    parse_value,
    print_guards,
)
from lanewise.ir.index import Index, Var
from lanewise.ir.signature import Array


class AccessOp(IndexedOp):
    """Where a guard is negative, a read gives zero and a write does nothing."""

    buffer = operand_def(types.ArrayRef)
    position = indices_def()
    guards = indices_def()

    @property
    def array(self) -> Array:
        return array_of(self.buffer)

    @property
    def value(self) -> SSAValue:
        """What is read or written."""
        return self.results[0]

    @property
    def offset(self) -> Index:
        """In bytes."""
        return self.array.type.offset(self.position)

    @property
    def lane_type(self) -> Attribute:
        return self.value.type

    def verify_(self) -> None:
        super().verify_()
        self.check(isinstance(self.buffer.owner, ArrayOp), "its array must come from a declaration")
        array, value_type = self.array, self.value.type
        self.check(self.results or array.written, f"the argument {array.name} is not declared `written`")
        if isinstance(self, ByteAccessOp):
            self.check(len(self.position) == 1, "it takes one offset in bytes")
            if not types.is_number(value_type) or types.element(value_type) == i1:
                raise VerifyException(f"memory cannot hold {value_type}")
        else:
            rank, stored = len(array.type.shape), types.STORAGE[array.type.dtype]
            self.check(len(self.position) == rank, f"{array.name} takes {rank} indices, not {len(self.position)}")
            if value_type != stored:
                raise VerifyException(f"{array.name} holds {stored}, not {value_type}")

    def print(self, printer: Printer) -> None:
        emit(printer, " ", *(() if self.results else (self.value, ", ")), self.buffer, "[", self.position, "]")
        emit(printer, *((" + ", self.offsets) if isinstance(self, IndirectOp) else ()))
        emit(printer, " streaming" * (isinstance(self, StoreOp) and self.streaming), " if " * bool(self.guards))
        print_guards(printer, self.guards)
        emit(printer, " : ", self.value.type)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        written = [parse_value(parser)] if issubclass(cls, WriteOp | StoreOp | ScatterOp) else []
        if written:
            expect(parser, ",")
        buffer, start = parse_array(parser), parser.pos
        position = bracketed(parser, parse_index)
        offsets = []
        if issubclass(cls, IndirectOp):
            expect(parser, "+")
            offsets.append(parse_value(parser))
        flags = {"streaming": accept(parser, "streaming")} if issubclass(cls, StoreOp) else {}
        guards = separated(parser, parse_guard) if accept(parser, "if") else []
        value_type = parse_type(parser, *written)
        indices = {"position": position, "guards": guards}
        indices = {name: in_lanes_of(parser, value_type, group, start) for name, group in indices.items()}
        op = cls.__new__(cls)
        op._build([*written, *offsets, buffer], () if written else (value_type,), **indices, **flags)
        return op


class ByteAccessOp(AccessOp):
    """A value of any type at a byte offset. For a vector, the offset and the guards are taken lane by lane."""

    @property
    def offset(self) -> Index:
        return self.position[0]


@definition
class ReadOp(AccessOp):
    """One element, by its logical indices."""

    name = "lw.read"
    result = result_def()
    traits = traits_def(MemoryReadEffect())

    def __init__(self, buffer: SSAValue, position: Sequence[Index], guards: Sequence[Index] = ()) -> None:
        self._build((buffer,), (types.STORAGE[array_of(buffer).type.dtype],), position=position, guards=guards)


@definition
class WriteOp(AccessOp):
    name = "lw.write"
    value = operand_def()
    traits = traits_def(MemoryWriteEffect())

    def __init__(
        self, buffer: SSAValue, position: Sequence[Index], value: SSAValue, guards: Sequence[Index] = ()
    ) -> None:
        self._build((value, buffer), position=position, guards=guards)


@definition
class LoadOp(ByteAccessOp):
    name = "lw.load"
    result = result_def()
    traits = traits_def(MemoryReadEffect())

    def __init__(self, buffer: SSAValue, offset: Index, value_type: Attribute, guards: Sequence[Index] = ()) -> None:
        self._build((buffer,), (value_type,), position=(offset,), guards=guards)


@definition
class StoreOp(ByteAccessOp):
    """A `streaming` one bypasses the caches wherever its address is aligned."""

    name = "lw.store"
    value = operand_def()
    streaming = flag_def()
    traits = traits_def(MemoryWriteEffect())

    def __init__(
        self, buffer: SSAValue, offset: Index, value: SSAValue, guards: Sequence[Index] = (), streaming: bool = False
    ) -> None:
        self._build((value, buffer), position=(offset,), guards=guards, streaming=streaming)

    def verify_(self) -> None:
        super().verify_()
        self.check(
            not self.streaming or (not self.guards and ParallelOp.encloses(self)),
            "a streaming store has no guards and stands inside a lw.parallel, whose end makes it visible",
        )


class IndirectOp(ByteAccessOp):
    """Each lane lies at `offset`, which they all share, plus its own signed number of bytes in `offsets`.

    A scalar one has one such number.
    """

    offsets = operand_def()

    def verify_(self) -> None:
        super().verify_()
        wanted = [types.vector(width, types.lanes(self.value.type)) for width in (i32, i64)]
        self.check(self.offsets.type in wanted, "it takes an i32 or an i64 offset for each lane")
        self.check(not self.offset.lane, "what differs from lane to lane belongs in its offsets")


@definition
class GatherOp(IndirectOp):
    name = "lw.gather"
    result = result_def()
    traits = traits_def(MemoryReadEffect())

    def __init__(
        self, buffer: SSAValue, offset: Index, offsets: SSAValue, value_type: Attribute, guards: Sequence[Index] = ()
    ) -> None:
        self._build((offsets, buffer), (value_type,), position=(offset,), guards=guards)


@definition
class ScatterOp(IndirectOp):
    """Where lanes coincide, the last wins."""

    name = "lw.scatter"
    value = operand_def()
    traits = traits_def(MemoryWriteEffect())

    def __init__(
        self, buffer: SSAValue, offset: Index, offsets: SSAValue, value: SSAValue, guards: Sequence[Index] = ()
    ) -> None:
        self._build((value, offsets, buffer), position=(offset,), guards=guards)


@definition
class PrefetchOp(IndexedOp):
    """A hint that the array will soon be read at a byte offset, which may lie outside it."""

    name = "lw.prefetch"
    buffer = operand_def(types.ArrayRef)
    offset = index_def()

    def __init__(self, buffer: SSAValue, offset: Index) -> None:
        self._build((buffer,), offset=offset)

    def print(self, printer: Printer) -> None:
        emit(printer, " ", self.buffer, "[", self.offset, "]")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        buffer = parse_array(parser)
        with parser.in_square_brackets():
            return cls(buffer, parse_index(parser))


@definition
class MisalignmentOp(IndexedOp):
    """The address of a byte of an array, modulo a power of two. It reads no memory."""

    name = "lw.misalignment"
    buffer = operand_def(types.ArrayRef)
    result = result_def(IndexType)
    offset = index_def()
    modulus: int = integer_def()
    traits = traits_def(Pure())

    def __init__(self, buffer: SSAValue, offset: Index, modulus: int) -> None:
        self._build((buffer,), (types.INDEX,), offset=offset, modulus=modulus)

    def new_variables(self) -> Sequence[Var]:
        return [Var.ranging("past", 0, self.modulus, self.result)]

    def verify_(self) -> None:
        self.check(self.modulus > 1 and self.modulus.bit_count() == 1, "its modulus is a power of two")
        super().verify_()

    def print(self, printer: Printer) -> None:
        emit(printer, " ", self.buffer, "[", self.offset, f"] mod {self.modulus}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        buffer = parse_array(parser)
        with parser.in_square_brackets():
            offset = parse_index(parser)
        expect(parser, "mod")
        return cls(buffer, offset, parse_integer(parser))
