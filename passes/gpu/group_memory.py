"""Where a group keeps what passes from one of its phases to the next."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from xdsl.ir import SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.dialect import ops
from lanewise.ir.index import Index, product
from lanewise.passes.gpu.statements import Scratch

if TYPE_CHECKING:
    from lanewise.passes.gpu.map_to_groups import Mapper


class Cells:
    """Local memory for a value of each member, slot and column. An odd pitch keeps members in different banks."""

    def __init__(self, mapper: Mapper, op: ops.BandOp, members: Index) -> None:
        self.members = members
        self._pitch = mapper.derive("pitch", mapper.slots // 2 * 2 + 1)
        self._plane = (self._pitch * members).static or mapper.items + members.hi
        self._scratch = Scratch(mapper.b, "cells", op.result.type, Index.of(self._plane * mapper.tiling.columns))

    def load(self, slot: Index, column: Index, member: Index) -> SSAValue:
        return self._scratch.load(column * self._plane + member * self._pitch + slot)

    def store(self, slot: Index, column: Index, member: Index, value: SSAValue) -> None:
        self._scratch.store(column * self._plane + member * self._pitch + slot, value)


class PrivateArray:
    """The copies of an array that each iteration of a statement has to itself.

    In local memory there is one for each slot, and otherwise one for each position. Their elements lie as those of the
    statement's other arrays do: row by row, or with the copies interleaved.
    """

    def __init__(self, mapper: Mapper, op: ops.AllocOp, is_local: bool) -> None:
        self._mapper, self._is_local, layout = mapper, is_local, op.array.type
        self._itemsize, self._length = layout.itemsize, mapper.index(product(layout.padded_shape))
        self._count = Index.of(mapper.slots.hi) if is_local else mapper.positions
        whole = ArrayType.dense(layout.dtype, [mapper.in_sizes(self._count), self._length])
        self.buffer = mapper.b.alloc(replace(op.array, type=whole))

    def offset(self, slot: Index, within: Index) -> Index:
        copy = slot if self._is_local else self._mapper.first + slot
        if self._mapper.tiling.along_rows:
            return copy * self._length * self._itemsize + within
        return copy * self._itemsize + within * self._count
