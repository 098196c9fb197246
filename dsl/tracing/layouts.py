"""The layouts of arguments and results, in terms of the run-time sizes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from lanewise.dsl.arguments import ArrayArgument
from lanewise.dsl.dtypes import name_of
from lanewise.dsl.graph.nodes import Buffer
from lanewise.dsl.graph.recording import check_rank
from lanewise.dsl.graph.sizes import Sizes
from lanewise.dsl.graph.variables import longest
from lanewise.ir.arrays import ITEMSIZE, ArrayType
from lanewise.ir.errors import Error
from lanewise.ir.index import Index, ceil_divide


def memory_order(array: ArrayArgument) -> tuple[int, ...]:
    """Dimensions from the outermost to the innermost. A broadcast one keeps its place."""
    moving = [dimension for dimension, stride in enumerate(array.strides) if stride]
    ranked = iter(sorted(moving, key=lambda d: (-abs(array.strides[d]), array.shape[d] <= 1)))
    return tuple(next(ranked) if stride else dimension for dimension, stride in enumerate(array.strides))


def declare(sizes: Sizes, name: str, role: Any, key: Hashable, array: ArrayArgument, any_strides: bool) -> Buffer:
    """The buffer of an array that the caller passes. With `any_strides`, only a unit stride is fixed."""
    try:
        check_rank(len(array.shape))
        name_of(array.dtype)
    except Error as error:
        raise type(error)(f"`{name}`: {error}") from None
    shape = [
        sizes.extent(((role, key), d), f"{name}.shape[{d}]", hint, automatic=d in array.varying_extents)
        for d, hint in enumerate(array.shape)
    ]
    block_sizes = {block.axis: block.size for block in array.blocks}
    order = memory_order(array)
    strides = [Index.of(stride) for stride in array.strides]
    dense = Index.of(max((block.size * block.stride for block in array.blocks), default=ITEMSIZE[array.dtype]))
    innermost = True
    for d in reversed(order):
        actual = array.strides[d]
        # The stride of a dimension with one element, or of an empty array, says nothing.
        unknown = array.shape[d] <= 1 or 0 in array.shape
        follows = unknown or abs(actual) == sizes.hint(dense)
        free = d in array.varying_strides or (any_strides and not array.blocks) or (bool(dense.terms) and not follows)
        if shape[d] == 1:
            strides[d] = dense
            continue
        if free and not (innermost and follows):
            strides[d] = dense = sizes.stride(((role, key), d), f"{name}.strides[{d}]", actual)
        elif follows:
            strides[d] = -dense if actual < 0 and not unknown else dense
        elif not actual:
            continue
        else:
            dense = Index.of(abs(actual))
        dense = dense * ceil_divide(shape[d], block_sizes.get(d, 1))
        innermost = False
    layout = ArrayType(array.dtype, tuple(shape), tuple(strides), array.blocks)
    return Buffer(name, role, array.dtype, layout, order, key, array.constant, array.bound, pairs=array.pairs)


def lay_out(buffer: Buffer, shape: Sequence[Index], models: Sequence[Buffer]) -> Buffer:
    """Gives the buffer the dense layout of the first model of its rank, or else C order."""
    model = next((model for model in models if len(model.order) == len(shape)), None)
    buffer.order = model.order if model else tuple(range(len(shape)))
    blocks = [(block.axis, block.size) for block in model.type.blocks] if model else []
    buffer.type = ArrayType.dense(buffer.dtype, list(map(longest, shape)), buffer.order, blocks)
    return buffer
