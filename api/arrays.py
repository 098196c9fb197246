"""Makes blocked arrays, constants and stand-ins."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lanewise.dsl.arguments import ArrayArgument
from lanewise.dsl.dtypes import name_of
from lanewise.dsl.trace import tracing
from lanewise.ir.arrays import ArrayType
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.kernels import kernel
from lanewise.runtime.arrays import memory, nibbles
from lanewise.runtime.arrays.blocked import Blocked, Layout, checked_shape
from lanewise.runtime.arrays.foreign import as_ndarray
from lanewise.runtime.arrays.pytorch import outside_dynamo
from lanewise.runtime.arrays.values import Constant, Spec


@kernel
def reorder(source: Any, destination: Any) -> None:
    destination[...] = source


@outside_dynamo
def blocked(x: Any, layout: str) -> Blocked:
    """A copy of `x` in a blocked layout such as "nChw16c", with zeros in its padding lanes."""
    if tracing():
        raise InvalidType("lw.blocked copies real data, outside a kernel; pass a lw.Blocked as an argument or as out=")
    form = Layout.named(layout)
    source = x if isinstance(x, Blocked | Constant) else as_ndarray(x, "x")
    name_of(source.dtype)
    result = Blocked(
        memory.empty(form.physical_shape(form.checked_shape(source.shape)), source.dtype), layout, source.shape
    )
    reorder(source, result)
    return result


@outside_dynamo
def constant(value: Any) -> Any:
    """A private copy of an array, which kernels pack once. Of a `spec`, the stand-in for one."""
    if isinstance(value, Spec):
        return Spec(replace(nibbles.described(value._description), constant=True))
    if isinstance(value, int | float) and not isinstance(value, np.generic):
        raise InvalidType("lw.constant takes an array; a number that is fixed at compile time is a parameter after *")
    return value if isinstance(value, Constant) else Constant(value)


def spec(shape: Sequence[int], dtype: Any, *, strides: Sequence[int] | None = None, layout: str | None = None) -> Spec:
    """Stands in for an array in `Kernel.compile`: in C order, with `strides` in bytes, or in a blocked `layout`."""
    if layout is None:
        extents = checked_shape(shape)
        dense = ArrayType.dense(name_of(dtype), extents)
    else:
        form = Layout.named(layout)
        extents = form.checked_shape(shape)
        dense = ArrayType.dense(name_of(dtype), extents, form.order, form.blocks)
    steps = (
        [stride.constant for stride in dense.strides] if strides is None else _checked_strides(strides, len(extents))
    )
    if max(dense.nbytes.constant, sum(abs(step) * extent for step, extent in zip(steps, extents))) >= 2**62:
        raise InvalidValue(f"an array of shape {extents} and strides {tuple(steps)} is too large to address")
    return Spec(ArrayArgument(dense.dtype, extents, tuple(steps), dense.blocks))


def _checked_strides(strides: Sequence[int], rank: int) -> list[int]:
    try:
        steps = list(map(operator.index, strides))
    except TypeError:
        raise InvalidType(f"strides are a sequence of whole numbers of bytes, not {strides!r}") from None
    if len(steps) != rank:
        raise InvalidValue(f"a shape of {rank} axes needs as many strides, not {len(steps)}")
    return steps
