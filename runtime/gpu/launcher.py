"""One call on any device: run the host's part, place the arrays, launch, and copy back what NumPy arrays need."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from lanewise.backend.gpu.plan import PREPARE, Plan
from lanewise.ir.errors import InvalidValue, Unavailable
from lanewise.ir.signature import Array, Scalar, Signature, Size
from lanewise.ir.target import Target
from lanewise.runtime.gpu.staging import spans_of

Place = tuple[Any, int]  # A block of device memory, and the offset of an array's element zero in it.
_SCRATCH_ALIGNMENT = 256


class View(NamedTuple):
    """An array on a device. Strides are in bytes."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    address: int
    writable: bool = True


class GroupTooLarge(Unavailable):
    """The driver built the code, but can run it only in groups of up to `limit` items. Nothing has been written."""

    limit = 1


class Queue(Protocol):
    """The ordered work of one call."""

    def place(self, array: Any) -> Place: ...
    def new_array(self, dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any: ...
    def allocate(self, size: int) -> Any: ...
    def upload(self, memory: Any, data: np.ndarray) -> None: ...
    def download(self, data: np.ndarray, memory: Any) -> None: ...
    def launch(self, cells: Any, places: dict[int, Place]) -> None: ...


class Launcher:
    def __init__(self, code: bytes, target: Target, signature: Signature) -> None:
        from lanewise.backend import targets
        from lanewise.backend.llvm import compiler, linking

        self.plan, self.target, self.slots = Plan.from_bytes(code), target, signature.slots
        self._host = linking.link(compiler.compile_llvm(self.plan.host, targets.host()), [PREPARE])
        self.prepare = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(self._host.address(PREPARE))
        self._new_cells = ctypes.c_uint64 * self.plan.cells
        self._arrays = {cell: slot for cell, slot in enumerate(self.slots) if isinstance(slot, Array)}

    def open(self, on_device: dict[int, Any]) -> AbstractContextManager[Queue]:
        """A queue on the device that holds these arrays, given by their slots."""
        raise NotImplementedError

    def __call__(self, values: list[Any]) -> tuple[int, int]:
        """Returns the status and a failed check's culprit. A result that is None in `values` becomes a device array."""
        cells = self.cells_of(values)
        if status := self.prepare(cells):
            return status, ctypes.c_int64(cells[len(self.slots)]).value
        on_host = {cell: values[cell] for cell in self._arrays if isinstance(values[cell], np.ndarray)}
        on_device = {cell: values[cell] for cell in self._arrays if cell not in on_host and values[cell] is not None}
        with self.open(on_device) as queue:
            for cell, slot in self._arrays.items():
                if values[cell] is None:
                    values[cell] = on_device[cell] = self._new_result(queue, slot, values)
            places = {cell: queue.place(array) for cell, array in on_device.items()}
            offsets, size = self.scratch_layout(cells)
            scratch = queue.allocate(size)
            places |= {cell: (scratch, offset) for cell, offset in offsets.items()}
            spans = [(span, queue.allocate(span.size)) for span in spans_of(on_host, self._arrays)]
            for span, memory in spans:
                places |= {cell: (memory, offset) for cell, offset in span.offsets.items()}
            for cell, slot in self._arrays.items():
                self._check_alignment(slot, places[cell][1], values)
            for span, memory in spans:
                if span.is_read:
                    queue.upload(memory, span.gather())
            queue.launch(cells, places)
            for span, memory in spans:
                if span.is_written:
                    queue.download(span.data, memory)
                    span.scatter()
        return 0, 0

    def cells_of(self, values: Sequence[Any]) -> Any:
        """New cells with the sizes and scalars in them, ready for `prepare`."""
        cells = self._new_cells()
        for cell, (slot, value) in enumerate(zip(self.slots, values)):
            if isinstance(slot, Size):
                cells[cell] = value
            elif isinstance(slot, Scalar):
                cells[cell] = int.from_bytes(value.tobytes(), "little")
        return cells

    def scratch_layout(self, cells: Any) -> tuple[dict[int, int], int]:
        """The offset of each scratch array in one block, and the size of that block."""
        offsets, end = {}, 0
        for cell in self.plan.scratch:
            offsets[cell] = end
            end += -(-cells[cell] // _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT
        return offsets, end

    def _new_result(self, queue: Queue, slot: Array, values: Sequence[Any]) -> Any:
        if slot.type.blocks:
            raise InvalidValue("a blocked result cannot stay on the device; pass out=, or only NumPy arrays")
        shape, strides = (self._evaluated(indices, values) for indices in (slot.type.shape, slot.type.strides))
        return queue.new_array(slot.type.dtype, shape, strides)

    def _check_alignment(self, slot: Array, offset: int, values: Sequence[Any]) -> None:
        """A misaligned load would leave the device unusable. Fixed strides may be odd: the code allows for those."""
        varying = [stride for stride in slot.type.strides if stride.terms]
        if any(distance % slot.type.itemsize for distance in (offset, *self._evaluated(varying, values))):
            raise InvalidValue(
                f"the elements of {slot.name} are not aligned to their size, which the target "
                f"{self.target.name!r} needs here; pass a copy"
            )

    def _evaluated(self, indices: Sequence[Any], values: Sequence[Any]) -> tuple[int, ...]:
        sizes = (
            {slot.variable: value for slot, value in zip(self.slots, values) if isinstance(slot, Size)}
            if indices
            else {}
        )
        return tuple(index.evaluate(sizes) for index in indices)


_OPENED_IN: dict[str, int] = {}


def check_process(driver: str) -> None:
    """A driver's threads do not survive a fork, and a child that calls it can hang."""
    if _OPENED_IN.setdefault(driver, os.getpid()) != os.getpid():
        raise Unavailable(f"{driver} cannot be used after a fork; start processes with the 'spawn' method")
