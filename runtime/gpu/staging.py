"""Lays NumPy arrays out for a copy to a device, with their strides and their overlaps kept."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.lib.array_utils import byte_bounds

from lanewise.ir.caching import cached_property
from lanewise.ir.errors import OutOfMemory
from lanewise.ir.signature import Array


class Span:
    """One run of bytes that holds one or more arrays. Only their elements are read and written on the host."""

    def __init__(self, arrays: Mapping[int, np.ndarray], slots: Mapping[int, Array]) -> None:
        self._arrays = {cell: _distinct_bits(array) for cell, array in arrays.items()}
        self._written = [cell for cell, array in arrays.items() if slots[cell].written and array.size]
        lows, highs = zip(*map(byte_bounds, arrays.values()))
        first = next(iter(self._arrays.values()))
        start = min(lows) - (min(lows) - _address(first)) % first.itemsize
        self.offsets = {cell: _address(array) - start if array.size else 0 for cell, array in arrays.items()}
        self.size = max(highs) - start if first.size else 0
        self.is_read = bool(self.size) and not all(slots[cell].result for cell in arrays)
        self.is_written = bool(self._written)
        in_order = first.transpose(np.argsort(first.strides)[::-1])
        self._dense = in_order if len(arrays) == 1 and in_order.flags.c_contiguous else None

    @cached_property
    def data(self) -> np.ndarray:
        if self._dense is not None:
            return self._dense.reshape(-1).view(np.uint8)
        try:
            return np.empty(self.size, np.uint8)
        except MemoryError:
            raise OutOfMemory(
                f"cannot allocate {self.size} bytes to copy a strided array; pass a compact copy"
            ) from None

    def gather(self) -> np.ndarray:
        if self._dense is None:
            for cell, array in self._arrays.items():
                self._twin(cell)[...] = array
        return self.data

    def scatter(self) -> None:
        if self._dense is None:
            for cell in self._written:
                self._arrays[cell][...] = self._twin(cell)

    def _twin(self, cell: int) -> np.ndarray:
        array = self._arrays[cell]
        return np.ndarray(array.shape, array.dtype, self.data, self.offsets[cell], array.strides)


def spans_of(arrays: Mapping[int, np.ndarray], slots: Mapping[int, Array]) -> Iterator[Span]:
    """Arrays share a span where they may overlap and one is written, so that each sees what the other holds."""
    runs: list[dict[int, np.ndarray]] = []
    end = 0
    for cell in sorted(arrays, key=lambda cell: byte_bounds(arrays[cell])):
        if not arrays[cell].size:
            yield Span({cell: arrays[cell]}, slots)
            continue
        low, high = byte_bounds(arrays[cell])
        if low >= end:
            runs.append({})
        runs[-1][cell] = arrays[cell]
        end = max(end, high)
    for run in runs:
        if any(slots[cell].written for cell in run):
            yield Span(run, slots)
        else:
            yield from (Span({cell: array}, slots) for cell, array in run.items())


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def _distinct_bits(array: np.ndarray) -> np.ndarray:
    """Integers, so that a copy keeps every bit, with each broadcast axis cut to one element."""
    once = (slice(None if stride else 1) for stride in array.strides)
    return np.asarray(array).view(f"u{array.itemsize}")[(*once, ...)]
