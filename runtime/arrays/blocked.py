"""Arrays whose axes are cut into blocks, named as oneDNN names them."""

from __future__ import annotations

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from lanewise.dsl.arguments import ArrayArgument
from lanewise.dsl.dtypes import name_of
from lanewise.ir.arrays import Block
from lanewise.ir.errors import InvalidType, InvalidValue
from lanewise.runtime.arrays.foreign import TensorView, as_ndarray

# The letters of a name are some of one of these, which gives the logical order of its axes.
_PLAIN_ALPHABET = "abcdefghijkl"
_ALPHABETS = ("ncdhw", "goidhw", _PLAIN_ALPHABET)


@dataclass(frozen=True, eq=False)
class Layout:
    """`order` has the logical axes, and `blocks` the (axis, size) pairs that follow them, from outer to inner."""

    name: str
    letters: str
    order: tuple[int, ...]
    blocks: tuple[tuple[int, int], ...]

    @staticmethod
    def named(name: object) -> Layout:
        if not isinstance(name, str):
            raise InvalidType(f"a layout is a name such as 'nChw16c', not {type(name).__name__}")
        return _parse(name)

    @staticmethod
    def of(order: Sequence[int], blocks: Sequence[Block], letters: str | None = None) -> Layout:
        letters = letters or ("nchw" if len(order) == 4 else _PLAIN_ALPHABET)
        cut = {block.axis for block in blocks}
        outer = "".join(letters[axis].upper() if axis in cut else letters[axis] for axis in order)
        return _parse(outer + "".join(f"{block.size}{letters[block.axis]}" for block in blocks))

    def physical_shape(self, shape: Sequence[Any]) -> tuple[Any, ...]:
        sizes = dict(self.blocks)
        counts = [(shape[axis] + sizes.get(axis, 1) - 1) // sizes.get(axis, 1) for axis in self.order]
        return (*counts, *sizes.values())

    def checked_shape(self, shape: Any) -> tuple[int, ...]:
        extents = checked_shape(shape)
        if len(extents) != len(self.order):
            raise InvalidValue(f"the layout {self.name!r} has {len(self.order)} axes, but the shape is {extents}")
        return extents

    def describe(self, dtype: str, shape: tuple[int, ...], physical_strides: Sequence[int]) -> ArrayArgument:
        strides = tuple(physical_strides[self.order.index(axis)] for axis in range(len(shape)))
        inner = zip(self.blocks, physical_strides[len(shape) :])
        return ArrayArgument(dtype, shape, strides, tuple(Block(axis, size, stride) for (axis, size), stride in inner))


class Blocked:
    """Wraps memory in a blocked layout, with no copy. Kernels index it by its logical `shape`.

    For "nChw16c" and the shape (N, C, H, W), `data` has the shape (N, ceil(C / 16), H, W, 16).
    """

    __slots__ = ("_data", "_layout", "_shape")
    _fixed_attributes = ("dtype", "layout", "ndim", "shape")  # A trace that reads these needs no guard.

    def __init__(self, data: Any, layout: str, shape: Sequence[int]) -> None:
        self._data = as_ndarray(data, "data")
        self._layout = Layout.named(layout)
        self._shape = self._layout.checked_shape(shape)
        self._argument()

    @property
    def data(self) -> np.ndarray:
        return np.asarray(self._data)

    @property
    def layout(self) -> str:
        return self._layout.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def dtype(self) -> np.dtype:
        return self._data.dtype

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise InvalidValue("the logical array of a lw.Blocked is always a copy; `.data` is its memory")
        holders = [*self._layout.order, *(axis for axis, _ in self._layout.blocks)]
        gathered = self.data.transpose(np.argsort(holders, kind="stable")).copy()
        sizes = dict(self._layout.blocks)
        padded = gathered.reshape([extent + -extent % sizes.get(axis, 1) for axis, extent in enumerate(self._shape)])
        return np.ascontiguousarray(padded[tuple(map(slice, self._shape))], dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Blocked, (self.data, self.layout, self._shape)

    def __repr__(self) -> str:
        return f"<lanewise.Blocked {self.dtype}{list(self._shape)} in {self.layout}>"

    @property
    def _memory(self) -> np.ndarray:
        """`data`, still of the type that tells where it came from."""
        return self._data

    def _lent(self) -> tuple[Blocked, TensorView] | None:
        """If this wraps a tensor: a stand-in for one call, which the native dispatcher takes, and its view."""
        if type(self._data) is not TensorView:
            return None
        twin = object.__new__(_LentBlocked)
        twin._data, twin._layout, twin._shape = self.data, self._layout, self._shape
        twin._view = TensorView.of(self._data, self._data.tensor)
        return twin, twin._view

    def _argument(self) -> ArrayArgument:
        expected = self._layout.physical_shape(self._shape)
        if self._data.shape != expected:
            raise InvalidValue(
                f"the shape {self._shape} in the layout {self.layout!r} needs data of shape {expected}, "
                f"not {self._data.shape}"
            )
        return self._layout.describe(name_of(self._data.dtype), self._shape, self._data.strides)


class _LentBlocked(Blocked):
    """Is to a blocked tensor what `TensorView` is to a plain one."""

    __slots__ = ("_view",)
    _view: TensorView

    @property
    def _memory(self) -> np.ndarray:
        return self._view


def checked_shape(shape: Any) -> tuple[int, ...]:
    try:
        extents = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise InvalidType(f"a shape is a sequence of whole numbers, not {shape!r}") from None
    if not all(0 <= extent < 2**62 for extent in extents):
        raise InvalidValue(f"the extents of a shape must be from 0 to 2**62, not {extents}")
    return extents


@cache
def _parse(name: str) -> Layout:
    parts = re.fullmatch(r"([a-zA-Z]+)((?:[1-9][0-9]{0,8}[a-z])+)", name)
    outer, inner = (parts[1], re.findall(r"(\d+)(.)", parts[2])) if parts else ("", [])
    used = set(outer.lower())
    alphabet = next((alphabet for alphabet in _ALPHABETS if used <= set(alphabet)), "")
    capitals = sorted(letter.lower() for letter in outer if letter.isupper())
    if not (parts and alphabet and len(used) == len(outer) and capitals == sorted(letter for _, letter in inner)):
        raise InvalidValue(
            f"unknown layout {name!r}. A name lists the axes from outer to inner, each blocked one in capitals, and "
            "then the size of each block: 'nChw16c', 'OIhw16i16o', 'aB8b'. A layout without blocks is just strides: "
            "pass channels-last data as x.transpose(0, 3, 1, 2)"
        )
    letters = "".join(letter for letter in alphabet if letter in used)
    blocks = tuple((letters.index(letter), int(size)) for size, letter in inner)
    return Layout(name, letters, tuple(map(letters.index, outer.lower())), blocks)
