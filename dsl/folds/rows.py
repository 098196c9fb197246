"""What the functions along one axis share: how they name it, and how they cut a long row into blocks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.dsl.functions.building import as_term, dimension, generated
from lanewise.dsl.graph.variables import stepped_in
from lanewise.dsl.numpy import reductions
from lanewise.dsl.numpy.subscripts.gathers import gather
from lanewise.dsl.tracing.operands import indexed, traced, whole
from lanewise.dsl.tracing.tensors import Tensor
from lanewise.dsl.tracing.terms import Term, operand, strong
from lanewise.dsl.tracing.values import Value, as_extent, unwrapped
from lanewise.ir.errors import InvalidType
from lanewise.ir.index import Index, ceil_divide
from lanewise.ir.index.bounds import smaller


def along_axis(a: Any, axis: Any, name: str, function: Callable[[Tensor, int], Any]) -> Any:
    """Calls `function` with a whole array and a dimension, which its result keeps or drops. None flattens the array."""
    value, axis = traced(a), unwrapped(axis)
    if isinstance(axis, tuple | list):
        raise InvalidType(f"{name} works along one axis, not {axis!r}")
    if not reductions.is_named(value, axis):
        array = whole(value, name)
        array = array.ravel() if array.ndim != 1 and (axis is None or not array.ndim) else array
        return function(array, 0 if axis is None else dimension(array, axis))
    value = indexed(value, name)
    chosen = reductions.named_axes(value, axis)
    if len(chosen) != 1:
        raise InvalidType(f"{name} of a value with several axes needs one of them, as in x[i, j].argmax(j)")
    axes = sorted(value.free.union(chosen), key=lambda each: each.serial)
    array = Tensor.of_formula(strong(value.term), axes, tuple(each.name for each in axes))
    result = whole(function(array, axes.index(chosen[0])), name)
    axes = [each for each in axes if result.ndim == array.ndim or each is not chosen[0]]
    return Value(result.at([each.place for each in axes]), frozenset(axes))


def index_type(array: Tensor, d: int) -> type:
    """Narrow indices fill a vector better."""
    room = np.iinfo(np.int32).max - array.extents[d]
    return np.int32 if (array.graph.sizes.proves if stepped_in([room]) else array.graph.sizes.holds)(room) else np.int64


def positions(extent: Index, dtype: type) -> Tensor:
    return generated([extent], as_term).astype(dtype)


class Blocks:
    """The last dimension of an array, in blocks of one length. The last block overlaps the one before it."""

    def __init__(self, array: Tensor, length: int) -> None:
        *self.rows, extent = array.extents
        self.step, self.length = length, smaller(Index.of(length), extent)
        self.count, self.last_start = ceil_divide(extent, length), extent - self.length
        self.overlap = extent % length != 0
        shape, labels = (*self.rows, self.last_start + 1, self.length), (*array.labels, None)
        self.windows = array.rearranged(shape, lambda *at: (*at[:-2], at[-2] + at[-1]), labels)

    def all(self) -> Tensor:
        """A dimension for the blocks, and one for their elements."""

        def element(*at: Index) -> Term:
            return self.windows.at((*at[:-2], smaller(at[-2] * self.step, self.last_start), at[-1]))

        return generated((*self.rows, self.count, self.length), element)

    def starts(self, numbers: Any) -> Any:
        return np.minimum(numbers.astype(np.int64) * self.step, as_extent(self.last_start))

    def from_starts(self, starts: Tensor) -> Tensor:
        """A block for each start. The starts have the dimensions of the rows, and perhaps more."""

        def element(*at: Index) -> Term:
            return gather(self.windows, [*at[: len(self.rows)], operand(starts.at(at[:-1]), "int64"), at[-1]])

        return generated((*starts.extents, self.length), element)
