"""Element types, and where each element of an array lies in memory."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lanewise.ir.caching import cached_property
from lanewise.ir.index import Index, IndexLike, Var, ceil_divide, combine, product

ITEMSIZE = {
    "bool": 1,
    "int8": 1,
    "int16": 2,
    "int32": 4,
    "int64": 8,
    "uint8": 1,
    "uint16": 2,
    "uint32": 4,
    "uint64": 8,
    "float8_e4m3fn": 1,
    "float8_e5m2": 1,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "int4": 1,
    "uint4": 1,
}
# An array of these has each element in the low half of a byte, as `ml_dtypes` does. Nothing computes in them.
NIBBLES = ("int4", "uint4")


def float_bits(number: float) -> bytes:
    """A key that tells -0.0 from 0.0 and one NaN from another, and under which a NaN equals itself."""
    return struct.pack("<d", number)


@dataclass(frozen=True)
class Block:
    """`size` neighbours along `axis` lie `stride` bytes apart; the axis's own stride steps between blocks."""

    axis: int
    size: int
    stride: int


@dataclass(frozen=True)
class ArrayType:
    """A logical shape and strides in bytes, counted from the element whose indices are all zero."""

    dtype: str
    shape: tuple[Index, ...]
    strides: tuple[Index, ...]
    blocks: tuple[Block, ...] = ()

    @staticmethod
    def dense(
        dtype: str,
        shape: Sequence[IndexLike],
        order: Sequence[int] | None = None,
        block_sizes: Sequence[tuple[int, int]] = (),
    ) -> ArrayType:
        """A layout with no gaps. `order` and the (axis, size) pairs of `block_sizes` go from outer to inner."""
        extents = tuple(Index.of(extent) for extent in shape)
        inner = ITEMSIZE[dtype]
        blocks: list[Block] = []
        for axis, size in reversed(block_sizes):
            blocks.insert(0, Block(axis, size, inner))
            inner *= size
        stride = Index.of(inner)
        strides = [stride] * len(extents)
        for axis in reversed(range(len(extents)) if order is None else order):
            strides[axis] = stride
            stride = stride * ceil_divide(extents[axis], dict(block_sizes).get(axis, 1))
        return ArrayType(dtype, extents, tuple(strides), tuple(blocks))

    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    @property
    def padded_shape(self) -> tuple[Index, ...]:
        """The shape with each blocked axis rounded up to whole blocks."""
        shape = list(self.shape)
        for block in self.blocks:
            shape[block.axis] = ceil_divide(shape[block.axis], block.size) * block.size
        return tuple(shape)

    @cached_property
    def nbytes(self) -> Index:
        """The size of a dense array."""
        return product(self.padded_shape) * self.itemsize

    def offset(self, indices: Sequence[Index]) -> Index:
        blocks = {block.axis: block for block in self.blocks}
        parts = []
        for axis, (index, stride) in enumerate(zip(indices, self.strides, strict=True)):
            if block := blocks.get(axis):
                parts += [(index // block.size * stride, 1), (index % block.size, block.stride)]
            else:
                parts.append((index * stride, 1))
        return combine(parts)

    def substitute(self, replacements: Mapping[Var, Index]) -> ArrayType:
        return replace(
            self,
            shape=tuple(extent.substitute(replacements) for extent in self.shape),
            strides=tuple(stride.substitute(replacements) for stride in self.strides),
        )
