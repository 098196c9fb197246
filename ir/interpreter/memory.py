"""The interpreter's arrays: raw bytes, and which of them belong to elements."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from lanewise.ir.caching import cached_property
from lanewise.ir.errors import InvalidValue, OutOfMemory
from lanewise.ir.index import Index
from lanewise.ir.signature import Array

# NaN in every float type, so that a result which depends on unwritten scratch shows it.
UNWRITTEN = 0xFF


class Memory:
    """One declared array. `origin` is the place of element zero in `raw`, for each iteration that has its own copy."""

    raw: np.ndarray
    origin: Any

    def __init__(self, array: Array, evaluate: Callable[[Index], Any]) -> None:
        layout = array.type
        self.array = array
        self.shape = tuple(max(int(evaluate(extent)), 0) for extent in layout.padded_shape)
        self._padding = [int(evaluate(-layout.shape[block.axis] % block.size)) for block in layout.blocks]
        self._axes = [(extent, int(evaluate(stride))) for extent, stride in zip(self.shape, layout.strides)]
        for block in layout.blocks:
            extent, stride = self._axes[block.axis]
            self._axes[block.axis] = (extent // block.size, stride)
            self._axes.append((block.size, block.stride))
        reaches = [(extent - 1) * stride for extent, stride in self._axes if all(self.shape)]
        self._low = sum(reach for reach in reaches if reach < 0)
        self.nbytes = sum(map(abs, reaches)) + layout.itemsize if all(self.shape) else 0

    def attach(self, given: np.ndarray) -> Memory:
        """Uses the memory of `given`, which has the declared layout."""
        start = given.__array_interface__["data"][0] + self._low
        low, high = np.lib.array_utils.byte_bounds(given)
        if self.nbytes and not (given.size and low <= start and start + self.nbytes <= high):
            raise InvalidValue(f"{self.array.name} does not have the layout that the kernel declares")
        if self.array.written and not given.flags.writeable:
            raise InvalidValue(f"{self.array.name} is read-only")
        interface = {"shape": (self.nbytes,), "typestr": "|u1", "data": (start, not self.array.written), "version": 3}
        self.raw = np.asarray(SimpleNamespace(__array_interface__=interface, owner=given))
        self.origin = -self._low
        return self

    def allocate(self, copies: np.ndarray) -> Memory:
        """`copies` numbers the iterations that each need their own."""
        pitch = -(-self.nbytes // 8) * 8
        try:
            self.raw = np.full(pitch * copies.size, UNWRITTEN, np.uint8)
        except (MemoryError, ValueError):
            raise OutOfMemory(f"cannot allocate {pitch * copies.size} bytes for {self.array.name}") from None
        self.origin = copies * pitch - self._low
        return self

    def zero_padding(self) -> None:
        if not self.nbytes or not any(self._padding):
            return
        extents, strides = zip(*self._axes)
        elements = np.ndarray(extents, f"u{self.array.type.itemsize}", self.raw, self.origin, strides)
        for inner, (block, padding) in enumerate(zip(self.array.type.blocks, self._padding), len(self.shape)):
            np.moveaxis(elements, (block.axis, inner), (0, 1))[-1, block.size - padding :] = 0

    def outside(self, offsets: np.ndarray, width: int) -> Any:
        """Where `width` bytes at these offsets are not all bytes of elements."""
        places = offsets - self._low
        beyond = (places < 0) | (places > self.nbytes - width)
        if self._gaps is None or beyond.all():
            return beyond
        return beyond | (_at_every_byte(self._gaps, np.dtype(f"u{width}"))[np.where(beyond, 0, places)] != 0)

    def gather(self, places: np.ndarray, dtype: np.dtype) -> np.ndarray:
        elements, positions = self._typed(places, dtype)
        return np.asarray(elements[positions]).view(dtype)

    def scatter(self, places: np.ndarray, values: np.ndarray) -> None:
        elements, positions = self._typed(places, values.dtype)
        elements[positions] = values.view(elements.dtype)

    def _typed(self, places: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """Unsigned words that keep every bit, and the positions of `places` among them. Whole words are faster."""
        width = dtype.itemsize
        word = np.dtype(f"u{width}")
        if np.bitwise_or.reduce(places, axis=None) % width:
            return _at_every_byte(self.raw, word), places
        return self.raw[: self.raw.size // width * width].view(word), places >> width.bit_length() - 1

    @cached_property
    def _gaps(self) -> np.ndarray | None:
        """A 1 for each byte that lies between elements, or None if there is none."""
        axes = sorted((abs(stride), extent) for extent, stride in self._axes if extent > 1 and stride)
        covered = self.array.type.itemsize
        while axes and axes[0][0] <= covered:
            stride, extent = axes.pop(0)
            covered += stride * (extent - 1)
        if not axes or not self.nbytes:
            return None
        gaps = np.ones(self.nbytes, np.uint8)
        strides, extents = zip(*axes)
        np.lib.stride_tricks.as_strided(gaps, (*extents, covered), (*strides, 1))[...] = 0
        return gaps


def _at_every_byte(raw: np.ndarray, word: np.dtype) -> np.ndarray:
    return np.ndarray((raw.size - word.itemsize + 1,), word, raw, strides=(1,))
