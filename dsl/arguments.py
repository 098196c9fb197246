"""What tracing needs to know of each run-time argument."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lanewise.ir.arrays import Block


@dataclass(frozen=True)
class Pairs:
    """Each byte of an array holds two elements of `dtype`, neighbours among the `extent` along `axis`."""

    dtype: str
    axis: int
    extent: int

    def shape(self, of_bytes: Sequence[Any]) -> tuple[Any, ...]:
        return (*of_bytes[: self.axis], self.extent, *of_bytes[self.axis + 1 :])


@dataclass(frozen=True)
class ArrayArgument:
    """A logical shape and strides in bytes. Along a blocked axis, the stride steps between blocks.

    The dimensions in `varying_extents` and `varying_strides` become run-time values where the kernel allows it.
    A stride that is not listed follows the extents if the array is dense there, and is otherwise fixed.
    """

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    blocks: tuple[Block, ...] = ()
    constant: bool = False
    bound: int | None = None
    varying_extents: frozenset[int] = frozenset()
    varying_strides: frozenset[int] = frozenset()
    pairs: Pairs | None = None


@dataclass(frozen=True)
class ScalarArgument:
    """A Python scalar is `weak`, and arrives as bool, int64 or float64."""

    dtype: str
    weak: bool = False


Argument = ArrayArgument | ScalarArgument
