"""Which bytes may be read although no lane asks for them."""

from __future__ import annotations

from lanewise.ir.arrays import ArrayType
from lanewise.ir.index import Index, ceil_divide
from lanewise.ir.index.bounds import always


def dense_bytes(layout: ArrayType) -> Index | None:
    """The size of an array whose elements fill the bytes from offset zero up, and None for any other."""
    blocks = {block.axis: block.size for block in layout.blocks}
    steps = [(Index.of(block.stride), Index.of(block.size)) for block in layout.blocks]
    for axis, (stride, extent) in enumerate(zip(layout.strides, layout.shape)):
        steps.append((stride, ceil_divide(extent, blocks.get(axis, 1))))
    steps = [step for step in steps if step[1] != 1]
    filled = Index.of(layout.itemsize)
    while steps:
        following = next((step for step in steps if step[0] == filled), None)
        if following is None:
            return None
        steps.remove(following)
        filled *= following[1]
    return filled


def has_no_gap_under(layout: ArrayType, size: int) -> bool:
    """Whether two elements with fewer than `size` bytes between them are proved to have only elements there."""
    if dense_bytes(layout) is not None:
        return True
    axes = [(stride, extent) for stride, extent in zip(layout.strides, layout.shape) if extent != 1]
    if layout.blocks or any(index.terms for axis in axes for index in axis):
        return False
    covered = layout.itemsize
    for stride, extent in sorted((abs(stride.constant), extent.constant) for stride, extent in axes):
        if stride != covered and stride < covered + size:
            return False
        covered += stride * (extent - 1)
    return True


def lies_inside(dense: Index | None, offset: Index, size: int) -> bool:
    """Whether `size` bytes from `offset` are proved to be elements of an array of `dense` bytes."""
    return dense is not None and always(offset) and always(dense - offset - size)
