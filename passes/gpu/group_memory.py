"""Where a group keeps what passes from one of its phases to the next."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

from xdsl.ir import SSAValue

from lanewise.ir.arrays import ArrayType
from lanewise.ir.builder import Builder
from lanewise.ir.dialect import ops
from lanewise.ir.index import Index, product
from lanewise.passes.gpu.statements import Scratch
from lanewise.passes.gpu.tiling import Tiling


class WorkGroup(Protocol):
    """The shape of the group that a statement is being mapped to."""

    b: Builder
    tiling: Tiling
    items: int
    slots: Index
    first: Index
    positions: Index

    def index(self, old: Index) -> Index: ...
    def in_sizes(self, value: Index) -> Index: ...
    def derive(self, name: str, value: Index) -> Index: ...


class Cells:
    """Local memory for a value of each member, slot and column. An odd pitch keeps members in different banks."""

    def __init__(self, group: WorkGroup, op: ops.BandOp, members: Index) -> None:
        self.members = members
        self._pitch = group.derive("pitch", group.slots // 2 * 2 + 1)
        self._plane = (self._pitch * members).static or group.items + members.hi
        self._scratch = Scratch(group.b, "cells", op.result.type, Index.of(self._plane * group.tiling.columns))

    def load(self, slot: Index, column: Index, member: Index) -> SSAValue:
        return self._scratch.load(column * self._plane + member * self._pitch + slot)

    def store(self, slot: Index, column: Index, member: Index, value: SSAValue) -> None:
        self._scratch.store(column * self._plane + member * self._pitch + slot, value)


class PrivateArray:
    """The copies of an array that each iteration of a statement has to itself.

    In local memory there is one for each slot, and otherwise one for each position. Their elements lie as those of the
    statement's other arrays do: row by row, or with the copies interleaved.
    """

    def __init__(self, group: WorkGroup, op: ops.AllocOp, is_local: bool) -> None:
        self._group, self._is_local, layout = group, is_local, op.array.type
        self._itemsize, self._length = layout.itemsize, group.index(product(layout.padded_shape))
        self._count = Index.of(group.slots.hi) if is_local else group.positions
        whole = ArrayType.dense(layout.dtype, [group.in_sizes(self._count), self._length])
        self.buffer = group.b.alloc(replace(op.array, type=whole))

    def offset(self, slot: Index, within: Index) -> Index:
        copy = slot if self._is_local else self._group.first + slot
        if self._group.tiling.along_rows:
            return copy * self._length * self._itemsize + within
        return copy * self._itemsize + within * self._count
